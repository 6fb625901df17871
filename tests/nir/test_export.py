from fractions import Fraction

import numpy as np
import onnx
import pytest
from scipy import sparse
from support.graphs import random_graph
from support.onnx_models import evaluate, run

from caisar.models.onnx_import.reader import from_onnx
from caisar.nir import graph as nir
from caisar.nir.export import to_onnx
from caisar.nir.rational import exactly


def is_exact(model):
    return {entry.key: entry.value for entry in model.metadata_props}["exact"] == "true"


@pytest.mark.parametrize("seed", range(15))
def test_onnxruntime_runs_the_export_to_the_same_values(seed):
    rng = np.random.default_rng(seed)
    graph, x = random_graph(rng), rng.normal(size=3)
    model = to_onnx(graph, np.float32)
    onnx.checker.check_model(model)
    np.testing.assert_allclose(run(model, x), evaluate(graph, x), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("seed", range(15))
def test_an_export_is_the_same_real_function_if_it_says_so(seed):
    rng = np.random.default_rng(seed)
    graph, x = random_graph(rng, smooth=False), rng.normal(size=3)
    model = to_onnx(graph)
    before, after = exactly([graph.output, from_onnx(model, "").output], x)
    assert (before == after).all() if is_exact(model) else np.allclose(*np.float64([before, after]))


def test_rounding_is_declared():
    x = nir.free(1)
    assert is_exact(to_onnx(nir.Graph(1, x * 0.1)))
    assert not is_exact(to_onnx(nir.Graph(1, x * 0.1), np.float32))
    assert not is_exact(to_onnx(nir.Graph(1, x * Fraction(1, 10))))


def test_sparse_layers_stay_small_and_executions_share_them():
    x = nir.free(10_000)
    model = nir.Graph(x.size, nir.linear(sparse.eye_array(x.size), x))
    exported = to_onnx(nir.Graph(x.size, model(x) - model(nir.relu(x))))
    assert len(exported.graph.sparse_initializer) == 1
    assert exported.ByteSize() < 400_000
