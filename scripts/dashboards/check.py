"""Checks the dashboards without Grafana: their schema, and every query against two real runs and a trial.

    python3 scripts/dashboards/check.py --schemas DIR [--binary target/quick/stampede]

It needs Docker with Compose, promtool, and Python's jsonschema. Without --schemas, it says so and checks the rest.
DIR holds the JSON Schemas of grafana-foundation-sdk.

- Each dashboard, panel, option and target is valid by Grafana's schemas.
- `promtool test rules` passes, and `promtool check metrics` accepts the manual's table of metrics, which lists all
  that is sent.
- Prometheus starts from the Compose file and is fed a `naive` and an `xfetch` run. Every query of every panel,
  variable and mark is run against it. Totals and peaks equal `summary.json`, the area under each rate is within 10%
  of its total, and percentiles lie in the right buckets. `CacheStampede` and `PoolExhausted` fire for `naive` alone.
- One trial of `limit` runs beside them. Limit must show it alone, and agree with its `limit.json`.
- Each chart is asked at every step from 200 ms to 2 s that Grafana can choose, and at 30 s. No window is empty, and
  no peak, mean or mark is lost.
- `$__interval` is shortened by 1 ms to leave out its left edge, as Prometheus 3 does.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from statistics import fmean

import build
import schema
from build import Json
from expected import Run, Trial, disagreement
from panels import DUE, FIGURES
from queries import Page, ask
from steps import steps

ROOT = Path(__file__).resolve().parents[2]
SMALL = ["--users", "400", "--query-time", "300ms", "--backend", "local"]
# Of the same strategy as a run beside it, so that the Limit dashboard must tell them apart.
QUICK_TRIAL = ["--strategy", "naive", "--at", "50", "--products", "200", "--deadline", "7s"]


def shell(*command: str | Path, text: str | None = None) -> str:
    done = subprocess.run(command, input=text, text=True, capture_output=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def make_run(binary: str, prometheus: str, folder: Path) -> Run:
    flags = ["--strategy", folder.name, "--prometheus-url", prometheus, "--out", str(folder), *SMALL]
    done = subprocess.run([binary, "run", *flags], text=True, capture_output=True, check=False)
    # A busy machine may make a run inconclusive. Its numbers must agree all the same.
    if not (folder / "summary.json").exists():
        raise SystemExit(f"the {folder.name} run failed:\n{done.stderr}")
    labels = ask(prometheus, "label/run/values", {})
    return Run.read(folder, next(label for label in labels if label.endswith(folder.name)))


def make_trial(binary: str, prometheus: str, folder: Path) -> Trial:
    command = [binary, "limit", *QUICK_TRIAL, "--prometheus-url", prometheus, "--out", str(folder)]
    local = os.environ | {"STAMPEDE_BACKEND": "local"}
    done = subprocess.run(command, env=local, text=True, capture_output=True, check=False)
    if not (folder / "limit.json").exists():
        raise SystemExit(f"the trial failed:\n{done.stderr}")
    [entry] = json.loads((folder / "limit.json").read_text())["results"][0]["trials"]
    labels = ask(prometheus, "label/run/values", {"match[]": DUE})
    if len(labels) != 1:
        raise SystemExit(f"the trial alone should have {DUE}, but these have: {labels}")
    return replace(Trial.read(folder / entry["folder"], labels[0]), entry=entry)


def keeps_means(page: Page, finest: Page, target: Json) -> bool:
    """Each point is the mean of the finest points in its step."""
    fine = [(round(1000 * at), float(value)) for at, value in finest.series(target)[0]]
    for at, value in page.series(target)[0]:
        within = [number for ms, number in fine if 0 <= round(1000 * at) - ms < page.step_ms]
        if not within or not math.isclose(float(value), fmean(within), abs_tol=1e-9):
            return False
    return True


def check_target(page: Page, panel: Json, target: Json, run: Run) -> Iterator[str]:
    """At the finest step it agrees with the summary. At every step it keeps its peak or mean, and has no gap."""
    title = panel["title"].split(":")[0]
    name = f"{title}, {target['refId']}, for {run.label}"
    pages = [page] if target["instant"] else [replace(page, step_ms=step) for step in steps(panel)]
    if not (finest := pages[0].numbers(target)):
        yield f"{name}: no data"
        return
    if problem := disagreement(pages[0], title, target, run):
        yield f"{name}: {problem}"
    for each in pages:
        if gaps := each.gaps(target):
            yield f"{name}: {gaps} empty windows at a step of {each.step_ms} ms"
        if target["expr"].startswith("avg_over_time"):
            if not keeps_means(each, pages[0], target):
                yield f"{name}: is not the mean of its step of {each.step_ms} ms"
        elif not math.isclose(peak := max(each.numbers(target), default=math.nan), max(finest)):
            yield f"{name}: peaks at {peak} at a step of {each.step_ms} ms, and else at {max(finest)}"


def check_marks(page: Page, note: Json, at: float | None) -> Iterator[str]:
    for step in steps(note):
        found = {round(milliseconds) for milliseconds in replace(page, step_ms=step).numbers(note)}
        if len(found) != (at is not None) or any(abs(each - 1000 * (at or 0)) > 2 for each in found):
            yield f"{note['name']}: marks at {found} ms at a step of {step} ms, expected {at} s"


def check_live(prometheus: str, runs: list[Run]) -> Iterator[str]:
    dashboard = json.loads((build.FOLDER / "live.json").read_text())
    for run in runs:
        span = (math.floor(run.start) - 2, math.ceil(time.time()) + 2)
        page = Page(prometheus, dashboard, *span, {"run": run.label})
        if run.label not in page.options(dashboard["templating"]["list"][0]):
            yield f"{run.label} is not on offer"
        for panel in dashboard["panels"]:
            for target in panel["targets"]:
                yield from check_target(page, panel, target, run)
        for note in dashboard["annotations"]["list"]:
            yield from check_marks(page, note, run.start + run.trigger if note["name"] == "Expiry" else None)


def check_compare(prometheus: str, runs: list[Run], trial: Trial) -> Iterator[str]:
    dashboard = json.loads((build.FOLDER / "compare.json").read_text())
    start, end = (datetime.fromisoformat(dashboard["time"][edge]).timestamp() for edge in ("from", "to"))
    # The shifted runs may be longer than the range that the page opens on.
    page = Page(prometheus, dashboard, start - 2, max(end, start + time.time() - runs[0].start))
    page.choose_defaults()
    sides = dict(zip(["unprotected", "protected"], runs, strict=True))
    if any(page.values[side] != run.label for side, run in sides.items()):
        yield f"the comparison opens on {page.values}"
    for variable in dashboard["templating"]["list"]:
        if variable["name"] in sides and page.options(variable)[-1] != trial.label:
            yield f"the trial is not the last choice for {variable['name']}"
    for panel in dashboard["panels"]:
        for index, target in enumerate(panel["targets"]):
            if panel["type"] == "table":
                expected = sorted(run.figure(FIGURES[index].title) for run in [*runs, trial])
                found = sorted(page.numbers(target))
                if len(found) != len(expected) or not all(map(math.isclose, found, expected)):
                    yield f"All runs, {target['refId']}: {found}, expected {expected}"
            else:
                run = sides[re.findall(r'run="\$(\w+)"', target["expr"])[0]]
                yield from check_target(page, panel, target, run)
    for note in dashboard["annotations"]["list"]:
        run = sides[re.findall(r"\((\w+)\)", note["name"])[0]]
        yield from check_marks(page, note, start + run.trigger if note["name"].startswith("Expiry") else None)


def check_limit(prometheus: str, runs: list[Run], trial: Trial) -> Iterator[str]:
    """The other runs are in the range too, and must leave no trace."""
    dashboard = json.loads((build.FOLDER / "limit.json").read_text())
    [picker] = dashboard["templating"]["list"]
    span = (math.floor(min(trial.start, runs[0].start)) - 2, math.ceil(time.time()) + 2)
    page = Page(prometheus, dashboard, *span, {"strategy": picker["allValue"]})
    if (offered := page.options(picker)) != ["naive"]:
        yield f"the strategies on offer are {offered}"
    counted = page.numbers({"expr": "max_over_time(stampede_good_answers_total[$__range])", "instant": True})
    if counted != [trial.count("good")]:
        yield f"{counted} good answers were counted, expected {trial.count('good')}"
    queries = dashboard["annotations"]["list"].copy()
    [fault] = trial.faults
    times = {"Trials": trial.start, "Triggers": trial.start + trial.trigger, "Faults": trial.start + fault}
    for note in queries:
        yield from check_marks(page, note, times.get(note["name"]))
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            yield from check_target(page, panel, target, trial)
        queries += panel["targets"]
    own, other = (replace(page, values={"strategy": strategy}) for strategy in ("naive", "xfetch"))
    for query in queries:
        if own.series(query) != page.series(query) or other.series(query):
            yield f"the choice of strategy is not followed by {query['expr']}"


def check_names(prometheus: str) -> Iterator[str]:
    """The manual lists every metric that was sent, and promtool finds no fault with that list."""
    manual = (ROOT / "docs/demonstration.md").read_text()
    rows = re.findall(r"^\| `(stampede_\w+)` \| (\w+) \|[^|]*\| (.+) \|$", manual, re.MULTILINE)
    text = ""
    for name, kind, meaning in rows:
        sample = f'{name}_bucket{{le="+Inf"}}' if kind == "histogram" else name
        text += f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n{sample} 0\n"
    shell("promtool", "check", "metrics", text=text)
    for name in ask(prometheus, "label/__name__/values", {"match[]": '{__name__=~"stampede_.*"}'}):
        if re.sub("_(bucket|count|sum)$", "", name) not in {row[0] for row in rows}:
            yield f"docs/demonstration.md does not list {name}"


def check_alerts(prometheus: str, trial: Trial) -> Iterator[str]:
    firing = f'max_over_time(ALERTS{{alertstate="firing", run!="{trial.label}"}}[1h])'
    rows = ask(prometheus, "query", {"query": firing})["result"]
    fired = {(row["metric"]["strategy"], row["metric"]["alertname"]) for row in rows}
    if fired != {("naive", "CacheStampede"), ("naive", "PoolExhausted")}:
        yield f"the alerts that fired were {sorted(fired)}"


def check_against_runs(binary: str) -> list[str]:
    os.environ.update(COMPOSE_PROJECT_NAME=f"stampede-check-{os.getpid()}", PROMETHEUS_PORT="0")
    compose = ROOT / "scripts/compose.sh"
    try:
        shell(compose, "up", "prometheus")
        url = "http://" + shell(compose, "address", "prometheus").strip()
        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as beside:
            pending = beside.submit(make_trial, binary, url, Path(folder, "limit"))
            runs = [make_run(binary, url, Path(folder, strategy)) for strategy in ("naive", "xfetch")]
            trial = pending.result()
        return [
            *check_live(url, runs),
            *check_compare(url, runs, trial),
            *check_limit(url, runs, trial),
            *check_names(url),
            *check_alerts(url, trial),
        ]
    finally:
        shell(compose, "down", "--volumes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--schemas", type=Path, help="the JSON Schemas of grafana-foundation-sdk")
    parser.add_argument("--binary", default=str(ROOT / "target/quick/stampede"))
    arguments = parser.parse_args()
    shell("promtool", "test", "rules", ROOT / "grafana/prometheus/alerts.test.yml")
    problems = list(schema.problems(arguments.schemas)) if arguments.schemas else []
    problems += check_against_runs(arguments.binary)
    if problems:
        sys.exit("\n".join(problems))
    print("Every panel's query agrees with both summaries and the trial.")
    print("The dashboards match Grafana's schemas." if arguments.schemas else "No --schemas, so none was checked.")


if __name__ == "__main__":
    main()
