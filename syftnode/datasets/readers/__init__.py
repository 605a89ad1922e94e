"""Read an owner's file as a Table, or refuse it with the cause and the way out.

`formats` picks a reader by suffix. A format of arrays (`npz`, `tensor_file`) hands them to `arrays`. A format made
of cells only supplies a `Sheet` of strings (`delimited`, `workbook`) or blocks of columns (`parquet`), and `cells`
turns those into a Table. No error holds a cell's value.
"""

from syftnode.datasets.readers.formats import read_table
from syftnode.datasets.readers.table import Table

__all__ = ["Table", "read_table"]
