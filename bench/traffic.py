"""Measures `shield` beside `naive` under traffic over many keys, and prints a Markdown table.

It exits with 1 if a trial was spoiled. A missed target is a result.
"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from programs import STAMPEDE, Figures, Spoiled, records, run
from table import COMPARISONS, cell, number

SECOND = 1_000_000
TRIGGER = 2 * SECOND
SURGE = 5 * SECOND
# In `overload` and `partial-loss`: the most that 20 connections can load in a second, at 100 ms each.
CAPACITY = 200
# For a control, which lacks what its scenario is about.
NO_PREMISE = ("premise =", "# premise =")


@contextmanager
def scenario(name: str, strategy: str, *edits: tuple[str, str]) -> Iterator[tuple[Any, list[Any]]]:
    """Runs a built-in scenario with some of its lines replaced, and gives its summary and its steady reads."""
    text = run(STAMPEDE, "list", name).output
    for old, new in edits:
        if old not in text:
            raise Spoiled(f"{name} no longer says {old}")
        text = text.replace(old, new)
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "scenario.toml"), Path(folder, "run")
        file.write_text(text)
        flags = [f"--strategy={strategy}", f"--out={out}", "--json"]
        summary = json.loads(run(STAMPEDE, "run", file, *flags, statuses=(0, 1, 3)).output)
        if summary["doubts"]:
            raise Spoiled(str(summary["doubts"][0]))
        yield summary, [read for _, read in records(out, "request") if read["stream"] == "steady"]


def loads_a_second(reads: list[Any], start: int, end: int) -> float:
    """Loads whose own reader was still there for the answer."""
    useful: int = sum(read.get("source") == "loaded" and start <= read["done"] < end for read in reads)
    return useful * SECOND / (end - start)


def many_keys(strategy: str) -> Figures:
    figures = {}
    for rate in (1000, 2000):
        with scenario("many-keys", strategy, ("rate = 1000", f"rate = {rate}")) as (_, reads):
            first = [read for read in reads if read["planned"] < 10 * SECOND]
            figures[f"answered at {rate}"] = 100 * sum("failure" not in read for read in first) / len(first)
    return figures


def overload(strategy: str) -> Figures:
    with scenario("overload", strategy) as (summary, reads):
        figures = {"useful": loads_a_second(reads, TRIGGER, TRIGGER + SURGE)}
        if summary["recovered"]:
            figures["calm"] = max(0, summary["recovery_ms"] - SURGE / 1000)
        return figures


def slow_keys(strategy: str) -> Figures:
    with scenario("slow-keys", strategy) as (summary, _):
        figures = {"with": summary["steady"]["p99_ms"]}
    with scenario("slow-keys", strategy, ('keys = "slow"', 'keys = "uniform"'), NO_PREMISE) as (summary, _):
        return figures | {"without": summary["steady"]["p99_ms"]}


def redis_slow(strategy: str) -> Figures:
    figures = {}
    for name, latency in (("far", "50ms"), ("near", "0s")):
        # More than the pool can load, or the rate would be the readers' and not the cache's.
        edits = [("rate = 500", "rate = 1100"), ('latency = "50ms"', f'latency = "{latency}"')]
        with scenario("redis-slow", strategy, *edits, NO_PREMISE) as (_, reads):
            figures[name] = loads_a_second(reads, SECOND, 8 * SECOND)
    return figures


def partial_loss(strategy: str) -> Figures:
    with scenario("partial-loss", strategy) as (summary, reads):
        # Misses outrun the origin for longer than this, even if it is never idle.
        useful = loads_a_second(reads, TRIGGER + SECOND // 5, TRIGGER + 5 * SECOND)
        return {"useful": useful, "bystanders": summary["bystander"]["failed"]}


@dataclass(frozen=True)
class Row:
    trial: Callable[[str], Figures]
    work: str
    figure: str
    unit: str
    target: str = ""
    # What the target is a multiple of: a strategy and one of its figures.
    of: tuple[str, str] | None = None


# fmt: off
ROWS = [
    Row(many_keys, "`many-keys`: reads answered, at 1,000 a second", "answered at 1000", "%",
        "≥ 0.99", ("naive", "answered at 1000")),
    Row(many_keys, "The same at 2,000", "answered at 2000", "%", "≥ 0.9", ("naive", "answered at 2000")),
    Row(overload, f"`overload`: useful loads, of {CAPACITY} a second", "useful", "/s", f"≥ {0.9 * CAPACITY:g}"),
    Row(overload, "From its end until calm", "calm", "ms", "≤ 1000"),
    Row(slow_keys, "`slow-keys`: the quick keys' p99", "with", "ms", "≤ 2", ("shield", "without")),
    Row(slow_keys, "The same with no slow key", "without", "ms"),
    Row(redis_slow, "`redis-slow`: useful loads, at 1,100 reads a second", "far", "/s", "≥ 0.9", ("shield", "near")),
    Row(redis_slow, "The same with Redis near", "near", "/s"),
    Row(partial_loss, f"`partial-loss`: useful loads, of {CAPACITY} a second", "useful", "/s", f"≥ {0.9 * CAPACITY:g}"),
    Row(partial_loss, "Bystanders that failed", "bystanders", "", "≤ 0"),
]
# fmt: on
Results = dict[tuple[Callable[[str], Figures], str, str], list[float]]


def line(row: Row, results: Results, rounds: int) -> str:
    ours, theirs = (results[row.trial, strategy, row.figure] for strategy in ("shield", "naive"))
    base = results[row.trial, row.of[0], row.of[1]] if row.of else [1]
    target, met = row.target, ""
    if row.target and ours and base and median(base) > 0:
        (sign, bound), found = row.target.split(), median(ours) / median(base)
        met = "yes" if COMPARISONS[sign](found, float(bound)) else "**no**"
        if row.of:
            target += " × `naive`" if row.of[0] == "naive" else " × the next row"
            met += f" ({number(found)})"
    return f"| {row.work} | {cell(ours, row.unit, rounds)} | {cell(theirs, row.unit, rounds)} | {target} | {met} |"


def main() -> None:
    trials = {row.trial.__name__.replace("_", "-"): row.trial for row in ROWS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help=f"{', '.join(trials)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(trials):
        parser.error(f"there is no trial of {min(unknown)}: choose from {', '.join(trials)}")
    chosen = [trials[name] for name in arguments.names or trials]
    results: Results = defaultdict(list)
    is_spoiled = False
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    for turn in range(arguments.rounds):
        for trial in chosen:
            for strategy in ("naive", "shield") if turn % 2 else ("shield", "naive"):
                try:
                    figures = trial(strategy)
                except Spoiled as reason:
                    figures, is_spoiled = {}, True
                    print(f"SPOILED: {reason}", file=sys.stderr)
                print(f"{turn + 1}/{arguments.rounds} {trial.__name__}, {strategy}: {figures}", file=sys.stderr)
                for figure, value in figures.items():
                    results[trial, strategy, figure].append(value)
    print("| Work | `shield` | `naive` | Target | Met |\n|---|--:|--:|---|---|")
    print("\n".join(line(row, results, arguments.rounds) for row in ROWS if row.trial in chosen))
    sys.exit(is_spoiled)


if __name__ == "__main__":
    main()
