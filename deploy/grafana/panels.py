"""Grafana's JSON for panels, their layout, and variables."""

from typing import Any

from queries import Queries

Json = dict[str, Any]

SOURCE = {"type": "prometheus", "uid": "${datasource}"}
WIDTH = 24


def panel(
    kind: str, title: str, description: str, queries: Queries, size: Json, field: Json
) -> Json:
    now = kind != "timeseries"
    targets = [
        {
            "refId": chr(65 + i),
            "expr": query,
            "legendFormat": legend,
            "instant": now,
            "range": not now,
        }
        for i, (legend, query) in enumerate(queries.items())
    ]
    return {
        "type": kind,
        "title": title,
        "description": description,
        "datasource": SOURCE,
        "gridPos": size,
        "targets": targets,
        "fieldConfig": {"defaults": field, "overrides": []},
    }


def stat(
    title: str, description: str, queries: Queries, unit: str = "short", width: int = 4
) -> Json:
    undefined = {"type": "special", "options": {"match": "nan", "result": {"text": "undefined"}}}
    field = {"unit": unit, "mappings": [undefined]} | ({"decimals": 3} if unit == "none" else {})
    options = {
        "reduceOptions": {"calcs": ["last"]},
        "colorMode": "none",
        "graphMode": "none",
        "textMode": "value_and_name" if "{{" in "".join(queries) else "auto",
    }
    return panel("stat", title, description, queries, {"w": width, "h": 4}, field) | {
        "options": options
    }


def graph(
    title: str,
    description: str,
    queries: Queries,
    unit: str = "none",
    width: int = 8,
    log: bool = False,
) -> Json:
    """Build a time series panel. Without a unit, the values are scores from 0 to 1."""
    custom: Json = {"lineWidth": 2, "showPoints": "never"}
    if log:
        custom["scaleDistribution"] = {"type": "log", "log": 10}
    else:
        custom |= {"axisSoftMin": 0} | ({"axisSoftMax": 1} if unit == "none" else {})
    field = {"unit": unit, "color": {"mode": "palette-classic"}, "custom": custom}
    options = {
        "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []},
        "tooltip": {"mode": "multi", "sort": "desc"},
    }
    size = {"w": width, "h": 8}
    return panel("timeseries", title, description, queries, size, field) | {"options": options}


def layout(rows: dict[str, list[Json]]) -> list[Json]:
    """Number the panels, and place them from left to right."""
    placed: list[Json] = []
    x = y = 0
    for title, panels in rows.items():
        size = {"w": WIDTH, "h": 1}
        heading = {"type": "row", "title": title, "collapsed": False, "panels": [], "gridPos": size}
        for item in (heading, *panels):
            size = item["gridPos"]
            placed.append({"id": len(placed) + 1, **item, "gridPos": {"x": x, "y": y, **size}})
            x = (x + size["w"]) % WIDTH
            y += 0 if x else size["h"]
    return placed


def variable(name: str, series: str, label: str, *, multi: bool) -> Json:
    """Build a dashboard variable. It has no `allValue`, so All stays within one deployment."""
    return {
        "type": "query",
        "name": name,
        "label": name.capitalize(),
        "datasource": SOURCE,
        "query": f"label_values({series}, {label})",
        "refresh": 2,  # with the time range, so that new scorers appear
        "sort": 1,
        "multi": multi,
        "includeAll": multi,
    } | ({"current": {"text": "All", "value": "$__all"}} if multi else {})
