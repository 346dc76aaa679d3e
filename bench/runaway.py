"""Measures how often `xfetch-inline` runs away on a real Postgres, and prints a Markdown table."""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from programs import BENCH, STAMPEDE, records

POOL = 20
# Queries less than this far apart belong to one expiry. The next is over a second away.
SAME_EXPIRY_US = 200_000


def expiries(folder: Path) -> list[tuple[int, int]]:
    """For each expiry, its queries and the most that ran at once."""
    changes = sorted((record["at"], kind == "query_start") for kind, record in records(folder, "query_start", "query_end"))
    found: list[tuple[int, int]] = []
    running, last = 0, -SAME_EXPIRY_US
    for at, starts in changes:
        if running == 0 and at - last >= SAME_EXPIRY_US:
            found.append((0, 0))
        running, last = running + (1 if starts else -1), at
        queries, peak = found[-1]
        found[-1] = (queries + starts, max(peak, running))
    return found


def main() -> None:
    print("| β | Expiries | Filled the pool | Median queries |\n|---|--:|--:|--:|")
    for beta in ("0.5", "1", "2"):
        with tempfile.TemporaryDirectory() as folder:
            flags = ["--strategy=xfetch-inline", f"--beta={beta}", f"--out={folder}", *sys.argv[1:]]
            subprocess.run([STAMPEDE, "run", BENCH / "runaway.toml", *flags], stdout=sys.stderr, check=True)
            found = expiries(Path(folder))
        ran_away = sum(peak >= POOL for _, peak in found)
        typical = median(queries for queries, _ in found)
        print(f"| {beta} | {len(found)} | {ran_away} ({ran_away / len(found):.0%}) | {typical:g} |", flush=True)


if __name__ == "__main__":
    main()
