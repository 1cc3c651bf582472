"""`imbframe`, which also writes the label-free features of its first entity to `$FEATURES_DIR`."""

import os
import pickle
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from imbframe.cli.app import main
from imbframe.engine.features.stage import FeatureStage
from imbframe.engine.replication.replica import Replica
from imbframe.plugin.features import EACH_RECORD


def recorded(folder):
    """A row for each time that a record's features were derived, by its partition and offset."""
    frames = []
    for path in folder.iterdir():
        with path.open("rb") as file, suppress(EOFError, pickle.UnpicklingError):
            while True:
                places, names, values = pickle.load(file)
                frames.append(
                    pd.DataFrame(values, places[:, 0] << 32 | places[:, 1], names).fillna(
                        -np.inf
                    )  # so that NaN is a feature that was not built
                )
    return pd.concat(frames)


def _write(stage, rows, derived):
    entity, names = os.environ["IMBFRAME_ENTITY"].split(",")[0], stage.columns.names
    own = {
        name
        for group in stage.profiles.groups
        if group.state and not group.uses_labels
        if all(entity in key or key == EACH_RECORD for key in group.state)
        for name in group.features
    }
    if columns := [j for j, name in enumerate(names) if name in own]:
        with Path(os.environ["FEATURES_DIR"], str(os.getpid())).open("ab") as file:
            pickle.dump(
                (rows.sources[:, 1:], [names[j] for j in columns], derived[:, columns]), file
            )


def _of_scorer(replica, stage, *arguments, is_replay, derive=Replica.derive):
    rows = derive(replica, stage, *arguments, is_replay=is_replay)
    if not is_replay:
        _write(stage, rows, rows.derived)
    return rows


def _of_daemon(stage, rows, *arguments, derive=FeatureStage.derive):
    _write(stage, rows, derived := derive(stage, rows, *arguments))
    return derived


if __name__ == "__main__":
    if os.environ["IMBFRAME_ROLE"] == "scorer":
        Replica.derive = _of_scorer
    else:
        FeatureStage.derive = _of_daemon
    main()
