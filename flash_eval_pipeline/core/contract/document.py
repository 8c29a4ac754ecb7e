"""The whole contract, and the checks that span its sections."""

import os
from collections.abc import Collection
from datetime import date
from pathlib import Path
from typing import Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PrivateAttr, model_validator

from flash_eval_pipeline.core.contract.automation import AutomationKeys
from flash_eval_pipeline.core.contract.base import Name
from flash_eval_pipeline.core.contract.live import LiveKeys
from flash_eval_pipeline.core.contract.models import Model
from flash_eval_pipeline.core.contract.operations import Gates, Operation
from flash_eval_pipeline.core.contract.scoring import scorer_entry
from flash_eval_pipeline.core.contract.sources import Source
from flash_eval_pipeline.core.contract.surfaces import Experiment, Judge, Surface
from flash_eval_pipeline.core.contract.training import TrainingKeys
from flash_eval_pipeline.core.errors import FlashEvalError, suggest

_PROMPT_SUFFIXES = (".md", ".txt", ".j2", ".jinja")


class Contract(AutomationKeys, LiveKeys, TrainingKeys):
    """What is compared, and by which rules. Paths are relative to the contract's folder."""

    id: Name = "EVAL-001"
    start_date: date = Field(date(2026, 1, 1), description="The first run date.")
    output: str = Field("data", min_length=1)
    baseline: Name | None = None
    challengers: list[Name] = []
    baseline_reruns: NonNegativeInt = Field(1, le=20)
    budget_usd: NonNegativeFloat | None = Field(None, description="Cap for one run date or experiment.")
    models: dict[Name, Model] = {}
    source: Source = Source()
    operations: dict[Name, Operation] = {}
    gates: Gates = Gates()
    surfaces: dict[Name, Surface] = {}
    judge: Judge | None = None
    experiments: dict[Name, Experiment] = {}

    _file: Path = PrivateAttr(Path("contract.yaml"))

    @property
    def file(self) -> Path:
        return self._file

    @property
    def folder(self) -> Path:
        return self._file.parent

    @property
    def output_dir(self) -> Path:
        return self.path(self.output)

    @property
    def has_referee(self) -> bool:
        return any(operation.referee for operation in self.operations.values())

    def path(self, relative: str) -> Path:
        return self.folder / os.path.expanduser(relative)  # noqa: PTH111  # Path's raises on an unknown ~user

    def read_text(self, relative: str) -> str:
        """A text file that the contract names, such as a prompt."""
        try:
            return self.path(relative).read_text(encoding="utf-8-sig")
        except OSError as error:
            raise FlashEvalError(
                f"{relative}: {error.strerror}. Create the file, or correct its path in {self.file.name}."
            ) from None
        except UnicodeDecodeError:
            raise FlashEvalError(f"{relative} is not UTF-8 text. Save it as UTF-8.") from None

    def system_prompt(self, given: str | None) -> str | None:
        """The text of a `system` value, which may name a file."""
        names_a_file = given is not None and given.endswith(_PROMPT_SUFFIXES) and len(given.split()) == 1
        return self.read_text(given) if given and names_a_file else given

    def model(self, key: str) -> Model:
        """The named model, with its system prompt as text."""
        if key not in self.models:
            raise FlashEvalError(f"{self.file.name} has no model '{key}'. {suggest(key, self.models)}")
        if self.models[key].first:
            raise FlashEvalError(f"'{key}' is a cascade, which cannot stand here. Name a single model.")
        model = self.models[key].model_copy(update={"system": self.system_prompt(self.models[key].system)})
        model._folder = self.folder
        return model

    def operation(self, name: str) -> Operation:
        """The named operation, with what it leaves out filled in from the contract's top level.

        Its challengers are the models that answer: a cascade among them gives way to those that it asks first.
        """
        if name not in self.operations:
            raise FlashEvalError(f"{self.file.name} has no operation '{name}'. {suggest(name, self.operations)}")
        own, cascades = self.operations[name], self.cascades_of(name)
        single = [key for key in self._listed(name) if key not in cascades]
        asked_first = dict.fromkeys(key for first in cascades.values() for key in first if key not in single)
        return own.model_copy(
            update={
                "baseline": own.baseline or self.baseline,
                "challengers": [*single, *asked_first],
                "source": self.source.overlaid(own.source),
                "gates": self.gates.model_copy(
                    update={key: getattr(own.gates, key) for key in own.gates.model_fields_set}
                ),
            }
        )

    def with_challengers(self, name: str, keys: list[str]) -> Self:
        """A copy in which one operation has these single models as its challengers."""
        for key in keys:
            self.model(key)
        own = self.operations[name].model_copy(update={"challengers": keys})
        changed = self.model_copy(update={"operations": self.operations | {name: own}})
        try:
            changed._check_operation(name)
        except ValueError as problem:
            raise FlashEvalError(f"{problem}.") from None
        return changed

    def cascades_of(self, name: str) -> dict[str, list[str]]:
        """The cascades among an operation's challengers, each with the models that it asks first."""
        return {
            key: self.models[key].first for key in self._listed(name) if key in self.models and self.models[key].first
        }

    def served_on(self, surface: str) -> list[str]:
        """The keys that a live call can be assigned: the surface's own, and its active experiment's arms."""
        arms = (each.arms for each in self.experiments.values() if each.active and each.surface == surface)
        return list(dict.fromkeys([self.surfaces[surface].model, *(key for each in arms for key in each if each[key])]))

    def operation_behind(self, surface: str) -> str | None:
        """The operation that a surface names, else one that has its name or reads its traffic."""
        alike = (name for name in self.operations if surface in (name, self.operation(name).source.traffic))
        return self.surfaces[surface].operation or next(alike, None)

    def _listed(self, name: str) -> list[str]:
        own = self.operations[name].challengers
        return self.challengers if own is None else own

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        if not (self.operations or self.surfaces):
            raise ValueError("there is nothing to evaluate: add `operations` or `surfaces`")
        if len({name.casefold() for name in self.operations}) < len(self.operations):
            raise ValueError("two operations have names that differ only in letter case; rename one")
        self._check_cascades()
        for name in self.operations:
            self._check_operation(name)
        for key, model in self.models.items():
            for name in model.prompts:
                _require(name, self.operations, f"models.{key}.prompts", "operations")
        for name, surface in self.surfaces.items():
            for key in filter(None, (surface.model, surface.fallback)):
                _require(key, self.models, f"surfaces.{name}", "models")
        if self.judge:
            _require(self.judge.model, self.models, "judge.model", "models")
        for name in self.operations:
            self._check_referee(name)
        self._check_experiments()
        for name in self.surfaces:
            self._check_serving(name)
        return self

    def _check_operation(self, name: str) -> None:
        operation, where = self.operation(name), f"operations.{name}"
        challengers = operation.challengers or []
        if not operation.baseline or not challengers:
            raise ValueError(f"{where} needs a `baseline` and `challengers`, here or at the top level")
        if len({operation.baseline, *challengers}) <= len(challengers):
            raise ValueError(f"{where}: a model is named twice among the baseline and the challengers")
        if operation.gates.require_stable_baseline and not self.baseline_reruns:
            raise ValueError(f"{where}: `require_stable_baseline` needs `baseline_reruns` of 1 or more")
        if self.baseline_reruns and operation.baseline not in self.models:
            raise ValueError(
                f"the baseline '{operation.baseline}' is not under `models`. "
                "Add it there, or set `baseline_reruns: 0` to use its stored answers alone"
            )
        for key in [*challengers, *[operation.baseline] * bool(self.baseline_reruns)]:
            _require(key, self.models, "challengers", "models")
            model = self.models[key]
            has_request = operation.prompt or name in model.prompts or operation.source.fields.request
            if model.provider != "recorded" and not has_request:
                raise ValueError(
                    f"{where} needs a `prompt` file, since '{key}' is called, "
                    "or `source.fields.request` to replay logged requests"
                )

    def _check_referee(self, name: str) -> None:
        operation, where = self.operation(name), f"operations.{name}"
        fields = operation.source.fields
        if operation.gates.standard == "no_worse":
            if not operation.referee:
                raise ValueError(f"{where}: `standard: no_worse` needs a `referee`: truth, people or judge")
            if scorer_entry(operation.scorer).seldom_equal and operation.gates.max_mean_drop is not None:
                raise ValueError(f"{where}: free text would fail any `max_mean_drop`. Set it to null under its `gates`")
        if operation.referee == "judge" and not self.judge:
            raise ValueError(f"{where}: `referee: judge` needs `judge: {{model: KEY}}` at the top level")
        if operation.referee == "truth" and not fields.truth:
            raise ValueError(f"{where}: `referee: truth` needs `source.fields.truth`, the field with the right answer")
        for sent in filter(None, (fields.text, fields.articles, fields.request)):
            if fields.truth and f"{fields.truth}.".casefold().startswith(f"{sent}.".casefold()):
                raise ValueError(f"{where}: the truth, '{fields.truth}', would reach the models as part of '{sent}'")

    def _check_cascades(self) -> None:
        baselines = {self.baseline, *(operation.baseline for operation in self.operations.values())}
        single = dict.fromkeys(baselines, "a baseline")
        single |= {self.judge.model: "the judge"} if self.judge else {}
        single |= {surface.fallback: "a fallback" for surface in self.surfaces.values()}
        for key, model in self.models.items():
            for cheap in model.first:
                _require(cheap, self.models, f"models.{key}.first", "models")
                single[cheap] = f"in models.{key}.first"
        for key, model in self.models.items():
            if model.first and key in single:
                raise ValueError(f"'{key}' is a cascade, so it cannot be {single[key]}. Name a single model")
        for name in self.operations:
            for key, first in self.cascades_of(name).items():
                if (baseline := self.operation(name).baseline) in first:
                    raise ValueError(
                        f"models.{key}.first: remove the baseline '{baseline}', which is always asked last"
                    )

    def _check_experiments(self) -> None:
        active: dict[str, str] = {}
        for name, experiment in self.experiments.items():
            _require(experiment.surface, self.surfaces, f"experiments.{name}.surface", "surfaces")
            for key in experiment.arms:
                _require(key, self.models, f"experiments.{name}.arms", "models")
            if not any(experiment.arms.values()):
                raise ValueError(f"experiments.{name}.arms needs a weight above zero")
            if experiment.active and (other := active.setdefault(experiment.surface, name)) != name:
                raise ValueError(
                    f"the experiments '{other}' and '{name}' are both active on '{experiment.surface}'. "
                    "Set `active: false` on one"
                )

    def _check_serving(self, name: str) -> None:
        surface, where = self.surfaces[name], f"surfaces.{name}"
        cascades = [key for key in self.served_on(name) if self.models[key].first]
        if not surface.operation:
            if cascades:
                raise ValueError(f"{where} needs an `operation`, for which the cascade '{cascades[0]}' was certified")
            return
        _require(surface.operation, self.operations, f"{where}.operation", "operations")
        operation, section = self.operation(surface.operation), f"operations.{surface.operation}"
        if cascades or surface.slices or surface.shadow:
            _require(str(operation.baseline), self.models, f"{where} calls the baseline", "models")
        for key in cascades:
            _require(key, self.cascades_of(surface.operation), where, f"{section}.challengers")
        for key, slices in surface.slices.items():
            _require(key, operation.challengers or [], f"{where}.slices", f"{section}.challengers")
            for each in slices:
                _require(each, operation.slices, f"{where}.slices.{key}", f"{section}.slices")


def _require(name: str, known: Collection[str], where: str, section: str) -> None:
    if name not in known:
        raise ValueError(f"{where}: '{name}' is not under `{section}`. {suggest(name, known)}")
