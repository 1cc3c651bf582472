"""The shift alerts of rules.yml, applied to an engine without a Prometheus."""

import re

from tests.support.monitoring import ALERTS


def threshold(alert):
    return float(re.search(r"> ([\d.]+)\s*$", ALERTS[alert]["expr"])[1])


def firing(engine):
    """The fields that an alert would name now, and "scores" if that one would fire."""
    named = {
        name
        for name, shift in engine.shift.fields().items()
        if shift.distance > threshold("ImbframeFeatureShifted")
        or shift.missing - shift.usually_missing > threshold("ImbframeFieldMissing")
        or shift.out_of_range > threshold("ImbframeValuesOutOfRange")
    }
    is_shifted = engine.shift.score_distance() > threshold("ImbframeScoresShifted")
    return named | {"scores"} if is_shifted else named
