"""Runs stampede beside its peers, in turns, and prints a Markdown table. Linux only. See docs/performance.md.

It exits with 1 if a trial was spoiled or a peer is not installed. A missed target is a result.
"""

import argparse
import os
import platform
import re
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

import table
from programs import BASELINES, STAMPEDE, Figures, Spoiled, run
from rows import ROWS, Trial, programs


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def machine(needed: set[str]) -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    parts = [f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"]
    parts.append(platform.freedesktop_os_release()["PRETTY_NAME"])
    for program in [str(STAMPEDE), *sorted(needed - {"taskset", "redis-benchmark", "redis-cli"})]:
        flag = "-v" if program == "haproxy" else "--version"
        version = re.search(r"\d+(\.\d+)+", run(program, flag, statuses=(0, 1)).output)
        parts.append(f"{Path(program).name} {version[0] if version else ''}")
    return ", ".join(parts)


def measure(trials: list[tuple[Trial, str]], rounds: int) -> dict[tuple[Trial, str], list[Figures]]:
    results: dict[tuple[Trial, str], list[Figures]] = {each: [] for each in trials}
    for turn in range(rounds):
        # Every other round runs backwards, so that nobody always follows the same neighbour.
        for trial, contender in reversed(trials) if turn % 2 else trials:
            began = time.monotonic()
            try:
                figures = trial(contender)
                results[trial, contender].append(figures)
                found = ", ".join(f"{name} {table.number(value)}" for name, value in figures.items())
            except (Spoiled, OSError) as reason:
                found = f"SPOILED: {reason}"
            say(f"{turn + 1}/{rounds} {trial.__name__}, {contender} ({time.monotonic() - began:.0f} s): {found}")
    return results


def main() -> None:
    names = [row.name for row in ROWS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(names)} (default: all)")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(names):
        parser.error(f"there is no row named {min(unknown)}: choose from {', '.join(names)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not (STAMPEDE.exists() and BASELINES.exists()):
        parser.error("build first, with `cargo build --release --workspace`")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    rows = [row for row in ROWS if row.name in (arguments.rows or names)]
    wanted = dict.fromkeys((row.trial, contender) for row in rows for contender in (row.ours, *row.targets))
    needed = {program for each in wanted for program in programs(*each)}
    missing = {program for program in needed if not shutil.which(program)}
    if missing:
        say(f"Not on the PATH, so left out: {', '.join(sorted(missing))}. `make peers` installs them.")
    began = time.monotonic()
    results = measure([each for each in wanted if missing.isdisjoint(programs(*each))], arguments.rounds)

    print("\n".join(table.lines(rows, results, arguments.rounds)))
    print(f"\nMedian (range) of {arguments.rounds} rounds. {machine(needed - missing)}.")
    say(f"That took {time.monotonic() - began:.0f} s.")
    sys.exit(bool(missing) or any(len(each) < arguments.rounds for each in results.values()))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
