"""TLS on the server's ports."""

import ssl
from typing import Any

from widerank.serving.tls import Certificate
from widerank.serving.watched_files import WatchedFiles


def tls_options(
    certificate: WatchedFiles[Certificate] | None, timeout: float, *, http2: bool = False
) -> dict[str, Any]:
    """For `loop.create_server`. Each handshake uses the certificate that is current then."""
    if certificate is None:
        return {}

    def use_current(connection: Any, *_: object) -> None:
        current = certificate.value
        connection.context = current.http2 if http2 else current.http1

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = use_current  # It is called even if the client names no host.
    return {"ssl": context, "ssl_handshake_timeout": timeout, "ssl_shutdown_timeout": timeout}
