"""TensorRT: the ProbSparse kernel and plugin, building engines, and running them."""
