"""Our VFDT and AUE2 against MOA's, to show that the rivals are not straw men."""

from imbframe.metrics import auc
from tests.benchmarks.harness import heading, row
from tests.benchmarks.moa import AUE2, run_moa
from tests.benchmarks.streams import ten_streams
from tests.reproduce.protocol import make, prequential

CLOSE = 0.02
COMMANDS = {"vfdt": "trees.HoeffdingTree", "aue2": AUE2}


def main():
    lines, gaps = [], {name: [] for name in COMMANDS}
    for stream, X, y in ten_streams():
        lines.append([stream])
        for name, command in COMMANDS.items():
            if (reference := run_moa(command, X, y)) is None:
                return
            scores = prequential(make(name), X, y)[:, 1]
            truth = y[-len(scores) :]
            ours, theirs = auc(truth, scores), auc(truth, reference[0][-len(scores) :])
            gaps[name].append(ours - theirs)
            lines[-1] += [ours, theirs, f"{ours - theirs:+.3f}"]
    heading("AUC", "Stream", *(title for name in COMMANDS for title in (name, "MOA's", "gap")))
    for line in lines:
        row(*line)
    print()
    for name, each in gaps.items():
        close, above = sum(abs(gap) <= CLOSE for gap in each), sum(gap > CLOSE for gap in each)
        print(f"{name}: within {CLOSE} on {close} of {len(each)} streams, and higher on {above}.")
