"""What a hit costs, and what a cold herd costs."""

import json
import os
import re
import tempfile
from pathlib import Path

from programs import BASELINES, STAMPEDE, Figures, Spoiled, fetch, records, redis, run, server

USERS = 3000


def pinned() -> tuple[list[str], list[str]]:
    """One core for the server, so that it is what limits the rate, and the rest for wrk and Redis."""
    first, *others = map(str, sorted(os.sched_getaffinity(0)))
    return ["taskset", "-c", first], ["taskset", "-c", ",".join(others or [first])]


def over_http(route: str) -> Figures:
    alone, rest = pinned()
    with redis(*rest) as redis_url, server(*alone, BASELINES, "hits", redis_url) as address:
        if fetch(f"http://{address}/{route}") != fetch(f"http://{address}/constant"):
            raise Spoiled("its body is not the constant route's")
        report = run(*rest, "wrk", "--threads", 1, "--connections", 64, "--duration", 2, f"http://{address}/{route}")
    rate = re.search(r"Requests/sec:\s*([\d.]+)", report.output)
    if not rate or re.search("Non-2xx|Socket errors", report.output):
        raise Spoiled(f"requests failed:\n{report.output}")
    return {"rate": float(rate[1])}


def in_process(cache: str) -> Figures:
    with redis() as redis_url:
        return {"time": float(run(BASELINES, "memory", cache, redis_url).output)}


def on_every_core(cache: str) -> Figures:
    return {"time": float(run(BASELINES, "mix", cache).output)}


def cold_herd(strategy: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--strategy", strategy, "--instances", 4, "--users", USERS, "--backend", "local"]
        summary = json.loads(run(STAMPEDE, "run", "cold-start", *flags, "--json", "--out", folder).output)
        history = list(records(Path(folder), "request", "query_end"))
    if summary["herd"]["ok"] != USERS:
        raise Spoiled(f"only {summary['herd']['ok']} of {USERS} users were answered")
    answered = max(each["done"] for kind, each in history if kind == "request" and each["stream"] == "herd")
    loaded = max(each["at"] for kind, each in history if kind == "query_end" and each["at"] <= answered)
    return {"commands": summary["redis"]["commands"], "release": (answered - loaded) / 1000}
