"""The server's TLS certificate, for every protocol."""

import ssl
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

from widerank.errors import InputError
from widerank.serving.settings import Settings
from widerank.serving.watched_files import WatchedFiles


@dataclass(frozen=True)
class Certificate:
    """Contexts that have been loaded with a chain and its private key."""

    http1: ssl.SSLContext
    http2: ssl.SSLContext
    """gRPC's clients insist that the handshake names their protocol."""


def watch_certificate(settings: Settings) -> WatchedFiles[Certificate] | None:
    """None without TLS. Raises `InputError` if the files cannot be used."""
    chain, key = settings.tls_cert, settings.tls_key
    if chain and key:
        return WatchedFiles("TLS certificate", partial(_load, chain, key), chain, key)
    if chain or key:
        raise InputError("TLS needs both --tls-cert and --tls-key; they may name the same file")
    return None


def _load(chain_path: Path, key_path: Path, chain: bytes, key: bytes) -> Certificate:
    def refuse_password() -> NoReturn:
        raise InputError(f"--tls-key {key_path} is encrypted; remove its password: `openssl pkey`")

    # OpenSSL's errors do not say which of the two files is at fault.
    if b"-----BEGIN CERTIFICATE-----" not in chain:
        raise InputError(f"--tls-cert {chain_path} has no PEM certificate; give a PEM chain")
    if b"PRIVATE KEY-----" not in key:
        raise InputError(f"--tls-key {key_path} has no PEM private key; give the certificate's")
    http1, http2 = (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) for _ in range(2))
    http2.set_alpn_protocols(["h2"])
    try:
        for context in (http1, http2):
            context.load_cert_chain(chain_path, key_path, refuse_password)
    except OSError as error:
        reason = getattr(error, "reason", None)
        cause = reason.lower().replace("_", " ") if reason else "one of them is damaged"
        raise InputError(
            f"--tls-cert {chain_path} and --tls-key {key_path} cannot be used together ({cause}); "
            "give a certificate, followed by its issuers', and its own key"
        ) from None
    return Certificate(http1, http2)
