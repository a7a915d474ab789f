"""The default model when things are against it: its error over that of "same as yesterday", and its band's coverage.

    python benchmarks/forecast_hardships.py FILE... [--target NAME]... [--driver NAME]... [--until TIME --start TIME]

With --until and --start, it trains until the one and forecasts from the other, for a season that it never saw.
Otherwise it trains on the first 70% and meets each hardship in the rest.
"""

import tempfile
from pathlib import Path

import numpy as np
import typer
from tabulate import tabulate

from edgeshm.files import read_chosen
from edgeshm.forecast import Forecaster
from edgeshm.forecast.scoring import compare_with
from edgeshm.readings.grid import choose_grid, to_grid
from edgeshm.readings.stamps import parse_time
from edgeshm.site import Site
from edgeshm_train.fitting import TorchRunner
from edgeshm_train.networks import load_network
from edgeshm_train.training import train


class Trial:
    def __init__(self, past, table):
        with tempfile.TemporaryDirectory() as folder:
            self.model = train(past, Site(), Path(folder) / "model")
            self.runner = TorchRunner(load_network(self.model))
        self.grid, self.table = self.model.manifest.grid, table.select(self.model.manifest.channels)
        self.targets = len(self.table.columns("target"))

    def score(self, runs):
        """Each run is the gridded values that the gateway gets, and the origins to forecast from."""
        backtests = []
        for values, origins in runs:
            forecaster, made = Forecaster(self.model, self.runner, Site()), []
            for origin in origins:
                forecaster.advance(self.grid.number_at(int(self.table.times[0])), values[: origin + 1])
                forecast = forecaster.forecast()
                made.append(np.stack([forecast.lower, forecast.median, forecast.upper], 2))
            backtests.append(compare_with(values, origins, np.array(made), self.grid.step))
        whole = type(backtests[0])(*map(np.concatenate, zip(*(vars(one).values() for one in backtests), strict=True)))
        return whole.error, whole.coverage

    def onward(self, start, values=None):
        day, values = self.grid.per_day, self.table.values if values is None else values
        return self.score([(values, np.arange(start - 1, len(values) - day, 13 * day // 24))])

    def first_day_after(self, harm, start):
        """`harm(values, row)` strikes just before `row`, at six times in turn."""
        day, runs = self.grid.per_day, []
        for row in np.linspace(start + 3 * day, len(self.table.times) - 2 * day, 6).astype(int):
            values = self.table.values.copy()
            harm(values, row)
            runs.append((values, row + np.array([3, 10, 17]) * day // 24))
        return self.score(runs)


def hardships(table, day):
    cut = int(0.7 * len(table.times))
    trial = Trial(table.rows(stop=cut), table)
    yield "none", *trial.onward(cut)

    def outage(values, row):
        values[row - 3 * day : row] = np.nan

    def rezero(values, row):
        values[row:, : trial.targets] += 10 * np.nanstd(values[:cut, : trial.targets], 0)

    def bursts(values, row):
        for hours_ago in (4, 30, 70):
            start = row - hours_ago * day // 24
            values[start : start + day // 6, : trial.targets] += 20 * np.nanstd(values[:cut, : trial.targets], 0)
            values[start + day // 12 : start + day // 8] = np.nan

    yield "first day after a 3-day outage", *trial.first_day_after(outage, cut)
    yield "first day after an undeclared re-zeroing", *trial.first_day_after(rezero, cut)
    yield "first day after three bursts of junk", *trial.first_day_after(bursts, cut)
    dead = trial.table.values.copy()
    dead[cut:, trial.targets :] = np.nan
    yield "the drivers die", *trial.onward(cut, dead)
    wild, random = trial.table.values.copy(), np.random.default_rng(0)
    wild[cut:, trial.targets :] += (
        30 * np.nanstd(wild[:cut, trial.targets :], 0) * random.normal(size=(len(wild) - cut, 1))
    )
    yield "the drivers go wild", *trial.onward(cut, wild)
    alone = table.select([channel for channel in table.channels if channel.role == "target"])
    yield "no drivers at all", *Trial(alone.rows(stop=cut), alone).onward(cut)
    short = table.rows(start=cut - 7 * day)
    yield "seven days of history", *Trial(short.rows(stop=7 * day), short).onward(7 * day)


def main(
    files: list[Path],
    target: list[str] | None = None,
    driver: list[str] | None = None,
    until: str | None = None,
    start: str | None = None,
):
    table = read_chosen(files, Site(), target, driver)
    grid = choose_grid(table)
    table = to_grid(table, grid)
    if until and start:
        first = int(np.searchsorted(table.times, parse_time(start, table.zone)))
        trial = Trial(table.until(parse_time(until, table.zone)), table)
        rows = [("an unseen season", *trial.onward(first))]
    else:
        rows = list(hardships(table, grid.per_day))
    print(tabulate(rows, ("hardship", "error", "coverage"), "github", floatfmt=".2f"))


if __name__ == "__main__":
    typer.run(main)
