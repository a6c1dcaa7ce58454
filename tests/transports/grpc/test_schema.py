"""The compiled .proto files."""

import subprocess
import sys
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message_factory import GetMessages
from grpc_health.v1 import health_pb2
from tritonclient.grpc import service_pb2

from widerank.transports.grpc import schema


def test_the_compiled_schema_is_current_and_agrees_with_the_clients(tmp_path):
    folder = Path(schema.__file__).parent
    arguments = [f"-I{folder}", f"-o{tmp_path}/new", "health.proto", "inference.proto"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *arguments], check=True)
    paths = (tmp_path / "new", folder / "services.binpb")
    new, stored = (FileDescriptorSet.FromString(path.read_bytes()) for path in paths)
    assert new == stored

    def fields(message):
        return {
            field.name: (field.number, field.type, field.is_repeated)
            + ((fields(field.message_type),) if field.message_type else ())
            for field in message.fields
        }

    for name, ours in GetMessages(stored.file).items():
        theirs = getattr(service_pb2 if name.startswith("inference") else health_pb2, ours.__name__)
        assert fields(ours.DESCRIPTOR) == fields(theirs.DESCRIPTOR)
