"""How much a reader accepts."""

from syftnode.protocol.errors import LimitError
from syftnode.protocol.limits import GIB

# Of a source, and of what it unpacks or decodes to. It is streamed, so this is a matter of disk and not of memory.
MAX_BYTES = 2048 * GIB

# Of what a library can only read whole: a workbook, one image, or an array that is saved in Fortran order.
MAX_WHOLE_BYTES = 8 * GIB

# A table is typed one column at a time, in memory.
MAX_ROWS = 100_000_000

# A gene expression table has about 60,000 columns, and a spreadsheet at most 16,384.
MAX_COLUMNS = 100_000

# Room for MAX_COLUMNS cells of 100 characters each.
MAX_LINE_CHARACTERS = 10_000_000


def check_unpacked(size: int, whole: bool = False) -> None:
    """`whole` says that all of it would be in memory at once."""
    limit = MAX_WHOLE_BYTES if whole else MAX_BYTES
    if size > limit:
        raise LimitError(f"the contents unpack to {size:,} bytes, and the limit is {limit // GIB:,} GiB; split them")


def check_shape(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise LimitError(f"there are {columns:,} columns, and the limit is {MAX_COLUMNS:,}; use a .npz file")
    if rows > MAX_ROWS:
        raise LimitError(f"there are more than {MAX_ROWS:,} rows, which is the limit; split them")
