import itertools

import httpx

from tests.support.server import wait_for
from widerank.features.drift import FEWEST_ROWS
from widerank_export.dataset.synthetic import app_store_log


def test_workers_pool_their_samples_and_name_the_feature_that_changed(models, serve):
    server = serve(models, "--workers", 2, "--threads", 1)
    rows = itertools.cycle(app_store_log(8000).sample(2000, seed=0).iter_rows(named=True))
    one_use = httpx.Client(base_url=server.url, headers={"Connection": "close"}, trust_env=False)

    def drift(feature):
        return server.metric("widerank_feature_drift", feature=feature, version="1")

    def after_traffic(count):
        for row in itertools.islice(rows, count):
            context = {"user_id": row["user_id"], "hour": row["hour"], "device": "private-fridge"}
            body = {"context": context, "candidates": [row["item_id"]]}
            one_use.post("/v1/rank", json=body).raise_for_status()
        return drift("device")

    wait_for(lambda: server.metric("widerank_model_info") == 2)
    with one_use:
        assert after_traffic(FEWEST_ROWS - 1) == 0
        assert wait_for(lambda: after_traffic(20)) > 1

    assert max(map(drift, ["user_id", "item_id", "age", "installed", "price", "hour"])) < 0.25
    metrics = server.http.get("/metrics").text
    assert metrics.count('widerank_feature_drift{feature="device"') == 1
    assert "fridge" not in metrics + str(server.logs())
