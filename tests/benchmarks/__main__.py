"""Run benchmarks, each in a process of its own and on one thread: `make bench [ONLY=name]`."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")

known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*"))
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {' '.join(known)}")
parser.add_argument("--data", default="", help="a folder with streams/, field/ and tables/")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(known):
    parser.error(f"no benchmark is named {', '.join(unknown)}; there are: {' '.join(known)}")

environment = os.environ | ONE_THREAD | {"DATA": arguments.data}
failed = [
    name
    for name in arguments.names or known
    if subprocess.call([sys.executable, "-m", f"tests.benchmarks.bench_{name}"], env=environment)
]
sys.exit(f"failed: {' '.join(failed)}" if failed else 0)
