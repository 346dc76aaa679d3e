"""A Redis to break, and readers and loaders whose order a test decides."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from threading import Event, Thread
from typing import Any

from herd_cache import HerdCache
from redis import Redis, RedisError

# Only a failing test waits this long.
PATIENCE = 20
# Below the range of outgoing ports, so that no connection takes one while its server is down.
PORTS_EACH = 200
FIRST_PORT = 13000 + PORTS_EACH * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
PORTS = cycle(range(FIRST_PORT, FIRST_PORT + PORTS_EACH))


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def free_port() -> int:
    for port in islice(PORTS, PORTS_EACH):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no port is free")


def begin(call: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """On a thread that cannot keep a failed test from ending."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(call(*arguments))
        except BaseException as error:  # noqa: BLE001
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


def results(futures: list[Future[Any]]) -> list[Any]:
    return [future.result(PATIENCE) for future in futures]


class Loader:
    """Counts its calls. Each takes `takes`, or until `finish` is set, and then returns or raises `result`."""

    def __init__(self, result: Any, takes: float = 0) -> None:
        self.result = result
        self.takes = takes
        self.calls: list[None] = []
        self.finish = Event()

    def __call__(self) -> Any:
        self.calls.append(None)
        self.finish.wait(self.takes)
        if isinstance(self.result, BaseException):
            raise self.result
        return self.result


def hold(cache: HerdCache, key: str, result: Any) -> tuple[Loader, Future[Any]]:
    """A read whose load has begun, and lasts until the test finishes it."""
    loader = Loader(result, takes=3 * PATIENCE)
    read = begin(cache.get, key, loader)
    until(lambda: loader.calls)
    return loader, read


class Server:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = Redis.from_url(self.url)
        self.start()

    def cache(self, fresh_for: float = 60, prefix: str = "shop", **settings: float) -> HerdCache:
        """Two of these share only Redis, as two processes do."""
        return HerdCache(self.url, fresh_for=fresh_for, prefix=prefix, **settings)

    def start(self) -> None:
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        until(self.answers)

    def answers(self) -> bool:
        with suppress(RedisError):
            return bool(self.client.ping())
        return False

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def fill_up(self) -> None:
        self.client.config_set("maxmemory", 1)
