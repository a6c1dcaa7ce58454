import os

import pytest

from widerank.runtime.cores import usable_cores

SERVICE = "system.slice/widerank.service"


@pytest.mark.parametrize(
    ("membership", "quotas", "cores"),
    [
        (f"0::/{SERVICE}", {f"{SERVICE}/cpu.max": "350000 100000"}, 3),
        (
            f"0::/{SERVICE}",
            {f"{SERVICE}/cpu.max": "max 100000", "system.slice/cpu.max": "200000 100000"},
            2,
        ),
        (f"0::/{SERVICE}", {f"{SERVICE}/cpu.max": "800000 100000", "cpu.max": "400000 100000"}, 4),
        (f"0::/{SERVICE}", {"user.slice/cpu.max": "100000 100000"}, 64),
        (
            f"5:cpuset:/other\n4:cpu,cpuacct:/{SERVICE}\n0::/",
            {
                f"cpu/{SERVICE}/cpu.cfs_quota_us": "250000",
                f"cpu/{SERVICE}/cpu.cfs_period_us": "50000",
            },
            5,
        ),
        (
            "4:cpu:/docker/1f",
            {"cpu/cpu.cfs_quota_us": "600000", "cpu/cpu.cfs_period_us": "100000"},
            6,
        ),
    ],
)
def test_the_tightest_quota_above_the_process_counts(
    tmp_path, monkeypatch, membership, quotas, cores
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in {**quotas, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path, tmp_path / "membership") == cores
