"""torch-rechub's MMoE and PLE, and a LightGBM Tweedie regression, on KuaiRand.

    python several_goals.py FOLDER mmoe|ple|lightgbm SEED OUT.parquet

OUT gets a column of predictions for the test rows for each head.
"""

import copy
import sys
from pathlib import Path

import lightgbm
import numpy as np
import polars as pl
import torch
from sklearn.metrics import roc_auc_score
from torch_rechub.basic.features import SparseFeature
from torch_rechub.models.multi_task import MMOE, PLE
from torch_rechub.trainers import MTLTrainer

LABELS = ["long_view", "click", "like", "follow"]
AMOUNT = "play_time_ms"

_CATEGORIES = ["user_id", "item_id", "author_id", "tag", "tab", "user_active_degree"]
_NUMBERS = ["hour", "duration", "follow_user_num", "fans_user_num", "register_days"]
_LEAST_COUNT = 3
_BUCKETS = 32
_BATCH = 1024
_PATIENCE = 2


def _read(folder: Path) -> list[pl.DataFrame]:
    """The three splits. A category is a code, which is 0 if training has too few of it."""
    users = pl.read_parquet(folder / "users.parquet")
    parts = [
        pl.read_parquet(folder / f"{name}.parquet").join(
            users, "user_id", "left", maintain_order="left"
        )
        for name in ("train", "valid", "test")
    ]
    for name in _CATEGORIES:
        known = parts[0][name].value_counts().filter(pl.col("count") >= _LEAST_COUNT)[name].sort()
        codes = pl.col(name).replace_strict(known, range(1, len(known) + 1), default=0)
        parts = [part.with_columns(codes) for part in parts]
    return parts


def _lightgbm(parts: list[pl.DataFrame], seed: int) -> dict[str, np.ndarray]:
    """The best on the validation rows of three powers, with and without the ids."""
    tried = []
    for categories in (_CATEGORIES, _CATEGORIES[3:]):
        train, valid, test = (part.select(*categories, *_NUMBERS).to_numpy() for part in parts)
        for power in (1.1, 1.5, 1.8):
            model = lightgbm.LGBMRegressor(
                objective="tweedie",
                tweedie_variance_power=power,
                n_estimators=2000,
                learning_rate=0.05,
                colsample_bytree=0.8,
                random_state=seed,
                verbose=-1,
            )
            model.fit(
                train,
                parts[0][AMOUNT].to_numpy(),
                eval_set=[(valid, parts[1][AMOUNT].to_numpy())],
                categorical_feature=list(range(len(categories))),
                callbacks=[lightgbm.early_stopping(30, verbose=False)],
            )
            order = pl.corr(AMOUNT, pl.Series(model.predict(valid)), method="spearman")
            tried.append((parts[1].select(order).item(), model.predict(test)))
    return {AMOUNT: max(tried, key=lambda pair: pair[0])[1]}


def _rechub(parts: list[pl.DataFrame], name: str, seed: int) -> dict[str, np.ndarray]:
    """The four labels, with the library's trainer, at the epoch with the best mean AUC."""
    torch.manual_seed(seed)
    for number in _NUMBERS:
        values = parts[0][number].drop_nulls().to_numpy()
        edges = np.unique(np.quantile(values, np.linspace(0, 1, _BUCKETS + 1)[1:-1]))
        parts = [
            part.with_columns(pl.Series(number, edges.searchsorted(part[number].to_numpy())))
            for part in parts
        ]
    names = [*_CATEGORIES, *_NUMBERS]
    train, valid, test = (
        {n: torch.tensor(part[n].to_numpy()).long() for n in names} for part in parts
    )
    features = [SparseFeature(n, max(part[n].max() for part in parts) + 1, 16) for n in names]
    tasks, towers = ["classification"] * len(LABELS), [{"dims": [32]}] * len(LABELS)
    experts = {"dims": [128, 64], "dropout": 0.1}
    model = (
        MMOE(features, tasks, 4, experts, towers)
        if name == "mmoe"
        else PLE(features, tasks, 1, 1, 2, experts, towers)
    )
    trainer, labels = MTLTrainer(model, tasks), torch.tensor(parts[0].select(LABELS).to_numpy())

    @torch.no_grad()
    def predicted(inputs: dict[str, torch.Tensor]) -> np.ndarray:
        return model.eval()(inputs).numpy()

    areas, states = [], []
    while not areas or len(areas) - 1 - np.argmax(areas) < _PATIENCE:
        batches = torch.randperm(len(labels)).split(_BATCH)
        trainer.train_one_epoch([({n: train[n][i] for n in names}, labels[i]) for i in batches])
        areas.append(roc_auc_score(parts[1].select(LABELS).to_numpy(), predicted(valid)))
        states.append(copy.deepcopy(model.state_dict()))
    model.load_state_dict(states[np.argmax(areas)])
    return dict(zip(LABELS, predicted(test).T, strict=True))


if __name__ == "__main__":
    folder, peer, seed, out = sys.argv[1:]
    splits = _read(Path(folder))
    columns = (
        _lightgbm(splits, int(seed)) if peer == "lightgbm" else _rechub(splits, peer, int(seed))
    )
    pl.DataFrame(columns).write_parquet(out)
