"""`edgeshm export` and `edgeshm bench`."""

from enum import Enum
from typing import Annotated

import typer

from edgeshm.cli.options import ModelPath, UnusedConfig

app = typer.Typer()


class Precision(str, Enum):
    auto = "auto"
    fp32 = "fp32"
    fp16 = "fp16"
    int8 = "int8"


@app.command("export")
def export(
    folder: ModelPath,
    trt: Annotated[bool, typer.Option("--trt", help="Also build a TensorRT engine for this machine's GPU.")] = False,
    precision: Annotated[
        Precision, typer.Option(help="auto takes the fastest that forecasts as well as fp32.")
    ] = Precision.auto,
    plugin: Annotated[bool, typer.Option(help="With --trt, run ProbSparse attention in the fused kernel.")] = True,
    config: UnusedConfig = None,
) -> None:
    """Write a trained model's ONNX graph, which `forecast`, `replay` and `run` need."""
    from edgeshm.errors import InputError
    from edgeshm.model import GRAPH, open_model
    from edgeshm_export.engines import export_engine
    from edgeshm_export.graphs import Graphs, export_graphs
    from edgeshm_export.record import ENGINE

    if trt and precision is Precision.int8:
        raise InputError("An engine is fp32 or fp16. Leave out --trt for int8 on the CPU, or choose another precision.")
    model = open_model(folder)
    graphs = Graphs(model)
    model = export_graphs(model, precision.value, graphs)
    print(f"{folder / GRAPH} ({model.manifest.export['precision']})")
    if trt:
        model = export_engine(model, graphs, precision.value, plugin=plugin)
        print(f"{folder / ENGINE} ({model.manifest.export['engine']['precision']})")


@app.command("bench")
def bench(
    folder: ModelPath,
    seconds: Annotated[float, typer.Option(min=0, max=600, help="How long to time each row.")] = 1,
    config: UnusedConfig = None,
) -> None:
    """Print a model's latency and error for each back end and precision on this machine."""
    from edgeshm.model import open_model
    from edgeshm_export.bench import bench

    print(bench(open_model(folder), seconds=seconds))
