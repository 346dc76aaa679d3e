"""Turns the rounds' figures into the Markdown table."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from statistics import median

from programs import Figures
from rows import Row, Trial

Results = Mapping[tuple[Trial, str], Sequence[Figures]]
COMPARISONS = {"≤": operator.le, "<": operator.lt, "≥": operator.ge}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def cell(values: Sequence[float], unit: str, rounds: int) -> str:
    if not values:
        return "not measured"
    middle = f"{number(median(values))}{'' if unit in ('', '/s') else ' '}{unit}"
    short = f", {len(values)} of {rounds} rounds" if len(values) < rounds else ""
    return f"{middle} ({number(min(values))}–{number(max(values))}{short})"


def judge(ours: Sequence[float], theirs: Sequence[float], target: str) -> tuple[str, str]:
    if not ours or not theirs or median(theirs) <= 0:
        return "", ""
    ratio = median(ours) / median(theirs)
    sign, bound = target.split()
    shown = f"1/{number(1 / ratio)}" if bound.startswith("1/") and 0 < ratio < 1 else number(ratio)
    return shown, "yes" if COMPARISONS[sign](ratio, Fraction(bound)) else "**no**"


def lines(rows: Sequence[Row], results: Results, rounds: int) -> Iterator[str]:
    yield "| Row | Work | Ours | Beside | Theirs | Ratio | Target | Met |"
    yield "|---|---|---|---|---|---|---|---|"
    for row in rows:
        values = {
            contender: [each[row.figure] for each in results.get((row.trial, contender), []) if row.figure in each]
            for contender in (row.ours, *row.targets)
        }
        opening = [f"`{row.name}`", row.work, cell(values[row.ours], row.unit, rounds)]
        for peer, target in row.targets.items():
            ratio, met = judge(values[row.ours], values[peer], target)
            yield f"| {' | '.join([*opening, peer, cell(values[peer], row.unit, rounds), ratio, target, met])} |"
            opening = ["", "", ""]
