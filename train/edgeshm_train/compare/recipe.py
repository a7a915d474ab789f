"""A recipe names the models, protocols and windows of one experiment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, Field, PositiveInt, field_validator

from edgeshm.errors import InputError, suggest
from edgeshm.readings.time import DAY, format_duration, parse_duration
from edgeshm.site import read_toml, validated
from edgeshm.site.section import ONE_OR_MANY, Section
from edgeshm.site.training import SizeSettings, TrainSettings
from edgeshm_train.selection import candidate_names

_FOLDER = Path(__file__).with_name("recipes")
NAMES = tuple(sorted(path.stem for path in _FOLDER.glob("*.toml")))

Protocol = Literal["time", "paper"]


def _distinct(given: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(given))


_Item = TypeVar("_Item")
OneOrMore = Annotated[tuple[_Item, ...], Field(min_length=1, max_length=32), ONE_OR_MANY, AfterValidator(_distinct)]
# A number of points, or a duration such as "24h".
Length = Annotated[PositiveInt | str, Field(union_mode="left_to_right")]


class RecipeTraining(Section):
    """The `[training]` table. A key left out keeps the setting of the model's paper."""

    epochs: PositiveInt | None = None
    epoch_steps: PositiveInt | None = None
    batch: PositiveInt | None = None
    learning_rate: float | None = Field(None, gt=0)
    patience: PositiveInt | None = None


class Recipe(Section):
    """Every model is run under every protocol, at every combination of `context`, `horizon` and `every`."""

    title: str = "Comparison"
    models: OneOrMore[str]
    protocols: OneOrMore[Protocol] = ("time",)
    predict: Literal["raw", "thermal"] = "raw"
    context: OneOrMore[Length] = (format_duration(DAY),)
    horizon: OneOrMore[Length] = (format_duration(DAY),)
    every: OneOrMore[PositiveInt] = (1,)
    average_overlaps: bool = False
    folds: int = Field(1, ge=1, le=20)
    repeats: int = Field(1, ge=1, le=20)
    seed: int = Field(0, ge=0, lt=2**32)
    training: RecipeTraining = RecipeTraining()
    sizes: SizeSettings = SizeSettings()

    @field_validator("protocols")
    @classmethod
    def _keep_the_honest_figure(cls, given: tuple[Protocol, ...]) -> tuple[Protocol, ...]:
        return ("time", "paper") if "paper" in given else ("time",)


def points(length: Length, step: int) -> int:
    return length if isinstance(length, int) else max(1, -(-parse_duration(length) // step))


def load_recipe(name: str, site: TrainSettings, overrides: Mapping[str, Any], *, full_size: bool = False) -> Recipe:
    """A built-in recipe, or a TOML file. site.toml's `[train]` keys change it, and `overrides` change both."""
    own = _read(name)
    if full_size:
        own = {key: value for key, value in own.items() if key not in ("training", "sizes")}
    from_site = site.model_dump(exclude_unset=True, exclude_none=True, exclude={"model"})
    from_site["training"] = {key: from_site.pop(key) for key in RecipeTraining.model_fields if key in from_site}
    # A study's windows are its subject, so the site's horizon does not replace them.
    from_site = {key: value for key, value in from_site.items() if not (key in own and key in ("context", "horizon"))}
    validated(Recipe, own, name)
    recipe = validated(Recipe, _merged(_merged(own, from_site), overrides), "The command line")
    for model in recipe.models:
        if candidate_names(model) != (model,):
            raise InputError(f"'{model}' is a choice among models. Name them: {', '.join(candidate_names(model))}.")
    return recipe


def _read(name: str) -> dict[str, Any]:
    if name not in NAMES and not name.endswith(".toml"):
        raise InputError(
            f"There is no recipe '{name}'.{suggest(name, NAMES)} Give a .toml file, or one of: {', '.join(NAMES)}."
        )
    own = read_toml(_FOLDER / f"{name}.toml" if name in NAMES else Path(name))
    if "extends" not in own:
        return own
    base = own.pop("extends")
    if base not in NAMES:
        raise InputError(f"{name}: `extends` must be one of: {', '.join(NAMES)}.")
    return _merged(_read(base), own)


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(merged.get(key, {}), dict):
            merged[key] = _merged(merged.get(key, {}), value)
        elif value is not None:
            merged[key] = value
    return merged
