"""Rerun the papers' comparisons: `make reproduce [DATA=DIR] [ONLY=paper]`."""

import argparse
import os
import warnings
from importlib import import_module

from threadpoolctl import threadpool_limits

PAPERS = ("ecisd", "idesf", "adwebdo", "fsldl", "awelm", "moa")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="PAPER", help=f"any of: {' '.join(PAPERS)}")
parser.add_argument("--data", default="", help="a folder with streams/ and tables/")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(PAPERS):
    parser.error(f"no paper is named {', '.join(unknown)}; there are: {' '.join(PAPERS)}")

os.environ["DATA"] = arguments.data
for name in arguments.names or PAPERS:
    experiment, start = import_module(f"tests.reproduce.{name}"), sum(os.times()[:4])
    print(f"\n## {name}", flush=True)
    # The papers use scikit-learn's defaults, with which some fits stop before they converge.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        experiment.main()
    print(f"\n{name} took {sum(os.times()[:4]) - start:.0f} CPU-seconds.", flush=True)
