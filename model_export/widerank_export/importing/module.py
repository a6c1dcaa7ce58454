"""A torch module as an ONNX file, so that it is imported as any other model is."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from widerank.errors import InputError, quoted
from widerank.features.spec import fold
from widerank_export.graph.trace import to_onnx
from widerank_export.importing.matching import named_columns, row_width
from widerank_export.importing.options import ImportOptions
from widerank_export.importing.sample_files import SampleFiles

Example = Tensor | Sequence[Tensor] | Mapping[str, Tensor]
"""A batch as `forward` takes it: a tensor, a tuple of its arguments, or one dict of tensors."""

_ROWS = 3


def input_names(module: nn.Module, example: Example | None) -> list[str]:
    if isinstance(example, Mapping) and not _takes_keywords(module, example):
        return list(example)
    parameters = inspect.signature(module.forward).parameters.values()
    if example is None:
        return [x.name for x in parameters if x.default is x.empty]
    if isinstance(example, Mapping):
        return [x.name for x in parameters if x.name in example]
    names = [x.name for x in parameters if x.kind is not x.VAR_POSITIONAL]
    count = 1 if isinstance(example, Tensor) else len(example)
    return [*names, *(f"input_{place}" for place in range(len(names), count))][:count]


def write_onnx(
    module: nn.Module,
    example: Example | None,
    files: SampleFiles,
    options: ImportOptions,
    file: Path,
) -> None:
    """The module is traced in evaluation mode, and left in the mode that it was in."""
    names = input_names(module, example)
    if example is None:
        example = _made_up(names, files, options)
    if isinstance(example, Mapping):
        tensors = [_resized(example[name]) for name in names]
        whole = not _takes_keywords(module, example)
        arguments = (dict(zip(names, tensors, strict=True)),) if whole else tuple(tensors)
    else:
        tensors = list(map(_resized, [example] if isinstance(example, Tensor) else example))
        arguments = tuple(tensors)
    modes = [(part, part.training) for part in module.modules()]
    try:
        to_onnx(module.eval(), arguments, tensors, names).save(file, external_data=True)
    finally:
        for part, training in modes:
            part.training = training


def _takes_keywords(module: nn.Module, example: Mapping[str, Tensor]) -> bool:
    return list(inspect.signature(module.forward).parameters)[: len(example)] == sorted(
        example, key=[*inspect.signature(module.forward).parameters, *example].index
    )


def _resized(tensor: Tensor) -> Tensor:
    """A trace of one row may take the batch size for a constant."""
    return tensor.detach()[torch.arange(_ROWS) % len(tensor)]


def _made_up(names: list[str], files: SampleFiles, options: ImportOptions) -> list[Tensor]:
    """An example from the sample: integers for whole numbers and text, and floats for the rest."""
    if options.inputs and len(names) == 1:
        return [torch.zeros(_ROWS, row_width(options.inputs, files.columns, files.list_length))]
    example = []
    for name in named_columns(names, options.inputs):
        if (column := files.columns.get(fold(name))) is None:
            raise InputError(
                f"forward takes {quoted(name)}, which is not a column of the sample; pass a batch "
                "of its inputs as example=, and their columns as inputs= if their names differ"
            )
        length = files.list_length(column)
        shape = (options.list_length or length,) if length else ()
        dtype = torch.float32 if files.has_fractions(column) else torch.int64
        example.append(torch.zeros(_ROWS, *shape, dtype=dtype))
    return example
