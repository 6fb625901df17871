"""Train the example's network on scikit-learn's 8x8 digits; write `digits.onnx` and `rows.csv`."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

HERE = Path(__file__).parent
ROWS = 50


def to_onnx(network: MLPClassifier) -> onnx.ModelProto:
    nodes, weights = [helper.make_node("Flatten", ["image"], ["h0"])], []
    for i, layer in enumerate(zip(network.coefs_, network.intercepts_, strict=True)):
        names = [f"weight{i}", f"bias{i}"]
        weights += map(numpy_helper.from_array, (x.astype(np.float32) for x in layer), names)
        if i + 1 < len(network.coefs_):
            nodes.append(helper.make_node("Gemm", [f"h{i}", *names], [f"z{i}"]))
            nodes.append(helper.make_node("Relu", [f"z{i}"], [f"h{i + 1}"]))
        else:
            nodes.append(helper.make_node("Gemm", [f"h{i}", *names], ["scores"]))
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 1, 8, 8])
    scores = helper.make_tensor_value_info("scores", TensorProto.FLOAT, [1, 10])
    graph = helper.make_graph(nodes, "digits", [image], [scores], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    train, test, train_labels, test_labels = train_test_split(pixels / 16, labels, random_state=0)
    network = MLPClassifier((32, 32), alpha=0.05, max_iter=1000, random_state=0)
    network.fit(train, train_labels)
    print(f"test accuracy: {network.score(test, test_labels):.3f}")
    onnx.save(to_onnx(network), HERE / "digits.onnx")
    rows = np.column_stack([test_labels, test])[:ROWS]
    np.savetxt(HERE / "rows.csv", rows, fmt="%g", delimiter=",")


if __name__ == "__main__":
    main()
