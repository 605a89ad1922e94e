"""Works out what each column of an `Export` holds. It reports what it would have to guess, and no cell's value.

`columns` types one column, with `numbers`, `dates`, `categories` and `identifiers`. `table` puts them together.
"""
