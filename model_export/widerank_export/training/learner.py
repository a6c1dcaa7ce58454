"""Everything that is trained together."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from widerank.errors import InputError
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.prepare import Prepared
from widerank_export.dataset.statistics import RowNumbers, mean_outcome
from widerank_export.models.heads import head_axis
from widerank_export.training.batches import TrainingBatch, in_chunks
from widerank_export.training.crosses.pairs import PairWeights


class WithIntercept(nn.Module):
    """A network and its intercept: what is exported."""

    def __init__(self, network: nn.Module, intercept: Tensor) -> None:
        super().__init__()
        self.network = network
        self.intercept = nn.Parameter(intercept)

    def forward(self, *inputs: Tensor) -> Tensor:
        logits: Tensor = self.network(*inputs)
        rows, heads = inputs[0].shape[0], self.intercept.numel()
        if not torch.compiler.is_exporting() and logits.shape != (rows, *head_axis(heads)):
            wanted = f"a column for each head, [N, {heads}]" if heads > 1 else "a vector, [N]"
            raise InputError(
                f"the network gave logits of shape {tuple(logits.shape)} for {rows} rows; "
                f"make its forward return {wanted}"
            )
        return logits + self.intercept


class PositionBias(nn.Module):
    """What being shown at each position adds to the logit, whatever was shown there."""

    def __init__(self, positions: int, heads: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(positions, *head_axis(heads)))

    def forward(self, positions: Tensor) -> Tensor:
        return self.weight.index_select(0, positions.clamp(max=len(self.weight) - 1))


class Learner(nn.Module):
    def __init__(self, network: nn.Module, pairs: PairWeights, data: Prepared) -> None:
        super().__init__()
        heads, positions = data.train.heads, data.train.positions
        means = [mean_outcome(data.train, place) for place in range(len(heads))]
        intercept = torch.tensor(
            [
                math.log(mean if head.is_amount else mean / (1 - mean))
                for head, mean in zip(heads, means, strict=True)
            ]
        )
        # Adding a vector, unlike a scalar, lifts bfloat16 to the float32 that an amount needs.
        self.served = WithIntercept(
            network, intercept if data.encoder.spec.outcomes else intercept[0]
        )
        self.pairs = pairs
        count = 0 if positions is None else int(positions.max()) + 1
        self.positions = PositionBias(count, len(heads))

    def tensor(self, array: np.typing.NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(array).to(self.served.intercept.device)

    def forward(self, batch: TrainingBatch) -> Tensor:
        """Logits, [N] or [N, heads]; with the position's bias and logQ if the batch has them."""
        logits: Tensor = self.served(*map(self.tensor, batch.rows))
        logits = logits.float().add(self.pairs(batch.rows))
        if batch.positions is not None:
            logits = logits.add(self.positions(self.tensor(batch.positions)))
        if batch.log_q is not None:
            logits = logits.sub(self.tensor(batch.log_q))
        return logits

    @torch.no_grad()
    def logits(
        self, examples: Examples, index: RowNumbers, *, positioned: bool
    ) -> np.typing.NDArray[np.float32]:
        """For a learner in eval mode."""
        batches = in_chunks(examples, index, 2048)
        parts = [self(batch if positioned else batch._replace(positions=None)) for batch in batches]
        return torch.cat(parts).cpu().numpy()
