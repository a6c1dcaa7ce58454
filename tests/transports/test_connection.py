"""The connection's clocks, on a real socket but with a short keep-alive."""

import asyncio

import uvicorn
from uvicorn.server import ServerState

from widerank.transports.http.server.connection import Connection, whole_answer

KEEP_ALIVE = 1
REQUEST = b"POST /v1/rank HTTP/1.1\r\nhost: localhost\r\ncontent-length: 2\r\n\r\n{}"
REFUSAL = whole_answer(503, b"retry-after: 1", b"{}")


def test_a_shed_connection_is_closed_when_it_goes_idle_and_not_before(monkeypatch):
    monkeypatch.setattr(Connection, "turn_away", lambda url, scope: REFUSAL, raising=False)
    config = uvicorn.Config(
        lambda: None, interface="asgi3", log_config=None, ws="none", timeout_keep_alive=KEEP_ALIVE
    )

    async def talk():
        server = await asyncio.get_running_loop().create_server(
            lambda: Connection(config, ServerState(), {}), "127.0.0.1"
        )
        reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
        for _ in range(15):
            writer.write(2 * REQUEST)
            assert await reader.readexactly(2 * len(REFUSAL)) == 2 * REFUSAL
            await asyncio.sleep(KEEP_ALIVE / 10)
        assert await asyncio.wait_for(reader.read(), 30) == b""
        writer.close()
        server.close()

    asyncio.run(talk())
