"""Audits the services under examples/, and writes the grid. The same command goes on after a stop.

The rows of those libraries go into examples/field-guide.json, from which the table in docs/field-guide.md and its
two pictures are drawn.
It exits with 1 if a count differs from the service's own (≠), or a run is inconclusive (?).
"""

import argparse
import os
import random
import re
import secrets
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import grid
import picture
from audits import SCENARIOS, Audit, audit, saved_or_new
from install import ENVIRONMENT, STAMPEDE, install
from libraries import EXAMPLES, LIBRARIES, ROOT, Library

RUNS = 3
RESULTS = EXAMPLES / "field-guide.json"
GUIDE = ROOT / "docs/field-guide.md"
GRID = re.compile(r"(?<=<!-- grid -->\n).*(?=<!-- end of grid -->)", re.DOTALL)


@dataclass
class Audited:
    library: Library
    version: str
    settings: str
    audits: list[Audit]


def published() -> grid.Grid:
    return grid.from_json(RESULTS.read_text())


def publish(whole: grid.Grid) -> None:
    RESULTS.write_text(grid.to_json(whole))
    GUIDE.write_text(GRID.sub(lambda _: grid.markdown(whole), GUIDE.read_text()))
    GUIDE.with_name("field-guide.svg").write_text(picture.safest(whole))
    GUIDE.with_name("field-guide-full.svg").write_text(picture.full(whole))


def measure(libraries: list[Library], runs: int, jobs: int, folder: Path) -> list[Audited]:
    versions = {library: install(library) for library in libraries}
    rows = [Audited(it, versions[it], settings, []) for it in libraries for settings in it.settings]

    def make(row: Audited, run: int) -> None:
        place = folder / row.library.name / f"{row.settings}-{run}"
        row.audits.append(saved_or_new(row.library, row.version, row.settings, place))

    # Python is slow to start, so audits at once are better of different languages.
    mixed = random.Random(1).sample(rows, len(rows))
    pool = ThreadPoolExecutor(jobs)
    try:
        made = [pool.submit(make, row, run) for run in range(1, runs + 1) for row in mixed]
        errors = [str(error) for each in made if (error := each.exception())]
    finally:
        pool.shutdown(cancel_futures=True)
    if errors:
        sys.exit("\n".join([*errors, "The same command again makes only the audits that are missing."]))
    return rows


def troubles(rows: list[Audited]) -> list[str]:
    return [
        f"{row.library.name}, {row.settings}, {scenario}: {run.reason} [{run.queries} counted, {run.own_count} its own]"
        for row in rows
        for audited in row.audits
        for scenario, run in audited.items()
        if run.sign in "≠?"
    ]


def write(libraries: list[Library], runs: int, jobs: int) -> list[str]:
    folder = ROOT / "runs/field-guide"
    rows = measure(libraries, runs, jobs, folder)
    print(f"Each audit's report is in {folder.relative_to(ROOT)}/LIBRARY/SETTINGS-RUN/audit/report.html.\n")
    new = {(row.library, row.settings): grid.measured(row.version, row.audits) for row in rows}
    print(grid.text(new), end="")
    (folder / "grid.json").write_text(grid.to_json(new))
    if odd := {scenario for row in new.values() for scenario in set(row.cells) ^ set(SCENARIOS)}:
        return [*troubles(rows), f"The guide is unchanged: the audit and THEMES differ in {', '.join(sorted(odd))}."]
    publish(published() | new)
    return troubles(rows)


def differences(row: Audited, expected: grid.Row | None) -> list[str]:
    name = f"{row.library.name}, {row.settings}"
    if not expected or set(expected.cells) != set(row.audits[0]):
        return [f"{name}: the grid does not have the audit's scenarios. Run `make field-guide ONLY={row.library.name}`."]
    return [
        f"{name}, {scenario}: {run.sign} is not as published: {run.reason}"
        for scenario, run in row.audits[0].items()
        # ◐ is a loss too, and a slower machine can add a second harm to it.
        if run.sign.replace("◐", "✗") not in expected.signs(scenario).replace("◐", "✗")
    ]


def check(libraries: list[Library], jobs: int) -> list[str]:
    """One new run of each, which must agree with the published grid."""
    expected = published()
    with tempfile.TemporaryDirectory() as folder:
        rows = measure(libraries, 1, jobs, Path(folder))
        wrong = troubles(rows)
        for row in rows:
            wrong += differences(row, expected.get((row.library, row.settings)))
        if LIBRARIES["django"] in libraries:
            flags = ["cold-start", "write-race", "--settings", "members.toml", "--env", "SESSIONS=cache"]
            members = audit("django", Path(folder, "members"), *flags, DJANGO_SUPERUSER_PASSWORD=secrets.token_hex())
            wrong += [f"django behind its login: {run}" for run in members.values() if run.sign not in "✗◐"]
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(prog="field_guide", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(LIBRARIES)} (default: all)")
    parser.add_argument("--runs", type=int, default=RUNS, help=f"of each row (default: {RUNS})")
    parser.add_argument("--jobs", type=int, default=1, help="audits at once (default: 1)")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--check", action="store_true", help="make one run of each, and hold it to the published grid")
    mode.add_argument("--show", action="store_true", help="only run `stampede audit` in the first one's folder")
    mode.add_argument("--install", action="store_true", help="only install what they need")
    mode.add_argument("--draw", action="store_true", help="only draw the table and pictures from the saved results")
    arguments = parser.parse_args()
    names = " ".join(arguments.names).replace(",", " ").split() or list(LIBRARIES)
    if unknown := set(names) - set(LIBRARIES):
        parser.error(f"there is no example named {min(unknown)}: choose from {', '.join(LIBRARIES)}")
    if min(arguments.runs, arguments.jobs) < 1:
        parser.error("--runs and --jobs must be at least 1")
    libraries = [LIBRARIES[name] for name in dict.fromkeys(names)]
    if arguments.install:
        print("\n".join(f"{library.title} {install(library)}" for library in libraries))
    elif arguments.draw:
        publish(published())
    elif arguments.show:
        install(libraries[0])
        os.chdir(EXAMPLES / libraries[0].name)
        os.execve(STAMPEDE, ["stampede", "audit"], ENVIRONMENT)
    elif wrong := check(libraries, arguments.jobs) if arguments.check else write(libraries, arguments.runs, arguments.jobs):
        sys.exit("\n".join(wrong))


if __name__ == "__main__":
    try:
        main()
    except RuntimeError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
