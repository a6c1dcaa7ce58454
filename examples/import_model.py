"""Serve a torch model that was trained with no thought of widerank.

    python examples/import_model.py MODELS

It trains a small model on a made-up log, imports it, and ranks three films with both.
"""

import sys
import tempfile
from pathlib import Path

import polars as pl
import torch
from torch import Tensor, nn

import widerank
import widerank_export

FILMS = {f"film{index}": index for index in range(1, 200)}  # Row 0 is for unknown films.
USERS = 300  # Users' ids are their rows, from 1 up. Row 0 is for unknown users.


class ClickModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.users, self.films = nn.Embedding(USERS, 16), nn.Embedding(len(FILMS) + 1, 16)
        self.layers = nn.Sequential(nn.Linear(33, 64), nn.ReLU(), nn.Linear(64, 1), nn.Sigmoid())

    def forward(self, user_id: Tensor, item_id: Tensor, price: Tensor) -> Tensor:
        """The arguments are named as the log's columns are."""
        return self.layers(torch.cat([self.users(user_id), self.films(item_id), price[:, None]], 1))


def trained() -> tuple[ClickModel, pl.DataFrame]:
    """The model, and its log with raw values."""
    torch.manual_seed(0)
    users, films = torch.randint(1, USERS, (5000,)), torch.randint(1, len(FILMS) + 1, (5000,))
    prices = films % 8 / 4
    clicks = torch.bernoulli(torch.sigmoid((users + films) % 2 - prices))
    model = ClickModel()
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(30):
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy(model(users, films, prices)[:, 0], clicks).backward()
        optimiser.step()
    names = [f"film{index}" for index in films.tolist()]
    log = {"user_id": users.numpy(), "item_id": names, "price": prices.numpy()}
    return model, pl.DataFrame(log | {"click": clicks.int().numpy()})


def main(models: str) -> None:
    model, log = trained()
    with tempfile.TemporaryDirectory() as folder:
        log.write_csv(sample := Path(folder, "sample.csv"))
        widerank_export.import_model(
            model, sample, models, label="click", vocabularies={"item_id": FILMS}
        )

    ranking = widerank.Ranker.load(models).rank({"user_id": 17}, ["film1", "film2", "film3"])
    for item in ranking.items:
        film = torch.tensor([FILMS[str(item.id)]])
        original = model(torch.tensor([17]), film, film % 8 / 4).item()
        print(f"{item.id}: served {item.score:.5f}, torch {original:.5f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
