"""Fits a network's constants to a teacher's logits."""

from collections.abc import Callable, Iterator

import torch
from onnx_ir import Node, Value
from torch import Tensor

from widerank_export.graph.graph import operands
from widerank_export.graph.tuning.blocks import BlockBatch
from widerank_export.graph.tuning.network import Activations, Network, is_linear

_BLOCKS_A_STEP = 4
_WARM_UP = 15
_RATE = 3.6
_OTHER_RATE = 0.5
_DIRECTIONS = 32  # The strongest of a moment, which are all that is evened out.
_DAMPING = 3
_FEWEST = 500  # Added to a layer's directions, so that a small one's steps are not too long.
_SAMPLE_BLOCKS = 192
_MOST_ROUNDS = 4
_WORTH_REPEATING = 0.6  # The share of the error that a round may leave.


class _Whitening:
    """Shrinks the few directions in which a second moment is far above its mean."""

    def __init__(self, moment: Tensor) -> None:
        if len(moment) <= 2 * _DIRECTIONS:
            vectors, values, _ = torch.linalg.svd(moment)
        else:
            vectors, values, _ = torch.svd_lowrank(moment, 2 * _DIRECTIONS)
        mean = float(moment.trace()) / len(moment)
        floor, values = _DAMPING * mean + 1e-20, values[:_DIRECTIONS]
        self._vectors, self._scale = vectors[:, :_DIRECTIONS], floor**-0.5
        self._shrunk = self._vectors * ((floor / (floor + values)).sqrt() - 1)
        rest = max(0, float(moment.trace() - values.sum())) * (len(moment) - len(values)) / floor
        self.reach = 1 + float((values / (floor + values)).sqrt().sum()) + rest**0.5
        """How many directions there are, counting the weak ones for less."""

    def __call__(self, columns: Tensor) -> Tensor:
        return torch.addmm(columns, self._shrunk, self._vectors.T @ columns).mul(self._scale)


class _Linear:
    """A linear node's change, in coordinates that even out its inputs and its influence.

    A step of a given size then moves the logits about as much in any layer, as in K-FAC (Martens
    and Grosse 2015). So the learning rate follows from the error that is left, for any graph.
    """

    def __init__(self, node: Node, network: Network, sample: Activations, error: float) -> None:
        self._start = {value: network.constants[value] for value in operands(node)[1:]}
        self._mean, covariance = sample.moments(node)
        influence = sample.influences[node.outputs[0]]
        self._before, self._after = _Whitening(covariance), _Whitening(influence)
        self.change = torch.zeros(len(covariance) + 1, len(influence), requires_grad=True)
        # The more directions, the noisier a step's gradient is in each.
        directions = self._before.reach * self._after.reach + _FEWEST
        self.rate = _RATE * error**0.5 / directions

    def constants(self) -> Iterator[tuple[Value, Tensor]]:
        change = self._after(self.change.T).T
        weight = self._before(change[1:])
        changes = weight, change[0] - self._mean @ weight
        for (value, start), step in zip(self._start.items(), changes, strict=False):
            yield value, start + step


class _Other:
    """Any other constant of several numbers, such as an activation's gains."""

    def __init__(self, value: Value, network: Network, error: float) -> None:
        self._value, self._start = value, network.constants[value]
        self.change = torch.zeros_like(self._start, requires_grad=True)
        self.rate = _OTHER_RATE * error**0.5 * float(self._start.square().mean().sqrt())

    def constants(self) -> Iterator[tuple[Value, Tensor]]:
        yield self._value, self._start + self.change


def tune(new_network: Callable[[], Network], blocks: BlockBatch, steps: int) -> float:
    """Change a graph's constants, unless that makes it worse, and return its `BlockBatch.error`.

    That is measured on blocks that it is not fitted to. Rounds of `steps` go on while they gain
    much, as they do after a normalised layer has lost units.
    """
    held = max(4, len(blocks) // 24)
    checking, training = blocks[:held], blocks[held:]
    error = new_network().error(checking)
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(0)
        for _ in range(_MOST_ROUNDS):
            network, before = new_network(), error
            tuned = _fitted(network, _parts(network, training, before), training, steps)
            if (after := network.error(checking, tuned)) < before:
                network.store(tuned)
                error = after
            if not error < _WORTH_REPEATING * before:
                break
    return error


def _parts(network: Network, blocks: BlockBatch, error: float) -> list[_Linear | _Other]:
    sample = network.sample(blocks[:_SAMPLE_BLOCKS])
    nodes = list(filter(is_linear, network.operations))
    linear = {value for node in nodes for value in operands(node)}
    others = [
        _Other(value, network, error)
        for value, tensor in network.constants.items()
        if value not in linear and tensor.is_floating_point() and tensor.numel() > 1
    ]
    return [*(_Linear(node, network, sample, error) for node in nodes), *others]


def _fitted(
    network: Network, parts: list[_Linear | _Other], blocks: BlockBatch, steps: int
) -> dict[Value, Tensor]:
    def constants() -> dict[Value, Tensor]:
        return dict(pair for part in parts for pair in part.constants())

    groups = [{"params": part.change, "lr": part.rate} for part in parts]
    optimiser = torch.optim.Adam(groups, betas=(0.9, 0.98), eps=1e-12, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / _WARM_UP, 1) * (1 - step / steps)
    )
    epochs = range(steps * _BLOCKS_A_STEP // len(blocks) + 1)
    order = torch.cat([torch.randperm(len(blocks)) for _ in epochs])
    for chosen in torch.split(order, _BLOCKS_A_STEP)[:steps]:
        batch = blocks[chosen]
        logits = network.logits(network.values(batch, constants()), batch)
        optimiser.zero_grad()
        torch.autograd.backward(batch.error(logits))
        optimiser.step()
        schedule.step()
    return {value: tensor.detach() for value, tensor in constants().items()}
