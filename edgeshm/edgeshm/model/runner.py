"""Running an exported graph. Every back end takes and gives the same arrays."""

from pathlib import Path
from typing import Protocol

from edgeshm.arrays import Floats
from edgeshm.errors import ModelError


class Runner(Protocol):
    def __call__(self, past: Floats, future: Floats) -> Floats:
        """float32 (batch, past_length, past_features) and (batch, future_length, future_features) in;
        (batch, future_length, outputs) out."""


class OnnxRunner:
    def __init__(self, graph: Path | bytes, *, threads: int = 0) -> None:
        """With `threads` at 0, ONNX Runtime uses every core."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Forecasts are minutes apart, so spinning threads would only take the cores from the rest of the gateway.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # The arena would hold on to a large site's working memory between forecasts.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        try:
            self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise ModelError(f"ONNX Runtime cannot load the graph: {error}. Run `edgeshm export` again.") from None

    def __call__(self, past: Floats, future: Floats) -> Floats:
        return self._session.run(None, {"past": past, "future": future})[0]
