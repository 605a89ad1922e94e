"""Read an owner's file as a Table, or refuse it with the cause and the way out.

`formats` picks a reader by suffix. A format of arrays (`npz`, `tensor_file`) hands them to `arrays`. A format made
of cells (`delimited`, `workbook`, `parquet`) only supplies a `Sheet` of strings, and `cells` turns any sheet into a
Table. No error holds a cell's value.
"""

from syftnode.node.readers.formats import read_table
from syftnode.node.readers.names import fold
from syftnode.node.readers.table import Table

__all__ = ["Table", "fold", "read_table"]
