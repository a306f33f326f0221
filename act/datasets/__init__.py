"""Data sets: from image and label files to pairs, splits and training batches."""
