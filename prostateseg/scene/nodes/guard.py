"""Keeps contours off other scans and PTVs with their organs, in every module and with no panel open."""

from contextlib import suppress
from functools import partial
from typing import Any

import qt
import slicer
import vtk

from prostateseg.errors import InputError
from prostateseg.scene.nodes import links

_NO_VIEW = "prostateseg.noView"  # to Slicer, an empty list of views means all of them
_SERIES_TAG = "prostateseg.series"  # as in segment_tags, which is too slow to import as Slicer starts
_SETTLE_MS = 200  # a brush stroke is many edits
_AFTER_THE_PANELS = -1.0  # an observer's priority


def scan_seen_in(view: Any) -> Any:
    """Return the volume that fills a slice view, given the view's composite node."""
    background, foreground = _layers(view)
    covered = foreground is not None and (background is None or view.GetForegroundOpacity() > 0.5)
    return foreground if covered else background


def _layers(view: Any) -> list[Any]:
    ids = view.GetBackgroundVolumeID(), view.GetForegroundVolumeID()
    return [slicer.mrmlScene.GetNodeByID(node_id) if node_id else None for node_id in ids]


def views_of(volume: Any) -> list[Any]:
    """Return the slice nodes that show a volume, alone or fused with another scan of the same patient."""
    names = [
        view.GetLayoutName()
        for view in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")
        if volume is not None and volume in _layers(view) and links.same_patient(volume, scan_seen_in(view))
    ]
    return [view for view in slicer.util.getNodesByClass("vtkMRMLSliceNode") if view.GetLayoutName() in names]


class Guard:
    """Shows each result only in the views that show its scan, and points any Segment Editor on it at that scan."""

    def __init__(self) -> None:
        self._updating = False
        self._allowed: dict[str, set[str]] = {}  # the views that each display node was last allowed, by its ID
        self._edited: dict[str, tuple[str, int]] = {}  # by editor's ID: our segmentation in it, and its own masking
        self._edit_settled = qt.QTimer()
        self._edit_settled.setSingleShot(True)
        self._edit_settled.connect("timeout()", _follow_edits)
        scene = slicer.mrmlScene
        scene.AddObserver(scene.NodeAddedEvent, self._on_node_added)
        scene.AddObserver(scene.EndImportEvent, self._on_scene_opened)
        scene.AddObserver(scene.StartCloseEvent, self._on_scene_closing, _AFTER_THE_PANELS)
        scene.AddObserver(scene.NodeRemovedEvent, self._update)
        scene.AddObserver(scene.EndBatchProcessEvent, partial(self._update, reopened=True))
        for node in scene.GetNodes():
            self._watch(node)

    @vtk.calldata_type(vtk.VTK_OBJECT)
    def _on_node_added(self, scene: Any, event: str, node: Any) -> None:
        self._watch(node)
        self._update()

    def _watch(self, node: Any) -> None:
        for kind, event in (
            ("vtkMRMLSliceCompositeNode", vtk.vtkCommand.ModifiedEvent),
            ("vtkMRMLSegmentEditorNode", vtk.vtkCommand.ModifiedEvent),
            ("vtkMRMLSegmentationNode", slicer.vtkMRMLDisplayableNode.DisplayModifiedEvent),
            ("vtkMRMLScalarVolumeNode", slicer.vtkMRMLVolumeNode.ImageDataModifiedEvent),
        ):
            if node.IsA(kind):
                node.AddObserver(event, self._update)
        if node.IsA("vtkMRMLSegmentationNode"):
            for event in (slicer.vtkSegmentation.SourceRepresentationModified, slicer.vtkSegmentation.SegmentRemoved):
                node.AddObserver(event, lambda *_: self._edit_settled.start(_SETTLE_MS))

    def _on_scene_opened(self, *_: Any) -> None:
        """Slicer saves its mouse mode, and would reopen a scene ready to place a point."""
        self._allowed.clear()
        if links.all_results():
            slicer.app.applicationLogic().GetInteractionNode().SwitchToViewTransformMode()
        self._update(reopened=True)

    def _on_scene_closing(self, *_: Any) -> None:
        """Remove our segmentations first.

        Slicer removes its subject hierarchy before them. Each one that goes then makes the slice views' menus touch the
        next, which logs an error for want of that hierarchy.
        """
        for result in links.all_results():
            for node in (*links.saved_bones(result), result):
                slicer.mrmlScene.RemoveNode(node)
        self._allowed.clear()
        self._edited.clear()

    def _update(self, *_: Any, reopened: bool = False) -> None:
        if self._updating or slicer.mrmlScene.IsBatchProcessing():
            return
        self._updating = True
        try:
            for editor in slicer.util.getNodesByClass("vtkMRMLSegmentEditorNode"):
                self._guard_editor(editor, reopened)
            for node in slicer.util.getNodesByClass("vtkMRMLSegmentationNode"):
                if links.is_result(node):
                    _find_reloaded_scan(node)
                    parts, own = [node, *links.companions(node), *links.saved_bones(node)], _views_of_result(node)
                elif series := _series_tag(node):
                    parts, own = [node], _views_of_file(series)
                else:
                    continue
                allowed = _allowed_views(own)
                for part in parts:
                    for index in range(part.GetNumberOfDisplayNodes()):
                        self._restrict(part.GetNthDisplayNode(index), allowed)
        finally:
            self._updating = False

    def _restrict(self, display: Any, allowed: set[str]) -> None:
        """Show a node in the allowed views, or in fewer if the user has since chosen fewer."""
        if display is None:
            return
        every_view = {view.GetID() for view in slicer.util.getNodesByClass("vtkMRMLAbstractViewNode")}
        shown = set(display.GetViewNodeIDs() or every_view) - {_NO_VIEW}
        if self._allowed.get(display.GetID()) == allowed and shown <= allowed:
            return
        self._allowed[display.GetID()] = allowed
        with slicer.util.NodeModify(display):
            display.RemoveAllViewNodeIDs()
            if allowed != every_view:
                for view_id in sorted(allowed) or [_NO_VIEW]:
                    display.AddViewNodeID(view_id)

    def _guard_editor(self, editor: Any, reopened: bool) -> None:
        """Point an editor on our contours at their scan. One that came with a `reopened` scene moves no view."""
        segmentation = editor.GetSegmentationNode()
        before_id, own_masking = self._edited.pop(editor.GetID(), ("", editor.GetOverwriteMode()))
        if not links.is_result(segmentation) or links.volume_of(segmentation) is None:
            editor.SetOverwriteMode(own_masking)
            return
        if not before_id and not reopened:  # Slicer's editor opens on the scene's first segmentation, whoever's it is
            in_view = [node for node in links.all_results() if node.GetDisplayVisibility() and _is_in_view(node)]
            if in_view and segmentation not in in_view:
                editor.SetAndObserveSegmentationNode(segmentation := in_view[-1])
        self._edited[editor.GetID()] = segmentation.GetID(), own_masking
        volume, source = links.volume_of(segmentation), editor.GetSourceVolumeNode()
        if source is not None and not links.same_patient(volume, source):
            editor.SetAndObserveSourceVolumeNode(volume)
        if before_id != segmentation.GetID():
            editor.SetOverwriteMode(editor.OverwriteNone)  # by default a PTV would erase the prostate inside it
            if not reopened and not _is_in_view(segmentation):
                slicer.util.setSliceViewerLayers(background=volume, foreground=None, fit=True)


def _is_in_view(result: Any) -> bool:
    return bool(views_of(links.volume_of(result)))


def _follow_edits() -> None:
    """Bring derived structures up to date, so that File > Save Data never writes a stale one."""
    if slicer.mrmlScene.IsBatchProcessing():
        return
    for result in links.all_results():
        from prostateseg.scene.nodes.corrections import corrections_of  # here, so that Slicer starts without the engine

        with suppress(InputError):  # the panel and the export say what is wrong
            corrections_of(result).catch_up()


def _views_of_result(result: Any) -> list[Any]:
    volume = links.volume_of(result)
    return views_of(volume) if volume is not None and links.has_same_voxels(result, volume) else []


def _series_tag(segmentation: Any) -> str:
    """Return the key of the DICOM series that one of our `.seg.nrrd` files was made on, or nothing."""
    content, key = segmentation.GetSegmentation(), vtk.reference("")
    if content.GetNumberOfSegments():
        content.GetNthSegment(0).GetTag(_SERIES_TAG, key)
    return key.get()


def _views_of_file(series: str) -> list[Any]:
    """Return the views that show that series, or a volume of which no series is known."""
    from prostateseg.io.contours.rois import digest

    volumes = slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode")
    own = (volume for volume in volumes if not links.series_uid(volume) or digest(links.series_uid(volume)) == series)
    return [view for volume in own for view in views_of(volume)]


def _allowed_views(own: list[Any]) -> set[str]:
    """Return the IDs of the views where contours cannot be taken for another scan's, given those of their own scan."""
    composites = slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")
    taken = {view.GetLayoutName() for view in composites if scan_seen_in(view) is not None}
    if taken and not own:
        return set()
    views = slicer.util.getNodesByClass("vtkMRMLAbstractViewNode")
    foreign = [view for view in views if view.IsA("vtkMRMLSliceNode") and view.GetLayoutName() in taken]
    return {view.GetID() for view in views if view in own or view not in foreign}


def _find_reloaded_scan(result: Any) -> None:
    """Give contours whose scan was deleted the same scan, once it has been loaded again."""
    if links.volume_of(result) is None:
        for volume in slicer.util.getNodesByClass("vtkMRMLScalarVolumeNode"):
            if links.has_same_voxels(result, volume):
                links.link(result, volume)
                return
