"""How each column reaches the model: through a vocabulary, as an index, or as a raw number."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from widerank.errors import InputError, quoted
from widerank.features.spec import Feature, Kind
from widerank.features.vocabulary import Vocabulary
from widerank_export.dataset.kinds import COLUMNS
from widerank_export.formats.cells import Cells
from widerank_export.importing.lookups import TableLookup
from widerank_export.importing.matching import InputLayout, Slot
from widerank_export.importing.options import ImportOptions
from widerank_export.importing.sample_files import SampleFiles
from widerank_export.importing.vocabularies import Indices, read_vocabularies

_LEAST_KNOWN = 0.1


@dataclass(frozen=True)
class InputColumn:
    feature: Feature
    note: str
    """How it is read, in words."""
    indices: Mapping[str, int] | None = None
    """What the model is given for each token. A raw number has none."""


def plan_columns(
    files: SampleFiles,
    layout: InputLayout,
    lookups: Mapping[str, TableLookup],
    options: ImportOptions,
) -> dict[str, InputColumn]:
    ids = files.log.roles.ids.values()
    vocabularies = read_vocabularies(options.vocabularies, files.columns, ids)
    # A history shares the item id's table, and so its vocabulary.
    by_table = {
        table: vocabularies[name]
        for name, lookup in lookups.items()
        for table in lookup.tables
        if name in vocabularies
    }
    columns = {}
    for tensor, slots in layout.items():
        for slot in slots:
            lookup = lookups.get(slot.column)
            shared = (by_table[t] for t in sorted(lookup.tables) if t in by_table) if lookup else ()
            indices = vocabularies.get(slot.column) or next(iter(shared), None)
            if indices is not None or lookup:
                columns[slot.column] = _indexed(slot, files, lookup, indices, options)
            else:
                columns[slot.column] = _raw(slot, files, whole=tensor.dtype.kind != "f")
    return columns


def _indexed(
    slot: Slot,
    files: SampleFiles,
    lookup: TableLookup | None,
    indices: Indices | None,
    options: ImportOptions,
) -> InputColumn:
    feature = files.feature(slot.column, Kind.PADDED_LIST if slot.is_list else Kind.CATEGORY)
    feature = msgspec.structs.replace(feature, width=slot.width)
    counts: Counter[str] = Counter()
    for cells in files.whole(slot.column):
        counts += COLUMNS[feature.kind].count_tokens(cells, feature)
    if lookup:
        _check_range(slot, lookup.rows, indices or {}, options)
    listed = f"{slot.width} values, each " * slot.is_list
    if indices is None:
        assert lookup
        note = f"{listed}an index from {lookup.rows.start} to {lookup.rows.stop - 1:,}"
        passed = _passed_through(feature, counts, lookup.rows, options)
        _check_unknown_is_free(slot, {text: passed[text] for text in counts}, options)
        return InputColumn(feature, note, passed)
    known = sum(count for text, count in counts.items() if text in indices) / (counts.total() or 1)
    if counts and known < _LEAST_KNOWN:
        unlisted = next(text for text in counts if text not in indices)
        raise InputError(
            f"only {known:.0%} of the values of {quoted(slot.column)} are in its vocabulary, which "
            f"has {quoted(next(iter(indices), None))} but not {quoted(unlisted)}; give the raw "
            "values in the sample, or correct --vocabularies"
        )
    _check_unknown_is_free(slot, indices, options)
    note = f"{listed}in a vocabulary of {len(indices):,}"
    if counts and known < 0.9995:
        note += f"; {1 - known:.1%} unknown"
    return InputColumn(feature, note, indices)


def _check_range(slot: Slot, rows: range, indices: Indices, options: ImportOptions) -> None:
    wanted = {f"--vocabularies gives {quoted(x)}": i for x, i in indices.items() if i not in rows}
    wanted["--unknown is"] = options.unknown_index
    if slot.is_list and options.pad_index != -1:  # Models that pad with -1 mask the row it reads.
        wanted["--pad-index is"] = options.pad_index
    for source, index in wanted.items():
        if index not in rows:
            raise InputError(
                f"the model's table for {quoted(slot.column)} takes the indices {rows.start} to "
                f"{rows.stop - 1}, but {source} the index {index}; correct that"
            )


def _check_unknown_is_free(slot: Slot, indices: Indices, options: ImportOptions) -> None:
    """Unless `--unknown` is given, its default must not be the index of a real value."""
    if options.unknown is not None:
        return
    no_value = ("", str(options.pad_index)) if slot.is_list else ("",)
    for text, index in indices.items():
        if index == options.unknown_index and text not in no_value:
            raise InputError(
                f"in {quoted(slot.column)} the value {quoted(text)} has the index {index}, so "
                "unknown and missing values would be scored as that value; pass --unknown with "
                f"the index that the model keeps for them, or --unknown {index} to accept this"
            )


def _passed_through(
    feature: Feature, counts: Counter[str], rows: range, options: ImportOptions
) -> Indices:
    indices = {str(index): index for index in rows}
    if feature.kind is Kind.PADDED_LIST:
        indices[str(options.pad_index)] = options.pad_index
    if unlisted := next((text for text in counts if text not in indices), None):
        raise InputError(
            f"the model's table for {quoted(feature.name)} takes the indices {rows.start} to "
            f"{rows.stop - 1}, but the sample has {quoted(unlisted)}; give the column's vocabulary "
            "with --vocabularies"
        )
    return indices


def _raw(slot: Slot, files: SampleFiles, whole: bool) -> InputColumn:
    kind = Kind.RAW_VECTOR if slot.is_list else Kind.RAW_INTEGER if whole else Kind.RAW_NUMBER
    feature = files.feature(slot.column, kind)
    feature = msgspec.structs.replace(feature, width=slot.width + 1)
    cells: Cells = next(files.whole(slot.column))
    values = COLUMNS[kind].values(cells, feature)
    numbers = sorted(value for value in values if isinstance(value, int | float))
    usual = tuple(float(numbers[len(numbers) * i // 6]) for i in range(1, 6)) if numbers else ()
    return InputColumn(msgspec.structs.replace(feature, edges=usual), "as it is")


def unread_id(name: str, files: SampleFiles, known: Vocabulary) -> InputColumn:
    """An id that the model does not read is still a feature, so that its table can be found."""
    note = "not an input: it finds the other features"
    return InputColumn(files.feature(name, Kind.CATEGORY), note, dict.fromkeys(known.tokens, 0))
