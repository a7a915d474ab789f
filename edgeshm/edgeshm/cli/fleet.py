"""`edgeshm fleet train` and `edgeshm fleet status`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgeshm.cli import options

if TYPE_CHECKING:
    from edgeshm.model import TrainedModel
    from edgeshm.site.training import FleetSettings

app = typer.Typer()
fleet = typer.Typer(help="Train and watch many sites.", no_args_is_help=True)
app.add_typer(fleet, name="fleet")
log = logging.getLogger(__name__)


@fleet.command("train")
def train(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Holds a folder with a site.toml for each site.")],
    workers: options.WorkerCount = None,
    ray: options.RayAddress = None,
    replace: Annotated[
        list[str] | None, typer.Option(metavar="SITE", help="A site's folder, or a glob, to retrain with no trial.")
    ] = None,
    page: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="PAGE", help="Instead of FOLDER/fleet.html.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="site.toml", help="Settings for all sites, under their own.")
    ] = None,
) -> None:
    """Train and export every site that has something new. Exits 1 if any failed."""
    from edgeshm.atomic import write_atomically
    from edgeshm_train.fleet.results import to_page, to_text
    from edgeshm_train.fleet.training import train_fleet
    from edgeshm_train.workers import Workers

    rows = train_fleet(folder, config, Workers(workers, ray), export_model, replace or ())
    print(to_text(rows))
    page = page or folder / "fleet.html"
    write_atomically(page, to_page(rows, folder.resolve().name, page.resolve().parent))
    log.info("Wrote %s.", page)
    if any(row.verdict.outcome == "failed" for row in rows):
        raise typer.Exit(1)


def export_model(model: "TrainedModel", settings: "FleetSettings") -> "TrainedModel":
    """Runs on the workers, which import it by name."""
    from edgeshm_export.graphs import export_graphs

    return export_graphs(model, settings.precision)


@fleet.command("status")
def status(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[FOLDER]", help="The fleet, to find missing sites and undeployed models.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="One line of JSON for each site.")] = False,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.1, max=60, help="Stop once the broker is quiet for this long.")
    ] = 1,
    config: options.Config = None,
) -> None:
    """List every gateway's state and alarms, from the central broker under [mqtt] in --config."""
    from edgeshm.errors import InputError
    from edgeshm.site import load_site
    from edgeshm_device.admin.fleet import gateways, retained_messages, status_json, status_lines

    mqtt, trained = load_site(config).mqtt, {}
    if folder:
        from edgeshm_train.fleet import trained_models

        trained = trained_models(folder, config)
    found = gateways(retained_messages(mqtt, wait), trained)
    if not found:
        raise InputError(
            f"{mqtt.broker} retains no gateway's status. Check `broker` under [mqtt] in --config, "
            "and that its access list lets this user read edgeshm/#."
        )
    for line in status_json(found) if as_json else status_lines(found):
        print(line)
