import pytest

from widerank.errors import InputError
from widerank_export.training.settings import parse_settings, sized_settings


def test_options_are_read_from_text():
    settings = parse_settings({"hidden": "64, 32", "model": "dcn-v2", "cross_rank": 4})
    assert (settings.hidden, settings.cross_rank) == ((64, 32), 4)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"epoch": 3}, "did you mean epochs"),
        ({"epochs": 0}, "epochs cannot be 0; expected int >= 1"),
        ({"model": "widedeep"}, "choose from wide-deep, dcn"),
        ({"hidden": "64,,x"}, "such as 256,128"),
        ({"hidden": []}, "such as 256,128"),
        ({"precision": "fp16"}, "auto, fp32, int8"),
        ({"negative_rate": 0}, "negative_rate cannot be 0"),
        ({"learning_rate": float("nan")}, "learning_rate cannot be nan"),
        ({"crosses": ["a", "b"]}, "pairs of features"),
        ({"model": "dcn", "stacked": True}, "dcn-v2 only"),
        ({"model": "wide", "pretrain_fm": True}, "no embeddings"),
    ],
)
def test_a_bad_setting_is_named_with_its_remedy(table, message):
    with pytest.raises(InputError, match=message):
        parse_settings(table)


@pytest.mark.parametrize(
    ("features", "table", "dim", "rank"),
    [
        (12, {}, 24, None),
        (64, {}, 8, None),
        (200, {}, 8, 64),
        (20, {"embedding_dim": 32}, 32, 64),
        (200, {"cross_rank": 300}, 8, 300),
        (200, {"cross_rank": None}, 8, None),  # As a warm start inherits a full rank.
        (200, {"model": "dcn"}, 8, None),
    ],
)
def test_many_features_get_short_embeddings_and_a_low_rank(features, table, dim, rank):
    settings = sized_settings(table, features)
    assert (settings.embedding_dim, settings.cross_rank) == (dim, rank)
