"""Two public impression logs, from their published files to a row per impression.

KuaiRand-Pure is by Gao et al. (2022), under CC BY-SA 4.0. EB-NeRD is by Kruse et al. (2024).
`data` is a folder with `ebnerd/behaviors_{train,val}.parquet`, and with
`kuairand/{val,test}.parquet` and `kuairand/user_features_pure.csv`.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import polars as pl

from loadtest import WORK
from loadtest.benchmarks.datasets import Split

_DAY = 86_400
_LONG_VIEW = {"click": "long_view"}
_USER_COLUMNS = ("user_active_degree", "follow_user_num", "fans_user_num", "register_days")


def published() -> Path:
    """Where the benchmarks that take no folder expect `data`."""
    if not (folder := WORK / "data" / "published").is_dir():
        raise SystemExit(
            f"put the folders ebnerd and kuairand in {folder}; see docs/load-testing.md"
        )
    return folder


def news(data: Path) -> pl.DataFrame:
    """EB-NeRD's two weeks, in time order."""
    weeks = []
    for week in ("train", "val"):
        lists = pl.read_parquet(data / "ebnerd" / f"behaviors_{week}.parquet")
        items = lists.rename({"article_ids_inview": "item_id"}).explode("item_id")
        time = pl.col("impression_time").dt
        columns = [
            pl.format(week + "{}", "impression_id").alias("request_id"),
            pl.col("user_id", "item_id"),
            time.epoch("s").alias("timestamp"),
            pl.col("item_id").is_in("article_ids_clicked").cast(pl.Int64).alias("click"),
            pl.format("d{}", "device_type").alias("device"),
            pl.col("is_subscriber").alias("subscriber"),
            time.hour().alias("hour"),
        ]
        weeks.append(items.select(columns))
    return pl.concat(weeks).sort("timestamp", "request_id", maintain_order=True)


def videos(data: Path, outcomes: Mapping[str, str] = _LONG_VIEW) -> pl.DataFrame:
    """KuaiRand in time order. `outcomes` gives the published column for each outcome's name."""
    rows = pl.read_parquet([data / "kuairand" / name for name in ("val.parquet", "test.parquet")])
    return rows.sort("time_ms", maintain_order=True).select(
        pl.col("user_id"),
        *(pl.col(column).alias(name) for name, column in outcomes.items()),
        pl.col("video_id").alias("item_id"),
        (pl.col("time_ms") // 1000).alias("timestamp"),
        pl.format("t{}", "tab").alias("tab"),
        (pl.col("hourmin") // 100).alias("hour"),
        pl.col("author_id"),
        pl.format("g{}", pl.col("tag").str.extract("^([^,]*)")).alias("tag"),
        pl.col("duration_ms").alias("duration"),
    )


def news_split(data: Path) -> Split:
    """Six days train, one validates, and the next week is the test."""
    rows = news(data)
    second_week = rows.filter(pl.col("request_id").str.starts_with("val"))["timestamp"][0]
    return _split("ebnerd", rows, second_week - _DAY, second_week)


def videos_split(
    data: Path, name: str = "kuairand", outcomes: Mapping[str, str] = _LONG_VIEW
) -> Split:
    """70%, 10% and 20% of the rows, by time."""
    rows, users = videos(data, outcomes), WORK / "data" / name / "users.parquet"
    cuts = (rows["timestamp"][int(share * len(rows))] for share in (0.7, 0.8))
    split = _split(name, rows, *cuts, users)
    table = pl.read_csv(data / "kuairand" / "user_features_pure.csv")
    table.select("user_id", *_USER_COLUMNS).write_parquet(users)
    return split


def videos_with_tables(data: Path) -> Split:
    """KuaiRand with all 29 user features that vary, and a table of videos."""
    rows, folder = videos(data), WORK / "data" / "kuairand-tables"
    of_videos = ["author_id", "tag", "duration"]
    cuts = (rows["timestamp"][int(share * len(rows))] for share in (0.9, 0.95))
    split = _split(folder.name, rows.drop(of_videos), *cuts)
    users, items = folder / "users.csv", folder / "items.csv"
    table = pl.read_csv(data / "kuairand" / "user_features_pure.csv").drop("is_lowactive_period")
    # The encrypted features are categories, though they are written as numbers.
    encrypted = [name for name in table.columns if name.startswith("onehot")]
    table.with_columns(
        pl.format("c{}", pl.col(name).cast(pl.Int64).fill_null(-1)).alias(name)
        for name in encrypted
    ).write_csv(users)
    rows.unique("item_id", keep="last").select("item_id", *of_videos).sort("item_id").write_csv(
        items
    )
    return replace(split, users=users, items=items)


def _split(
    name: str, rows: pl.DataFrame, valid_from: int, test_from: int, users: Path | None = None
) -> Split:
    folder, time = WORK / "data" / name, pl.col("timestamp")
    folder.mkdir(parents=True, exist_ok=True)
    train, test, valid = (folder / f"{part}.parquet" for part in ("train", "test", "valid"))
    rows.filter(time < valid_from).write_parquet(train)
    rows.filter(time >= valid_from, time < test_from).write_parquet(valid)
    rows.filter(time >= test_from).write_parquet(test)
    return Split(name, train, test, valid, users)
