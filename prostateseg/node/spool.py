"""The node's folder: what may go into it, and when it is deleted."""

import logging
import shutil
import time
from contextlib import suppress
from threading import RLock

from prostateseg.errors import InputError
from prostateseg.io.writing import remove_abandoned
from prostateseg.node.series import KEY_PATTERN, Outcome, SpooledSeries
from prostateseg.node.settings import Settings

RESULT_NAME = "RS.prostateseg.{}.dcm"  # with its UID; no other file in the folder of results is ever deleted
MOST_IMAGES = 5000  # in one series
_RESERVE_BYTES = 16 * 10**6  # left free on the disk, so that the series that are there can still be finished

log = logging.getLogger("prostateseg.node")


class Spool:
    """All the series that the node holds. `lock` guards them and their files."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.lock = settings, RLock()
        self.folder, self.results = settings.work / "series", settings.work / "results"
        for folder in (self.folder, self.results):
            folder.mkdir(mode=0o700, exist_ok=True)
        remove_abandoned(self.results, after_s=-1)
        self._series = {folder.name: SpooledSeries(folder) for folder in self.folder.glob(KEY_PATTERN)}
        self._results_bytes = 0

    def all_series(self) -> list[SpooledSeries]:
        """Return the series, the one that has been quiet longest first."""
        with self.lock:
            return sorted(self._series.values(), key=lambda series: series.quiet_since)

    def start_transfer(self, key: str) -> None:
        """Note that a new association brings a series. It takes over from those that never go on with it."""
        with self.lock:
            if series := self._series.get(key):
                series.transfers.clear()

    def store(self, key: str, name: str, content: bytes, transfer: object) -> None:
        """Put an image on disk, or raise OSError or InputError. Either way its series is now unfinished."""
        with self.lock:
            if key not in self._series:
                self._series[key] = SpooledSeries(self.folder / key)
            series = self._series[key]
            series.unsettle()
            series.transfers.add(transfer)
            series.turned_away.add(name)
            series.quiet_since = time.monotonic()
            series.folder.mkdir(0o700, parents=True, exist_ok=True)
            if not series.unfinished.exists():
                series.unfinished.touch()
            if not series.holds(name, content):
                self._make_room(series, len(content))
                series.add(name, content)
            series.turned_away.remove(name)
            series.quiet_since = time.monotonic()

    def finish_transfer(self, key: str, transfer: object) -> None:
        """Note that a sender has ended in good order. It may do so although we turned some of its images away."""
        with self.lock:
            if series := self._series.get(key):
                series.transfers.discard(transfer)
                if not series.transfers and not series.turned_away:
                    series.unfinished.unlink(missing_ok=True)
                    series.unsettle()

    def sweep(self) -> None:
        """Delete what has been delivered, and what has been kept for long enough."""
        with self.lock:
            for series in self.all_series():
                try:
                    self._sweep(series)
                except (OSError, InputError) as error:
                    log.error("Series %s could not be tidied away: %s", series.key, error)
            self._results_bytes = 0
            for path in self.results.glob(RESULT_NAME.format("*")):
                with suppress(OSError):  # someone is fetching it
                    if time.time() - path.stat().st_mtime > self.settings.keep_s:
                        path.unlink()
                    self._results_bytes += path.stat().st_size

    def _sweep(self, series: SpooledSeries) -> None:
        if not series.settled and not (series.draft and series.failures):  # an outcome that cannot be written expires
            return
        outcome, expired = series.record.outcome, series.age_s > self.settings.keep_s
        if series.images and series.settled and outcome == Outcome.DELIVERED:
            if expired or self._past_late_slices(series):
                series.delete_patient_data()
                log.info("Series %s: its images are deleted.", series.key)
        elif expired and (outcome != Outcome.READY or series.failures):  # after a long stop, a result gets one try
            series.delete()  # which is tried again if another program holds one of its files
            del self._series[series.key]
            if series.images:
                log.warning("Series %s was never delivered. Its time is up, and it is deleted.", series.key)

    def _past_late_slices(self, series: SpooledSeries) -> bool:
        return time.time() - series.record.decided_at > self.settings.late_s

    def _make_room(self, series: SpooledSeries, size: int) -> None:
        """Refuse an image past a limit. Refused series give way first, so that they cost no other."""
        if series.size + size > self.settings.most_series_bytes or len(series.images) >= MOST_IMAGES:
            limit_mb = self.settings.most_series_bytes / 10**6
            raise InputError(f"The series is over the limit of {limit_mb:g} MB or {MOST_IMAGES} images.")
        while self._room() < size:
            spare = [each for each in self.all_series() if self._can_give_way(each)]
            if not spare:
                raise InputError("The node's folder is at its limit, or its disk is full.")
            spare[0].delete_patient_data()
            log.warning("Series %s: its images are deleted to make room.", spare[0].key)

    def _can_give_way(self, series: SpooledSeries) -> bool:
        outcome = series.record.outcome
        done = outcome == Outcome.DELIVERED or (outcome == Outcome.REFUSED and self._past_late_slices(series))
        return bool(series.images) and series.settled and done

    def _room(self) -> int:
        used = self._results_bytes + sum(series.size for series in self._series.values())
        return min(self.settings.most_work_bytes - used, shutil.disk_usage(self.settings.work).free - _RESERVE_BYTES)
