"""Runs commands and keeps what they gave, so that an interrupted measurement can go on."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")


class Report:
    """A JSON object, whose numbers are read by dotted paths."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields

    def __getitem__(self, path: str) -> float:
        value: Any = self.fields
        for name in path.split("."):
            value = value[name]
        # A recovery that never came is null.
        return float("inf" if value is None else value)


class Lab:
    """One build of `simmud`, and the results of its sources."""

    def __init__(self, seed: int, data: Path) -> None:
        self.seed, self.data = seed, data
        listing = ["git", "ls-files", "*.rs", "*.proto", "*Cargo.*"]
        sources = subprocess.check_output(listing, cwd=ROOT, text=True).splitlines()
        self.folder = TARGET / "figures" / digest(b"".join((ROOT / it).read_bytes() for it in sources))
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (self.folder / "simmud").exists():
            subprocess.run(["cargo", "build", "--release"], cwd=ROOT, check=True)
            shutil.copy(TARGET / "release/simmud", self.folder)
        os.environ["PATH"] = f"{self.folder}{os.pathsep}{os.environ['PATH']}"
        self.cores = threading.Semaphore(os.cpu_count() or 1)
        self.locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def once(self, name: str, measure: Callable[[], Any]) -> Any:
        """What `measure` returns, which must be JSON. It is called once for these sources."""
        file = self.folder / f"{digest(name.encode())}.json"
        with self.locks[name]:
            if not file.exists():
                file.write_text(json.dumps({"name": name, "result": measure()}))
            return json.loads(file.read_text())["result"]

    def output(self, command: str) -> str:
        """The standard output of a shell command that runs in the workspace."""
        return str(self.once(command, lambda: run(command, ROOT)["output"]))

    def simmud(self, arguments: str, passes: int = 0) -> Report:
        """A report, with its `cost` and its `text`. It waits for a core, and yields to real peers."""
        command = f"nice simmud {arguments} --json"

        def measure() -> dict[str, Any]:
            with self.cores:
                return run(command, self.data, passes)

        result = self.once(command, measure)
        return Report(json.loads(result["output"]) | {"cost": result, "text": result["output"]})

    def sim(self, arguments: str) -> Report:
        return self.simmud(" ".join(["sim", *arguments.split(), f"--seed {self.seed}"]))


def run(command: str, folder: Path, passes: int = 0) -> dict[str, Any]:
    """The output, CPU time and peak memory of a command. It may exit with 0 or `passes`."""
    print(command, file=sys.stderr)
    with subprocess.Popen(command, shell=True, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if (code := os.waitstatus_to_exitcode(status)) not in (0, passes):
        raise RuntimeError(f"{command} ended with {code}: {output[-2000:]}")
    return {"output": output, "seconds": usage.ru_utime + usage.ru_stime, "mib": usage.ru_maxrss / 1024}


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
