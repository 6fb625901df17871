"""CPU time to read a large convolution, and a VNN-LIB query on 3,072 inputs."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from caisar.models.onnx_import.reader import from_onnx
from caisar.nir import graph as nir
from caisar.spec_lang.vnnlib import compile_vnnlib


def report(label: str, work: Callable[[], object]) -> None:
    times = []
    for _ in range(3):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    print(f"{label}: {1000 * min(times):.0f} ms")


def convolution(channels: int, side: int) -> None:
    filters = np.random.default_rng(0).random((channels, channels, 3, 3), np.float32)
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)],
        "convolution",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, channels, side, side])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(filters, "w")],
    )
    model, entries = helper.make_model(graph), (channels * (3 * side - 2)) ** 2
    report(f"Conv with {entries:,} non-zeros", lambda: from_onnx(model, "convolution"))


def query(inputs: int) -> None:
    lines = [f"(declare-const X_{i} Real)" for i in range(inputs)]
    lines += [f"(declare-const Y_{j} Real)" for j in range(10)]
    for i, x in enumerate(np.random.default_rng(0).random(inputs)):
        lines += [f"(assert (<= X_{i} {x + 0.01}))", f"(assert (>= X_{i} {x - 0.01}))"]
    lines += ["(assert (or", *(f"(and (>= Y_{j} Y_0))" for j in range(1, 10)), "))"]
    model = nir.Graph(inputs, nir.take(nir.free(inputs), range(10)))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "query.vnnlib")).write_text("\n".join(lines))
        report(f"VNN-LIB with {inputs:,} inputs", lambda: compile_vnnlib(path, model))


if __name__ == "__main__":
    convolution(48, 32)
    query(3072)
