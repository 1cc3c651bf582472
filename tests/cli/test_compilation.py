"""The notice and the second process at the first start."""

import logging
import os
from subprocess import Popen

import numba
import pytest
from numba.core.event import Event, EventStatus

from imbframe.cli import children, compilation
from imbframe.methods.numerics.softmax import softmax


@pytest.mark.parametrize(("cores", "expected"), [(1, []), (2, [0])])
def test_only_our_first_kernel_brings_a_notice_and_a_helper(
    monkeypatch, caplog, tmp_path, cores, expected
):
    (tmp_path / "numba.py").write_text("raise SystemExit(1)")  # a user's file, not to be imported
    monkeypatch.chdir(tmp_path)
    helpers = []

    def recorded(*arguments, **options):
        helpers.append(Popen(*arguments, **options))
        return helpers[-1]

    def compile_notices(kernel):
        listener.on_start(Event("numba:compile", EventStatus.START, {"dispatcher": kernel}))
        return caplog.text.count("Compiling the kernels")

    caplog.set_level(logging.INFO, "imbframe")
    monkeypatch.setattr(children, "Popen", recorded)
    monkeypatch.setattr(compilation._FirstCompilation, "has_begun", False)
    monkeypatch.setattr(os, "process_cpu_count", lambda: cores)
    listener = compilation._FirstCompilation(["blend"])
    assert [*map(compile_notices, (numba.njit(lambda: 0), softmax, softmax))] == [0, 1, 1]
    assert [helper.wait() for helper in helpers] == expected
