"""Reads a request's body, within the limit on its size."""

from codecs import BOM_UTF8
from collections.abc import Mapping

from starlette.requests import Request

from widerank.errors import AbandonedError
from widerank.transports.errors import ApiError
from widerank.transports.http.request import request_info


def check_not_compressed(headers: Mapping[bytes, bytes]) -> None:
    content, transfer = headers.get(b"content-encoding"), headers.get(b"transfer-encoding")
    if (content and content.lower() != b"identity") or (
        transfer is not None and transfer.lower() != b"chunked"
    ):
        raise ApiError(415, "compressed", "a compressed body is not taken; send it as it is")


async def read_body(request: Request, limit_mb: int) -> bytes:
    """Call it once for a request."""
    info, limit = request_info(request.scope), limit_mb << 20
    while body := info.body:
        if body.tell() > limit or (not info.is_whole and info.declared_size() > limit):
            raise ApiError(
                413, "too_large", f"the body is over {limit_mb} MiB; send less at a time"
            )
        if info.is_whole:
            info.body = None
            # Unlike joining pieces, this never holds a large body twice. Windows writes the BOM.
            return body.getvalue().removeprefix(BOM_UTF8)
        await info.wait_for_body()
    raise AbandonedError("the client closed the connection")
