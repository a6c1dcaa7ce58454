"""DeepCTR-Torch's DCN-V2 on MovieLens-1M. The last line printed is a JSON object of figures."""

import argparse
import json
import sys
import time
from types import SimpleNamespace

# On import, DeepCTR-Torch asks the network for its latest version. Its `utils` module holds
# nothing but that check, so an inert one takes its place.
sys.modules["deepctr_torch.utils"] = SimpleNamespace(check_version=lambda _: None)

import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
from deepctr_torch.callbacks import EarlyStopping  # noqa: E402
from deepctr_torch.inputs import SparseFeat, VarLenSparseFeat  # noqa: E402
from deepctr_torch.models import DCN  # noqa: E402
from sklearn.metrics import log_loss, roc_auc_score  # noqa: E402

_CATEGORIES = ("user_id", "age", "gender", "occupation", "zip_code", "item_id", "release_year")
_DIM = 16
_BATCH = 4096


class Features:
    """Codes for the values in the training rows; 0 is for any other, and pads the genres."""

    def __init__(self, train: str, users: str, items: str) -> None:
        self._users, self._items = pd.read_csv(users, dtype=str), pd.read_csv(items, dtype=str)
        genres = self._items["genres"].str.get_dummies("|").to_numpy()
        codes = -np.sort(-genres * np.arange(1, genres.shape[1] + 1))
        self._genres = codes[:, : genres.sum(1).max()]
        self._items["row"] = np.arange(len(self._items))
        rows = self._joined(train)
        self._known = {name: pd.Index(rows[name].unique()) for name in _CATEGORIES}
        self.train = self._encoded(rows)
        self.columns = [
            SparseFeat(name, len(known) + 1, _DIM) for name, known in self._known.items()
        ]
        genre = SparseFeat("genres", genres.shape[1] + 1, _DIM)
        self.columns.append(VarLenSparseFeat(genre, self._genres.shape[1]))

    def read(self, log: str) -> tuple[dict[str, np.ndarray], np.ndarray]:
        return self._encoded(self._joined(log))

    def _joined(self, log: str) -> pd.DataFrame:
        rows = pd.read_csv(log, dtype={"user_id": str, "item_id": str})
        return rows.merge(self._users, on="user_id").merge(self._items, on="item_id")

    def _encoded(self, rows: pd.DataFrame) -> tuple[dict[str, np.ndarray], np.ndarray]:
        inputs = {name: known.get_indexer(rows[name]) + 1 for name, known in self._known.items()}
        return inputs | {"genres": self._genres[rows["row"]]}, rows["label"].to_numpy(copy=True)


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("train", "--users", "--items", "--valid", "--test"):
        parser.add_argument(name)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    features = Features(given.train, given.users, given.items)
    model = DCN(
        features.columns,
        features.columns,
        cross_num=3,
        cross_parameterization="matrix",
        dnn_hidden_units=(400, 400, 400),
        seed=given.seed,
    )
    model.compile("adam", "binary_crossentropy", ["auc"])
    valid = given.valid and features.read(given.valid)
    stopping = EarlyStopping("val_auc", patience=2, restore_best_weights=True)
    inputs, labels = features.train
    began = time.perf_counter()
    history = model.fit(
        inputs, labels, _BATCH, given.epochs, 0, validation_data=valid, callbacks=[stopping]
    )
    epochs = len(history.history["loss"])
    figures = {"rows_per_second": epochs * len(labels) / (time.perf_counter() - began)}
    if given.test:
        inputs, labels = features.read(given.test)
        scores = model.predict(inputs, _BATCH)[:, 0]
        figures |= {"auc": roc_auc_score(labels, scores), "logloss": log_loss(labels, scores)}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
