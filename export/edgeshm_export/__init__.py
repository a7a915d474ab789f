"""ONNX graphs, precision, and TensorRT engines with the ProbSparse plugin."""
