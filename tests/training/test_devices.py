"""The failures of CUDA are played by stand-ins, so these tests need no GPU."""

import pytest
import torch

import widerank_export
from widerank.errors import InputError
from widerank_export.training import devices
from widerank_export.training.devices import choose_device


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def set_up(*, has_gpu=True, cuda_build=True, failure=None, visible=None):
        def init():
            if failure:
                raise RuntimeError(failure)

        if has_gpu:
            (tmp_path / "nvidia0").touch()
        monkeypatch.setattr(devices, "DEVICE_FILES", tmp_path)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: cuda_build)
        monkeypatch.setattr(torch.cuda, "init", init)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    return set_up


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"cuda_build": False}, "was built without CUDA"),
        ({"visible": ""}, "CUDA_VISIBLE_DEVICES='' hides every GPU"),
        ({"failure": "The driver is too old.\nA stack trace"}, "The driver is too old; check"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_explained(machine, fault, reason):
    machine(**fault)
    device, description = choose_device("auto")
    assert device.type == "cpu"
    assert reason in description
    with pytest.raises(InputError, match=f"cannot train on cuda: .*{reason}"):
        choose_device("cuda")
    assert choose_device("cpu").description == "Device: cpu."


def test_a_machine_without_a_gpu_needs_no_explanation(machine):
    machine(has_gpu=False, cuda_build=False)
    assert choose_device("auto").description == "Device: cpu."


def test_a_gpu_past_the_last_is_refused(machine):
    machine()
    with pytest.raises(InputError, match="the last GPU is cuda:1"):
        choose_device("cuda:2")


def test_a_bad_device_is_refused_before_the_log_is_read(tmp_path):
    with pytest.raises(InputError, match="choose from auto, cpu, cuda"):
        widerank_export.train(tmp_path / "absent.csv", tmp_path / "models", label="a", device="gpu")
    assert not (tmp_path / "models").exists()
