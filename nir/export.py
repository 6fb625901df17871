"""Graphs as ONNX models, to be inspected or handed on. It is here so that provers can reach it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper
from scipy import sparse

from caisar.nir import graph as nir
from caisar.nir.arrays import Exact
from caisar.nir.curves import Curve

_OPSET, _IR_VERSION = 13, 7
CURVE_NAMES: dict[Curve, str] = {
    curve: curve.name.capitalize() for curve in Curve if curve is not Curve.SQUARE
}
"""A curve is named after its ONNX operator, which is read and written with no further rule."""
_BINARY: dict[type[nir.Operator], str] = {
    nir.Add: "Add",
    nir.Subtract: "Sub",
    nir.Multiply: "Mul",
    nir.Divide: "Div",
    nir.Maximum: "Max",
    nir.Minimum: "Min",
}


def to_onnx(graph: nir.Graph, kind: DTypeLike = np.float64, dense: bool = False) -> onnx.ModelProto:
    """A model from `X` to `Y`, each of shape (1, size), with weights of that kind of float.

    Its metadata `exact` says whether every weight was stored without rounding; if so, it denotes
    the same real function. Sparse matrices stay sparse unless `dense`, which few runtimes need
    and most verifiers do.
    """
    writer = _Writer(np.dtype(kind), dense)
    (output,) = nir.inline([graph.output])
    nodes = list(nir.walk([output]))
    for node in nodes:
        writer.plan(node)
    for node in nodes:
        writer.write(node)
    if not (writer.nodes and writer.nodes[-1].output[0] == writer.names[output]):
        writer.emit("Identity", [writer.names[output]])
    writer.nodes[-1].output[0] = "Y"
    element = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
    used = {name for node in writer.nodes for name in node.input}
    proto = helper.make_graph(
        writer.nodes,
        graph.name or "goal",
        [helper.make_tensor_value_info("X", element, [1, graph.input_size])],
        [helper.make_tensor_value_info("Y", element, [1, output.size])],
        [tensor for tensor in writer.tensors if tensor.name in used],
        sparse_initializer=writer.sparse_tensors,
    )
    model = helper.make_model(
        proto,
        producer_name="caisar",
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    helper.set_model_props(model, {"exact": str(writer.exact).lower()})
    return model


def _layer(node: nir.Node) -> tuple[nir.Node, Exact] | None:
    """The product and the bias, if the node is a matrix product plus a constant."""
    if isinstance(node.operator, nir.Add):
        product, bias = node.arguments
        if isinstance(product.operator, nir.Linear) and isinstance(bias.operator, nir.Constant):
            return product, bias.operator.values
    return None


class _Writer:
    def __init__(self, kind: np.dtype[Any], dense: bool) -> None:
        self._kind, self._dense = kind, dense
        self._matrices: dict[bytes, str] = {}
        self._wanted: dict[nir.Node, bool] = {}
        self.names: dict[nir.Node, str] = {}
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[onnx.TensorProto] = []
        self.sparse_tensors: list[onnx.SparseTensorProto] = []
        self.exact = True

    def plan(self, node: nir.Node) -> None:
        """A product that only ever gets a bias is written with it, as one Gemm."""
        fused = (_layer(node) or [None])[0]
        for argument in node.arguments:
            self._wanted[argument] = self._wanted.get(argument, False) or argument != fused

    def write(self, node: nir.Node) -> None:
        if self._wanted.get(node, True):
            self.names[node] = self._name(node)

    def emit(self, operator: str, inputs: Sequence[str], **attributes: Any) -> str:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def _name(self, node: nir.Node) -> str:
        if layer := _layer(node):
            return self._product(layer[0], self._store(self._rounded(layer[1])))
        inputs = [self.names[argument] for argument in node.arguments]
        match operator := node.operator:
            case nir.Input():
                return "X"
            case nir.Constant():
                return self._store(self._rounded(operator.values)[None])
            case nir.Linear():
                return self._product(node, self._store(np.zeros(node.size, self._kind)))
            case nir.Take():
                return self.emit("Gather", [*inputs, self._store(operator.indices)], axis=1)
            case nir.Concat():
                return self.emit("Concat", inputs, axis=1)
            case nir.Map(curve=Curve.SQUARE):
                return self.emit("Mul", inputs * 2)
            case nir.Map():
                return self.emit(CURVE_NAMES[operator.curve], inputs)
            case nir.Parameter():
                raise ValueError("a graph over a dataset's row has no ONNX form until it is given")
        return self.emit(_BINARY[type(operator)], inputs)

    def _product(self, node: nir.Node, bias: str) -> str:
        operator = node.operator
        assert isinstance(operator, nir.Linear)
        if operator.key not in self._matrices:  # Executions of one model share their weights.
            self._matrices[operator.key] = self._store_matrix(operator.matrix)
        inputs = [self.names[node.arguments[0]], self._matrices[operator.key], bias]
        return self.emit("Gemm", inputs, transB=1)

    def _store_matrix(self, matrix: nir.Matrix) -> str:
        if isinstance(matrix, np.ndarray):
            return self._store(self._rounded(matrix))
        if self._dense or not matrix.nnz:
            return self._store(self._rounded(matrix.toarray()))
        name, entries = f"sparse_{len(self.sparse_tensors)}", sparse.coo_array(matrix)
        entries.sum_duplicates()  # There are none, but it also sorts, as ONNX requires.
        places = np.ravel_multi_index(entries.coords, matrix.shape)
        values = numpy_helper.from_array(self._rounded(entries.data), name)
        indices = numpy_helper.from_array(places.astype(np.int64))
        self.sparse_tensors.append(helper.make_sparse_tensor(values, indices, matrix.shape))
        return name

    def _store(self, array: NDArray[Any]) -> str:
        self.tensors.append(numpy_helper.from_array(array, f"data_{len(self.tensors)}"))
        return self.tensors[-1].name

    def _rounded(self, values: Exact) -> NDArray[Any]:
        with np.errstate(over="ignore"):
            stored = values.astype(np.float64).astype(self._kind)
        if not np.isfinite(stored).all():
            raise OverflowError(f"a weight is beyond the range of {self._kind}")
        self.exact &= bool((stored.astype(np.float64) == values).all())
        return stored
