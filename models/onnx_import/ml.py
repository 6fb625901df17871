"""The operators of the domain `ai.onnx.ml`, as skl2onnx writes them."""

from __future__ import annotations

from itertools import combinations
from pathlib import Path

import numpy as np
import onnx

from caisar.models.onnx_import import stored
from caisar.models.onnx_import.call import Call, Rule
from caisar.models.onnx_import.elementwise import MAX_EXPONENT
from caisar.models.onnx_import.products import matmul
from caisar.models.onnx_import.reductions import inverse_softmax, largest, norm
from caisar.models.onnx_import.tensor import Tensor, Value, finite, known, merge, rearrange, require
from caisar.nir.curves import Curve
from caisar.nir.graph import concat
from caisar.nir.kernel import Kernel, LinearKernel, PolynomialKernel, RbfKernel

_LABEL_LISTS = ("classlabels_strings", "classlabels_ints", "classlabels_int64s")


def class_names(graph: onnx.GraphProto, output: str, folder: Path | None) -> tuple[str, ...]:
    """What the elements of an output stand for.

    A bare SVMClassifier gives duels, and ZipMap puts class names on them all the same. With two
    classes, the first of its scores is the larger when the second class wins.
    """
    labels = _labels(graph, folder)
    for node in reversed(graph.node):
        if output in node.output and node.op_type in ("Cast", "Identity", "ZipMap"):
            output = node.input[0]
        elif output in node.output and node.op_type == "SVMClassifier":
            duels = tuple(f"{first} against {second}" for first, second in combinations(labels, 2))
            return labels[::-1] if len(labels) == 2 else duels
    return labels


def _labels(graph: onnx.GraphProto, folder: Path | None) -> tuple[str, ...]:
    """Those that a classifier lists, or from which it picks by the index of its best score."""
    tables = {tensor.name: tensor for tensor in graph.initializer}
    for node in reversed(graph.node):
        for given in node.attribute:
            if given.name in _LABEL_LISTS and (labels := stored.attribute(given, folder)):
                return tuple(map(str, labels))
        if node.op_type == "ArrayFeatureExtractor" and node.input[0] in tables:
            return tuple(map(str, stored.array(tables[node.input[0]], folder).ravel().tolist()))
    return ()


def _rows(call: Call) -> Tensor:
    x = call.tensor()
    require(x.ndim in (1, 2), "its input must be a vector or a matrix")
    return x.reshape((-1, x.shape[-1]))


class _Distribution(Tensor):
    """Rows that are positive and add up to 1, which normalising again leaves as they are."""


def _transformed(call: Call, scores: Tensor) -> Tensor:
    transform = call["post_transform"]
    if transform == "SOFTMAX":
        probabilities = inverse_softmax(scores, [1]).map(Curve.RECIPROCAL)
        return _Distribution(probabilities.node, probabilities.places)
    require(transform in ("NONE", "LOGISTIC"), f"the post_transform {transform} is not supported")
    return scores.map(Curve.SIGMOID) if transform == "LOGISTIC" else scores


def _linear_scores(call: Call, offsets: str) -> Tensor:
    x = _rows(call)
    weights = np.reshape(call["coefficients"], (-1, x.shape[1]))
    return Tensor.of(matmul(x, weights.T)) + np.asarray(call.get(offsets) or 0.0)


def _linear_classifier(call: Call) -> list[Value | None]:
    scores = _linear_scores(call, "intercepts")
    labels = max(len(call.get(name, ())) for name in _LABEL_LISTS)
    require(scores.shape[1] == labels, "it must have one row of coefficients for each class")
    return [None, _transformed(call, scores)]


def _linear_regressor(call: Call) -> Tensor:
    require(call["post_transform"] == "NONE", "runtimes disagree on a regressor's post_transform")
    return _linear_scores(call, "intercepts")


def _kernel_values(call: Call, count: int) -> Tensor:
    x, name = _rows(call), call["kernel_type"]
    vectors = finite(np.reshape(call["support_vectors"], (count, x.shape[1])))
    gamma, offset, degree = finite(call.get("kernel_params") or [0.0] * 3).tolist()
    if name == "SIGMOID":
        products: Tensor = Tensor.of(matmul(x, vectors.T)) * gamma + offset
        return products.map(Curve.TANH)
    if name == "POLY":
        require(degree.is_integer() and degree <= MAX_EXPONENT, "its degree is out of range")
        kernel: Kernel = PolynomialKernel(vectors, gamma, int(degree), offset)
    elif name == "RBF":
        kernel = RbfKernel(vectors, gamma)
    else:
        require(name == "LINEAR", f"the kernel {name} is unknown")
        kernel = LinearKernel(vectors)
    rows = [kernel(x[row].flat()) for row in range(x.shape[0])]
    return Tensor.shaped(concat(rows), (len(rows), count))


def _svm_classifier(call: Call) -> list[Value | None]:
    """Its scores are those of the duels 0-1, 0-2, ..., 1-2, ...; above 0, the first class wins."""
    require(
        not call.get("prob_a"),
        "its probabilities come from an iteration; train the SVC with probability=False",
    )
    counts = call["vectors_per_class"]
    kernels = _kernel_values(call, sum(counts))
    owner = np.repeat(np.arange(len(counts)), counts)
    duals = np.reshape(call["coefficients"], (len(counts) - 1, owner.size))
    first, second = np.triu_indices(len(counts), 1)
    weights = np.where(owner == first[:, None], duals[second - 1], 0.0)
    weights = np.where(owner == second[:, None], duals[first], weights)
    duels = Tensor.of(matmul(kernels, weights.T)) + np.asarray(call["rho"])
    if len(counts) > 2:
        return [None, _transformed(call, duels)]
    require(call["post_transform"] == "NONE", "runtimes disagree on a binary post_transform")
    return [None, merge([-duels, duels], np.hstack)]


def _svm_regressor(call: Call) -> Tensor:
    plain = call["post_transform"] == "NONE" and not call["one_class"]
    require(plain, "one_class and post_transform are not supported")
    if not call["n_supports"]:
        return _linear_scores(call, "rho")
    weights = np.reshape(call["coefficients"], (-1, 1))
    kernels = _kernel_values(call, call["n_supports"])
    return Tensor.of(matmul(kernels, weights)) + float(call["rho"][0])


def _scaler(call: Call) -> Tensor:
    return (call.tensor() - np.asarray(call["offset"])) * np.asarray(call["scale"])


def _normalizer(call: Call) -> Tensor:
    kind, x = call["norm"], call.tensor()
    if kind == "L1" and isinstance(x, _Distribution):
        return x
    require(kind in ("MAX", "L1", "L2") and x.ndim < 3, "its norm or its input's rank is unknown")
    return x / (largest(x, [-1]) if kind == "MAX" else norm(x, [-1], int(kind[1])))


def _imputer(call: Call) -> Value:
    require(np.isnan(call["replaced_value_float"]), "only NaN may stand for a missing value")
    return call.value()


def _array_feature_extractor(call: Call) -> Value:
    indices = known(call.value(1)).ravel()
    return rearrange(call.value(), lambda x: np.atleast_2d(x)[..., indices])


RULES: dict[str, Rule] = {
    "LinearClassifier": _linear_classifier,
    "LinearRegressor": _linear_regressor,
    "SVMClassifier": _svm_classifier,
    "SVMRegressor": _svm_regressor,
    "Scaler": _scaler,
    "Normalizer": _normalizer,
    "Imputer": _imputer,
    "ZipMap": lambda call: call.value(),
    "ArrayFeatureExtractor": _array_feature_extractor,
}
