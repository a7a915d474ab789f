"""Running a graph on ONNX Runtime. The gateway's child process imports this, so it needs no more than numpy."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgeshm.errors import ModelError

if TYPE_CHECKING:
    from edgeshm.arrays import Floats


def in_slices(run: Callable[["Floats", "Floats"], "Floats"], rows: int, past: "Floats", future: "Floats") -> "Floats":
    """Run any number of rows through a graph that takes exactly `rows`. The last slice is filled with zeros."""
    outputs = []
    for start in range(0, len(past), rows):
        given = [whole[start : start + rows] for whole in (past, future)]
        if missing := rows - len(given[0]):
            given = [np.pad(part, ((0, missing), (0, 0), (0, 0))) for part in given]
        outputs.append(run(*given))
    return np.concatenate(outputs)[: len(past)]


class OnnxRunner:
    def __init__(self, graph: Path | bytes, *, threads: int = 0) -> None:
        """With `threads` at 0, ONNX Runtime uses every core."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Errors only. Its warnings are of optimisations that it left out.
        options.log_severity_level = 3
        # Forecasts are minutes apart, so spinning threads would only take the cores from the rest of the gateway.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # The arena would hold on to a large site's working memory between forecasts.
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        try:
            self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise ModelError(f"ONNX Runtime cannot load the graph: {error}.", "Run `edgeshm export` again.") from None
        self.rows: int = self._session.get_inputs()[0].shape[0]

    def __call__(self, past: "Floats", future: "Floats") -> "Floats":
        return in_slices(self._run, self.rows, past, future)

    def _run(self, past: "Floats", future: "Floats") -> "Floats":
        return self._session.run(None, {"past": past, "future": future})[0]
