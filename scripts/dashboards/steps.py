"""The steps that Grafana may choose for a chart. It works them out in the browser, and again in its server."""

import re
from pathlib import Path

from build import Json

DATA_SOURCE = Path(__file__).resolve().parents[2] / "grafana/provisioning/datasources/prometheus.yml"
# In milliseconds: a time for each pixel of up to the first becomes the second. Longer steps are whole seconds too.
ROUNDING = [(10, 1), (15, 10), (35, 20), (75, 50), (150, 100), (350, 200), (750, 500), (1500, 1000), (3500, 2000)]
# A chart of the last six hours has a step like this, and a whole run may lie inside it.
LONG = 30_000


def milliseconds(interval: str) -> int:
    return int(interval.removesuffix("ms")) if interval.endswith("ms") else 1000 * int(interval.removesuffix("s"))


def rounded(each_pixel: int) -> int:
    return next(step for limit, step in ROUNDING if each_pixel <= limit)


def step(each_pixel: int, least: int) -> int:
    """The server rounds after it has applied the least interval, so a step can be below that."""
    in_browser = max(rounded(each_pixel), least)
    return in_browser if each_pixel < in_browser else rounded(each_pixel)


def steps(panel_or_mark: Json) -> list[int]:
    """For every width and range of time, finest first."""
    own = panel_or_mark.get("interval") or panel_or_mark.get("step")
    least = milliseconds(own or re.findall(r"timeInterval: (\w+)", DATA_SOURCE.read_text())[0])
    return sorted({step(each_pixel, least) for each_pixel in range(1, ROUNDING[-1][0])} | {LONG})
