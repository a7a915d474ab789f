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
from edgeshm.model import GRAPH, MANIFEST, TrainedModel
from edgeshm.model.saving import check_replaceable, swap_in, write_files
from edgeshm.readings.time import SECOND
from edgeshm.site import GATEWAY_TABLES, Site
from edgeshm_train.fleet import Member, find_sites, standing_model
from edgeshm_train.fleet.job import Answer, Exporter, Job, run_job
from edgeshm_train.fleet.record import Decision, SiteRecord, inputs_digest, read_record, settings_digests, write_record
from edgeshm_train.fleet.results import ModelSummary, SiteResult
from edgeshm_train.workers import Done, Workers, describe_fault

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
) -> list[SiteResult]:
    """`replace` names sites, or globs of them, whose new model needs no trial. Each site is saved as it finishes."""
    members = find_sites(fleet, config)
    forced = _matching(replace, [member.label for member in members])
    try:
        lock = FileLock(fleet / ".fleet.lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another `edgeshm fleet train` is running on {fleet}. Wait for it to end.") from None
    with lock:
        surveyed = [_survey(member, forced=member.label in forced) for member in members]
        rows = [one for one in surveyed if isinstance(one, SiteResult)]
        # The largest go first, so that none of them is left running alone at the end.
        due = sorted((one for one in surveyed if isinstance(one, _Due)), key=lambda one: -one.size)
        log.info("%d of %d sites have something new.", len(due), len(members))
        for count, (one, done) in enumerate(workers.run(run_job, due, partial(_pack, export=export), _timeout_s), 1):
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


def _survey(member: Member, *, forced: bool) -> _Due | SiteResult:
    old = None
    try:
        old, damage = standing_model(member.model)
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
            return SiteResult(member.label, _repeated(record.verdict), ModelSummary.of(old), record.notes)
    except (InputError, OSError) as error:
        return SiteResult(
            member.label, Decision(outcome="failed", why=describe_fault(error)), ModelSummary.of(old) if old else None
        )
    trained_under = record.settings if record else {}
    return _Due(member, site, files, size, settings, inputs, old.id if old else None, trained_under, damage, forced)


def _timeout_s(due: _Due) -> float:
    return due.site.fleet.timeout_for(due.site.train) / SECOND


def _is_whole(model: TrainedModel) -> bool:
    return model.files().keys() >= {GRAPH, *model.manifest.checksums}


def _repeated(last: Decision) -> Decision:
    """A result that needs a person is repeated in full."""
    if last.outcome == "review":
        return last
    return Decision(outcome="unchanged", why=f"Last time {last.outcome}. {last.why}", trial=last.trial)


def _pack(due: _Due, export: Exporter) -> Job:
    old = None if due.forced else standing_model(due.member.model)[0]
    before = due.trained_under
    return Job(
        # The gateway's tables can hold a secret, and training does not read them.
        site=due.site.model_copy(update={table: getattr(Site(), table) for table in GATEWAY_TABLES}),
        patterns=due.member.patterns(due.site),
        files={path: path.read_bytes() for path in due.files},
        old=old.files() if old else None,
        changed=[name for name, now in due.settings.items() if before.get(name) != now] if before else None,
        export=export,
    )


def _settle(due: _Due, done: Done[Answer]) -> SiteResult:
    notes, model = tuple(_SCRATCH.sub("", note) for note in done.notes), None
    try:
        model = standing_model(due.member.model)[0]
        if done.result is None:
            raise InputError(done.fault)
        if (model and model.id) != due.old_id:
            raise InputError(f"{due.member.model} was changed during this run, and is left as it is. Run it again.")
        model, verdict = _install(due, done.result, model)
        settings = due.settings if done.result.new else due.trained_under
        record = SiteRecord(model=model.id, settings=settings, inputs=due.inputs, verdict=verdict, notes=notes)
        write_record(due.member.folder, record)
    except (InputError, OSError) as error:
        verdict = Decision(outcome="failed", why=describe_fault(error))
    return SiteResult(
        due.member.label, verdict, ModelSummary.of(model) if model else None, notes, done.seconds, done.attempts
    )


def _install(due: _Due, answer: Answer, old: TrainedModel | None) -> tuple[TrainedModel, Decision]:
    folder, verdict = due.member.model, answer.verdict
    if old and not answer.new:
        write_files(folder, answer.mended)
        return old, verdict
    if due.damage:
        verdict = Decision(outcome="replaced", why=f"No trial: {due.damage}")
    elif old and due.forced:
        verdict = Decision(outcome="replaced", why="No trial, because of --replace.")
    aside = folder.with_name(f"{folder.name}.{'damaged' if due.damage or answer.old_is_broken else 'previous'}")
    if not (aside / MANIFEST).exists():
        check_replaceable(aside)
    return swap_in(folder, answer.new, keep_old_as=aside), verdict
