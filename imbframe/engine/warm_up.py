"""Run throwaway models on made-up rows, so that no real record waits for a kernel to compile."""

import warnings
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from imbframe.compiled import Ints
from imbframe.engine.engine import Engine
from imbframe.engine.fields.batch import Columns
from imbframe.engine.models.spec import ModelSpec
from imbframe.engine.quiet import quiet_engine
from imbframe.engine.settings import EngineSettings, FeatureSettings, LateLabelSettings
from imbframe.engine.store import Store
from imbframe.methods.base.chunker import Chunk
from imbframe.methods.base.embedded import Embedded
from imbframe.methods.hoeffding import HoeffdingTree

_CHUNK = 200


def warm_up(spec: ModelSpec, *, late_labels: bool = False) -> None:
    """Compile a model's kernels and, with `late_labels`, those of the label join."""
    own = spec.settings
    settings = _settings(
        own, features=FeatureSettings(builders=[]), decision=own.decision, reasons=own.reasons
    )
    ids = np.arange(_CHUNK * (3 if spec.is_stream else 1))
    _run(ModelSpec(spec.name, settings, spec.registry), _records(ids), late_labels=late_labels)


def warm_up_hoeffding_growth() -> None:
    """Compile the kernel that grows Hoeffding trees, and no other."""
    tree, y = Embedded(HoeffdingTree(), np.zeros(1, bool), 0).model, np.arange(2)
    tree._forest.prepare(X := np.zeros((2, 1)), 2)
    tree._forest.train(Chunk(X, y, np.ones(2)), 2)


def warm_up_features(spec: ModelSpec, *, has_scorers: bool = False) -> None:
    """Compile the kernels of the feature builders in its settings, and of their selection."""
    own = spec.settings.features
    windows = ["sum of a by card over 1h"] * bool(own.windows)
    features = FeatureSettings(builders=own.builders, types={"note": "text"}, windows=windows)
    settings = _settings(spec.settings, features=features, entity=["card", "shop"])
    ids = np.arange(3 * _CHUNK)
    others = {"card": ids % 50, "shop": ids % 7, "note": ids % 9, "e": [f"v{n % 5}" for n in ids]}
    times = ids.astype("M8[m]")
    records = _records(ids).replacing(others | {"time": times, "opened": times[::-1]})
    if own.builders != []:
        model = ModelSpec("window-boosting", settings, spec.registry)
        _run(model, records, late_labels=True)
        if has_scorers:
            _run(model, records[:_CHUNK], late_labels=False, has_scorers=True)


def _settings(own: EngineSettings, **changes: Any) -> EngineSettings:
    late_labels = LateLabelSettings(max_rows=_CHUNK // 2, max_age=1)
    return EngineSettings(
        chunk=_CHUNK, parameters=own.parameters, late_labels=late_labels, **changes
    )


def _records(ids: Ints) -> Columns:
    numbers = np.random.default_rng(0).exponential(size=(3, len(ids)))
    numbers[0] *= 1 + 4 * (ids % 4 == 0)
    features = dict(zip("abc", numbers, strict=True)) | {"d": [f"v{n % 3}" for n in ids]}
    return Columns({"id": ids, "label": (ids % 4 == 0) * 1, **features})


def _run(
    spec: ModelSpec, labelled: Columns, *, late_labels: bool, has_scorers: bool = False
) -> None:
    store: Store = {}
    start = partial(
        Engine, [spec], store, label_topics=["labels"] * late_labels, has_scorers=has_scorers
    )
    later = labelled.replacing({"id": np.arange(len(labelled)) + len(labelled)})
    # The rows may not suit the model.
    with quiet_engine(), suppress(Exception), warnings.catch_warnings(action="ignore"):
        engine = start()
        engine.process(labelled)
        engine.process(later.replacing({"label": [None] * len(later)}))
        engine.quality()
        if late_labels:
            engine.add_labels(engine.join.read_labels(later, np.zeros(len(later)))[0])
        engine.save()
        start().advance_watermark(2)
