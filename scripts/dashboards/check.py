"""Checks the dashboards without Grafana: their schema, and every query against two real runs.

    python3 scripts/dashboards/check.py --schemas DIR [--binary target/release/stampede]

It needs Docker with Compose, promtool, and Python's jsonschema. Without --schemas, it says so and checks the rest.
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
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import build
import schema
from build import Json
from expected import Run, disagreement
from panels import FIGURES
from queries import Page, ask
from steps import steps

ROOT = Path(__file__).resolve().parents[2]
SMALL = ["--users", "400", "--query-time", "300ms", "--backend", "local"]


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


def check_target(page: Page, panel: Json, target: Json, run: Run) -> Iterator[str]:
    """At the finest step it agrees with the summary. At every step it has the same peak, and no gap."""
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
        if not math.isclose(peak := max(each.numbers(target), default=math.nan), max(finest)):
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


def check_compare(prometheus: str, runs: list[Run]) -> Iterator[str]:
    dashboard = json.loads((build.FOLDER / "compare.json").read_text())
    start, end = (datetime.fromisoformat(dashboard["time"][edge]).timestamp() for edge in ("from", "to"))
    # The shifted runs may be longer than the range that the page opens on.
    page = Page(prometheus, dashboard, start - 2, max(end, start + time.time() - runs[0].start))
    page.choose_defaults()
    sides = dict(zip(["unprotected", "protected"], runs, strict=True))
    if any(page.values[side] != run.label for side, run in sides.items()):
        yield f"the comparison opens on {page.values}"
    for panel in dashboard["panels"]:
        for index, target in enumerate(panel["targets"]):
            if panel["type"] == "table":
                expected = sorted(run.figure(FIGURES[index].title) for run in runs)
                found = sorted(page.numbers(target))
                if len(found) != len(runs) or not all(map(math.isclose, found, expected)):
                    yield f"All runs, {target['refId']}: {found}, expected {expected}"
            else:
                run = sides[re.findall(r'run="\$(\w+)"', target["expr"])[0]]
                yield from check_target(page, panel, target, run)
    for note in dashboard["annotations"]["list"]:
        run = sides[re.findall(r"\((\w+)\)", note["name"])[0]]
        yield from check_marks(page, note, start + run.trigger if note["name"].startswith("Expiry") else None)


def check_names(prometheus: str) -> Iterator[str]:
    """The manual lists every metric that was sent, and promtool finds no fault with that list."""
    manual = (ROOT / "docs/dashboards.md").read_text()
    rows = re.findall(r"^\| `(stampede_\w+)` \| (\w+) \|[^|]*\| (.+) \|$", manual, re.MULTILINE)
    text = ""
    for name, kind, meaning in rows:
        sample = f'{name}_bucket{{le="+Inf"}}' if kind == "histogram" else name
        text += f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n{sample} 0\n"
    shell("promtool", "check", "metrics", text=text)
    for name in ask(prometheus, "label/__name__/values", {"match[]": '{__name__=~"stampede_.*"}'}):
        if re.sub("_(bucket|count|sum)$", "", name) not in {row[0] for row in rows}:
            yield f"docs/dashboards.md does not list {name}"


def check_alerts(prometheus: str) -> Iterator[str]:
    rows = ask(prometheus, "query", {"query": 'max_over_time(ALERTS{alertstate="firing"}[1h])'})["result"]
    fired = {(row["metric"]["strategy"], row["metric"]["alertname"]) for row in rows}
    if fired != {("naive", "CacheStampede"), ("naive", "PoolExhausted")}:
        yield f"the alerts that fired were {sorted(fired)}"


def check_against_runs(binary: str) -> list[str]:
    os.environ.update(COMPOSE_PROJECT_NAME=f"stampede-check-{os.getpid()}", PROMETHEUS_PORT="0")
    compose = ROOT / "scripts/compose.sh"
    try:
        shell(compose, "up", "prometheus")
        url = "http://" + shell(compose, "address", "prometheus").strip()
        with tempfile.TemporaryDirectory() as folder:
            runs = [make_run(binary, url, Path(folder, strategy)) for strategy in ("naive", "xfetch")]
        return [*check_live(url, runs), *check_compare(url, runs), *check_names(url), *check_alerts(url)]
    finally:
        shell(compose, "down", "--volumes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--schemas", type=Path, help="the JSON Schemas of grafana-foundation-sdk")
    parser.add_argument("--binary", default=str(ROOT / "target/release/stampede"))
    arguments = parser.parse_args()
    shell("promtool", "test", "rules", ROOT / "grafana/prometheus/alerts.test.yml")
    problems = list(schema.problems(arguments.schemas)) if arguments.schemas else []
    problems += check_against_runs(arguments.binary)
    if problems:
        sys.exit("\n".join(problems))
    print("Every panel's query agrees with both summaries.")
    print("The dashboards match Grafana's schemas." if arguments.schemas else "No --schemas, so none was checked.")


if __name__ == "__main__":
    main()
