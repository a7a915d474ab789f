"""`edgeshm fleet train`: see which sites have changed, send those to the workers, and install what comes back."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from edgeshm.errors import InputError, suggest
from edgeshm.files.paths import expand
from edgeshm.folder import GRAPH, Model
from edgeshm.site import Site
from edgeshm.site.gateway import GatewaySections
from edgeshm_train.fleet import shelf
from edgeshm_train.fleet.job import Answer, Exporter, Job, run_job
from edgeshm_train.fleet.record import Record, Verdict, inputs_digest, read_record, settings_digests, write_record
from edgeshm_train.fleet.results import Row, Standing
from edgeshm_train.fleet.sites import Member, find_sites
from edgeshm_train.workers import Done, Workers
from edgeshm_train.workers.pool import describe_fault

log = logging.getLogger(__name__)

_SCRATCH = re.compile(r"\S*edgeshm-\w+[/\\]files")


@dataclass(frozen=True, eq=False)
class _Due:
    """A site with work to do. `trained_under` is empty unless the fleet trained the standing model, `old_id`."""

    member: Member
    site: Site
    files: list[Path]
    size: int
    settings: dict[str, str]
    inputs: str
    old_id: str | None
    trained_under: dict[str, str]
    damage: str
    forced: bool


def train_fleet(
    fleet: Path, config: Path | None, workers: Workers, export: Exporter, replace: Sequence[str] = ()
) -> list[Row]:
    """`replace` names sites, or globs of them, whose new model needs no trial. Each site is saved as it finishes."""
    members = find_sites(fleet, config)
    forced = _matching(replace, [member.label for member in members])
    try:
        lock = FileLock(fleet / ".fleet.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another `edgeshm fleet train` is running on {fleet}. Wait for it to end.") from None
    with lock:
        surveyed = [_survey(member, forced=member.label in forced) for member in members]
        rows = [one for one in surveyed if isinstance(one, Row)]
        # The largest go first, so that none of them is left running alone at the end.
        due = sorted((one for one in surveyed if isinstance(one, _Due)), key=lambda one: -one.size)
        log.info("%d of %d sites have something new.", len(due), len(members))
        for count, (one, done) in enumerate(workers.run(run_job, due, partial(_pack, export=export)), 1):
            rows.append(_settle(one, done))
            log.info("[%d/%d] %s", count, len(due), rows[-1].headline)
    return sorted(rows, key=lambda row: row.label)


def _matching(patterns: Sequence[str], labels: list[str]) -> set[str]:
    matched = set()
    for pattern in (pattern.rstrip("/") for pattern in patterns):
        found = [pattern] if pattern in labels else [label for label in labels if fnmatchcase(label, pattern)]
        if not found:
            raise InputError(f"--replace '{pattern}' matches no site's folder.{suggest(pattern, labels)}")
        matched.update(found)
    return matched


def _survey(member: Member, *, forced: bool) -> _Due | Row:
    old = None
    try:
        old, damage = shelf.standing_model(member.model)
        site, record = member.load(), read_record(member.folder)
        files = list(expand(member.patterns(site)))
        if site.weather and site.weather.archive:
            archive = Path(os.path.normpath(site.weather.archive))
            site = site.model_copy(update={"weather": site.weather.model_copy(update={"archive": archive})})
            files.append(archive)
        settings = settings_digests(site)
        inputs, size = inputs_digest(settings, files, member.folder), sum(path.stat().st_size for path in files)
        record = record if record and old and record.model == old.id else None
        if old and record and record.inputs == inputs and not forced and _is_whole(old):
            return Row(member.label, _repeated(record.verdict), Standing.of(old), record.notes)
    except (InputError, OSError) as error:
        return Row(
            member.label, Verdict(outcome="failed", why=describe_fault(error)), Standing.of(old) if old else None
        )
    trained_under = record.settings if record else {}
    return _Due(member, site, files, size, settings, inputs, old.id if old else None, trained_under, damage, forced)


def _is_whole(model: Model) -> bool:
    return shelf.sound_files(model).keys() >= {GRAPH, *model.manifest.checksums}


def _repeated(last: Verdict) -> Verdict:
    """What still needs a decision is said again in full."""
    if last.outcome == "review":
        return last
    return Verdict(outcome="unchanged", why=f"Last time {last.outcome}. {last.why}", trial=last.trial)


def _pack(due: _Due, export: Exporter) -> Job:
    old = None if due.forced else shelf.standing_model(due.member.model)[0]
    before = due.trained_under
    return Job(
        # The gateway's tables can hold a secret, and training does not read them.
        site=due.site.model_copy(update=dict(GatewaySections())),
        patterns=due.member.patterns(due.site),
        files={path: path.read_bytes() for path in due.files},
        old=shelf.sound_files(old) if old else None,
        changed=[name for name, now in due.settings.items() if before.get(name) != now] if before else None,
        export=export,
    )


def _settle(due: _Due, done: Done[Answer]) -> Row:
    notes, model = tuple(_SCRATCH.sub("", note) for note in done.notes), None
    try:
        model = shelf.standing_model(due.member.model)[0]
        if done.result is None:
            raise InputError(done.fault)
        if (model and model.id) != due.old_id:
            raise InputError(f"{due.member.model} was changed during this run, and is left as it is. Run it again.")
        model, verdict = _install(due, done.result, model)
        settings = due.settings if done.result.new else due.trained_under
        record = Record(model=model.id, settings=settings, inputs=due.inputs, verdict=verdict, notes=notes)
        write_record(due.member.folder, record)
    except (InputError, OSError) as error:
        verdict = Verdict(outcome="failed", why=describe_fault(error))
    return Row(due.member.label, verdict, Standing.of(model) if model else None, notes, done.seconds, done.attempts)


def _install(due: _Due, answer: Answer, old: Model | None) -> tuple[Model, Verdict]:
    folder, verdict = due.member.model, answer.verdict
    if old and not answer.new:
        shelf.lay_out(folder, answer.mended)
        return old, verdict
    if due.damage:
        verdict = Verdict(outcome="replaced", why=f"No trial: {due.damage}")
    elif old and due.forced:
        verdict = Verdict(outcome="replaced", why="No trial, because of --replace.")
    aside = shelf.DAMAGED if due.damage or answer.old_is_broken else shelf.PREVIOUS
    return shelf.install(folder, answer.new, old, aside), verdict
