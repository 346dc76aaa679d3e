"""One audit of one service, with each of its counts held against the service's own."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from install import ENVIRONMENT, STAMPEDE
from libraries import EXAMPLES, Library

# A loss by so few queries, with no user hurt, gets a sign of its own. It is one for each further instance.
SLIGHT_EXCESS = 2
THEMES = {
    "Herds and holders": [
        "cold-start", "expiry", "holder-dies", "holder-pauses", "short-lease", "caller-leaves", "retry-storm"
    ],
    "Outages": ["redis-restart", "redis-hang", "origin-down"],
    "Writes and users": ["write-warm", "write-race", "write-in-outage", "write-after-outage", "other-users"],
}
SCENARIOS = [scenario for scenarios in THEMES.values() for scenario in scenarios]
# The worst first. Each is known by the kind of a cause, or by the field of a broken term.
HARMS = {
    "stale": ("freshness.", "not-invalidated", "memory-not-invalidated"),
    "stuck": ("no-reconnect", "sharing-not-resumed"),
    "queries": ("origin.queries",),
    "errors": ("requests.failed",),
    "slow": ("requests.max_ms", "requests.amplification"),
}


@dataclass
class Outcome:
    """What one run of one scenario showed."""

    result: str
    reason: str
    harms: list[str]
    queries: int | None = None
    own_count: int | None = None
    excess: int = 0

    @property
    def sign(self) -> str:
        if self.queries != self.own_count:
            return "≠"
        if self.result == "lost":
            return "◐" if self.harms == ["queries"] and self.excess <= SLIGHT_EXCESS else "✗"
        return {"survived": "✓", "not_applicable": "–", "inconclusive": "?"}[self.result]


Audit = dict[str, Outcome]


def own_count(loads: Path, folder: Path) -> int:
    """The loads that the service noted from just before a run's start until its end."""
    header, *records = map(json.loads, (folder / "history.jsonl").read_text().splitlines())
    end = next(record["mark"]["at"] for record in records if record.get("mark", {}).get("kind") == "finished")
    return sum(-100_000 <= int(at) - header["epoch_us"] < end for at in loads.read_text().split())


def harms(entry: dict[str, Any], broken: list[str]) -> list[str]:
    """A loss always has one, even if it broke no term."""
    if entry["result"] != "lost":
        return []
    if entry["scenario"] == "other-users":
        return ["wrong"]
    signs = broken + [cause["kind"] for cause in entry.get("causes", [])]
    return [harm for harm, starts in HARMS.items() if any(sign.startswith(starts) for sign in signs)] or ["other"]


def outcome(entry: dict[str, Any], loads: Path) -> Outcome:
    summary = entry["summary"]
    broken = [term["term"] for term in summary["terms"] if term["proven"] and not term["held"]] if summary else []
    if not summary or (queries := summary["origin"]["queries"]) is None:
        return Outcome(entry["result"], entry["reason"], harms(entry, broken))
    excess = max((queries - int(term.split("=")[-1]) for term in broken if term.startswith("origin.queries")), default=0)
    own = own_count(loads, Path(entry["folder"]))
    return Outcome(entry["result"], entry["reason"], harms(entry, broken), queries, own, excess)


def audit(name: str, folder: Path, *flags: str, **variables: str) -> Audit:
    """Audits the service in examples/NAME into `folder`, over whatever a stopped attempt left there."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    # Instances are killed, so they cannot remove their own files. nginx's workers must be able to reach them.
    with tempfile.TemporaryDirectory() as scratch, open(folder / "progress.txt", "w") as progress:
        os.chmod(scratch, 0o755)
        environment = ENVIRONMENT | {"LOADS": str(folder / "loads"), "TMPDIR": scratch, **variables}
        command = [str(STAMPEDE), "audit", *flags, "--json", "--out", str(folder / "audit")]
        ended = subprocess.run(
            command, cwd=EXAMPLES / name, env=environment, stdout=subprocess.PIPE, stderr=progress, text=True, check=False
        )
    if not ended.stdout:
        raise RuntimeError(f"the audit of {name} did not end:\n{(folder / 'progress.txt').read_text()[-2000:]}")
    return {entry["scenario"]: outcome(entry, folder / "loads") for entry in json.loads(ended.stdout)["results"]}


def recipe(library: Library, version: str) -> str:
    """It changes when the library or its service does, and then the saved audits are made again."""
    files = [*EXAMPLES.glob("*.sql"), *EXAMPLES.glob("*.py"), *(EXAMPLES / library.name).rglob("*.*")]
    digest = hashlib.sha256(version.encode())
    for file in sorted(file for file in files if file.is_file() and file.suffix != ".pyc"):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def saved_or_new(library: Library, version: str, settings: str, folder: Path) -> Audit:
    saved, wanted = folder / "outcomes.json", recipe(library, version)
    kept = json.loads(saved.read_text()) if saved.exists() else {}
    if kept.get("recipe") == wanted and set(kept["outcomes"]) == set(SCENARIOS):
        return {scenario: Outcome(**fields) for scenario, fields in kept["outcomes"].items()}
    began = time.monotonic()
    outcomes = audit(library.name, folder, SETTINGS=settings)
    whole = {"recipe": wanted, "outcomes": {scenario: asdict(each) for scenario, each in outcomes.items()}}
    # Renamed into place, so that a stop leaves all of it or none.
    (folder / "outcomes.new").write_text(json.dumps(whole, indent=2))
    (folder / "outcomes.new").rename(saved)
    signs = " ".join(each.sign for each in outcomes.values())
    print(f"{library.name:13} {folder.name:9} {signs}  {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)
    return outcomes
