"""Data in: readers, label maps, the patch store and simulators."""
