import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from rig import Server, free_port, until


@pytest.fixture
def redis(tmp_path: Path) -> Iterator[Server]:
    server = Server(tmp_path)
    yield server
    server.kill()


@pytest.fixture(scope="session")
def postgres() -> Iterator[str]:
    """Its URL."""
    # Debian keeps these programs off the PATH, and they refuse to run as root.
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs = Path(initdb).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None
    port = str(free_port())
    url = f"postgres://shop@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)
        create = [str(programs / "initdb"), "--no-sync", "--auth=trust", "--username=shop", data]
        subprocess.run(create, user=user, cwd=data, check=True)
        serve = [str(programs / "postgres"), "-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""]
        with subprocess.Popen(serve, user=user, cwd=data) as server:
            try:
                until(lambda: subprocess.call([programs / "pg_isready", "--quiet", "--dbname", url]) == 0)
                yield url
            finally:
                server.send_signal(signal.SIGINT)
