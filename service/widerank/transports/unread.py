"""How long a request lay in the kernel's buffers before the worker read it.

That time is part of what the client sees, and under load it can be most of it.
"""

import socket
import struct
import sys
import time

_CLOCK_MONOTONIC_COARSE = 6
_TICK = time.clock_getres(_CLOCK_MONOTONIC_COARSE) if sys.platform == "linux" else 0.0
_LAST_DATA_RECEIVED = struct.Struct("52xI")  # `tcpi_last_data_recv` in `struct tcp_info`, in ms.


def unread_seconds(connection: socket.socket) -> float:
    """Since data last arrived. It is 0 for up to one tick of the kernel's clock, which is 1 to
    10 ms, and on systems other than Linux."""
    if sys.platform != "linux":
        return 0.0
    try:
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_DATA_RECEIVED.size)
        seconds: float = _LAST_DATA_RECEIVED.unpack(info)[0] / 1000
    except (OSError, struct.error):  # Sandboxes may not provide it.
        return 0.0
    return seconds if seconds > 1.5 * _TICK else 0.0
