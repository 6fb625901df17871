"""ONNX models, lowered without rounding to the flat nodes of the NIR."""
