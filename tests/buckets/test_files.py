import gzip
import json
import shlex
import stat
import zipfile

import polars as pl
import pytest
from typer.testing import CliRunner

from tests.conftest import STORED
from tests.support.onnx_text import write_model
from tests.support.redis_servers import Deployment
from widerank import Ranker
from widerank.cli import app
from widerank.errors import InputError
from widerank.paths import location
from widerank.scratch import process_scratch
from widerank_export.formats.listing import files_of
from widerank_export.formats.reading import Reading
from widerank_export.formats.sources import open_sources
from widerank_export.schema.config import load_config

ROWS = "user_id,item_id,device,click\n" + "".join(
    f"u{n % 50},app{n % 40},phone,{int(n % 3 == 0)}\n" for n in range(300)
)
NAMES = [
    "dt=2026-01-01/part-10.csv",
    "dt=2026-01-01/part-2.csv",
    "dt=2026-01-01/_SUCCESS",
    "dt=2026-01-02/hour=01%3A00/a b+é.csv",
    "dt=2026-01-02/_temporary/part-0.csv",
    "top.csv",
    "top[1].csv",
]


def run(line):
    return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False).output


def write(folder, names, text=ROWS):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def rows_of(path):
    sources, _ = open_sources([path], ["click"], Reading())
    return sum(batch.length for source in sources for batch in source.batches())


def test_a_url_stands_for_the_files_that_the_same_path_would(upload, tmp_path):
    lake = write(tmp_path / "lake", NAMES)
    stored = location(upload(lake, "lake"))
    upload(lake, "lake-2")
    patterns = ["", "top.csv", "top[1].csv", "*.csv", "dt=*", "dt=*/*.csv", "**", "**/part-?.csv"]
    for pattern in [*patterns, "dt=2026-01-02", "*/**", "dt=2026-01-0[1]/"]:
        expected = [file.relative_to(lake).parts for file in files_of(lake / pattern)]
        assert [file.relative_to(stored).parts for file in files_of(stored / pattern)] == expected
    assert rows_of(stored / "dt=2026-01-02") == 300
    with pytest.raises(InputError, match=f"{stored}/nothing has no files"):
        files_of(stored / "nothing")


def test_the_empty_objects_that_stand_for_folders_are_not_files(bucket, monkeypatch):
    class Store:
        def list(self, prefix):
            return self

        def collect(self):
            names = {"": 0, "/dt=1": 0, "/dt=1/a.csv": 5, "/dt=1/empty.csv": 0}
            prefix = bucket.root.name
            return [{"path": prefix + n, "size": s, "last_modified": 0} for n, s in names.items()]

    # SeaweedFS does not list them, and Amazon S3 does.
    monkeypatch.setattr(bucket, "_store", Store())
    assert [listed.name for listed in bucket.objects()] == ["dt=1/a.csv", "dt=1/empty.csv"]


def test_a_delta_table_and_a_file_given_twice_are_refused(upload, tmp_path):
    stored = location(upload(write(tmp_path, ["t/a.csv", "t/_delta_log/0.json", "b.csv"]), "lake"))
    with pytest.raises(InputError, match=f"{stored}/t is a Delta table"):
        files_of(stored)
    with pytest.raises(InputError, match=f"{stored}/b.csv is given twice"):
        open_sources([stored / "b.csv", stored / "*.csv"], [], Reading())


def test_every_format_is_read_and_its_copy_goes_with_its_source(upload, tmp_path):
    frame = pl.read_csv(ROWS.encode())
    frame.write_parquet(tmp_path / "a.parquet")
    frame.write_ndjson(tmp_path / "b.jsonl")
    (tmp_path / "c.csv.gz").write_bytes(gzip.compress(ROWS.encode()))
    with zipfile.ZipFile(tmp_path / "d.zip", "w") as archive:
        archive.writestr("d.csv", ROWS)
    stored, before = location(upload(tmp_path, "lake")), set(process_scratch().iterdir())
    assert rows_of(stored) == 1200
    assert set(process_scratch().iterdir()) <= before


def test_a_bad_file_is_named_by_its_url(upload, tmp_path):
    stored = upload(write(tmp_path, ["a.parquet"]), "lake")
    with pytest.raises(InputError, match=f"cannot read {stored}/a.parquet"):
        rows_of(location(stored))


def test_scores_from_and_to_a_bucket_are_those_from_files(upload, stored, models, bucket, tmp_path):
    log = write(tmp_path / "lake", ["a.csv"]) / "a.csv"
    lake = upload(log.parent, "lake")
    run(f"score {models} {log} --out {tmp_path}/local.csv")
    assert f"to {lake}.csv.gz," in run(f"score {stored} {lake} --out {lake}.csv.gz")
    expected = (tmp_path / "local.csv").read_bytes()
    assert gzip.decompress(bucket.read("lake.csv.gz").content) == expected
    run(f"score {stored} {lake} --out {tmp_path}/private.csv")
    assert stat.S_IMODE((tmp_path / "private.csv").stat().st_mode) == 0o600
    with pytest.raises(InputError, match="would be overwritten"):
        run(f"score {stored} {lake} --out {lake}/a.csv")
    options = "--label click --json"
    printed = [
        run(f"evaluate {place} {options}") for place in (f"{stored} {lake}", f"{models} {log}")
    ]
    assert printed[0].splitlines()[-1] == printed[1].splitlines()[-1]


def test_a_plain_graph_is_exported_with_its_description(stored, url, bucket):
    printed = run(f"export {stored} --plain {url}/out/plain.onnx")
    assert printed == f"Wrote {url}/out/plain.onnx and {url}/out/plain.features.json\n"
    assert json.loads(bucket.read("out/plain.features.json").content)
    assert len(bucket.objects("out")) == 2


def test_a_dataset_is_joined_from_logs_in_a_bucket(upload, url, bucket, tmp_path):
    logs = STORED / "logs-format-1"
    run(f"dataset {logs} --window 1s --until now --out {tmp_path}/rows.csv")
    run(f"dataset {upload(logs, 'logs')} --window 1s --until now --out {url}/rows.csv")
    assert bucket.read("rows.csv").content == (tmp_path / "rows.csv").read_bytes()


def test_a_config_may_be_in_a_bucket_and_name_tables_there(upload, url, bucket, tmp_path):
    write(tmp_path, ["log.csv"])
    write(tmp_path, ["items.csv"], "item_id,price\n" + "".join(f"app{n},{n}\n" for n in range(40)))
    lake = upload(tmp_path, "lake")
    line = f"init {lake}/log.csv --label click --items {lake}/items.csv --out {url}/c/w.toml"
    assert f"widerank train {lake}/log.csv --config {url}/c/w.toml" in run(line)
    assert str(load_config(location(f"{url}/c/w.toml")).data.items) == f"{lake}/items.csv"
    edited = b'[data]\nlabel = "click"\nitems = "../lake/items.csv"'
    bucket.swap("c/w.toml", bucket.read("c/w.toml"), edited)
    assert str(load_config(location(f"{url}/c/w.toml")).data.items) == f"{lake}/items.csv"
    with pytest.raises(InputError, match="may hold edits"):
        run(line)


def test_partitions_that_are_too_old_are_not_downloaded(upload, relay, tmp_path, monkeypatch):
    lake = upload(write(tmp_path, [f"dt=2026-01-0{day}/a.csv" for day in range(1, 10)]), "lake")
    monkeypatch.setenv("AWS_ENDPOINT_URL", relay.url)
    run(f"init {lake} --label click --since 3d --out {tmp_path}/w.toml")
    fetched = [line for line in relay.requests if line.startswith("GET") and "a.csv" in line]
    assert len(fetched) == len(set(fetched))
    assert not any("01-01" in line or "01-02" in line for line in fetched)
    assert any("01-09" in line for line in fetched)


def test_a_model_is_imported_with_a_sample_and_a_repository_in_a_bucket(upload, url, tmp_path):
    rows = "bid,hour\n" + "".join(f"{n / 8},{n % 24}\n" for n in range(300))
    lake = upload(write(tmp_path / "lake", ["a.csv"], rows), "lake")
    graph = "(float[N] bid, float[N] hour) => (float[N] y) { x = Sub(bid, hour) y = Sigmoid(x) }"
    model = write_model(tmp_path / "model.onnx", graph)
    assert "Version 1 is live" in run(f"import {model} {lake} --out {url}/models")
    ranked = Ranker.load(f"{url}/models").rank({}, [{"id": "a", "bid": 3, "hour": 3}])
    assert ranked.items[0].score == pytest.approx(0.5)


def test_live_features_are_loaded_from_a_bucket(upload, stored, tmp_path):
    write(tmp_path / "lake", ["items.csv"], "item_id,price\napp1,3\napp2,4\n")
    lake, redis = upload(tmp_path / "lake", "lake"), Deployment(tmp_path / "redis")
    try:
        line = f"features load --redis-url {redis.url} --items {lake}/items.csv --models {stored}"
        assert "Stored 2 items" in run(line)
    finally:
        redis.kill()
