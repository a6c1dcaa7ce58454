"""What the user says about a model that its file does not."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

Meaning = Literal["probability", "logit", "raw"]
"""What a column of a model's output is. A raw score is served as it is."""


class ImportOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    inputs: tuple[str, ...] = ()
    """The columns that fill the model's inputs, in order. A list's is `name:length`."""
    heads: tuple[str, ...] = ()
    """A name for each column of the output, or `-` to leave one out."""
    scores: tuple[Meaning, ...] = ()
    """One for all heads, or one for each."""
    vocabularies: Any = None
    """A JSON file, or what it would hold: by column, the index of each value."""
    unknown: int | None = None
    """Read `unknown_index`."""
    padding: Literal["left", "right"] | None = None
    pad_index: int = 0
    list_length: Annotated[int, Meta(ge=1, le=4096)] | None = None
    """For the list inputs whose length the model leaves open."""
    precision: Literal["auto", "fp32", "int8"] = "auto"

    @property
    def unknown_index(self) -> int:
        return self.unknown or 0
