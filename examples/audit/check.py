"""Audits each example service, checks the results, holds every count to the service's own, and times it.

    python3 examples/audit/check.py [--repeat N] [NAME...]

STAMPEDE names the binary. The Python packages go into .tools/.
"""

import argparse
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
STAMPEDE = Path(os.environ.get("STAMPEDE", ROOT / "target/release/stampede")).resolve()
PACKAGES = ROOT / ".tools/audit"
SCHEMA = ["--schema", "../schema.sql", "--path", "/top"]
EVERYTHING = ["--write", "POST /price?to={version}", "--fresh-for", "4s", "--env", "TTL=4"]
DJANGO = ["--start", "gunicorn shop.wsgi -b 127.0.0.1:$PORT", "--setup", "./manage.py migrate", "--path", "/top"]


@dataclass
class Example:
    folder: str
    flags: list[str]
    survives: list[str] = field(default_factory=list)
    not_applicable: list[str] = field(default_factory=list)

    def expected(self, scenario: str) -> str:
        if scenario in self.not_applicable:
            return "not_applicable"
        return "survived" if scenario in self.survives else "lost"


EXAMPLES = {
    "django": Example(
        "django_cache", DJANGO, not_applicable=["expiry", "holder-pauses", "short-lease", "origin-down", "write-race"]
    ),
    "django-members": Example(
        "django_cache", ["cold-start", "write-race", "--settings", "members.toml", "--env", "SESSIONS=cache"]
    ),
    "fastapi": Example(
        "fastapi_cashews",
        ["--start", "uvicorn app:app --port $PORT", *SCHEMA, *EVERYTHING],
        survives=["cold-start", "expiry", "redis-restart", "retry-storm"],
    ),
    "rails": Example(
        "rails_cache",
        ["--start", "puma -b tcp://127.0.0.1:$PORT", *SCHEMA, *EVERYTHING],
        not_applicable=["short-lease"],
    ),
}


def own_count(loads: Path, folder: Path) -> int:
    """The loads that the service noted from just before a run's start until its end."""
    header, *records = map(json.loads, (folder / "history.jsonl").read_text().splitlines())
    end = next(record["mark"]["at"] for record in records if record.get("mark", {}).get("kind") == "finished")
    return sum(-100_000 <= int(at) - header["epoch_us"] < end for at in loads.read_text().split())


def audit(name: str, example: Example, scratch: Path) -> tuple[bool, float]:
    """Whether the results and counts were right, and how many seconds the audit took."""
    environment = os.environ | {
        "PATH": f"{PACKAGES / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "LOADS": str(scratch / "loads"),
        "DJANGO_SUPERUSER_PASSWORD": secrets.token_urlsafe(),
    }
    command = [str(STAMPEDE), "audit", *example.flags, "--json", "--out", str(scratch / "out")]
    began = time.monotonic()
    ended = subprocess.run(command, cwd=HERE / example.folder, env=environment, capture_output=True, text=True, check=False)
    took = time.monotonic() - began
    print(f"{name}: exit status {ended.returncode} after {took:.0f} s")
    results: list[dict[str, Any]] = json.loads(ended.stdout or "{}").get("results", [])
    sound = ended.returncode == 1
    for entry in results:
        counted = entry["summary"] and entry["summary"]["origin"]["queries"]
        own = entry["folder"] and own_count(scratch / "loads", Path(entry["folder"]))
        fits = entry["result"] == example.expected(entry["scenario"]) and counted == own
        counts = f" [counted {counted}, its own count {own}]" if entry["folder"] else ""
        print(f"  {'ok   ' if fits else 'WRONG'} {entry['scenario']}: {entry['result']}: {entry['reason']}{counts}", flush=True)
        sound &= fits
    if not sound:
        print(ended.stderr, file=sys.stderr)
    return sound, took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(EXAMPLES))
    parser.add_argument("--repeat", type=int, default=1)
    arguments = parser.parse_args()
    names = arguments.names or list(EXAMPLES)
    if unknown := set(names) - set(EXAMPLES):
        parser.error(f"there is no example named {min(unknown)}")
    if arguments.repeat < 1:
        parser.error("--repeat must be at least 1")
    if "rails" in names and not shutil.which("puma"):
        parser.error("install puma, ruby-activesupport, ruby-redis and ruby-pg")
    if not PACKAGES.exists():
        subprocess.run([sys.executable, "-m", "venv", PACKAGES], check=True)
    install = ["install", "--quiet", "--disable-pip-version-check", "--requirement", str(HERE / "requirements.txt")]
    subprocess.run([PACKAGES / "bin/pip", *install], check=True)
    runs: dict[str, list[tuple[bool, float]]] = {name: [] for name in names}
    for name in names * arguments.repeat:
        with tempfile.TemporaryDirectory() as scratch:
            runs[name].append(audit(name, EXAMPLES[name], Path(scratch)))
    for name, each in runs.items():
        right, seconds = zip(*each, strict=True)
        times = f"{median(seconds):.0f} s ({min(seconds):.0f}–{max(seconds):.0f})"
        print(f"{name}: {sum(right)} of {len(each)} audits as expected, in {times}")
    sys.exit(not all(right for each in runs.values() for right, _ in each))


if __name__ == "__main__":
    main()
