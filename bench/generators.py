"""The load generators, each timed by the sink's stamps and not by its own account."""

import json
import math
import resource
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from programs import BASELINES, BENCH, STAMPEDE, Ended, Figures, Spoiled, epoch_us, fetch, records, run, server

USERS = 10_000
K6_LEAD_MS = 8000
K6_TLS_LEAD_MS = 20_000

LATE_MS = 10
SECONDS = 2
SETTLING = 0.25  # The share of a trial that is left out, while connections open.
CONNECTIONS = 50  # Both peers hold a higher rate with this many than with 500.
SLOWEST, FASTEST, HALVINGS = 2000, 512_000, 7


@dataclass
class Sink:
    address: str
    certificate: Path | None

    @property
    def url(self) -> str:
        return f"{'https' if self.certificate else 'http'}://{self.address}"

    def arrivals(self) -> dict[str, list[int]]:
        return dict(json.loads(fetch(f"{self.url}/arrivals", self.certificate)))


@contextmanager
def new_sink(has_tls: bool = False) -> Iterator[Sink]:
    with tempfile.TemporaryDirectory() as folder:
        identity = Path(folder, "identity.pem") if has_tls else None
        if identity:
            key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", identity]
            names = ["-subj", "/CN=sink", "-addext", "subjectAltName=IP:127.0.0.1"]
            leaf = ["-addext", "basicConstraints=critical,CA:FALSE"]
            run("openssl", "req", "-x509", *key, *names, *leaf, "-out", identity)
        with server(BASELINES, "sink", *filter(None, [identity])) as address:
            yield Sink(address, identity)


def p99_lateness_ms(planned: Sequence[float], arrived: Sequence[float]) -> float:
    """How far the nth arrival is behind the nth planned time."""
    lateness = sorted(actual - plan for plan, actual in zip(sorted(planned), sorted(arrived), strict=True))
    return lateness[math.ceil(0.99 * len(lateness)) - 1] / 1000


def holds(rate: int, arrived: Sequence[int]) -> bool:
    """oha does not tell when it began, so every schedule is taken to begin as late as its arrivals allow."""
    if len(arrived) < 0.99 * rate * SECONDS:
        return False
    settled = sorted(arrived)[int(SETTLING * len(arrived)) :]
    start = min(at - turn * 1e6 / rate for turn, at in enumerate(settled))
    return p99_lateness_ms([start + turn * 1e6 / rate for turn in range(len(settled))], settled) < LATE_MS


def k6(script: str, sink: Sink, **settings: int) -> Ended:
    variables = [f"--env={name}={value}" for name, value in {"SINK": sink.url, **settings}.items()]
    flags = ["--quiet", "--no-usage-report", "--address=", "--insecure-skip-tls-verify"]
    return run("k6", "run", *flags, *variables, BENCH / "k6" / script)


def attack(sink: Sink, folder: str, *flags: object) -> Ended:
    # Status 1 is a run with slow or failed requests, and 3 one that doubts its own timing. Both are measured here.
    common = ["--require", "requests.scheduled>0", "--timeout", "5s", "--out", folder]
    trust = ["--ca-cert", sink.certificate] if sink.certificate else []
    ended = run(STAMPEDE, "attack", f"{sink.url}/hit", *common, *trust, *flags, statuses=(0, 1, 3))
    if not Path(folder, "summary.json").exists():
        raise Spoiled("stampede attack made no run")
    return ended


def release(generator: str, sink: Sink, window_ms: int) -> tuple[Ended, list[float]]:
    """Sends a herd, and returns when each of its requests was planned."""
    if generator == "stampede":
        with tempfile.TemporaryDirectory() as folder:
            ended = attack(sink, folder, "--users", USERS, "--window", f"{window_ms}ms", "--warm-url", "/warm")
            zero = epoch_us(Path(folder))
            return ended, [zero + request["planned"] for _, request in records(Path(folder), "request")]
    if generator == "k6":
        lead_ms = K6_TLS_LEAD_MS if sink.certificate else K6_LEAD_MS
        ended = k6("herd.js", sink, USERS=USERS, WINDOW_MS=window_ms, LEAD_MS=lead_ms)
    else:
        ended = run(BASELINES, "sockets", sink.address, USERS, window_ms)
    return ended, [int(ended.output) + 1000 * window_ms * user / USERS for user in range(USERS)]


def herd(generator: str, window_ms: int = 500, has_tls: bool = False) -> Figures:
    with new_sink(has_tls) as sink:
        ended, planned = release(generator, sink, window_ms)
        arrivals = sink.arrivals()
    warm, hit = arrivals["warm"], arrivals["hit"]
    if (len(warm), len(hit)) != (USERS, USERS):
        raise Spoiled(f"of {USERS} users, {len(warm)} connected and {len(hit)} sent")
    if max(warm) > min(planned):
        raise Spoiled("users were still connecting when the herd was due")
    figures = {
        "lateness": p99_lateness_ms(planned, hit),
        "connecting": (max(warm) - ended.launched_us) / 1000,
        "span": (max(hit) - min(hit)) / 1000,
    }
    # A child's peak starts at its parent's, so one that is no higher says nothing.
    if ended.peak_mb > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6:
        figures["memory"] = ended.peak_mb
    return figures


def over_https(generator: str) -> Figures:
    return herd(generator, has_tls=True)


def instant(generator: str) -> Figures:
    return herd(generator, window_ms=0)


def connecting(users: str) -> Figures:
    with new_sink() as sink, tempfile.TemporaryDirectory() as folder:
        attack(sink, folder, "--users", users.replace(",", ""), "--warm-url", "/warm")
        if len(sink.arrivals()["warm"]) != int(users.replace(",", "")):
            raise Spoiled("not every user connected")
        return {"time": json.loads(Path(folder, "summary.json").read_text())["generator"]["connect_ms"]}


def steady(generator: str, rate: int) -> list[int]:
    with new_sink() as sink, tempfile.TemporaryDirectory() as folder:
        if generator == "stampede":
            attack(sink, folder, "--users", 0, "--rate", rate, "--duration", f"{SECONDS}s")
        elif generator == "k6":
            k6("rate.js", sink, RATE=rate, SECONDS=SECONDS, CONNECTIONS=CONNECTIONS)
        else:
            load = ["-q", rate, "-z", f"{SECONDS}s", "-c", CONNECTIONS, "--latency-correction"]
            run("oha", "--no-tui", *load, f"{sink.url}/hit")
        return sink.arrivals()["hit"]


def highest_rate(generator: str) -> Figures:
    low, high = SLOWEST, FASTEST
    for _ in range(HALVINGS):
        rate = round(math.sqrt(low * high))
        low, high = (rate, high) if holds(rate, steady(generator, rate)) else (low, rate)
    if low == SLOWEST:
        raise Spoiled("it held no rate that was tried: is the machine busy?")
    return {"rate": low}
