"""A torch module as an ONNX file, so that it is imported as any other model is."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from widerank.errors import InputError, quoted
from widerank.features.contract import Array
from widerank.features.spec import fold
from widerank_export.graph.trace import to_onnx
from widerank_export.importing.checks import TOLERANCE, difference, length_matters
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
    is_guessed = example is None and not options.list_length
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
        module.eval()
        if is_guessed:
            _check_list_length(module, dict(zip(names, tensors, strict=True)), options)
        to_onnx(module, arguments, tensors, names).save(file, external_data=True)
    finally:
        for part, training in modes:
            part.training = training


def _check_list_length(
    module: nn.Module, inputs: Mapping[str, Tensor], options: ImportOptions
) -> None:
    """Tracing fixes a list's length, so a wrong guess at it would not show in the ONNX file."""
    lists = [name for name, x in inputs.items() if x.ndim == 2 and not x.is_floating_point()]

    def padded(tensor: Tensor, more: int) -> Tensor:
        count = tensor.shape[1] - 1 + more
        ends = (count, 0) if options.padding == "left" else (0, count)
        one_index = torch.full((_ROWS, 1), int(options.pad_index != 1))
        return nn.functional.pad(one_index, ends, value=options.pad_index)

    def scores(more: int) -> Array:
        with torch.no_grad():
            outputs = module(*(padded(x, more) if k in lists else x for k, x in inputs.items()))
        if isinstance(outputs, Mapping):
            outputs = list(outputs.values())
        outputs = [outputs] if isinstance(outputs, Tensor) else outputs
        return torch.cat([x.reshape(_ROWS, -1) for x in outputs], 1).nan_to_num().numpy()

    try:
        gap = difference(scores(1), scores(0)) if lists else 0
    except Exception:  # A module that takes no other length can say so in any way.
        return
    if gap > TOLERANCE:
        raise length_matters(type(module).__name__, lists)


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
