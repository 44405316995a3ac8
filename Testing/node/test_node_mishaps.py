"""Mishaps that need exact timing. The node's parts run here, step by step, with a stand-in for the contouring."""

import socket
import struct
from dataclasses import replace
from pathlib import Path
from shutil import rmtree
from threading import Event, Thread

import pytest
from dicom_files import item, save, slices
from dicom_peers import LOOPBACK, until
from pydicom import uid
from pynetdicom import AE, evt
from SimpleITK import Image, sitkInt16

from prostateseg.errors import InputError
from prostateseg.node import sending, series
from prostateseg.node.contouring import contour_quiet_series
from prostateseg.node.receiving import listen
from prostateseg.node.settings import Destination, Settings
from prostateseg.node.spool import Spool

_WAIT_S, _DAY_S = 30, 24 * 3600


class Bench:
    """A node that receives on loopback, and otherwise moves only when it is told that time has passed."""

    def __init__(self, work):
        self.settings = Settings(
            *(work, LOOPBACK, 0, "NODE", ("SCANNER",), None, False, None),
            wait_s=_WAIT_S,
            late_s=0,
            keep_s=_DAY_S,
            model=None,
            names=None,
            protocol=None,
            most_associations=3,
            most_series_bytes=10**9,
            most_work_bytes=10**9,
        )
        self.jobs, self.server, self.scanner = [], None, AE("SCANNER")
        self.scanner.add_requested_context(uid.CTImageStorage, uid.ExplicitVRLittleEndian)
        self.restart()

    def restart(self, **settings):
        self.stop()
        self.spool = Spool(replace(self.settings, **settings))
        self.server = listen(self.spool.settings, self.spool)

    def stop(self):
        self.scanner.shutdown()
        if self.server:
            self.server.ae.shutdown()

    def send(self, images, call=None, status=0):
        if call is None:
            call = self.scanner.associate(*self.server.server_address, ae_title="NODE")
            sending.keep_answers_for_the_sender(call)
        assert [call.send_c_store(image).Status for image in images] == [status] * len(images)
        return call

    def contour(self, job):
        self.jobs.append((len(job.files), "unfinished" if job.unfinished else "whole", job.replaces))
        structure_set = item(SOPClassUID=uid.RTStructureSetStorage, SOPInstanceUID=f"1.{len(self.jobs)}")
        return save(structure_set, self.settings.work / "made").read_bytes(), []

    def wait(self, waits=1):
        """Let this many quiet times pass, and return what was contoured."""
        before = len(self.jobs)
        for each in self.spool.all_series():
            each.quiet_since -= waits * _WAIT_S
        contour_quiet_series(self.spool, self)
        return self.jobs[before:]

    def files(self, pattern):
        return list(self.settings.work.glob(pattern))


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    bench.stop()


def new_series(side=8):
    images = slices(Image(side, side, 6, sitkInt16))
    for image in images:
        image.ensure_file_meta()
        image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return images


def test_one_of_two_parallel_calls_does_not_finish_the_series_for_the_other(bench):
    images = new_series()
    first, second = bench.send(images[:1]), bench.send(images[1:2])
    bench.send(images[2:3], first)
    second.release()
    first.abort()
    assert bench.wait() == []
    bench.send(images[3:]).release()
    assert bench.wait() == [(6, "whole", "")]


def test_a_series_whose_last_image_was_refused_is_not_whole(bench):
    *images, last = new_series()
    del last.SeriesInstanceUID
    bench.send([last], bench.send(images), status=0xA900).release()
    assert bench.wait() == []
    assert bench.wait(9) == [(5, "unfinished", "")]


def test_a_call_that_stays_open_for_other_series_holds_none_for_ever(bench):
    call = bench.send(new_series())
    assert bench.wait(9) == []
    bench.send(new_series()[:2], call)
    assert bench.wait() == [(6, "unfinished", "")]


def test_slices_that_come_after_the_others_were_deleted_need_them_all_again(bench):
    images = new_series()
    bench.send(images[:3]).release()
    bench.wait()
    sending.deliver_next(bench.spool)
    bench.spool.sweep()
    bench.restart()
    bench.send(images[1:]).release()
    assert bench.wait() == [] and "Send the whole series again" in bench.files("series/*/refused.txt")[0].read_text()
    bench.send(images[:1]).release()
    assert bench.wait() == [(6, "whole", "1.1")]


def test_a_kill_while_deleting_or_writing_a_result_leaves_no_patient_data(bench, monkeypatch):
    bench.send(new_series()).release()
    bench.wait()
    sending.deliver_next(bench.spool)
    unlink = Path.unlink

    def unlink_half(path, **options):
        if len(bench.files("series/*/[0-9a-f]*.dcm")) == 3:
            raise KeyboardInterrupt
        unlink(path, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", unlink_half)
        bench.spool.sweep()
    (bench.spool.results / ".partial-0123456789ab.dcm").touch()
    bench.restart()
    assert bench.wait() == [] and [path.name for path in bench.files("**/*.dcm")] == ["RS.prostateseg.1.1.dcm"]


def test_a_series_that_was_deleted_by_hand_can_be_sent_again(bench):
    images = new_series()
    bench.send(images).release()
    rmtree(bench.spool.folder)
    bench.send(images).release()
    assert bench.wait() == [(6, "whole", "")] and len(bench.files("series/*/[0-9a-f]*.dcm")) == 6


def test_a_series_expires_though_its_outcome_cannot_be_written_and_a_file_was_held(bench, monkeypatch):
    def fail(*_):
        raise PermissionError

    bench.restart(keep_s=-1)
    bench.send(new_series()).release()
    monkeypatch.setattr(series.SpooledSeries, "save", fail)
    bench.wait()
    with monkeypatch.context() as patch:
        patch.setattr(series.shutil, "rmtree", fail)
        bench.spool.sweep()
    assert bench.files("series/*")
    bench.spool.sweep()
    assert not bench.files("series/*")


def test_a_destination_that_stops_reading_is_given_up_on(bench, monkeypatch):
    planning_system, over = AE("TPS"), Event()
    planning_system.add_supported_context(uid.CTImageStorage)
    planning_system.add_supported_context(uid.RTStructureSetStorage)
    freeze = (evt.EVT_DATA_RECV, lambda event: event.assoc.is_established and over.wait())
    server = planning_system.start_server((LOOPBACK, 0), block=False, evt_handlers=[freeze])
    bench.restart(destination=Destination("TPS", *server.server_address), send_images=True)
    bench.send(new_series(side=3000)[:1]).release()  # more than the sockets can hold
    bench.wait()
    monkeypatch.setattr(sending, "_ANSWER_S", 1)
    delivery = Thread(target=sending.deliver_next, args=(bench.spool,))
    delivery.start()
    try:
        until(lambda: bench.spool.all_series()[0].failures, seconds=20)
    finally:
        over.set()
        delivery.join()
        planning_system.shutdown()


def test_a_monitor_that_only_connects_takes_no_scanners_place(bench):
    monitors = [socket.create_connection(bench.server.server_address) for _ in range(4)]
    until(lambda: len(bench.server.active_associations) == len(monitors))
    for monitor in monitors:
        monitor.close()
    bench.send(new_series()).release()
    assert bench.wait() == [(6, "whole", "")]


def test_a_caller_that_announces_gigabytes_is_hung_up_on(bench):
    with socket.create_connection(bench.server.server_address, timeout=20) as caller:
        caller.sendall(struct.pack(">BBL", 1, 0, 2**31))
        assert caller.recv(1) == b""


def test_a_port_that_is_taken_is_refused(bench):
    with pytest.raises(InputError, match="cannot listen"):
        listen(replace(bench.settings, port=bench.server.server_address[1]), bench.spool)
