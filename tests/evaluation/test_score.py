import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from tests.support.logs import read_texts
from widerank.errors import InputError
from widerank_export.commands.score import app
from widerank_export.evaluation import logits
from widerank_export.formats import files


@pytest.fixture
def score(models):
    def run(*arguments):
        CliRunner().invoke(app, list(map(str, [models, *arguments])), catch_exceptions=False)

    return run


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.parquet", "a.jsonl", "a.jsonl.gz"])
def test_rows_keep_their_order_and_get_the_served_score(
    score, impressions, served, tmp_path, monkeypatch, name
):
    monkeypatch.setattr(files, "BATCH_ROWS", 50)
    impressions[:70].write_csv(tmp_path / "first.csv")
    impressions[70:, ::-1].write_parquet(tmp_path / "second.parquet")
    score(tmp_path / "first.csv", tmp_path / "second.parquet", "--out", tmp_path / name)
    written = read_texts(tmp_path / name, ["score"])
    assert list(written) == [*impressions.columns, "score"]
    np.testing.assert_allclose(np.array(written.pop("score"), float), served, atol=1e-3)
    assert written == impressions.cast(pl.String).to_dict(as_series=False)


def test_scoring_on_several_cores_changes_no_score(score, impressions, tmp_path, monkeypatch):
    impressions.sample(1500, with_replacement=True, seed=0).write_parquet(tmp_path / "a.parquet")
    score(tmp_path / "a.parquet", "--out", tmp_path / "whole.csv")
    monkeypatch.setattr(logits, "_CHUNKS_IN_A_PIECE", 1)
    monkeypatch.setattr(logits, "usable_cores", lambda: 3)
    score(tmp_path / "a.parquet", "--out", tmp_path / "pieces.csv")
    assert (tmp_path / "pieces.csv").read_text() == (tmp_path / "whole.csv").read_text()


def test_cells_and_types_stay_as_they_were(score, tmp_path):
    (tmp_path / "a.csv").write_text("User ID,item_id,price,note\n007,app1,1.50, =x \n")
    score(tmp_path / "a.csv", "--out", tmp_path / "b.csv")
    assert (
        (tmp_path / "b.csv")
        .read_text()
        .startswith("User ID,item_id,price,note,score\n007,app1,1.50,' =x ,0.")
    )
    row = {"user_id": 10**30, "item_id": "app1", "installed": ["app0"], "more": {"a": None}}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    score(tmp_path / "a.jsonl", "--out", tmp_path / "b.jsonl")
    assert json.loads((tmp_path / "b.jsonl").read_text()).items() > row.items()
    frame = pl.DataFrame({"user_id": [7], "item_id": ["app1"], "installed": [["app0"]]})
    frame.write_parquet(tmp_path / "a.parquet")
    score(tmp_path / "a.parquet", "--out", tmp_path / "b.parquet")
    assert pl.read_parquet(tmp_path / "b.parquet").drop("score").equals(frame)


def test_a_column_wins_over_the_table_even_where_it_is_empty(score, ranker, tmp_path):
    (tmp_path / "a.csv").write_text("user_id,item_id,category\nu1,app1,news\nu1,app1,\n")
    score(tmp_path / "a.csv", "--out", tmp_path / "b.csv")
    candidates = [{"id": "app1", "category": "news"}, {"id": "app1", "category": None}, "app1"]
    *given, stored = (ranker.rank({"user_id": "u1"}, [item]).items[0].score for item in candidates)
    np.testing.assert_allclose(pl.read_csv(tmp_path / "b.csv")["score"], given, atol=1e-4)
    assert abs(given[1] - stored) > 1e-4


def test_neither_the_input_nor_its_scores_are_overwritten(score, tmp_path):
    text = "user_id,item_id,Score\nu1,app1,0.5\n"
    (tmp_path / "a.csv").write_text(text)
    (tmp_path / "link.csv").symlink_to(tmp_path / "a.csv")
    with pytest.raises(InputError, match="is an input"):
        score(tmp_path / "a.csv", "--out", tmp_path / "link.csv", "--column", "new")
    with pytest.raises(InputError, match=r"already has a column 'score'.* --column"):
        score(tmp_path / "a.csv", "--out", tmp_path / "b.csv")
    score(tmp_path / "a.csv", "--out", tmp_path / "b.csv", "--column", "new")
    assert pl.read_csv(tmp_path / "b.csv").columns[-2:] == ["Score", "new"]
    assert (tmp_path / "a.csv").read_text() == text


@pytest.mark.parametrize("out", ["b.csv", "b.parquet"])
def test_a_late_error_leaves_the_old_output_and_nothing_else(score, tmp_path, monkeypatch, out):
    monkeypatch.setattr(files, "BATCH_ROWS", 2)
    (tmp_path / "a.csv").write_text("user_id,item_id,hour\n" + "u1,app1,3\n" * 4 + "u1,app1,noon\n")
    (tmp_path / out).write_text("old")
    with pytest.raises(InputError, match="column 'hour', row 5: expected a number, not 'noon'"):
        score(tmp_path / "a.csv", "--out", tmp_path / out)
    assert (tmp_path / out).read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("name", ["b.csv", "b.parquet", "b.jsonl"])
def test_a_row_per_list_gets_a_list_of_scores(score, ranker, tmp_path, name):
    shown = [["app3", "app1", "app2"], [], ["app4"]]
    pl.DataFrame({"user_id": ["u1", "u2", "u3"], "item_id": shown}).write_parquet(tmp_path / "a.pq")
    score(tmp_path / "a.pq", "--out", tmp_path / name)
    written = read_texts(tmp_path / name, ["score"])
    for user, items, text in zip(written["user_id"], shown, written["score"], strict=True):
        scores = {item.id: item.score for item in ranker.rank({"user_id": user}, items).items}
        assert json.loads(text) == pytest.approx([scores[item] for item in items], abs=1e-3)


def test_respelt_ids_stop_it_and_nothing_is_written(score, impressions, tmp_path):
    impressions.with_columns(pl.col("item_id").str.to_uppercase()).write_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match=r"'APP\d' where version 1 has 'app\d'"):
        score(tmp_path / "a.csv", "--out", tmp_path / "b.csv")
    assert not (tmp_path / "b.csv").exists()
