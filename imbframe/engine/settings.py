"""The settings that decide what the engine answers, the same for a file and for a topic."""

import re
from operator import itemgetter
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    field_validator,
    model_validator,
)
from pydantic_settings import NoDecode

from imbframe.engine.redaction import without_secrets
from imbframe.methods.decision import Budget, Cost, Policy, Threshold
from imbframe.values.classes import class_key
from imbframe.values.dates import DateOrder
from imbframe.values.durations import read_duration
from imbframe.values.numerals import DecimalMark
from imbframe.values.parser import Kind

MOST_ENTITIES = 1_000_000_000
_WINDOW = re.compile(r"(?i)(count|sum|mean|min|max)(?: of (.+?))?(?: by (.+?))? over (\S+ ?\w*)")


def _seconds(value: Any) -> Any:
    return read_duration(value) if isinstance(value, str) else value


def split_commas(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]
Names = Annotated[list[str], NoDecode, BeforeValidator(split_commas)]
Label = bool | int | float | str
Labels = Annotated[list[Label], NoDecode, BeforeValidator(split_commas)]


def folded(name: str) -> str:
    """A model's or a component's name, as names are compared."""
    return "+".join(part.strip().casefold() for part in name.split("+"))


class Table(BaseModel):
    """A table of the TOML file."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Window(NamedTuple):
    """An exact sliding window. It has no `field` if it counts records, and may have no `key`."""

    name: str
    aggregate: str
    field: str | None
    key: str | None
    seconds: float

    @classmethod
    def parse(cls, text: str) -> Window:
        match = _WINDOW.fullmatch(name := text.strip())
        if not match or not (match[2] or match[1].lower() == "count"):
            raise ValueError(
                f'{text!r} is not like "sum of amount by card over 1h" or "count by card over 10m".'
                " The aggregates are count, sum, mean, min and max"
            )
        return cls(name, match[1].lower(), match[2], match[3], _seconds(match[4]))


def _validated_window(text: str) -> str:
    return Window.parse(text).name


class FieldChoice(Table):
    include: Names = []
    exclude: Names = []


class FeatureSettings(FieldChoice):
    by_model: dict[Annotated[str, AfterValidator(folded)], FieldChoice] = {}
    types: dict[str, Kind] = {}
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    builders: Names | None = None
    windows: list[Annotated[str, AfterValidator(_validated_window)]] = Field(
        default=[], max_length=64
    )
    max_entities: int = Field(default=2_000_000, ge=100, le=MOST_ENTITIES)
    max_window_records: int = Field(default=2_000_000, ge=100, le=1_000_000_000)


class DecisionSettings(Table):
    policy: Literal["gmean", "cost", "budget", "threshold", "raw"] | None = None
    cost: dict[str, dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]]] | None = None
    budget: float | None = Field(default=None, gt=0, lt=1)
    threshold: float | None = Field(default=None, ge=0, le=1)
    normal: Label | None = None
    bands: dict[str, Annotated[float, Field(ge=0, le=1)]] = Field(default={}, max_length=20)

    @field_validator("bands")
    @classmethod
    def _sort_bands(cls, bands: dict[str, float]) -> dict[str, float]:
        if bands and (min(bands.values()) > 0 or len(set(bands.values())) < max(len(bands), 2)):
            raise ValueError(
                "give two or more bands, each with the probability at which it starts, and one "
                "that starts at 0, as in { approve = 0, review = 0.2, decline = 0.9 }"
            )
        return dict(sorted(bands.items(), key=itemgetter(1)))

    @model_validator(mode="after")
    def _is_decided(self) -> Self:
        given = self._given()
        if self.policy is None and len(given) > 1:
            raise ValueError(f"{' and '.join(given)} are both set: say which is the policy")
        if self.policy in ("cost", "budget", "threshold") and self.policy not in given:
            raise ValueError(f'policy = "{self.policy}" needs the key {self.policy} beside it')
        return self

    @property
    def classes(self) -> list[Label]:
        """The classes that these settings name."""
        costs = self.cost or {}
        named = [*costs, *(answer for row in costs.values() for answer in row), self.normal]
        return [name for name in dict.fromkeys(named) if name is not None]

    def chosen(self) -> Policy | None:
        """The policy that is named or, failing that, implied."""
        name = self.policy or "".join(self._given())
        if name == "cost" and self.cost is not None:
            return Cost(self.cost)
        if name == "budget" and self.budget is not None:
            return Budget(self.budget, self.normal)
        if name == "threshold" and self.threshold is not None:
            return Threshold(self.threshold, self.normal)
        if not name and self.bands:
            return Threshold([*self.bands.values()][1], self.normal)
        return "raw" if name == "raw" else "gmean" if name else None

    def _given(self) -> list[str]:
        return [key for key in ("cost", "budget", "threshold") if getattr(self, key) is not None]


class LateLabelSettings(Table):
    max_age: Duration = 30 * 86_400
    max_rows: int = Field(default=1_000_000, ge=100, le=1_000_000_000)
    default: Label | None = None
    unknown: Labels = ["unknown-outcome"]
    sources: Names = Field(default=[], max_length=100)
    audit: float = Field(default=0, ge=0, le=1)


class EngineSettings(Table):
    id: str = "id"
    label: str = "label"
    time: str | None = None
    entity: Names = []
    entity_key: SecretStr | None = None
    classes: Labels = Field(default=[], max_length=32)
    model: Names = Field(default=["blend"], min_length=1, max_length=16)
    promotion: Literal["manual", "auto"] = "manual"
    reasons: int = Field(default=0, ge=0, le=20)
    chunk: int = Field(default=1000, ge=2, le=1_000_000)
    window: int = Field(default=5000, ge=2, le=10_000_000)
    seed: int = Field(default=0, ge=0, lt=2**31)
    parameters: dict[str, dict[str, Any]] = {}
    features: FeatureSettings = FeatureSettings()
    decision: DecisionSettings = DecisionSettings()
    late_labels: LateLabelSettings = LateLabelSettings()

    @field_validator("parameters")
    @classmethod
    def _fold_names(cls, tables: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """Variables have their names in lower case, and come after the file's tables."""
        merged: dict[str, dict[str, Any]] = {}
        for name, table in tables.items():
            merged[folded(name)] = merged.get(folded(name), {}) | table
        return merged

    @model_validator(mode="after")
    def _lists_its_default(self) -> Self:
        default, listed = self.late_labels.default, set(map(class_key, self.classes))
        if listed and default is not None and class_key(default) not in listed:
            raise ValueError(f"late_labels.default is {default!r}, which classes does not list")
        return self

    @model_validator(mode="after")
    def _names_each_model_once(self) -> Self:
        if len(set(map(folded, self.model))) < len(self.model):
            raise ValueError(f"a model is named twice in {self.model}")
        return self

    def get_state(self) -> dict[str, Any]:
        """The engine's own settings as plain values, without secrets."""
        state = self.model_dump(
            mode="json", include=set(EngineSettings.model_fields) - {"entity_key"}
        )
        return state | {
            "parameters": {n: without_secrets(p) for n, p in state["parameters"].items()}
        }
