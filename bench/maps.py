"""Times the audit on the Django example and on real applications, and prints a Markdown table. A missed target is a result."""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from programs import BENCH, STAMPEDE, Spoiled, run
from table import cell

PAGES = 50
SEED = f"""
from cms.api import add_plugin, create_page
for number in range({PAGES}):
    page = create_page(f"Story {{number}}", "page.html", "en")
    for placeholder in page.get_admin_content("en").rescan_placeholders().values():
        add_plugin(placeholder, "TextPlugin", "en", body=f"<p>Story {{number}}.</p>")
"""


def audit(application: str, *flags: object) -> tuple[Any, float]:
    """Its results, and its whole time: the servers' start and the instances' are in that too."""
    os.chdir(BENCH.parent / "examples" / application)
    run("./install.sh")
    with tempfile.TemporaryDirectory() as out:
        began = time.monotonic()
        said = run(STAMPEDE, "audit", "--json", "--out", out, *flags, statuses=(0, 1)).output
        return json.loads(said), time.monotonic() - began


def many_pages() -> float:
    with tempfile.TemporaryDirectory() as folder:
        seed = Path(folder, "seed.py")
        seed.write_text(SEED)
        setup = f".build/venv/bin/python -m django shell --settings settings <{seed}"
        paths = [f"--path=/story-{number}/" for number in range(PAGES)]
        found, seconds = audit("django-cms", "--map", "--setup", setup, *paths)
    if (mapped := sum(bool(page["entries"]) for page in found["map"]["pages"])) != PAGES:
        raise Spoiled(f"{mapped} pages have entries")
    return seconds


def whole_audit() -> float:
    return audit("pretix")[1]


def django_example() -> float:
    guide = ("python3", BENCH.parent / "scripts/field_guide", "django")
    run(*guide, "--install")
    began = time.monotonic()
    said = run(*guide, "--show", statuses=(1,)).output
    if "Lost 10 of 14 scenarios" not in said:
        raise Spoiled(f"the audit ended otherwise than usual:\n{said}")
    return time.monotonic() - began


ROWS = {
    "django": ("The default audit of the Django example", django_example, 150),
    "pages": (f"A map of {PAGES} pages of django CMS", many_pages, 60),
    "pretix": ("A whole audit of pretix's page", whole_audit, 300),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=ROWS, action="append", help="a row to measure (default: all)")
    arguments = parser.parse_args()
    rounds = arguments.rounds
    print("| Work | Time | Target | Met |\n|---|--:|--:|---|")
    for work, trial, target in (ROWS[name] for name in arguments.only or ROWS):
        times = [trial() for _ in range(rounds)]
        print(f"| {work} | {cell(times, 's', rounds)} | {target} s | {'yes' if max(times) < target else '**no**'} |")


if __name__ == "__main__":
    main()
