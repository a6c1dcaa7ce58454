"""HTTP/2's state machine, as gRPC needs it."""

from typing import Any

from jh2.config import H2Configuration
from jh2.connection import H2Connection
from jh2.hyperframe.frame import GoAwayFrame
from jh2.settings import SettingCodes, Settings

from widerank.scheduling.scheduler import MAX_WAITING

_WINDOW = 4 << 20  # Bytes that a client may send ahead. It is the pool that bounds memory.
# Headers are only looked up, never passed on, and ours are known to be right.
_CONFIG = H2Configuration(
    client_side=False,
    validate_inbound_headers=False,
    normalize_inbound_headers=False,
    validate_outbound_headers=False,
    normalize_outbound_headers=False,
)


class _Connection(H2Connection):  # type: ignore[misc]
    MAX_CLOSED_STREAMS = 2 * MAX_WAITING  # By default each connection would keep megabytes of them.


def opened_http2() -> Any:
    """A server's side of a new connection, with its first frames ready to send."""
    http2 = _Connection(_CONFIG)
    limits = {
        SettingCodes.MAX_CONCURRENT_STREAMS: MAX_WAITING,
        SettingCodes.MAX_HEADER_LIST_SIZE: http2.DEFAULT_MAX_HEADER_LIST_SIZE,
        SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW,
    }
    http2.local_settings = Settings(client=False, initial_values=limits)
    http2.initiate_connection()
    http2.increment_flow_control_window(_WINDOW)
    return http2


def going_away() -> bytes:
    """A GOAWAY frame that refuses no call. After one of its own, jh2 would send no more answers."""
    return bytes(GoAwayFrame(0, last_stream_id=H2Connection.HIGHEST_ALLOWED_STREAM_ID).serialize())
