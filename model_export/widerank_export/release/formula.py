"""Checks `--score` as a server will, so that a mistake in it costs no training run."""

from pathlib import Path

from widerank.errors import InputError, RequestError
from widerank.ranking.formula import parse_formula
from widerank.ranking.scope import Scope
from widerank.repository.manifest import Manifest
from widerank.repository.policy import Policy
from widerank.repository.version import Version
from widerank_export.dataset.prepare import Prepared


def check_syntax(score: str) -> None:
    try:
        parse_formula(score)
    except RequestError as error:
        raise InputError(f"--{error}") from None  # The message starts with the word "score".


def check_names(score: str, data: Prepared) -> None:
    """Against the version that is yet to be trained on `data`."""
    manifest = Manifest(created="", model="", spec=data.encoder.spec, contract=data.contract)
    try:
        Scope(Version(Path(), manifest, data.encoder, data.tables, ())).check(Policy(score))
    except RequestError as error:
        raise InputError(f"--score: {error}") from None
