"""New versions made from a trained one, in moments, for exercising rollouts."""

import shutil
from dataclasses import replace
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np

from widerank.features.arrays import Texts
from widerank.features.crosses import Cross, cross_logits
from widerank.features.spec import FIRST_KNOWN, Side
from widerank.features.table import Table
from widerank.features.vocabulary import Vocabulary
from widerank.ranking.assembler import Assembler
from widerank.ranking.query import Query
from widerank.repository.manifest import seal
from widerank.repository.repository import Repository


def add_variant(models: Path, shift: float) -> int:
    """Add a copy of version 1 in which every crossed pair weighs `shift` more, so that its
    answers can be told from any other version's. It is not routed to."""
    repository = Repository(models)
    version = repository.open(1)
    crosses = [
        Cross(c.left, c.right, c.keys, c.weights + np.float32(shift)) for c in version.crosses
    ]
    assembler, references = Assembler(version), []
    for reference in version.manifest.references:
        rows = assembler.assemble(Query.of(reference.context, reference.candidates)).rows
        change = cross_logits(crosses, rows) - cross_logits(version.crosses, rows)
        logits = {name: (change + before).tolist() for name, before in reference.logits.items()}
        references.append(msgspec.structs.replace(reference, logits=logits))
    with repository.draft() as draft:
        shutil.copytree(version.folder, draft, dirs_exist_ok=True)
        for place, cross in enumerate(crosses):
            cross.save(draft / "crosses" / str(place))
        seal(draft, msgspec.structs.replace(version.manifest, references=tuple(references)))
        return repository.add(draft)


def add_users(models: Path, total: int) -> int:
    """Add a copy of version 1 whose table has `total` users. The user `extra_user(n)` has the
    features of the original table's n-th user, counted round and round."""
    repository = Repository(models)
    version = repository.open(1)
    users = version.tables[Side.USER]
    extra = total - len(users.ids.tokens)
    ids = Vocabulary.of(chain(users.ids.tokens, map(extra_user, range(extra))))
    copied = FIRST_KNOWN + np.arange(extra) % len(users.ids.tokens)
    tensors = users.take(np.append(np.arange(users.ids.size), copied))
    records = Texts(np.frombuffer(b"{}" * total, np.uint8), np.arange(total + 1) * 2)
    with repository.draft() as draft:
        shutil.copytree(version.folder, draft, dirs_exist_ok=True)
        tables = version.tables | {Side.USER: Table(ids, tensors, records)}
        replace(version, folder=draft, tables=tables).save()
        return repository.add(draft)


def extra_user(number: int) -> str:
    return f"extra-user-{number}"
