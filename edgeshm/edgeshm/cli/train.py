"""`edgeshm train`."""

from pathlib import Path
from typing import Annotated

import typer

from edgeshm.cli import options

app = typer.Typer()


@app.command("train")
def train(
    files: options.Files,
    out: Annotated[Path, typer.Option("-o", "--out", metavar="MODEL", help="The model folder to write.")],
    target: options.Targets = None,
    driver: options.Drivers = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="auto, compact, linear, seasonal, informer-senet, lstm, ...")
    ] = None,
    horizon: options.Horizon = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Use no reading after this time.")] = None,
    predict: options.Predict = None,
    context: options.Context = None,
    epochs: options.Epochs = None,
    batch: options.Batch = None,
    learning_rate: options.LearningRate = None,
    size: options.Sizes = None,
    seed: options.Seed = None,
    config: options.Config = None,
) -> None:
    """Learn to forecast and watch a site from its logger files."""
    import logging

    from edgeshm.clock import format_time, parse_time
    from edgeshm.errors import InputError
    from edgeshm.files import read_chosen
    from edgeshm.folder import REPORT
    from edgeshm.site import load_site, with_training

    settings = {"model": model, "horizon": horizon, "predict": predict, "context": context, "epochs": epochs}
    site = with_training(load_site(config), size, batch=batch, learning_rate=learning_rate, seed=seed, **settings)
    table = read_chosen(files, site, target, driver)
    if until:
        last = parse_time(until, table.zone)
        if last <= table.times[0]:
            start = format_time(table.times[0], table.zone)
            raise InputError(
                f"--until {until} leaves nothing to train on: the readings begin at {start}. Give a later time."
            )
        table = table.until(last)
    log = logging.getLogger(__name__)
    for role in ("target", "driver"):
        names = [channel.name for channel in table.channels if channel.role == role]
        log.info("%ss (%d): %s", role.capitalize(), len(names), ", ".join(names) or "none")

    from edgeshm_train.summary import summarise
    from edgeshm_train.training import train as train_model

    print(summarise(train_model(table, site, out).manifest))
    log.info("\nRead %s. Next: edgeshm export %s", out / REPORT, out)
