"""The section of the panel that sums up a result: its flags, and the table in which a structure is chosen."""

from collections.abc import Callable
from typing import Any

import qt

from prostateseg.errors import InputError
from prostateseg.modalities import MODALITIES
from prostateseg.result import State
from prostateseg.scene.nodes import derived, links, measure, results, review_state, segments, volumes
from prostateseg.scene.panel.context import Context
from prostateseg.scene.remedies import IN_THE_PANEL
from prostateseg.scene.resources import load_ui
from prostateseg.trus.measure import in_words

_NAME, _VOLUME, _CONFIDENCE, _REVIEWED = range(4)  # the columns
_CHOSEN_ALPHA = 110  # on the full highlight, a tick could not be seen
_ORGAN_ROWS, _GLAND_ROWS = 9, 4  # in sight at once; fixed, so that a new structure moves no button


class SummarySection:
    """Its row is the panel's one selection. `chosen` is called when the user picks a row, to take the views there."""

    def __init__(self, context: Context, chosen: Callable[[], None]) -> None:
        self._context, self._chosen = context, chosen
        self.widget, self.ui = load_ui("Summary.ui")
        self.segment_id = ""
        self._segmentation: Any = None
        self._ids: list[str] = []  # by row
        self._measured: dict[str, tuple[object, float]] = {}  # each segment's volume, with what was measured
        self._filling = False
        self._measures_gland = MODALITIES[context.logic.modality].measures_gland
        self.ui.glandBox.visible = self._measures_gland
        self.ui.dimensionsLabel.setMinimumHeight(3 * self.widget.fontMetrics().lineSpacing())  # so that it may wrap
        self._size_table(_GLAND_ROWS if self._measures_gland else _ORGAN_ROWS)
        self.ui.volumesTable.connect("cellClicked(int,int)", self._on_cell_clicked)
        self.ui.volumesTable.connect("cellChanged(int,int)", self._on_cell_changed)
        self.ui.psaBox.connect("valueChanged(double)", self._on_psa_changed)

    def set_nodes(self, volume: Any, segmentation: Any) -> None:
        """Sum up these contours, and choose the structure that was last chosen in them."""
        self._segmentation = segmentation
        self.segment_id = results.note(segmentation, "chosen") if segmentation else ""

    def select(self, segment_id: str) -> None:
        """Choose a structure, and leave the views where they are."""
        if segment_id != self.segment_id:
            self.segment_id = segment_id
            results.set_note(self._segmentation, "chosen", segment_id)
            derived.show_while_chosen(self._segmentation, segment_id)
            self._context.changed()

    def step(self, rows: int) -> None:
        """Choose a structure further down the table or up it, and go round at its ends."""
        if self._ids:
            self._choose_row((self._ids.index(self.segment_id) + rows) % len(self._ids))

    def toggle_reviewed(self) -> None:
        """Tick the chosen row, or take its tick away."""
        if self._ids:
            item = self.ui.volumesTable.item(self._ids.index(self.segment_id), _REVIEWED)
            item.setCheckState(qt.Qt.Unchecked if item.checkState() == qt.Qt.Checked else qt.Qt.Checked)

    def refresh(self) -> None:
        """Show the contours as they now are."""
        segmentation, ui = self._segmentation, self.ui
        self._filling, warnings = True, []
        self._ids = list(segments.all_segments(segmentation)) if segmentation else []
        if self.segment_id not in self._ids:
            self.segment_id = next(iter(self._ids), "")
        try:
            if segmentation is not None:
                warnings = [flag.worded(IN_THE_PANEL) for flag in results.stored(segmentation).flags]
                self._fill_table()
                self._show_gland()
        except InputError as error:
            warnings.append(error.cause)
            self._ids, self.segment_id, ui.dimensionsLabel.text, ui.densityLabel.text = [], "", "", ""
        finally:
            self._filling = False
        ui.volumesTable.rowCount = len(self._ids)
        ui.flagsLabel.text = "\n".join(f"⚠ {warning}" for warning in warnings)
        ui.flagsLabel.visible = bool(warnings)

    def _size_table(self, rows: int) -> None:
        table, row_height = self.ui.volumesTable, self.widget.fontMetrics().height() + 2
        table.verticalHeader().setMinimumSectionSize(row_height)
        table.verticalHeader().setDefaultSectionSize(row_height)
        header = table.horizontalHeader()
        header.setFixedHeight(row_height + 2)
        header.setSectionResizeMode(qt.QHeaderView.Fixed)
        header.setSectionResizeMode(_NAME, qt.QHeaderView.Stretch)
        for column, widest in ((_VOLUME, "00000.0"), (_CONFIDENCE, "Confidence"), (_REVIEWED, "    automatic ")):
            header.resizeSection(column, self.widget.fontMetrics().horizontalAdvance(widest) + row_height)
        table.setFixedHeight((rows + 1) * row_height + 2 + 2 * table.frameWidth)

    def _fill_table(self) -> None:
        table, segmentation = self.ui.volumesTable, self._segmentation
        confidences = results.stored(segmentation).confidence
        segments.check_together(segmentation, links.volume_of(segmentation))
        place = volumes.stack_of(links.volume_of(segmentation)).corners_mm().tobytes()
        table.rowCount = len(self._ids)
        for row, (segment_id, segment) in enumerate(segments.all_segments(segmentation).items()):
            state = review_state.state_of(segmentation, segment_id)
            confidence = confidences.get(segment.GetName()) if segments.is_automatic(segmentation, segment_id) else None
            remark = derived.remark(segmentation, segment_id) if confidence is None else f"{confidence:.0%}"
            cells = (segment.GetName(), f"{self._volume_ml(segment_id, place):.1f}", remark, state)
            for column, text in enumerate(cells):
                self._fill_cell(row, column, text, chosen=segment_id == self.segment_id)
            swatch = qt.QPixmap(12, 12)
            swatch.fill(qt.QColor(*segments.colour_of(segment)))
            table.item(row, _NAME).setIcon(qt.QIcon(swatch))
            table.item(row, _REVIEWED).setCheckState(qt.Qt.Checked if state == State.REVIEWED else qt.Qt.Unchecked)

    def _volume_ml(self, segment_id: str, place: bytes) -> float:
        """Measure a segment only if it has changed or moved, since the body would slow every click."""
        source = segments.fingerprint(self._segmentation, segment_id), place
        if segment_id not in self._measured or self._measured[segment_id][0] != source:
            self._measured[segment_id] = source, measure.volume_ml(self._segmentation, segment_id)
        return self._measured[segment_id][1]

    def _fill_cell(self, row: int, column: int, text: str, chosen: bool) -> None:
        """Items are kept, because one of them may be in the middle of being clicked."""
        table = self.ui.volumesTable
        if table.item(row, column) is None:
            table.setItem(row, column, qt.QTableWidgetItem())
        item, tint = table.item(row, column), qt.QColor(table.palette.highlight().color())
        tint.setAlpha(_CHOSEN_ALPHA if chosen else 0)
        item.setText(text)
        item.setBackground(qt.QBrush(tint))
        if column in (_VOLUME, _CONFIDENCE):
            item.setTextAlignment(qt.Qt.AlignCenter)

    def _show_gland(self) -> None:
        if self._measures_gland:
            gland, psa = measure.gland(self._segmentation), float(results.note(self._segmentation, "psa") or 0)
            self.ui.dimensionsLabel.text = in_words(gland) if gland else "There is no prostate to measure.\n"
            self.ui.psaBox.value = psa
            self.ui.densityLabel.text = measure.psa_density_in_words(psa, gland) if psa and gland else ""

    def _choose_row(self, row: int) -> None:
        self.select(self._ids[row])
        self.ui.volumesTable.scrollToItem(self.ui.volumesTable.item(row, _NAME))
        self._chosen()

    def _on_cell_clicked(self, row: int, column: int) -> None:
        if column != _REVIEWED or self._ids[row] != self.segment_id:  # a tick leaves the views on what was reviewed
            self._choose_row(row)

    def _on_cell_changed(self, row: int, column: int) -> None:
        if not self._filling and column == _REVIEWED:
            ticked = self.ui.volumesTable.item(row, column).checkState() == qt.Qt.Checked
            review_state.set_reviewed(self._segmentation, self._ids[row], ticked)
            self._context.changed()

    def _on_psa_changed(self, psa_ng_ml: float) -> None:
        if not self._filling and self._segmentation is not None:
            results.set_note(self._segmentation, "psa", str(psa_ng_ml))
            self._context.changed()
