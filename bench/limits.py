"""Searches for the limits that the manual gives, checks them against each other, and prints Markdown tables.

Each search is kept in a folder, and one that is there is not made again. A missed target is a result.
"""

import argparse
import json
import os
import shlex
import time
from pathlib import Path
from typing import Any

from programs import BENCH, ENVIRONMENT, STAMPEDE, run

ROOT = BENCH.parent
LONGEST_SEARCH = 600
# Over the keys of `cache-loss`, singleflight recovers from every rate tried, which would compare nothing.
MANY_KEYS = 6000
# Nine tenths of what `shield` holds in `metastable`, and time for the origin to fill its 10,000 hot keys.
PATIENTLY = ["--at", "830", "--deadline", "4m"]
APPLICATION = ["--path", "/products/{1..2000}", "--origin-cores", "4", "--query-time", "40ms"]


def relayed(strategy: str, keys: int) -> list[str]:
    """Our service as `cache-loss` has it, with a quick query and the same capacity at the relay."""
    program = shlex.quote(str(STAMPEDE))
    serve = f"{program} serve --strategy {strategy} --pool 20 --pool-min 20 --acquire-timeout 3s --ttl 10m"
    seed = f"{program} seed --products {keys} --product-time 1ms --query-time 1ms"
    service = ["--start", f"{serve} --listen 127.0.0.1:$PORT", "--setup", seed, "--instances", "1"]
    return [*service, "--path", f"/products/{{1..{keys}}}", "--origin-cores", "1", "--query-time", "10ms", "--max-rate", "500"]


OURS = {name: ["--strategy", name] for name in ("naive", "singleflight", "mutex", "shield")}
EXAMPLES = ("django", "rails", "cure")
SEARCHES = {
    **OURS,
    "django": APPLICATION,
    "rails": APPLICATION,
    "cure": APPLICATION,
    "naive-2": [*OURS["naive"], "--max-rate", "500", "--seed", "2"],
    "naive-3": [*OURS["naive"], "--max-rate", "600", "--seed", "3"],
    **{f"{name}-beyond": [*OURS[name], "--at", "16000"] for name in ("singleflight", "mutex", "shield")},
    "metastable": ["metastable", "--strategy", "naive"],
    "metastable-shield": ["metastable", "--strategy", "shield"],
    "metastable-naive-patiently": ["metastable", "--strategy", "naive", *PATIENTLY],
    "metastable-shield-patiently": ["metastable", "--strategy", "shield", *PATIENTLY],
    "naive-relayed": relayed("naive", 1500),
    "singleflight-many": ["--strategy", "singleflight", "--products", str(MANY_KEYS), "--max-rate", "500"],
    "singleflight-relayed": relayed("singleflight", MANY_KEYS),
}


def search(name: str, folder: Path) -> Any:
    kept = folder / f"{name}.json"
    if not kept.exists():
        if name in EXAMPLES:
            run("python3", ROOT / "scripts/field_guide", "--install", name)
        os.chdir(ROOT / "examples" / name if name in EXAMPLES else folder)
        began = time.monotonic()
        found = json.loads(run(STAMPEDE, "limit", *SEARCHES[name], "--json", "--out", folder / name, statuses=(0, 1, 3)).output)
        kept.write_text(json.dumps(found["results"][0] | {"seconds": time.monotonic() - began}))
    return json.loads(kept.read_text())


def rate(found: Any, kind: str) -> str:
    limit = found[f"{kind}_limit"]
    if limit is None:
        return f"under {found[kind]['failed']:,}/s" if found[kind]["failed"] else "–"
    return f"{'' if found[kind]['bound'] is None else 'at least '}{limit:,}/s"


def checks(found: dict[str, Any]) -> list[tuple[str, str, bool]]:
    def agree(what: str, names: list[str], within: float) -> tuple[str, str, bool]:
        limits = [found[name]["recovery_limit"] for name in names]
        return f"{what} agree within {within:.0%}", ", ".join(f"{it}/s" for it in limits), max(limits) <= (1 + within) * min(limits)

    shield = found["shield"]
    share = shield["recovery_limit"] / shield["warm_limit"]
    patient_share = (found["metastable-shield-patiently"]["recovery_limit"] or 0) / found["metastable-shield"]["warm_limit"]
    gap = found["metastable"]["warm_limit"] / found["metastable"]["recovery_limit"]
    longest = max(found[name]["seconds"] for name in (*OURS, *EXAMPLES))
    is_first = all(shield["recovery_limit"] >= found[name]["recovery_limit"] for name in OURS)
    return [
        agree("Three searches of `naive`", ["naive", "naive-2", "naive-3"], 0.15),
        agree("`naive` on Postgres and through the relay", ["naive", "naive-relayed"], 0.25),
        agree("`singleflight` on Postgres and through the relay", ["singleflight-many", "singleflight-relayed"], 0.25),
        ("`metastable` has a gap of about ten", f"{gap:.1f}", 8 <= gap <= 12.5),
        ("`shield` recovers from 90% of what it holds, and leads", f"{share:.0%}", share >= 0.9 and is_first),
        ("So it does in `metastable`, given time to refill", f"{patient_share:.0%}", patient_share >= 0.9),
        (f"A default search takes under {LONGEST_SEARCH} s", f"{longest:.0f} s at most", longest < LONGEST_SEARCH),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SEARCHES, action="append", help="a search to make (default: all, and the checks)")
    parser.add_argument("--out", type=Path, default=ROOT / "runs/limits")
    arguments = parser.parse_args()
    folder = arguments.out.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    ENVIRONMENT["PATH"] = os.pathsep.join([str(ROOT / ".tools/examples/bin"), ENVIRONMENT["PATH"]])
    found = {}
    print("| Search | Holds warm | Recovers from | Heals below | Took |\n|---|--:|--:|--:|--:|")
    for name in arguments.only or SEARCHES:
        it = found[name] = search(name, folder)
        heals = f"{it['heals_below']:,}/s" if it["heals_below"] else "–"
        print(f"| {name} | {rate(it, 'warm')} | {rate(it, 'recovery')} | {heals} | {it['seconds']:.0f} s |", flush=True)
    if not arguments.only:
        print("\n| Check | Found | Met |\n|---|---|---|")
        for what, figures, is_met in checks(found):
            print(f"| {what} | {figures} | {'yes' if is_met else '**no**'} |")


if __name__ == "__main__":
    main()
