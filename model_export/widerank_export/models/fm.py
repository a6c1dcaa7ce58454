"""The factorisation machine's pairwise term."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor


def pairwise(sides: Sequence[Tensor]) -> Tensor:
    """The sum of the dot products of every two features' vectors (Rendle 2010).

    [N, features, dim] for each side -> [N]. Each side is summed alone, so that only one vector
    of `dim` numbers is left to be squared for each candidate.
    """
    total = reduce(torch.add, [vectors.sum(1) for vectors in sides])
    squares = reduce(torch.add, [(vectors * vectors).flatten(1).sum(1) for vectors in sides])
    return 0.5 * ((total * total).sum(1) - squares)
