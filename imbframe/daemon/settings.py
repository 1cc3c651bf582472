"""All settings in one typed object: from flags, then `IMBFRAME_*` variables, then a TOML file."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    InitSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from imbframe.engine.redaction import secrets_in
from imbframe.engine.settings import Duration, EngineSettings, Names, Table, split_commas
from imbframe.errors import UserError, suggest

PREFIX = "IMBFRAME_"


def _topic(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,230}", name):
        raise ValueError("a Kafka name has only letters, digits, '.', '_' and '-'")
    return name


Topic = Annotated[str, AfterValidator(_topic)]
Numbers = Annotated[list[Annotated[int, Field(ge=0)]], NoDecode, BeforeValidator(split_commas)]


def flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values of nested tables, under names with dots."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _kafka_options(table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A table under Kafka's names, whose dots TOML reads as tables and a variable cannot hold."""
    for name, value in flattened(table):
        yield name if name == "log_level" else name.replace("_", "."), value


def _topic_config(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    return {
        name: str(value).lower() if isinstance(value, int | float) else value
        for name, value in _kafka_options(table)
    }


Topics = Annotated[Names, AfterValidator(lambda names: list(map(_topic, names)))]
TopicConfig = Annotated[dict[str, str], BeforeValidator(_topic_config)]


class TopicSettings(Table):
    """How the daemon creates the topics that it publishes to."""

    create: bool = True
    partitions: int | None = Field(default=None, ge=1, le=100_000)
    replication_factor: int | None = Field(default=None, ge=1, le=1000)
    output: TopicConfig = Field(default={})
    dead_letters: TopicConfig = Field(default={})
    snapshots: TopicConfig = Field(default={})
    profiles: TopicConfig = Field(default={})


class Settings(EngineSettings):
    brokers: str | None = None
    input: Topics = Field(default=[])
    output: Topic | None = None
    labels: Topics = Field(default=[])
    dead_letters: Topic | None = None
    snapshots: Topic | None = None
    profiles: Topic | None = None
    name: Topic | None = None
    codec: str = "json"
    labels_codec: str | None = None
    role: Literal["all", "learner", "scorer"] = "all"
    delivery: Literal["at-least-once", "exactly-once"] = "at-least-once"
    start: Literal["earliest", "latest"] = "earliest"
    partitions: Numbers = Field(default=[])
    state: Path = Path("imbframe-state")
    checkpoint_interval: Duration = 5.0
    keep_versions: Duration | None = None
    snapshot_interval: Duration = 10.0
    snapshot_key: str = Field(default="", repr=False)
    connect_timeout: Duration = 10.0
    on_lost_offsets: Literal["stop", "skip"] = "stop"
    on_lost_state: Literal["stop", "relearn"] = "stop"
    metrics_host: str = "127.0.0.1"
    metrics_port: int = Field(default=9747, ge=0, le=65535)
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    kafka: dict[str, str | int | float | bool] = Field(default={}, repr=False)
    token_provider: str | None = None
    topics: TopicSettings = TopicSettings()

    @model_validator(mode="after")
    def _reads_nothing_that_it_writes(self) -> Self:
        written = [self.output, self.dead_letter_topic, self.snapshot_topic, self.profile_topic]
        topics = [topic for topic in (*self.input, *self.labels, *written) if topic]
        for topic in topics:
            if topics.count(topic) > 1:
                raise ValueError(f"the topic {topic!r} is named for two purposes")
        return self

    @model_validator(mode="after")
    def _uses_its_tokens(self) -> Self:
        mechanism = self.kafka.get("sasl.mechanism", self.kafka.get("sasl.mechanisms"))
        if self.token_provider and mechanism != "OAUTHBEARER":
            raise ValueError('token_provider needs sasl.mechanism = "OAUTHBEARER" in [kafka]')
        return self

    @property
    def publishes_answers(self) -> bool:
        return self.role != "learner"

    @property
    def has_late_labels(self) -> bool:
        return bool(self.labels or self.late_labels.default is not None)

    @property
    def is_named(self) -> bool:
        return bool(self.name or self.output)

    @property
    def group(self) -> str:
        return self.name or f"imbframe.{self.output}"

    @property
    def offsets_group(self) -> str:
        """The consumer group with this role's offsets. Those that answer share one."""
        return self.group if self.publishes_answers else f"{self.group}.learner"

    def transactional_id(self, process_id: str) -> str | None:
        """None without transactions. Scorers must not fence each other, so each has its own."""
        if self.delivery != "exactly-once" or not self.publishes_answers:
            return None
        prefix = str(self.kafka.get("transactional.id", self.group))
        return f"{prefix}.scorer.{process_id}" if self.role == "scorer" else prefix

    @property
    def dead_letter_topic(self) -> str:
        return self.dead_letters or f"{self.output}.dead-letters"

    @property
    def snapshot_topic(self) -> str:
        return self.snapshots or f"{self.group}.snapshots"

    @property
    def profile_topic(self) -> str:
        return self.profiles or f"{self.group}.profiles"

    @property
    def secrets(self) -> list[str]:
        """The values that no log line or error may show."""
        found = secrets_in([self.kafka, *self.parameters.values()])
        entity_key = self.entity_key and self.entity_key.get_secret_value()
        return [secret for secret in (*found, self.snapshot_key, entity_key) if secret]

    def require(self, *names: str) -> None:
        for name in names:
            if not getattr(self, name):
                raise UserError(
                    f"No {name} is set. Give --{name}, {PREFIX}{name.upper()}, "
                    f"or {name} in the settings file."
                )


class _Layers(Settings, BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_nested_delimiter="__", extra="forbid")


def load_settings(file: Path | None = None, **flags: Any) -> Settings:
    """Flags that are None or empty have not been given."""
    given = {name: value for name, value in flags.items() if value not in (None, [], ())}
    from_file = _read_toml(file) if file else {}
    _check_variables()

    class Layers(_Layers):
        @classmethod
        def settings_customise_sources(
            cls, settings_cls: type[BaseSettings], *_: Any, **__: Any
        ) -> tuple[PydanticBaseSettingsSource, ...]:
            layers = given, EnvSettingsSource(settings_cls)(), from_file
            return tuple(InitSettingsSource(settings_cls, _dotted(layer)) for layer in layers)

    try:
        return Layers()
    except ValidationError as error:
        raise UserError(" ".join(dict.fromkeys(map(_explain, error.errors())))) from None
    except SettingsError as error:
        raise UserError(f"An {PREFIX} variable is wrong: {error}.") from None


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"{file}: {getattr(error, 'strerror', error)}.") from None


def _dotted(layer: Mapping[str, Any]) -> dict[str, Any]:
    """The layer with [kafka] flattened, so that layers merge property by property."""
    kafka = layer.get("kafka")
    return (
        {**layer, "kafka": dict(_kafka_options(kafka))} if isinstance(kafka, dict) else dict(layer)
    )


def _check_variables() -> None:
    """Refuse near misses only: Kubernetes adds variables of its own with the same prefix."""
    known = [name.upper() for name in Settings.model_fields]
    for variable in os.environ:
        name = variable.removeprefix(PREFIX).partition("__")[0]
        if variable.startswith(PREFIX) and name not in known:
            for nearest in get_close_matches(name, known, n=1, cutoff=0.8):
                raise UserError(f"{variable} is no setting. Did you mean {PREFIX}{nearest}?")


def _explain(error: Mapping[str, Any]) -> str:
    """One sentence, which never repeats the value: that might be a secret."""
    path = [str(part) for part in error["loc"]]
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        table: Any = Settings
        for part in path[:-1]:
            table = table.model_fields[part].annotation
        hint = suggest(path[-1], table.model_fields) if issubclass(table, BaseModel) else ""
        return f"There is no setting {'.'.join(path)!r}.{hint}"
    if path[:1] == ["kafka"]:
        return f"Setting {'.'.join(path[:2])}: give text, a number or a boolean for each property."
    return f"Setting {'.'.join(path)}: {message}." if path else f"The settings conflict: {message}."
