"""Run throwaway models on made-up rows, so that no real record waits for a kernel to compile."""

import logging
import warnings
from contextlib import suppress
from functools import partial

import numpy as np

from imbframe.engine.engine import Engine
from imbframe.engine.fields.batch import Columns
from imbframe.engine.models.spec import ModelSpec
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
    start = partial(
        Engine, [ModelSpec(spec.name, settings, spec.registry)], store, late_labels=late_labels
    )
    ids = np.arange(_CHUNK * (3 if spec.is_stream else 1))
    numbers = np.random.default_rng(0).random((3, len(ids)))
    features = dict(zip("abc", numbers, strict=True)) | {"d": [f"v{n % 3}" for n in ids]}
    labelled = Columns({"id": ids, "label": (ids % 4 == 0) * 1, **features})
    quiet = logging.getLogger("imbframe.engine")
    quiet.setLevel(logging.CRITICAL)
    try:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # they may not suit it
            engine = start()
            engine.process(labelled)
            engine.process(Columns({"id": ids, **features}))
            engine.models.champion.metrics.quality(engine.classes.labels)
            if late_labels:
                engine.process_labels(labelled, np.zeros(len(ids)))
                engine.save()
                start().advance_watermark(2)
    finally:
        quiet.setLevel(logging.NOTSET)
