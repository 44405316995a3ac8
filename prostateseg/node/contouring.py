"""Deciding when a series is whole, and what becomes of it."""

import logging

from prostateseg.errors import InputError
from prostateseg.node.series import Outcome, SpooledSeries, write_durably
from prostateseg.node.spool import Spool
from prostateseg.node.worker import Contoured, Request, Worker

_PAUSE_S = 1  # after which a series is probably whole, and worth contouring while the quiet time runs

log = logging.getLogger("prostateseg.node")


def contour_quiet_series(spool: Spool, worker: Worker) -> None:
    """Contour each series whose sender has paused. The answer counts only once the whole quiet time has passed."""
    wait_s = spool.settings.wait_s
    for series in spool.all_series():
        with spool.lock:
            needs_draft = series.draft is None and series.is_due(min(wait_s, _PAUSE_S))
            if needs_draft and series.unfinished.exists() and not series.turned_away:
                needs_draft = series.is_due(spool.settings.unfinished_wait_s)
            events = series.events
        if needs_draft:
            _draft(spool, series, worker, events)
        with spool.lock:
            if series.draft and series.is_due(wait_s):
                try:
                    _record(series, *series.draft)
                    series.settle()
                except (OSError, InputError) as error:
                    log.error("Series %s: %s The next try is in %d s.", series.key, error, series.back_off())


def _draft(spool: Spool, series: SpooledSeries, worker: Worker, events: int) -> None:
    """Work out the outcome to be, unless a sender has done more than these `events` by then."""
    with spool.lock:
        signature, files = series.signature(), series.files()
        if series.events != events:
            return
        unfinished, replaces = series.unfinished.exists(), series.record.offered
        if signature == series.record.signature and series.record.outcome != Outcome.REFUSED:
            series.settle()
            log.info("Series %s came again with nothing new, and gets no second structure set.", series.key)
            return
        if refusal := _why_not_whole(series):
            series.draft = refusal, ""  # no signature: the same images may yet prove to be the whole series
            return
    log.info("Series %s: contouring %d images.", series.key, len(files))
    answer = worker.contour(Request(files, replaces, unfinished))
    with spool.lock:
        if series.events == events:
            may_yet_be_whole = unfinished and isinstance(answer, InputError)
            series.draft = (answer, "" if may_yet_be_whole else signature)


def _why_not_whole(series: SpooledSeries) -> InputError | None:
    if series.turned_away:
        return InputError("Some of its images could not be stored. Send it again when there is room.")
    if not series.images.keys() >= series.record.deleted.keys():
        return InputError("These images came after the others had been deleted. Send the whole series again.")
    return None


def _record(series: SpooledSeries, answer: Contoured | InputError, signature: str) -> None:
    if isinstance(answer, InputError):
        # Further lines would list the series' descriptions, in which people type anything.
        log.warning("Series %s is refused. %s", series.key, answer.cause.splitlines()[0])
        write_durably(series.reason, f"{answer.cause}\n".encode(errors="replace"))
        series.decide(Outcome.REFUSED, signature)
        series.structure_set.unlink(missing_ok=True)  # only now, or the record could promise one that is gone
        return
    content, flags = answer
    write_durably(series.structure_set, content)
    series.reason.unlink(missing_ok=True)
    series.decide(Outcome.READY, signature)
    log.info("Series %s is contoured. Flags: %s.", series.key, ", ".join(flags) or "none")
