"""The audits as a Markdown table and as a picture."""

from dataclasses import dataclass
from html import escape

from audits import Audit, Outcome
from libraries import LIBRARIES, Library

COLOURS = {"✓": "#1a7f37", "◐": "#b57a00", "✗": "#cf222e", "–": "#afb8c1"}
UNSETTLED = "#8250df"


@dataclass
class Row:
    library: Library
    version: str
    settings: str
    audits: list[Audit]

    def runs(self, scenario: str) -> list[Outcome]:
        return [audit[scenario] for audit in self.audits]

    def signs(self, scenario: str) -> str:
        """One sign if the runs agree, and else one for each."""
        signs = [run.sign for run in self.runs(scenario)]
        return signs[0] if len(set(signs)) == 1 else "".join(signs)

    def cell(self, scenario: str) -> str:
        runs, signs = self.runs(scenario), self.signs(scenario)
        if signs not in ("✗", "◐"):
            return signs
        # The worst harm that every run showed, or else the first run's.
        harm = next((harm for harm in runs[0].harms if all(harm in run.harms for run in runs)), runs[0].harms[0])
        counts = sorted({run.queries or 0 for run in runs})
        queries = f"{counts[0]}–{counts[-1]}" if len(counts) > 1 else str(counts[0])
        return f"{signs}\N{NO-BREAK SPACE}{queries if harm == 'queries' else harm}"


def table(rows: list[Row]) -> str:
    scenarios = list(rows[0].audits[0])
    lines = [["Library", "Settings", *scenarios], ["---"] * (2 + len(scenarios))]
    for row in rows:
        name = f"[{row.library.title}](#{row.library.name}) {row.version}"
        lines.append([name if row.settings == "first" else "", row.settings, *map(row.cell, scenarios)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def by_library(text: str) -> dict[str, list[str]]:
    """The lines of a table that `table` wrote, under each library's name. Its heading is under no name."""
    lines: dict[str, list[str]] = {}
    name = ""
    for line in text.splitlines(keepends=True):
        name = line.partition("(#")[2].partition(")")[0] or name
        lines.setdefault(name, []).append(line)
    return lines


def updated(old: str, new: str) -> str:
    """The old table, with the rows of the libraries that the new one has."""
    lines = by_library(old) | by_library(new)
    return "".join(line for name in ["", *LIBRARIES] for line in lines.get(name, []))


def published(text: str) -> dict[tuple[str, str], dict[str, str]]:
    """The signs of a table, by library and settings, and then by scenario."""
    rows = {name: [line.split("|")[2:-1] for line in lines] for name, lines in by_library(text).items()}
    _, *scenarios = rows.pop("")[0]
    return {
        (name, settings.strip()): {it.strip(): cell.split()[0] for it, cell in zip(scenarios, cells, strict=True)}
        for name, lines in rows.items()
        for settings, *cells in lines
    }


def picture(table: str) -> str:
    """Each library with its safest settings."""
    rows = {LIBRARIES[name]: signs for (name, _), signs in published(table).items()}
    scenarios, left, top, across, down = list(next(iter(rows.values()))), 250, 46, 58, 22
    width, height = left + across * len(scenarios) + 10, top + down * len(rows) + 34

    def text(x: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'

    def tile(x: float, y: float, wide: int, signs: str) -> str:
        box = f'<rect x="{x}" y="{y}" width="{wide}" height="19" rx="3" fill="{COLOURS.get(signs, UNSETTLED)}"/>'
        return box + text(x + wide / 2, y + 14, signs, 'fill="#fff" text-anchor="middle"')

    parts = [f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>']
    parts.append(text(10, 36, "With its safest settings", 'font-weight="bold"'))
    for column, scenario in enumerate(scenarios):
        for line, word in enumerate(reversed(scenario.split("-"))):
            parts.append(text(left + across * column + 27, 36 - 14 * line, word, 'text-anchor="middle"'))
    for place, (library, signs) in enumerate(rows.items()):
        y = top + down * place
        parts += [text(10, y + 14, library.language, 'fill="#656d76"'), text(80, y + 14, library.title)]
        parts += [tile(left + across * column, y, across - 3, signs[it]) for column, it in enumerate(scenarios)]
    key = {"✓": "survived", "◐": "1 or 2 extra queries", "✗": "lost", "–": "does not apply", "": "runs disagree"}
    x = 80
    for sign, words in key.items():
        parts += [tile(x, height - 26, 22, sign), text(x + 28, height - 12, words)]
        x += 56 + 7 * len(words)
    font = 'font-family="system-ui, sans-serif" font-size="12" fill="#1f2328"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {font}>'
    return "\n".join([opening, *parts, "</svg>\n"])
