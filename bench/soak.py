"""Runs `shield` for ten minutes with faults, and checks that memory, tasks and connections stay flat.

It exits with 1 if one of them grew.
"""

import argparse
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from programs import BENCH, STAMPEDE, records

PARTS = 5
SETTLING_PARTS = 3
GROWTH = 1.05
# For each kind of record: its fields, their names, and how far each may wander whatever its size.
WATCHED = {
    "instance": [("rss_mb", "Instance {instance}, memory in MB", 2), ("tasks", "Instance {instance}, tasks", 10)],
    "database": [("connections", "Postgres connections", 2)],
    "redis": [("connections", "Redis connections", 1)],
}


def medians(samples: list[tuple[int, float]], end: int) -> list[float | None]:
    parts = [[value for at, value in samples if at * PARTS // end == part] for part in range(PARTS)]
    return [median(values) if values else None for values in parts]


def is_flat(levels: list[float | None], slack: float) -> bool:
    """Pools and the allocator keep the level of their worst stall, so they settle in steps. A leak goes on rising."""
    known = [level for level in levels if level is not None]
    if len(known) < PARTS:
        return False
    return max(known[SETTLING_PARTS:]) <= GROWTH * max(known[:SETTLING_PARTS]) + slack


def check(folder: Path) -> bool:
    series: dict[tuple[str, int], list[tuple[int, float]]] = defaultdict(list)
    marks = {}
    for kind, record in records(folder, "mark", *WATCHED):
        if kind == "mark":
            marks[record["kind"]] = record["at"]
        for field, name, slack in WATCHED.get(kind, []):
            samples = series[name.format(**record), slack]
            if record.get(field) is not None:
                samples.append((record["at"], record[field]))
    if "finished" not in marks or not series:
        sys.exit(f"the run in {folder} was cut short, or has no samples")
    print("| Median in each fifth of the run | 1 | 2 | 3 | 4 | 5 | Flat |\n|---|---|---|---|---|---|---|")
    flat = []
    for (name, slack), samples in sorted(series.items()):
        levels = medians(samples, marks["load_end"])
        flat.append(is_flat(levels, slack))
        cells = ["not measured" if level is None else f"{level:g}" for level in levels]
        print(f"| {name} | {' | '.join(cells)} | {'yes' if flat[-1] else '**no**'} |")
    return all(flat)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="check this saved run, and make none")
    folder, status = parser.parse_args().folder, 0
    if not folder:
        folder = Path("runs", time.strftime("%Y%m%dT%H%M%SZ-soak", time.gmtime()))
        command = [str(STAMPEDE), "run", str(BENCH / "soak.toml"), "--strategy=shield", f"--out={folder}"]
        status = subprocess.call([*command, "--require=result==survived"], stdout=sys.stderr)
    if not (folder / "history.jsonl").exists():
        sys.exit(f"there is no run in {folder}")
    sys.exit(status if check(folder) else 1)


if __name__ == "__main__":
    main()
