"""The commands that need the `train` extra."""

import atexit
import gc


def collect_rarely() -> None:
    """Torch makes millions of lasting objects, which the collector would walk again and again."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
