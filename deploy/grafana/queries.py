"""The dashboard's PromQL."""

Queries = dict[str, str]  # PromQL, by legend

MODEL = 'model=~"$model"'


def metric(name: str, *matchers: str) -> str:
    selector = ", ".join(['instance=~"$instance"', *matchers])
    return f"{name if name.startswith('process_') else f'imbframe_{name}'}{{{selector}}}"


def rate(name: str, *matchers: str) -> str:
    return f"rate({metric(name, *matchers)}[$__rate_interval])"


def increase(name: str, *matchers: str, over: str = "$__range") -> str:
    return f"increase({metric(name, *matchers)}[{over}])"


def champion(query: str) -> str:
    """Restrict a query to each daemon's champion, the model that publishes."""
    return f"({query} and on (job, instance, model) {metric('info')})"


def by_role(query: str) -> str:
    return f"sum by (role) ({query} * on (job, instance) group_left (role) {metric('info')})"


def latency(quantile: float) -> str:
    return f"histogram_quantile({quantile}, sum by (le) ({rate('latency_seconds_bucket')}))"


def confusion_counts(*filters: str) -> str:
    """Count scored rows over the time range, each under its class after any correction."""
    added, retracted = (
        increase(name, *filters) for name in ("confusion_total", "confusion_retracted_total")
    )
    return f"clamp_min({added} - {retracted} or {added}, 0)"


def pooled_gmean() -> str:
    """Compute G-mean from confusion counts, which unlike G-means add up over daemons and time."""
    cells = f"sum by (model, class, predicted) ({confusion_counts(MODEL)})"
    rows = f"(sum by (model, class) ({cells}) > 0)"
    diagonal = f'label_replace({rows}, "predicted", "$1", "class", "(.*)")'
    recalls = f"sum by (model, class) ({cells} and {diagonal}) / {rows}"
    return f"exp(avg by (model) (ln({recalls}))) and (count by (model) {rows} > 1)"


def per_instance(name: str, *labels: str) -> Queries:
    """Query a gauge, with one series for each daemon and each value of the labels."""
    legend = " · ".join(f"{{{{{label}}}}}" for label in (*labels, "instance"))
    return {legend: metric(name, *[MODEL] * ("model" in labels))}
