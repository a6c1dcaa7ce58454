"""A file of positives, each with negatives that are drawn evenly, as in validation."""

from collections.abc import Iterator, Sequence

from widerank.errors import InputError, quoted
from widerank.features.spec import Side, Spec, fold
from widerank.repository.version import Version
from widerank_export.dataset.item_pool import ItemPool
from widerank_export.dataset.negatives import NegativeSampler
from widerank_export.evaluation.signals import times_of
from widerank_export.formats.cells import RawBatch
from widerank_export.formats.files import Source
from widerank_export.schema.row_reader import RowReader


def needs_negatives(spec: Spec, sources: Sequence[Source], label: str, by: str | None) -> bool:
    """False for a version that was trained on real negatives, or for files that have a label."""
    if not spec.negatives or label != spec.label or any(label in source for source in sources):
        return False
    for source in sources:
        source.require(str(spec.item_id), "add it, since negatives are sampled by their ids")
    of_items = {fold(feature.name) for feature in spec.on(Side.ITEM)}
    if by and fold(by) in of_items:
        raise InputError(
            f"--by {quoted(by)} would part each positive from its negatives; "
            "name a column of the user or the request"
        )
    return True


def sampled_rows(
    version: Version, reader: RowReader, sources: Sequence[Source]
) -> Iterator[RawBatch]:
    """Reads the files twice: first for the items to draw from."""
    spec = version.encoder.spec
    item_id, positives = str(spec.item_id), RowReader(version).labelled_rows(sources)
    timed = ((batch, times_of(batch, spec)) for batch in positives)
    sampler = NegativeSampler(ItemPool(timed, item_id, version.encoder.vocabularies[item_id]), spec)
    for batch in reader.labelled_rows(sources):
        for sampled, _ in sampler.sample(batch, times_of(batch, spec)):
            yield sampled
