"""After the warm-up, no record waits for a kernel."""

import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from imbframe.engine.quiet import quiet_engine

# In a process of its own, since other tests have loaded every kernel into this one.
SCRIPT = """
import gc, sys
from numba.extending import is_jitted
from imbframe.cli.demo.payments import payments
from imbframe.engine.fields.batch import Records
from imbframe.engine.engine import Engine
from imbframe.engine.models.spec import model_specs
from imbframe.engine.settings import EngineSettings
from imbframe.engine.warm_up import warm_up, warm_up_features
from imbframe.plugin.registry import Registry
import numpy as np

def loaded():
    kernels = filter(is_jitted, gc.get_objects())
    return {(k.__name__, str(types)) for k in kernels for types in k.signatures}

decision = {"budget": 0.05} if sys.argv[1] == "ecisd" else {}
models = model_specs(EngineSettings(model=sys.argv[1:], chunk=500, decision=decision), Registry())
warm_up(models[0], late_labels=True)
warm_up_features(models[0])
before, store = loaded(), {}
for records in payments(12_000):
    engine = Engine(models, store, label_topics=["labels"])
    for part in (records[:1], records[1:-100]):
        engine.process(Records(part))
    engine.process(Records([r | {"label": None} for r in records[-100:]]))
    engine.add_labels(engine.join.read_labels(Records(records[-50:]), np.zeros(50))[0])
    engine.quality()
    engine.advance_watermark(1e9)
    engine.save()
assert engine.models.champion.version > 10 and before
print(sorted(loaded() - before))
"""


@pytest.mark.long
@pytest.mark.parametrize("model", ["blend", "ecisd"])
def test_a_drifting_stream_with_restarts_needs_no_further_kernel(model):
    assert subprocess.check_output([sys.executable, "-c", SCRIPT, model], text=True) == "[]\n"


def test_throwaway_work_silences_the_log_of_no_other_thread(caplog):
    log = logging.getLogger("imbframe.engine.engine")
    with quiet_engine(), ThreadPoolExecutor() as pool:
        log.warning("throwaway")
        pool.submit(log.warning, "beside it").result()
    log.warning("after it")
    assert caplog.messages == ["beside it", "after it"]
