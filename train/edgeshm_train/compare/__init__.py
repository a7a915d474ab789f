"""The papers' experiments on a user's own readings. Nothing here chooses or calibrates a deployed model."""

import logging
from pathlib import Path

from edgeshm.atomic import write_atomically
from edgeshm.readings import Table
from edgeshm.site import Site
from edgeshm_train.compare import page, results
from edgeshm_train.compare.recipe import Recipe
from edgeshm_train.compare.runs import Mapper, run_recipe
from edgeshm_train.compare.summary import summarise

log = logging.getLogger(__name__)


def run_experiment(table: Table, site: Site, recipe: Recipe, folder: Path, name: str, mapper: Mapper = map) -> str:
    """Gives the main table as text. Files carry `name`, so that several recipes can share a folder and its runs."""
    runs = run_recipe(table, site, recipe, folder / "runs", mapper)
    rows = summarise(runs)
    files = {
        f"results-{name}.csv": results.to_csv(results.summary_records(rows)),
        f"results-{name}-channels.csv": results.to_csv(list(results.channel_records(runs))),
        f"results-{name}.json": results.to_json(recipe, rows, runs),
        f"results-{name}.html": page.render(site.name, recipe, rows),
    }
    for file, content in files.items():
        write_atomically(folder / file, content)
    log.info("Wrote %s, with CSV and JSON beside it.", folder / f"results-{name}.html")
    return page.to_text(rows)
