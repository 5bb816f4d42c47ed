"""The tables whose figures come from real peers, tests and benchmarks."""

import json
import re
import statistics
import subprocess
import time
import urllib.request
from math import inf
from pathlib import Path
from typing import Any

from cells import code, delivered, figure, share, table
from lab import TARGET, Lab, Report
from shaped import shaped
from simulated import PROFILES, rate


def apart(command: str) -> str:
    """The command in a network namespace of its own, whose loopback carries nothing else."""
    return f"unshare -rn sh -c 'ip link set lo up && exec {command}'"


def find(pattern: str, text: str) -> list[str]:
    if not (found := re.findall(pattern, text)):
        raise LookupError(f"nothing matches {pattern!r} in {text[-2000:]!r}")
    return found


def printed(lab: Lab, command: str) -> dict[str, str]:
    """What each test of a `cargo test --show-output` printed."""
    parts = re.split(r"---- \S*?(\w+) stdout ----\n", lab.output(command).rsplit("\nsuccesses:", 1)[0])
    return dict(zip(parts[1::2], map(str.strip, parts[2::2])))


def finish(swarm: "subprocess.Popen[str]") -> Any:
    output, _ = swarm.communicate()
    if swarm.returncode:
        raise RuntimeError(f"{swarm.args!r} ended with {swarm.returncode}")
    return json.loads(output)


def soak(lab: Lab) -> str:
    command = f"simmud swarm --duration 1h --churn 10m --seed {lab.seed} --metrics 127.0.0.1:9464"

    def sample(pid: int) -> list[float]:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        metrics = direct.open("http://127.0.0.1:9464/metrics").read().decode()
        held = [find(rf"(?m)^palmier_{name}{{.*}} (\S+)$", metrics) for name in ["connections", "groups"]]
        kib = find(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
        return [int(kib) / 1024, *(statistics.mean(map(float, it)) for it in held)]

    def measure() -> dict[str, Any]:
        swarm = subprocess.Popen([*command.split(), "--json"], stdout=subprocess.PIPE, text=True)
        start, samples = time.monotonic(), []
        try:
            for due in range(10, 3601, 10):
                time.sleep(max(0, start + due - time.monotonic()))
                samples.append(sample(swarm.pid))
            return {"samples": samples, "report": finish(swarm)}
        finally:
            swarm.kill()

    result = lab.once(command, measure)
    means = [list(map(statistics.mean, zip(*result["samples"][it : it + 60]))) for it in range(0, 360, 60)]

    def row(index: int, name: str, digits: int) -> list[str]:
        # Tables and caches fill in the first ten minutes. Level is within a tenth of the second ten.
        *earlier, last = (it[index] for it in means)
        return [name, *(figure(it, digits) for it in earlier), figure(last, digits, most=1.1 * earlier[1])]

    rows = [
        row(0, "Memory of the process, MiB", 0),
        row(1, "Connections of a peer", 1),
        row(2, "Groups of a peer", 2),
    ]
    heading = "Mean over the ten minutes up to minute | 10 | 20 | 30 | 40 | 50 | 60"
    return (
        f"{table(f'`{command}`:', heading, rows)}The swarm delivers {delivered(Report(result['report']), 99)}.\n\n"
    )


def swarm(lab: Lab) -> str:
    def watched(arguments: str) -> dict[str, Any]:
        """The report, with the rates of the kernel's counters over the middle of the play."""
        command = "exec " + apart(f"simmud swarm {arguments} --json")
        process = subprocess.Popen(command, shell=True, stdout=subprocess.PIPE, text=True)

        def counted_after(seconds: int) -> list[int]:
            time.sleep(seconds)
            return [
                int(it)
                for it in find(r"lo:(.*)", Path(f"/proc/{process.pid}/net/dev").read_text())[0].split()
            ]

        first, last = counted_after(20), counted_after(40)
        size, packets = ((last[it] - first[it]) / 40 / 50 for it in [0, 1])
        return {**finish(process), "kernel": {"bytes_out": size, "wire_packets": packets}}

    def cells(run: Report, model: Report, within: float) -> list[str]:
        def near(path: str, digits: int) -> str:
            return figure(
                run[path], digits, least=(1 - within) * model[path], most=(1 + within) * model[path]
            )

        hops = f"{near('hops.route.mean', 2)}; {near('hops.tree.mean', 2)}"
        rates = [
            near(f"per_peer_s.{it}.mean", digits)
            for it, digits in [("messages", 1), ("wire_packets", 1), ("bytes_out", 0)]
        ]
        return [delivered(run), hops, *rates]

    def compare(profile: str, within: float) -> list[list[str]]:
        arguments = f"--profile {profile} {common}"
        run, model = (
            Report(lab.once(f"swarm {arguments}", lambda: watched(arguments))),
            lab.simmud(f"sim {arguments}"),
        )
        kernel = [
            figure(run[f"kernel.{it}"], digits, least=0.95 * rate(run, it), most=1.05 * rate(run, it))
            for it, digits in [("wire_packets", 1), ("bytes_out", 0)]
        ]
        return [
            [code(f"sim --profile {profile}"), *cells(model, model, 0)],
            [code(f"swarm --profile {profile}"), *cells(run, model, within)],
            ["That swarm, counted by the kernel", "", "", "", *kernel],
        ]

    common = f"--peers 50 --duration 60s --seed {lab.seed}"
    heading = "Run | Delivered | Hops of a lookup; of an update | Messages | All packets | Bytes sent"
    return table(f"`simmud` with `{common}`:", heading, compare("paper", 0.2) + compare("fast", 0.25))


def signing(lab: Lab) -> str:
    command = apart("python3 docs/figures/writes.py")
    cost = json.loads(lab.output(command))
    each = f"{cost['cpu_ms']:.1f} ms of CPU time and {cost['bytes']:,.0f} bytes"
    return f"In `{command}`, a write takes {cost['latency_ms']:.1f} ms. It costs all six peers together {each}.\n\n"


def processes(lab: Lab) -> str:
    bot = "simmud bot --profile paper --bootstrap 127.0.0.1:4000 --count 10 --duration 20s"
    script = f"""cd "$(mktemp -d)" && ip link set lo up || exit
        simmud peer --profile paper --listen 127.0.0.1:4000 --out peer.json >&2 &
        (for name in a b c; do {bot} --out $name.json >&2 & done; wait)
        kill $! && wait && simmud report --json *.json && rm -r "$PWD"
    """
    run = Report(json.loads(lab.output(f"unshare -rn sh -c '{script}'")))
    merged = f"{figure(run['peers'], 0, least=30)} peers and deliver {delivered(run)}"
    return f"One `simmud peer` and three processes of\n`{bot}`,\nmerged by `report`, show {merged}.\n\n"


def survival(lab: Lab) -> str:
    command = "cargo test --workspace --test cli survival -- --ignored --test-threads 1 --show-output"
    tests = printed(lab, command)

    def times(test: str, most: float = inf) -> list[str]:
        found = [find(rf"{it}: .* ([\d.]+m?s)", tests[test])[0] for it in PROFILES]
        seconds = [float(it.rstrip("ms")) / (1000 if it.endswith("ms") else 1) for it in found]
        return [figure(it, 1, " s", most=most) for it in seconds]

    counts = [f"{int(find(rf'{it}: ([0-9]+)', tests['long_increments'])[0]):,}" for it in PROFILES]
    rows = [
        [
            "The root of a busy group of 12 peers is killed",
            "The longest silence. All 500 reliable messages arrive once, in order",
            *times("long_killed_root", 3),
        ],
        [
            "Eight peers increment one object while five roots are killed, 5 s apart",
            "Confirmed increments, none lost or repeated",
            *counts,
        ],
        [
            "All 10 peers are killed, and start from their folders",
            "Time until all 200 objects are read back",
            *times("long_restart"),
        ],
        [
            "Eight peers dwindle to one, and then the others return",
            "Time until every peer reads every object correctly",
            *times("long_return"),
        ],
    ]
    return table(f"`{command}`:", "Fault | Figure | `paper` | `fast` | `lean`", rows)


def collisions(lab: Lab) -> str:
    command = "cargo test --workspace --test sim collisions -- --show-output"
    constrained, plain = map(int, find(r"\d+", "".join(printed(lab, command).values())))
    cost = f"{figure(constrained, 0, most=plain / 20)} messages with conditions,\nand {plain:,} without"
    return f"Each of 200 listeners wants only its own collisions. Then 2,000 collisions take {cost} (`{command}`).\n\n"


def quantity(text: str) -> str:
    """A count or a duration as Rust prints it, in the page's style."""
    return f"{int(text):,}" if text.isdigit() else re.sub(r"[mµ]?s$", r" \g<0>", text)


def routers(lab: Lab) -> str:
    command = "cargo test --workspace --test cli namespaces -- --ignored --test-threads 32 --show-output"
    tests = printed(lab, command)

    def row(test: str, setup: str, findings: str = "") -> list[str]:
        """`findings` is a template for the test's other numbers, in the order in which it prints them."""
        begins = ""
        counts: list[list[int]] = []
        others: list[str] = []
        for line in tests[test].splitlines():
            numbers = re.findall(r"\d[\d.]*(?:[mµ]?s)?", line)
            if line.startswith(("they play after", "one world after")):
                begins = quantity(numbers[0])
            elif line.endswith("messages delivered"):
                counts.append([int(it) for it in numbers])
            else:
                others += map(quantity, numbers)
        arrived = share(sum(it[0] for it in counts) / sum(it[1] for it in counts)) if counts else ""
        return [setup, begins, arrived, findings.format(*others)]

    # Each test fails if it misses its target.
    moved = "Messages arrive again after {}, and entities move again after {}"
    rows = [
        row(
            "a_hole_is_punched_through_two_port_preserving_nats",
            "Two players are behind NATs that preserve ports",
            "The link is direct after {}. The public peer then receives {} bytes while the players exchange {}",
        ),
        row(
            "players_behind_random_nats_play_through_a_relay_for_five_minutes",
            "Two players are behind NATs that pick random ports",
            "In {} s the relay sends {} bytes for {} bytes of messages",
        ),
        row(
            "play_resumes_when_the_public_peer_in_use_is_killed",
            "Their relay is killed, and there is a second one",
            "Play resumes after {}",
        ),
        row(
            "play_goes_on_when_the_only_relay_restarts",
            "Their only relay restarts",
            "Play resumes after {} if the relay keeps its identity, and after {} if it has a new one",
        ),
        row("tcp_takes_over_where_udp_is_dropped", "The players' routers drop UDP"),
        *(
            row(
                f"friends_play_through_a_port_that_{name.lower().replace('-', '_')}_has_mapped",
                f"Two players are behind NATs without a public peer, and one router speaks {name}",
                "The host can invite after {}",
            )
            for name in ("PCP", "NAT-PMP", "UPnP")
        ),
        row("a_member_keeps_its_place_at_a_new_address", "A member's address changes", moved),
        row("a_guest_keeps_its_place_at_a_new_address", "A guest's address changes", moved),
        row(
            "five_peers_without_an_uplink_or_an_address_make_one_world",
            "Five peers are on a LAN, without an uplink or a bootstrap address",
            "{} bytes of multicast carry {} bytes of messages",
        ),
        row(
            "a_message_crosses_an_islands_uplink_once_and_survives_its_carrier",
            "Five peers on a LAN hear a publisher outside, and then their gateway is killed",
            "The uplink carries {4} times as much for five peers as for one",
        ),
        row(
            "a_wrong_secret_or_none_is_refused_on_each_transport",
            "A peer has no secret, or a wrong one",
            "It is refused after {} and {} over QUIC, and after {} and {} over TCP",
        ),
    ]
    return table(f"`{command}`, as root:", "Set-up | Play begins after | Delivered | Other figures", rows)


def bench(lab: Lab, name: str, arguments: str = "") -> tuple[str, str]:
    """A benchmark's command, and its output. It is built first, while there is a network."""
    command = f"cargo bench -p simmud --bench {name}"
    lab.output(f"{command} --no-run")
    return command + arguments, lab.output(apart(command + arguments))


def flood(lab: Lab) -> str:
    command, output = bench(lab, "flood")
    lines = [[float(it) for it in line.replace("%", "").split()] for line in output.splitlines()[1:]]
    memory = f"{lines[0][1]:.0f} MiB after two minutes, and {figure(lines[-1][1], 0, ' MiB', most=1.1 * lines[0][1])} at the end"
    return f"In `{command}`, {share(min(it[2] for it in lines) / 100, 99)} of the honest updates arrive.\nThe process holds {memory}.\n\n"


def stadium(lab: Lab) -> str:
    def milliseconds(name: str) -> float:
        estimates = TARGET / "criterion" / name / "new/estimates.json"
        return (
            float(lab.once(name, lambda: json.loads(estimates.read_text())["mean"]["point_estimate"])) / 1e6
        )

    command, _ = bench(lab, "stadium")
    whole, rest = milliseconds("frame in a stadium of 10,000"), milliseconds("the same without its observer")
    own = figure(whole - rest, 1, " ms", most=1)
    return f"In `{command}`, a frame of the whole simulated world takes {whole:.1f} ms,\nof which the observer causes {own}.\n\n"


def versus(lab: Lab) -> str:
    command, output = bench(lab, "versus", " -- --json")
    results = Report(json.loads(output))
    # Each scenario's rival with a mesh, which signs where Palmier does, and Palmier's target as a share of its cost.
    rivals = {"small_groups": ("gossipsub_lean", 0.6), "crowd": ("gossipsub_lean_signed", 0.7)}

    def cell(scenario: str, contender: str) -> str:
        if contender not in results.fields[scenario]:
            return ""
        run, ours = Report(results.fields[scenario][contender]), contender == "palmier"
        most = results[f"{scenario}.{rivals[scenario][0]}.latency_p99_ms"] if ours else inf
        cost = f"{run['cpu_us_per_delivery']:,.0f} µs; {run['bytes_per_delivery']:,.0f} B"
        return f"{cost}; {figure(run['latency_p99_ms'], 1, ' ms', most=most)}; {share(run['delivered'], 99.9 * ours)}"

    def cheapest(scenario: str) -> str:
        others: list[str] = [it for it in results.fields[scenario] if it != "palmier"]
        working = [it for it in others if results[f"{scenario}.{it}.delivered"] >= 0.99]
        return min(working, key=lambda it: results[f"{scenario}.{it}.cpu_us_per_delivery"])

    def shares(scenario: str, rival: str, target: float = inf) -> str:
        if results[f"{scenario}.{rival}.delivered"] < 0.99:
            raise RuntimeError(f"{rival} delivered under 99% in {scenario}, so no share of its cost counts")
        costs = ["cpu_us_per_delivery", "bytes_per_delivery"]
        ratios = [results[f"{scenario}.palmier.{it}"] / results[f"{scenario}.{rival}.{it}"] for it in costs]
        return f"{'; '.join(figure(it, 2, most=target) for it in ratios)} of `{rival}`"

    rows = [[code(it), *(cell(scenario, it) for scenario in rivals)] for it in results.fields["small_groups"]]
    rows.append(["Palmier's CPU; bytes, relative to the cheapest gossipsub", *(shares(it, cheapest(it)) for it in rivals)])
    rows.append(["The same, relative to a gossipsub mesh that signs where Palmier does", *(shares(it, *rivals[it]) for it in rivals)])
    return table(f"`{apart(command)}`:", "Contender | `small_groups` | `crowd`", rows)


TABLES = [swarm, signing, processes, shaped, versus, stadium, flood, survival, routers, collisions]
