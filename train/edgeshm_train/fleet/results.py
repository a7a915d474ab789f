"""The table and the page that end a fleet's training."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

from edgeshm import pages
from edgeshm.model import REPORT, TrainedModel
from edgeshm.text import one_line, terminal_table
from edgeshm_train.fleet.record import Decision, Outcome

_COLUMNS = {"site": "", "outcome": "", "model": "", "targets": "d", "trained to": "", "error": ".2f"}
_COLUMNS |= {"in band": ".0%", "trial: old": ".3f", "new": ".3f", "seconds": ".0f"}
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
class ModelSummary:
    """The model that is in a site's folder now, with the scores from its own training."""

    id: str
    report: Path
    targets: int
    end: str
    error: float
    coverage: float

    @classmethod
    def of(cls, model: TrainedModel) -> "ModelSummary":
        scores = model.manifest.scores
        end = pages.moment(scores.end, model.manifest.zone).partition(" ")[0]
        return cls(model.id, model.folder / REPORT, len(scores.targets), end, scores.error, scores.coverage)


@dataclass(frozen=True)
class SiteResult:
    label: str
    verdict: Decision
    model: ModelSummary | None
    notes: tuple[str, ...] = ()
    seconds: float | None = None
    attempts: int = 1

    @property
    def needs_a_person(self) -> bool:
        return self.verdict.outcome in ("failed", "review")

    @property
    def headline(self) -> str:
        return one_line(f"{self.label}: {self.verdict.outcome}. {self.verdict.why}")


def to_text(rows: Sequence[SiteResult]) -> str:
    cells = []
    for row in rows:
        model, trial = row.model, row.verdict.trial
        about = (model.id, model.targets, model.end, model.error, model.coverage) if model else (None,) * 5
        tried = (trial.old, trial.new) if trial else (None, None)
        cells.append((row.label, row.verdict.outcome, *about, *tried, row.seconds))
    lines = [terminal_table(_COLUMNS, cells), ""]
    counts = ", ".join(f"{count} {outcome}" for outcome, count in _counts(rows).items())
    lines.append(f'{counts}. Errors are divided by that of "same as yesterday".')
    if behind := _behind(rows):
        lines.append(one_line(f'These do NOT beat "same as yesterday": {", ".join(behind)}.'))
    return "\n".join(lines + [row.headline for row in rows if row.needs_a_person])


def to_page(rows: Sequence[SiteResult], name: str, folder: Path) -> bytes:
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


def _counts(rows: Sequence[SiteResult]) -> dict[Outcome, int]:
    counts = Counter(row.verdict.outcome for row in rows)
    return {outcome: counts[outcome] for outcome in _COLOURS if counts[outcome]}


def _behind(rows: Sequence[SiteResult]) -> list[str]:
    return [row.label for row in rows if row.model and not row.model.error < 1]
