"""Answer each record at once; score, chunk and learn it when its label is known."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from imbframe.compiled import Bools, Floats, Ints
from imbframe.engine.answers import Answers, Outcome, read_ids, usable
from imbframe.engine.fields.batch import Batch, Records
from imbframe.engine.fields.sample import SchemaSample
from imbframe.engine.fields.schema import Schema
from imbframe.engine.fields.values import Faults
from imbframe.engine.labels.chunks import Chunks
from imbframe.engine.labels.classes import NO_LABEL, Classes
from imbframe.engine.labels.join import LateLabels
from imbframe.engine.models.challenger import Challenger
from imbframe.engine.models.refit import Fitter
from imbframe.engine.models.served import ServedModel
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.monitoring.shift import Shift
from imbframe.engine.rows import NO_ANSWER, NOT_YET, Rows, padded, said_by, take, unsaid
from imbframe.engine.store import Store
from imbframe.errors import suggest
from imbframe.methods.base.validation import class_key

log = logging.getLogger(__name__)


class Engine:
    """The same for a file and for a topic. How records are batched changes no answer.

    Args:
        model_specs: The models. The first one's answers are returned; the others are only scored.
        store: State is read from it now, and written to it by `save`.
        late: Whether rows without a label wait for one.
        fitters: Makes a place for a model's background fits. Given that, challengers run in the
            background too, and a model that fails to fit is not fatal.
    """

    def __init__(
        self,
        model_specs: list[ModelSpec],
        store: Store,
        *,
        late: bool = False,
        fitters: Callable[[], Fitter] | None = None,
    ) -> None:
        self.settings, self._store = model_specs[0].settings, store
        self.contenders = [
            ServedModel(recipe, fitters() if fitters and not recipe.is_stream else None)
            for recipe in model_specs
        ]
        self.first = self.contenders[0]
        self._challengers = [Challenger(c, background=bool(fitters)) for c in self.contenders[1:]]
        self._forgives = bool(fitters) and not model_specs[0].is_stream
        self.schema, self.classes = Schema(self.settings), Classes()
        self.chunks = Chunks(self.settings.chunk, self.classes)
        self.feature_shift, self.score_shift = Shift(), Shift()
        self.learned = 0
        self._prelude = SchemaSample(self.settings.chunk, self.schema)
        self._scores: list[Floats] | None = []  # the first model's, of the unfinished chunk
        self._load()
        self.late: LateLabels | None = None
        if late or self.settings.late_labels.default is not None:
            self.late = LateLabels(self.settings, self.classes, store, self._challengers)

    @staticmethod
    def check_state(model_specs: list[ModelSpec], store: Store) -> None:
        """Raise if the saved state does not fit these settings. No model is built."""
        if state := store.get("engine"):
            Schema(model_specs[0].settings).set_state(state["schema"])
        for recipe in model_specs:
            contender = ServedModel(recipe, None)
            if saved := store.get(f"model/{contender.name}"):
                contender.check(saved)

    def process(self, batch: Batch, times: Floats | None = None) -> Outcome:
        """Answer the records. `times`, in seconds, are needed only if rows wait for labels."""
        ids, bad_ids = read_ids(batch, self.settings.id)
        labels, bad_labels = self.classes.read(batch.values(self.settings.label))
        outcome = Outcome(ids, bad_ids | bad_labels)
        times = np.zeros(len(batch)) if times is None else times
        start = self._open(batch, times, outcome)
        self._answer(batch, start, labels, times, outcome)
        return outcome

    def take_labels(self, batch: Batch, times: Floats) -> Faults:
        """Join labels that came apart from their records. Returns those that cannot be used."""
        assert self.late is not None
        released, faults = self.late.label(batch, times)
        for rows in released:
            self._release(rows)
        return faults

    def advance(self, now: float) -> None:
        """Tell it that every label up to this record time has been given."""
        for rows in self.late.expire(now) if self.late else ():
            self._accept(rows)

    def poll(self) -> None:
        """Pick up the results of background work."""
        with self.first.log_errors():
            self.first.poll()
        for challenger in self._challengers:
            challenger.poll()

    def finish(self) -> None:
        """At the end of a file, have the challengers score the unfinished chunk too."""
        if rows := self.chunks.unfinished():
            for challenger in self._challengers:
                challenger.take(*self._for_models(rows), None)

    def save(self, patience: float = 0.02) -> None:
        """Write the state to the store. Busy challengers are waited for only `patience` seconds."""
        for challenger in self._challengers:
            challenger.begin_save()
        self._store["engine"] = {
            "first": self.first.name,
            "schema": self.schema.get_state(),
            "classes": self.classes.get_state(),
            "chunks": self.chunks.get_state(),
            "prelude": self._prelude.held,
            "learned": self.learned,
        }
        self.first.save(self._store)
        if self.late:
            self.late.save()
        for challenger in self._challengers:
            challenger.finish_save(self._store, patience)

    def snapshot(self) -> dict[str, Any]:
        """What a `Scorer` needs, to answer as the first model does now."""
        return {
            "schema": self.schema.get_state(),
            "classes": self.classes.get_state(),
            "model": self.first.get_state(serving_only=True),
        }

    def close(self) -> None:
        for challenger in self._challengers:
            challenger.close()

    def _load(self) -> None:
        if not (state := self._store.get("engine")):
            return
        self.schema.set_state(state["schema"])
        self.classes.set_state(state["classes"])
        self.chunks.set_state(state["chunks"])
        self._prelude.held, self.learned = list(state["prelude"]), state["learned"]
        self._scores = None
        self.first.board.load(self._store)
        if saved := self._store.get(f"model/{self.first.name}"):
            self.first.set_state(saved)
        elif self.learned:
            log.warning("%s is new: its answers are null until it has a chunk.", self.first.name)
        for challenger in self._challengers:
            challenger.load(self._store)

    def _open(self, batch: Batch, times: Floats, outcome: Outcome) -> int:
        """Answer the stream's first records with nulls. Returns the first row not among them."""
        start = 0
        while not self.schema.fields and start < len(batch):
            rows = usable(start, len(batch), outcome.rejected)
            rows, faults = self._prelude.take(batch, rows, times)
            start = int(rows[-1]) + 1 if len(rows) else len(batch)
            rows = rows[~np.isin(rows, list(faults))]
            outcome.answers.append(Answers(rows, unsaid(len(rows)), [], 0))
            outcome.rejected |= faults
            if self._prelude.full:
                self._replay_prelude(*self._prelude.release())
        return start

    def _replay_prelude(self, records: list[dict[str, Any]], times: Floats) -> None:
        self.schema.infer(records)
        if not self.schema.fields:
            log.warning("%d records have had no field that is a feature.", len(records))
            return
        batch = Records(records)
        labels = self.classes.read(batch.values(self.settings.label))[0]
        if not self.late and (labels == NO_LABEL).all():
            log.warning(
                "No record so far has a field %r, so nothing is learned. See --label and --labels.",
                self.settings.label,
            )
        # These have had their answers, so junk in one of them can only count as missing.
        outcome = Outcome(list(batch.values(self.settings.id)), {})
        self._answer(batch, 0, labels, times, outcome, lenient=True)

    def _answer(
        self,
        batch: Batch,
        start: int,
        labels: Ints,
        times: Floats,
        outcome: Outcome,
        *,
        lenient: bool = False,
    ) -> None:
        """Go through the rows from `start`, stopping to learn wherever a chunk fills."""
        keys = self.late.keys(outcome.ids) if self.late else np.zeros(len(batch), np.int64)
        at_once = np.full(len(batch), NO_LABEL) if self.late and self.late.holds_all else labels
        fields = None
        while start < len(batch):
            if fields is not self.schema.fields:  # a chunk may have added some
                fields, offset = self.schema.fields, start
                X, faults = self.schema.encode(batch[start:])
                if faults and lenient:
                    example = faults[min(faults)]
                    log.warning("%d of the first records have faults (%s).", len(faults), example)
                faults = {offset + row: why for row, why in faults.items() if not lenient}
                learnable = at_once.copy()
                learnable.put([*outcome.rejected, *faults], NO_LABEL)
            stop = start + self.chunks.span(learnable[start:])
            self.schema.watch(batch, start, stop)
            outcome.rejected |= {row: why for row, why in faults.items() if start <= row < stop}
            now, start = usable(start, stop, outcome.rejected), stop
            if len(now):
                rows, scores = self._predict(X.take(now - offset, axis=0), now, outcome)
                rows |= {"label": labels[now], "key": keys[now]}
                self._route(rows, scores, learnable[now] != NO_LABEL, times[now])

    def _route(self, rows: Rows, scores: Floats | None, labelled: Bools, times: Floats) -> None:
        """Send answered rows on: the labelled ones to the chunk, the others to wait."""
        if labelled.all():
            self._accept(rows, scores)
            return
        released = self.late.hold(take(rows, ~labelled), times[~labelled]) if self.late else []
        if labelled.any():
            self._accept(take(rows, labelled), None if scores is None else scores[labelled])
        for part in released:
            self._release(part)

    def _predict(self, X: Floats, rows: Ints, outcome: Outcome) -> tuple[Rows, Floats | None]:
        said, scores = self.first.answer(X)
        answers = Answers(rows, said, self.classes.labels, self.first.version)
        outcome.answers.append(answers)
        self.feature_shift.add(X)
        if not answers.is_null:
            self.score_shift.add(said[:, 1:].copy())
        pending = NOT_YET if self.learned else NO_ANSWER
        others = {challenger.column: unsaid(len(X), pending) for challenger in self._challengers}
        return {"x": X, said_by(self.first.name): said, **others}, scores

    def _release(self, rows: Rows) -> None:
        """Take rows whose wait is over. A corrected one is learned again, but not scored again."""
        again = rows.pop("corrected", np.zeros(1, bool))
        if not again.any():
            self._accept(rows)
            return
        self._accept(take(rows, ~again))
        fixes = {name: rows[name][again] for name in ("x", "label", "key")}
        self._accept(take(fixes, ~self.chunks.relabel(fixes["key"], fixes["label"])))
        truth = self.classes.codes[fixes["label"]]
        for amend in (self.first.board.amend, *(c.amend for c in self._challengers)):
            amend(fixes["key"][truth >= 0], truth[truth >= 0])

    def _accept(self, rows: Rows, scores: Floats | None = None) -> None:
        """Score labelled rows by what was said of them, and learn each chunk that they fill."""
        counted = self.chunks.add(rows)
        if self._scores is not None and scores is not None and counted is rows:
            self._scores.append(scores)
        else:
            self._scores = None
        said = counted.get(said_by(self.first.name), unsaid(len(counted["x"])))
        self.first.board.add(self.classes.codes[counted["label"]], said, counted["key"])
        while chunk := self.chunks.pop():
            self._learn(chunk)

    def _learn(self, chunk: Rows) -> None:
        whole = not self.chunks.filled and self.first.recipe.is_stream
        scores = np.concatenate(self._scores) if self._scores and whole else None
        self._scores = None if self.chunks.filled else []
        self.schema.grow()
        rows, y, keys = self._for_models(chunk)
        kinds = self.schema.categorical
        if self.late:
            self.late.ask_challengers()  # before they learn what the first model did not know
        for challenger in self._challengers:
            challenger.take(rows, y, keys, kinds)
        with self.first.log_errors() if self._forgives else nullcontext():
            self.first.learn(rows["x"], y, keys, kinds, scores)
        self.learned += len(y)
        self.first.work.events["learned_rows"] += len(y)
        if (self.learned // len(y)).bit_count() == 1:  # ever more seldom
            self._warn_of_classes(keys)

    def _warn_of_classes(self, keys: list[str]) -> None:
        for name in self.settings.decision.classes:
            if class_key(name) not in keys:
                hint = suggest(str(name), keys)
                log.warning("[decision] names %r, which is no class so far.%s", name, hint)
        if len(keys) == 1:
            log.warning(
                "All %d labels so far are %r, so that is every answer. If only one class is ever "
                "labelled, name the other as default in [late_labels].",
                self.learned,
                self.classes.labels[0],
            )

    def _for_models(self, rows: Rows) -> tuple[Rows, Ints, list[str]]:
        X = padded(rows["x"], len(self.schema.categorical), "x")
        return rows | {"x": X}, self.classes.codes[rows["label"]], self.classes.keys
