"""Installs what a service lacks. Debian's packages go into the system, and all else into .tools/."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from functools import cache
from pathlib import Path

from libraries import EXAMPLES, ROOT, Library

TOOLS = ROOT / ".tools"
PYTHON = TOOLS / "examples"
UNPACKED = TOOLS / "debian"
BUILT = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"), "quick").resolve()
STAMPEDE = Path(os.environ.get("STAMPEDE", BUILT / "stampede")).resolve()
NODE_PACKAGES = ("node-lru-cache", "node-pg", "node-split2", "node-xtend")
# npm carries a later lru-cache than Debian's, which fails the readers of an entry that is deleted.
NPM_MODULES = [str(Path(npm).resolve().parents[1] / "node_modules")] if (npm := shutil.which("npm")) else []
JARS = ("/usr/share/java/caffeine.jar", "/usr/share/java/postgresql.jar")

ENVIRONMENT = os.environ | {
    "PATH": os.pathsep.join([str(PYTHON / "bin"), str(TOOLS / "bin"), os.environ["PATH"], str(BUILT)]),
    "NODE_PATH": os.pathsep.join([*NPM_MODULES, str(UNPACKED / "usr/share/nodejs")]),
    "CLASSPATH": os.pathsep.join([str(TOOLS / "java"), *JARS]),
}


def run(*command: object, folder: Path = ROOT, **variables: str) -> str:
    words = [str(word) for word in command]
    ended = subprocess.run(words, cwd=folder, env=ENVIRONMENT | variables, stdout=subprocess.PIPE, text=True, check=False)
    if ended.returncode:
        sys.exit(f"{ended.stdout}`{' '.join(words)}` failed.")
    return ended.stdout.strip()


def debian_version(package: str) -> str:
    """Empty if it is not installed."""
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ${source:Upstream-Version}", package]
    status, _, version = subprocess.run(query, capture_output=True, text=True, check=False).stdout.partition(" ")
    return version if status == "installed" else ""


def need_apt(packages: tuple[str, ...]) -> None:
    if not shutil.which("apt-get"):
        sys.exit(f"This needs Debian's packages {', '.join(packages)}. Run it on Debian 12, or in a container of it.")


def apt_install(*packages: str) -> None:
    need_apt(packages)
    if missing := [package for package in packages if not debian_version(package)]:
        print(f"Installing {', '.join(missing)} with apt, which may also start them as services.", file=sys.stderr)
        root = ["sudo"] if os.geteuid() else []
        run(*root, "apt-get", "update")
        run(*root, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-y", "--no-install-recommends", *missing)


@cache
def python_packages() -> None:
    if not (PYTHON / "bin/pip").exists():
        if subprocess.run([sys.executable, "-c", "import ensurepip"], capture_output=True, check=False).returncode:
            apt_install("python3-venv")
        run(sys.executable, "-m", "venv", PYTHON)
    run("pip", "install", "--quiet", "--disable-pip-version-check", "--requirement", EXAMPLES / "requirements.txt")


def node_packages() -> str:
    """They are unpacked and not installed, because they would insist on Debian's own build of Node."""
    need_apt(NODE_PACKAGES)
    if not shutil.which("node"):
        apt_install("nodejs")
    if not (UNPACKED / "usr/share/nodejs/xtend").exists():
        UNPACKED.mkdir(parents=True, exist_ok=True)
        run("apt-get", "download", *NODE_PACKAGES, folder=UNPACKED)
        for archive in sorted(UNPACKED.glob("*.deb")):
            run("dpkg", "--extract", archive, UNPACKED)
    # Its `exports` hide package.json from `require`.
    manifests = (Path(folder, "lru-cache/package.json") for folder in ENVIRONMENT["NODE_PATH"].split(os.pathsep))
    return str(json.loads(next(filter(Path.exists, manifests)).read_text())["version"])


def crate_version(name: str) -> str:
    crates = tomllib.loads((ROOT / "Cargo.lock").read_text())["package"]
    return str(next(crate["version"] for crate in crates if crate["name"] == name))


def install(library: Library) -> str:
    """Returns the library's version."""
    folder = EXAMPLES / library.name
    if library.debian:
        apt_install(*library.debian)
    match library.language:
        case "Python":
            python_packages()
            return run("python", "-c", f"from importlib.metadata import version; print(version({library.package!r}))")
        case "JavaScript":
            return node_packages()
        case "Rust":
            run("cargo", "build", "--locked", "--profile=quick", "--workspace", "--bin", f"{library.name}-shop")
            return crate_version(library.package)
        case "Proxy":
            python_packages()
        case "Go":
            output = TOOLS / "bin/singleflight-shop"
            run("go", "build", "-o", output, "main.go", folder=folder, GOPATH="/usr/share/gocode", GO111MODULE="off")
        case "Java":
            if not shutil.which("javac"):
                apt_install("default-jdk-headless")
            run("javac", "-nowarn", "-d", TOOLS / "java", folder / "Shop.java")
    return debian_version(library.package).partition("+")[0]
