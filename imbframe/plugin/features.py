"""The types with which a feature builder is written.

A builder keeps no state. It describes groups of features, and the engine keeps their profiles.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import DTypeLike, NDArray

from imbframe.compiled import Bools, Floats, Ints
from imbframe.values.tokens import unpack_tokens

Key = tuple[str, ...]  # the fields whose values choose a profile
WHOLE_STREAM: Key = ()
EACH_RECORD: Key = ("",)  # a ring buffer of the latest records, whose slots are not cleared

Use = Literal["candidate", "default", "always"]


@dataclass(frozen=True)
class Stream:
    """A description of the stream. Each list has the most promising names first.

    Attributes:
        numbers: The numeric fields.
        amounts: Those among them that look like sums of money or sizes.
        series: Those that look like a sensor's readings, each with the key that they follow.
        identifiers: Those that may be ids, though they are no entities.
        categories: The categorical fields.
        many_valued: Those with more values than a model tells apart.
        entities: The entity fields.
        texts: The fields of free text.
        timestamps: The timestamp fields.
        time: The one that holds the event time, if any does.
        classes: The rare classes.
        half_lives: Four time scales that suit the stream, by name, in the unit of `Events.times`.
        windows: The exact windows that the settings declare.
    """

    numbers: list[str] = field(default_factory=list)
    amounts: list[str] = field(default_factory=list)
    series: dict[str, Key] = field(default_factory=dict)
    identifiers: list[str] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)
    many_valued: list[str] = field(default_factory=list)
    entities: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    timestamps: list[str] = field(default_factory=list)
    time: str | None = None
    classes: list[str] = field(default_factory=list)
    half_lives: dict[str, float] = field(default_factory=dict)
    windows: list[str] = field(default_factory=list)

    @property
    def counts_rows(self) -> bool:
        """Whether event time is in rows, and not in seconds."""
        return any(name.endswith("rows") for name in self.half_lives)


@dataclass(frozen=True)
class Events:
    """Records, and the labels of earlier ones, in the order in which they arrived.

    A label has the fields and the time of its record.

    Attributes:
        times: The event times, in which a wild one is replaced by the nearest plausible time.
        stated_times: The event times as they came.
        weights: 1; or 0 for a repeated record; or −1 for a label that a correction takes back.
        is_label: Which events are labels.
        classes: For a label of a rare class, its index in `Stream.classes`; otherwise −1.
    """

    times: Floats
    stated_times: Floats
    weights: Floats
    is_label: Bools
    classes: Ints
    _X: Floats  # parsed records
    _rows: Ints  # each event's among them
    _places: Mapping[str, Sequence[int]]  # each field's columns

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Any) -> Events:
        own = self.times, self.stated_times, self.weights, self.is_label, self.classes, self._rows
        times, stated, weights, is_label, classes, at = (column[rows] for column in own)
        return Events(times, stated, weights, is_label, classes, self._X, at, self._places)

    def values(self, name: str) -> Floats:
        """A number, a timestamp in seconds, or a number that stands for a category; or NaN."""
        return self._X[:, self._places[name][-1]].take(self._rows)

    def key_columns(self, name: str) -> list[Floats]:
        """Numbers that together identify a field's value, which for an entity is a hash."""
        return [self._X[:, column].take(self._rows) for column in self._places[name]]

    def tokens(self, name: str) -> Ints:
        """(events, tokens): the hashes of a text's first distinct words, padded with 0."""
        return unpack_tokens(self._X.take(self._rows, axis=0)[:, self._places[name][1:]].T.copy())


class Profiles(NamedTuple):
    """A group's state for one key. Event `i` reads and updates `table[slots[i]]`.

    A profile is all zeros when its entity is new.
    """

    table: NDArray[Any]
    slots: Ints


class Wording(NamedTuple):
    """How a feature is put to a person, as the reason for an alert.

    Attributes:
        fields: All that it is computed from. A reason names the first.
        describe: Takes the feature's value, which may be NaN, and a typical one. Returns a short
            sentence, or "" if that value is not worth stating.
        aspect: Features with the same first field and aspect make one reason. "" is the field's
            own value.
    """

    fields: tuple[str, ...]
    describe: Callable[[float, float], str]
    aspect: str = ""


@dataclass(frozen=True, eq=False)
class FeatureGroup:
    """Features that one function computes.

    Attributes:
        features: Their names. If these or `state` change, the group's profiles start empty.
        transform: Takes `Events`, then `Profiles` for each key of `state`. Returns (events,
            features) floats, of which the rows of labels are ignored. It is not given events that
            lack a value for a key.
        state: For each key, the dtype of a profile.
        uses_labels: Whether the events include labels.
        use: A "candidate" reaches the models if it proves helpful, a "default" feature unless it
            proves useless, and others "always".
        is_slow: For a group with only the whole stream's profile: whether a copy of that which is
            some seconds old does as well. Only then is it used with scorers.
        wordings: By feature, the plainest first. Without one, a reason states its name.
    """

    features: Sequence[str]
    transform: Callable[..., NDArray[Any]]
    state: Mapping[Key, DTypeLike] = field(default_factory=dict)
    uses_labels: bool = False
    use: Use = "candidate"
    is_slow: bool = False
    wordings: Mapping[str, Wording] = field(default_factory=dict)


class FeatureBuilder(Protocol):
    """Proposes features for a stream."""

    def groups(self, stream: Stream) -> Iterable[FeatureGroup]:
        """Return the groups, most promising first. It is called whenever the stream changes."""
