"""The services and messages of this folder's .proto files.

The classes are made at import, in a descriptor pool of their own. Generated code would tie us to
one version of protobuf. It would also use the default pool, where the clients of Triton and KServe
register the same names, and a program could then not import both.
"""

from importlib.resources import files
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

INFERENCE = "inference.GRPCInferenceService"
HEALTH = "grpc.health.v1.Health"

Message = Any
"""The classes are made at run time, so a type checker cannot know their fields."""


def _load() -> DescriptorPool:
    pool, compiled = DescriptorPool(), files(__package__).joinpath("services.binpb").read_bytes()
    health, inference = FileDescriptorSet.FromString(compiled).file
    # On the wire, a message within a message is just bytes. A request's inputs are left as those,
    # so that a call can be shed before they are decoded, and they can be decoded one at a time.
    (request,) = (kind for kind in inference.message_type if kind.name == "ModelInferRequest")
    (inputs,) = (field for field in request.field if field.name == "inputs")
    inputs.type = inputs.TYPE_BYTES
    inputs.ClearField("type_name")
    pool.Add(health)
    pool.Add(inference)
    return pool


_pool = _load()
InputTensor = GetMessageClass(
    _pool.FindMessageTypeByName("inference.ModelInferRequest.InferInputTensor")
)
Contents = GetMessageClass(_pool.FindMessageTypeByName("inference.InferTensorContents"))


def message_classes(service: str, method: str) -> tuple[Any, Any]:
    """Of a method's request and its response."""
    found = _pool.FindServiceByName(service).methods_by_name[method]
    return GetMessageClass(found.input_type), GetMessageClass(found.output_type)
