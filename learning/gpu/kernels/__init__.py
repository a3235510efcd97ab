"""The layers that torch is slow at on a GPU in 16 bits. Each gives torch's result, to rounding."""
