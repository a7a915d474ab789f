"""The commented site.toml that `edgeshm inspect --init` writes."""

import json

from edgeshm.files.overview import ChannelOverview, span_sentence
from edgeshm.site import Site
from edgeshm.table import Table

_FILE_KEYS = {
    "date_order": ('"dmy"', "or mdy or ymd, for dates like 03/04/25"),
    "decimal": ('","', "the decimal mark"),
    "time": ('["Date", "Time"]', "the column or columns that hold the time"),
    "timezone": ('"+01:00"', "if the logger's clock is not the site's, such as one with no daylight saving"),
    "missing": ("[-9999]", "the values that mean no reading"),
    "series": ('"Sensor"', "the column that says which sensor a row belongs to"),
}


def starter_site(table: Table, channels: list[ChannelOverview], site: Site) -> str:
    """It reads the files exactly as they were just read, and sets no limit: those are the engineer's to choose."""
    lines = [
        "# Settings for one site. Pass this file to any command with --config. Every key is optional.",
        f"# Written from {span_sentence(table)}",
        "",
        f"name = {toml_value(site.name)}  # MQTT topics start with edgeshm/<name>/",
        f"timezone = {toml_value(table.zone)}"
        if site.timezone
        else f"# timezone = {toml_value(table.zone or 'Asia/Shanghai')}  # for times written without a zone",
        '# step = "10min"  # the forecast grid; it must divide a day',
        "",
        "[mqtt]",
        '# broker = "mqtts://broker.local:8883"',
        "",
        "[files]  # needed only where a file leaves something open",
    ]
    given = site.files.model_dump(mode="json", exclude_defaults=True)
    lines += [f"{key} = {toml_value(value)}" for key, value in given.items()]
    lines += [f"# {key} = {example}  # {why}" for key, (example, why) in _FILE_KEYS.items() if key not in given]
    lines += [
        "",
        '# A "target" is forecast and watched, a "driver" explains the targets, and an "ignored" channel is left out.',
        "# The limits below only show the form. Take the real ones from the design or the assessment.",
    ]
    for one in channels:
        channel = one.channel
        lines += ["", f"[channels.{toml_value(channel.name)}]", f'role = "{channel.role}"  # {one.reason}']
        if channel.role == "ignored":
            continue
        lines.append(f"unit = {toml_value(channel.unit)}" if channel.unit else '# unit = "mm"')
        lines += [f"# {trouble}" for trouble in one.troubles]
        if channel.role == "target" and one.low is not None and one.high is not None:
            margin = (one.high - one.low) / 2
            above, below = one.high + margin, one.low - margin
            lines.append(f"# readings so far: {one.low:.6g} to {one.high:.6g}")
            lines.append(f"# limits = [{{ level = 1, above = {above:.6g} }}, {{ level = 1, below = {below:.6g} }}]")
    return "\n".join(lines) + "\n"


def toml_value(value: object) -> str:
    """JSON's strings, numbers and lists are also TOML's, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
