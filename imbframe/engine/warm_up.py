"""Run throwaway models on made-up rows, so that no real record waits for a kernel to compile."""

import warnings
from contextlib import suppress
from functools import partial

import numpy as np

from imbframe.engine.engine import Engine
from imbframe.engine.fields.batch import Columns
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.quiet import quiet_engine
from imbframe.engine.settings import EngineSettings, LateLabelSettings
from imbframe.engine.store import Store

_CHUNK = 200


def warm_up(spec: ModelSpec, *, late_labels: bool = False) -> None:
    """Compile a model's kernels and, with `late_labels`, those of the label join."""
    settings = EngineSettings(
        chunk=_CHUNK,
        parameters=spec.settings.parameters,
        decision=spec.settings.decision,
        late_labels=LateLabelSettings(max_rows=_CHUNK // 2, max_age=1),
    )
    store: Store = {}
    specs, topics = [ModelSpec(spec.name, settings, spec.registry)], ["labels"] * late_labels
    start = partial(Engine, specs, store, label_topics=topics)
    ids = np.arange(_CHUNK * (3 if spec.is_stream else 1))
    numbers = np.random.default_rng(0).random((3, len(ids)))
    features = dict(zip("abc", numbers, strict=True)) | {"d": [f"v{n % 3}" for n in ids]}
    labelled = Columns({"id": ids, "label": (ids % 4 == 0) * 1, **features})
    # The rows may not suit the model.
    with quiet_engine(), suppress(Exception), warnings.catch_warnings(action="ignore"):
        engine = start()
        engine.process(labelled)
        engine.process(Columns({"id": ids + len(ids), **features}))
        engine.quality()
        if late_labels:
            engine.process_labels(labelled.replacing({"id": ids + len(ids)}), np.zeros(len(ids)))
        engine.save()
        start().advance_watermark(2)
