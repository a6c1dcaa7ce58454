from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.support.logs import write_log
from widerank.errors import InputError
from widerank_export.commands.init import app
from widerank_export.dataset.prepare import prepare
from widerank_export.schema.config import load_config

ODD = '[red]a "b".c\n#d'


def init(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


@pytest.fixture
def log(tmp_path):
    draw = np.random.default_rng(0)
    stars = draw.integers(1, 6, 400)
    return write_log(
        tmp_path / "log.csv",
        n=range(400),
        user=draw.integers(20, size=400),
        item_id=draw.choice(["x", "y"], 400),
        position=draw.integers(5, size=400),
        tags=draw.choice(["a;b", "b", "a;c;b", "c;a"], 400),
        stars=stars,
        echo=stars * 2,
        **{ODD: draw.choice(["p", "q"], 400)},
    )


def test_init_writes_a_config_that_gives_the_same_features_from_anywhere(log, tmp_path):
    items = write_log(tmp_path / "items.csv", item_id=["x", "y"], price=[1.5, 2])
    settings = {"label": "stars", "positive": ">=4", "user_id": "user", "position": ""}
    options = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    out = tmp_path / "configs" / "widerank.toml"
    printed = init(log, *options, "--items", items, "--out", out)
    assert "a row number" in printed
    assert "gives the label" in printed
    assert '[red]a "b".c\\n#d' in printed

    config = load_config(out)
    assert config.model == {}
    assert set(config.data.ignore) == {"n", "echo"}
    direct = load_config(**settings, items=items, ignore="echo").data
    again, first = (
        prepare([log], settings, tmp_path).encoder.spec for settings in (config.data, direct)
    )
    assert again.features == first.features
    assert {"tags", "position", "price", ODD} <= {feature.name for feature in again.features}


def test_init_keeps_what_was_said_about_signals(log, tmp_path):
    given, out = tmp_path / "given.toml", tmp_path / "widerank.toml"
    given.write_text('[data]\nforbid_signals = ["hour"]')
    options = ["--label", "stars", "--positive", ">=4", "--no-signals"]
    init(log, *options, "--config", given, "--out", out)
    written = load_config(out).data
    assert (written.signals, written.forbid_signals) == (False, ("hour",))


def test_init_overwrites_neither_edits_nor_its_input(log, tmp_path):
    out = tmp_path / "widerank.toml"
    out.write_text("# mine")
    options = [log, "--label", "stars", "--positive", ">=4"]
    with pytest.raises(InputError, match="--force"):
        init(*options, "--out", out)
    assert out.read_text() == "# mine"
    with pytest.raises(InputError, match="is an input"):
        init(*options, "--out", log, "--force")
    init(*options, "--out", out, "--force")
    assert load_config(out).data.label == "stars"


def test_init_writes_nothing_on_an_error(log, tmp_path):
    with pytest.raises(InputError, match="no column 'click'"):
        init(log, "--label", "click", "--out", tmp_path / "new" / "widerank.toml")
    assert list(tmp_path.iterdir()) == [log]


def test_options_override_the_file(tmp_path):
    text = (
        '[data]\nlabel = "a"\nusers = "u.csv"\nitems = "i.csv"\nignore = ["x"]\n[model]\nseed = 1'
    )
    (tmp_path / "w.toml").write_text("\ufeff" + text)
    data, model = load_config(
        tmp_path / "w.toml", label="b", users=None, items=Path("j.csv"), ignore="y, z"
    )
    assert (data.label, data.users, data.items) == ("b", tmp_path / "u.csv", Path("j.csv"))
    assert data.ignore == ("x", "y", "z")
    assert model == {"seed": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[data]\nmincount = 1", "unknown key 'mincount'; did you mean min_count"),
        ("[feature.a]", "unknown key 'feature'; did you mean features"),
        ("[features.a]\ncolour = 1", r"\[features.a\] has an unknown key 'colour'; it takes"),
        ('[features.a]\nkind = "words"', "choose from category, number, multi"),
        ('[features.a]\nkind = "signal"', "cannot have 'signal' for kind; choose from category"),
        ('[features.a]\nside = "pair"', "cannot have 'pair' for side; choose from user"),
        ("[features]\na = 1", "must be a table"),
        ("[data]\nmin_count = 0", ">= 1 for min_count"),
        ("[data]\nusers = 3", "for users"),
        ("[data", "not valid TOML"),
    ],
)
def test_a_wrong_config_is_refused(tmp_path, text, message):
    (tmp_path / "w.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(tmp_path / "w.toml", label="click")
