"""A synthetic app-store log, shaped like the one in the Wide & Deep paper. Nobody in it is real.

Part of a click is smooth, for a deep part to generalise: taste follows hidden user and app
vectors, and the hour at which people pay for apps moves with their age, which no pair of features
shows. Part is arbitrary, for a wide part to memorise: each popular app has a few companions that
its owners click (`installed` × `item_id`), and some categories suit some devices.
"""

import numpy as np
import polars as pl

from widerank_export.formats.durations import DAY

LABEL = "click"
DEFAULT_ROWS = 150_000

_CATEGORIES = np.array(
    ["games", "music", "news", "photo", "social", "sport", "tools", "travel", "video", "weather"]
)
_DEVICES = np.array(["phone", "tablet", "tv", "watch"])
_COUNTRIES = np.array(["BR", "DE", "FR", "GB", "IN", "JP", "NG", "US"])
_PRICES = np.array([0, 0, 0, 0, 0.99, 0.99, 1.99, 2.99, 4.99, 9.99])
_FIRST_DAY = 1_735_689_600
_TASTES = 4
_MOST_INSTALLED = 6
_COMPANIONS = 4
_TREND_HOURS = 6


def app_store_log(
    rows: int = DEFAULT_ROWS,
    seed: int = 0,
    *,
    day: int = 0,
    drift: float = 0.0,
    trends: float = 0.0,
) -> pl.DataFrame:
    """One day's impressions, in time order. The same arguments give the same log.

    `rows` and `seed` fix the store: its users, apps and rules. `day` draws other impressions from
    it. With `drift`, such as 0.1, tastes turn by that many radians a day, and that share of the
    users and of the less popular apps is replaced by new ones each day. With `trends`, such as 0.1,
    that share of the apps is in fashion at any time, each for a few hours. Only recent clicks
    show which.
    """
    store = np.random.default_rng([seed, rows])
    users, apps = max(20, rows // 25), int(np.clip(rows // 250, 40, 5000))
    popular = apps // 5

    def vectors(count: int) -> np.ndarray:
        first, second = store.normal(size=(2, count, _TASTES))
        turned: np.ndarray = first * np.cos(day * drift) + second * np.sin(day * drift)
        return turned

    category = store.integers(len(_CATEGORIES), size=apps)
    price = store.choice(_PRICES, apps)
    country = store.integers(len(_COUNTRIES), size=users)
    age = store.integers(16, 70, users)
    app_taste = 0.8 * vectors(len(_CATEGORIES))[category] + 0.6 * vectors(apps)
    user_taste = 0.7 * vectors(len(_COUNTRIES))[country] + 0.4 * vectors(users)
    user_taste += np.sin(age[:, None] / 12 + store.uniform(0, 2 * np.pi, _TASTES))
    quality = store.normal(0, 0.4, apps) - 0.3 * np.log1p(price)
    leaning = 0.3 * user_taste @ app_taste[:popular].T + store.gumbel(size=(users, popular))
    installed = np.argsort(-leaning)[:, :_MOST_INSTALLED]
    owned = store.integers(1, _MOST_INSTALLED + 1, users)
    companions = store.integers(apps, size=(popular, _COMPANIONS))
    suits = store.choice([-1.0, 0, 0, 1.0], (len(_DEVICES), len(_CATEGORIES)))

    # An id is replaced every 1/drift days, each at its own phase.
    user_ids = np.arange(users) + users * (store.random(users) + day * drift).astype(int)
    app_ids = np.arange(apps) + apps * (store.random(apps) + day * drift).astype(int)
    app_ids[:popular] = np.arange(popular)

    draw = np.random.default_rng([seed, rows, day + 1])
    user, app = draw.integers(users, size=rows), draw.integers(apps, size=rows)
    # Recall often offers a companion of an installed app, as a real one would.
    offered = companions[
        installed[user, draw.integers(owned[user])], draw.integers(_COMPANIONS, size=rows)
    ]
    app = np.where(draw.random(rows) < 0.2, offered, app)
    device = draw.choice(len(_DEVICES), rows, p=[0.5, 0.25, 0.15, 0.1])
    second = np.sort(draw.integers(DAY, size=rows))
    paired = (companions[installed[user]] == app[:, None, None]).any(2)
    paired &= np.arange(_MOST_INSTALLED) < owned[user, None]
    daytime = np.sin(2 * np.pi * second / DAY)
    dearness = np.log1p(price) - np.log1p(price).mean()
    fashion = np.random.default_rng([seed, rows, day + 1, 1])
    spell = (second // 3600 + fashion.integers(_TREND_HOURS, size=apps)[app]) // _TREND_HOURS
    trending = fashion.random((apps, 24 // _TREND_HOURS + 1)) < trends
    logit = (
        quality[app]
        + 0.6 * (user_taste[user] * app_taste[app]).sum(1)
        + 2.5 * trending[app, spell]
        + 2.2 * paired.any(1)
        + suits[device, category[app]]
        + daytime * (0.2 + dearness[app] * (age[user] - 42.5) / 14)
        - 2.0
    )

    lists = [
        "|".join(f"app{index}" for index in row[:count])
        for row, count in zip(installed.tolist(), owned.tolist(), strict=True)
    ]
    return pl.DataFrame(
        {
            "user_id": pl.Series([f"u{number}" for number in user_ids]).gather(user),
            "country": pl.Series(_COUNTRIES).gather(country[user]),
            "age": age[user],
            "installed": pl.Series(lists).gather(user),
            "item_id": pl.Series([f"app{number}" for number in app_ids]).gather(app),
            "category": pl.Series(_CATEGORIES).gather(category[app]),
            "price": price[app],
            "device": pl.Series(_DEVICES).gather(device),
            "hour": second // 3600,
            "timestamp": _FIRST_DAY + day * DAY + second,
            LABEL: (draw.logistic(size=rows) < logit).astype(np.int8),
        }
    )
