"""The commands that run without the `train` extra."""

from functools import partial

import typer

# Plain text, since Rich takes longer to import than all the rest of `--help`.
new_app = partial(
    typer.Typer, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)
