"""Chooses where training runs, and says why when a GPU cannot be used."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import torch

from widerank.errors import InputError, quoted

DEVICE_FILES = Path("/dev")

_NAME = re.compile(r"auto|cpu|cuda(?::([0-9]{1,2}))?")


class Device(NamedTuple):
    torch: torch.device
    description: str
    """A sentence for the user."""


class _UnusableGpuError(Exception):
    pass


def choose_device(name: str) -> Device:
    """`auto` is a GPU if one works, and otherwise the CPU. `cuda` and `cuda:N` never fall back."""
    if not (match := _NAME.fullmatch(name)):
        raise InputError(f"device cannot be {quoted(name)}; choose from auto, cpu, cuda, cuda:N")
    if name == "cpu":
        return Device(torch.device("cpu"), "Device: cpu.")
    try:
        gpu = _working_gpu(int(match[1]) if match[1] else None)
    except _UnusableGpuError as error:
        if name != "auto":
            raise InputError(f"cannot train on {name}: {error}") from None
        has_gpu = any(DEVICE_FILES.glob("nvidia[0-9]*"))
        reason = f", because the GPU cannot be used: {error}" if has_gpu else ""
        return Device(torch.device("cpu"), f"Device: cpu{reason}.")
    return Device(gpu, f"Device: {gpu} ({torch.cuda.get_device_name(gpu)}).")


def _working_gpu(index: int | None) -> torch.device:
    """By default each of `torchrun`'s processes takes the next GPU."""
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        raise _UnusableGpuError(
            f"torch {torch.__version__} was built without CUDA; install a CUDA build of it"
        )
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        raise _UnusableGpuError(f"CUDA_VISIBLE_DEVICES={visible!r} hides every GPU; unset it")
    try:
        torch.cuda.init()  # type: ignore[no-untyped-call]
        count = torch.cuda.device_count()
        if index is None:
            index = int(os.environ.get("LOCAL_RANK", 0)) % count
        if index >= count:
            raise _UnusableGpuError(f"the last GPU is cuda:{count - 1}")
        gpu = torch.device("cuda", index)
        # A GPU that is full, or too old for this build of torch, fails only when it is given work.
        torch.ones(1, device=gpu).add(1).cpu()
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise _UnusableGpuError(
            f"{reason}; check that the GPU is free, that it and its driver support CUDA "
            f"{torch.version.cuda}, and that the driver's libcuda.so is on the library path"
        ) from None
    return gpu
