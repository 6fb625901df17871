"""scikit-learn's transformers, as exact steps on the features."""

from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import Pipeline

from caisar.models.ovo_model import Action, Step
from caisar.nir.errors import InputError

_NEUTRAL = {Action.ADD: 0.0, Action.SUBTRACT: 0.0, Action.MULTIPLY: 1.0, Action.DIVIDE: 1.0}
_SUPPORTED = (
    "use StandardScaler, MinMaxScaler, MaxAbsScaler, RobustScaler, PCA, a feature selector or a "
    "ColumnTransformer of scalers; encode categories before the Pipeline"
)


def steps_of(part: Any) -> list[Step]:
    kind = type(part)
    if part in (None, "passthrough") or (
        kind is preprocessing.FunctionTransformer and not part.func
    ):
        return []
    if kind is Pipeline:
        return [step for _, inner in part.steps for step in steps_of(inner)]
    if not hasattr(part, "n_features_in_"):
        raise InputError(kind.__name__, "not a fitted transformer", "call `fit` first")
    if kind is ColumnTransformer:
        return _side_by_side(part)
    return [
        Step(action, np.array(values, np.float64).ravel())
        for action, values in _actions(part)
        if values is not None
    ]


def _actions(part: Any) -> list[tuple[Action, Any]]:
    kind = type(part)
    if kind is preprocessing.StandardScaler:
        mean = part.mean_ if part.with_mean else None
        return [(Action.SUBTRACT, mean), (Action.DIVIDE, part.scale_)]
    if kind is preprocessing.RobustScaler:
        return [(Action.SUBTRACT, part.center_), (Action.DIVIDE, part.scale_)]
    if kind is preprocessing.MaxAbsScaler:
        return [(Action.DIVIDE, part.scale_), *_clipping(part, -1, 1)]
    if kind is preprocessing.MinMaxScaler:
        scaling = [(Action.MULTIPLY, part.scale_), (Action.ADD, part.min_)]
        return scaling + _clipping(part, *part.feature_range)
    if kind is PCA:
        spread = np.maximum(np.sqrt(part.explained_variance_), np.finfo(np.float64).eps)
        whitening = (Action.DIVIDE, spread if part.whiten else None)
        return [(Action.SUBTRACT, part.mean_), (Action.PROJECT, part.components_), whitening]
    if isinstance(part, SelectorMixin):
        return [(Action.SELECT, part.get_support(indices=True))]
    raise InputError(kind.__name__, "this transformer is not supported", _SUPPORTED)


def _clipping(scaler: Any, lower: float, upper: float) -> list[tuple[Action, Any]]:
    ones = np.ones(scaler.n_features_in_)
    clips = getattr(scaler, "clip", False)
    return [(Action.AT_LEAST, lower * ones), (Action.AT_MOST, upper * ones)] if clips else []


def _side_by_side(columns: Any) -> list[Step]:
    """Put the columns in their new order, then let each part's steps leave the others alone."""
    places = columns._transformer_to_input_indices
    parts = [(n, part) for n, part, _ in columns.transformers_ if part != "drop" and places[n]]
    order = np.concatenate([places[name] for name, _ in parts]).astype(np.float64)
    steps = [Step(Action.SELECT, order)]
    for name, part in parts:
        own = steps_of(part)
        if (weight := (columns.transformer_weights or {}).get(name)) is not None:
            own.append(Step(Action.MULTIPLY, np.full(len(places[name]), float(weight))))
        for step in own:
            if step.action not in _NEUTRAL:
                problem = f"`{name}` does more than scale its columns"
                raise InputError("ColumnTransformer", problem, _SUPPORTED)
            values = np.full(order.size, _NEUTRAL[step.action])
            values[columns.output_indices_[name]] = step.values
            steps.append(Step(step.action, values))
    return steps
