"""Makes a copy of a version without some users, in which everyone else scores the same."""

import html
import re
import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from widerank.errors import RepositoryError
from widerank.features.arrays import Texts
from widerank.features.contract import Array
from widerank.features.crosses import Cross, cross_logits
from widerank.features.encoder import Encoder
from widerank.features.forgotten import Forgotten, vacancy
from widerank.features.spec import FIRST_KNOWN, UNKNOWN, Codes, Side
from widerank.features.table import Table
from widerank.features.values import id_token
from widerank.features.vocabulary import Vocabulary, token_hash
from widerank.ranking.assembler import Assembler
from widerank.ranking.model import Model
from widerank.ranking.query import Query
from widerank.repository.manifest import Manifest, Reference
from widerank.repository.version import Version
from widerank.runtime.graphs import Graphs
from widerank_export.erasure.embeddings import erase_embeddings, with_user_codes
from widerank_export.erasure.training_state import erase_training_state, their_pairs

_REPORT = "report.html"
_CROSS_ROW = re.compile(r"<tr><td>When .*?</tr>", re.DOTALL)
_CHECKED_USERS = 256
_TOLERANCE = 1e-5


def write_without(version: Version, forgotten: Forgotten, draft: Path) -> bool:
    """Fill an empty folder, and seal it. Returns False if the graphs still tell one of these users
    from an unknown one, as an imported model may that does not look ids up in a table.

    A user's code stays, under a token that no id can have, so that no other code has to move.
    """
    user_id, encoder = str(version.encoder.spec.user_id), version.encoder
    model = Model(version, exact=True)
    # The copy's reference logits are computed here, so this host must be proved right first.
    before = {name: model.proved(name) for name in version.manifest.references[0].logits}
    for name in version.manifest.checksums:
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(version.folder / name, draft / name)
    is_numeric = Side.USER in encoder.numeric_ids
    ids = Vocabulary.of([]) if is_numeric else encoder.vocabularies[user_id]
    codes = forgotten.codes_in(ids)
    if len(codes):
        tables = erase_embeddings(draft / "graphs", encoder, encoder.fields[user_id], codes)
        erase_training_state(draft, encoder, codes, tables)
        encoder = Encoder(encoder.spec, {**encoder.vocabularies, user_id: _vacated(ids, codes)})
    copy = replace(
        version,
        folder=draft,
        encoder=encoder,
        tables=version.tables | {Side.USER: _table_without(version.tables[Side.USER], forgotten)},
        crosses=tuple(_cross_without(cross, encoder, codes) for cross in version.crosses),
        signals=version.signals and version.signals.without(forgotten),
    )
    after = {name: Graphs(copy.graphs, name) for name in before}
    _require_same_scores(version, before, after, codes)
    _edit_report(draft / _REPORT, user_id)
    replace(copy, manifest=_manifest(version.number, copy, after)).save()
    probes = np.append(UNKNOWN, codes[:_CHECKED_USERS])
    logits = [_logits(copy, graphs, probes) for graphs in after.values()]
    return not is_numeric and all(
        np.allclose(x, x[:1], 0, _TOLERANCE, equal_nan=True) for x in logits
    )


def _vacated(ids: Vocabulary, codes: Codes) -> Vocabulary:
    vacancies = {code: vacancy(code) for code in codes.tolist()}
    hashes = ids.hashes()
    hashes[codes] = np.fromiter(map(token_hash, vacancies.values()), np.uint64, len(codes))
    order = np.argsort(hashes[FIRST_KNOWN:], kind="stable").astype(np.int32)
    return Vocabulary(_replaced(ids.tokens, vacancies), hashes[FIRST_KNOWN:][order], order)


def _replaced(texts: Texts, by_code: dict[int, str]) -> Texts:
    """The codes must be rising."""
    pieces, lengths, done = [], np.diff(texts.offsets), 0
    for code, text in by_code.items():
        place = code - FIRST_KNOWN
        pieces += [texts.data[done : texts.offsets[place]], np.frombuffer(text.encode(), np.uint8)]
        lengths[place], done = len(pieces[-1]), texts.offsets[place + 1]
    return Texts(np.concatenate([*pieces, texts.data[done:]]), np.append(0, lengths.cumsum()))


def _table_without(table: Table, forgotten: Forgotten) -> Table:
    rows = forgotten.codes_in(table.ids)
    tensors = {name: tensor.copy() for name, tensor in table.tensors.items()}
    for tensor in tensors.values():
        tensor[rows] = tensor[UNKNOWN]
    records = _replaced(table.records, dict.fromkeys(rows.tolist(), "{}"))
    return Table(_vacated(table.ids, rows), tensors, records)


def _cross_without(cross: Cross, encoder: Encoder, codes: Codes) -> Cross:
    left, right = (encoder.fields[field.feature.name] for field in (cross.left, cross.right))
    kept = ~their_pairs(left, right, cross.keys, str(encoder.spec.user_id), codes)
    return Cross(left, right, cross.keys[kept], cross.weights[kept])


def _logits(version: Version, graphs: Graphs, codes: Array) -> Array:
    field = version.encoder.fields[str(version.encoder.spec.user_id)]
    return graphs.logits(with_user_codes(version.encoder, field, codes))


def _require_same_scores(
    version: Version, before: dict[str, Graphs], after: dict[str, Graphs], codes: Codes
) -> None:
    size = version.encoder.fields[str(version.encoder.spec.user_id)].codec.size
    spread = np.linspace(0, size - 1, _CHECKED_USERS).astype(np.int32)
    others = np.setdiff1d([UNKNOWN, *spread], codes)
    for name, graphs in before.items():
        old, new = _logits(version, graphs, others), _logits(version, after[name], others)
        if not np.allclose(old, new, 0, _TOLERANCE, equal_nan=True):
            raise RepositoryError(
                f"erasing users from version {version.number} would change other users' scores; "
                "train or import a new version"
            )


def _edit_report(path: Path, user_id: str) -> None:
    """Its only raw values are in the list of the strongest crosses."""
    if path.exists():
        name, page = f" {html.escape(user_id)} ", path.read_text("utf-8")
        path.write_text(_CROSS_ROW.sub(lambda row: "" if name in row[0] else row[0], page), "utf-8")


def _manifest(original: int, copy: Version, graphs: dict[str, Graphs]) -> Manifest:
    manifest, assembler = copy.manifest, Assembler(copy)
    references = tuple(_anonymous(reference, copy) for reference in manifest.references)
    for reference in references:
        rows = assembler.assemble(Query.of(reference.context, reference.candidates)).rows
        crossed = cross_logits(copy.crosses, rows)
        reference.logits.update({n: (x.logits(rows) + crossed).tolist() for n, x in graphs.items()})
    if verdict := manifest.verdict:
        # The notes quote values of the log.
        comparison = verdict.comparison and msgspec.structs.replace(verdict.comparison, notes=())
        verdict = msgspec.structs.replace(verdict, comparison=comparison)
    copy_of = manifest.copy_of or original or None  # A draft has no number, and is no copy.
    return msgspec.structs.replace(
        manifest, references=references, verdict=verdict, copy_of=copy_of
    )


def _anonymous(reference: Reference, copy: Version) -> Reference:
    """A reference's features are from a row of the log, and nothing says whose row that was."""
    spec, users = copy.encoder.spec, copy.tables[Side.USER].ids
    kept = {spec.time, "id", *(feature.name for feature in spec.on(Side.ITEM))}
    context = {name: value for name, value in reference.context.items() if name in kept}
    user = reference.context.get(str(spec.user_id))
    if user is not None and users.code(user, id_token) >= FIRST_KNOWN:
        context[str(spec.user_id)] = user
    candidates = [
        {name: value for name, value in sent.items() if name in kept}
        if isinstance(sent, dict)
        else sent
        for sent in reference.candidates
    ]
    return Reference(context, candidates, {})
