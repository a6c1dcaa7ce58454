from contextlib import ExitStack

import pytest

from tests.support.sockets import Client


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def open_client(server):
            client = Client(server.port)
            stack.enter_context(client.socket)
            stack.enter_context(client.file)
            return client

        yield open_client
