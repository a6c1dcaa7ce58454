import os
import re
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="asks GNU OpenMP")
@pytest.mark.parametrize(
    ("chosen", "spins"),
    [({}, 1000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "passive"}, 0)],
)
def test_waiting_threads_soon_sleep_unless_the_user_chose_otherwise(chosen, spins):
    # Only torch's OpenMP is loaded, which takes a hundredth of the time that torch does.
    program = """
import ctypes, importlib.util, pathlib, widerank_export
torch = pathlib.Path(importlib.util.find_spec("torch").origin).parent
ctypes.CDLL(next(torch.parent.glob("torch*/**/libgomp*")))
"""
    env = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    env |= {"OMP_DISPLAY_ENV": "verbose", **chosen}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert re.findall(r"GOMP_SPINCOUNT = '(\d+)'", done.stderr) == [str(spins)]
