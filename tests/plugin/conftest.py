import sys
import textwrap

import pytest


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay a one-module distribution with an `imbframe` entry point on the import path."""
    site, modules = tmp_path / "site", []

    def lay(name, source):
        module = name.replace("-", "_").lower()
        info = site / f"{module}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[imbframe]\n{module} = {module}\n")
        (site / f"{module}.py").write_text(textwrap.dedent(source))
        modules.append(module)
        monkeypatch.syspath_prepend(site)

    yield lay
    for module in modules:
        sys.modules.pop(module, None)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command in this process. Returns its exit status, and its words on single spaces."""
    from imbframe.cli.app import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["imbframe", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, " ".join("".join(capsys.readouterr()).split())

    return run
