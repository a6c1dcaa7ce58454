import shutil

import grpc
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from loadtest.benchmarks.reference.heads import give_heads
from tests.support.server import Server


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("grpc")


@pytest.fixture(scope="module")
def server(models, folder):
    """Its models are `ranker`, `goals` with three heads, and `late`, which cannot be loaded."""
    give_heads(shutil.copytree(models, folder / "goals") / "1")
    named = (f"ranker={models}", f"goals={folder}/goals", f"late={folder}/late")
    options = ("--grpc-port", 0, "--log-dir", folder / "logs", "--max-body-mb", 4)
    server = Server(folder, *named, *options)
    yield server
    server.stop()


@pytest.fixture(scope="module")
def client(server):
    with triton.InferenceServerClient(server.grpc_address) as client:
        yield client


@pytest.fixture(scope="module")
def channel(server):
    with grpc.insecure_channel(server.grpc_address) as channel:
        yield channel


@pytest.fixture(scope="module")
def stub(channel):
    return GRPCInferenceServiceStub(channel)
