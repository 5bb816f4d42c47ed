"""Plays through `simmud peer --stdio`: walks in a circle, and says whom it meets.

Usage: walk.py NAME [ADDRESS]. Without an address it founds the world. `simmud` must be on the PATH.
"""

import contextlib
import itertools
import json
import math
import signal
import subprocess
import sys
import threading
import time
from typing import IO


def send(requests: IO[str], number: int, op: str, **arguments: object) -> None:
    print(json.dumps({"id": number, "op": op, **arguments}), file=requests, flush=True)


def walk(requests: IO[str], name: str) -> None:
    # Either means that the peer has left.
    with contextlib.suppress(BrokenPipeError, ValueError):
        send(requests, 0, "spawn", entity=name, position=[20, 0, 0], radius=45)
        for step in itertools.count(1):
            time.sleep(0.1)
            position = [20 * math.cos(step / 50), 20 * math.sin(step / 50), 0]
            send(requests, step, "move", entity=name, position=position)


def main(name: str, address: str | None = None) -> int:
    command = ["simmud", "peer", "--stdio", *(["--bootstrap", address] if address else [])]
    pipe = subprocess.PIPE
    peer = subprocess.Popen(command, stdin=pipe, stdout=pipe, encoding="utf-8")
    assert peer.stdin and peer.stdout
    # Ctrl-C reaches the peer too, which leaves gracefully and so ends this loop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for line in peer.stdout:
        match json.loads(line):
            case {"event": "ready", "addresses": [first, *_]}:
                print(f"Others can join at {first}", flush=True)
            case {"event": "joined"}:
                threading.Thread(target=walk, args=(peer.stdin, name), daemon=True).start()
            case {"event": "entered" | "left" as what, "entity": other}:
                # !r keeps a stranger's name from steering the terminal.
                print(f"{other!r} has {what}", flush=True)
            case {"ok": False, "error": error}:
                print(error, file=sys.stderr)
    return peer.wait()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) in (2, 3) else __doc__)
