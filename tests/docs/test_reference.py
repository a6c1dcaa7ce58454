"""The manual lists exactly the real settings, with their real defaults, and only real names."""

import json
import re
from contextlib import suppress

import msgspec
import pytest
import typer

from tests.support.manual import ROOT, Page
from widerank.commands import serve
from widerank.serving.settings import Settings
from widerank_export.commands import train
from widerank_export.schema.config import DataConfig, FeatureConfig
from widerank_export.training.settings import Settings as ModelSettings

CONFIGURATION = Page(ROOT / "docs" / "configuration.md")
REQUIRED = "required"


def documented(cell):
    """A default in backticks is a value. One in words is None in the code."""
    if not (value := re.fullmatch("`([^`]+)`", cell)):
        return REQUIRED if cell == REQUIRED else None
    with suppress(ValueError):
        return json.loads(value[1])
    return value[1]


def real(default, required):
    value = REQUIRED if required else json.loads(msgspec.json.encode(default))
    return None if value in ("", []) else value


def parameters(module):
    return {each.name: each for each in typer.main.get_command(module.app).params}


def test_the_servers_settings():
    defaults = {
        name: real(field.default, field.is_required())
        for name, field in Settings.model_fields.items()
    }
    options = parameters(serve)
    names = {name: [*each.opts, *each.secondary_opts] for name, each in options.items()}
    names |= {"models": ["MODELS"], "api_key": ["WIDERANK_API_KEY"]}

    rows = CONFIGURATION.table("the-server")

    assert names.keys() == defaults.keys()
    assert {row["Setting"].replace("`", ""): documented(row["Default"]) for row in rows} == {
        ", ".join(names[name]): default for name, default in defaults.items()
    }
    for name, option in options.items():
        if defaults[name] not in (None, REQUIRED):
            spelt = "on" if defaults[name] is True else defaults[name]
            assert re.search(rf"Default: {spelt}[.,]", option.help), name


@pytest.mark.parametrize(
    ("anchor", "table"),
    [("data", DataConfig), ("featuresname", FeatureConfig), ("model", ModelSettings)],
)
def test_the_configs_keys(anchor, table):
    fields = [field for field in msgspec.structs.fields(table) if field.name != "features"]
    defaults = {field.name: real(field.default, field.required) for field in fields}
    if "embedding_dim" in defaults:
        defaults["embedding_dim"] = None  # Training chooses it from the number of features.

    rows = {row["Key"].strip("`"): row for row in CONFIGURATION.table(anchor)}

    assert {key: documented(row["Default"]) for key, row in rows.items()} == defaults
    options = {name: f"`{each.opts[0]}`" for name, each in parameters(train).items()}
    for key, row in rows.items():
        assert "Option" not in row or row["Option"] == options.get(key, ""), key
