"""Filling a new monitor from a snapshot whose channels, grid or offsets may differ from its own."""

from edgeshm.alarms.detectors import Detectors
from edgeshm.alarms.silence import Heard
from edgeshm.monitor.history import added_since
from edgeshm.monitor.intake import Intake
from edgeshm.monitor.snapshot import Snapshot, carry


def restore_readings(saved: Snapshot, intake: Intake, heard: Heard) -> None:
    """The open steps and each channel's silence. On another grid, the open steps are given up."""
    names, opened = list(intake.columns), intake.open.state
    intake.trust, heard.idle = saved.trust, saved.heard.idle
    carry(saved.latest, saved.names, intake.latest, names)
    carry(saved.open.newest, saved.names, opened.newest, names)
    carry(saved.open.live_for, saved.names, opened.live_for, names)
    same_grid = _same_grid(saved, intake)
    for field in ("silent", "last", "gap") if same_grid else ("silent",):
        carry(getattr(saved.heard, field), [*saved.names, ""], getattr(heard, field), [*names, ""])
    if saved.trust.clock is None:
        return
    if same_grid and len(saved.open.sums) == len(opened.sums):
        opened.first, heard.resumed = saved.open.first, saved.heard.resumed
        for field in ("waiting", "sums", "counts", "taken"):
            carry(getattr(saved.open, field), saved.names, getattr(opened, field), names)
        opened.waiting[0:1] |= not opened.waiting.any()
        for column, name in enumerate(names):
            opened.sums[:, column] += opened.counts[:, column] * added_since(saved, intake, name, saved.trust.clock)
    else:
        opened.first = heard.resumed = intake.grid.number_at(saved.trust.clock) + 1
        intake.trust.last_step = saved.trust.last_step if same_grid else None


def restore_faults(saved: Snapshot, intake: Intake, detectors: Detectors) -> None:
    """Hourly means cannot show which sensors were faulty or which changes are known, so those are copied."""
    old, new = saved.watching, detectors.state()
    if not old or not _same_grid(saved, intake) or old.memory.hour != new.memory.hour:
        return
    was, names = saved.names[: len(old.symptoms.flat)], list(intake.columns)[: len(new.symptoms.flat)]
    for field in ("flat", "absurd", "day", "leaps", "faults", "since", "recurring"):
        carry(getattr(old.symptoms, field), was, getattr(new.symptoms, field), names)
    carry(old.symptoms.last, was, new.symptoms.last, names)
    new.symptoms.last += [added_since(saved, intake, name, saved.trust.clock or 0) for name in names]
    carry(old.memory.void, was, new.memory.void, names)
    detectors.restore(new, explain=True)


def _same_grid(saved: Snapshot, intake: Intake) -> bool:
    return (saved.step, saved.phase) == (intake.grid.step, intake.grid.phase)
