"""Writes grafana/dashboards/*.json from panels.py. Run it after changing either file."""

import json
import re
from pathlib import Path
from typing import Any

from panels import (
    BLUE,
    CHARTS,
    COMPARED,
    DUE,
    FIGURES,
    GREEN,
    GREY,
    ORANGE,
    RED,
    STEP,
    TRIAL_CHARTS,
    Chart,
    Figure,
    Line,
)

Json = dict[str, Any]

FOLDER = Path(__file__).resolve().parents[2] / "grafana" / "dashboards"
SOURCE = {"type": "prometheus", "uid": "stampede-prometheus"}
# The comparison moves every run to start at this midnight, so its time axis reads as time into the run.
ZERO, ZERO_MS, END = "2000-01-01T00:00:00.000Z", 946_684_800_000, "2000-01-01T00:00:45.000Z"
EVER = "[200y] offset -100y"
START = "stampede_run_start_timestamp_seconds"


def target(query: str, legend: str, index: int = 0, instant: bool = False) -> Json:
    return {
        "refId": chr(ord("A") + index),
        "datasource": SOURCE,
        "expr": query,
        "legendFormat": legend,
        "instant": instant,
        "range": not instant,
    }


def panel(kind: str, title: str, description: str, box: tuple[int, int, int, int], **rest: Any) -> Json:
    where = dict(zip("xywh", box, strict=True))
    return {"type": kind, "title": title, "description": description, "gridPos": where} | rest


def fixed(colour: str) -> Json:
    return {"mode": "fixed", "fixedColor": colour}


def style(line: Line, index: int) -> Json:
    properties: list[Json] = [{"id": "color", "value": fixed(line.colour)}] if line.colour else []
    if line.is_limit:
        properties.append({"id": "custom.lineStyle", "value": {"fill": "dash", "dash": [6, 6]}})
        properties.append({"id": "custom.fillOpacity", "value": 0})
    return {"matcher": {"id": "byFrameRefID", "options": chr(ord("A") + index)}, "properties": properties}


def timeseries(chart: Chart, box: tuple[int, int, int, int], targets: list[Json], styles: list[Json]) -> Json:
    custom = {"lineWidth": 2, "fillOpacity": 15, "showPoints": "never", "lineInterpolation": "stepBefore"}
    defaults = {"unit": chart.unit, "min": 0, "color": {"mode": "palette-classic"}, "custom": custom}
    return panel(
        "timeseries",
        chart.title,
        chart.description,
        box,
        datasource=SOURCE,
        interval=STEP,
        targets=targets,
        fieldConfig={"defaults": defaults, "overrides": styles},
        options={
            "legend": {"displayMode": "list", "placement": "bottom", "showLegend": True, "calcs": []},
            "tooltip": {"mode": "multi", "sort": "desc"},
        },
    )


def whole_run(figure: Figure, run: str, window: str) -> str:
    return f"{figure.join} by (run, strategy) (max_over_time(stampede_{figure.metric}{{{run}}}{window}))"


def stat(figure: Figure, column: int, targets: list[Json], styles: list[Json]) -> Json:
    return panel(
        "stat",
        figure.title,
        figure.description,
        (4 * column, 0, 4, 4),
        datasource=SOURCE,
        targets=targets,
        fieldConfig={"defaults": {"unit": figure.unit, "color": fixed("text")}, "overrides": styles},
        options={
            "reduceOptions": {"calcs": ["lastNotNull"]},
            "textMode": "value_and_name",
            "colorMode": "value",
            "graphMode": "none",
            "justifyMode": "auto",
            "orientation": "auto",
            "wideLayout": True,
            "showPercentChange": False,
            "percentChangeColorMode": "standard",
        },
    )


def table(top: int) -> Json:
    targets = [
        target(whole_run(figure, 'run!=""', EVER), "", index, instant=True) | {"format": "table"}
        for index, figure in enumerate(FIGURES)
    ]
    titles = {f"Value #{each['refId']}": figure.title for each, figure in zip(targets, FIGURES, strict=True)}
    units = [
        {"matcher": {"id": "byName", "options": each.title}, "properties": [{"id": "unit", "value": each.unit}]}
        for each in FIGURES
    ]
    return panel(
        "table",
        "All runs",
        "Every run that Prometheus still has.",
        (0, top, 24, 9),
        datasource=SOURCE,
        targets=targets,
        transformations=[
            {"id": "merge", "options": {}},
            {"id": "organize", "options": {"excludeByName": {"Time": True}, "renameByName": titles}},
        ],
        fieldConfig={"defaults": {"custom": {"align": "auto", "inspect": False}}, "overrides": units},
        options={"frameIndex": 0, "showHeader": True, "sortBy": [{"displayName": "run", "desc": True}]},
    )


def variable(name: str, query: str, regex: str, **rest: Any) -> Json:
    query = f"query_result({query})"
    return {"type": "query", "name": name, "datasource": SOURCE, "query": query, "regex": regex} | rest


def marks(name: str, colour: str, milliseconds: str) -> Json:
    return {
        "name": name,
        "datasource": SOURCE,
        "enable": True,
        "iconColor": colour,
        "expr": milliseconds,
        "step": "1s",
        "titleFormat": "{{mark}}",
        "textFormat": "{{run}}",
        "useValueForTime": True,
    }


MARKS = [("Expiry", ORANGE, "trigger"), ("Faults", RED, "fault"), ("Repairs", GREEN, "repair")]
RUN_IN_RESULT = '/run="([^"]+)"/'
# "All" is a pattern, so a run that starts after the page was opened appears by itself.
EVERY = {"includeAll": True, "allValue": ".+", "current": {"text": "All", "value": "$__all"}}
TRIALS = f"max_over_time({DUE}{EVER})"


def dashboard(uid: str, panels: list[Json], variables: list[Json], notes: list[Json], **rest: Any) -> Json:
    link = {"title": "Stampede", "type": "dashboards", "tags": ["stampede"], "icon": "dashboard", "tooltip": ""}
    flags = dict.fromkeys(["asDropdown", "targetBlank", "includeVars", "keepTime"], False)
    return rest | {
        "uid": uid,
        "tags": ["stampede"],
        "schemaVersion": 41,
        "graphTooltip": 1,
        "links": [link | flags],
        "templating": {"list": variables},
        "annotations": {"list": notes},
        "panels": [{"id": number} | each for number, each in enumerate(panels, 1)],
    }


def fill(query: str, run: str, shift: str = "") -> str:
    return re.sub("RUN|SHIFT", lambda word: run if word[0] == "RUN" else shift, query)


def by_strategy(chart: Chart, run: str, box: tuple[int, int, int, int]) -> Json:
    lines = list(enumerate(chart.lines))
    targets = [target(fill(line.query, run), "{{strategy}}: " + line.name, index) for index, line in lines]
    return timeseries(chart, box, targets, [style(line, index) for index, line in lines])


def live() -> Json:
    run = 'run=~"$run"'
    panels = [
        stat(figure, column, [target(whole_run(figure, run, "[$__range]"), "{{strategy}}", instant=True)], [])
        for column, figure in enumerate(FIGURES)
    ]
    for number, chart in enumerate(CHARTS):
        panels.append(by_strategy(chart, run, (8 * (number % 3), 4 + 7 * (number // 3), 8, 7)))
    runs = f"max_over_time({START}{EVER})"
    picker = variable("run", runs, RUN_IN_RESULT, label="Run", multi=True, refresh=1, sort=2, **EVERY)
    notes = [
        marks(name, colour, f'1000 * max_over_time(stampede_mark_timestamp_seconds{{{run}, kind="{kind}"}}[$__interval])')
        for name, colour, kind in MARKS
    ]
    return dashboard(
        "stampede-live",
        panels,
        [picker],
        notes,
        title="Stampede: live",
        time={"from": "now-2m", "to": "now"},
        refresh="2s",
        timepicker={"refresh_intervals": ["1s", "2s", "5s", "30s"]},
    )


def compare() -> Json:
    sides = [("unprotected", RED, "sort_desc"), ("protected", BLUE, "sort")]
    variables, notes = [], []
    totals = whole_run(FIGURES[0], "", EVER)
    for side, _, order in sides:
        # NaN is last in either order, so a search's many trials are on offer but do not push the runs aside.
        by_queries = f"{order}(({totals} unless on (run) {TRIALS}) or {totals} * NaN)"
        variables.append(variable(side, by_queries, RUN_IN_RESULT, label=side.title(), refresh=1, sort=0))
        # With no run yet the shift would be empty, and no query that uses it would parse.
        start = f'round(1000 * max(max_over_time({START}{{run="${side}"}}{EVER}))) - {ZERO_MS} or vector(1)'
        variables.append(variable(f"{side}_shift", start, r"/\} (\d+) /", hide=2, refresh=1, skipUrlSync=True))
        for name, colour, kind in MARKS[:2]:
            series = f'stampede_mark_timestamp_seconds{{run="${side}", kind="{kind}"}}'
            moved = f"1000 * max_over_time({series}[$__interval] offset -${{{side}_shift}}ms) - ${{{side}_shift}}"
            notes.append(marks(f"{name} ({side})", colour, moved) | {"hide": True})

    colours = [style(Line(side, "", colour), index) for index, (side, colour, _) in enumerate(sides)]
    panels = []
    for column, figure in enumerate(FIGURES):
        queries = [whole_run(figure, f'run="${side}"', EVER) for side, _, _ in sides]
        targets = [target(query, "{{strategy}}", index, instant=True) for index, query in enumerate(queries)]
        panels.append(stat(figure, column, targets, colours))
    for row, chart in enumerate(COMPARED):
        for column, (side, _, _) in enumerate(sides):
            panels.append(half(chart, side, sides[1 - column][0], (12 * column, 4 + 6 * row, 12, 6)))
    panels.append(table(4 + 6 * len(COMPARED)))
    return dashboard(
        "stampede-compare",
        panels,
        variables,
        notes,
        title="Stampede: compare",
        description="The time axis is time since each run's start of load.",
        time={"from": ZERO, "to": END},
        timezone="utc",
    )


def half(chart: Chart, side: str, other: str, box: tuple[int, int, int, int]) -> Json:
    """One run's chart. A faint line of the other run's peak gives both halves one scale."""

    def of(run: str, line: Line) -> str:
        return fill(line.query, f'run="${run}"', f" offset -${{{run}_shift}}ms")

    targets = [target(of(side, line), line.name, index) for index, line in enumerate(chart.lines)]
    styles = [style(line, index) for index, line in enumerate(chart.lines)]
    tagged = [f'label_replace({of(other, line)}, "line", "{line.name}", "", "")' for line in chart.lines]
    targets.append(target(f"max({' or '.join(tagged)})", "highest line of the other run", len(targets)))
    ghost = style(Line("", "", GREY + "55"), len(styles))
    ghost["properties"] += [{"id": "custom.fillOpacity", "value": 0}, {"id": "custom.lineWidth", "value": 1}]
    return timeseries(chart, box, targets, [*styles, ghost]) | {"title": f"{chart.title}: {side}"}


def limit() -> Json:
    run = 'strategy=~"$strategy"'
    panels = [by_strategy(chart, run, (0, 8 * row, 24, 8)) for row, chart in enumerate(TRIAL_CHARTS)]
    in_result = '/strategy="([^"]+)"/'
    strategies = f"count by (strategy) ({TRIALS})"
    picker = variable("strategy", strategies, in_result, label="Strategy", multi=True, refresh=1, sort=1, **EVERY)

    def times(series: str) -> str:
        return f"1000 * max_over_time({series}[$__interval]) and on (run) max_over_time({DUE}{{{run}}}[$__interval])"

    notes = [marks("Trials", GREY, times(f"{START}{{{run}}}")) | {"titleFormat": "Start of load"}]
    for name, colour, kind in [("Triggers", ORANGE, "trigger"), *MARKS[1:]]:
        # A trial in which nothing strikes has the trigger "start".
        series = f'stampede_mark_timestamp_seconds{{{run}, kind="{kind}", mark!="start"}}'
        notes.append(marks(name, colour, times(series)))
    return dashboard(
        "stampede-limit",
        panels,
        [picker],
        notes,
        title="Stampede: limit",
        description="The trials of `stampede limit`, one after another.",
        time={"from": "now-30m", "to": "now"},
        # Seldom, because Prometheus shares the machine whose limit is being measured.
        refresh="10s",
    )


def files() -> dict[Path, str]:
    return {FOLDER / f"{make.__name__}.json": json.dumps(make(), indent=2) + "\n" for make in (live, compare, limit)}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
