"""Each operator against onnxruntime."""

import numpy as np
import pytest
from onnx.helper import make_node, make_tensor
from scipy import sparse
from support.onnx_models import assert_read_as_run, evaluate, model_of, run

from caisar.models.onnx_import.reader import RULES
from caisar.nir import graph as nir

RNG = np.random.default_rng(0)
IMAGE = (2, 4, 5, 6)


def weights(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def whole(*numbers):
    return np.array(numbers, dtype=np.int64)


def single(operator, *inputs, opset=18, outputs=("y",), **attributes):
    """A tuple is the shape of a free input, an array is stored, and None is left out."""
    named = {f"i{position}": given for position, given in enumerate(inputs)}
    domain = "" if operator in RULES[""] else "ai.onnx.ml"
    names = [name if given is not None else "" for name, given in named.items()]
    node = make_node(operator, names, outputs, domain=domain, **attributes)
    free = {name: given for name, given in named.items() if isinstance(given, tuple)}
    stored = {n: a for n, a in named.items() if isinstance(a, np.ndarray | np.generic)}
    return model_of([node], free, stored, outputs, opset)


UNARY = """Abs Celu Dropout Elu Exp Flatten GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish
    Identity LeakyRelu LogSoftmax Mish Neg Reciprocal ReduceL1 ReduceL2 ReduceMax ReduceMean
    ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Selu Sigmoid Sign Softmax Softplus Softsign
    Squeeze Tanh Transpose"""
BINARY = ["Add", "Div", "Max", "Mean", "Min", "Mul", "Sub", "Sum"]
SVM = {"support_vectors": weights(15).tolist(), "kernel_params": [0.3, 0.5, 3.0]}
CASES = [
    *(single(name, (2, 3, 1, 2)) for name in UNARY.split()),
    *(single(name, (2, 1, 3), (4, 1)) for name in BINARY),
    *(single(name, weights(4, 1), (2, 1, 3)) for name in BINARY),
    *(single("Pow", (3,), np.float32(exponent)) for exponent in (0, 1, 2, 3, -2)),
    *(single("Softmax", (2, 3, 2), axis=1, opset=opset) for opset in (11, 13)),
    *(single("Pad", (3, 4), whole(1, 2, 2, 0), mode=mode) for mode in ("edge", "reflect")),
    *(single("DepthToSpace", (1, 8, 2, 3), blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    single("SpaceToDepth", (1, 2, 4, 6), blocksize=2),
    single("Gelu", (9,), approximate="tanh", opset=20),
    single("Swish", (4,), alpha=0.5, opset=24),
    single("LeakyRelu", (9,), alpha=2.0),
    single("PRelu", IMAGE, weights(4, 1, 1)),
    single("Clip", (9,), None, np.float32(0.5)),
    single("Clip", (9,), np.float32(-np.inf), np.float32(0.5)),
    single("Clip", (9,), np.float32(1), np.float32(-1)),
    single("Clip", (9,), min=-0.5, opset=7),
    single("Cast", (3,), to=1),
    single("CastLike", (3,), weights(1)),
    single("Where", np.array([True, False]), (3, 2), weights(3, 1)),
    single("MatMul", (3,), weights(3, 2)),
    single("MatMul", weights(2, 3), (3,)),
    single("MatMul", (2, 1, 4, 3), weights(5, 3, 2)),
    single("MatMul", weights(4, 3), (2, 3, 2)),
    single("MatMul", (2, 3), (3, 2)),
    single("Gemm", (3, 3), weights(3, 3), weights(3), alpha=0.3, beta=-2.0, transA=1, transB=1),
    single("Gemm", weights(2, 3), (3, 1), (2, 1)),
    single("Conv", (1, 2, 4, 4), (3, 2, 2, 2), (3,)),
    single("BatchNormalization", IMAGE, *weights(3, 4), abs(weights(4)), epsilon=0.1),
    single("BatchNormalization", (1, 4), *weights(3, 4), abs(weights(4)), opset=9),
    single("InstanceNormalization", IMAGE, *weights(2, 4)),
    single("LayerNormalization", (2, 3, 4), *weights(2, 3, 4), axis=1),
    single("ReduceMean", IMAGE, whole(-1, 1), keepdims=0),
    single("ReduceMax", IMAGE, axes=[2], opset=11),
    single("Reshape", IMAGE, whole(0, -1, 3)),
    single("Unsqueeze", (2, 3), whole(-1, 0)),
    single("Transpose", IMAGE, perm=[2, 0, 3, 1]),
    single("Expand", (3, 1), whole(2, 1, 4)),
    single("Tile", (2, 3), whole(2, 2)),
    single("Slice", IMAGE, whole(-1, 1), whole(-(2**63), 99), whole(3, 1), whole(-2, 2)),
    single("Slice", (4,), whole(-9), whole(-9), whole(0), whole(-1)),
    single("Gather", IMAGE, whole(-1, 0, 0).reshape(3, 1), axis=2),
    single("GatherElements", (3, 3), whole(2, -1, 0, 1).reshape(2, 2), axis=1),
    single("Concat", (2, 1), weights(2, 2), (2, 3), axis=-1),
    single("Split", (2, 5), axis=1, num_outputs=2, outputs=("b", "a")),
    single("Pad", (3, 4), whole(1, -1, 0, 2), np.float32(0.5)),
    single("Pad", (3, 4), whole(1, 2), None, whole(-1)),
    single("Resize", (1, 2, 2, 3), None, np.float32([1, 1, 2, 3])),
    single("Resize", (1, 1, 5, 3), None, None, whole(1, 1, 3, 7), nearest_mode="floor"),
    single("Resize", (1, 1, 2, 3), None, np.float32([1, 1, 2, 1.5]), mode="linear"),
    single("Upsample", (1, 1, 2, 3), np.float32([1, 1, 2, 2]), opset=9),
    single("Scaler", (2, 3), offset=[1.0, 2.0, 3.0], scale=[0.1, -2.0, 1.0]),
    single("Imputer", (1, 2), imputed_value_floats=[1.0], replaced_value_float=np.nan),
    single("ArrayFeatureExtractor", (2, 3), whole(2, 0)),
    single("LinearRegressor", (2, 3), coefficients=weights(6), intercepts=[1.0, 2.0], targets=2),
    *(single("Normalizer", (2, 3), norm=norm) for norm in ("L1", "L2", "MAX")),
    *(
        single(
            "SVMRegressor",
            (2, 3),
            kernel_type=kernel,
            coefficients=weights(5),
            **SVM,
            n_supports=5,
            rho=[0.5],
        )
        for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")
    ),
]


@pytest.mark.parametrize("model", CASES, ids=lambda model: model.graph.node[0].op_type)
def test_operator_means_what_onnxruntime_runs(model):
    assert_read_as_run(model)


@pytest.mark.parametrize("model", [single("Log", (3,)), single("Pow", (3,), np.float32(-1.5))])
def test_operators_of_positive_numbers(model):
    assert_read_as_run(model, low=0.1)


@pytest.mark.parametrize("test", ["Less", "LessOrEqual", "Equal", "GreaterOrEqual", "Greater"])
def test_comparisons_are_exact_at_ties(test):
    nodes = [
        make_node("Relu", ["x"], ["clipped"]),
        make_node("Abs", ["x"], ["size"]),
        make_node(test, ["clipped", "size"], ["a"]),
        make_node(test, ["size", "clipped"], ["b"]),
        make_node("Not", ["b"], ["c"]),
        make_node("And", ["a", "b"], ["both"]),
        make_node("Or", ["both", "c"], ["d"]),
        make_node("Cast", ["a"], ["number"], to=1),
        make_node("Where", ["d", "x", "number"], ["y"]),
    ]
    assert_read_as_run(model_of(nodes, {"x": (12,)}))


def test_shapes_are_computed_through_integers_and_exact_floats():
    nodes = [
        make_node("Shape", ["x"], ["last"], start=-1),
        make_node("Cast", ["last"], ["real"], to=1),
        make_node("Constant", [], ["half"], value_float=0.5),
        make_node("Mul", ["real", "half"], ["scaled"]),
        make_node("Floor", ["scaled"], ["floor"]),
        make_node("Cast", ["floor"], ["rows"], to=7),
        make_node("ConstantOfShape", ["one"], ["rest"], value=make_tensor("", 7, [1], [-1])),
        make_node("Concat", ["rows", "rest"], ["shape"], axis=0),
        make_node("Reshape", ["x", "shape"], ["matrix"]),
        make_node("Transpose", ["matrix"], ["y"]),
    ]
    assert_read_as_run(model_of(nodes, {"x": ("batch", 3, 7)}, {"one": whole(1)}))


def random_window(rng, pooling=False):
    rank = int(rng.integers(1, 4))
    kernel = rng.integers(1 + pooling, 4, rank)
    attributes = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 3, rank).tolist()}
    if rng.random() < 0.3:
        attributes["auto_pad"] = str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
    else:
        attributes["dilations"] = rng.integers(1, 3, rank).tolist()
        attributes["pads"] = rng.integers(0, 2 if pooling else 3, 2 * rank).tolist()
    return rng.integers(5, 8, rank).tolist(), attributes


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_convolutions_with_random_attributes(operator, seed):
    rng = np.random.default_rng(seed)
    (sizes, attributes), group = random_window(rng), int(rng.integers(1, 3))
    channels = (6, 4 // group) if operator == "Conv" else (4, 6 // group)
    if operator == "ConvTranspose":
        attributes["output_padding"] = rng.integers(attributes["strides"]).tolist()
    filters = weights(*channels, *attributes["kernel_shape"])
    model = single(operator, (2, 4, *sizes), filters, weights(6), group=group, **attributes)
    operators = [node.operator for node in nir.walk([assert_read_as_run(model).output])]
    assert [sparse.issparse(o.matrix) for o in operators if isinstance(o, nir.Linear)] == [True]


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_pooling_with_random_attributes(operator, seed):
    rng = np.random.default_rng(seed)
    sizes, attributes = random_window(rng, pooling=True)
    if "pads" in attributes:
        attributes["ceil_mode"] = int(rng.integers(2))
    if operator == "AveragePool":
        attributes["count_include_pad"] = int(rng.integers(2))
    assert_read_as_run(single(operator, (1, 2, *sizes), opset=22, **attributes), high=0.5)


@pytest.mark.parametrize("name", ["Less", "LessOrEqual", "Equal", "GreaterOrEqual", "Greater"])
def test_comparisons_are_right_at_a_tie(name):
    nodes = [
        make_node(name, ["x", "one"], ["truth"]),
        make_node("Where", ["truth", "one", "zero"], ["y"]),
    ]
    model = model_of(nodes, {"x": (3,)}, {"one": np.float32(1), "zero": np.float32(0)})
    x = [0.0, 1.0, 2.0]
    assert evaluate(assert_read_as_run(model), x).tolist() == run(model, x).tolist()
