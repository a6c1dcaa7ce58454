"""What the server says of itself and of a model."""

from functools import cache
from importlib import metadata

import msgspec

from widerank.errors import UnknownModelError, quoted
from widerank.ranking.engine import Engine
from widerank.serving.model import ServedModel
from widerank.transports.inference.outputs import DATATYPE, default_outputs


class ServerMetadata(msgspec.Struct):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(msgspec.Struct):
    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(msgspec.Struct):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


@cache
def describe_server() -> ServerMetadata:
    return ServerMetadata("widerank", metadata.version("widerank"), ["binary_tensor_data"])


def live_engine(model: ServedModel, version: str | None) -> Engine:
    """Raises if `version` is given and is not the live one."""
    live = model.rollout.live
    if version and version != str(live.number):
        raise UnknownModelError(
            f"version {quoted(version)} is not live; name {live.number}, or none"
        )
    return live


def is_loaded(model: ServedModel, version: str | None) -> bool:
    """Raises if the model is loaded, and `version` is given and is not the live one."""
    return model.rollout.started and bool(live_engine(model, version))


def describe_model(model: ServedModel, version: str | None) -> ModelMetadata:
    engine = live_engine(model, version)
    encoder = engine.version.encoder
    codecs = {feature.name: encoder.fields[feature.name].codec for feature in encoder.spec.features}
    inputs = [
        TensorMetadata(
            name, "BYTES" if codec.is_string else "FP64", [-1, -1] if codec.is_list else [-1]
        )
        for name, codec in codecs.items()
    ]
    policy = model.rollout.routes.policy
    has_formula = bool(engine.version.manifest.score or (policy and policy.score))
    names = default_outputs(engine.scope.heads, has_formula)
    outputs = [TensorMetadata(name, DATATYPE, [-1]) for name in names]
    return ModelMetadata(model.name, [str(engine.number)], "onnxruntime_onnx", inputs, outputs)
