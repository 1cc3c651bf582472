"""Generates a new plugin from the template files in this package."""

import re
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from string import Template

from imbframe.errors import UserError
from imbframe.plugin.builtins import PLUGIN_BY_COMPONENT
from imbframe.plugin.registry import Registry

_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_FILES = {
    "pyproject.toml": "pyproject.toml.in",
    "README.md": "README.md.in",
    "src/$module/__init__.py": "plugin.py.in",
    "src/$module/py.typed": None,
    "tests/test_$module.py": "test.py.in",
}


def write_plugin(folder: Path, registry: Registry) -> str:
    """Fill `folder`, which must be new or empty. Returns the name of the plugin's classifier."""
    name = re.sub(r"^imbframe[-_]", "", folder.resolve().name)
    if not _NAME.fullmatch(name):
        raise UserError(
            f"{name!r} cannot name a plugin. Start with a letter, and use lower-case letters, "
            "digits and hyphens, as in my-model."
        )
    if owner := ({e.name: e.source for e in registry} | PLUGIN_BY_COMPONENT).get(name):
        raise UserError(f"The name {name!r} is taken by {owner}. Choose another.")
    variables = {
        "name": name,
        "distribution": f"imbframe-{name}".replace("_", "-"),
        "module": f"imbframe_{name}".replace("-", "_"),
        "version": version("imbframe"),
    }
    try:
        if folder.exists() and any(folder.iterdir()):
            raise UserError(f"{folder} is not empty. Choose another name, or remove it.")
        for target, source in _FILES.items():
            path = folder / Template(target).substitute(variables)
            path.parent.mkdir(parents=True, exist_ok=True)
            text = (files(__name__) / source).read_text("utf-8") if source else ""
            path.write_text(Template(text).substitute(variables), "utf-8")
    except OSError as error:
        raise UserError(f"Cannot write the plugin into {folder}: {error.strerror}.") from error
    return name
