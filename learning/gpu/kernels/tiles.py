"""Channels-last maps as a matrix with a row for each pixel, which programs walk in tiles."""

import triton
import triton.language as tl

ROWS, COLUMNS = tl.constexpr(32), tl.constexpr(64)
_PROGRAMS = 1024  # about as many as a large card runs at once


def grid(rows: int, width: int) -> tuple[int, int]:
    """How many programs lie across the matrix, and how many share each strip of columns."""
    across = triton.cdiv(width, COLUMNS.value)
    return across, min(triton.cdiv(rows, ROWS.value), triton.cdiv(_PROGRAMS, across))


@triton.jit
def own_columns() -> tl.tensor:
    """This program's columns. The last may lie past the matrix."""
    return tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)


@triton.jit
def tile(first_row: tl.tensor, rows: tl.tensor, width: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The offsets of a tile in this program's columns, and which of them are in the matrix."""
    row, column = (first_row + tl.arange(0, ROWS))[:, None], own_columns()[None, :]
    return row * width + column, (row < rows) & (column < width)
