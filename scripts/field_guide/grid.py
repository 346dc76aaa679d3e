"""The grid, made from audits or read back from the guide, and written as Markdown."""

import re
from collections import Counter
from dataclasses import dataclass

from audits import SCENARIOS, THEMES, Audit, Outcome
from libraries import LIBRARIES, Library

NAME = re.compile(r"\]\(#([\w-]+)\)")


@dataclass
class Row:
    version: str
    runs: int
    cells: dict[str, str]
    """By scenario. One that was not run has none."""

    def signs(self, scenario: str) -> str:
        return self.cells.get(scenario, "").partition("\N{NO-BREAK SPACE}")[0]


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
    return f"{sign}\N{NO-BREAK SPACE}{queries if harm == 'queries' else harm}"


def measured(version: str, audits: list[Audit]) -> Row:
    return Row(version, len(audits), {scenario: cell([audit[scenario] for audit in audits]) for scenario in audits[0]})


def in_order(grid: Grid) -> Grid:
    keys = [(library, settings) for library in LIBRARIES.values() for settings in library.settings]
    return {key: grid[key] for key in keys if key in grid}


def link(library: Library) -> str:
    return f"[{library.title}](#{library.name})"


def runs_line(grid: Grid) -> str:
    """The usual number of runs, and then the libraries that had another."""
    runs = {library: row.runs for (library, _), row in grid.items()}
    (usual, _), *others = Counter(runs.values()).most_common()
    line = f"Each cell had {usual} run{'s' * (usual > 1)}"
    for count, _ in others:
        line += f"; those of {', '.join(link(it) for it in runs if runs[it] == count)} had {count}"
    return line + ".\n"


def table(grid: Grid, theme: str) -> str:
    lines = [["Library", "Settings", *THEMES[theme]], ["---"] * (2 + len(THEMES[theme]))]
    for (library, settings), row in grid.items():
        name = f"{link(library)} {row.version}" if settings == "first" else ""
        lines.append([name, settings, *(row.cells.get(scenario, "") for scenario in THEMES[theme])])
    return f"### {theme}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def markdown(grid: Grid) -> str:
    grid = in_order(grid)
    return "\n".join([runs_line(grid), *(table(grid, theme) for theme in THEMES), ""])


def parse(text: str) -> Grid:
    """What `markdown` wrote."""
    usual, *others = text.partition("\n")[0].split(";")
    runs = dict.fromkeys(LIBRARIES, int(usual.split()[3]))
    runs |= {name: int(part.split()[-1].rstrip(".")) for part in others for name in NAME.findall(part)}
    grid: Grid = {}
    scenarios: list[str] = []
    name = version = ""
    for line in re.findall(r"^\|(?! ---)(.*)\|$", text, re.MULTILINE):
        first, settings, *cells = (part.strip() for part in line.split("|"))
        if first == "Library":
            scenarios = cells
            continue
        if first:
            name, version = NAME.findall(first)[0], first.split()[-1]
        if name in LIBRARIES:
            row = grid.setdefault((LIBRARIES[name], settings), Row(version, runs[name], {}))
            row.cells |= {it: words for it, words in zip(scenarios, cells, strict=True) if words and it in SCENARIOS}
    return grid
