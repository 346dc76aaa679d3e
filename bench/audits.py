"""The audit's relay beside PgBouncer, under `pgbench -S`."""

import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from programs import BASELINES, Command, Figures, Spoiled, background, run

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


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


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
    """The rate, and how many transactions there were."""
    said = run("pgbench", "-S", "-n", "-c", CLIENTS, "-T", SECONDS, address(port)).output
    if not (found := re.search(r"processed: (\d+).*tps = ([\d.]+)", said, re.DOTALL)):
        raise Spoiled(f"pgbench gave no rate:\n{said}")
    return {"rate": float(found[2])}, int(found[1])


def select_only(contender: str) -> Figures:
    with postgres() as (server, folder):
        if contender == "pgbouncer":
            port = free_port()
            (folder / "users").write_text('"postgres" ""\n')
            (folder / "pgbouncer.ini").write_text(PGBOUNCER.format(postgres=server, port=port, folder=folder))
            with serving(port, ["pgbouncer", folder / "pgbouncer.ini"]):
                return pgbench(port)[0]
        with background([BASELINES, "relay", server]) as relay:
            assert relay.stdout
            figures, transactions = pgbench(int(relay.stdout.readline().split(":")[1]))
            relay.terminate()
            # pgbench first asks for its scale and its partitions.
            if (counted := int(relay.stdout.readline())) != transactions + 2:
                raise Spoiled(f"the relay counted {counted} executions for {transactions} transactions")
            return figures
