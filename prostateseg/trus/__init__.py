"""The ultrasound engine: one file for each stage of the atlas and Gabor SVM method. `pipeline.py` joins them."""
