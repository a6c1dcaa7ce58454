"""A workbook's first sheet. It is read as CSV, so titles and blank rows are treated alike."""

import io
import logging
from functools import cached_property
from typing import IO

import fastexcel

from widerank.errors import quoted
from widerank_export.formats import formulas
from widerank_export.formats.delimited import Delimited

_log = logging.getLogger(__name__)


class Sheet(Delimited):
    def _open(self) -> IO[str]:
        return io.StringIO(self._text)

    @cached_property
    def _text(self) -> str:
        with self._file.open() as stream:
            book = fastexcel.read_excel(stream.read())
        first, *others = book.sheet_names
        if others:
            _log.warning("%s: only the first sheet, %s, is read.", self._file.path, quoted(first))
        frame = book.load_sheet(0, header_row=None, dtypes="string").to_polars()
        return formulas.escape(frame).write_csv(include_header=False) if frame.width else ""
