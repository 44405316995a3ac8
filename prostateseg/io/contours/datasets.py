"""Making, copying and encoding DICOM datasets. All that we write is implicit VR, which every system reads."""

import io
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from copy import copy
from datetime import datetime
from typing import Any

from pydicom import charset, dcmwrite
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.tag import Tag
from pydicom.uid import ImplicitVRLittleEndian, generate_uid

from prostateseg import __version__
from prostateseg.io.dicom.headers import MAKER

CONTOUR_DATA = 0x30060050
_IMPLEMENTATION_UID = "2.25.308037522899076344265673381593886958451"
_PRIVATE_GROUP, _NOTE_ELEMENT = 0x3007, 0x01
_TEXT_VRS = ("SH", "LO", "ST", "LT", "UT", "UC", "PN")
_LATIN_1, _UTF_8 = "ISO_IR 100", "ISO_IR 192"
_ALWAYS_COPIED = """
    PatientName PatientID PatientBirthDate PatientSex StudyInstanceUID StudyDate StudyTime StudyID AccessionNumber
    ReferringPhysicianName FrameOfReferenceUID PositionReferenceIndicator
"""
_COPIED_IF_PRESENT = ("IssuerOfPatientID", "StudyDescription")


def item(**attributes: Any) -> Dataset:
    """Return a dataset with these attributes, by keyword."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def code(value: str, meaning: str, scheme: str = "SCT") -> Dataset:
    """Return an item of a code sequence, by default of SNOMED CT."""
    return item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)


def new_series(header: Mapping[str, str]) -> dict[str, str]:
    """Return the attributes of a series that we make now, in the patient, study and frame of reference of a scan."""
    attributes = {keyword: header.get(keyword, "") for keyword in _ALWAYS_COPIED.split()}
    attributes |= {keyword: header[keyword] for keyword in _COPIED_IF_PRESENT if keyword in header}
    if header.get("DeidentificationMethod"):  # without which the first may not be given
        attributes |= {key: header.get(key, "YES") for key in ("PatientIdentityRemoved", "DeidentificationMethod")}
    date, time = datetime.now().strftime("%Y%m%d %H%M%S").split()
    return attributes | {
        "StudyInstanceUID": attributes["StudyInstanceUID"] or generate_uid(None),
        "SeriesInstanceUID": generate_uid(None),
        "SeriesDate": date,
        "SeriesTime": time,
        "InstanceCreationDate": date,
        "InstanceCreationTime": time,
        "Manufacturer": MAKER,
        "ManufacturerModelName": MAKER,
        "SoftwareVersions": __version__,
    }


def add_note(dataset: Dataset, note: str) -> None:
    """Keep ASCII text in a private attribute, where DICOM has no place for it."""
    block = dataset.private_block(_PRIVATE_GROUP, MAKER, create=True)
    block.add_new(_NOTE_ELEMENT, "UN", _even(note.encode("ascii")))


def note_in(dataset: Dataset) -> str:
    """Return the text that `add_note` kept, or nothing."""
    try:
        return bytes(dataset.private_block(_PRIVATE_GROUP, MAKER)[_NOTE_ELEMENT].value).decode("ascii").strip()
    except KeyError:
        return ""


def contour_text(contour: Dataset) -> bytes:
    """Return a contour's numbers as they are stored. That is many times quicker than pydicom's object for each."""
    values = contour.get_item(CONTOUR_DATA).value if CONTOUR_DATA in contour else None
    return values.strip(b" \0") if isinstance(values, bytes) else "\\".join(map(str, values or ())).encode()


def set_contour_text(contour: Dataset, text: bytes) -> None:
    """Give a contour its numbers, as `contour_text` returns them."""
    contour.add(DataElement(CONTOUR_DATA, "OB", _even(text)))  # an implicit VR file does not show that it is not DS


def copied(dataset: Dataset, without: Iterable[str] = ()) -> Dataset:
    """Return a deep copy with its text decoded, so that it can go into a file of another character set."""
    duplicate = Dataset()
    for tag in sorted(dataset.keys() - set(map(Tag, without))):
        if tag == CONTOUR_DATA:
            set_contour_text(duplicate, contour_text(dataset))
        elif tag.element:  # else it is a group's length, which would no longer be true
            with suppress(Exception) if tag.is_private else nullcontext():  # a broken private attribute means nothing
                duplicate.add(_copied_element(dataset[tag]))
    return duplicate


def encoded(dataset: Dataset, scans_character_set: str) -> bytes:
    """Return a whole file. It is made in memory, because pydicom buries a failed write's cause in a traceback."""
    texts = [str(element.value) for element in dataset.iterall() if element.VR in _TEXT_VRS]
    dataset.SpecificCharacterSet = _character_set(scans_character_set, "".join(texts))
    dataset.preamble = bytes(128)
    dataset.file_meta = FileMetaDataset(
        item(
            FileMetaInformationGroupLength=0,  # which pydicom fills in
            FileMetaInformationVersion=b"\0\1",
            MediaStorageSOPClassUID=dataset.SOPClassUID,
            MediaStorageSOPInstanceUID=dataset.SOPInstanceUID,
            TransferSyntaxUID=ImplicitVRLittleEndian,
            ImplementationClassUID=_IMPLEMENTATION_UID,
            ImplementationVersionName=MAKER,
        )
    )
    file = io.BytesIO()
    dcmwrite(file, dataset)
    return file.getvalue()


def _even(value: bytes) -> bytes:
    return value + b" " * (len(value) % 2)


def _copied_element(element: DataElement) -> DataElement:
    if element.VR == "SQ":
        return DataElement(element.tag, "SQ", [copied(each) for each in element.value])
    if element.VR == "PN" and element.VM == 1:  # a name would keep its old bytes
        return DataElement(element.tag, "PN", str(element.value))
    return copy(element)


def _character_set(scans: str, text: str) -> str:
    """Return the scan's own set, by whose bytes old systems match the patient; or else the first that fits the text."""
    letters = {letter for letter in text if not letter.isascii()}
    for name in (scans, _LATIN_1):
        beyond_ascii = [term for term in name.split("\\") if term and not term.endswith(" 6")]  # ISO_IR 6 is ASCII
        encodings = [charset.python_encoding.get(term, "") for term in beyond_ascii]
        is_known = encodings and all(encodings)
        if is_known and all(any(_fits(letter, each) for each in encodings) for letter in letters):
            return name
    return _UTF_8


def _fits(letter: str, encoding: str) -> bool:
    try:
        charset.custom_encoders.get(encoding, lambda text: text.encode(encoding))(letter)
    except UnicodeError:
        return False
    return True
