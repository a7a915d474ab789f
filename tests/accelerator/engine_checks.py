"""What a TensorRT installation must do with an exported model. The same checks run on a GPU and on the stand-ins."""

from concurrent.futures import ThreadPoolExecutor

from edgeshm_export import FallingBack, open_runner
from edgeshm_export.engines import export_engine
from edgeshm_export.graphs import Graphs, export_graphs
from edgeshm_export.measuring import difference, is_deterministic
from edgeshm_export.record import export_record


def build_load_and_forecast(model, precision, plugin):
    graphs = Graphs(model)
    model = export_engine(export_graphs(model, "fp32", graphs), graphs, precision, plugin=plugin)
    engine, faults = export_record(model).engine, []
    assert (engine.precision, engine.plugin) == (precision, plugin)

    runner = open_runner(model, faults.append)
    assert isinstance(runner, FallingBack)
    with ThreadPoolExecutor(2) as threads:
        forecasts = list(threads.map(lambda window: runner(*window), graphs.windows))
    for window, forecast in zip(graphs.windows, forecasts, strict=True):
        assert difference(forecast, graphs.runner("fp32")(*window)) < {"fp32": 1e-4, "fp16": 0.03}[precision]
    assert is_deterministic(runner, graphs.windows[0])
    assert not faults
    return model
