"""Starts the programs under test, and always ends them."""

import json
import os
import socket
import ssl
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parent
RELEASE = Path(os.environ.get("CARGO_TARGET_DIR", BENCH.parent / "target"), "release")
STAMPEDE = RELEASE / "stampede"
BASELINES = RELEASE / "stampede-bench"
# Where peers.sh puts the peers.
os.environ["PATH"] += f"{os.pathsep}{BENCH.parent}/.tools/peers/bin{os.pathsep}/usr/sbin"
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}

Command = Sequence[object]
Figures = dict[str, float]


class Spoiled(Exception):
    """A trial that measured something other than what it was to measure."""


@dataclass
class Ended:
    output: str
    launched_us: int
    peak_mb: float


def run(*command: object, statuses: Sequence[int] = (0,)) -> Ended:
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        launched_us = time.time_ns() // 1000
        with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=ENVIRONMENT) as child:
            try:
                _, status, usage = os.wait4(child.pid, 0)
            except BaseException:
                child.terminate()
                raise
        output.seek(0)
        errors.seek(0)
        if os.waitstatus_to_exitcode(status) not in statuses:
            raise Spoiled(f"{' '.join(words)} failed:\n{errors.read()[-2000:]}")
        return Ended(output.read(), launched_us, usage.ru_maxrss * 1024 / 1e6)


@contextmanager
def background(command: Command) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def server(*command: object) -> Iterator[str]:
    """The address of one of our servers. Its port is new, so no earlier trial's closed sockets are in the way."""
    with background(command) as child:
        if not (child.stdout and (address := child.stdout.readline().strip())):
            raise Spoiled(f"{' '.join(map(str, command))} did not start")
        yield address


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def redis(*prefix: object) -> Iterator[str]:
    port = free_port()
    with background([*prefix, "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]) as child:
        if not any("Ready to accept" in line for line in child.stdout or ()):
            raise Spoiled("redis-server did not start")
        yield f"redis://127.0.0.1:{port}"


def fetch(url: str, authority: Path | None = None) -> bytes:
    trusting = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=authority) if authority else None)
    with urllib.request.build_opener(urllib.request.ProxyHandler({}), trusting).open(url, timeout=30) as answer:
        return bytes(answer.read())


def records(folder: Path, *kinds: str) -> Iterator[tuple[str, Any]]:
    """The records of these kinds in a run's history, which may be too long to hold."""
    openings = tuple(f'{{"{kind}":' for kind in kinds)
    with open(folder / "history.jsonl", encoding="utf-8") as lines:
        for line in lines:
            if line.startswith(openings):
                yield json.loads(line).popitem()


def epoch_us(folder: Path) -> int:
    with open(folder / "history.jsonl", encoding="utf-8") as lines:
        return int(json.loads(lines.readline())["epoch_us"])
