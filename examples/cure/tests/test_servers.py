"""The module in Flask and Django, under each of gunicorn's kinds of worker."""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest
from rig import Server, begin, results


@contextmanager
def gunicorn(arguments: str, environment: dict[str, str]) -> Iterator[int]:
    """Its port. Requests queue there until it has started."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "gunicorn", "--no-control-socket", "--graceful-timeout=1"]
        command += [f"--bind=fd://{listener.fileno()}", *arguments.split()]
        with subprocess.Popen(command, env=os.environ | environment, pass_fds=[listener.fileno()]) as server:
            try:
                yield listener.getsockname()[1]
            finally:
                server.terminate()


def top(port: int, tenant: str, language: str, takes: float) -> str:
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(
            "GET", f"/top?tenant={tenant}&takes={takes}", headers={"Accept-Language": language}
        )
        return connection.getresponse().read().decode()


@pytest.mark.parametrize(
    "arguments",
    [
        "flask_shop --threads 8",
        "flask_shop --workers 2 --preload",
        "flask_shop --worker-class gevent",
        "flask_shop --worker-class gevent --preload",
        "django_shop --threads 8 --preload",
        "django_shop --worker-class gevent",
    ],
)
def test_each_visitor_gets_their_own_page_and_a_slow_query_runs_once(
    redis: Server, postgres: str, tmp_path: Path, arguments: str
) -> None:
    loads = tmp_path / "loads"
    environment = {"REDIS_URL": redis.url, "DATABASE_URL": postgres, "LOADS": str(loads)}
    with gunicorn(arguments, environment) as one, gunicorn(arguments, environment) as other:
        for port in (one, other):
            for tenant, language in [("ann", "de"), ("ann", "fr"), ("bob", "de")]:
                assert top(port, tenant, language, 0) == f"{tenant} {language}"
        assert len(loads.read_text().split()) == 3
        herd = [begin(top, port, "eve", "de", 2.5) for port in (one, other) * 10]
        assert results(herd) == ["eve de"] * 20
        assert len(loads.read_text().split()) == 4
