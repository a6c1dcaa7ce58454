import pytest

from widerank.errors import InputError
from widerank_export.training.settings import parse_settings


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
