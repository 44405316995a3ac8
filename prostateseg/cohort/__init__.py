"""Work on many cases: training, evaluation and batches."""
