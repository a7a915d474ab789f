"""A comparison's runs, gathered into one row for each setting, protocol, model and kind of target."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeshm.arrays import Floats, mean
from edgeshm.forecast.scoring import error_ratio
from edgeshm.readings import Channel
from edgeshm.readings.quantities import words
from edgeshm_train.compare.baselines import BASELINES, YESTERDAY
from edgeshm_train.compare.metrics import SHARES, pooled
from edgeshm_train.compare.runs import Run
from edgeshm_train.networks import COMPACT, LINEAR, architecture


@dataclass(frozen=True)
class Setting:
    """`context` and `horizon` are in steps."""

    step: int
    context: int
    horizon: int

    @classmethod
    def of(cls, run: Run) -> "Setting":
        split = run.task.split
        return cls(split.step, split.context, split.horizon)


@dataclass(frozen=True)
class Figure:
    """One figure from each run, as a mean over targets."""

    runs: Floats

    @property
    def mean(self) -> float:
        return float(mean(self.runs))

    @property
    def sd(self) -> float:
        known = self.runs[~np.isnan(self.runs)]
        return float(known.std(ddof=1)) if len(known) > 1 else np.nan


@dataclass(frozen=True)
class ResultRow:
    """Only targets of one `kind` are averaged together. `over_yesterday` is the MAE divided by yesterday's."""

    setting: Setting
    protocol: str
    model: str
    kind: str
    runs: Sequence[Run]
    columns: list[int]
    over_yesterday: float

    @property
    def title(self) -> str:
        if self.is_baseline:
            return BASELINES[self.model].title
        own = {COMPACT: "Compact (train's default)", LINEAR: "Linear"}
        return own.get(self.model) or architecture(self.model).title

    @property
    def channels(self) -> list[Channel]:
        return [self.runs[0].task.split.inputs.channels[column] for column in self.columns]

    @property
    def unit(self) -> str:
        return self.channels[0].unit

    @property
    def is_baseline(self) -> bool:
        return self.model in BASELINES

    @property
    def weights(self) -> int | None:
        return self.runs[0].score.weights

    def by_target(self, name: str) -> Floats:
        """One of the fields of `Errors`, as (run, target, ...)."""
        return np.array([getattr(run.score.errors, name)[self.columns] for run in self.runs])

    def figure(self, name: str) -> Figure:
        return Figure(mean(self.by_target(name)))

    @property
    def target_maes(self) -> Floats:
        return mean(self.by_target("mae"), 0)

    def cost(self, name: str) -> float:
        """One of the fields of `Score`, as a median over the runs."""
        return float(np.median([getattr(run.score, name) for run in self.runs]))

    @property
    def quantiles(self) -> Floats:
        return pooled(self.by_target("quantiles"))

    @property
    def interval(self) -> list[float]:
        """Holds 95% of the errors."""
        return np.interp([0.025, 0.975], SHARES, self.quantiles).tolist()


def summarise(runs: Sequence[Run]) -> list[ResultRow]:
    groups: dict[tuple[Setting, str, str], list[Run]] = defaultdict(list)
    for run in runs:
        groups[Setting.of(run), run.task.split.protocol, run.task.model].append(run)
    kinds: dict[str, list[int]] = defaultdict(list)
    for column, channel in enumerate(runs[0].task.split.inputs.channels[: runs[0].task.split.targets]):
        kinds[_kind(channel)].append(column)
    return [
        ResultRow(
            setting, protocol, model, kind, group, columns, _ratio(group, groups[setting, protocol, YESTERDAY], columns)
        )
        for kind, columns in kinds.items()
        for (setting, protocol, model), group in groups.items()
    ]


def _kind(channel: Channel) -> str:
    """The unit. Without one, the name's last real word, such as "strain", keeps unlike things apart."""
    real_words = [word for word in words(channel.name).split() if len(word) > 3 or not word.isascii()]
    return channel.unit or next((word for word in reversed(real_words) if word.isalpha()), "")


def _ratio(runs: Sequence[Run], others: Sequence[Run], columns: list[int]) -> float:
    return error_ratio(
        *(mean(np.array([run.score.errors.mae[columns] for run in group]), 0) for group in (runs, others))
    )
