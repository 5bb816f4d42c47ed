"""Prints what one write costs six real peers. It needs a loopback that carries nothing else."""

import json
import os
import subprocess
import time
from pathlib import Path
from typing import Any

PEERS, WRITES, GROUPS = 6, 3000, 30


class Peer:
    def __init__(self, *options: str) -> None:
        command, pipe = ["simmud", "peer", "--stdio", "--listen", "127.0.0.1:0", *options], subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8")
        self.address: str = self.wait_for("event", "ready")["addresses"][0]
        self.wait_for("event", "joined")

    def wait_for(self, field: str, value: object) -> Any:
        return next(it for it in map(json.loads, self.process.stdout or []) if it.get(field) == value)

    def put(self, number: int) -> None:
        request = {"op": "put", "group": str(number % GROUPS), "object": "x", "value": f"{number:100}"}
        print(json.dumps({"id": number, **request}), file=self.process.stdin, flush=True)
        if not (reply := self.wait_for("id", number))["ok"]:
            raise RuntimeError(reply)

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def spent(peers: list[Peer]) -> dict[str, float]:
    sent = int(Path("/proc/net/dev").read_text().split("lo:")[1].split()[0])
    cpu = sum(peer.cpu_seconds() for peer in peers)
    return {"latency_ms": 1000 * time.monotonic(), "cpu_ms": 1000 * cpu, "bytes": sent}


def main() -> None:
    peers = [Peer()]
    try:
        peers.extend(Peer("--bootstrap", peers[0].address) for _ in range(PEERS - 1))
        for number in range(WRITES // 10):
            peers[-1].put(number)
        before = spent(peers)
        for number in range(WRITES):
            peers[-1].put(number)
        print(json.dumps({name: (it - before[name]) / WRITES for name, it in spent(peers).items()}))
    finally:
        for peer in peers:
            peer.process.kill()


if __name__ == "__main__":
    main()
