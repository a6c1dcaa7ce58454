"""Logs opened for a version that is already trained."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from widerank.features.spec import Spec
from widerank_export.dataset.summary import absence_note
from widerank_export.formats.files import Source
from widerank_export.formats.reading import Reading
from widerank_export.formats.sources import open_sources


def open_logs(paths: Sequence[Path], spec: Spec, reading: Reading) -> list[Source]:
    """Refuses a file whose rows the model could not tell apart, or that lacks a whole side."""
    sources, _ = open_sources(paths, [*(head.name for head in spec.heads), *spec.names()], reading)
    for source in sources:
        for feature in spec.features:
            id_name = spec.id_column(feature.side)
            if id_name and not any(peer.name in source for peer in spec.on(feature.side)):
                source.require(id_name, f"add it, or the {feature.side}'s own features")
        if not any(feature.name in source for feature in spec.features):
            source.require(
                spec.features[0].name, "give it the columns that the model was trained on"
            )
    return sources


def absence_notes(sources: Sequence[Source], spec: Spec) -> Iterator[str]:
    """A line for each file that lacks features which no table can supply."""
    for source in sources:
        lacking = [
            feature.name
            for feature in spec.features
            if feature.name not in source
            and not ((id_name := spec.id_column(feature.side)) and id_name in source)
        ]
        if lacking:
            yield absence_note(source.path, lacking)
