"""The audit's relay beside PgBouncer under `pgbench -S`, and beside HAProxy under `redis-benchmark`."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from programs import BASELINES, Command, Figures, Spoiled, background, free_port, redis, run

CLIENTS = 8
SECONDS = 4
# Neither Postgres nor PgBouncer runs as root.
UNPRIVILEGED = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if os.geteuid() == 0 else []
PGBOUNCER = """
[databases]
postgres = host=127.0.0.1 port={postgres}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = {folder}/users
pool_mode = session
"""
GETS = 200_000
VALUE_BYTES = 1000
HAPROXY = """
listen redis
    mode tcp
    timeout connect 10s
    timeout client 10s
    timeout server 10s
    bind 127.0.0.1:{port}
    server redis 127.0.0.1:{redis}
"""

# Sends load to a port. Returns its figures, and how many operations the relay should have counted.
Load = Callable[[int], tuple[Figures, int]]


def address(port: int) -> str:
    return f"postgres://postgres@127.0.0.1:{port}/postgres?sslmode=disable"


@contextmanager
def serving(port: int, command: Command) -> Iterator[None]:
    with subprocess.Popen([*UNPRIVILEGED, *map(str, command)], cwd="/", stderr=subprocess.DEVNULL) as child:
        try:
            while "accepting" not in run("pg_isready", "-d", address(port), statuses=(0, 1, 2)).output:
                if child.poll() is not None:
                    raise Spoiled(f"{command[0]} did not start")
                time.sleep(0.05)
            yield
        finally:
            child.terminate()


@contextmanager
def postgres() -> Iterator[tuple[int, Path]]:
    programs, port = Path(run("pg_config", "--bindir").output.strip()), free_port()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if UNPRIVILEGED:
            run("chown", "nobody", folder)
        run(*UNPRIVILEGED, programs / "initdb", "--no-sync", "-U", "postgres", "-A", "trust", folder / "data")
        options = ["-h", "127.0.0.1", "-k", "", "-p", port, "-c", "fsync=off"]
        with serving(port, [programs / "postgres", "-D", folder / "data", *options]):
            run("pgbench", "-i", address(port))
            yield port, folder


def pgbench(port: int) -> tuple[Figures, int]:
    said = run("pgbench", "-S", "-n", "-c", CLIENTS, "-T", SECONDS, address(port)).output
    if not (found := re.search(r"processed: (\d+).*tps = ([\d.]+)", said, re.DOTALL)):
        raise Spoiled(f"pgbench gave no rate:\n{said}")
    # It first asks for its scale and its partitions.
    return {"rate": float(found[2])}, int(found[1]) + 2


def redis_benchmark(port: int) -> tuple[Figures, int]:
    said = run("redis-benchmark", "-p", port, "-c", CLIENTS, "-n", GETS, "--csv", "GET", "top").output
    if not (found := re.search(r'"GET top","([\d.]+)"', said)):
        raise Spoiled(f"redis-benchmark gave no rate:\n{said}")
    return {"rate": float(found[1])}, GETS


def relayed(kind: str, server: int, load: Load) -> Figures:
    with background([BASELINES, "relay", kind, server]) as relay:
        assert relay.stdout
        figures, made = load(int(relay.stdout.readline().split(":")[1]))
        relay.terminate()
        if (counted := int(relay.stdout.readline())) != made:
            raise Spoiled(f"the relay counted {counted} operations of {made}")
        return figures


def select_only(contender: str) -> Figures:
    with postgres() as (server, folder):
        if contender == "pgbouncer":
            port = free_port()
            (folder / "users").write_text('"postgres" ""\n')
            (folder / "pgbouncer.ini").write_text(PGBOUNCER.format(postgres=server, port=port, folder=folder))
            with serving(port, ["pgbouncer", folder / "pgbouncer.ini"]):
                return pgbench(port)[0]
        return relayed("postgres", server, pgbench)


def redis_gets(contender: str) -> Figures:
    with redis() as url, tempfile.NamedTemporaryFile("w") as settings:
        server = int(url.rpartition(":")[2])
        run("redis-cli", "-p", server, "SET", "top", "x" * VALUE_BYTES)
        if contender == "relay":
            return relayed("redis", server, redis_benchmark)
        port = free_port()
        print(HAPROXY.format(port=port, redis=server), file=settings, flush=True)
        with background(["haproxy", "-q", "-db", "-f", settings.name]) as haproxy:
            while "PONG" not in run("redis-cli", "-p", port, "PING", statuses=(0, 1)).output:
                if haproxy.poll() is not None:
                    raise Spoiled("haproxy did not start")
                time.sleep(0.05)
            return redis_benchmark(port)[0]
