"""What each panel must show for a run, from its summary. A line that is not named here fails the check."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from build import Json
from queries import Page

BUCKETS = [0, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, math.inf]


@dataclass
class Run:
    label: str
    summary: Json
    header: Json
    start: float
    trigger: float
    faults: list[float]

    @classmethod
    def read(cls, folder: Path, label: str) -> Self:
        header, *records = map(json.loads, (folder / "history.jsonl").read_text().splitlines())
        marks = {record["mark"]["kind"]: record["mark"]["at"] for record in records if "mark" in record}
        summary = json.loads((folder / "summary.json").read_text())
        faults = [record["fault"]["at"] / 1e6 for record in records if "fault" in record]
        return cls(label, summary, header, header["epoch_us"] / 1e6, marks["trigger"] / 1e6, faults)

    def __getitem__(self, path: str) -> float:
        group, name = path.split(".")
        return float(self.summary[group][name])

    def figure(self, title: str) -> float:
        return {
            "Origin queries": self["origin.queries"],
            "Most at once": self["origin.peak_concurrent"],
            "Most waiting": self["pool.peak_waiting"],
            "Failed requests": self["requests.failed"],
            "Slowest answer": self["requests.max_ms"] / 1000,
            "Redis commands in all": self["redis.commands"],
        }[title]

    def peaks(self) -> dict[tuple[str, str], float]:
        return {
            ("Origin queries running", "running"): self["origin.peak_concurrent"],
            ("Pool in use", "in use"): self["pool.peak_in_use"],
            ("Pool in use", "size"): self["pool.size"],
            ("Waiting for the pool", "waiting"): self["pool.peak_waiting"],
            ("Waiting for the pool", "size"): self["pool.size"],
            ("Postgres CPU", "CPU"): self["origin.cpu_peak"],
            ("Postgres connections", "open"): self["origin.peak_connections"],
            ("Postgres connections", "limit"): self.header["max_connections"],
            ("Latency of reads", "slowest"): max(self["herd.max_ms"], self["steady.max_ms"]) / 1000,
            ("Slowest bystander", "slowest"): self["bystander.max_ms"] / 1000,
        }

    def totals(self) -> dict[tuple[str, str], float]:
        reads = self["herd.scheduled"] + self["steady.scheduled"]
        hits = round(reads * self["cache.hit_rate"])
        streams = ("herd", "steady", "bystander", "write")
        return {("Offered load", name): self[f"{name}.scheduled"] + self[f"{name}.retries"] for name in streams} | {
            ("Hits, stale hits and misses", "hits"): hits - self["cache.stale_hits"],
            ("Hits, stale hits and misses", "stale hits"): self["cache.stale_hits"],
            ("Hits, stale hits and misses", "misses"): reads - hits,
            ("Postgres connections", "refused each second"): self["origin.refused"],
            ("Errors by cause", "{{cause}}"): self["requests.failed"],
            ("Bystanders", "ended"): self["bystander.scheduled"],
            ("Bystanders", "failed"): self["bystander.failed"],
            ("Redis commands", "commands"): self["redis.commands"],
        }


@dataclass
class Trial(Run):
    """A run of `stampede limit`, with its entry in limit.json."""

    entry: Json = field(default_factory=dict)

    def count(self, reads: str) -> int:
        return sum(second[reads] for second in self.entry["seconds"])

    def peaks(self) -> dict[tuple[str, str], float]:
        return {("Good answers", "due"): self.entry["rate"]}

    def totals(self) -> dict[tuple[str, str], float]:
        return {
            ("Good answers", "good"): self.count("good"),
            ("Good answers", "due"): self.count("due"),
            ("Origin queries a second", "queries"): self["origin.queries"],
            ("Errors by cause", "{{cause}}"): self["requests.failed"],
        }


def disagreement(page: Page, title: str, target: Json, run: Run) -> str | None:
    line = (title, target["legendFormat"].removeprefix("{{strategy}}: "))
    found = max(page.numbers(target))
    if line in run.totals():
        # The area under a rate is roughly its total. Each rise falls in four or five windows, where five would
        # be whole, and Prometheus adds a ninth to a window unless the counter starts in it.
        area = page.step_ms / 1000 * sum(page.numbers(target))
        expected = run.totals()[line]
        if not 0.79 * expected <= area <= 1.12 * expected:
            return f"adds up to {area}, expected {expected}"
        if line not in run.peaks():
            return None
    if line[1] in ("p50", "p99"):
        # No second's percentile passes the slowest read's bucket, and the worst reaches the whole run's.
        whole = min(run[f"{stream}.{line[1]}_ms"] for stream in ("herd", "steady")) / 1000
        low = max(bound for bound in BUCKETS if bound < whole)
        high = min(bound for bound in BUCKETS if bound >= run.peaks()[title, "slowest"])
        return None if low <= found <= high else f"peaks at {found}, expected {low} to {high}"
    if line[1] == "highest line of the other run":
        panel = next(panel for panel in page.dashboard["panels"] if target in panel["targets"])
        twins = (each for each in page.dashboard["panels"] if each["title"].startswith(f"{title}:"))
        twin = next(each for each in twins if each is not panel)
        expected = max(max(page.numbers(each)) for each in twin["targets"][:-1])
    else:
        expected = run.figure(title) if target["instant"] else run.peaks()[line]
    return None if math.isclose(found, expected) else f"peaks at {found}, expected {expected}"
