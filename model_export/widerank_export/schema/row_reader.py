"""A log's rows as `evaluate` and `score` need them: read the way that training reads them."""

from collections.abc import Iterator, Sequence

from widerank.features.spec import Head, Kind, Side
from widerank.repository.version import Version
from widerank_export.formats.cells import Cells, RawBatch
from widerank_export.formats.files import Source
from widerank_export.schema.bad_cells import BadCells
from widerank_export.schema.groups import LIST_NUMBER
from widerank_export.schema.list_rows import ItemRows, ListRows
from widerank_export.schema.positives import as_positives
from widerank_export.schema.usable_rows import RowFilter


class RowReader:
    """Gives a row per item, from files with a row per item or per list, with bad numbers missing.

    Once it has read everything, `bad_cells.notes()` says what was missing or skipped.
    """

    def __init__(self, version: Version, heads: Sequence[Head] = (), group: str | None = None):
        """`heads` and `group` are the version's unless they are given."""
        self._spec = spec = version.encoder.spec
        self._items = version.tables[Side.ITEM].ids if Side.ITEM in version.tables else None
        self._heads = heads or spec.heads
        self.group: str = group or spec.group or LIST_NUMBER
        """The column to give `group_keys`. Rows that came from a list always have it."""
        self.bad_cells = BadCells()
        self._list_rows = self._new_list_rows(self.bad_cells)

    def every_row(self, batch: RawBatch) -> Iterator[ItemRows]:
        """For `score`: no row is skipped. Call `bad_cells.check()` after the last batch."""
        if self._spec.negatives and self._spec.item_id in batch and self._spec.label not in batch:
            batch = as_positives(batch, str(self._spec.item_id))
        for rows, owners in self._list_rows.expand(batch):
            for feature in self._spec.features:
                if feature.kind is Kind.NUMBER:
                    rows = self.bad_cells.blank_numbers(rows, feature.name)
            yield ItemRows(rows, owners)

    def labelled_rows(self, sources: Sequence[Source]) -> Iterator[RawBatch]:
        """For `evaluate`: the rows that `read_outcomes` and `read_weights` can read.

        If too many cells were bad, it raises after the last batch.
        """

        def whole_column(name: str) -> Iterator[Cells]:
            expand = self._new_list_rows(BadCells()).expand
            batches = (batch for source in sources if name in source for batch in source.batches())
            return (rows[name] for batch in batches for rows, _ in expand(batch))

        row_filter = RowFilter(self._heads, self._spec.weight, whole_column, self.bad_cells)
        for source in sources:
            for batch in source.batches():
                for rows, _ in self.every_row(batch):
                    if (usable := row_filter.usable_rows(rows)).length:
                        yield usable
        row_filter.check()

    def _new_list_rows(self, bad_cells: BadCells) -> ListRows:
        return ListRows(self._spec.item_id, self._heads, self.group, bad_cells, self._items)
