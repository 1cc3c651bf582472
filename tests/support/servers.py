"""The Java servers that tests run: fetched once with Maven, and never left running.

`python -m tests.support.servers` fetches them ahead of the tests.
"""

import ctypes
import fcntl
import re
import shutil
import signal
import socket
import subprocess
import tarfile
import time
import zlib
from functools import cache
from pathlib import Path

from tests.support.tools import TOOLS, missing, passes, tool

POM = Path(__file__).with_name("java") / "pom.xml"
APICURIO = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"
QUICK_START = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
_PR_SET_PDEATHSIG = 1


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition, timeout=40, what="the condition"):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{what} did not come about in {timeout} s"
        time.sleep(0.02)
    return value


def spawn(command, **options):
    """Start a process that the kernel kills when this thread ends, however that happens."""
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        command, preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL), **options
    )


@cache
def java():
    version = re.search(r"\d+", passes("java", "--version"))
    return tool("java") if int(version[0]) >= 25 else missing("Java 25 or later")


def kafka_jars():
    def download(folder):
        _maven("-f", POM, "dependency:copy-dependencies", f"-DoutputDirectory={folder}")

    return _fetched(f"kafka-{zlib.crc32(POM.read_bytes()):08x}", download)


def apicurio_jar():
    def download(folder):
        _maven("dependency:copy", f"-Dartifact={APICURIO}", f"-DoutputDirectory={folder}")
        (archive,) = folder.glob("*.tar.gz")
        with tarfile.open(archive) as files:
            files.extractall(folder, filter="data")
        archive.unlink()

    return next(_fetched(f"apicurio-{APICURIO.split(':')[2]}", download).glob("*-runner.jar"))


def _fetched(name, download):
    java()
    TOOLS.mkdir(exist_ok=True)
    folder, draft = TOOLS / name, TOOLS / f"{name}.part"
    with (TOOLS / "maven.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # several test processes may want it at once
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)
            download(draft)
            draft.rename(folder)
    return folder


def _maven(*arguments):
    subprocess.run([tool("mvn"), "--quiet", "--batch-mode", *arguments], cwd=TOOLS, check=True)


if __name__ == "__main__":
    kafka_jars()
    apicurio_jar()
