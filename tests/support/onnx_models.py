"""Small ONNX models, and onnxruntime as the oracle for what they mean."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from caisar.models.onnx_import.reader import from_onnx
from caisar.nir.evaluate import values


def model_of(nodes, inputs, stored=None, outputs=("y",), opset=18, kind=np.float32):
    """`inputs` maps names to shapes, and `stored` maps names to arrays."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, element, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, element, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(a), name) for name, a in (stored or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def run(model, x):
    """onnxruntime's float outputs, end to end, on a flat input."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feeds, rest = {}, np.asarray(x)
    for given in session.get_inputs():
        shape = [size if isinstance(size, int) else 1 for size in given.shape]
        part, rest = np.split(rest, [np.prod(shape, dtype=int)])
        feeds[given.name] = part.reshape(shape).astype("d" if "double" in given.type else "f")
    outputs = session.run(None, feeds)
    arrays = [np.array([*y[0].values()]) if isinstance(y, list) else y for y in outputs]
    return np.concatenate([y.ravel() for y in arrays if y.dtype.kind == "f"])


def evaluate(graph, x):
    return values([graph.output], np.asarray(x, dtype=np.float64)[None])[0][0]


def assert_read_as_run(model, low=-2.0, high=2.0):
    """The graph, which agrees with onnxruntime on a random point."""
    graph = from_onnx(model, "test.onnx")
    x = np.random.default_rng(0).uniform(low, high, graph.input_size).astype(np.float32)
    np.testing.assert_allclose(
        evaluate(graph, x), run(model, x), rtol=2e-4, atol=2e-5, strict=False
    )
    return graph
