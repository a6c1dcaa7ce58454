"""HTTP on a bare socket, for what a client library would not send."""

import json
import select
import socket
from http.client import parse_headers

BODY = b'{"candidates": ["app1", "app2"]}'


def head(length, headers=b"", path="/v1/rank"):
    start = b"POST %b HTTP/1.1\r\nhost: localhost\r\n" % path.encode()
    return b"%b%bcontent-length: %d\r\n\r\n" % (start, headers, length)


def request(body=BODY, headers=b"", path="/v1/rank"):
    return head(len(body), headers, path) + body


class Client:
    def __init__(self, port, trust=None):
        """With `trust`, an SSL context, it speaks TLS."""
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        if trust:
            self.socket = trust.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self.file = self.socket.makefile("rb")
        self.send = self.socket.sendall

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()
        self.socket.close()

    def answer(self):
        status = int(self.file.readline().split()[1])
        return status, json.loads(self.file.read(int(parse_headers(self.file)["content-length"])))

    def ask(self, message):
        self.send(message)
        return self.answer()

    def readable(self):
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return bool(poll.poll(0))
