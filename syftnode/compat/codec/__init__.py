"""PySyft 0.2's messages, read and written."""
