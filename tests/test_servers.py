"""The servers that tests start never outlive them."""

import sys
from pathlib import Path
from subprocess import PIPE

from tests.support.servers import spawn, until
from tests.support.tools import ROOT

PARENT = """
from tests.support.servers import spawn
print(spawn(["sleep", "600"]).pid, flush=True)
input()
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_a_server_ends_with_a_test_process_that_is_killed():
    with spawn([sys.executable, "-c", PARENT], cwd=ROOT, stdin=PIPE, stdout=PIPE) as parent:
        server = int(parent.stdout.readline())
        assert is_running(server)
        parent.kill()
    until(lambda: not is_running(server), what="the server's end")
