"""Fitted scikit-learn estimators as graphs, with the very numbers that they store."""

import os
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import linear_model, neural_network, svm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from caisar.models.ovo import write_ovo
from caisar.models.ovo_model import MAX_CLASSES, MAX_DEGREE, Step, Svm, prepared
from caisar.models.sklearn_steps import steps_of
from caisar.models.tables_labels import label_text
from caisar.nir.arrays import Floats
from caisar.nir.curves import Curve
from caisar.nir.errors import InputError
from caisar.nir.graph import Graph, Node, concat, constant, linear, mapped
from caisar.nir.kernel import Kernel, LinearKernel, PolynomialKernel, RbfKernel

# Classes are matched exactly, since a subclass may predict in another way.
_SVMS = (svm.SVC, svm.NuSVC)
_NETWORKS = (neural_network.MLPClassifier, neural_network.MLPRegressor)
_LINEAR = (
    LinearDiscriminantAnalysis,
    linear_model.LogisticRegression,
    linear_model.LogisticRegressionCV,
    linear_model.Perceptron,
    linear_model.RidgeClassifier,
    linear_model.SGDClassifier,
    svm.LinearSVC,
)
_CURVES = {"relu": Curve.RELU, "logistic": Curve.SIGMOID, "tanh": Curve.TANH, "exp": Curve.EXP}


def from_sklearn(estimator: Any) -> Graph:
    """A model of raw features, with one score for each of `classes_`, before any softmax."""
    size, features, steps, last = _take_apart(estimator)
    name = type(last).__name__
    if type(last) in _SVMS:
        return _as_svm(last, size, steps, features).graph(name)
    if type(last) in _NETWORKS:
        scores = _network(last, prepared(size, steps))
    elif type(last) in _LINEAR:
        scores = linear(np.atleast_2d(_dense(last.coef_)), prepared(size, steps)) + last.intercept_
    else:
        known = ", ".join(kind.__name__ for kind in _SVMS + _NETWORKS + _LINEAR)
        raise InputError(name, "this estimator is not supported", f"use one of {known}")
    classes = _class_names(last)
    if len(classes) == 2 and scores.size == 1:
        scores = concat([constant(0.0), scores])
    return Graph(size, scores, name, (size,), classes, features)


def save_sklearn(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write an SVC, or a Pipeline that ends in one, as an .ovo file of the same graph."""
    size, features, steps, last = _take_apart(estimator)
    if type(last) not in _SVMS:
        fix = "pass the estimator itself to the Python API, or export it to ONNX"
        raise InputError(type(last).__name__, "an .ovo file holds an SVC or a NuSVC only", fix)
    write_ovo(_as_svm(last, size, steps, features), path)


def _take_apart(estimator: Any) -> tuple[int, tuple[str, ...], tuple[Step, ...], Any]:
    """The number of raw features, their names, the steps on them, and the final estimator."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    before: list[Any] = []
    last = estimator
    while isinstance(last, Pipeline):
        before += [part for _, part in last.steps[:-1] if part not in (None, "passthrough")]
        last = last.steps[-1][1]
    try:
        check_is_fitted(last)
    except (NotFittedError, TypeError):
        raise InputError(
            type(last).__name__, "not a fitted estimator", "call `fit` first"
        ) from None
    steps = tuple(step for part in before for step in steps_of(part))
    first = before[0] if before else last
    return (
        first.n_features_in_,
        tuple(map(str, getattr(first, "feature_names_in_", ()))),
        steps,
        last,
    )


def _as_svm(model: Any, size: int, steps: tuple[Step, ...], features: tuple[str, ...]) -> Svm:
    classes, counts = _class_names(model), tuple(model.n_support_.tolist())
    if len(classes) > MAX_CLASSES:
        raise InputError(
            type(model).__name__, f"there are more than {MAX_CLASSES} classes", "merge some"
        )
    if len(classes) == 2:  # Here alone, scikit-learn's positive side is its second class.
        classes, counts = classes[::-1], counts[::-1]
    dual, intercepts = _dense(model.dual_coef_), _dense(model.intercept_)
    return Svm(_kernel(model), classes, counts, dual, intercepts, size, steps, features)


def _kernel(model: Any) -> Kernel:
    vectors, gamma = _dense(model.support_vectors_), float(model._gamma)
    if model.kernel == "linear":
        return LinearKernel(vectors)
    if model.kernel == "rbf" and gamma > 0:
        return RbfKernel(vectors, gamma)
    if model.kernel == "poly" and gamma > 0 and 1 <= model.degree <= MAX_DEGREE:
        return PolynomialKernel(vectors, gamma, int(model.degree), float(model.coef0))
    fix = f"use linear, rbf or poly, with a positive gamma and a degree from 1 to {MAX_DEGREE}"
    raise InputError(type(model).__name__, f"this `{model.kernel}` kernel is not supported", fix)


def _network(model: Any, x: Node) -> Node:
    activations = [model.activation] * (len(model.coefs_) - 1)
    activations.append("exp" if model.out_activation_ == "exp" else "identity")
    for weights, bias, name in zip(model.coefs_, model.intercepts_, activations, strict=True):
        x = linear(weights.T, x) + bias
        x = x if name == "identity" else mapped(_CURVES[name], x)
    return x


def _class_names(model: Any) -> tuple[str, ...]:
    binarizer = getattr(model, "_label_binarizer", None)
    if binarizer is not None and binarizer.y_type_.startswith("multilabel"):
        raise InputError(
            type(model).__name__,
            "several labels for one row are not supported",
            "fit one model for each label",
        )
    return tuple(label_text(str(name)) for name in getattr(model, "classes_", ()))


def _dense(values: Any) -> Floats:
    return np.array(values.toarray() if sparse.issparse(values) else values, np.float64, order="C")
