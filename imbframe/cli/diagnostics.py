"""Warnings and errors that say why a file's figures may not be what was meant."""

import logging
from collections import Counter

import numpy as np

from imbframe.cli.label_order import LabelOrder
from imbframe.cli.plan import Plan
from imbframe.engine.evaluation.prequential import PrequentialEvaluator, Result
from imbframe.engine.labels.classes import Classes, label_text, sorted_codes
from imbframe.engine.settings import EngineSettings
from imbframe.errors import UserError, listing, suggest
from imbframe.values.classes import class_key
from imbframe.values.durations import duration_text

log = logging.getLogger(__name__)

_MISPLACED_SHARE = 0.05  # of the rows, from which the file counts as out of order


def report_timing(evaluator: PrequentialEvaluator, plan: Plan) -> None:
    """Warn of what the file's times have done to its labels."""
    schedule, max_age = evaluator.schedule, plan.given.late_labels.max_age
    if plan.clock and plan.clock.misplaced > _MISPLACED_SHARE * evaluator.rows:
        message = "%s rows are out of order by over an hour. Sort the file by %s."
        log.warning(message, f"{plan.clock.misplaced:,}", plan.clock.name)
    if schedule.premature:
        message = "%s label times are before their rows. Those labels came just after the rows."
        log.warning(message, f"{schedule.premature:,}")
    if plan.delay.column and schedule.untimed and not evaluator.engine.join.has_default:
        log.warning(
            "%s labels have no label time, and came after --delay. If they are all of one "
            "class, name it as default in [late_labels]: the models then allow for the others' "
            "labels coming sooner.",
            f"{schedule.untimed:,}",
        )
    longest = max(schedule.longest, plan.delay.seconds or 0)
    if schedule.dropped:
        log.warning(
            "%s labels came after late_labels.max_age, which is %s, so their rows were neither "
            "learned nor scored. Raise it to keep them.",
            *(f"{schedule.dropped:,}", duration_text(max_age)),
        )
    elif max_age < longest <= plan.settings.late_labels.max_age:
        log.warning(
            "Labels came up to %s late, and all were used. The daemon waits only %s, unless "
            "you set late_labels.max_age.",
            *map(duration_text, (longest, max_age)),
        )
    if dropped := evaluator.engine.join.pending.row_outcomes["unsampled"] * plan.ages_rows:
        message = "%s waiting rows were dropped for want of room. Raise late_labels.max_rows."
        log.warning(message, f"{dropped:,}")


def report_labels(evaluator: PrequentialEvaluator) -> None:
    engine = evaluator.engine
    others = Counter(engine.trainer.admission.rows_of_other_labels()).most_common()
    if counts := [f"{label!r} ({rows:,})" for label, rows in others]:
        log.warning(
            "Labels that are no class, with their rows: %s. To have them learned and scored, "
            "list all classes in the setting classes.",
            listing(counts),
        )
    if repeats := engine.join.pending.record_outcomes["repeated"]:
        log.info("%d rows repeat an earlier one with their id, and count once.", repeats)
    if engine.join.has_default and engine.join.pending.size:
        log.info("%d rows are younger than max_age, and are not scored.", engine.join.pending.size)


def explain_gaps(
    evaluator: PrequentialEvaluator,
    result: Result,
    plan: Plan,
    labels: LabelOrder,
    *,
    is_kept: bool,
) -> None:
    present, advice = np.count_nonzero(result.quality.rows), labels.advice()
    unscored = plan.given.chunk + (plan.delay.rows or 0)
    if evaluator.engine.join.has_default:
        advice = "" if present else "A row is scored at late_labels.max_age. Shorten that."
    elif evaluator.schedule.dropped and not present:
        advice = "The labels came after late_labels.max_age. Raise that."
    if evaluator.rows >= unscored and not evaluator.engine.schema.fields:
        raise UserError("The file has no column that is a feature.")
    if not present and not (is_kept and evaluator.engine.models.champion.version):
        learned = f"the first {unscored:,} labelled ones are only learned"
        remedy = "Use a smaller --chunk, or --folds."
        if plan.delay.is_timed:
            learned = f"none comes after the first {plan.given.chunk:,} labels"
            remedy = "Use a longer file, a shorter delay or a smaller --chunk."
        raise UserError(
            f"No row was scored: the file has {evaluator.rows:,} rows, and {learned}. "
            + (advice or remedy)
        )
    if present == 1:
        log.warning("The scored rows are all of one class, so G-mean and AUC are undefined.")
    if advice:
        log.warning("%s", advice)


def check_decision(settings: EngineSettings, classes: Classes) -> None:
    """Raise if `[decision]` names a class that the file lacks, which a policy would ignore."""
    names = [label_text(classes.labels[code]) for code in sorted_codes(classes.labels)]
    unread = classes.get_state()["unread"]
    seen = [label for i, label in classes.spellings.items() if i not in unread]
    known = set(map(class_key, [*names, *seen, *settings.classes]))
    for name in settings.decision.classes:
        if class_key(name) not in known:
            raise UserError(
                f"[decision] names the class {name!r}, but the file's classes are "
                f"{listing(names)}.{suggest(str(name), names)} Correct the name or, if the "
                "class is yet to come, list all classes in the setting classes."
            )
