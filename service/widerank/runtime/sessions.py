"""onnxruntime sessions, set up so that nothing happens behind our back."""

import math
import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import onnxruntime as ort
from numpy.typing import NDArray

from widerank.errors import WiderankError
from widerank.features.contract import Tensors
from widerank.pacing import yield_to_requests
from widerank.snapshot import Snapshot, snapshot_of

Provider = Literal["cpu", "cuda"]

_CUDA = "CUDAExecutionProvider"
_BORROW_WEIGHTS = "session.use_external_initializer_file_buffers_directly"


class Session:
    """One graph. Any number of threads may run it at once, each on its own core."""

    def __init__(self, path: Path, provider: Provider = "cpu") -> None:
        yield_to_requests()
        options = ort.SessionOptions()
        # The scheduler owns all parallelism; onnxruntime's pools ignore affinity and quota.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        model: Path | bytes = path
        if snapshot := snapshot_of(path):
            model = bytes(snapshot.read(path))
            self._weights = _weights(snapshot, path.parent, model)  # The session only borrows them.
            names, contents = list(self._weights), list(self._weights.values())
            options.add_session_config_entry(_BORROW_WEIGHTS, "1")
            options.add_external_initializers_from_files_in_memory(
                names, contents, list(map(len, contents))
            )
        if provider == "cuda":
            self._session = _on_cuda(model, options)
        else:
            self._session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
        self.outputs: list[str] = [output.name for output in self._session.get_outputs()]
        # The public `run` first checks the feed in Python, which the call itself does again.
        self._run = self._session._sess.run

    def width(self, output: str) -> int:
        """The columns of an output that is a matrix; 1 for a vector."""
        _, *columns = self._session.get_outputs()[self.outputs.index(output)].shape
        return math.prod(columns)

    def run(self, feed: Mapping[str, object]) -> Tensors:
        return dict(zip(self.outputs, self._run(self.outputs, feed, None), strict=True))


def resident(array: NDArray[Any], provider: Provider) -> object:
    """An array as a session takes it with no copy: the same memory on CPU, uploaded on CUDA."""
    return ort.OrtValue.ortvalue_from_numpy(array, provider, 0)


def require(provider: Provider) -> None:
    if provider == "cuda" and _CUDA not in ort.get_available_providers():
        raise WiderankError(
            "cannot use CUDA: this onnxruntime has no CUDA provider; run `pip uninstall "
            "onnxruntime onnxruntime-gpu`, then `pip install 'onnxruntime-gpu[cuda,cudnn]'`"
        )


def _weights(snapshot: Snapshot, folder: Path, model: bytes) -> dict[str, bytes | mmap.mmap]:
    """The files that a graph refers to, by the relative names that it has for them."""
    inside = (path for path in snapshot.checksums if path.is_relative_to(folder))
    paths = {path.relative_to(folder).as_posix(): path for path in inside}
    return {name: snapshot.read(path) for name, path in paths.items() if name.encode() in model}


def _on_cuda(model: Path | bytes, options: ort.SessionOptions) -> ort.InferenceSession:
    require("cuda")
    ort.preload_dlls()
    try:
        session = ort.InferenceSession(
            model, options, [(_CUDA, {"use_tf32": 0})], enable_fallback=0
        )
    except Exception as error:  # onnxruntime's errors have no narrower common base.
        raise WiderankError(f"cannot use CUDA: {' '.join(str(error).split())}") from error
    if session.get_providers()[0] != _CUDA:
        raise WiderankError(
            "cannot use CUDA: onnxruntime could not load its CUDA provider (its reason is "
            "logged above); check the driver and that CUDA 13 is installed"
        )
    return session
