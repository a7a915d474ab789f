"""What each input gives the tuned `compact` network: its error over that of "same as yesterday", with and without it.

    python benchmarks/forecast_ablations.py series.json

series.json is as for forecast_accuracy.py. The network is tuned on the first 70% of a series, and forecasts from up to
200 origins in the rest.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import typer
from tabulate import tabulate

from edgeshm.forecast.neighbours import NEIGHBOURS
from edgeshm.forecast.scoring import compare_with
from edgeshm.forecast.separation import with_parts
from edgeshm.site import Site
from edgeshm_train.dataset import prepare
from edgeshm_train.examples import Folds
from edgeshm_train.fitting import TorchRunner, fit
from edgeshm_train.networks import COMPACT
from edgeshm_train.selection import candidate
from edgeshm_train.separation import fit_separation
from edgeshm_train.views import fit_channel_view
from forecast_accuracy import listed


def variants(dataset, cut):
    """Each has a name, the rows that the network reads, and a view of them."""
    cleaned, targets = replace(dataset.gridded, values=dataset.inputs), dataset.targets
    view = fit_channel_view(cleaned.rows(stop=cut), dataset.grid.per_day)
    yield "as shipped", cleaned.values, view
    yield "no neighbours", cleaned.values, view.model_copy(update={"neighbours": ((-1,) * NEIGHBOURS,) * targets})
    yield "no ARIMA cleaning", dataset.actual, view

    parts = with_parts(cleaned, fit_separation(cleaned.rows(stop=cut), dataset.grid, range(targets)))
    thermal = range(len(cleaned.channels), len(cleaned.channels) + targets)
    neighbours = tuple(
        (*([one for one in own if one >= 0][: NEIGHBOURS - 2]), part, part + targets, *[-1] * NEIGHBOURS)[:NEIGHBOURS]
        for own, part in zip(view.neighbours, thermal, strict=True)
    )
    yield "VMD's parts as two of the neighbours", parts.values, view.model_copy(update={"neighbours": neighbours})


def errors(dataset, view, cut):
    """In the first six hours, and in the whole day."""
    folds = Folds.of(dataset, view, None)
    training = folds.before(view, cut)
    compact = candidate(COMPACT, view.shape, Site().train, training.days)
    network = compact.start()
    fit(network, training, None, compact.plan)
    backtest = folds.backtest(folds.between(view, cut, len(dataset.actual)), TorchRunner(network))
    early = compare_with(dataset.actual, backtest.origins, backtest.quantiles[:, : view.horizon // 4], view.step)
    return early.error, backtest.error


def main(listing: Path):
    measured = {}
    for name, table in listed(listing):
        dataset = prepare(table, Site(), 0.7)
        cut = int(0.7 * len(dataset.actual))
        for variant, inputs, view in variants(dataset, cut):
            measured.setdefault(variant, {})[name] = errors(replace(dataset, inputs=inputs), view, cut)
    rows = [
        (
            variant,
            *(f"{early:.3f} / {day:.3f}" for early, day in [*by.values(), np.exp(np.log([*by.values()]).mean(0))]),
        )
        for variant, by in measured.items()
    ]
    print(tabulate(rows, ("6 hours / 24 hours", *measured["as shipped"], "all"), "github"))


if __name__ == "__main__":
    typer.run(main)
