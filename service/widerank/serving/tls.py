"""The server's TLS certificate, for every protocol."""

import ssl
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NoReturn

from widerank.errors import InputError
from widerank.serving.settings import Settings
from widerank.serving.watched_files import WatchedFiles


@dataclass(frozen=True)
class Certificate:
    """A chain and its private key, as PEM, and a context that has been loaded with them."""

    chain: bytes
    key: bytes = field(repr=False)
    context: ssl.SSLContext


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
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(chain_path, key_path, refuse_password)
    except OSError as error:
        reason = getattr(error, "reason", None)
        cause = reason.lower().replace("_", " ") if reason else "one of them is damaged"
        raise InputError(
            f"--tls-cert {chain_path} and --tls-key {key_path} cannot be used together ({cause}); "
            "give a certificate, followed by its issuers', and its own key"
        ) from None
    return Certificate(chain, key, context)
