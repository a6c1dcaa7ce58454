"""Errors that are the caller's to fix. Each message is one line: the cause, then the remedy."""


class WiderankError(Exception):
    """The command line prints these without a traceback."""


class InputError(WiderankError, ValueError):
    """A file, an option or a config cannot be used as given."""


class RepositoryError(WiderankError):
    """A model repository or one of its versions cannot be used."""


class BucketError(WiderankError):
    """An object store did not do what was asked. The message holds no credential."""


class RequestError(WiderankError, ValueError):
    """A request cannot be answered as sent."""

    def __init__(self, message: str, code: str = "invalid_request") -> None:
        super().__init__(message)
        self.code = code


class UnknownModelError(WiderankError):
    """A request names a model that the server was not given."""


class UnavailableError(WiderankError):
    """A model has no version loaded. The same request may succeed once it has."""


class UnauthorizedError(WiderankError):
    """A request needs an API key, and has none that the server knows."""


class ForbiddenError(WiderankError):
    """A request asks for something that its sender may not see."""


class OverloadedError(WiderankError):
    """There is no time to answer within the budget; the same request may succeed later."""


class AbandonedError(WiderankError):
    """Whoever sent a request no longer waits for its answer."""


def how_to_install(extra: str) -> str:
    """The remedy for a missing extra. It names no index, since widerank is on none."""
    return (
        f"in widerank's source folder, run: pip install --constraint constraints.txt '.[{extra}]' "
        f"(or install widerank's wheel again, with [{extra}] after its name)"
    )


def quoted(value: object, limit: int = 60) -> str:
    """A user's value as it may stand in a message: on one line, and short."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 1] + "…"
