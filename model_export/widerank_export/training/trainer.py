"""A step of training: FTRL for the wide part, RMSProp for embeddings, AdamW for the rest."""

import copy
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from widerank_export.models.embeddings import Lookup
from widerank_export.models.wide import Wide
from widerank_export.training.batches import TrainingBatch
from widerank_export.training.learner import Learner
from widerank_export.training.losses import Losses
from widerank_export.training.optimisers import Ftrl, RowRmsProp, TableOptimiser
from widerank_export.training.plan import Plan
from widerank_export.training.settings import Settings
from widerank_export.training.workers import Workers

State = dict[str, Tensor]

_WEIGHT_DECAY = 0.1
_POSITION_RATE_FACTOR = 25
_AVERAGED_PART = 4
_AVERAGE_EVERY = 4


class Trainer:
    """Trains `learner`, and keeps `average`, a running mean of its weights, which scores better."""

    def __init__(
        self, learner: Learner, losses: Losses, plan: Plan, settings: Settings, workers: Workers
    ) -> None:
        self.learner = learner.to(workers.device).train()
        fields = {id(learner.pairs.crosses): learner.pairs.crosses}
        self.average = copy.deepcopy(learner, fields).eval()
        self.steps = torch.zeros((), dtype=torch.int64)
        self.losses = losses
        self.plan = plan
        self.settings = settings
        self.workers = workers
        self._bf16 = _gains_from_bf16(workers.device)
        self._weights, self._averages = learner.state_dict(), self.average.state_dict()
        self._parameters = dict(learner.named_parameters())
        self.tables = dict(self._table_optimisers())
        self._dense = {
            name: parameter
            for name, parameter in self._parameters.items()
            if name not in self.tables and parameter.requires_grad
        }
        self._adam = torch.optim.AdamW(self._groups(), fused=True)
        for parameter in self._dense.values():
            moments = {slot: torch.zeros_like(parameter) for slot in ("exp_avg", "exp_avg_sq")}
            self._adam.state[parameter] = {"step": parameter.new_zeros(()), **moments}
        smooth = [n for n, w in self._weights.items() if w.is_floating_point()]
        self._dense_names = [name for name in smooth if name not in self.tables]

    def _groups(self) -> list[dict[str, Any]]:
        position, rate = self.learner.positions.weight, self.settings.learning_rate
        rest = [parameter for parameter in self._dense.values() if parameter is not position]
        matrices, vectors = [p for p in rest if p.dim() > 1], [p for p in rest if p.dim() <= 1]
        return [
            {"params": matrices, "weight_decay": _WEIGHT_DECAY, "peak": rate},
            {"params": vectors, "weight_decay": 0, "peak": rate},
            # Position must be learnt first, or its effect is credited to what was shown there.
            {"params": [position], "weight_decay": 0, "peak": rate * _POSITION_RATE_FACTOR},
        ]

    def _table_optimisers(self) -> Iterator[tuple[str, TableOptimiser]]:
        modules = dict(self.learner.named_modules())
        wide: set[nn.Module] = {self.learner.pairs}
        wide.update(*(part.tables.values() for part in modules.values() if isinstance(part, Wide)))
        balance = self.learner.pairs.weight.new_tensor(self.losses.balance)
        ftrl = partial(Ftrl, balance=balance if len(balance) > 1 else None)
        for name, module in modules.items():
            sparse = isinstance(module, Lookup) or getattr(module, "sparse", False) is True
            weight = self._parameters.get(f"{name}.weight")
            if (sparse or module in wide) and weight is not None and weight.requires_grad:
                kind = ftrl if module in wide else RowRmsProp
                yield f"{name}.weight", kind(weight, self.plan, self.settings)

    def step(self, batch: TrainingBatch) -> float:
        """Learn from a batch, and return the mean loss of this worker's share of it."""
        if len(batch.labels) < 2 * self.workers.count:  # Batch normalisation needs two rows.
            return 0.0
        batch = batch.take(slice(self.workers.rank, None, self.workers.count))
        with torch.autocast(self.workers.device.type, torch.bfloat16, self._bf16):
            logits = self.learner(batch)
        if batch.labels.ndim == 1:
            # Dropping negatives raises the odds by a known factor. Adding it here, and not when
            # serving, leaves the model with the whole log's probabilities.
            logits = logits - math.log(self.settings.negative_rate)
        labels, weights = map(self.learner.tensor, (batch.labels, batch.weights))
        loss = self.losses.total(logits, labels, weights)
        torch.autograd.backward(loss)
        self.workers.sum_gradients(self._parameters.values())
        self._update(int(self.steps))
        self.steps += 1
        return loss.item() / len(labels)

    @torch.no_grad()
    def _update(self, step: int) -> None:
        rate_factor = self.plan.rate_factor(step)
        for group in self._adam.param_groups:
            group["lr"] = group["peak"] * rate_factor
        self._adam.step()
        self._adam.zero_grad()
        # The latest step's share of the average, which so leans on the last quarter of the steps.
        fresh = _AVERAGED_PART / (step + _AVERAGED_PART)
        for name, table in self.tables.items():
            table.step(rate_factor)
            table.forget(step, self.settings.forgetting / self.plan.steps)
            part, share = table.part(step), 1 - (1 - fresh) ** table.parts
            self._averages[name][part].lerp_(self._weights[name][part], share)
        if step % _AVERAGE_EVERY == 0:
            share = 1 - (1 - fresh) ** _AVERAGE_EVERY
            for name in self._dense_names:
                self._averages[name].lerp_(self._weights[name], share)

    def sparsify_average(self) -> None:
        """Make `average` as sparse as L1 has made the wide part."""
        for name, table in self.tables.items():
            if isinstance(table, Ftrl):
                self._averages[name].mul_(self._weights[name] != 0)

    def result(self) -> State:
        """The averaged weights by name, and each one's optimiser state as `name:slot`.

        Like `state`, these are the tensors in use and not copies.
        """
        slots = {name: table.slots for name, table in self.tables.items()}
        slots |= {name: self._adam.state[parameter] for name, parameter in self._dense.items()}
        named = {f"{name}:{slot}": t for name, state in slots.items() for slot, t in state.items()}
        return self._averages | named

    def state(self) -> State:
        """All that changes in training."""
        latest = {f"{name}:latest": weight for name, weight in self._weights.items()}
        return self.result() | latest | {"steps": self.steps}


def _gains_from_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
