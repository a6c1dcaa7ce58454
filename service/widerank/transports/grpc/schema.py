"""The message classes of inference.proto.

They are made at import, in a descriptor pool of their own. Generated code would tie us to one
version of protobuf. It would also use the default pool, where the clients of Triton and KServe
register the same names, and a program could then not import both.
"""

from importlib.resources import files
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessages

SERVICE = "inference.GRPCInferenceService"

Message = Any
"""The classes are made at run time, so a type checker cannot know their fields."""

_compiled = files(__package__).joinpath("inference.binpb").read_bytes()
_classes = GetMessages(FileDescriptorSet.FromString(_compiled).file, DescriptorPool())


def message_class(name: str) -> Any:
    return _classes[f"inference.{name}"]
