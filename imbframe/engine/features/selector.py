"""Which derived features are built, and which of them the models get.

Candidates are built in rounds. During one, the features are judged whenever the rare labels have
grown by half or so. After it, only those that help are still built, until the next.
"""

import logging
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from imbframe.engine.features.describer import StreamDescriber, is_rare
from imbframe.engine.features.importance import HeldOutTrees
from imbframe.engine.features.sample import LabelledSample
from imbframe.engine.features.stage import FeatureStage
from imbframe.engine.fields.monitor import SchemaMonitor
from imbframe.engine.labels.classes import Classes
from imbframe.engine.models.model_set import ModelSet
from imbframe.engine.models.served import ServedModel
from imbframe.engine.rows import Rows
from imbframe.errors import listing
from imbframe.methods.base.chunker import Chunk
from imbframe.plugin.features import FeatureGroup, Stream

log = logging.getLogger(__name__)

_MOST_DEFAULTS, _MOST_BUILT = 112, 176  # features
_FIRST_RARE_ROWS, _ROUND_RARE_ROWS, _ROUND_CHUNKS = 25, 2000, 16
_PAUSE, _LONGEST_PAUSE = 8, 64  # times the length of the last round
_GROWTH = 1.6  # of the rare rows, from one review to the next
_KEPT_GAIN = 0.002  # the share of the trees' gains that a feature of a helpful group must have


@dataclass
class _State:
    """All that the selector saves, besides its sample.

    Attributes:
        is_enabled: False for a state of format 1, until the settings ask for features.
        start: The number of the first record of this round.
        chunks, rare_rows: Those learned in this round.
        judged: The rare rows at the last review.
        pause: The chunks until the next round; 0 during one.
        rounds: How many pauses there have been.
        tried: The groups of candidates that have had a round since the last pause, by first name.
        added: The candidates that have proved helpful.
        dropped: The default features that have proved useless.
    """

    is_enabled: bool = True
    start: int = 0
    chunks: int = 0
    rare_rows: int = 0
    judged: int = 0
    pause: int = 0
    rounds: int = 0
    tried: set[str] = field(default_factory=set)
    added: set[str] = field(default_factory=set)
    dropped: set[str] = field(default_factory=set)


class FeatureSelector:
    """Keeps a `FeatureStage`, and the models' layout, in step with the stream and its labels.

    Args:
        has_times: Whether records have the timestamps of messages.

    Attributes:
        wanted: The derived features that a new model gets.
    """

    def __init__(
        self,
        stage: FeatureStage,
        monitor: SchemaMonitor,
        classes: Classes,
        models: ModelSet,
        state: dict[str, Any],
        *,
        has_times: bool,
    ) -> None:
        self.stage, self._monitor, self._models = stage, monitor, models
        self._schema, self._settings = monitor.schema, monitor.schema.settings
        self._state = msgspec.convert(state.get("state", {}), _State)
        self._sample = LabelledSample(state.get("sample"))
        is_declared = {"entity", "text"} & set(self._schema.rules.types.values())
        self._is_asked = bool(is_declared or self._settings.features.windows)
        self._state.is_enabled |= self._is_asked
        self._describer = StreamDescriber(stage, monitor, classes, has_times=has_times)
        self.wanted: list[str] = []

    @property
    def keeps_profiles(self) -> bool:
        is_off = self._settings.features.builders == [] or not self._state.is_enabled
        return self.stage.catalogue.stateful and not is_off

    def follow(self, stream: Stream, *, is_enabled: bool) -> None:
        """Before the first rows: derive only what an engine with this description could."""
        self._describer.template, self._state.is_enabled = stream, is_enabled or self._is_asked
        self._schema.rules.infers_entities = self.keeps_profiles

    def start(self, rows: Rows) -> None:
        """Describe the stream by its first rows."""
        self.stage.set_fields(self._schema)
        if not self._state.is_enabled:
            self._apply()
            return
        self._describer.start(rows)
        self._state.start = self._monitor.records
        self._apply()
        self._check_windows()

    def resume(self) -> None:
        """Continue, now that the schema and the models have been restored."""
        stage, saved = self.stage, set(self.stage.columns.names)
        self._describer.update_fields()
        unbuilt = saved.difference(*(group.features for group in stage.proposed))
        is_limited = stage.catalogue.has_scorers or not stage.catalogue.stateful
        for model in self._models if is_limited else ():
            if lost := listing(sorted(unbuilt & {name for name, _ in model.features_in_use()})):
                self._drop_unbuildable(model, lost)
        self._apply()
        self._check_windows()

    def update_fields(self) -> None:
        """Follow the schema. A new field begins a round."""
        is_new = not self.stage.places.keys() >= self._schema.kinds.keys()
        self._describer.update_fields()
        if is_new and self._state.pause:
            self._begin_round()
        self._apply()

    def review(self, rows: Rows) -> Rows | None:
        """Take a chunk into account before it is learned.

        Returns a sample that ends with it, if the models have new features to try.
        """
        stage, state, wanted = self.stage, self._state, self.wanted
        if not state.is_enabled:
            return None
        if not stage.stream.half_lives:
            self.start(rows)
        self._update_classes(rows)
        if state.pause:
            self._advance_pause(rows)
            return None
        rng = np.random.default_rng([self._settings.seed, state.start, state.chunks])
        self._sample.add(rows[rows.numbers >= state.start], rng)
        state.chunks += 1
        state.rare_rows += int(np.count_nonzero(is_rare(rows) & (rows.numbers >= state.start)))
        sample = self._judge_if_due(rows, rng)
        champion = self._models.champion
        is_untried = not champion.replacement.pipeline and set(self.wanted) - self._in_use()
        if champion.pipeline and (self.wanted != wanted or is_untried):
            return sample or self._sample.rows()
        return None

    def get_state(self) -> dict[str, Any]:
        state = msgspec.to_builtins(self._state, order="deterministic")
        return {"state": state, "sample": self._sample.get_state()}

    def _drop_unbuildable(self, model: ServedModel, lost: str) -> None:
        """Features that scorers cannot build are missing from now on, unless no profile is left."""
        stream = self.stage.stream
        if (stream.entities or stream.texts) and not self.stage.catalogue.allows_profiles(stream):
            log.warning("%s starts anew, since scorers cannot build %s.", model.name, lost)
            model.discard()
        else:
            log.warning("%s goes on without %s, which scorers cannot build.", model.name, lost)

    def _check_windows(self) -> None:
        for name in self.stage.stream.windows if self.stage.stream.half_lives else ():
            if name not in self.wanted:
                log.warning(
                    "The window %r is not built. It needs the builder windows, a numeric field to "
                    "aggregate, and an entity, category or number as its key. With scorers it must "
                    "have a key, and the learner must read every partition.",
                    name,
                )

    def _judge_if_due(self, rows: Rows, rng: np.random.Generator) -> Rows | None:
        """Judge the features if enough rare rows have come. Returns the sample that it has used.

        A round lasts until its rows were built with the labels of as many before them.
        """
        state, trial = self._state, self._models.champion.replacement
        is_mature = 2 * int(np.median(rows.numbers)) >= state.start + self._monitor.records
        is_last = (
            is_mature and state.chunks >= _ROUND_CHUNKS and state.rare_rows >= _ROUND_RARE_ROWS
        )
        is_due = is_last or state.rare_rows >= max(_FIRST_RARE_ROWS, _GROWTH * state.judged)
        is_winning = trial.comparison.is_ahead and state.rare_rows < 4 * state.judged
        pipeline = self._models.champion.pipeline  # no first model gets untested candidates
        if not is_due or is_winning or not pipeline or len(pipeline.class_names) < 2:
            return None
        sample, state.judged = self._sample.rows(), state.rare_rows
        self._judge(sample, rng, drops=is_last)
        if is_last:
            self._end_round()
        self._apply()
        return sample

    def _judge(self, sample: Rows, rng: np.random.Generator, *, drops: bool) -> None:
        """Add the candidates that help; and, if it `drops`, take away the features that do not."""
        stage, state, y = self.stage, self._state, is_rare(sample).astype(np.int64)
        if np.bincount(y, minlength=2).min() < _FIRST_RARE_ROWS / 2:
            return
        present, candidates = self.wanted, [n for n in stage.columns.names if n not in self.wanted]
        X = stage.columns.beside(stage.fields.visible(sample.X, sample.numbers), sample, present)
        categorical = np.append(stage.fields.categorical, np.zeros(len(present), bool))
        trees = HeldOutTrees(Chunk(X, y, sample.weights), categorical, rng)
        chosen = trees.select(stage.columns.beside(X[:, :0].copy(), sample, candidates))
        if new := [candidates[column] for column in chosen]:
            log.info("Derived features that help: %s", listing(new))
        state.added, state.dropped = state.added | set(new), state.dropped - set(new)
        columns = {name: len(stage.fields.features) + j for j, name in enumerate(present)}
        for group in stage.profiles.groups if drops else ():
            if group.use != "always" and (own := [n for n in group.features if n in columns]):
                helps = trees.helps([columns[name] for name in own])
                useless = {n for n in own if not helps or trees.gains[columns[n]] < _KEPT_GAIN}
                state.added, state.dropped = state.added - useless, state.dropped | useless

    def _end_round(self) -> None:
        state = self._state
        new = {group.features[0] for group in self.stage.profiles.groups} - state.tried
        state.tried |= new
        if new and any(group.features[0] not in state.tried for group in self.stage.proposed):
            self._begin_round()
            return
        state.pause = state.chunks * min(_PAUSE << min(state.rounds, 10), _LONGEST_PAUSE)
        state.rounds, state.tried, self._sample = state.rounds + 1, set(), LabelledSample()

    def _begin_round(self) -> None:
        state, self._sample = self._state, LabelledSample()
        state.start = self._monitor.records
        state.chunks = state.rare_rows = state.judged = state.pause = 0

    def _advance_pause(self, rows: Rows) -> None:
        """Stop building what no model has taken up; and at the end of the pause, begin a round."""
        stage, state, in_use = self.stage, self._state, self._in_use()
        state.pause -= 1
        if not state.pause:
            self._begin_round()
            self._describer.rank_again(rows, in_use & {*stage.columns.names} | {*self.wanted})
        elif not self._models.champion.replacement.pipeline:
            state.added &= in_use
        if not state.pause or set(stage.columns.names) - in_use:
            self._apply()

    def _update_classes(self, rows: Rows) -> None:
        """The features of a new rare class start from the labels of this chunk."""
        stage = self.stage
        earlier = {group.features[0] for group in stage.profiles.groups}
        if self._describer.update_classes(rows):
            self._apply()
            new = [
                g for g in stage.profiles.groups if g.uses_labels and g.features[0] not in earlier
            ]
            stage.add_labels(rows, new)

    def _in_use(self) -> set[str]:
        """The derived features of the models, and of those on trial."""
        used = {feature for model in self._models for feature in model.features_in_use()}
        known = [name for group in self.stage.proposed for name in group.features]
        return {name for name, _ in used}.intersection([*known, *self.stage.input_names])

    def _apply(self) -> None:
        """Tell the stage what to build, and the models what they get."""
        stage, state, in_use = self.stage, self._state, self._in_use()
        defaults = _within([g for g in stage.proposed if g.use == "default"], _MOST_DEFAULTS)
        standing = {name for group in defaults for name in group.features} - state.dropped
        standing |= {name for g in stage.proposed if g.use == "always" for name in g.features}
        names = [name for group in stage.proposed for name in group.features]
        self.wanted = [name for name in names if name in standing or name in state.added]
        needed, declared = in_use | set(self.wanted), self._schema.rules.declared
        groups = [g for g in stage.proposed if not needed.isdisjoint(g.features)]
        groups += [
            group
            for group in defaults
            if group not in groups and any(key and declared(key[0]) for key in group.state)
        ]
        kept = needed
        if not state.pause:
            room = _MOST_BUILT - sum(len(group.features) for group in groups)
            untried = [
                g for g in stage.proposed if g not in groups and g.features[0] not in state.tried
            ]
            groups, kept = groups + _within(untried, room), set(names)
        stage.set_groups([g for g in stage.proposed if g in groups], kept, self._monitor.records)
        # One that is no longer proposed, as its field has gone, may still be in waiting rows.
        inputs = [name for name in names if name in needed] + sorted(needed.difference(names))
        stage.set_inputs(inputs, needed - set(self.wanted))
        self._models.set_layouts(stage.layout_for)


def _within(groups: list[FeatureGroup], room: int) -> list[FeatureGroup]:
    """In their order, the groups whose features fit within `room`."""
    chosen: list[FeatureGroup] = []
    for group in groups:
        if len(group.features) <= room:
            chosen.append(group)
            room -= len(group.features)
    return chosen
