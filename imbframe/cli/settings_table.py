"""A backtest's settings, as its report lists them."""

import json
from typing import Any

from imbframe.cli.plan import NO_MAX_AGE, Plan
from imbframe.daemon.settings import flattened
from imbframe.engine.redaction import without_secrets
from imbframe.engine.settings import EngineSettings
from imbframe.values.durations import duration_text, read_duration


def settings_table(plan: Plan) -> dict[str, str]:
    """The main settings, the flags, and any other settings that were given. None is secret."""
    given, shown = plan.given, set(EngineSettings.model_fields) - {"entity_key"}
    main = given.model_dump(include={"model", "label", "chunk", "seed"})
    main["time"] = plan.clock.name if plan.clock else None
    if plan.ages_rows and (plan.delay or given.late_labels.default is not None):
        main["late_labels.max_age"] = plan.settings.late_labels.max_age
    flags = {f"--{name.replace('_', '-')}": v for name, v in vars(plan.flags).items() if v}
    others = without_secrets(given.model_dump(include=shown, exclude_defaults=True))
    values = main | flags | dict(flattened(others))
    if seconds := values.get("late_labels.max_age"):
        values["late_labels.max_age"] = _age_text(seconds)
    return {name: _setting_text(value) for name, value in values.items() if value is not None}


def _age_text(seconds: float) -> str:
    if seconds >= NO_MAX_AGE:
        return "no limit"
    is_round = seconds >= 1 and read_duration(duration_text(seconds).replace(",", "")) == seconds
    return duration_text(seconds) if is_round else f"{seconds:,.12g} seconds"


def _setting_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_setting_text, value)) or "none"
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
