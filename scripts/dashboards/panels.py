"""What the dashboards show. In a query, RUN stands for the label matcher that picks the runs."""

from dataclasses import dataclass

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, GREEN, ORANGE, RED, PINK, SKY, GREY = (
    "#0072B2", "#009E73", "#E69F00", "#D55E00", "#CC79A7", "#56B4E9", "#999999",
)  # fmt: skip

# The finest step of a chart. It is one of Grafana's round steps, or Grafana would round down to a finer one,
# and some windows of a subquery at this resolution would be empty.
STEP = "200ms"


@dataclass(frozen=True)
class Line:
    """One query of a chart. Each point is the peak of its step, so zooming out hides no spike, or else its mean."""

    name: str
    query: str
    colour: str | None = None
    is_limit: bool = False


@dataclass(frozen=True)
class Chart:
    title: str
    description: str
    unit: str
    lines: list[Line]


@dataclass(frozen=True)
class Figure:
    """One number for a whole run: the peak of each series of `metric`, joined by `join`."""

    title: str
    description: str
    metric: str
    join: str
    unit: str = "locale"


def level(metric: str, matchers: str = "") -> str:
    return f"max by (run, strategy) (max_over_time(stampede_{metric}{{RUN{matchers}}}[$__interval]SHIFT))"


def per_second(metric: str, matchers: str = "", by: str = "") -> str:
    # Not $__rate_interval: at these steps it can come to a fraction, such as 1.2s, which PromQL does not accept.
    return f"sum by (run, strategy{by}) (rate(stampede_{metric}{{RUN{matchers}}}[1s]))"


def peak(query: str) -> str:
    return f"max_over_time(({query})[$__interval:{STEP}]SHIFT)"


def mean(query: str) -> str:
    return f"avg_over_time(({query})[$__interval:{STEP}]SHIFT)"


def rate(metric: str, matchers: str = "", by: str = "") -> str:
    return peak(per_second(metric, matchers, by))


def quantile(share: float, matchers: str) -> str:
    buckets = per_second("request_duration_seconds_bucket", matchers, ", le")
    return peak(f"histogram_quantile({share}, {buckets})")


# Only the trials of `stampede limit` have this series.
DUE = "stampede_due_per_second"
# Over the same second as a rate, or each rise of load would look like a shortfall. A second has ten samples, and
# those that are missing before the start of load count as zero.
DUE_IN_LAST_SECOND = f"sum_over_time({DUE}{{RUN}}[1s]) / clamp_min(count_over_time({DUE}{{RUN}}[1s]), 10)"


def of_trials(query: str, by: str = "") -> str:
    """Leaves out other runs, and joins a strategy's trials into one line, so that the legend stays short."""
    return f"sum by (strategy{by}) ({query} and on (run) max_over_time({DUE}{{RUN}}[1s]))"


READERS = ', stream=~"herd|steady"'
BYSTANDERS = ', stream="bystander"'

LOAD = Chart(
    "Offered load",
    "Requests sent each second, retries included, whether or not earlier ones were answered.",
    "reqps",
    [
        Line(stream, rate("requests_sent_total", f', stream="{stream}"'), colour)
        for stream, colour in [("herd", ORANGE), ("steady", BLUE), ("bystander", GREY), ("write", PINK)]
    ],
)
READS = Chart(
    "Hits, stale hits and misses",
    "Reads by how they ended. A miss waited for a load, or failed.",
    "reqps",
    [
        Line("hits", rate("cache_reads_total", ', source=~"memory|redis"'), GREEN),
        Line("stale hits", rate("cache_reads_total", ', source=~"stale|unverified"'), SKY),
        Line("misses", rate("cache_reads_total", ', source=~"loaded|shared|none"'), RED),
    ],
)
ORIGIN = Chart(
    "Origin queries running",
    "Counted at Postgres. One for each key is all that a cache needs.",
    "short",
    [Line("running", level("origin_queries_running"), PINK)],
)
POOL = Chart(
    "Pool in use",
    "Connections taken in the busiest instance. At the dashed line, every other query must wait.",
    "short",
    [Line("in use", level("pool_in_use"), BLUE), Line("size", level("pool_size"), GREY, is_limit=True)],
)
WAITING = Chart(
    "Waiting for the pool",
    "Requests queued for a connection in the busiest instance, against the size of its pool.",
    "short",
    [Line("waiting", level("pool_waiting"), ORANGE), Line("size", level("pool_size"), GREY, is_limit=True)],
)
CPU = Chart(
    "Postgres CPU",
    "100% is one core kept busy.",
    "percentunit",
    [Line("CPU", level("postgres_cpu_cores"), RED)],
)
CONNECTIONS = Chart(
    "Postgres connections",
    "Past the dashed line, Postgres refuses new connections.",
    "short",
    [
        Line("open", level("postgres_connections"), BLUE),
        Line("limit", level("postgres_max_connections"), GREY, is_limit=True),
        Line("refused each second", rate("postgres_refused_connections_total"), RED),
    ],
)
LATENCY = Chart(
    "Latency of reads",
    "From a request's planned time, failures included, drawn when it ends. Percentiles are estimated "
    "from buckets. The slowest is exact.",
    "s",
    [
        Line("p50", quantile(0.5, READERS), GREEN),
        Line("p99", quantile(0.99, READERS), ORANGE),
        Line("slowest", level("request_slowest_seconds", READERS), RED),
    ],
)
ERRORS = Chart(
    "Errors by cause",
    "Failed requests each second, over all streams.",
    "reqps",
    [Line("{{cause}}", rate("request_failures_total", by=", cause"))],
)
BYSTANDER_ERRORS = Chart(
    "Bystanders",
    "Requests to a cheap, uncached route. They share nothing with the hot key but the pool.",
    "reqps",
    [
        Line("ended", rate("request_duration_seconds_count", BYSTANDERS), GREY),
        Line("failed", rate("request_failures_total", BYSTANDERS), RED),
    ],
)
BYSTANDER_LATENCY = Chart(
    "Slowest bystander",
    "These take a few milliseconds while the pool has a connection to spare.",
    "s",
    [Line("slowest", level("request_slowest_seconds", BYSTANDERS), RED)],
)
REDIS = Chart(
    "Redis commands",
    "What the strategy costs Redis. Waiters that poll a lock show here.",
    "ops",
    [Line("commands", rate("redis_commands_total"), SKY)],
)

# Cause, then effect: what arrives, what it does to the database, and what users see.
CHARTS = [
    LOAD, READS, ORIGIN,
    POOL, WAITING, CPU,
    LATENCY, ERRORS, CONNECTIONS,
    BYSTANDER_ERRORS, BYSTANDER_LATENCY, REDIS,
]  # fmt: skip
COMPARED = [ORIGIN, POOL, WAITING, LATENCY, ERRORS, BYSTANDER_ERRORS, LOAD, REDIS]

ANSWERS = Chart(
    "Good answers",
    "Reads answered well within the SLO, against those that were due. Where the lines part, the service is not "
    "keeping up. Each point is the mean of its step, because a peak would hide a collapse.",
    "reqps",
    [
        Line("good", mean(of_trials(per_second("good_answers_total"))), GREEN),
        Line("due", mean(of_trials(DUE_IN_LAST_SECOND)), GREY, is_limit=True),
    ],
)
TRIAL_QUERIES = Chart(
    "Origin queries a second",
    "Counted as they start. They fall back after a fault only if the cache fills again.",
    "ops",
    [Line("queries", peak(of_trials(per_second("origin_queries_total"))), PINK)],
)
TRIAL_ERRORS = Chart(
    ERRORS.title,
    "Failed requests each second, over all streams. An answer that is only late is no error.",
    ERRORS.unit,
    [Line("{{cause}}", peak(of_trials(per_second("request_failures_total", by=", cause"), ", cause")))],
)
TRIAL_CHARTS = [ANSWERS, TRIAL_QUERIES, TRIAL_ERRORS]

FIGURES = [
    Figure("Origin queries", "From the start of load.", "origin_queries_total", "sum"),
    Figure("Most at once", "Origin queries that ran together.", "origin_queries_running", "max"),
    Figure("Most waiting", "The longest queue for one instance's pool.", "pool_waiting", "max"),
    Figure("Failed requests", "Over all streams.", "request_failures_total", "sum"),
    Figure("Slowest answer", "Over all streams.", "request_slowest_seconds", "max", "s"),
    Figure("Redis commands in all", "Without the harness's own.", "redis_commands_total", "sum"),
]
