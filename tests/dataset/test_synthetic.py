from widerank_export.dataset.synthetic import app_store_log


def test_the_seed_fixes_the_log():
    assert app_store_log(500, 1).equals(app_store_log(500, 1))
    assert not app_store_log(500, 1).equals(app_store_log(500, 2))


def test_days_follow_each_other_and_only_drift_brings_new_ids():
    first, same, drifted = (
        app_store_log(3000, day=day, drift=drift) for day, drift in [(0, 0), (1, 0), (1, 0.2)]
    )
    assert first["timestamp"].is_sorted()
    assert first["timestamp"].max() < same["timestamp"].min()
    for name in ("user_id", "item_id"):
        assert set(same[name]) == set(first[name])
        assert 0.6 < drifted[name].is_in(first[name].to_list()).mean() < 1
