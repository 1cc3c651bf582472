"""Write the state file of the current format: `python -m tests.state_files.make`.

Run it once for each new format. The files of released formats never change.
"""

import json
import lzma
import tempfile
from pathlib import Path

from imbframe.io.state import FORMAT
from tests.support.apache_kafka import apache_kafka
from tests.support.daemons import Deployment
from tests.support.records import labels_of, stream, unlabelled

SETTINGS = {
    "model": ["blend", "ecisd", "smote-tomek+logreg"],
    "chunk": 100,
    "window": 200,
    "late_labels": {"max_rows": 1000},
}


def main():
    records = stream(450, share=0.3)
    with apache_kafka() as broker, tempfile.TemporaryDirectory() as folder:
        site = Deployment(broker, Path(folder), [], labels=broker.topic("labels"), **SETTINGS)
        daemon = site.start()
        for start in range(0, 300, 100):
            site.send(records[start : start + 100])
            for model in SETTINGS["model"]:
                daemon.await_metric("model_version", start // 100 + 1, model=model)
        site.send(unlabelled(records[300:]))
        broker.send(
            site.settings["labels"], labels_of([*records[300:350], {"id": "early", "label": 1}])
        )
        daemon.await_metric("labels_total", 51)
        answers = site.answers(450)
        daemon.stop()
        stem = Path(__file__).with_name(f"format-{FORMAT}")
        stem.with_suffix(".sqlite.xz").write_bytes(
            lzma.compress((site.state / "state.sqlite").read_bytes())
        )
    # The last records were answered by the saved model, and are still waiting for their labels.
    known = {"settings": SETTINGS, "records": records[430:], "answers": answers[430:]}
    stem.with_suffix(".json").write_text(json.dumps(known) + "\n")


if __name__ == "__main__":
    main()
