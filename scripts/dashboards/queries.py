"""Asks Prometheus a dashboard's queries as Grafana would: variables first, then each panel."""

import json
import math
import re
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass, field
from typing import Any

from build import Json

STEP = 0.25
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def ask(base: str, path: str, parameters: Json) -> Any:
    try:
        with DIRECT.open(f"{base}/api/v1/{path}?{urllib.parse.urlencode(parameters)}", timeout=60) as answer:
            return json.load(answer)["data"]
    except urllib.error.HTTPError as error:
        raise SystemExit(f"Prometheus refused {parameters}: {error.read().decode()}") from error


@dataclass
class Page:
    """A dashboard, open on a range of time."""

    prometheus: str
    dashboard: Json
    start: float
    end: float
    values: dict[str, str] = field(default_factory=dict)

    def fill(self, query: str, interval: str = "250ms") -> str:
        known = self.values | {"__interval": interval, "__range": f"{math.ceil(self.end - self.start)}s"}
        return re.sub(r"\$\{(\w+)\}|\$(\w+)", lambda name: known[name[1] or name[2]], query)

    def options(self, variable: Json) -> list[str]:
        query = variable["query"].removeprefix("query_result(").removesuffix(")")
        lines = []
        for row in ask(self.prometheus, "query", {"query": self.fill(query), "time": self.end})["result"]:
            labels = ", ".join(f'{name}="{value}"' for name, value in row["metric"].items())
            lines.append(f"{{{labels}}} {row['value'][1]} {row['value'][0] * 1000}")
        return [found[1] for line in lines if (found := re.search(variable["regex"].strip("/"), line))]

    def choose_defaults(self) -> None:
        for variable in self.dashboard["templating"]["list"]:
            self.values[variable["name"]] = self.options(variable)[0]

    def numbers(self, target: Json, interval: str = "250ms") -> list[float]:
        """Every point that a target draws, over all of its series."""
        query = {"query": self.fill(target["expr"], interval)}
        if target.get("instant"):
            rows = ask(self.prometheus, "query", query | {"time": self.end})["result"]
            return [float(row["value"][1]) for row in rows]
        span = {"start": self.start, "end": self.end, "step": STEP}
        rows = ask(self.prometheus, "query_range", query | span)["result"]
        return [number for row in rows for _, text in row["values"] if not math.isnan(number := float(text))]
