"""The kernels' cache: reused, renewed when a callee changes, and kept for a read-only install."""

import fcntl
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

CALLEE = """
from imbframe.compiled import kernel

OFFSET = {offset}

@kernel
def inner(x):
    return {factor} * x
"""
CALLER = """
from callee import OFFSET, inner
from imbframe.compiled import kernel

@kernel
def outer(x):
    return inner(x) + OFFSET

print(outer(10), "loaded" if outer.stats.cache_hits else "compiled")
"""
TUPLE = """
from collections import namedtuple
from imbframe.compiled import kernel

{name} = namedtuple("{name}", "x")

@kernel
def first(pair):
    return pair.x

print(first({name}(3)))
"""


@pytest.fixture
def run(tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "caller.py").write_text(CALLER)
    variables = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    variables["XDG_CACHE_HOME"] = str(tmp_path / "user-cache")

    def run(factor, offset):
        (source / "callee.py").write_text(CALLEE.format(factor=factor, offset=offset))
        command = [sys.executable, "-B", source / "caller.py"]
        return subprocess.check_output(
            command, env=variables, text=True, stderr=subprocess.PIPE
        ).strip()

    return run


@pytest.mark.long
def test_a_kernel_is_compiled_again_only_when_something_that_it_imports_changes(run):
    results = [run(2, 1), run(2, 1), run(3, 1), run(3, 5)]
    assert results == ["21 compiled", "21 loaded", "31 compiled", "35 compiled"]


def test_a_process_waits_while_another_uses_the_cache(run, tmp_path):
    run(2, 1)
    folder = os.open(tmp_path / "source/__pycache__", os.O_RDONLY)
    with ThreadPoolExecutor() as pool:
        fcntl.flock(folder, fcntl.LOCK_EX)
        result = pool.submit(run, 2, 1)
        has_waited = not wait([result], timeout=5).done
        os.close(folder)
    assert (has_waited, result.result()) == (True, "21 loaded")


def test_a_renamed_named_tuple_does_not_break_the_cache(tmp_path):
    for name in ("Old", "New"):
        (tmp_path / "shapes.py").write_text(TUPLE.format(name=name))
        command = [sys.executable, "-B", "-c", "import shapes"]
        assert subprocess.check_output(command, cwd=tmp_path, text=True) == "3\n"


def test_a_package_that_cannot_be_written_to_is_compiled_once(run, tmp_path):
    (tmp_path / "source/__pycache__").touch()  # stops even root from making the directory
    assert [run(2, 1), run(2, 1)] == ["21 compiled", "21 loaded"]
    assert list((tmp_path / "user-cache").rglob("*.nbc"))


def test_with_no_place_for_a_cache_the_error_names_the_remedy(run, tmp_path):
    (tmp_path / "source/__pycache__").touch()
    (tmp_path / "user-cache").touch()
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run(2, 1)
    assert "Set NUMBA_CACHE_DIR" in failure.value.stderr
