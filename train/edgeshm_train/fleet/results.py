"""The table and the page that end a fleet's training."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

from tabulate import tabulate

from edgeshm import pages
from edgeshm.folder import REPORT, Model
from edgeshm.text import one_line
from edgeshm_train.fleet.record import Outcome, Verdict

# Those that need a person come first.
_COLOURS: dict[Outcome, str] = {
    "failed": "red",
    "review": "amber",
    "trained": "green",
    "replaced": "green",
    "kept": "blue",
    "waiting": "grey",
    "unchanged": "grey",
}


@dataclass(frozen=True)
class Standing:
    """The model that is in a site's folder now, with the scores from its own training."""

    id: str
    report: Path
    targets: int
    end: str
    error: float
    coverage: float

    @classmethod
    def of(cls, model: Model) -> "Standing":
        scores = model.manifest.scores
        end = pages.moment(scores.end, model.manifest.zone).partition(" ")[0]
        return cls(model.id, model.folder / REPORT, len(scores.targets), end, scores.error, scores.coverage)


@dataclass(frozen=True)
class Row:
    label: str
    verdict: Verdict
    model: Standing | None
    notes: tuple[str, ...] = ()
    seconds: float | None = None
    attempts: int = 1

    @property
    def needs_a_person(self) -> bool:
        return self.verdict.outcome in ("failed", "review")

    @property
    def headline(self) -> str:
        return one_line(f"{self.label}: {self.verdict.outcome}. {self.verdict.why}")


def to_text(rows: Sequence[Row]) -> str:
    headers = ("site", "outcome", "model", "targets", "trained to", "error", "in band", "trial: old", "new", "seconds")
    cells = []
    for row in rows:
        model, trial = row.model, row.verdict.trial
        about = (model.id, model.targets, model.end, model.error, model.coverage) if model else (None,) * 5
        tried = (trial.old, trial.new) if trial else (None, None)
        cells.append((one_line(row.label), row.verdict.outcome, *about, *tried, row.seconds))
    formats = ("", "", "", "", "", ".2f", ".0%", ".3f", ".3f", ".0f")
    lines = [tabulate(cells, headers, floatfmt=formats, missingval="-", disable_numparse=[0, 2]), ""]
    counts = ", ".join(f"{count} {outcome}" for outcome, count in _counts(rows).items())
    lines.append(f'{counts}. Errors are over that of "same as yesterday".')
    if behind := _behind(rows):
        lines.append(one_line(f'These do NOT beat "same as yesterday": {", ".join(behind)}.'))
    return "\n".join(lines + [row.headline for row in rows if row.needs_a_person])


def to_page(rows: Sequence[Row], name: str, folder: Path) -> bytes:
    """`folder` is where the page will lie, for its links to each site's report."""
    return pages.render(
        Path(__file__).with_name("fleet.html"),
        name=name,
        made=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        rows=sorted(rows, key=lambda row: list(_COLOURS).index(row.verdict.outcome)),
        counts=_counts(rows),
        colours=_COLOURS,
        behind=_behind(rows),
        link=lambda model: "./" + quote(os.fsencode(Path(os.path.relpath(model.report, folder)).as_posix())),
    ).encode(errors="replace")


def _counts(rows: Sequence[Row]) -> dict[Outcome, int]:
    counts = Counter(row.verdict.outcome for row in rows)
    return {outcome: counts[outcome] for outcome in _COLOURS if counts[outcome]}


def _behind(rows: Sequence[Row]) -> list[str]:
    return [row.label for row in rows if row.model and not row.model.error < 1]
