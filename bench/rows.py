"""The table: what is measured, beside whom, and the ratio of ours to theirs that we aim for."""

from collections.abc import Callable
from dataclasses import dataclass

import audits
import caches
import generators
from programs import Figures

Trial = Callable[[str], Figures]


@dataclass(frozen=True)
class Row:
    name: str
    work: str
    trial: Trial
    figure: str
    unit: str
    ours: str
    targets: dict[str, str]


# fmt: off
ROWS = [
    Row("lateness", "10,000 users in 500 ms, p99 send lateness",
        generators.herd, "lateness", "ms", "stampede", {"k6": "≤ 1/20", "sockets": "≤ 2"}),
    Row("https", "The same over HTTPS",
        generators.over_https, "lateness", "ms", "stampede", {"k6": "≤ 1/20"}),
    Row("memory", "10,000 users in 500 ms, peak memory",
        generators.herd, "memory", "MB", "stampede", {"k6": "≤ 1/10"}),
    Row("connect", "10,000 users, launch until all are connected",
        generators.herd, "connecting", "ms", "stampede", {"k6": "≤ 1/2"}),
    Row("growth", "Connecting 18,000 users, beside a tenth as many",
        generators.connecting, "time", "ms", "18,000", {"1,800": "≤ 11"}),
    Row("instant", "10,000 users at one instant, first to last send",
        generators.instant, "span", "ms", "stampede", {"sockets": "≤ 1.5"}),
    Row("rate", "Highest rate held with p99 lateness under 10 ms",
        generators.highest_rate, "rate", "/s", "stampede", {"k6": "≥ 3", "oha": "≥ 1.1"}),
    Row("shield-hit", "`shield` hits over HTTP",
        caches.over_http, "rate", "/s", "shield", {"constant": "≥ 0.9"}),
    Row("redis-hit", "Redis hits over HTTP",
        caches.over_http, "rate", "/s", "redis", {"deadpool": "≥ 2"}),
    Row("memory-hit", "`shield` memory hit in process",
        caches.in_process, "time", "ns", "shield", {"moka": "≤ 1.2"}),
    Row("memory-mix", "The same on every core, 5,000 keys, 1% writes",
        caches.on_every_core, "time", "ns", "shield", {"moka": "≤ 1.2"}),
    Row("cold-commands", "Cold herd of 3,000 on 4 instances, Redis commands",
        caches.cold_herd, "commands", "", "shield", {"mutex": "≤ 1/100"}),
    Row("cold-release", "The same, query's end to last answer",
        caches.cold_herd, "release", "ms", "shield", {"mutex": "< 1", "singleflight": "≤ 1.2"}),
    Row("relay", "`pgbench -S`, 8 clients, through the audit's relay",
        audits.select_only, "rate", "/s", "relay", {"pgbouncer": "≥ 1"}),
    Row("redis-relay", "`GET` of 1 kB, 8 clients, through the audit's relay",
        audits.redis_gets, "rate", "/s", "relay", {"haproxy": "≥ 0.9"}),
]
# fmt: on


def programs(trial: Trial, contender: str) -> list[str]:
    """What a trial needs on the PATH."""
    if trial is caches.over_http:
        return ["wrk", "taskset", "redis-server"]
    if trial in (caches.in_process, caches.cold_herd):
        return ["redis-server"]
    if trial is audits.select_only:
        return ["pgbench", "pgbouncer"]
    if trial is audits.redis_gets:
        return ["redis-server", "redis-benchmark", "redis-cli", "haproxy"]
    return [contender] if contender in ("k6", "oha") else []
