"""NIfTI, NRRD and MetaImage files. SimpleITK reads and writes them, and this checks what it lets through."""

import locale
import math
import re
import sys
import tempfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from prostateseg.errors import InputError
from prostateseg.io.formats import AnyPath, damaged, suffix_of, unreadable
from prostateseg.io.volume_headers import VolumeHeader, copy_nifti, read_volume_header
from prostateseg.io.writing import atomic
from prostateseg.threads import thread_pool

MAX_VOXELS = 10**9  # two and a half whole-body scans of 512 × 512 × 1500
READ_ERRORS = (OSError, EOFError, RuntimeError, ValueError, KeyError, zlib.error)  # what a damaged file raises
_COPIES_WHILE_READING = 3  # as stored, as converted, and the image itself
_CHUNK_BYTES = 1 << 21  # large, since after each one a thread must wait its turn at Python
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_SPARE_BYTES = 1 << 22  # that a file may hold beyond its voxels


@dataclass(frozen=True)
class Volume:
    """What an image file holds."""

    image: sitk.Image  # 3D and perhaps with several components; it carries no keys, which may name the patient
    keys: dict[str, str]
    spacing_known: bool
    orientation_known: bool
    files: tuple[Path, ...]


def check_size(path: AnyPath, size: Sequence[int]) -> None:
    """Refuse an image with too many voxels, before room is made for it."""
    if math.prod(size) > MAX_VOXELS:
        raise InputError(
            f"{path} is too large: {' × '.join(map(str, size))} voxels, where the limit is {MAX_VOXELS:,}. "
            "Crop it to the pelvis."
        )


def check_memory(image_bytes: int) -> None:
    """Raise MemoryError if that is why ITK failed to read an image of this size. Its own errors do not tell."""
    np.empty(_COPIES_WHILE_READING * image_bytes, np.uint8)


def as_3d(image: sitk.Image, path: AnyPath) -> sitk.Image:
    """Return the image without any further axes of length one, or refuse it."""
    if image.GetDimension() > 3 and set(image.GetSize()[3:]) == {1}:
        image = image[(slice(None),) * 3 + (0,) * (image.GetDimension() - 3)]
    if image.GetDimension() != 3:
        raise InputError(f"{path} is not one 3D volume: its size is {' × '.join(map(str, image.GetSize()))}.")
    if not np.isfinite([*image.GetOrigin(), *image.GetSpacing(), *image.GetDirection()]).all():
        raise InputError(f"{path} is damaged: its position or spacing is not a number.")
    return image


def grey(voxels: np.ndarray) -> np.ndarray:
    """Return a volume's voxels in grey. Ultrasound is often saved in colour, with the channels as a fourth axis."""
    return voxels[..., :3].max(axis=-1) if voxels.ndim == 4 else voxels


def itk_name(path: Path) -> str:
    """Return the path as ITK's C libraries can open it."""
    name = str(path)
    if re.search("[\ud800-\udfff]", name):  # SimpleITK would abort the process
        raise InputError(f"The path {name!a} is not valid UTF-8. Rename the file or its folder.")
    if sys.platform == "win32" and not name.isascii():
        locale.setlocale(locale.LC_CTYPE, ".UTF8")  # else the C runtime takes paths to be in the ANSI code page
    return name


def read_volume(path: Path) -> Volume:
    """Read a scan or a label map, in millimetres. A file that is not whole is refused."""
    try:
        header = read_volume_header(path)
        has_twin = suffix_of(path) == ".nii.gz" and path.with_suffix("").exists()  # whose voxels ITK would take
        if has_twin or header.sheared_sform is not None:
            check_size(path, header.size)
            with tempfile.TemporaryDirectory() as folder:
                copy_nifti(header, copy := Path(folder, "image.nii"))
                image = _read_checked(path, copy, header)
        else:
            image = _read_checked(path, path, header)
    except READ_ERRORS as error:
        if isinstance(error, OSError) and error.errno:  # the system's, such as a full disk, and not gzip's
            raise unreadable(path, error) from error
        raise damaged(path) from error

    keys = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    for key in keys:
        image.EraseMetaData(key)
    image = as_3d(image, path)
    image.SetSpacing([value * header.mm_per_unit for value in image.GetSpacing()])
    image.SetOrigin([value * header.mm_per_unit for value in image.GetOrigin()])
    if header.sheared_sform is not None:
        _place(image, header.sheared_sform)
    return Volume(image, keys, header.spacing_known, header.orientation_known, (path, header.data_file))


def write_volume(
    path: AnyPath,
    image: sitk.Image,
    keys: Mapping[str, str] | None = None,
    *,
    force: bool = False,
    inputs: Iterable[AnyPath] = (),
) -> None:
    """Write the voxels, the geometry and these keys, and nothing else that the image carries."""
    image = sitk.Image(image)
    image.MakeUnique()  # or the caller's image would lose its keys too
    for key in image.GetMetaDataKeys():
        image.EraseMetaData(key)
    for key, value in (keys or {}).items():
        image.SetMetaData(key, value)
    direction = np.reshape(image.GetDirection(), (3, 3))
    if ".nii" in suffix_of(path) and not np.allclose(direction.T @ direction, np.eye(3), atol=1e-3):
        raise InputError(f"{path} cannot hold this scan's slanted axes. Write .nrrd or .seg.nrrd instead.")
    with atomic(path, force=force, inputs=inputs) as temporary:
        name = itk_name(temporary)
        try:
            sitk.WriteImage(image, name, useCompression=suffix_of(path) != ".nii")
            _check_written(read_volume_header(temporary), image)  # ITK says nothing when NIfTI runs out of room
        except (*READ_ERRORS, InputError) as error:
            raise InputError(f"{path} could not be written in full. Is the disk full?") from error


def _read_checked(path: Path, source: Path, header: VolumeHeader) -> sitk.Image:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(header.image_io)
    reader.SetFileName(itk_name(source))
    reader.ReadImageInformation()
    components = reader.GetNumberOfComponents()
    check_size(path, reader.GetSize() + ((components,) if components > 1 else ()))
    voxel_count = math.prod(reader.GetSize())
    voxel_bytes = _voxel_bytes(sitk.Image([1, 1], reader.GetPixelID(), components))
    with thread_pool(1) as pool:  # the check inflates the file too, which takes as long as reading it
        check = pool.submit(_check_voxels, header, voxel_count, voxel_bytes)
        try:
            image = reader.Execute()
        except RuntimeError:
            check_memory(voxel_count * voxel_bytes)
            raise
    check.result()
    return image


def _voxel_bytes(image: sitk.Image) -> int:
    return int(image.GetSizeOfPixelComponent() * image.GetNumberOfComponentsPerPixel())


def _place(image: sitk.Image, matrix_mm: np.ndarray) -> None:
    """Give an image a sheared geometry. Its axes are made square, as NIfTI needs them, if no voxel moves by half."""
    steps_mm, origin_mm = matrix_mm[:, :3], matrix_mm[:, 3]
    spacing_mm, middle = np.linalg.norm(steps_mm, axis=0), (np.array(image.GetSize()) - 1) / 2
    left, _, right = np.linalg.svd(steps_mm / spacing_mm)
    square_mm = left @ right * spacing_mm
    if (np.abs(np.linalg.solve(steps_mm, square_mm) - np.eye(3)) @ middle).max() < 0.5:
        steps_mm, origin_mm = square_mm, origin_mm + (steps_mm - square_mm) @ middle
    image.SetOrigin(origin_mm.tolist())
    image.SetSpacing(spacing_mm.tolist())
    image.SetDirection((steps_mm / spacing_mm).ravel().tolist())


def _check_voxels(header: VolumeHeader, count: int, voxel_bytes: int) -> None:
    """Raise unless the file holds all the voxels, undamaged. SimpleITK fills in zeros, and ignores checksums."""
    needed = header.lead_bytes + count * (header.voxel_bytes or voxel_bytes)
    if header.encoding == "raw" and header.data_file.stat().st_size < header.data_offset + needed:
        raise EOFError
    if header.encoding in ("gzip", "zlib") and not 0 <= _inflated_bytes(header, needed) - needed < _SPARE_BYTES:
        raise EOFError


def _inflated_bytes(header: VolumeHeader, needed: int) -> int:
    """Return the length of a compressed stream, whose checksum is compared, or 0 if it does not end near `needed`."""
    inflater, length, packed = zlib.decompressobj(_GZIP_OR_ZLIB), 0, b""
    with header.data_file.open("rb") as file:
        file.seek(header.data_offset)
        while length < needed + _SPARE_BYTES and (packed := packed or file.read(_CHUNK_BYTES)):
            if inflater.eof:  # gzip streams may be joined end to end
                inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            length += len(inflater.decompress(packed, _CHUNK_BYTES))
            if inflater.eof and length >= needed:
                return length
            packed = inflater.unused_data or inflater.unconsumed_tail
    return 0


def _check_written(header: VolumeHeader, image: sitk.Image) -> None:
    """Raise if a file that was just written stops short. A gzip stream's last four bytes give its inflated length."""
    count, voxel_bytes = image.GetNumberOfPixels(), _voxel_bytes(image)
    if header.encoding == "gzip":
        stated_bytes = int.from_bytes(header.data_file.read_bytes()[-4:], "little")
        if stated_bytes != (header.lead_bytes + count * voxel_bytes) % 2**32:
            raise EOFError
    else:
        _check_voxels(header, count, voxel_bytes)
