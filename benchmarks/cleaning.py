"""Cleaning and separation on a simulated bridge, beside statsmodels and vmdpy used directly.

python benchmarks/cleaning.py [--channels 100] [--days 365]
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
from statsmodels.tsa.arima.model import ARIMA
from vmdpy import VMD

from edgeshm.forecast.cleaning import GOOD, ORDER, REPAIRED, Cleaner
from edgeshm.forecast.separation import thermal
from edgeshm.readings.grid import choose_grid
from edgeshm_train.cleaning import fit_cleaning
from edgeshm_train.separation import MODES, fit_separation
from edgeshm_train.simulation import simulate

Result = TypeVar("Result")


def timed(label: str, work: Callable[[], Result], scale: float = 1) -> Result:
    start = time.process_time()
    result = work()
    print(f"{label:64} {(time.process_time() - start) * scale:10.5f} s")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--channels", type=int, default=100)
    parser.add_argument("--days", type=int, default=365)
    given = parser.parse_args()
    sound = simulate(days=given.days, targets=given.channels - 2, drivers=2)
    grid, chance = choose_grid(sound), np.random.default_rng(0)
    swing = np.median(np.ptp(sound.values.reshape(given.days, grid.per_day, -1), axis=1), axis=0)
    draw = chance.random(sound.values.shape)
    spiked, missing = draw < 0.002, draw > 0.99
    table = replace(sound, values=np.where(missing, np.nan, sound.values + spiked * 3 * swing))

    fit = timed("fit cleaning", lambda: fit_cleaning(table, grid))
    cleaner = Cleaner(fit)
    cleaned, flags = timed("clean every row", lambda: cleaner.run(table.values))
    timed("clean one step", lambda: [cleaner.run(row[None]) for row in table.values[:1000]], 1 / 1000)
    separation = timed(
        "fit separation", lambda: fit_separation(replace(table, values=cleaned), grid, table.columns("target"))
    )
    timed("separate every row", lambda: thermal(separation, cleaned))
    timed("separate one step", lambda: thermal(separation, cleaned[-separation.window :]))

    print("One channel's time, multiplied by the channels:")
    one, width = table.values[:, 0], given.channels
    fitted = timed("statsmodels: fit ARIMA", lambda: ARIMA(one, order=(ORDER, 1, 0)).fit(), width)
    timed("statsmodels: filter every row", lambda: fitted.model.filter(fitted.params, cov_type="none"), width)
    timed("statsmodels: extend by one step", lambda: [fitted.extend(one[:1]) for _ in range(20)], width / 20)
    day = sound.values[-separation.window :, 0]
    timed("vmdpy: decompose the trailing day", lambda: VMD(day, separation.alpha, 0, MODES, True, 0, 1e-6), width)

    print(f"Spikes of three daily swings repaired: {np.mean(flags[spiked] == REPAIRED):.2%}")
    print(f"Sound readings changed: {np.mean(flags[~spiked & ~missing] != GOOD):.4%}")


if __name__ == "__main__":
    main()
