"""The grid, made from audits or read back from its JSON, and written as JSON, text or the guide's table."""

import json
from collections import Counter
from dataclasses import asdict, dataclass

from audits import SCENARIOS, Audit, Outcome
from libraries import LIBRARIES, Library


@dataclass
class Row:
    version: str
    runs: int
    cells: dict[str, str]
    """By scenario. One that was not run has none."""

    def signs(self, scenario: str) -> str:
        return self.cells.get(scenario, "").partition(" ")[0]

    def cost(self, scenario: str) -> str:
        """What a loss cost: a count of queries, or one of `HARMS`, `wrong` or `other`."""
        return self.cells.get(scenario, "").partition(" ")[2]


Grid = dict[tuple[Library, str], Row]
"""By library and settings."""


def cell(runs: list[Outcome]) -> str:
    """One sign for each run, or, if they agree, one sign and what a loss cost."""
    if len({run.sign for run in runs}) > 1:
        return "".join(run.sign for run in runs)
    if (sign := runs[0].sign) not in "✗◐":
        return sign
    # The worst harm that every run showed, or else the first run's.
    harm = next((harm for harm in runs[0].harms if all(harm in run.harms for run in runs)), runs[0].harms[0])
    counts = sorted({run.queries or 0 for run in runs})
    queries = f"{counts[0]}–{counts[-1]}" if len(counts) > 1 else str(counts[0])
    return f"{sign} {queries if harm == 'queries' else harm}"


def measured(version: str, audits: list[Audit]) -> Row:
    return Row(version, len(audits), {scenario: cell([audit[scenario] for audit in audits]) for scenario in audits[0]})


def in_order(grid: Grid) -> Grid:
    keys = [(library, settings) for library in LIBRARIES.values() for settings in library.settings]
    return {key: grid[key] for key in keys if key in grid}


def score(row: Row | None) -> str:
    """How many scenarios every run survived, of those that apply."""
    if not row:
        return ""
    applied = [signs for scenario in SCENARIOS if (signs := row.signs(scenario)) not in ("", "–")]
    return f"{applied.count('✓')} of {len(applied)}"


def runs_line(grid: Grid) -> str:
    """The usual number of runs, and then the libraries that had another."""
    runs = {library: row.runs for (library, _), row in grid.items()}
    (usual, _), *others = Counter(runs.values()).most_common()
    line = f"Each cell had {usual} run{'s' * (usual > 1)}"
    for count, _ in others:
        line += f"; those of {', '.join(it.title for it in runs if runs[it] == count)} had {count}"
    return line + ".\n"


def markdown(grid: Grid) -> str:
    """One line for each library. The cells themselves are in the pictures."""
    lines = ["| Library | Survived, as `first` | As `safest` |", "|---|--:|--:|"]
    for library, row in {library: row for (library, _), row in in_order(grid).items()}.items():
        link = f"[{library.title}](../examples/{library.name}/{library.source})"
        first, safest = (score(grid.get((library, settings))) for settings in ("first", "safest"))
        lines.append(f"| {link} {row.version} | {first} | {safest} |")
    return "\n".join([*lines, "", runs_line(grid)])


def text(grid: Grid) -> str:
    """Every cell, for a terminal."""
    return "".join(
        f"{library.title} {row.version}, {settings}\n" + "".join(f"  {it:19} {row.cells[it]}\n" for it in row.cells)
        for (library, settings), row in in_order(grid).items()
    )


def to_json(grid: Grid) -> str:
    rows = [{"library": it.name, "settings": settings, **asdict(row)} for (it, settings), row in in_order(grid).items()]
    return json.dumps(rows, indent=2, ensure_ascii=False) + "\n"


def from_json(saved: str) -> Grid:
    """Leaves out libraries and scenarios that are no longer audited."""
    return {
        (LIBRARIES[row["library"]], row["settings"]): Row(
            row["version"], row["runs"], {it: words for it, words in row["cells"].items() if it in SCENARIOS}
        )
        for row in json.loads(saved)
        if row["library"] in LIBRARIES
    }
