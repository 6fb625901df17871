"""Inputs whose answers can be seen at a glance: each class's score is one of two features."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# A row is robust while eps is below half the lead of its label: 0.5, 0.375 and 0.125.
ROWS = "0,1,0\n1,0.125,0.875\n0,0.625,0.375\n"
THEORY = """
theory Pair
  use ieee_float.Float64
  use caisar.types.Float64WithBounds as Feature
  use caisar.types.IntWithBounds as Label
  use caisar.model.Model
  use caisar.dataset.CSV
  use caisar.robust.ClassRobustCSV

  val constant eps: t

  goal Robust:
    robust Feature.{ lower = (0.0:t); upper = (1.0:t) } Label.{ lower = 0; upper = 1 }
      (read_model "net.onnx") (read_dataset "rows.csv") eps
end
"""


def write_linear(path, weights, shape=None):
    """An ONNX model that flattens its input and multiplies it by `weights`."""
    weights = np.asarray(weights, dtype=np.float32)
    nodes = [
        helper.make_node("Flatten", ["x"], ["h"]),
        helper.make_node("MatMul", ["h", "w"], ["y"]),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, *(shape or weights.shape[:1])])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, weights.shape[1]])
    graph = helper.make_graph(nodes, "linear", [x], [y], [numpy_helper.from_array(weights, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def write_inputs(folder):
    write_linear(folder / "net.onnx", np.eye(2))
    (folder / "rows.csv").write_text(ROWS)
    (folder / "robust.why").write_text(THEORY)
