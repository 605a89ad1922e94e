"""How much a reader accepts. Below these limits, time and memory grow in proportion to the file."""

from syftnode.protocol.errors import LimitError
from syftnode.protocol.limits import GIB

# A dataset is held in memory. This is ten times CIFAR-10 in float32, and applies to a file and to what it unpacks to.
MAX_BYTES = 8 * GIB

# A gene expression table has about 60,000 columns, and a spreadsheet at most 16,384.
MAX_COLUMNS = 100_000

# Room for MAX_COLUMNS cells of 100 characters each.
MAX_LINE_CHARACTERS = 10_000_000


def check_unpacked(size: int) -> None:
    if size > MAX_BYTES:
        raise LimitError(f"the contents unpack to {size:,} bytes, and the limit is {MAX_BYTES // GIB} GiB; split them")
