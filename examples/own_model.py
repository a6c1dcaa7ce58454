"""Serve a model of your own: a two-tower network, trained in two ways.

    python examples/own_model.py LOG LABEL MODELS

The log needs user and item features; `widerank demo` leaves one, whose label is `click`, in
widerank-demo/synthetic-clicks.csv.
"""

import sys

import numpy as np
import torch
from torch import Tensor, nn

import widerank_export
from widerank.features.encoder import Encoder
from widerank.features.spec import Side


class TwoTowers(nn.Module):
    """A user's vector dotted with an item's. Only the dot product is left for each candidate."""

    def __init__(self, encoder: Encoder, dim: int = 16) -> None:
        super().__init__()
        self.embeddings = widerank_export.Embeddings(encoder, dim)
        self.user, self.item = (
            nn.Sequential(
                nn.Flatten(),
                nn.Linear(dim * len(encoder.spec.on(side)), 64),
                nn.ReLU(),
                nn.Linear(64, dim),
            )
            for side in (Side.USER, Side.ITEM)
        )

    def forward(self, user: Tensor, impression: Tensor, item: Tensor) -> Tensor:
        """Three int32 matrices of codes, [N, the side's width] -> logits, [N]"""
        taste = self.user(self.embeddings.side(Side.USER, user))
        appeal = self.item(self.embeddings.side(Side.ITEM, item))
        return (taste * appeal).sum(1)


def let_widerank_train(log: str, label: str, models: str) -> widerank_export.Outcome:
    return widerank_export.train(log, models, label=label, network=TwoTowers)


def bring_your_own_weights(log: str, label: str, models: str) -> widerank_export.Outcome:
    with widerank_export.encoded(log, label=label) as data:
        torch.manual_seed(0)
        network = TwoTowers(data.encoder)
        # Embeddings have sparse gradients, which Adagrad takes and Adam does not.
        optimiser = torch.optim.Adagrad(network.parameters(), lr=0.05)
        order = np.random.default_rng(0).permutation(len(data.train))
        for index in np.array_split(order, len(order) // 256 + 1):
            logits = network(*map(torch.from_numpy, data.train.rows(index)))
            labels = torch.from_numpy(data.train.labels[index]).float()
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(logits, labels).backward()
            optimiser.step()
        return widerank_export.publish(network, data, models)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    bring_your_own_weights(*sys.argv[1:])
    let_widerank_train(*sys.argv[1:])
