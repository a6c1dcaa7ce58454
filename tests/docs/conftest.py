"""The files that each page expects its reader to have."""

import shutil

import numpy as np
import polars as pl
import pytest

from tests.support import journal
from widerank_export.dataset.synthetic import app_store_log

GENRES = ["Action", "Children's", "Comedy", "Documentary", "Drama", "Sci-Fi", "War", "Western"]
WORDS = ["Café", "Night,", "of", "Return", "the", "Last", "Blue", "Garden", "Winter", "Train"]
NEW_YEAR_2001 = 978_307_200


def write_movielens(folder, users=120, films=60, ratings=2500):
    """Made-up ratings, in the format of MovieLens 1M's own files."""
    draw = np.random.default_rng(0)

    def write(name, *columns):
        lines = ("::".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))
        (folder / name).write_text("".join(lines), "latin-1")

    folder.mkdir()
    write(
        "users.dat",
        range(1, users + 1),
        draw.choice(["F", "M"], users),
        draw.choice([1, 18, 25, 35, 45, 50, 56], users),
        draw.integers(21, size=users),
        [*draw.choice(["02460", "48067", "55117", "70072"], users - 1), "98107-2117"],
    )
    write(
        "movies.dat",
        range(1, films + 1),
        [" ".join(draw.choice(WORDS, 4)) + " (1995)" for _ in range(films)],
        ["|".join(draw.choice(GENRES, 1 + film % 3, replace=False)) for film in range(films)],
    )
    # The last tenth of the users and of the films arrive after 2000, but for one rating.
    time = NEW_YEAR_2001 + draw.integers(-10_000_000, 10_000_000, ratings)
    there = np.where(time < NEW_YEAR_2001, 0.9, 1)
    user, film = (draw.integers((count * there).astype(int)) for count in (users, films))
    user[time.argmin()], film[time.argmin()] = users - 1, films - 1
    stars = draw.normal(3.5, 1.2, films)[film] + draw.normal(0, 0.7, ratings)
    write("ratings.dat", user + 1, film + 1, stars.round().clip(1, 5).astype(int), time)


def write_traffic(folder, visits=2000):
    """A server's old logs, from the store that `models` was trained on."""
    answers, clicks = [], []
    for number, row in enumerate(app_store_log(8000, day=1).tail(visits).to_dicts()):
        time, item, clicked = row.pop("timestamp"), row.pop("item_id"), row.pop("click")
        source = {"features": [name for name in row if name != "user_id"]}
        answers.append(journal.answer(str(number), time, [item], source=source, context=row))
        clicks += [journal.reaction(str(number), time + 1, item)] * clicked
    journal.write(folder, answers, clicks)


@pytest.fixture
def folder(page, models, tmp_path):
    """The tutorial and the README make their own `models`; other pages start with one."""
    if page.path.name == "tutorial.md":
        write_movielens(tmp_path / "ml-1m")
        return tmp_path
    log = app_store_log(1000)
    for name in ("clicks", "log", "today", "test"):
        log.write_csv(tmp_path / f"{name}.csv")
    views = log.rename({"click": "long_view"}).with_row_index("row")
    watched, row = pl.col("long_view"), pl.col("row")
    views = views.with_columns(like=watched * (row % 2), watch_s=watched * 20 + row % 9)
    views.drop("row").write_csv(tmp_path / "views.csv")
    log.select("user_id", "country", "age").unique("user_id").write_csv(tmp_path / "users.csv")
    apps = log.select("item_id", "category", "price").unique("item_id")
    apps.write_csv(tmp_path / "apps.csv")
    apps.write_parquet(tmp_path / "items.parquet")
    if page.path.name != "README.md":
        shutil.copytree(models, tmp_path / "models")
        write_traffic(tmp_path / "logs" / "earlier")
    return tmp_path
