"""Day-ahead forecasts of the default model beside Chronos-2, TimesFM 2.5 and MSTL: error, pinball loss, coverage, time.

    pip install chronos-forecasting timesfm statsforecast
    python benchmarks/forecast_accuracy.py series.json

series.json maps a name to its `targets` and `drivers`, and NAME.csv, on a regular grid, lies in `series/` beside it.
The first 70% of each series is for training. With weather, the first driver's coming day is given as measured plus
1.5 °C of slowly varying error: simulated weather, the same for both models.
"""

import json
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import NormalDist

import numpy as np
import torch
import typer
from tabulate import tabulate

from edgeshm.arrays import fill
from edgeshm.files import read_chosen
from edgeshm.forecast import Forecaster
from edgeshm.forecast.scoring import compare_with
from edgeshm.forecast.weather import WeatherForecasts
from edgeshm.readings import Table
from edgeshm.readings.time import DAY, HOUR
from edgeshm.site import Site
from edgeshm_export import open_runner
from edgeshm_export.graphs import export_graphs
from edgeshm_train.training import train
from edgeshm_train.weather import simulate_weather_forecasts

LEVELS = np.array([0.05, 0.5, 0.95])
PEER_CONTEXT = 2048


@dataclass
class Case:
    table: Table
    weather: bool

    def __post_init__(self):
        self.step = int(self.table.times[1] - self.table.times[0])
        self.day, self.cut = DAY // self.step, int(0.7 * len(self.table.times))
        self.targets = len(self.table.columns("target"))
        self.issues = []
        if self.weather:
            measured = self.table.values[:, self.targets]
            self.issues = simulate_weather_forecasts(np.random.default_rng(1), self.table.times, measured, 1.5, 24)

    def context(self, origin):
        return self.table.values[max(origin + 1 - PEER_CONTEXT, 0) : origin + 1].T


def edgeshm(case):
    """Each model gives a function from ascending origin rows to (lead, target, quantile)."""
    site = Site.model_validate({"weather": {"driver": case.table.names[case.targets]} if case.weather else None})
    with tempfile.TemporaryDirectory() as folder:
        model = train(case.table.rows(stop=case.cut), site, Path(folder) / "model")
        model = export_graphs(model, "auto")
        forecaster = Forecaster(model, open_runner(model, print), site)
    for issue in case.issues:
        forecaster.take_weather(issue)
    first, values = model.manifest.grid.number_at(int(case.table.times[0])), case.table.values

    def forecast(origin):
        forecaster.advance(first, values[: origin + 1])
        made = forecaster.forecast()
        return np.stack([made.lower, made.median, made.upper], 2)

    return forecast


@cache
def chronos_pipeline():
    from chronos import Chronos2Pipeline

    return Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")


def chronos(case):
    def forecast(origin):
        context = case.context(origin)
        drivers = dict(zip(case.table.names[case.targets :], context[case.targets :], strict=True))
        given = {"target": context[: case.targets], "past_covariates": drivers}
        outlook = WeatherForecasts(case.issues, 12 * HOUR).outlook(case.table.times[[origin]], 24)[0, 0]
        if not np.isnan(outlook).any():
            ahead = np.interp(np.arange(1, case.day + 1) * case.step / HOUR, np.arange(25), outlook)
            given["future_covariates"] = {next(iter(drivers)): ahead}
        with torch.inference_mode():
            quantiles, _ = chronos_pipeline().predict_quantiles([given], case.day, quantile_levels=LEVELS.tolist())
        return quantiles[0].float().numpy().transpose(1, 0, 2)

    return forecast


@cache
def timesfm_model():
    from timesfm import TimesFM_2p5_200M_torch

    return TimesFM_2p5_200M_torch.from_pretrained("google/timesfm-2.5-200m-pytorch", torch_compile=False)


def timesfm(case):
    """Each target alone, with the settings on the model's card. It gives deciles, so its band is widened to 90%."""
    from timesfm import ForecastConfig

    settings = ForecastConfig(
        max_context=1024,
        max_horizon=case.day,
        per_core_batch_size=case.targets,
        normalize_inputs=True,
        use_continuous_quantile_head=True,
        fix_quantile_crossing=True,
    )
    timesfm_model().compile(settings)

    def forecast(origin):
        median, deciles = timesfm_model().forecast(case.day, list(case.context(origin)[: case.targets]))
        spread = (deciles[..., [1, 5, 9]] - median[..., None]) * NormalDist().inv_cdf(0.95) / NormalDist().inv_cdf(0.9)
        return (median[..., None] + spread).transpose(1, 0, 2)

    return forecast


def mstl(case):
    from statsforecast.models import MSTL

    def forecast(origin):
        made = [
            MSTL(case.day).forecast(one, case.day, level=[90]) for one in fill(case.context(origin)[: case.targets])
        ]
        return np.array([[one["lo-90"], one["mean"], one["hi-90"]] for one in made]).transpose(2, 0, 1)

    return forecast


def measure(case, model, count, kept, bfloat16):
    """`kept` is a file for a peer's forecasts, which take minutes. Times are always measured afresh, in float32."""
    origins = np.linspace(case.cut - 1, len(case.table.times) - case.day - 1, count).astype(int)
    forecast = model(case)
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        quantiles = np.load(kept) if kept and kept.exists() else np.array([forecast(origin) for origin in origins])
    if kept:
        np.save(kept, quantiles)
    backtest = compare_with(case.table.values, origins, quantiles, case.step)
    miss = backtest.actual[..., None] - quantiles
    pinball = backtest.mean_where_scored(np.maximum(LEVELS * miss, (LEVELS - 1) * miss).mean(3)) / backtest.errors()[1]
    seconds = []
    for origin in origins[-1] + 1 + np.arange(9 if model is edgeshm else 2):
        began = time.perf_counter()
        forecast(origin)
        seconds.append(time.perf_counter() - began)
    return (
        backtest.error,
        np.exp(np.log(pinball).mean()),
        backtest.coverage,
        1000 * sorted(seconds)[(len(seconds) - 1) // 2],
    )


def listed(listing):
    """The series that have a driver, and two weeks to train on."""
    for name, facts in json.loads(listing.read_text()).items():
        table = read_chosen([listing.parent / "series" / f"{name}.csv"], Site(), facts["targets"], facts["drivers"])
        if facts["drivers"] and 0.7 * (table.times[-1] - table.times[0]) >= 14 * DAY:
            yield name, table


def main(
    listing: Path,
    origins: int = 30,
    keep: Path | None = None,
    models: str = "edgeshm,chronos,timesfm,mstl",
    weather: bool = False,
    bfloat16: bool = False,
):
    """Errors and pinball losses are over the error of "same as yesterday", as geometric means.

    --bfloat16 scores Chronos-2 under autocast. Keep a separate --keep folder for it.
    """
    rows = []
    for name, table in listed(listing):
        case = Case(table, weather)
        for model in (edgeshm, chronos, timesfm, mstl):
            if model.__name__ in models.split(",") and not (weather and model in (timesfm, mstl)):
                kept = (
                    keep / f"{name}-{model.__name__}-{origins}-{weather}.npy" if keep and model is not edgeshm else None
                )
                rows.append((name, model.__name__, *measure(case, model, origins, kept, bfloat16 and model is chronos)))
    for model in dict.fromkeys(row[1] for row in rows):
        rows.append(("all", model, *np.exp(np.log([row[2:] for row in rows if row[1] == model]).mean(0))))
    print(
        tabulate(rows, ("series", "model", "error", "pinball", "coverage", "ms a forecast"), "github", floatfmt=".3f")
    )


if __name__ == "__main__":
    typer.run(main)
