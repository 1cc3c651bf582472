"""The groups of features that the registered builders propose for a stream."""

import logging
from collections.abc import Callable
from dataclasses import replace
from itertools import islice, zip_longest
from typing import Any

from imbframe.engine.models.spec import find_component
from imbframe.engine.settings import EngineSettings, folded
from imbframe.errors import UserError
from imbframe.plugin.features import FeatureBuilder, FeatureGroup, Stream
from imbframe.plugin.registry import BUILT_IN, Registry

log = logging.getLogger(__name__)

_KIND = "feature builder"
_MOST_GROUPS = 64  # of one builder
_LISTS_OF_FIELDS = ("numbers", "amounts", "identifiers", "categories",
                    "many_valued", "entities", "texts", "timestamps")  # fmt: skip


class Catalogue:
    """The builders of `features.builders`, or else all that are installed.

    Args:
        stateful: Whether groups may have profiles.
        has_scorers: Whether only those are offered that scorers can reproduce from a copy.
    """

    def __init__(
        self,
        settings: EngineSettings,
        registry: Registry,
        *,
        stateful: bool,
        has_scorers: bool = False,
    ) -> None:
        self.stateful, self.has_scorers, self._builders = stateful, has_scorers, {}
        chosen = settings.features.builders
        entries = sorted(
            (e for e in registry if e.kind == _KIND), key=lambda e: e.source != BUILT_IN
        )
        for name in [e.name for e in entries] if chosen is None else map(folded, chosen):
            try:
                self._builders[name] = _build(name, settings, registry)
            except UserError as error:
                if chosen is not None or name in settings.parameters:
                    raise
                log.warning("%s", error)

    def groups(self, stream: Stream, taken: set[str]) -> list[FeatureGroup]:
        """Each builder's first, then each one's second, and so on; none with a name twice."""
        proposed = (self._groups_of(name, stream) for name in self._builders)
        groups, taken = [], set(taken)
        for group in (group for rank in zip_longest(*proposed) for group in rank if group):
            if self._is_offered(group, stream) and taken.isdisjoint(group.features):
                groups.append(group)
                taken.update(group.features)
        return groups

    def allows_profiles(self, stream: Stream) -> bool:
        """With scorers, a stream must have a use for them, and times that a scorer can tell."""
        is_copied = (stream.entities or stream.texts or stream.windows) and not stream.counts_rows
        return self.stateful and bool(is_copied or not self.has_scorers)

    def features_of(
        self, groups: list[FeatureGroup], stream: Stream, allows: Callable[[str], bool]
    ) -> set[str]:
        """The features of these groups that are derived only from the fields that are allowed.

        A wording names a feature's fields. One without must be proposed for those fields alone.
        """
        lists = {name: own for name, own in vars(stream).items() if name in _LISTS_OF_FIELDS}
        narrowed: dict[str, Any] = {name: [*filter(allows, own)] for name, own in lists.items()}
        series = {n: key for n, key in stream.series.items() if all(map(allows, (n, *key)))}
        proposed = self.groups(replace(stream, series=series, **narrowed), set()) if groups else []
        found = {
            name for group in proposed for name in group.features if name not in group.wordings
        }
        return found | {
            name
            for group in groups
            for name, wording in group.wordings.items()
            if all(map(allows, wording.fields))
        }

    def _is_offered(self, group: FeatureGroup, stream: Stream) -> bool:
        tolerates_lag = group.is_slow or any(map(any, group.state))
        return not group.state or (
            self.allows_profiles(stream) and (tolerates_lag or not self.has_scorers)
        )

    def _groups_of(self, name: str, stream: Stream) -> list[FeatureGroup]:
        try:
            groups = islice(self._builders[name].groups(stream), _MOST_GROUPS)
            return [group for group in groups if len(group.features)]
        except Exception as error:
            log.error("The feature builder %s failed, and is left out: %r", name, error)
            return []


def _build(name: str, settings: EngineSettings, registry: Registry) -> FeatureBuilder:
    entry, parameters = find_component(name, settings, registry, _KIND)
    builder: FeatureBuilder = entry.component.build(name, parameters, {})
    if not hasattr(builder, "groups"):
        raise UserError(f"{name} of {entry.source} has no method groups.")
    return builder
