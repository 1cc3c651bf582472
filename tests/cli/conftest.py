import logging
import sys
from types import SimpleNamespace

import pytest

from imbframe.cli.app import main


@pytest.fixture
def imbframe(monkeypatch, capsys):
    """Run the command line in this process."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["imbframe", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=ending.value.code, out=out, err=err)

    handlers = logging.root.handlers[:]
    yield call
    logging.root.handlers[:] = handlers
    logging.captureWarnings(False)
