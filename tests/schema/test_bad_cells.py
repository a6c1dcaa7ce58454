import numpy as np
import pytest
from rich.console import Console

from tests.support.logs import coin_flips, decoded, write_log
from widerank.errors import InputError
from widerank.repository.version import Version
from widerank_export.dataset.summary import print_summary
from widerank_export.formats.files import Source
from widerank_export.schema.outcomes import read_labels
from widerank_export.schema.row_reader import RowReader

ROWS = 1000
COLUMNS = {
    "timestamp": 1_700_000_000 + np.arange(ROWS),
    "price": np.random.default_rng(1).integers(100, 9000, ROWS) / 100,
    "w": np.ones(ROWS),
    "position": np.arange(ROWS) % 5,
    "label": coin_flips(ROWS),
}


@pytest.fixture
def read(tmp_path, prepared):
    """Prepares the log with some cells replaced: by column, the new text for each row."""

    def run(positive=None, **changes):
        columns = {
            name: [changes.get(name, {}).get(row, value) for row, value in enumerate(values)]
            for name, values in COLUMNS.items()
        }
        return prepared(write_log(tmp_path / "a.csv", **columns), weight="w", positive=positive)

    return run


@pytest.mark.parametrize(
    ("name", "text"),
    [("label", ""), ("label", "oops"), ("timestamp", ""), ("timestamp", "soon"), ("w", "-1")],
)
def test_rows_are_skipped_up_to_one_in_a_hundred(read, name, text):
    data = read(**{name: dict.fromkeys(range(4, 14), text)})
    kept = np.delete(np.arange(ROWS), range(4, 14))
    assert [*data.train.labels, *data.valid.labels] == COLUMNS["label"][kept].tolist()
    assert [*data.train.times, *data.valid.times] == COLUMNS["timestamp"][kept].tolist()
    (note,) = data.log.bad_cells.notes()
    assert note.startswith("10 of 1,000 rows are skipped")
    assert f"column '{name}', row 5: " in note
    with pytest.raises(InputError, match=f"column '{name}', row 5: .* 11 in 1,000 rows"):
        read(**{name: dict.fromkeys(range(4, 15), text)})


@pytest.mark.parametrize(
    "bad",
    [{3: "free", 70: "12 or so"}, dict.fromkeys(range(3, 300), "\u2014") | {400: "free"}],
)
def test_strays_and_one_placeholder_in_a_number_are_missing(read, bad):
    data = read(price=bad)
    prices = decoded(data, data.train, "price")
    assert [row for row, price in enumerate(prices) if price == "(missing)"] == sorted(bad)
    (note,) = data.log.bad_cells.notes()
    assert note.startswith(f"{len(bad)} of 1,000 rows have a cell that is read as missing")
    assert f"row 4: '{bad[3]}'" in note


def test_the_summary_says_what_was_skipped_and_suggests_a_time(prepared):
    data = prepared({"when": COLUMNS["timestamp"], "price": ["free", *COLUMNS["price"][1:]]})
    console = Console(width=500)
    with console.capture() as printed:
        print_summary(data, console)
    assert "1 of 1,000 rows have a cell that is read as missing" in printed.get()
    assert "pass --time when" in printed.get()


def test_a_second_placeholder_is_an_error(read):
    with pytest.raises(InputError, match="row 1: expected a number, not 'free'"):
        read(price={row: ("free", "ask")[row % 2] for row in range(40)})


def test_a_bad_position_is_missing(read):
    data = read(position={2: "top"})
    assert data.train.positions[:4].tolist() == [0, 1, 5, 3]


@pytest.mark.parametrize(("empty", "rule"), [("", None), ("\\N", "=1"), ("", ">0")])
def test_empty_labels_are_negative_where_all_the_others_are_positive(read, empty, rule):
    changes = dict.fromkeys(np.flatnonzero(COLUMNS["label"] == 0).tolist(), empty)
    data = read(rule, label=changes)
    assert [*data.train.labels, *data.valid.labels] == COLUMNS["label"].tolist()
    assert "read as negative" in data.log.bad_cells.notes()[0]


def test_rare_counts_are_not_skipped_as_bad_labels(read):
    labels = dict.fromkeys(range(40, ROWS), 0) | dict.fromkeys(range(5), 2)
    with pytest.raises(InputError, match="--positive '>0'"):
        read(label=labels)


def test_a_trained_version_reads_bad_cells_as_training_does(models, tmp_path):
    version = Version.open(next(models.glob("**/manifest.json")).parent)
    spec = version.encoder.spec
    number = next(feature.name for feature in spec.features if feature.kind == "number")
    columns = {number: ["free", *range(1, 200)], spec.label: [1, "", *coin_flips(198)]}
    source = Source(write_log(tmp_path / "a.csv", **columns), [spec.label])

    reader = RowReader(version)
    ((batch, _),) = reader.every_row(next(source.batches()))
    assert np.isnan(batch[number].numbers()[batch[number].index]).tolist() == [True] + [False] * 199

    reader = RowReader(version)
    (batch,) = reader.labelled_rows([source])
    assert read_labels(batch[spec.label], None).tolist() == [1, *coin_flips(198)]
    assert len(reader.bad_cells.notes()) == 2
