"""False pages and found creep in simulated years with seasons, after one month of training.

    python benchmarks/alarm_years.py [--sites 100] [--first-seed 2000] [--years 1]

Each site has its own climate, starts in its own month, and has 8 targets, 2 thermometers and sensor faults. Its gauges
also follow the seasons in ways that a month cannot show. It is played once untouched, and once with creep of 3 swings
a year on one gauge.
"""

import argparse
import logging
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from edgeshm.detect.trend_table import trends_of_table
from edgeshm.monitor.replay import replay
from edgeshm.readings.time import DAY, HOUR
from edgeshm.site import Site
from edgeshm_train.simulation import START, simulate
from edgeshm_train.training import train

TARGETS, TRAINED_DAYS, CREEP = 8, 30, 3
FIGURES = ("found", "named", "covered", "others named")
# The detectors do not depend on the forecasting model, so the quickest is used.
SITE = Site.model_validate({"train": {"model": "seasonal"}})


def one_site(years: int, seed: int) -> dict:
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    days, start = TRAINED_DAYS + 365 * years, START + seed % 12 * 30 * DAY
    table = simulate(days=days, targets=TARGETS, step=HOUR, seed=seed, faults=True, seasons=True, start=start)
    cut, gauge = start + TRAINED_DAYS * DAY, seed % TARGETS
    with tempfile.TemporaryDirectory() as folder:
        model = train(table.until(cut), SITE, Path(folder) / "model")
    creep = (-1) ** (seed // TARGETS) * CREEP * model.manifest.detectors.swing[gauge] / (365 * DAY)
    creeping = replace(table, values=table.values.copy())
    creeping.values[:, gauge] += creep * (table.times - cut).clip(0)

    def raised(given):
        events = replay(SITE, model, None, given, cut)
        return [event for event in events if event.kind in ("shift", "drift") and event.state == "raised"]

    healthy = raised(table)
    found = [
        (event.time - cut) / DAY
        for event in raised(creeping)
        if event.channel == table.names[gauge]
        and event.evidence.get("test") == "trend"
        and event.evidence["change"] * creep > 0
    ]
    trends = {one.channel: one for one in trends_of_table(creeping.rows(start=-365 * 24), SITE)}
    own = trends.pop(table.names[gauge])
    return {
        "pages": [f"{seed} {event.channel}" for event in healthy if event.level > 1],
        "advisories": Counter(event.evidence.get("test", event.rule) for event in healthy if event.level == 1),
        "found": min(found, default=np.inf),
        "covered": own.low <= creep * 30.44 * DAY <= own.high,
        "named": own.verdict != "no clear trend",
        "others named": sum(one.verdict != "no clear trend" for one in trends.values()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sites", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--years", type=int, default=1)
    given = parser.parse_args()
    with ProcessPoolExecutor(2) as pool:
        sites = list(pool.map(partial(one_site, given.years), range(given.first_seed, given.first_seed + given.sites)))
    years, pages = given.sites * given.years, [page for site in sites for page in site["pages"]]
    advisories = sum((site["advisories"] for site in sites), Counter())
    found, named, covered, others = np.array([[site[key] for site in sites] for key in FIGURES])
    print(f"false pages: {len(pages)} in {years} site-years {pages}")
    print(f"advisories per channel-year: {advisories.total() / years / TARGETS:.2f} {dict(advisories)}")
    print(f"creep raised `drift` within a year: {np.mean(found <= 365):.0%}, in a median {np.median(found):.0f} days")
    print(f"`edgeshm trend` on the last year names it: {named.mean():.0%}")
    print(f"its 95% interval holds the added rate: {covered.mean():.0%}")
    print(f"healthy gauges that it names: {others.mean() / (TARGETS - 1):.1%}")


if __name__ == "__main__":
    main()
