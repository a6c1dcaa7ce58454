"""Each model against its paper's formula, worked out row by row in numpy."""

from itertools import combinations

import numpy as np
import pytest
import torch

from widerank.features.contract import blank
from widerank.features.encoder import Encoder
from widerank.features.spec import FIRST_KNOWN, MISSING, Feature, Kind, Side, Spec
from widerank.features.vocabulary import Vocabulary
from widerank_export.models.deep import Dropout
from widerank_export.models.embeddings import Embeddings
from widerank_export.models.family import build_network
from widerank_export.models.settings import Architecture, ModelName

FEATURES = (
    Feature("user_id", Kind.CATEGORY, Side.USER),
    Feature("history", Kind.MULTI, Side.USER, width=3),
    Feature("age", Kind.NUMBER, Side.USER, edges=(20, 30, 40)),
    Feature("device", Kind.CATEGORY, Side.IMPRESSION),
    Feature("price", Kind.NUMBER, Side.ITEM, edges=(1,)),
    Feature("item_id", Kind.CATEGORY, Side.ITEM),
)
SHAPES = {name.value: {"model": name} for name in ModelName} | {
    "dcn, one layer": {"model": ModelName.DCN, "cross_layers": 1},
    "dcn-v2, one layer": {"model": ModelName.DCN_V2, "cross_layers": 1},
    "dcn-v2, low rank": {"model": ModelName.DCN_V2, "cross_rank": 2},
    "dcn-v2, stacked": {"model": ModelName.DCN_V2, "stacked": True},
    "dcn-v2, stacked, low rank": {"model": ModelName.DCN_V2, "stacked": True, "cross_rank": 2},
}


def encoder_of(features):
    names = [feature.name for feature in features if feature.kind is not Kind.NUMBER]
    return Encoder(Spec(features, "click"), {name: Vocabulary.of("abcd") for name in names})


def sample(encoder):
    columns = {
        "user_id": ["a", "d", "new", None, "b"],
        "history": ["a|b|c", "d", "", "new|a", None],
        "age": [10, 25, 99, None, 30],
        "device": ["b", None, "c", "new", "a"],
        "price": [0, 5, None, 1, 0.5],
        "item_id": ["c", "new", "a", "d", None],
    }
    rows = encoder.rows(blank(encoder.inputs, 5))
    for name, field in encoder.fields.items():
        field.write_column(rows[field.input], columns[name])
    return rows


def randomised(network):
    torch.manual_seed(0)
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(*((0.5, 2) if name.endswith("running_var") else (-0.5, 0.5)))
    return network.eval()


class Paper:
    """One row's arithmetic, from a network's weights alone."""

    def __init__(self, network, encoder, rows, row):
        self.w = {name: tensor.double().numpy() for name, tensor in network.state_dict().items()}
        self.encoder = encoder
        self.codes = {name: field.of(rows)[row] for name, field in encoder.fields.items()}

    def table_rows(self, part):
        for side in Side:
            start = 0
            for feature in self.encoder.spec.on(side):
                codes = [code for code in self.codes[feature.name] if code != MISSING] or [MISSING]
                yield feature, self.w[f"{part}.tables.{side}.weight".lstrip(".")][start:][codes]
                start += self.encoder.fields[feature.name].codec.size

    def vectors(self, part="embeddings"):
        vectors = []
        for feature, rows in self.table_rows(part):
            vector, code = rows.mean(0), self.codes[feature.name][0]
            if feature.kind is Kind.NUMBER and code != MISSING:
                value = (code - FIRST_KNOWN) / len(feature.edges)
                linear, *waves = self.w[f"{part}.curves.{feature.side}.weight"][0]
                vector += (2 * value - 1) * linear
                vector += sum(np.sin(np.pi * k * value) / k * w for k, w in enumerate(waves, 1))
            vectors.append(vector)
        return vectors

    def wide(self, part="wide"):
        return sum(rows.sum() for _, rows in self.table_rows(part))

    def fm(self, part):
        return sum(a @ b for a, b in combinations(self.vectors(part), 2))

    def deep(self, x):
        for linear, norm in ((0, 1), (4, 5)):
            mean, variance, scale, shift = (
                self.w[f"deep.layers.{norm}.{name}"]
                for name in ("running_mean", "running_var", "weight", "bias")
            )
            x = self.w[f"deep.layers.{linear}.weight"] @ x
            x = np.maximum((x - mean) / np.sqrt(variance + 1e-5) * scale + shift, 0)
        return self.w["deep.head.weight"][0] @ x

    def dcn(self, x0):
        *weights, head = self.w["cross.weight"].T
        x = x0
        for w, b in zip(weights, self.w["cross.bias"].T, strict=True):
            x = x0 * (x @ w) + b + x
        return head @ x

    def dcn_v2(self, x0, layers):
        x = x0
        for layer in layers:
            matrix = self.w[f"{layer}.factors.0"]
            if f"{layer}.factors.1" in self.w:
                matrix = matrix @ self.w[f"{layer}.factors.1"]
            x = x0 * (matrix @ x + self.w[f"{layer}.bias"]) + x
        return x

    def logit(self, shape):
        if shape.model == "wide":
            return self.wide(part="")
        x0, depth = np.concatenate(self.vectors()), shape.cross_layers
        match shape.model:
            case "deep":
                return self.deep(x0)
            case "wide-deep":
                return self.wide() + self.deep(x0)
            case "wide-fm-deep":
                return self.wide() + self.fm("factors") + self.deep(x0)
            case "deepfm":
                return self.wide() + self.fm("embeddings") + self.deep(x0)
            case "dcn":
                return self.dcn(x0) + self.deep(x0)
        if shape.stacked:
            return self.deep(self.dcn_v2(x0, [f"cross.layers.{i}" for i in range(depth)]))
        layers = [*(f"cross.stack.layers.{i}" for i in range(depth - 1)), "cross.last"]
        return self.w["cross.head"] @ self.dcn_v2(x0, layers) + self.deep(x0)


@pytest.mark.parametrize("features", [FEATURES, FEATURES[3:4], FEATURES[:3]], ids=len)
@pytest.mark.parametrize("name", SHAPES)
def test_a_model_matches_its_formula(name, features):
    encoder = encoder_of(features)
    shape = Architecture(**{"embedding_dim": 3, "hidden": (8, 4), "cross_layers": 3} | SHAPES[name])
    network, rows = randomised(build_network(encoder, shape)), sample(encoder)
    expected = [Paper(network, encoder, rows, row).logit(shape) for row in range(5)]
    with torch.no_grad():
        logits = network(*map(torch.from_numpy, rows))
        alone = network(*map(torch.from_numpy, rows.take(slice(1))))
    np.testing.assert_allclose(logits, expected, atol=1e-5)
    assert alone.shape == (1,)
    np.testing.assert_allclose(alone, expected[:1], atol=1e-5)


def test_a_table_has_gradients_only_for_the_rows_that_were_read():
    encoder = encoder_of(FEATURES[1:2])
    embeddings = Embeddings(encoder, 2)
    embeddings.side(Side.USER, torch.tensor([[2, 4, 0]], dtype=torch.int32)).sum().backward()
    gradient = embeddings.tables["user"].weight.grad.coalesce()
    assert gradient.indices().tolist() == [[2, 4]]
    assert gradient.values().tolist() == [[0.5, 0.5], [0.5, 0.5]]


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    kept = Dropout(0.25)(torch.ones(999, 101))
    assert (kept == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert kept.mean() == pytest.approx(1, abs=0.01)
