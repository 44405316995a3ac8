"""Files in and out: images, DICOM, RTSTRUCT, case folders and models."""
