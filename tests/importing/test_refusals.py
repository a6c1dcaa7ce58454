"""What cannot be served rightly is refused with its cause, and nothing is written."""

import numpy as np
import onnx
import polars as pl
import pytest
from rich.console import Console
from typer.testing import CliRunner

from tests.support.onnx_text import write_model
from widerank import Ranker
from widerank.errors import InputError, RepositoryError
from widerank_export import import_model
from widerank_export.commands.evaluate import app as evaluate_app
from widerank_export.importing.outputs import read_outputs

PRICE = "(float[N] price) => (float[N] y) { %s }"
LOOKUP = "(int64[N] %s) => (float[N] y) { y = Gather(table, %s) }"
ITEM_ID, ITEM = (LOOKUP % (name, name) for name in ("item_id", "item"))
MATRIX = "(float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }"
HISTORY = """(int64[N, 4] history) => (float[N] y) {
    found = Gather(table, history)
    y = MatMul(found, places)
}"""
APPS = {f"app{index}": index for index in range(1, 31)}


@pytest.fixture
def refused(sample, tmp_path):
    def check(file, message, **options):
        with pytest.raises(InputError, match=message):
            import_model(file, sample, tmp_path / "models", console=Console(quiet=True), **options)
        assert not (tmp_path / "models").exists()

    return check


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (PRICE % "y = custom.Run(price)", {}, "custom operator 'Run'"),
        (
            PRICE
            % """y = If(yes) <then_branch = a () => (float[N] z) { z = custom.Run(price) },
                else_branch = b () => (float[N] w) { w = Relu(price) }>""",
            {},
            "custom operator 'Run'",
        ),
        ("(float[8] price) => (float[8] y) { y = Relu(price) }", {}, "'price' .* frozen at 8"),
        (PRICE % "y = Add(price, places)", {}, "batch size is frozen"),
        (PRICE % "y = Softmax<axis = 0>(price)", {}, "with the other rows in its batch"),
        (PRICE % "y = RandomUniformLike(price)", {}, "other scores each time"),
        (PRICE % "n = Neg(price) y = Sqrt(n)", {}, "not finite for 400 of 400 rows"),
        ("(float[N] price) => (float[1] y) { y = ReduceSum(price) }", {}, "a row for each input"),
        ("(string[N] price) => (float[N] y) { y = Cast<to = 1>(price) }", {}, "not take numbers"),
        ("(float[N] cost) => (float[N] y) { y = Relu(cost) }", {}, "'cost' is not a .* --inputs"),
        (MATRIX, {}, "name its 2 columns, in order, with --inputs"),
        (MATRIX, {"inputs": "price"}, "'x' takes 2 values"),
        (MATRIX, {"inputs": "price,hour,item"}, "'x' takes 2 values"),
        (MATRIX, {"inputs": "price,cost"}, "no column 'cost'"),
        (MATRIX, {"inputs": "price,item_id"}, "'item_id'.* --vocabularies"),
        (MATRIX, {"inputs": "price,hour"}, "gives 2 scores .* --heads"),
        (MATRIX, {"inputs": "price,hour", "label": "click"}, "a column for each with --label"),
        (PRICE % "y = Relu(price)", {"scores": "probability"}, "so it is no probability"),
        (PRICE % "y = Relu(price)", {"scores": "odds"}, "'odds' for scores"),
        (ITEM_ID, {}, "'item_id' takes the indices 0 to 30, but the sample has 'app.*--vocab"),
        (ITEM_ID, {"vocabularies": {"item_id": APPS | {"x": 0}}}, "'item_id' .* 'x' .* --unknown"),
        (LOOKUP % ("user_id", "user_id"), {}, "'user_id' .* '0' .* --unknown"),
        (ITEM, {"unknown": 31}, "--unknown is the index 31"),
        (ITEM_ID, {"vocabularies": {"item_id": APPS | {"x": 31}}}, "gives 'x' the index 31"),
        (ITEM_ID, {"vocabularies": {"item_id": APPS | {"x": -1}}}, "gives 'x' the index -1"),
        (ITEM_ID, {"vocabularies": {"item_id": {"App1": 1}}}, "only 0% of the values"),
        (ITEM_ID, {"vocabularies": {"item_id": {"app1": "1"}}}, "the index of 'app1' is '1'"),
        (ITEM, {"vocabularies": {"itme": {"1": 1}}}, "'itme', which is not a column"),
        (ITEM, {"vocabularies": {"item": {"1": 1, "1.0": 2}}}, "another spelling"),
        (HISTORY, {"vocabularies": {"history": APPS}}, "which end of 'history' .* --padding"),
    ],
)
def test_a_model_or_an_option_that_does_not_fit(refused, tmp_path, text, options, message):
    weights = {"table": np.arange(31.0), "places": np.arange(4.0), "yes": True}
    refused(write_model(tmp_path / "model.onnx", text, **weights), message, **options)


def test_objects_in_place_of_the_model_or_the_sample(refused, sample, tmp_path):
    refused({"weight": np.zeros(3)}, "state dict must be loaded into its module")
    with pytest.raises(InputError, match="got a DataFrame; write the rows to"):
        import_model("model.onnx", pl.read_csv(sample), tmp_path / "models")


def test_serving_an_onnx_file_points_to_import(tmp_path):
    with pytest.raises(RepositoryError, match=r"is a file.*`widerank import`"):
        Ranker.load(write_model(tmp_path / "model.onnx", PRICE % "y = Relu(price)"))


def test_a_labelled_import_does_not_claim_to_have_trained_on_its_sample(sample, tmp_path):
    file = write_model(tmp_path / "model.onnx", PRICE % "y = Sigmoid(price)")
    quiet = Console(quiet=True)
    outcome = import_model(file, sample, tmp_path / "models", label="click", console=quiet)
    evaluated = CliRunner().invoke(evaluate_app, [str(tmp_path / "models"), str(sample)])
    assert evaluated.exit_code == 0
    assert "trained on" not in evaluated.stderr
    assert len(repr(outcome)) < 500


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 a checkpoint", b"user_id,item_id\n"])
def test_a_file_that_is_no_model(refused, tmp_path, content):
    (tmp_path / "model.onnx").write_bytes(content)
    refused(tmp_path / "model.onnx", "is not an ONNX model")


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../outside", "outside its own folder"),
        ("{outside}", "outside its own folder"),
        ("link", "outside its own folder"),
        ("absent", "which is missing"),
        ("short", "too short"),
    ],
)
@pytest.mark.parametrize("as_attribute", [False, True])
def test_weights_must_be_beside_the_model(refused, tmp_path, location, message, as_attribute):
    folder, outside = tmp_path / "model", tmp_path / "outside"
    folder.mkdir()
    np.arange(31, dtype=np.float32).tofile(outside)
    (folder / "link").symlink_to(outside)
    (folder / "short").write_bytes(b"1234")
    model = onnx.load(write_model(folder / "model.onnx", ITEM))
    table = onnx.TensorProto(name="table", dims=[31], data_type=1, data_location=1)
    table.external_data.add(key="location", value=location.format(outside=outside))
    table.external_data.add(key="length", value="124")
    if as_attribute:
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["table"], value=table))
    else:
        model.graph.initializer.append(table)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    refused(folder / "model.onnx", message)


@pytest.mark.parametrize(
    ("name", "values", "labelled", "meaning"),
    [
        ("y", [-1, 2], False, "logit"),
        ("y", [0.2, 0.7], False, "raw"),
        ("y", [1, 5], False, "raw"),
        ("y", [1, 5], True, "logit"),
        ("logits", [1, 5], False, "logit"),
        ("y", [-3, 400], True, "raw"),
    ],
)
def test_an_output_that_no_sigmoid_explains_is_a_logit_or_raw(name, values, labelled, meaning):
    (output,) = read_outputs([name], [np.array(values)[:, None]], [0], ["head"], (), labelled)
    assert output.meaning == meaning
