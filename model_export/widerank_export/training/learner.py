"""Everything that is trained together."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from widerank.errors import InputError
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.prepare import Prepared
from widerank_export.training.batches import Index, TrainingBatch, in_chunks, positive_rate
from widerank_export.training.crosses.pairs import PairWeights


class Shifted(nn.Module):
    """A network and its intercept: what is exported."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.intercept = nn.Parameter(torch.zeros(()))

    def forward(self, *inputs: Tensor) -> Tensor:
        logits: Tensor = self.network(*inputs) + self.intercept
        return logits


class PositionBias(nn.Module):
    """What being shown at each position adds to the logit, whatever was shown there."""

    def __init__(self, positions: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(positions))

    def forward(self, positions: Tensor) -> Tensor:
        return self.weight.index_select(0, positions.clamp(max=len(self.weight) - 1))


class Learner(nn.Module):
    def __init__(self, network: nn.Module, pairs: PairWeights, data: Prepared) -> None:
        super().__init__()
        self.served = Shifted(network)
        self.pairs = pairs
        positions = data.train.positions
        self.positions = PositionBias(0 if positions is None else int(positions.max()) + 1)
        rate = positive_rate(data.train)
        nn.init.constant_(self.served.intercept, math.log(rate / (1 - rate)))

    def tensor(self, array: np.typing.NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(array).to(self.served.intercept.device)

    def forward(self, batch: TrainingBatch) -> Tensor:
        """Logits, [N]; with the position's bias if the batch has positions."""
        logits: Tensor = self.served(*map(self.tensor, batch.rows))
        if logits.shape != batch.labels.shape:
            raise InputError(
                f"the network gave logits of shape {tuple(logits.shape)} for "
                f"{len(batch.labels)} rows; make its forward return a vector, [N]"
            )
        logits = logits.float().add(self.pairs(batch.rows))
        if batch.positions is not None:
            logits = logits.add(self.positions(self.tensor(batch.positions)))
        return logits

    @torch.no_grad()
    def logits(
        self, examples: Examples, index: Index, *, positioned: bool
    ) -> np.typing.NDArray[np.float32]:
        """For a learner in eval mode."""
        batches = in_chunks(examples, index, 2048)
        parts = [self(batch if positioned else batch._replace(positions=None)) for batch in batches]
        return torch.cat(parts).cpu().numpy()
