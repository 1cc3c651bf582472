"""The work around the model: reasons, shift, estimates without labels, budgets and promotion."""

import logging
import sys
from collections import defaultdict

import numpy as np
import pandas as pd

from imbframe.engine.engine import Engine
from imbframe.engine.evaluation.prequential import PrequentialEvaluator
from imbframe.engine.fields.batch import Columns
from imbframe.engine.models.spec import model_specs
from imbframe.engine.settings import EngineSettings
from imbframe.plugin.registry import Registry
from tests.benchmarks.field_streams import batches, card_streams, replay
from tests.benchmarks.harness import heading, row
from tests.support.planted import caused_faults, caused_payments, fixed_concept, named_causes
from tests.support.records import answer, make_engine
from tests.support.shift import firing

RUNS, RUN_ROWS = 100, 200_000


def reasons():
    models = ["blend", "ecisd", "logreg"]
    heading("First reasons that name the cause", "stream", *(f"`{name}`" for name in models))
    for name, make in (("payments", caused_payments), ("60 sensors", caused_faults)):
        shares = []
        for model in models:
            hits = []
            for seed in range(3):
                records, causes = make(30_000, seed)
                answers = answer(make_engine(model=[model], chunk=1000, reasons=3), records)
                hits += named_causes(answers, causes)
            shares.append(np.mean(hits))
        row(name, *shares)


def cost_of_reasons():
    heading("Rows a second with 1% alerts", "stream", "model", "no reasons", "3 reasons", "ratio")
    for name, stream in card_streams().items():
        for model in ("blend", "ecisd"):
            settings = {"entity": stream.entities, "model": [model], "decision": {"budget": 0.01}}
            rates = [
                [replay(stream.table, stream.delay, reasons=n, **settings)[2] for n in (0, 3)]
                for _ in range(3)
            ]
            without, given = np.median(rates, axis=0)
            row(name, f"`{model}`", without, given, given / without)


def changes(table, stream):
    card, amount = stream.entities[0], stream.amounts[0]
    is_chosen = pd.factorize(table[card], sort=True)[0] % 5 == 0
    return {
        "cents": (amount, table.assign(**{amount: 100 * table[amount]})),
        "cents on a fifth": (
            amount,
            table.assign(**{amount: table[amount] * (1 + 99 * is_chosen)}),
        ),
        "no amount": (amount, table.drop(columns=amount)),
        "no card": (card, table.drop(columns=card)),
    }


def shift():
    heading("Shift alerts", "stream", "change", "records until it is named", "after a start")
    for name, stream in card_streams().items():
        settings = EngineSettings(entity=stream.entities)
        specs, cut = model_specs(settings, Registry(installed=False)), len(stream.table) // 2
        healthy, alerts = PrequentialEvaluator(specs, stream.delay), set()
        for _ in healthy.run(batches(stream.table)):
            alerts |= firing(healthy.engine)
        row(name, "none", ", ".join(sorted(alerts)) or "no alert", "")
        for change, (field, table) in changes(stream.table[cut : cut + 10_000], stream).items():
            running = PrequentialEvaluator(specs)
            list(running.run(batches(stream.table[cut - 120_000 : cut])))
            engines = running.engine, Engine(specs, running.learned())
            row(name, change, *(until_named(engine, table, field) for engine in engines))


def until_named(engine, table, field):
    for thousands, batch in enumerate(batches(table), 1):
        for start in range(0, 1000, 250):
            engine.process(batch[start : start + 250])
            if field in firing(engine):
                return 1000 * thousands - 750 + start
    return "never"


def estimate_errors(seed, **change):
    """Estimated less true precision and recall, on 30,000 changed rows without labels."""
    engine = make_engine(model=["blend"], chunk=1000, seed=seed, decision={"threshold": 0.3})
    engine.process(Columns(fixed_concept(60_000, seed)))
    later = fixed_concept(30_000, seed + 100, start=60_000, **change)
    y, outcome = later.pop("label"), engine.process(Columns(later))
    code = engine.classes.labels.index(1)
    flagged = np.concatenate([own.predictions.codes for own in outcome.answers]) == code
    estimates, hits = engine.expected.estimates(2), y[flagged].sum()
    return estimates.precision[code] - hits / flagged.sum(), estimates.recall[code] - hits / y.sum()


def estimates():
    heading("Worst error of five seeds, without labels", "inputs", "precision", "recall")
    for name, change in {
        "unchanged": {},
        "shifted by 0.5": {"shift": 0.5},
        "shifted by −0.3": {"shift": -0.3},
        "spread by 1.4": {"spread": 1.4},
    }.items():
        errors = np.array([estimate_errors(seed, **change) for seed in range(5)])
        row(name, *(f"{own[np.abs(own).argmax()]:+.3f}" for own in errors.T))


def budget():
    heading(
        "A budget of 1%", "stream", "spent", "precision", "over 0.9, passed", "under 0.1, flagged"
    )
    for name, stream in card_streams().items():
        proba, flagged, _ = replay(
            stream.table, stream.delay, entity=stream.entities, decision={"budget": 0.01}
        )
        flagged = flagged > 0
        passed = f"{((proba > 0.9) & ~flagged).sum():,} of {(proba > 0.9).sum():,}"
        wasted = f"{((proba < 0.1) & flagged).sum():,} of {flagged.sum():,}"
        row(name, 100 * flagged.mean(), stream.y[flagged].mean(), passed, wasted)


def promotion_row(seed, model, *, is_better):
    """The record at which a challenger is first promoted, or None.

    The champion lacks a field that matters, or else differs only in its seed.
    """
    if seed % 4:
        stream, field = Columns(fixed_concept(RUN_ROWS, seed, shift=0.3 * (seed % 4 - 2))), "x1"
    else:
        stream, field = (
            Columns(pd.DataFrame(caused_payments(RUN_ROWS, seed)[0]).to_dict("list")),
            "country",
        )
    engine = make_engine(
        model=[model, "twin"],
        chunk=1000,
        promotion="auto",
        seed=seed,
        parameters={"twin": {"base": model, "random_state": 1000 + seed}},
        features={"by_model": {model: {"exclude": [field] * is_better}}},
    )
    for start in range(0, RUN_ROWS, 1000):
        engine.process(stream[start : start + 1000])
        if engine.models.promotions:
            return start + 1000
    return None


def promotion():
    heading(
        f"Promotions in {RUNS} runs", "model", "challenger", "promoted", "mean record", "latest"
    )
    for model in ("ecisd", "blend"):
        found = defaultdict(list)
        for name, is_better in (("has a field more", True), ("has another seed", False)):
            for seed in range(RUNS):
                if at := promotion_row(seed, model, is_better=is_better):
                    found[name].append(at)
            when = (np.mean(found[name]), max(found[name])) if found[name] else ("", "")
            row(f"`{model}`", name, len(found[name]), *when)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    parts = (
        "reasons",
        "cost_of_reasons",
        "shift",
        "estimates",
        "budget",
    )  # `promotion` is a soak run
    for part in sys.argv[1:] or parts:
        globals()[part]()
