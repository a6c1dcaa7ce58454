"""HTTP/2's state machine, as gRPC needs it."""

import struct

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

_FRAME = struct.Struct(">IBI")  # The length and the type in one, the flags, and the stream.
_DATA, _HEADERS = 0, 1
_END_STREAM, _END_HEADERS = 1, 4
# In HPACK, in forms that leave the table of earlier headers as it is.
_OK_HEADERS = b"\x88\x0f\x10\x10application/grpc"
_OK_TRAILERS = b"\x00\x0bgrpc-status\x010"
_DEFAULT_TABLE_BYTES = 4096


class Http2(H2Connection):  # type: ignore[misc]
    """A server's side of a new connection, with its first frames ready to send."""

    MAX_CLOSED_STREAMS = 2 * MAX_WAITING  # By default each connection would keep megabytes of them.

    def __init__(self) -> None:
        super().__init__(_CONFIG)
        self._count_streams_at = 0
        limits = {
            SettingCodes.MAX_CONCURRENT_STREAMS: MAX_WAITING,
            SettingCodes.MAX_HEADER_LIST_SIZE: self.DEFAULT_MAX_HEADER_LIST_SIZE,
            SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW,
        }
        self.local_settings = Settings(client=False, initial_values=limits)
        self.initiate_connection()
        self.increment_flow_control_window(_WINDOW)

    @property
    def open_inbound_streams(self) -> int:
        """For each new stream, jh2 would look at all the others, to count the open ones and drop
        the closed. Below the limit, it is enough to do that whenever their number has doubled."""
        if len(self.streams) < self._count_streams_at:
            return len(self.streams)
        count: int = super().open_inbound_streams
        self._count_streams_at = min(2 * count + 16, MAX_WAITING)
        return count

    def whole_answer(self, stream_id: int, data: bytes) -> bytes | None:
        """All frames of a successful call whose request has ended, or None if `data` does not fit
        in one frame. They close the stream. Making them with jh2 takes a tenth of a small call."""
        room = min(self.local_flow_control_window(stream_id), self.max_outbound_frame_size)
        # A client that shrinks the table must be sent a confirmation, which jh2 keeps track of.
        if len(data) > room or self.remote_settings.header_table_size < _DEFAULT_TABLE_BYTES:
            return None
        self.outbound_flow_control_window -= len(data)
        del self.streams[stream_id]
        return (
            _frame(_HEADERS, _END_HEADERS, stream_id, _OK_HEADERS)
            + _frame(_DATA, 0, stream_id, data)
            + _frame(_HEADERS, _END_HEADERS | _END_STREAM, stream_id, _OK_TRAILERS)
        )


def _frame(kind: int, flags: int, stream_id: int, payload: bytes) -> bytes:
    return _FRAME.pack(len(payload) << 8 | kind, flags, stream_id) + payload


def going_away() -> bytes:
    """A GOAWAY frame that refuses no call. After one of its own, jh2 would send no more answers."""
    return bytes(GoAwayFrame(0, last_stream_id=H2Connection.HIGHEST_ALLOWED_STREAM_ID).serialize())
