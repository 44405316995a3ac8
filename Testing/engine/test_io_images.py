import gzip
import os
import struct
import sys
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from io_phantoms import GRID, array, assert_same, ct, labels, random_grid, refusal

from prostateseg.grid import Grid
from prostateseg.io import volumes
from prostateseg.io.images import read_scan, scan_of
from prostateseg.io.volumes import write_volume
from prostateseg.result import Result
from prostateseg.scan import geometry_flags

FORMATS = [(".nii", False), (".nii.gz", True), (".nrrd", False), (".nrrd", True), (".mha", False), (".mha", True)]


def written(folder, suffix, compressed=False, image=None):
    path = folder / f"scan{suffix}"
    sitk.WriteImage(ct() if image is None else image, str(path), compressed)
    return path


def patch(path, offset, layout, *values):
    content = bytearray(path.read_bytes())
    struct.pack_into(layout, content, offset, *values)
    path.write_bytes(content)


def without_lines(path, *starts):
    lines = path.read_bytes().split(b"\n")
    path.write_bytes(b"\n".join(line for n, line in enumerate(lines) if n > 20 or not line.startswith(starts)))


@pytest.mark.parametrize(("suffix", "compressed"), [*FORMATS, (".mhd", False), (".mhd", True), (".nhdr", True)])
@pytest.mark.parametrize("seed", range(3))
def test_any_geometry_comes_back(tmp_path, suffix, compressed, seed):
    image = ct(random_grid(seed))
    scan = read_scan(written(tmp_path, suffix, compressed, image))
    assert_same(scan.image, image)
    assert scan.spacing_known and scan.orientation_known


@pytest.mark.parametrize("axes", ["RAS", "LPI", "ASL", "RPS", "IRA"])
def test_nifti_with_any_order_of_axes_is_not_taken_for_contradictory(tmp_path, axes):
    image = sitk.DICOMOrient(ct(), axes)
    assert_same(read_scan(written(tmp_path, ".nii", image=image)).image, image)


@pytest.mark.parametrize(("suffix", "compressed"), FORMATS)
def test_a_file_cut_anywhere_is_refused_by_name(tmp_path, suffix, compressed):
    path = written(tmp_path, suffix, compressed)
    whole = path.read_bytes()
    for length in (0, 3, 100, 350, len(whole) - 9, *np.random.default_rng(0).integers(400, len(whole) - 9, 5)):
        path.write_bytes(whole[:length])
        assert refusal(read_scan, path) == f"{path} is damaged or cut short. Copy or export it again."


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_damage_inside_compressed_voxels_is_refused(tmp_path, suffix):
    path = written(tmp_path, suffix, True)
    whole, random = path.read_bytes(), np.random.default_rng(1)
    for at in random.integers(600, len(whole) - 600, 6):
        for damage in (bytes([whole[at] ^ 4]), bytes(512)):
            path.write_bytes(whole[:at] + damage + whole[at + len(damage) :])
            assert "damaged" in refusal(read_scan, path)


def test_rescaled_nifti_is_checked_and_read(tmp_path):
    plain = written(tmp_path, ".nii")
    patch(plain, 112, "<2f", 2, -1024)
    path = tmp_path / "scaled.nii.gz"
    path.write_bytes(gzip.compress(plain.read_bytes()))
    np.testing.assert_array_equal(array(read_scan(path).image), 2 * array(ct()) - 1024)
    path.write_bytes(gzip.compress(plain.read_bytes()[:-500]))
    assert "damaged" in refusal(read_scan, path)


@pytest.mark.parametrize("chunk_bytes", [100, 1 << 21])
def test_gzip_streams_that_are_joined_end_to_end_are_all_checked(tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(volumes, "_CHUNK_BYTES", chunk_bytes)
    sitk.WriteImage(ct(), plain := tmp_path / "plain.nii")
    joined = gzip.compress(plain.read_bytes()[:1000]) + gzip.compress(plain.read_bytes()[1000:])
    (path := tmp_path / "joined.nii.gz").write_bytes(joined)
    assert_same(read_scan(path).image, read_scan(plain).image)
    path.write_bytes(joined[:-8] + bytes(4) + joined[-4:])  # the last checksum
    assert "damaged" in refusal(read_scan, path)


def test_a_compressed_file_beside_its_namesake_gives_its_own_voxels(tmp_path):
    written(tmp_path, ".nii", image=ct(seed=1))
    assert_same(read_scan(written(tmp_path, ".nii.gz")).image, ct())


def test_a_qform_that_contradicts_the_sform_is_refused(tmp_path):
    path = written(tmp_path, ".nii")
    patch(path, 280, "<f", 1.25)
    assert "qform and sform" in refusal(read_scan, path)


def test_an_sform_that_contradicts_the_spacing_is_refused(tmp_path):
    path = written(tmp_path, ".nii")
    patch(path, 252, "<2h", 0, 2)
    assert_same(read_scan(path).image, ct())
    patch(path, 80, "<3f", 1, 1, 1)
    assert "pixdim and sform" in refusal(read_scan, path)


def test_units_become_millimetres(tmp_path):
    nifti, nrrd = written(tmp_path, ".nii"), written(tmp_path, ".nrrd")
    patch(nifti, 123, "B", 1)
    nrrd.write_bytes(nrrd.read_bytes().replace(b"encoding:", b'space units: "cm" "cm" "cm"\nencoding:', 1))
    for path, factor in ((nifti, 1000), (nrrd, 10)):
        image = read_scan(path).image
        np.testing.assert_allclose(
            [image.GetSpacing(), image.GetOrigin()], factor * np.array([GRID.spacing_mm, GRID.origin_mm])
        )


def test_missing_spacing_is_noticed_and_can_be_given(tmp_path):
    nifti, nrrd, meta = (written(tmp_path, suffix) for suffix in (".nii", ".nrrd", ".mha"))
    patch(nifti, 80, "<3f", 0, 0, 0)
    patch(nifti, 252, "<2h", 0, 0)
    without_lines(nrrd, b"space")
    without_lines(meta, b"ElementSpacing")
    for path in (nifti, nrrd, meta):
        assert not read_scan(path).spacing_known
        scan = read_scan(path, spacing_mm=(0.2, 0.3, 2))
        assert scan.spacing_known and scan.image.GetSpacing() == (0.2, 0.3, 2)
    assert "positive" in refusal(read_scan, nifti, spacing_mm=(1, 0, 1))


def test_a_ct_with_no_orientation_is_flagged(tmp_path):
    path = written(tmp_path, ".nii")
    assert geometry_flags(read_scan(path), Result.of_labels(labels(), "ct")) == []
    patch(path, 252, "<2h", 0, 0)
    assert [flag.code for flag in geometry_flags(read_scan(path), Result.of_labels(labels(), "ct"))] == [
        "no_orientation"
    ]


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_one_frame_of_4d_is_a_volume_and_two_are_not(tmp_path, suffix):
    assert_same(read_scan(written(tmp_path, suffix, image=sitk.JoinSeries([ct()]))).image, ct())
    assert "not one 3D volume" in refusal(read_scan, written(tmp_path, suffix, image=sitk.JoinSeries([ct(), ct()])))


def test_what_is_not_a_scan_is_named(tmp_path):
    holed = array(ct()).astype(np.float32)
    holed[3, 4, 5] = np.nan
    assert "not numbers" in refusal(read_scan, written(tmp_path, ".nrrd", image=GRID.image(holed)))
    assert "single slice" in refusal(read_scan, written(tmp_path, ".mha", image=ct()[:, :, :1]))
    assert "does not exist" in refusal(read_scan, tmp_path / "absent.nii.gz")
    for name, cause in (
        ("a.zip", "Unpack"),
        ("a.vol", "Cartesian"),
        ("a.png", "not DICOM"),
        ("a.seg.nrrd", "segmentation"),
    ):
        (tmp_path / name).write_bytes(b"something else")
        assert cause in refusal(read_scan, tmp_path / name)


def test_an_oversized_volume_is_refused_from_its_header(tmp_path):
    path = written(tmp_path, ".nrrd")
    path.write_bytes(path.read_bytes().replace(b"sizes: 56 44 20", b"sizes: 9000 9000 9000"))
    assert "too large: 9000 × 9000 × 9000" in refusal(read_scan, path)


def test_ultrasound_saved_in_colour_is_grey():
    grey = sitk.Cast(labels() * 50, sitk.sitkUInt8)
    assert_same(scan_of(sitk.Compose(grey, grey, grey)).image, grey)


def test_an_image_in_memory_is_left_as_it_was():
    image = ct()
    assert scan_of(image, (1, 1, 1)).image.GetSpacing() == (1, 1, 1)
    assert_same(image, ct())


@pytest.mark.parametrize("name", ["X.MHA", "X.NII.GZ", "X.Nrrd", "前立腺 ü.nii.gz"])
def test_any_spelling_of_a_name_gives_that_one_file(tmp_path, name):
    write_volume(tmp_path / "Müller" / name, ct())
    assert [path.name for path in (tmp_path / "Müller").iterdir()] == [name]
    assert_same(read_scan(tmp_path / "Müller" / name).image, ct())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_a_path_that_is_not_utf8_is_refused_and_does_not_abort(tmp_path):
    path = written(tmp_path, ".nrrd").rename(tmp_path / os.fsdecode(b"M\xfcller.nrrd"))
    assert "UTF-8" in refusal(read_scan, path)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_a_write_that_runs_out_of_room_leaves_nothing(tmp_path, monkeypatch, suffix):
    write = sitk.WriteImage

    def write_half(image, name, **options):
        write(image, name, **options)
        os.truncate(name, os.stat(name).st_size // 2)  # noqa: PTH116

    monkeypatch.setattr(volumes.sitk, "WriteImage", write_half)
    assert "disk full" in refusal(write_volume, tmp_path / f"out{suffix}", ct())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_the_patients_name_is_neither_read_nor_written(tmp_path, suffix):
    image = ct()
    image.SetMetaData("0010|0010", "Phantom^Pelvis")
    assert not read_scan(written(tmp_path, suffix, image=image)).image.GetMetaDataKeys()
    write_volume(tmp_path / f"out{suffix}", image)
    assert b"Phantom" not in (tmp_path / f"out{suffix}").read_bytes()
    assert image.HasMetaDataKey("0010|0010")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("shear", "squared"), [(2e-4, True), (2e-3, True), (0.25, False)])
def test_a_sheared_nifti_lies_where_its_sform_says(tmp_path, seed, shear, squared):
    grid = random_grid(seed)
    path = written(tmp_path, ".nii", image=ct(grid))
    slanted = grid.direction @ [[1, 0, 0], [0, 1, shear], [0, 0, np.sqrt(1 - shear**2)]]
    sform = np.column_stack([slanted * grid.spacing_mm, grid.origin_mm]) * [[-1], [-1], [1]]
    patch(path, 252, "<2h", 0, 1)
    patch(path, 280, "<12f", *sform.ravel())
    if seed % 2:
        (path := tmp_path / "other.nii.gz").write_bytes(gzip.compress((tmp_path / "scan.nii").read_bytes()))
    image = read_scan(path).image
    np.testing.assert_array_equal(array(image), array(ct(grid)))
    true_mm = replace(grid, direction=slanted).corners_mm()
    np.testing.assert_allclose(Grid.of(image).corners_mm(), true_mm, atol=0.1 if squared else 1e-3)
    if squared:
        write_volume(tmp_path / "labels.nii.gz", image)
        assert_same(read_scan(tmp_path / "labels.nii.gz").image, image)


def test_a_read_that_fails_for_want_of_memory_is_not_called_damage(tmp_path, monkeypatch):
    def fail(*args):
        raise RuntimeError("nifti_image_load failed")

    path = written(tmp_path, ".nii")
    monkeypatch.setattr(sitk.ImageFileReader, "Execute", fail)
    assert "damaged" in refusal(read_scan, path)
    monkeypatch.setattr(volumes, "_COPIES_WHILE_READING", 2**44)  # more than any computer has
    with pytest.raises(MemoryError):
        read_scan(path)
