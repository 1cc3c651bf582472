"""The feature stage: from parsed records to their derived features, and to the models' inputs."""

from collections.abc import Sequence, Set
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from imbframe.compiled import Bools, Floats, Ints, Singles
from imbframe.engine.features.catalogue import Catalogue
from imbframe.engine.features.columns import DerivedColumns, copy_columns
from imbframe.engine.features.events import EventClock, Places, merge_events
from imbframe.engine.features.profiles import ProfileStore
from imbframe.engine.fields.layout import UNNAMED, Layout
from imbframe.engine.fields.rules import field_filter
from imbframe.engine.fields.schema import Schema
from imbframe.engine.labels.messages import LabelChanges
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.rows import Rows
from imbframe.engine.store import Store
from imbframe.errors import UserError, listing
from imbframe.plugin.features import FeatureGroup, Stream


class FeatureStage:
    """Computes each record's derived features once, from earlier records and known labels.

    A `FeatureSelector` tells it which.

    Attributes:
        fields: The layout of the rows' own columns.
        places: Each field's columns in that.
        layout: That of `inputs`.
        proposed: All the groups that the builders offer for `stream`.
        salt: Keys the hashes of the profiles' keys.
        class_ids: The label id of each of `stream.classes`.
    """

    def __init__(self, catalogue: Catalogue, schema: Schema, store: Store, state: dict[str, Any]):
        self.catalogue, self.salt = catalogue, schema.hasher.salt
        self.clock = msgspec.convert(state.get("clock", {}), EventClock)
        self.columns = DerivedColumns(state.get("columns"))
        self.profiles = ProfileStore(schema.settings.features, store, state.get("profiles", {}))
        self.class_ids: list[int] = list(state.get("class_ids", []))
        self._copied: dict[int, tuple[Ints, int]] = {}  # by group, its columns and their place
        self.set_fields(schema)
        self.set_stream(msgspec.convert(state.get("stream", {}), Stream))
        self.set_inputs(state.get("inputs", []), set())

    @property
    def uses_labels(self) -> bool:
        return any(group.uses_labels for group in self.profiles.groups)

    def set_fields(self, schema: Schema) -> None:
        """Take rows of the schema as it is now. `set_inputs` must follow."""
        self.fields = schema.layout
        self._columns = [(field.name, field.columns) for field in schema.fields]
        self.places: Places = {f.name: f.columns for f in schema.current_fields}

    def set_stream(self, stream: Stream) -> None:
        """Ask the builders for their groups. `set_groups` must follow."""
        self.stream, taken = stream, set(self.fields.names)
        self.proposed = self.catalogue.groups(stream, taken) if stream.half_lives else []

    def set_groups(self, groups: Sequence[FeatureGroup], kept: Set[str], start: int) -> None:
        """Run these groups from the record numbered `start`, and keep these of their features."""
        names: list[str] = []
        self.profiles.set_groups(groups)
        self._copied = {}
        for group in groups:
            own = [j for j, name in enumerate(group.features) if name in kept]
            self._copied[id(group)] = np.array(own, np.int64), len(names)
            names += [group.features[j] for j in own]
        self.columns.set_names(names, start)

    def set_groups_for_inputs(self) -> None:
        """Run just the groups that the models' inputs need, and raise if a builder is missing."""
        groups = [g for g in self.proposed if not set(g.features).isdisjoint(self.input_names)]
        built, self.columns = set(self.columns.names) & set(self.input_names), DerivedColumns()
        self.set_groups(groups, set(self.input_names), 0)
        if missing := sorted(built.difference(self.columns.names)):
            raise UserError(
                f"The model needs features that this process does not build: {listing(missing)}. "
                "Give it the learner's plugins and features.builders."
            )

    def set_saved_groups(self, wanted: Sequence[str]) -> None:
        """Give the models those `wanted` features that need no profiles, or whose groups ran."""
        ran = set(self.columns.names)
        groups = [g for g in self.proposed if not (g.state and ran.isdisjoint(g.features))]
        available = ran.union(*(group.features for group in groups))
        self.set_inputs([name for name in wanted if name in available], set())
        self.set_groups_for_inputs()

    def set_inputs(self, names: Sequence[str], unwanted: Set[str]) -> None:
        """Give the models these derived features. A new model is not to have the `unwanted`."""
        self.input_names, fields = list(names), self.fields
        self.layout = fields if not names else Layout(
            fields.features + [(name, False) for name in names],
            np.append(fields.is_live, [name not in unwanted for name in names]),
            np.append(fields.since, np.zeros(len(names), np.int64)),
            frozenset((name, False) for name in names),
            frozenset((name, False) for name in unwanted),
        )  # fmt: skip

    def layout_for(self, spec: ModelSpec) -> Layout:
        """`layout`, without the fields that a model leaves out and their derived features."""
        if not spec.fields:
            return self.layout
        allows, features = field_filter(spec.fields), list(self.layout.features)
        unnamed = [column for name, own in self._columns if not allows(name) for column in own]
        derived = self.catalogue.features_of(self.proposed, self.stream, allows)
        first = len(self.fields.features)
        unnamed += [first + j for j, name in enumerate(self.input_names) if name not in derived]
        for column in unnamed:
            features[column] = UNNAMED
        return replace(self.layout, features=features)

    def derive(self, rows: Rows, is_new: Bools, changes: LabelChanges | None = None) -> Singles:
        """The rows' derived features. The new rows and the `changes` update the profiles."""
        return self._run(self.profiles.groups, rows, is_new, changes)

    def add_labels(self, rows: Rows, groups: Sequence[FeatureGroup] | None = None) -> None:
        """Give the first labels of earlier rows to these groups, or to all."""
        groups = self.profiles.groups if groups is None else groups
        self._run(groups, Rows.empty(), np.empty(0, bool), LabelChanges.inline(rows))

    def inputs(self, rows: Rows) -> Floats:
        """The rows as the models take them, in `layout`."""
        return self.columns.beside(
            self.fields.updated(rows.X, rows.numbers), rows, self.input_names
        )

    def get_state(self) -> dict[str, Any]:
        """All but the tables of profiles."""
        return {
            "clock": msgspec.to_builtins(self.clock),
            "columns": self.columns.get_state(),
            "class_ids": list(self.class_ids),
            "stream": msgspec.to_builtins(self.stream),
            "inputs": list(self.input_names),
            "profiles": self.profiles.get_state(),
        }

    def save(self) -> dict[str, Any]:
        """Write the profiles to the store. Returns the rest of the state."""
        self.profiles.save()
        return self.get_state()

    def _run(
        self,
        groups: Sequence[FeatureGroup],
        rows: Rows,
        is_new: Bools,
        changes: LabelChanges | None,
    ) -> Singles:
        derived = np.full((len(rows), len(self.columns.names)), np.nan, np.float32)
        changes = changes if changes and changes.rows else None
        if not (groups and (rows or changes)):
            return derived
        rows = self._updated(rows)
        changes = changes and changes._replace(rows=self._updated(changes.rows))
        events = merge_events(rows, is_new, changes, self.class_ids, self.clock, self.places)
        row_of = np.where(events.is_label, -1, np.cumsum(~events.is_label) - 1)

        def keep(group: FeatureGroup, at: Ints, result: NDArray[Any]) -> None:
            if np.shape(result) != (shape := (len(at), len(group.features))):
                raise ValueError(f"its result has the shape {np.shape(result)}, not {shape}")
            is_single = getattr(result, "dtype", None) == np.float32
            result = np.ascontiguousarray(result, np.float32 if is_single else np.float64)
            columns, first = self._copied[id(group)]
            copy_columns(result, columns, row_of.take(at), derived, first)

        self.profiles.run(groups, events, self.salt, keep)
        return derived

    def _updated(self, rows: Rows) -> Rows:
        X = self.fields.updated(rows.X, rows.numbers)
        return rows if X is rows.X else replace(rows, X=X)
