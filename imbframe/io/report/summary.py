"""Writes the report's first screen: how the champion did, in a few numbers and plain sentences."""

import numpy as np

from imbframe.engine.evaluation.backtest import Backtest, ModelReport
from imbframe.engine.evaluation.capacity import Catch
from imbframe.engine.evaluation.pool import present_classes
from imbframe.io.report import wording
from imbframe.io.report.markup import Html, tag
from imbframe.io.report.wording import number, percent, quoted

_FEW_POSITIVES = 100


def scope(backtest: Backtest) -> str:
    """Say which rows were scored."""
    quality, period = backtest.entries[0].result.quality, ""
    if backtest.timeline:
        first, last = map(wording.date, backtest.timeline.times[[0, -1]])
        period = f" on {first}" if first == last else f" from {first} to {last}"
    text = (
        f"A backtest of {quality.rows.sum():,} rows{period}, each predicted before it was learned."
    )
    if len(present := present_classes(quality, backtest.labels)) == 1:
        only = quoted(backtest.labels[present[0]])
        return f"{text} All are {only}, so most metrics are undefined."
    if not present:
        return text
    count = quality.rows.sum() - quality.rows[backtest.normal]
    share = percent(count / quality.rows.sum())
    return f"{text} Of those, {count:,} ({share}) are {wording.positives(backtest)}."


def findings(backtest: Backtest) -> Html:
    """Render the section, which is empty without rows of two classes."""
    champion, *others = backtest.entries
    alerts, quality = champion.alerts, champion.result.quality
    if not alerts or np.count_nonzero(quality.rows) < 2:
        return Html()
    sentences = [_alerts(backtest, alerts)]
    if champion.reviews:
        sentences.append(_reviews(backtest, champion.reviews))
    sentences += [_comparison(backtest, entry) for entry in others if entry.differences]
    if (count := alerts.positives.sum()) < _FEW_POSITIVES:
        rows = f"{count:.0f} rows {wording.positives(backtest)}"
        sentences.append(f"These figures rest on only {rows}, so take them as rough.")
    tiles = [tag("div", tag("strong", value), name) for value, name in _tiles(backtest, alerts)]
    items = tag("ul", *(tag("li", sentence) for sentence in sentences))
    return tag("section", tag("div", *tiles, class_="tiles"), items, class_="findings")


def _tiles(backtest: Backtest, alerts: Catch) -> list[tuple[str, str]]:
    tiles = [
        (percent(alerts.metric("recall")), f"caught, of the rows {wording.positives(backtest)}"),
        (percent(alerts.metric("precision")), "of alerts were right"),
        (number(alerts.flagged.sum()), "alerts"),
    ]
    if backtest.timeline and (period := wording.rate_period(backtest)):
        periods = np.ptp(backtest.timeline.times) / period[1]
        tiles[-1] = number(alerts.flagged.sum() / periods), f"alerts per {period[0]}"
    if backtest.amount:
        share = percent(alerts.metric("amount_share"))
        tiles.insert(1, (share, f"caught, of their {quoted(backtest.amount)}"))
    return tiles


def _alerts(backtest: Backtest, alerts: Catch) -> str:
    flagged, caught, positives = (
        a.sum() for a in (alerts.flagged, alerts.caught, alerts.positives)
    )
    text = (
        f"The model {quoted(backtest.entries[0].name)} caught {caught:,.0f} of the "
        f"{positives:,.0f} rows {wording.positives(backtest)}, and missed "
        f"{positives - caught:,.0f}. It raised {flagged:,.0f} alerts, of which "
        f"{flagged - caught:,.0f} were false."
    )
    if backtest.amount:
        text += f" In {quoted(backtest.amount)}, it caught {number(alerts.amount_caught.sum())}"
        text += f" of {number(alerts.amount.sum())}."
    return text


def _reviews(backtest: Backtest, reviews: Catch) -> str:
    text = f"With {backtest.capacity} of its highest scores, a team would have caught "
    text += f"{percent(reviews.metric('recall'))} of those rows"
    if backtest.amount:
        text += f" and {percent(reviews.metric('amount_share'))} of their {quoted(backtest.amount)}"
    return f"{text}; {percent(reviews.metric('precision'))} of the reviews would have found one."


def _comparison(backtest: Backtest, entry: ModelReport) -> str:
    """Compare at the capacity, where the work is equal; failing that, by average precision."""
    champion, name = backtest.entries[0], quoted(entry.name)
    if entry.reviews and champion.reviews and "capacity_recall" in entry.differences:
        difference = entry.differences["capacity_recall"]
        own, other = (
            percent(catch.metric("recall")) for catch in (entry.reviews, champion.reviews)
        )
        figures = f"With the same reviews it would have caught {own}, against {other}."
    else:
        difference = next(iter(entry.differences.values()))
        own, other = (wording.score(e.result.average_precision) for e in (entry, champion))
        figures = f"Its average precision is {own}, against {other}."
    verdict = f"did {'better' if difference.difference > 0 else 'worse'} than"
    if not difference.is_significant:
        verdict = "cannot be told apart from"
    if np.isnan(difference.low):
        verdict = "has too little evidence to be compared with"
    kind = "baseline" if entry.is_baseline else "model"
    return f"The {kind} {name} {verdict} {quoted(champion.name)}. {figures}"
