"""A TCP relay on loopback, for putting faults between a client and a real server."""

import selectors
import socket
import threading
from contextlib import suppress


class TcpRelay:
    """Passes each new connection on to the port that `target()` gives at that moment."""

    def __init__(self, target):
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def passes(self, data, from_server):
        """Called before each piece is passed on. If it is false, the connection is closed."""
        return True

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._forward, args=[client], daemon=True).start()

    def _forward(self, client):
        address = ("127.0.0.1", self._target())
        with suppress(OSError), client, socket.create_connection(address) as server:
            peers = {client: server, server: client}
            with selectors.DefaultSelector() as selector:
                for peer in peers:
                    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    selector.register(peer, selectors.EVENT_READ)
                while data := (source := selector.select()[0][0].fileobj).recv(1 << 20):
                    if not self.passes(data, source is server):
                        return
                    peers[source].sendall(data)
