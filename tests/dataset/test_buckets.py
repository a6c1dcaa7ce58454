import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from widerank_export.dataset.kinds.buckets import Histogram


def edges_of(batches, buckets):
    histogram = Histogram()
    for numbers in batches:
        histogram.add(*np.unique(numbers, return_counts=True))
    return np.array(histogram.edges(buckets))


def test_few_values_get_a_bucket_each():
    numbers = np.array([0.0] * 1000 + [1, 2, 10, np.nan, np.inf])
    assert edges_of([numbers], 4).tolist() == [0.5, 1.5, 6]


def test_buckets_hold_equal_shares_of_a_long_stream():
    batches = np.random.default_rng(0).lognormal(size=(10, 30_000))
    sizes = np.bincount(edges_of(batches, 100).searchsorted(batches.ravel(), "right"))
    assert len(sizes) == 100
    np.testing.assert_allclose(sizes, 3000, rtol=0.05)


def test_a_heavy_tie_takes_one_bucket_and_starves_no_other():
    rest = np.random.default_rng(0).normal(size=1000)
    edges = edges_of([np.zeros(99_000), rest], 50)
    sizes = np.bincount(edges.searchsorted(rest, "right"))
    assert len(edges) >= 48
    assert sizes[edges.searchsorted(0, "right")] == 0
    assert sizes.max() <= 45


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.dictionaries(st.floats(allow_nan=False, allow_infinity=False), st.integers(1, 10**6)),
    st.integers(2, 12),
)
def test_edges_rise_and_leave_no_bucket_empty(counts, buckets):
    histogram = Histogram()
    histogram.add(np.array(list(counts), float), np.array(list(counts.values()), int))
    edges = np.array(histogram.edges(buckets))
    assert len(edges) < buckets
    assert (edges[1:] > edges[:-1]).all()
    if counts:
        assert set(edges.searchsorted(list(counts), "right")) == set(range(len(edges) + 1))
