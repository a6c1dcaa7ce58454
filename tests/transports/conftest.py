from contextlib import ExitStack

import pytest

from tests.support.sockets import Client


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda server: stack.enter_context(Client(server.port))
