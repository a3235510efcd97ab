"""Data in: readers, label maps, the patch store and simulators."""

IGNORE = 255
"""The label of a pixel that counts in no loss and no score."""
