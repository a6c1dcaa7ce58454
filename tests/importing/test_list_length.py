"""A list's length is taken from the sample only if the scores do not depend on it."""

import numpy as np
import pytest
import torch
from rich.console import Console
from torch import nn

from tests.support.onnx_text import write_model
from widerank import Ranker
from widerank.errors import InputError
from widerank_export import import_model

APPS = {f"app{index}": index for index in range(1, 31)}
POOLED = """(int64[N, L] history) => (float[N] y) {
    found = Gather(table, history)
    axes = Constant<value_ints = [1]>()
    y = %s<keepdims = 0>(found, axes)
}"""


class Pooled(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.table, self.pool = nn.Embedding.from_pretrained(torch.arange(31.0)[:, None]), pool

    def forward(self, history):
        return self.pool(self.table(history)[:, :, 0], 1)


@pytest.mark.parametrize("source", ["ONNX", "torch"])
def test_unmasked_padding_needs_the_length_of_training(sample, tmp_path, source):
    def served(pool, **options):
        model, out = Pooled(getattr(torch, pool.lower())), tmp_path / f"{pool}{len(options)}"
        if source == "ONNX":
            text = POOLED % f"Reduce{pool}"
            model = write_model(tmp_path / "model.onnx", text, table=np.arange(31.0))
        options |= {"vocabularies": {"history": APPS}, "scores": "raw"}
        import_model(model, sample, out, console=Console(quiet=True), **options)
        return Ranker.load(out).rank({"history": ["app7", "app13"]}, ["app1"]).items[0].score

    with pytest.raises(InputError, match=r"length to which 'history' is padded.*--list-length"):
        served("Mean")
    assert served("Mean", list_length=10) == pytest.approx(2)
    assert served("Sum") == pytest.approx(20)
