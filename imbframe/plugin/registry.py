"""Discovers plugins, and looks up components by name. A broken plugin does not affect others."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points

import pluggy

from imbframe.errors import UserError, suggest
from imbframe.plugin import builtins
from imbframe.plugin.component import Component
from imbframe.plugin.hooks import Hooks

KINDS = ("sampler", "selector", "classifier", "feature builder", "codec", "token provider")
BUILT_IN = "imbframe"
HOOKS = {f"imbframe_{k.removesuffix(' builder').replace(' ', '_')}s": k for k in KINDS}
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]*")


@dataclass(frozen=True)
class Entry:
    """A registered component, with its name, its kind and the plugin that provides it."""

    name: str
    kind: str
    source: str  # the distribution that provides it
    component: Component


class Registry:
    """An index of the built-in components and those of the `imbframe` entry points.

    A component's source is the name of its distribution, as pip normalises it. With
    `installed=False`, only the built-in components are registered.
    """

    def __init__(self, *, installed: bool = True) -> None:
        self._problems: list[tuple[str, str]] = []  # (source, message)
        self._entries: dict[str, Entry] = {}
        self._conflicts: dict[str, str] = {}  # the error for each name that two plugins claim
        self.register(builtins, BUILT_IN)
        for point in sorted(entry_points(group="imbframe") if installed else (), key=str):
            source = _normalised(point.dist.name if point.dist else point.name)
            try:
                plugin = point.load()
            except (Exception, SystemExit) as error:
                self._problems.append((source, f"Plugin {source} cannot be imported: {error!r}."))
            else:
                self.register(plugin, source)

    def __iter__(self) -> Iterator[Entry]:
        return iter(sorted(self._entries.values(), key=lambda e: (KINDS.index(e.kind), e.name)))

    @property
    def problems(self) -> list[str]:
        """One line for each plugin or name that could not be registered."""
        return [line for _, line in self._problems]

    def problems_of(self, source: str) -> list[str]:
        """Return the `problems` of one plugin."""
        return [line for plugin, line in self._problems if plugin == _normalised(source)]

    def select(self, name: str) -> list[Entry]:
        """Return the components of the plugin `name`, or else the one component of that name."""
        return [entry for entry in self if entry.source == _normalised(name)] or [self.find(name)]

    def register(self, plugin: object, source: str) -> None:
        """Add the components of a module or object that implements hooks."""
        try:
            entries = list(_call_hooks(plugin, source))
        except (Exception, SystemExit) as error:
            cause = error if isinstance(error, UserError) else repr(error)
            self._problems.append((source, f"Plugin {source} is not loaded: {cause}"))
            return
        for entry in entries:
            existing = self._entries.setdefault(entry.name, entry)
            if existing is not entry:
                clash = f"Plugin {source} reuses the name {entry.name!r} of {existing.source}."
                self._problems.append((source, clash))
                if existing.source != BUILT_IN:  # between two plugins, neither gets the name
                    self._conflicts[entry.name] = clash

    def find(self, name: str, *kinds: str) -> Entry:
        """Return the component `name`, which must be of one of `kinds`, if any are given."""
        wanted = " or ".join(kinds) or "component"
        kinds, name = kinds or KINDS, name.strip().casefold()
        if name in self._conflicts:
            raise UserError(f"{self._conflicts[name]} Uninstall one of the two.")
        if entry := self._entries.get(name):
            if entry.kind not in kinds:
                raise UserError(f"{name} is a {entry.kind}, but stands where a {wanted} belongs.")
            try:
                entry.component.load()
            except (Exception, SystemExit) as error:
                raise UserError(f"{name} of {entry.source} cannot be imported: {error}") from error
            return entry
        hint = suggest(name, (entry.name for entry in self if entry.kind in kinds))
        if name in builtins.PLUGIN_BY_COMPONENT:
            hint = f" It comes with the plugin {builtins.PLUGIN_BY_COMPONENT[name]}: install that."
        message = f"No {wanted} is named {name!r}.{hint or ' See `imbframe plugins list`.'}"
        raise UserError(" ".join([message, *self.problems]))


def _normalised(distribution: str) -> str:
    return re.sub(r"[-_.]+", "-", distribution).lower()


def _call_hooks(plugin: object, source: str) -> Iterator[Entry]:
    # Each plugin gets its own manager: in a shared one, an error in one hook would abort them all.
    manager = pluggy.PluginManager("imbframe")
    manager.add_hookspecs(Hooks)
    manager.register(plugin, source)
    marked = {caller.name for caller in manager.get_hookcallers(plugin) or ()}
    for name in sorted(marked - HOOKS.keys()):
        raise UserError(f"there is no hook {name!r}.{suggest(name, HOOKS)}")
    for name in sorted(HOOKS.keys() - marked):
        if hasattr(plugin, name):
            raise UserError(f"{name} lacks the decorator @imbframe.plugin.hookimpl.")
    if not marked:
        raise UserError(f"it implements none of the hooks {', '.join(HOOKS)}.")
    for hook in sorted(marked):
        results = getattr(manager.hook, hook)()  # pluggy leaves out a None
        if not results or not all(isinstance(result, Mapping) for result in results):
            raise UserError(f"{hook} must return a dict of names and classes.")
        for name, factory in (item for result in results for item in result.items()):
            if not _NAME.fullmatch(name):
                raise UserError(f"the name {name!r} must match {_NAME.pattern}.")
            if not (isinstance(factory, Component) or callable(factory)):
                raise UserError(f"{name!r} must be a class, a function or a Component.")
            component = factory if isinstance(factory, Component) else Component(factory)
            yield Entry(name, HOOKS[hook], source, component)
