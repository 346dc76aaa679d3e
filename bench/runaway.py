"""Measures how often `xfetch-inline` runs away on a real Postgres, and prints a Markdown table."""

import json
import subprocess
import sys
import tempfile
from statistics import median

from programs import BENCH, STAMPEDE

POOL = 20
# Each expiry is a run of its own: after a runaway, the stored load time would colour the next.
EXPIRIES = 15
INCONCLUSIVE = 3


def expiry(beta: str) -> tuple[int, int] | None:
    """Its queries and the most that ran at once, unless the run proves nothing."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--strategy=xfetch-inline", f"--beta={beta}", f"--out={folder}", "--json", *sys.argv[1:]]
        run = subprocess.run([STAMPEDE, "run", BENCH / "runaway.toml", *flags], stdout=subprocess.PIPE, check=False)
    if run.returncode == INCONCLUSIVE:
        return None
    run.check_returncode()
    origin = json.loads(run.stdout)["origin"]
    return origin["queries"], origin["peak_concurrent"]


def main() -> None:
    print("| β | Expiries | Filled the pool | Median queries |\n|---|--:|--:|--:|")
    for beta in ("0.5", "1", "2"):
        found = [figures for _ in range(EXPIRIES) if (figures := expiry(beta))]
        if not found:
            sys.exit(f"no run at beta {beta} was conclusive")
        ran_away = sum(peak >= POOL for _, peak in found)
        typical = median(queries for queries, _ in found)
        print(f"| {beta} | {len(found)} | {ran_away} ({ran_away / len(found):.0%}) | {typical:g} |", flush=True)


if __name__ == "__main__":
    main()
