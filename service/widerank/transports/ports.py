"""Binds the server's ports."""

import socket

from widerank.errors import WiderankError


def bind(host: str, port: int, option: str) -> socket.socket:
    """A socket that is not listening yet. `option` is the one that chose the port."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    bound = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        bound.bind((host, port))
    except OSError as error:
        bound.close()
        raise WiderankError(
            f"cannot listen on {host}:{port} ({error.strerror}); choose another --host or {option}"
        ) from None
    return bound
