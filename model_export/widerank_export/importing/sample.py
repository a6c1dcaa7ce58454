"""The sample, encoded as a version of the imported model will encode it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from widerank.features.encoder import Encoder
from widerank.features.spec import Head, Side, Spec, fold
from widerank.features.values import Value
from widerank.features.vocabulary import Vocabulary
from widerank_export.dataset.encoding import table_rows
from widerank_export.dataset.example_files import write_examples
from widerank_export.dataset.last_seen import Calendar
from widerank_export.dataset.prepare import Prepared
from widerank_export.dataset.tables import TableDraft, cell_values, gather_ids
from widerank_export.formats.cells import RawBatch
from widerank_export.importing.columns import InputColumn, unread_id
from widerank_export.importing.sample_files import SampleFiles

_CHECKED_ROWS = 10_000


@dataclass(frozen=True)
class SampleTables:
    """The users and items: those of the sample and its tables, and all that the model knows."""

    columns: dict[str, InputColumn]
    """With the ids, even if the model does not read them."""
    drafts: dict[Side, TableDraft]

    @classmethod
    def gather(cls, files: SampleFiles, columns: dict[str, InputColumn]) -> "SampleTables":
        log, columns, drafts = files.log, dict(columns), {}
        for side, name in log.roles.ids.items():
            file = files.tables.get(side)
            seen = gather_ids(side, log, file, Calendar(log, None).blank(), None).vocabulary
            if name not in columns:
                columns[name] = unread_id(name, files, seen)
            learnt = filter(None, columns[name].indices or ())
            ids = Vocabulary.of(dict.fromkeys([*seen.tokens, *learnt]))
            ids.hold()
            drafts[side] = TableDraft(side, log, [x.feature for x in columns.values()], ids)
            drafts[side].fill(None, file)
        return cls(columns, drafts)

    def raw_values(self, files: SampleFiles, batch: RawBatch) -> dict[str, list[Value]]:
        """Each column's value in each row, from the row itself or else from its table."""
        values = {}
        for name, column in self.columns.items():
            side = column.feature.side
            if name in batch:
                values[name] = cell_values(batch[name], column.feature).tolist()
            elif draft := self.drafts.get(side):
                rows = table_rows(batch[files.log.roles.ids[side]], draft.ids)
                values[name] = draft.values[name][rows].tolist()
            else:
                values[name] = [None] * batch.length
        return values


def checked_rows(files: SampleFiles) -> list[RawBatch]:
    """Rows from all over the sample, on which a version must reproduce the original."""
    share = _CHECKED_ROWS / files.log.rows
    batches = (part.batch.take(np.asarray(part.spread(share))) for part in files.log.parts)
    return [batch for batch in batches if batch.length]


def prepared(
    files: SampleFiles, tables: SampleTables, heads: Sequence[Head], scratch: Path
) -> Prepared:
    log, columns = files.log, tables.columns
    taken = {*map(fold, columns), *(fold(head.name) for head in heads)}
    unused = {name: "not an input" for key, name in files.columns.items() if key not in taken}
    items = tables.drafts.get(Side.ITEM)
    spec = Spec(
        features=tuple(column.feature for column in columns.values()),
        label=heads[0].name,
        user_id=log.roles.ids.get(Side.USER),
        item_id=log.roles.ids.get(Side.ITEM),
        left_out=unused | log.roles.left_out(),
        positive=heads[0].positive,
        outcomes=tuple(heads) if heads[1:] else (),
        time=log.roles.time,
        position=log.roles.position,
        group=log.roles.group,
        extras=items.extras.names if items else (),
    )
    vocabularies = {
        name: Vocabulary.of(filter(None, column.indices))
        for name, column in columns.items()
        if column.indices is not None
    }
    for vocabulary in vocabularies.values():
        vocabulary.hold()
    encoder = Encoder(spec, vocabularies)
    finished = {side: draft.finish(encoder) for side, draft in tables.drafts.items()}
    if not files.heads:
        log = replace(log, roles=replace(log.roles, heads=log.roles.heads * len(heads)))
    train, valid = write_examples(log, encoder, finished, scratch)
    return Prepared(encoder, finished, train, valid, log, {}, {}, [])
