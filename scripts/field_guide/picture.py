"""The grid as two SVGs: each library with its safest settings, and every row with what each loss cost."""

from html import escape

from audits import THEMES
from grid import Grid, in_order
from libraries import Library

COLOURS = {"✓": "#1a7f37", "◐": "#b57a00", "✗": "#cf222e", "–": "#afb8c1", "": "#fff"}
UNSETTLED = "#8250df"
KEY = {"✓": "survived", "◐": "1 or 2 extra queries", "✗": "lost", "–": "does not apply", " ": "runs disagree"}
# In pixels. The whole fits the 830 that GitHub gives a README.
LEFT, TOP, ACROSS, DOWN, GAP = 190, 76, 41, 22, 9


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(words)}</text>'


def tile(x: float, y: float, wide: int, signs: str, cost: str = "") -> str:
    box = f'<rect x="{x}" y="{y}" width="{wide}" height="19" rx="3" fill="{COLOURS.get(signs, UNSETTLED)}"/>'
    if cost:
        # A word or a range leaves no room for the sign.
        words = f"{signs} {cost}" if cost.isdigit() else cost
        return box + text(x + wide / 2, y + 13, words, 'fill="#fff" font-size="10" text-anchor="middle"')
    return box + text(x + wide / 2, y + 14, signs, 'fill="#fff" text-anchor="middle"')


def headings() -> tuple[list[str], dict[str, int]]:
    """Also returns where each scenario's column begins."""
    parts, columns, x = [], {}, LEFT
    for theme, scenarios in THEMES.items():
        wide = ACROSS * len(scenarios) - 3
        parts.append(text(x + wide / 2, 20, theme, 'font-weight="bold" text-anchor="middle"'))
        parts.append(f'<path d="M{x} 27.5h{wide}" stroke="#afb8c1"/>')
        for scenario in scenarios:
            columns[scenario] = x
            for line, word in enumerate(reversed(scenario.split("-"))):
                parts.append(text(x + (ACROSS - 3) / 2, TOP - 7 - 12 * line, word, 'font-size="10" text-anchor="middle"'))
            x += ACROSS
        x += GAP
    return parts, columns


def framed(parts: list[str], columns: dict[str, int], rows: int) -> str:
    """Adds the key under the rows, and the background."""
    width, height = max(columns.values()) + ACROSS + 7, TOP + DOWN * rows + 34
    key, x = [], 78
    for sign, words in KEY.items():
        key += [tile(x, height - 26, 22, sign), text(x + 28, height - 12, words)]
        x += 56 + 7 * len(words)
    font = 'font-family="system-ui, sans-serif" font-size="12" fill="#1f2328"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {font}>'
    background = f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>'
    return "\n".join([opening, background, *parts, *key, "</svg>\n"])


def short_title(library: Library) -> str:
    return library.title.split(" on ")[0]


def safest(grid: Grid) -> str:
    # A library's last row is its safest.
    rows = {library: row for (library, _), row in in_order(grid).items()}
    parts, columns = headings()
    parts.append(text(10, TOP - 7, "With its safest settings", 'font-weight="bold"'))
    for place, (library, row) in enumerate(rows.items()):
        y = TOP + DOWN * place
        parts += [text(10, y + 14, library.language, 'fill="#656d76"'), text(78, y + 14, short_title(library))]
        parts += [tile(x, y, ACROSS - 3, row.signs(scenario)) for scenario, x in columns.items()]
    return framed(parts, columns, len(rows))


def full(grid: Grid) -> str:
    rows = in_order(grid)
    parts, columns = headings()
    for place, ((library, settings), row) in enumerate(rows.items()):
        y = TOP + DOWN * place
        if settings == "first":
            parts.append(text(10, y + 14, short_title(library)))
        parts.append(text(LEFT - 8, y + 14, settings, 'fill="#656d76" text-anchor="end"'))
        parts += [tile(x, y, ACROSS - 3, row.signs(scenario), row.cost(scenario)) for scenario, x in columns.items()]
    return framed(parts, columns, len(rows))
