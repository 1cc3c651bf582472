"""What the benchmarks share: outside files, timing, and tables that print as Markdown."""

import os
import time
from pathlib import Path

PEERS_PYTHON = Path(__file__).parents[2] / ".bench/peers/bin/python"  # see the Makefile
PLUGINS_PYTHON = Path(__file__).parents[2] / ".venv-plugins/bin/python"


def data_files(pattern):
    """The files under `DATA` that match `pattern`. Says so when there are none."""
    found = sorted(Path(os.environ["DATA"]).glob(pattern)) if os.environ.get("DATA") else []
    if not found:
        print(f"Skipped {pattern}: pass DATA=DIR, a folder that holds it.", flush=True)
    return found


def timed(work, repeats=1):
    """The shortest wall time of `repeats` calls, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def heading(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(_cell, cells)) + " |", flush=True)


def _cell(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 2 else f"{value:.3f}"
