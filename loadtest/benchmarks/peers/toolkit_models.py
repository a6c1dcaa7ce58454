"""Trains other toolkits' models on a real log, and exports each as its own manual says.

Nothing here knows of widerank. The folder also gets what a team would have at hand: the tables of
users and items, the vocabularies, and a sample of raw rows.
"""

import argparse
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

# ruff: noqa: E402
# On import, DeepCTR-Torch asks the network for its latest version. See `on_deepctr`.
sys.modules["deepctr_torch.utils"] = SimpleNamespace(check_version=lambda _: None)

import lightgbm
import numpy as np
import onnxmltools
import pandas as pd
import torch
from deepctr_torch import inputs as deepctr_inputs
from deepctr_torch import models as deepctr_models
from onnxmltools.convert.common.data_types import FloatTensorType
from torch_rechub.basic.features import DenseFeature, SequenceFeature, SparseFeature
from torch_rechub.models.multi_task import MMOE
from torch_rechub.models.ranking import DIN, DCNv2, DeepFM
from torch_rechub.utils.onnx_export import ONNXExporter

HISTORY = 50

_BATCH = 1024
_SAMPLE_ROWS = 30_000


class Data:
    """The log joined to its tables. Index 0 is for unknown values, and pads a history."""

    def __init__(self, given: argparse.Namespace) -> None:
        self.categories, self.numbers = given.categories.split(","), given.numbers.split(",")
        whole, out = pd.read_csv(given.log, dtype=dict.fromkeys(self.categories, str)), given.out
        rows = min(given.rows, len(whole) - _SAMPLE_ROWS)
        users, items = (pd.read_csv(file, dtype=str) for file in (given.users, given.items))
        if "genres" in items:
            items["genre"] = items.pop("genres").str.split("|").str[0]
        for table, key, name in ((users, "user_id", "activity"), (items, "item_id", "popularity")):
            for number in table.columns.intersection(self.numbers):
                table[number] = (np.log1p(table[number].astype(float)) / 8).round(4)
            counts = table[key].map(whole[key].value_counts()).fillna(0)
            table[name] = (np.log1p(counts) / 8).round(4)
        whole["hour"] = (whole["timestamp"] // 3600 % 24).astype(str)
        by_user = whole.groupby("user_id")
        whole["stays"] = (-by_user["timestamp"].diff(-1) < 10).astype(int)
        rated, places = by_user["item_id"].agg(list).to_dict(), by_user.cumcount()
        log = whole.sample(rows + _SAMPLE_ROWS, random_state=0)
        log["history"] = [
            rated[user][max(0, place - HISTORY) : place]
            for user, place in zip(log["user_id"], places[log.index], strict=True)
        ]
        log[rows:].sort_index().to_json(out / "sample.jsonl", orient="records", lines=True)
        users.to_csv(out / "users.csv", index=False)
        items.to_csv(out / "items.csv", index=False)

        log = log[:rows].merge(users, on="user_id").merge(items, on="item_id")
        self.vocabularies = {
            name: {value: index for index, value in enumerate(log[name].unique(), 1)}
            for name in self.categories
        }
        item_codes = self.vocabularies["history"] = self.vocabularies["item_id"]
        (out / "vocabularies.json").write_text(json.dumps(self.vocabularies))
        self.inputs = {
            name: torch.tensor(log[name].map(self.vocabularies[name]).to_numpy())
            for name in self.categories
        }
        self.inputs |= {
            name: torch.tensor(log[[name]].to_numpy(np.float32)) for name in self.numbers
        }
        self.inputs["history"] = torch.tensor(
            [
                [item_codes.get(x, 0) for x in row] + [0] * (HISTORY - len(row))
                for row in log["history"]
            ]
        )
        self.matrix = torch.column_stack(
            [self.inputs[x].float() for x in self.categories + self.numbers]
        )
        self.labels = torch.tensor(log[["label", "stays"]].to_numpy(np.float32))

    def size(self, name: str) -> int:
        return len(self.vocabularies[name]) + 1


def _fit(model: torch.nn.Module, predict: Callable[[slice], torch.Tensor], data: Data) -> None:
    """One epoch."""
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    for start in range(0, len(data.labels), _BATCH):
        batch = slice(start, start + _BATCH)
        labels = data.labels[batch]
        scores = predict(batch).reshape(len(labels), -1)
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy(scores, labels[:, : scores.shape[1]]).backward()
        optimiser.step()
    model.eval()


def _rechub(name: str, data: Data, file: Path) -> None:
    dim = 10 if name == "deepfm" else 16
    sparse = [SparseFeature(column, data.size(column), dim) for column in data.categories]
    dense = [DenseFeature(column) for column in data.numbers]
    if name == "deepfm":
        model = DeepFM(sparse + dense, sparse, {"dims": [400, 400, 400]})
    elif name == "dcn-v2":
        model = DCNv2(sparse + dense, 3, {"dims": [768, 768]})
    elif name == "mmoe":
        towers = [{"dims": [64]}, {"dims": [64]}]
        model = MMOE(sparse + dense, ["classification"] * 2, 4, {"dims": [256, 128]}, towers)
    else:
        target = sparse.pop(data.categories.index("item_id"))
        history = SequenceFeature("history", data.size("history"), dim, "concat", "item_id")
        model = DIN(sparse, [history], [target], {"dims": [200, 80]}, {"dims": [36]})
    _fit(model, lambda batch: model({key: x[batch] for key, x in data.inputs.items()}), data)
    ONNXExporter(model).export(str(file), seq_length=HISTORY)


def _export_matrix_model(model: torch.nn.Module, matrix: torch.Tensor, data: Data, file: Path):
    _fit(model, lambda batch: model(matrix[batch]), data)
    shapes = [{0: torch.export.Dim("rows")}]
    torch.onnx.export(model, (matrix[:4],), file, dynamic_shapes=shapes, verbose=False)


def _deepctr(name: str, data: Data, file: Path) -> None:
    dim, hidden = (32, (1024, 512, 256)) if name == "WDL" else (10, (400, 400, 400))
    columns = [
        deepctr_inputs.SparseFeat(column, data.size(column), dim) for column in data.categories
    ]
    columns += [deepctr_inputs.DenseFeat(column) for column in data.numbers]
    model = getattr(deepctr_models, name)(columns, columns, dnn_hidden_units=hidden)
    _export_matrix_model(model, data.matrix, data, file)


def _floats(data: Data, file: Path) -> None:
    layers = [torch.nn.Linear(2, 256), torch.nn.ReLU(), torch.nn.Linear(256, 128), torch.nn.ReLU()]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(128, 1), torch.nn.Sigmoid())
    _export_matrix_model(model, data.matrix[:, -2:], data, file)


def _lightgbm(data: Data, file: Path) -> None:
    model = lightgbm.LGBMClassifier(n_jobs=1, verbose=-1, random_state=0)
    model.fit(data.matrix.numpy(), data.labels[:, 0].int().numpy())
    types = [("input", FloatTensorType([None, data.matrix.shape[1]]))]
    file.write_bytes(onnxmltools.convert_lightgbm(model, initial_types=types).SerializeToString())


_MODELS = {
    **{f"rechub-{name}": partial(_rechub, name) for name in ("deepfm", "dcn-v2", "din", "mmoe")},
    **{f"deepctr-{name.lower()}": partial(_deepctr, name) for name in ("WDL", "DeepFM")},
    "floats": _floats,
    "lightgbm": _lightgbm,
}


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("log", "--users", "--items", "--categories", "--numbers"):
        parser.add_argument(name)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--rows", type=int, default=200_000)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    data = Data(given)
    for name, make in _MODELS.items():
        if not (file := given.out / f"{name}.onnx").exists():
            torch.manual_seed(0)
            make(data, file)


if __name__ == "__main__":
    main()
