"""Run a learner of MOA on a two-class stream. `make bench` fetches its jar, in capymoa's wheel."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

JAR = Path(__file__).parents[2] / ".bench/capymoa/jar/moa.jar"
AUE2 = "meta.AccuracyUpdatedEnsemble -n 15 -c 1000"


def run_moa(command, X, y, chunk=1000):
    """Each row's score for class 1, and the seconds of the loop inside the JVM; or None."""
    if not (shutil.which("javac") and JAR.exists()):
        print(f"Skipped MOA: it needs a JDK, and {JAR}.", flush=True)
        return None
    with tempfile.TemporaryDirectory() as folder:
        rows, votes = Path(folder, "rows.arff"), Path(folder, "votes.txt")
        header = ["@relation rows", *(f"@attribute x{j} numeric" for j in range(X.shape[1]))]
        header += ["@attribute label {0,1}", "@data"]
        np.savetxt(
            rows, np.column_stack([X, y]), "%.9g", ",", header="\n".join(header), comments=""
        )
        source = Path(__file__).with_name("MoaRun.java")
        subprocess.run(["javac", "-proc:none", "-cp", JAR, "-d", folder, source], check=True)
        java = ["java", "-XX:+UseSerialGC", "-Xmx4g", "-cp", f"{JAR}:{folder}", "MoaRun"]
        subprocess.run([*java, command, rows, str(chunk), votes], check=True, capture_output=True)
        seconds = float(votes.read_text().partition("\n")[0])
        negative, positive = np.loadtxt(votes, skiprows=1).T
    with np.errstate(invalid="ignore"):
        scores = positive / (negative + positive)
    return np.where(np.isfinite(scores), scores, positive > negative), seconds
