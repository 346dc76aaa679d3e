"""Asks Prometheus a dashboard's queries as Grafana would: variables first, then each panel."""

import json
import math
import re
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from build import Json

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def ask(base: str, path: str, parameters: Json) -> Any:
    try:
        with DIRECT.open(f"{base}/api/v1/{path}?{urllib.parse.urlencode(parameters)}", timeout=60) as answer:
            return json.load(answer)["data"]
    except urllib.error.HTTPError as error:
        raise SystemExit(f"Prometheus refused {parameters}: {error.read().decode()}") from error


@cache
def lines(prometheus: str, query: str, start: float, end: float, step_ms: int) -> list[list[tuple[float, str]]]:
    span = {"query": query, "start": start, "end": end, "step": f"{step_ms}ms"}
    return [row["values"] for row in ask(prometheus, "query_range", span)["result"]]


@cache
def has_closed_windows(prometheus: str) -> bool:
    """Prometheus 2 takes a sample on a window's left edge, and 3 does not."""
    return bool(ask(prometheus, "status/buildinfo", {})["version"].startswith("2."))


@dataclass
class Page:
    """A dashboard, open on a range of time."""

    prometheus: str
    dashboard: Json
    start: float
    end: float
    values: dict[str, str] = field(default_factory=dict)
    step_ms: int = 1000

    def fill(self, query: str) -> str:
        # Times are whole milliseconds, so with one less, a window of Prometheus 2 holds what one of 3 does.
        interval = f"{self.step_ms - has_closed_windows(self.prometheus)}ms"
        known = self.values | {"__interval": interval, "__range": f"{math.ceil(self.end - self.start)}s"}
        return re.sub(r"\$\{(\w+)\}|\$(\w+)", lambda name: known[name[1] or name[2]], query)

    def options(self, variable: Json) -> list[str]:
        query = variable["query"].removeprefix("query_result(").removesuffix(")")
        rows = []
        for row in ask(self.prometheus, "query", {"query": self.fill(query), "time": self.end})["result"]:
            labels = ", ".join(f'{name}="{value}"' for name, value in row["metric"].items())
            rows.append(f"{{{labels}}} {row['value'][1]} {row['value'][0] * 1000}")
        return [found[1] for line in rows if (found := re.search(variable["regex"].strip("/"), line))]

    def choose_defaults(self) -> None:
        for variable in self.dashboard["templating"]["list"]:
            self.values[variable["name"]] = self.options(variable)[0]

    def series(self, target: Json) -> list[list[tuple[float, str]]]:
        """The times and values of each line that a target draws."""
        query = {"query": self.fill(target["expr"])}
        if target.get("instant"):
            return [[row["value"]] for row in ask(self.prometheus, "query", query | {"time": self.end})["result"]]
        # Grafana puts its points on multiples of the step.
        start = 1000 * self.start // self.step_ms * self.step_ms / 1000
        return lines(self.prometheus, query["query"], start, self.end + self.step_ms / 1000, self.step_ms)

    def numbers(self, target: Json) -> list[float]:
        return [number for line in self.series(target) for _, text in line if not math.isnan(number := float(text))]

    def gaps(self, target: Json) -> int:
        """How many steps have no point, between the first and the last of each line."""
        return sum(
            round(1000 * (line[-1][0] - line[0][0]) / self.step_ms) + 1 - len(line) for line in self.series(target)
        )
