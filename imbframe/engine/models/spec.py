"""From a model's spec, `[sampler+][selector+]classifier`, to its unfitted estimators."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from imbframe.compiled import Bools
from imbframe.engine.redaction import without_secrets
from imbframe.engine.settings import EngineSettings, FieldChoice, folded
from imbframe.engine.store import Store, model_names, model_section
from imbframe.errors import UserError
from imbframe.methods.base.adapter import EstimatorAdapter
from imbframe.methods.base.sklearn_private import validate_params
from imbframe.methods.base.tags import is_stream_learner, takes_raw_features
from imbframe.methods.decision import Policy
from imbframe.plugin.registry import Entry, Registry

_STAGES = ("sampler", "selector", "classifier")
_METHODS = {
    "sampler": ("fit_resample",),
    "selector": ("fit", "transform"),
    "classifier": ("fit", "predict_proba"),
}
_SET_BY_ENGINE = {"policy": "[decision]", "chunk_size": "chunk", "categorical": "[features] types"}


@dataclass(frozen=True)
class _Stage:
    name: str
    entry: Entry
    parameters: dict[str, Any]


class ModelSpec:
    """A model's spec, such as `smote-tomek+idesf`, checked against the registry and settings."""

    def __init__(self, spec: str, settings: EngineSettings, registry: Registry) -> None:
        self.name, self.settings, self.registry = spec, settings, registry
        *front, last = folded(spec).split("+")
        stages = [self._stage(name, "sampler", "selector") for name in front]
        self._stages = [*stages, self._stage(last, "classifier")]
        kinds = [stage.entry.kind for stage in self._stages]
        if kinds != [kind for kind in _STAGES if kind in kinds]:
            raise UserError(f"{spec} is {'+'.join(kinds)}, not [sampler+][selector+]classifier.")

        probes = [self._build_stage(stage, {}) for stage in self._stages]
        for stage, estimator in zip(self._stages, probes, strict=True):
            _check(stage, estimator)
        self._takes_raw = [takes_raw_features(estimator) for estimator in probes]
        self.is_stream = is_stream_learner(probes[-1])
        if self.is_stream and "selector" in kinds:
            raise UserError(
                f"{spec}: {last} learns incrementally, so its features cannot be chosen anew "
                "each chunk. Drop the selector."
            )
        if self.is_stream and "sampler" in kinds and self._stages[-1].entry.component.samples:
            raise UserError(f"{spec}: {last} samples for itself. Drop the sampler.")

    @property
    def policy(self) -> Policy:
        own = self._stages[-1].entry.component.parameters().get("policy")
        return self.settings.decision.chosen() or ("raw" if own == "raw" else "gmean")

    @property
    def fields(self) -> FieldChoice | None:
        """Its own choice among the stream's fields, if it has one."""
        return self.settings.features.by_model.get(folded(self.name))

    @property
    def fingerprint(self) -> dict[str, Any]:
        """What saved state must have been learned with, to be continued. It holds no secret."""
        stages = (inner for stage in self._stages for inner in self._with_parts(stage))
        return {
            folded(stage.name): [stage.entry.name, without_secrets(stage.parameters)]
            for stage in stages
        }

    def build(self, categorical: Bools, seed: int, *, standalone: bool = False) -> EstimatorAdapter:
        """Unfitted estimators. Unless `standalone`, the classifier gives raw scores."""
        encode_from = [*self._takes_raw, False].index(False)
        # A selector passes on columns whose kinds are no longer known.
        selectors = [i for i, stage in enumerate(self._stages) if stage.entry.kind == "selector"]
        encode_from = min([encode_from, *selectors])
        offered: dict[str, Any] = {"random_state": seed, "chunk_size": self.settings.chunk}
        offered["policy"] = self.policy if standalone else "raw"
        if self.settings.decision.cost:
            offered["cost"] = self.settings.decision.cost
        columns = {"categorical": np.flatnonzero(categorical).tolist()}
        made = {
            stage.entry.kind: self._build_stage(
                stage, offered | (columns if i < encode_from else {})
            )
            for i, stage in enumerate(self._stages)
        }
        encode_before = list(made)[encode_from] if encode_from < len(made) else None
        return EstimatorAdapter(categorical, encode_before, **made)

    def _stage(self, name: str, *kinds: str) -> _Stage:
        entry, parameters = find_component(name, self.settings, self.registry, *kinds)
        for key in sorted(parameters.keys() & _SET_BY_ENGINE.keys()):
            raise UserError(
                f"[parameters.{name}] {key} is set for all models by {_SET_BY_ENGINE[key]}."
            )
        return _Stage(name, entry, parameters)

    def _with_parts(self, stage: _Stage) -> Iterator[_Stage]:
        yield stage
        for key in stage.entry.component.parts:
            for name in np.ravel(stage.parameters.get(key, [])).tolist():
                yield self._stage(name, "classifier")

    def _build_stage(self, stage: _Stage, offered: dict[str, Any], *, is_part: bool = False) -> Any:
        chosen = dict(stage.parameters)
        seed = {"random_state": offered.get("random_state")}
        for key in chosen.keys() & set(stage.entry.component.parts):
            if is_part:
                raise UserError(f"{stage.name} is part of another model, and cannot have {key}.")
            parts = {
                name: self._build_stage(self._stage(name, "classifier"), seed, is_part=True)
                for name in np.ravel(chosen[key]).tolist()
            }
            chosen[key] = parts if isinstance(chosen[key], list) else parts[chosen[key]]
        return stage.entry.component.build(stage.name, chosen, offered)


def find_component(
    name: str, settings: EngineSettings, registry: Registry, *kinds: str
) -> tuple[Entry, dict[str, Any]]:
    """The component of this name, or the `base` in its table of parameters; and the other ones."""
    parameters = dict(settings.parameters.get(folded(name), {}))
    return registry.find(str(parameters.pop("base", name)), *kinds), parameters


def model_specs(settings: EngineSettings, registry: Registry) -> list[ModelSpec]:
    """One for each model of the settings. Each table of parameters or fields must name one."""
    for name in settings.parameters:
        find_component(name, settings, registry)
    for name in settings.features.by_model.keys() - set(map(folded, settings.model)):
        ModelSpec(name, settings, registry)
    return [ModelSpec(spec, settings, registry) for spec in settings.model]


def as_saved(specs: list[ModelSpec], store: Store) -> list[ModelSpec]:
    """The specs, each spelt as it is in the store, so that letter case loses no model's state."""
    saved = {folded(name): name for name in model_names(store)}
    return [
        spec
        if model_section(spec.name) in store or folded(spec.name) not in saved
        else ModelSpec(saved[folded(spec.name)], spec.settings, spec.registry)
        for spec in specs
    ]


def saved_form(fingerprint: dict[str, Any]) -> dict[str, Any]:
    """A saved fingerprint as it would be written now. Format 1 knew fewer kinds of secret."""
    return {folded(name): without_secrets(stage) for name, stage in fingerprint.items()}


def _check(stage: _Stage, estimator: Any) -> None:
    for method in _METHODS[stage.entry.kind]:
        if not hasattr(estimator, method):
            raise UserError(f"{stage.name} of {stage.entry.source} has no method {method}.")
    try:  # scikit-learn would do this only at the first fit, a whole chunk from now
        validate_params(estimator)
    except ValueError as error:
        raise UserError(f"[parameters.{stage.name}] {error}") from None
