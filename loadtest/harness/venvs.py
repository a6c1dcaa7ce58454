"""A virtual environment for each peer, so that its dependencies are those it asks for."""

import sys
from pathlib import Path

from loadtest import WORK
from loadtest.harness.processes import run


def installed(name: str, *requirements: str) -> Path:
    """The environment's `bin` folder. It is made anew only when the requirements change."""
    folder = WORK / "venvs" / name
    record, wanted = folder / "requirements.txt", "\n".join(requirements)
    if not record.exists() or record.read_text() != wanted:
        print(f"Installing {name}", flush=True)
        log = WORK / "logs" / f"install-{name}.log"
        run([sys.executable, "-m", "venv", "--clear", folder], log)
        run([folder / "bin" / "python", "-m", "pip", "install", *requirements], log)
        record.write_text(wanted)
    return folder / "bin"
