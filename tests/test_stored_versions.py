"""Every release must open what earlier ones stored, and score it the same."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from widerank import Ranker
from widerank.repository.manifest import FORMAT

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("int8", 5e-3)])
def test_a_stored_version_scores_as_it_did(tmp_path, number, precision, tolerance):
    models = shutil.copytree(STORED / f"format-{number}", tmp_path / "models")
    ranker = Ranker.load(models, exact=precision == "fp32")

    assert ranker.engine.model.precision == precision
    for reference in ranker.engine.version.manifest.references:
        ranking = ranker.rank(reference.context, reference.candidates)
        ids = [each["id"] if isinstance(each, dict) else each for each in reference.candidates]
        stored = 1 / (1 + np.exp(-np.array(reference.logits[precision])))
        expected = pytest.approx(dict(zip(ids, stored, strict=True)), abs=tolerance)
        assert {item.id: item.score for item in ranking.items} == expected
