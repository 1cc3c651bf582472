"""The plugins in plugins/ use only what docs/plugins.md promises, and the manual is complete."""

import ast
import re
from importlib import import_module
from pathlib import Path

import pytest

from imbframe.plugin.builtins import PLUGIN_BY_COMPONENT
from imbframe.plugin.conformance.checks import CHECKS
from imbframe.plugin.registry import HOOKS, KINDS, Registry

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/plugins.md").read_text()
PUBLIC = {
    name: set(import_module(name).__all__)
    for name in ("imbframe", "imbframe.parts", "imbframe.plugin", "imbframe.plugin.conformance")
} | {"imbframe.metrics": {"auc", "aucarea", "gmean"}}


def private_imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):  # it would hide which names are used
            yield from (each.name for each in node.names if each.name.split(".")[0] == "imbframe")
        elif isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "imbframe":
            yield from {each.name for each in node.names} - PUBLIC.get(node.module, set())


def test_an_import_from_inside_imbframe_is_noticed():
    source = (
        "from imbframe.methods.smote import extend\nimport imbframe.io\nfrom imbframe import io"
    )
    assert list(private_imports(source)) == ["extend", "imbframe.io", "io"]


@pytest.mark.parametrize("plugin", sorted(set(PLUGIN_BY_COMPONENT.values())))
def test_a_plugin_imports_the_public_api_alone(plugin):
    paths = list((ROOT / "plugins" / plugin).rglob("*.py"))
    assert paths
    assert [name for path in paths for name in private_imports(path.read_text())] == []


def test_users_are_pointed_to_the_plugin_that_has_a_name(install):
    for path in ROOT.glob("plugins/*/src/*/__init__.py"):
        install(path.parents[2].name, path.read_text())
    registry = Registry()

    assert registry.problems == []
    assert {e.name: e.source for e in registry if e.source != "imbframe"} == PLUGIN_BY_COMPONENT


def test_the_manual_names_every_hook_check_component_and_public_name():
    names = set(HOOKS)
    names |= {check.name for check in CHECKS}
    names |= {entry.name for entry in Registry(installed=False)} | set(PLUGIN_BY_COMPONENT)
    assert names.union(*PUBLIC.values()) - set(re.findall(r"`([\w-]+)", MANUAL)) == set()


def test_the_manuals_examples_pass_the_kit(install, cli):
    install("examples", "\n".join(re.findall(r"```python\n(# my_plugin.*?)```", MANUAL, re.S)))

    assert {entry.kind for entry in Registry().select("examples")} == set(KINDS)
    code, words = cli("plugins", "check", "examples")
    assert (code, "skip" in words) == (0, False), words
