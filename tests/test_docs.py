"""The manual names every setting, hook, command and component, and its examples work."""

import doctest
import re
import shlex
from pathlib import Path

import pytest
import typer.main
from pydantic import BaseModel

from imbframe.cli.app import app
from imbframe.daemon.settings import Settings, load_settings
from imbframe.engine.models.spec import model_specs
from imbframe.plugin.hooks import Hooks
from imbframe.plugin.registry import Registry

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
MANUAL = "\n".join(PAGES.values())


def commands(group=None, path="imbframe"):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
        else:
            yield (
                f"{path} {name}",
                {flag for p in command.params for flag in p.opts if "--" in flag},
            )


def setting_names(table=Settings, prefix=""):
    for name, field in table.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from setting_names(type(field.default), f"{name}.")
        else:
            yield prefix + name


def mentions(text, name):
    return re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text) is not None


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def test_the_table_of_settings_has_exactly_the_settings():
    page = PAGES[ROOT / "docs/settings.md"].partition("## Settings")[2]
    assert sorted(re.findall(r"^\| `([a-z_.]+)` \|", page, re.MULTILINE)) == sorted(setting_names())


def test_every_command_flag_hook_and_component_is_documented():
    names = [name for name in vars(Hooks) if name.startswith("imbframe_")]
    names += [f"`{entry.name}`" for entry in Registry(installed=False)]
    for command, flags in commands():
        names += [f"`{command}`", *flags]
    assert [name for name in names if not mentions(MANUAL, name)] == []


def test_a_longer_flag_does_not_document_a_shorter_one():
    assert not mentions("`--labels` and `--label-time`", "--label")
    assert mentions("Name it with `--label`.", "--label")


def test_the_commands_shown_exist_with_those_flags():
    known = dict(commands())
    lines = [
        line
        for block in blocks("sh")
        for line in block.splitlines()
        if line.startswith("imbframe ")
    ]
    assert len(lines) > 8
    for line in lines:
        (command,) = (name for name in known if line.startswith(name))
        assert {
            word for word in shlex.split(line, comments=True) if word.startswith("--")
        } <= known[command], line


def test_the_settings_files_shown_are_valid(tmp_path):
    shown = [block for block in blocks("toml") if "[project" not in block]
    assert len(shown) > 4
    for block in shown:
        (tmp_path / "settings.toml").write_text(block)
        model_specs(load_settings(tmp_path / "settings.toml"), Registry(installed=False))


@pytest.mark.parametrize(
    "page", [p for p, text in PAGES.items() if ">>>" in text], ids=lambda p: p.name
)
def test_the_python_examples_give_what_they_show(page):
    failed, tried = doctest.testfile(str(page), module_relative=False)
    assert (failed, tried > 0) == (0, True)


def test_links_lead_to_pages_and_headings_that_exist():
    broken = []
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            path = (page.parent / target).resolve() if target else page
            headings = re.findall(r"^#+ (.*)", PAGES.get(path, ""), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
            if not path.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []
