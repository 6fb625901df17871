"""Model files as a whole: packing, external data, exactness, refusals, and the .nnet format."""

import gzip
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from support.onnx_models import assert_read_as_run, evaluate, model_of

from caisar.models.files import read_bytes, read_text
from caisar.models.onnx_import.reader import from_onnx
from caisar.models.readers import read_model
from caisar.nir.errors import InputError
from caisar.nir.rational import exactly

SHARED = Path(__file__).parents[3] / "shared" / "data"
NNET = """// Two inputs, two hidden units, one output.
2,2,1,2,
2,2,1,
0,
-1,-1,
1,1,
0.5,0.5,3,
2,2,7,
1.0,-1.0,
0.5,2.0,
0.25,
-1e0,
2.0,-4.0,
0.125,
"""


def layer(weights=((1.0, 2.0), (3.0, 4.0)), shape=(1, 2), **attributes):
    node = make_node("Gemm", ["x", "w"], ["y"], "dense", **attributes)
    return model_of([node], {"x": shape}, {"w": np.float32(weights)})


def test_packing_and_letter_case_make_no_difference(tmp_path):
    (tmp_path / "a.onnx").write_bytes(layer().SerializeToString())
    (tmp_path / "b.ONNX.gz").write_bytes(gzip.compress(layer().SerializeToString()))
    assert read_model(tmp_path / "a.onnx") == read_model(tmp_path / "b.ONNX.gz")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(bytes(2**21)), "limit of 1 MiB"),
        (gzip.compress(b"text")[:-5], "gzip data is damaged"),
        (b"fine\n\xff", "file:2: this is not UTF-8"),
    ],
    ids=["large", "damaged", "binary"],
)
def test_unreadable_files(content, message, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "file", limit=2**20)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_large_file_is_measured_and_then_read_whole(pack, tmp_path, monkeypatch):
    monkeypatch.setattr("caisar.models.files._CHUNK", 16)
    monkeypatch.setattr("caisar.models.files._HELD_ON_TRUST", 40)
    (tmp_path / "file").write_bytes(pack(bytes(range(200))))
    assert read_bytes(tmp_path / "file") == bytes(range(200))


def test_missing_files_and_unknown_formats(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_bytes(tmp_path / "absent")
    with pytest.raises(InputError, match="what kind of model"):
        read_model(tmp_path / "net.pt")


def test_external_data_is_read_only_from_the_models_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    path = folder / "net.onnx"
    onnx.save(layer(), path, save_as_external_data=True, location="data", size_threshold=0)
    assert read_model(path) == from_onnx(layer(), "")
    (folder / "data").rename(tmp_path / "data")
    (folder / "link").symlink_to(tmp_path / "data")
    model = onnx.load(path, load_external_data=False)
    for location in ("../data", str(tmp_path / "data"), "link", "data"):
        model.graph.initializer[0].external_data[0].value = location
        with pytest.raises(InputError, match=r"outside the model's folder|not beside the model"):
            from_onnx(model, "net.onnx", folder)


def test_weights_are_never_combined_in_floats():
    nodes = [
        make_node("Add", ["a", "b"], ["sum"]),
        make_node("Mul", ["sum", "a"], ["w"]),
        make_node("Gemm", ["x", "w"], ["scaled"], alpha=0.3),
        make_node("ReduceMean", ["scaled"], ["y"]),
    ]
    a, b = np.array([[0.1, 0.7, 1.3]]), np.array([[1e-30]])
    graph = from_onnx(model_of(nodes, {"x": (1, 1)}, {"a": a, "b": b}, kind=np.float64), "")
    total = sum((Fraction(w) + Fraction(1e-30)) * Fraction(w) for w in a[0])
    expected = total * Fraction(float(np.float32(0.3))) / 3
    assert exactly([graph.output], np.ones(1))[0].tolist() == [expected]


def test_softmax_of_huge_scores_is_finite():
    graph = from_onnx(model_of([make_node("Softmax", ["x"], ["y"])], {"x": (3,)}), "")
    assert evaluate(graph, [5000.0, 5000.0, 0.0]).tolist() == [0.5, 0.5, 0.0]


def test_inputs_and_outputs_are_laid_end_to_end():
    nodes = [make_node("Relu", ["b"], ["u"]), make_node("Neg", ["a"], ["v"])]
    graph = assert_read_as_run(model_of(nodes, {"a": (2,), "b": (1, 3)}, outputs=("u", "v")))
    assert graph.input_shape == (5,)


def of_nodes(*nodes, **stored):
    return model_of(nodes, {"x": (1, 2)}, stored)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (of_nodes(make_node("Erf", ["x"], ["y"], "odd")), "node `odd` .Erf.: the operator Erf"),
        (of_nodes(make_node("Relu", ["x"], ["y"], domain="mine")), "domain `mine`"),
        (of_nodes(make_node("Relu", ["x"], ["y"], alpha=0.1)), "no attribute `alpha`"),
        (of_nodes(make_node("Relu", ["y"], ["y"])), "`y` is undefined"),
        (of_nodes(*[make_node("Relu", ["x"], ["y"])] * 2), "defined twice"),
        (of_nodes(make_node("Div", ["x", "z"], ["y"]), z=np.float32(0)), "divides by zero"),
        (of_nodes(make_node("Expand", ["x", "s"], ["y"]), s=[10**6, 10**6, 2]), "the limit is"),
        (of_nodes(make_node("Transpose", ["x"], ["y"], perm=[0, 5])), "malformed"),
        (layer([[np.nan, 0], [0, 0]]), "`dense` .Gemm.: a weight is NaN"),
        (layer(shape=(1, 3)), "do not fit"),
        (layer(shape=(1, "width")), "free axis other than the batch"),
        (onnx.ModelProto(), "not an ONNX model"),
    ],
)
def test_refusals_name_their_cause(model, message):
    with pytest.raises(InputError, match=message):
        from_onnx(model, "net.onnx")


def test_damaged_files_are_read_or_refused(tmp_path):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(300):
        content = bytearray(layer(transB=1).SerializeToString())
        content[rng.integers(len(content))] = rng.integers(256)
        (tmp_path / "net.onnx").write_bytes(content)
        try:
            read_model(tmp_path / "net.onnx")
        except InputError:
            refused += 1
    assert refused > 100


@pytest.mark.skipif(not SHARED.is_dir(), reason="the public networks are not here")
def test_public_networks_agree_with_onnxruntime():
    paths = [*SHARED.glob("uap/nets/*.onnx"), *SHARED.glob("vnncomp/*/*.onnx")]
    for path in (path for path in paths if "ACAS" not in path.name or "1_1" in path.name):
        assert_read_as_run(onnx.load(path), low=0.0, high=1.0)


@pytest.mark.parametrize(
    "text", [NNET, "\ufeff" + NNET.replace("\n", "\r\n\r\n"), NNET.replace(",\n", "\n")]
)
def test_nnet_is_its_layers_without_normalisation(text, tmp_path):
    (tmp_path / "net.nnet").write_bytes(text.encode())
    assert evaluate(read_model(tmp_path / "net.nnet"), [3.0, 1.0]).tolist() == [-5.375]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NNET.replace("0.125,\n", ""), "ends where it should have a bias of layer 2"),
        (NNET + "1,\n", ":15: there are more lines"),
        (NNET.replace("0.5,2.0", "0.5"), ":10: this line has 1 values, not 2"),
        (NNET.replace("0.25", "nan"), ":11: a number is NaN"),
        (NNET.replace("2,2,1,2", "2,3,1,2"), "from 3 inputs"),
    ],
)
def test_faults_in_nnet_files(text, message, tmp_path):
    (tmp_path / "net.nnet").write_text(text)
    with pytest.raises(InputError, match=message):
        read_model(tmp_path / "net.nnet")
