"""Make up loan applicants and train the small networks that the examples here are about."""

from pathlib import Path

import numpy as np
import onnx
from sklearn.neural_network import MLPClassifier

from caisar.nir import graph
from caisar.nir.export import to_onnx

HERE = Path(__file__).parent
COLUMNS = "income,debt,defaults,sex,home_own,home_rent,home_free"
CENTRE = np.array([50.0, 20.0, 1.5, 0.5, 0.5, 0.5, 0.5])
SCALE = np.array([32.0, 16.0, 2.0, 1.0, 1.0, 1.0, 1.0])
KEPT = 20


def applicants(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Income and debt are in thousands. Class 1 is a good risk."""
    random = np.random.default_rng(0)
    income, debt = random.integers(15, 91, count), random.integers(0, 41, count)
    defaults, sex = random.integers(0, 4, count), random.integers(0, 2, count)
    home = np.eye(3)[random.integers(0, 3, count)]
    good = income - debt - 8 * defaults + 8 * home[:, 0] > 22
    return np.column_stack([income, debt, defaults, sex, home]), good.astype(int)


def save(network: MLPClassifier, name: str, bits: int | None = None) -> None:
    """Outputs 0 and 1 score a bad and a good risk, from features in their own units."""
    node = (graph.free(len(CENTRE)) - CENTRE) * (1 / SCALE)
    for layer, (weights, bias) in enumerate(zip(network.coefs_, network.intercepts_, strict=True)):
        if bits:
            step = np.abs(weights).max() / (2 ** (bits - 1) - 1)
            weights = step * np.round(weights / step)
        node = graph.linear(weights.T, graph.relu(node) if layer else node) + bias
    scores = graph.linear([[-0.5], [0.5]], node)
    onnx.save(to_onnx(graph.Graph(len(CENTRE), scores), np.float32, dense=True), HERE / name)


def main() -> None:
    features, labels = applicants(1000)
    for seed, name in enumerate(["credit", "credit_b", "credit_c"]):
        network = MLPClassifier((8, 8), alpha=1.0, solver="lbfgs", max_iter=5000, random_state=seed)
        network.fit((features[KEPT:] - CENTRE) / SCALE, labels[KEPT:])
        save(network, f"{name}.onnx")
        if seed == 0:
            save(network, "credit_8bit.onnx", bits=8)
    lines = [
        ",".join([("bad", "good")[label], *(f"{value:g}" for value in row)])
        for row, label in zip(features[:KEPT], labels, strict=False)
    ]
    (HERE / "applicants.csv").write_text("\n".join([f"risk,{COLUMNS}", *lines, ""]))


if __name__ == "__main__":
    main()
