"""LightGBM and torch-rechub's DIN, on the very signals and histories that widerank derived.

    python -m loadtest.benchmarks.peers.on_signals lightgbm|din ROWS.npz SCORES.npy

ROWS.npz has `codes`, `floats`, `history` and `labels` for each of `train`, `valid` and `test`.
"""

import copy
import sys

import numpy as np

_BATCH = 4096
_DIM = 16


def _lightgbm(rows: np.lib.npyio.NpzFile) -> np.ndarray:
    import lightgbm

    def matrix(part: str) -> np.ndarray:
        return np.hstack([rows[f"{part}_codes"], rows[f"{part}_floats"]], dtype=np.float32)

    categories = np.flatnonzero(~rows["ordered"]).tolist()
    train = lightgbm.Dataset(matrix("train"), rows["train_labels"], categorical_feature=categories)
    valid = train.create_valid(matrix("valid"), rows["valid_labels"])
    settings = {"objective": "binary", "learning_rate": 0.05, "num_leaves": 63, "verbose": -1}
    stop = lightgbm.early_stopping(20, verbose=False)
    return lightgbm.train(settings, train, 1000, [valid], callbacks=[stop]).predict(matrix("test"))


def _din(rows: np.lib.npyio.NpzFile) -> np.ndarray:
    import torch
    from torch_rechub.basic.features import SequenceFeature, SparseFeature
    from torch_rechub.models.ranking import DIN

    def inputs(part: str) -> dict[str, torch.Tensor]:
        columns = {f"c{place}": codes for place, codes in enumerate(rows[f"{part}_codes"].T)}
        columns["history"] = rows[f"{part}_history"]
        return {name: torch.from_numpy(codes).long() for name, codes in columns.items()}

    def predict(columns: dict[str, torch.Tensor]) -> torch.Tensor:
        batches = torch.arange(len(columns["history"])).split(_BATCH)
        with torch.no_grad():
            return torch.cat([model.eval()({k: x[b] for k, x in columns.items()}) for b in batches])

    torch.manual_seed(0)
    sizes, item = rows["sizes"].tolist(), int(rows["item_column"])
    features = [SparseFeature(f"c{place}", size, _DIM) for place, size in enumerate(sizes)]
    target = features.pop(item)
    history = SequenceFeature("history", sizes[item], _DIM, "concat", target.name)
    model = DIN(features, [history], [target], {"dims": [200, 80]}, {"dims": [36]})
    optimiser, loss = torch.optim.Adam(model.parameters(), 1e-3), torch.nn.BCELoss()
    train, valid = inputs("train"), inputs("valid")
    labels, truth = (torch.from_numpy(rows[f"{x}_labels"]).float() for x in ("train", "valid"))
    least, best = np.inf, None
    for _ in range(10):
        for batch in torch.randperm(len(labels)).split(_BATCH):
            optimiser.zero_grad()
            loss(model.train()({k: x[batch] for k, x in train.items()}), labels[batch]).backward()
            optimiser.step()
        if (checked := loss(predict(valid), truth).item()) >= least:
            break
        least, best = checked, copy.deepcopy(model.state_dict())
    model.load_state_dict(best)
    return predict(inputs("test")).numpy()


if __name__ == "__main__":
    peer, source, target_file = sys.argv[1:]
    np.save(target_file, {"lightgbm": _lightgbm, "din": _din}[peer](np.load(source)))
