"""Data in and out: readers, label maps, the patch store, simulators and predicted masks."""

IGNORE = 255
"""The label of a pixel that counts in no loss and no score."""
