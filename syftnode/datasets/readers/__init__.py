"""Readers of owners' sources. Each gives an `Export`, or refuses with the cause and the way out, but no cell's value.

`sources` picks the reader. Text files and workbooks only give rows of text, in which `layout` finds the table.
"""
