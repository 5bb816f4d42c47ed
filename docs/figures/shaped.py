"""Real peers on uplinks that the kernel shapes, beside the simulator's model of the same."""

import json
import shlex
import tempfile
from pathlib import Path

from cells import code, figure, table
from lab import Lab, Report

# The peers, their uplinks in kbit/s, and the time between a player's positions.
CASES = {"Thin": (6, 256, "15ms"), "Crowded": (14, 512, "25ms")}
# About what a packet takes from one process through the bridge to another, there and back.
ROUND_TRIP_MS = 1


def script(peers: int, kbit: int, play: str) -> str:
    """Gives each player a namespace on one bridge, and prints the merged report."""
    # The bucket holds only one full packet, and Ethernet's header is not counted.
    shaper = f"stab overhead -14 linklayer ethernet tbf rate {kbit}kbit burst 1300 limit {kbit * 125 // 10}"
    return f"""cd "$(mktemp -d)" && mount -t tmpfs none /run && ip link add switch up type bridge || exit
        for n in $(seq {peers}); do
            ip netns add host$n && ip link add port$n type veth peer name eth0 netns host$n &&
            ip link set port$n master switch up && ip -n host$n link set lo up &&
            ip -n host$n address add 198.51.100.$n/24 dev eth0 && ip -n host$n link set eth0 up &&
            tc -n host$n qdisc add dev eth0 root {shaper} || exit
        done
        for n in $(seq {peers}); do
            ip netns exec host$n simmud bot {play} --listen 198.51.100.$n:4000 \\
                --bootstrap 198.51.100.$((n == 1 ? 2 : 1)):4000 --out $n.json >/dev/null &
            sleep 0.25
        done
        wait && simmud report --json *.json && rm -r "$PWD"
    """


def shaped(lab: Lab) -> str:
    def compare(name: str, peers: int, kbit: int, tick: str) -> list[list[str]]:
        play = f"--regions 1 --activities positions --tick {tick} --warmup 10s --duration 30s"
        run = Report(json.loads(lab.output(f"unshare -rnm sh -c {shlex.quote(script(peers, kbit, play))}")))
        with tempfile.TemporaryDirectory() as folder:
            delays = Path(folder) / "delays.txt"
            rows = [[ROUND_TRIP_MS * (one != other) for one in range(peers)] for other in range(peers)]
            delays.write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
            model = lab.sim(f"--peers {peers} --link {kbit}kbit --latency {delays} {play}")
        delivery, latency = 100 * model["delivery.share"], model["latency_ms.mean"]

        def cells(it: Report) -> list[str]:
            return [
                figure(100 * it["delivery.share"], 1, "%", delivery - 5, delivery + 5),
                figure(it["latency_ms.mean"], 0, " ms", 0.75 * latency, 1.25 * latency),
                figure(it["latency_ms.p99"], 0, " ms"),
                figure(it["uplink_kbit_s.mean"], 0),
            ]

        case = f"{name}: {code(f'--peers {peers} --link {kbit}kbit --tick {tick}')}"
        return [[case, "Simulated", *cells(model)], ["", "Real", *cells(run)]]

    rows = [row for name, case in CASES.items() for row in compare(name, *case)]
    heading = "Case | Peers | Delivered | Mean latency | p99 | kbit/s sent"
    return table("With `--regions 1 --activities positions --warmup 10s --duration 30s`:", heading, rows)
