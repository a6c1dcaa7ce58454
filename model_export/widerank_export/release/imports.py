"""A model made elsewhere in, a version out: what `widerank import` does, for Python callers."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from rich.console import Console
from rich.table import Column, Table
from torch import nn

from widerank.errors import InputError
from widerank.paths import local_path
from widerank.runtime.graphs import Graphs
from widerank.scratch import scratch_folder
from widerank_export.formats.reading import split_names
from widerank_export.importing.imported import ImportedModel
from widerank_export.importing.matching import named_columns
from widerank_export.importing.model_file import ModelFile
from widerank_export.importing.module import Example, input_names, write_onnx
from widerank_export.importing.options import ImportOptions
from widerank_export.importing.sample_files import SampleFiles
from widerank_export.messages import literal, print_lines
from widerank_export.release.destination import (
    create_private,
    no_empty_folders,
    writable_repository,
)
from widerank_export.release.outcome import Outcome
from widerank_export.release.publish import NewVersion, release
from widerank_export.release.record import TrainingRecord
from widerank_export.release.run import PathLike, as_paths
from widerank_export.schema.config import DataConfig, load_config
from widerank_export.training.settings import parse_settings

DATA_OPTIONS = (
    *("label", "positive", "users", "items", "user_columns", "item_columns", "user_id", "item_id"),
    *("columns", "format", "separator", "encoding"),
)

_SCORES = {
    "probability": "a probability",
    "logit": "a logit, served as its probability (--scores raw would serve it as it is)",
    "raw": "a raw score, served as it is (--scores logit would serve its probability)",
}


def import_model(
    model: nn.Module | PathLike,
    sample: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    example: Example | None = None,
    hold: bool = False,
    console: Console | None = None,
    **options: Any,
) -> Outcome:
    """Add a version of a torch module, or of an ONNX file, to the repository `out`.

    `sample` is a log of raw rows. `options` are those of `widerank import`, such as `label="click"`
    or `inputs=["user_id", "item_id"]`; `vocabularies` may be a dict. `example` is a batch as the
    module's `forward` takes it. Without one, each argument is taken to be the column of its name.

    Bad input raises `InputError` before anything is written.
    """
    if not isinstance(model, nn.Module | str | os.PathLike):
        raise InputError(
            f"expected a torch module or the path of an ONNX file, but got {type(model).__name__}; "
            "a state dict must be loaded into its module first"
        )
    repository, console = writable_repository(out), console or Console(highlight=False)
    config, settings = _parsed(options)
    paths = as_paths(sample)
    with no_empty_folders(repository.root), scratch_folder() as scratch:
        with console.status("Reading the model and the sample"):
            if isinstance(model, nn.Module):
                name, path = type(model).__name__, scratch / "model.onnx"
                columns = named_columns(input_names(model, example), settings.inputs)
                files = SampleFiles(paths, config, columns, scratch / "log")
                write_onnx(model, example, files, settings, path)
                file = ModelFile(path, name)
            else:
                name, file = Path(model).stem, ModelFile(local_path(model), os.fspath(model))
                columns = named_columns([tensor.name for tensor in file.inputs], settings.inputs)
                files = SampleFiles(paths, config, columns, scratch / "log")
            imported = ImportedModel(file, files, settings, scratch)
        _print_columns(imported, console)
        create_private(repository, config.files(paths), console)
        record = TrainingRecord(settings=parse_settings({"precision": settings.precision}), rows=0)
        new = NewVersion(name, imported, (), record)
        outcome = release(
            new, imported.data, repository, console, hold=hold, labelled=imported.labelled
        )
        served = Graphs(outcome.version.graphs, outcome.version.manifest.precision)
        print_lines(console, [*imported.findings, imported.speed(served)])
        return outcome


def _parsed(options: dict[str, Any]) -> tuple[DataConfig, ImportOptions]:
    given = {key: value for key, value in options.items() if value is not None}
    about_data = {key: given.pop(key) for key in DATA_OPTIONS if key in given}
    for key in ("inputs", "heads", "scores"):
        if isinstance(given.get(key), str):
            given[key] = split_names(given[key])
    try:
        settings = msgspec.convert(given, ImportOptions)
    except msgspec.ValidationError as error:
        problem = str(error).replace(" - at `$.", " for `").replace("`", "")
        raise InputError(f"{problem}; see widerank import --help") from None
    if settings.heads and about_data.get("label"):
        raise InputError("--label already names the heads; leave out --heads")
    return load_config(None, **{"label": ()} | about_data).data, settings


def _print_columns(model: ImportedModel, console: Console) -> None:
    table = Table(Column("column", overflow="fold"), "kind", "side", "", box=None, pad_edge=False)
    for name, field in model.data.encoder.fields.items():
        feature, note = field.feature, model.wiring.columns[name].note
        table.add_row(*map(literal, (name, feature.kind, feature.side, note)))
    console.print(table)
    lines = [f"The head {output.name} is {_SCORES[output.meaning]}." for output in model.outputs]
    if model.data.encoder.vocabularies:
        lines.append(
            f"An unknown value gets the index {model.wiring.options.unknown_index} (--unknown)."
        )
    print_lines(console, [*lines, *model.data.log.notes()])
