"""Which columns are text, vectors, dates or sequences.

`guess_kind` sees only a column's values. These tests may also need its side, and the log's times
and ids.
"""
