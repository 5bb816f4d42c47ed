"""The tables whose figures come from the simulator."""

import itertools
from math import inf

from cells import code, delivered, figure, none, share, table
from lab import Lab, Report

PROFILES = ["paper", "fast", "lean"]
PLANETLAB = "--latency planetlab-rtt.txt"
TRACE = "--scenario trace --trace fortnite-players.csv --radius 50"


def caption(lab: Lab, arguments: str = "") -> str:
    return f"`{' '.join(['simmud sim', *arguments.split()])} --seed {lab.seed}`:"


def rate(run: Report, name: str) -> float:
    return run[f"per_peer_s.{name}.mean"]


def cost(lab: Lab) -> str:
    def each(run: Report) -> float:
        return 1e6 * run["cost.seconds"] / (rate(run, "messages") * run["peers"] * run["seconds"])

    def row(arguments: str, seconds: float = inf, mib: float = inf, micros: float = inf) -> list[str]:
        run = lab.sim(arguments)
        return [
            code(arguments),
            figure(run["cost.seconds"], 0, " s", most=seconds),
            figure(each(run), 1, " µs", most=micros),
            figure(run["cost.mib"], 0, " MiB", most=mib),
        ]

    largest = row("--duration 30s --peers 100000", seconds=1200, mib=8192)
    small, again = lab.sim("--duration 30s"), lab.sim("--duration 30s --peers 1000")
    rows = [
        row("--profile paper", seconds=60),
        row("--profile fast"),
        row("--duration 30s"),
        row("--duration 30s --peers 10000", mib=12 * small["cost.mib"], micros=2 * each(small)),
        largest,
    ]
    equal = "byte-equal" if small.fields["text"] == again.fields["text"] else "**different**"
    heading = "Arguments | CPU time | CPU time for each message | Peak memory"
    return table(caption(lab), heading, rows) + f"A second run of the third row gives {equal} JSON.\n\n"


def paper(lab: Lab) -> str:
    def hops(run: Report, aim: float) -> str:
        means = [run[f"hops.{kind}.mean"] for kind in ["route", "tree"]]
        return "; ".join(figure(it, 2, least=aim - 0.15, most=aim + 0.15) for it in means)

    larger = "--peers 4000 --duration 60s"
    run, measured, large = (lab.sim(f"--profile paper {it}") for it in ["", PLANETLAB, larger])
    own, positions = rate(run, "subscriber_positions"), rate(run, "positions")
    busiest = figure(run["per_peer_s.positions.max"], 0, most=5 * positions)
    astray = f"{none(run['routing.lost'] + run['routing.misdelivered'])} of {run['routing.lookups']:,.0f}"
    latency = f"{run['latency_ms.mean']:.0f} ms; {run['direct_latency_ms.mean']:.0f} ms"
    rows = [
        ["None", "Hops of a lookup; of an update", hops(run, 2.32), "2.32; 2.31"],
        ["", "Positions received from the peer's own region", figure(own, 1, least=70.3, most=76.3), "73.3"],
        [
            "",
            "All positions received, mean; at the busiest peer",
            f"{figure(positions, 1, '', 137, 161)}; {busiest}",
            "148.7",
        ],
        ["", "Delivered; lookups lost or misdelivered", f"{delivered(run)}; {astray}", ""],
        ["", "Time to subscribe, p99", figure(run["subscribe_ms.p99"], 0, " ms", most=1500), ""],
        ["", "Upkeep messages", figure(rate(run, "upkeep_messages"), 2, most=3), ""],
        ["", "Mean latency; the same over a direct link", latency, ""],
        [code(PLANETLAB), "Hops of a lookup; of an update", hops(measured, 2.32), ""],
        ["", "Delivered", delivered(measured, 99), ""],
        [code(larger), "Hops of a lookup; of an update", hops(large, 2.77), "2.77; 2.76"],
    ]
    return table(caption(lab, "--profile paper"), "Arguments | Figure | Palmier | Chen et al.", rows)


def faults(lab: Lab) -> str:
    def row(
        profile: str,
        fault: str,
        least: float = 0,
        astray: float = inf,
        recovery: float = 0,
        lost: str = "lost",
        final: float = 0,
    ) -> list[str]:
        run = lab.sim(f"--profile {profile} {fault}")
        writes = run["objects.acknowledged"]
        provisional = figure(run["objects.provisional"], 0, most=(1 - final) * writes)
        failed, lookups = run["routing.lost"] + run["routing.misdelivered"], run["routing.lookups"]
        also = f"Recovery in {figure(run['recovery_s'], 1, ' s', most=recovery)}" if recovery else ""
        also = f"{none(run['delivery.gaps'])} gaps" if "--reliable" in fault else also
        failures = f"{figure(failed, 0, most=astray * lookups)} of {lookups:,.0f}"
        return [
            code(fault),
            code(profile),
            delivered(run, least),
            failures,
            f"{provisional} of {writes:,.0f}",
            figure(run["objects.conflicts"], 0),
            none(run[f"objects.{lost}"]),
            also,
        ]

    rows = [row(it, "--churn 10m", 99, astray=0.001) for it in PROFILES]
    rows += [row(it, "--churn 84s", 95, astray=0.01, final=0.99) for it in PROFILES]
    rows += [
        row(it, "--crash 50%@60s --duration 120s", recovery=30, lost="lost_with_survivor") for it in PROFILES
    ]
    rows += [row(it, "--partition 60s..120s --duration 180s", recovery=60) for it in PROFILES]
    rows += [row(it, "--loss 0.05 --reliable --duration 100s", 99.99, astray=0.001) for it in PROFILES]
    for repeated in rows[1::3] + rows[2::3]:
        repeated[0] = ""
    heading = "Fault | `--profile` | Delivered | Lookups lost or misdelivered | Writes that were provisional | Writes overruled | Writes lost | Other figures"
    return table(caption(lab), heading, rows)


def rogues(lab: Lab) -> str:
    def row(arguments: str, honest: Report) -> list[str]:
        run = lab.sim(arguments)
        lookups = run["routing.lookups"]
        right = 1 - (run["routing.lost"] + run["routing.misdelivered"]) / lookups
        writes, usual = (it["objects.acknowledged"] / it["players"] for it in [run, honest])
        return [
            code(arguments),
            figure(100 * right, 2, "%", least=99),
            delivered(run, 99),
            figure(100 * writes / usual, 1, "%", least=90),
            f"{figure(run['objects.conflicts'], 0)}; {none(run['objects.lost'])}",
            figure(run["latency_ms.mean"], 0, " ms"),
            figure(run["uplink_kbit_s.mean"], 0),
        ]

    rows = [row(it, lab.sim("--profile fast")) for it in ["--profile fast", "--rogues 20%"]]
    heading = "Arguments | Lookups right | Delivered | Writes confirmed for each player, against the first row | Writes overruled; lost | Mean latency | kbit/s sent"
    return table(caption(lab), heading, rows)


def chaos(lab: Lab) -> str:
    first = 10_000 * lab.seed
    blocks = [lab.simmud(f"chaos --seeds 100 --seed {first + it}", passes=1) for it in range(0, 2000, 100)]
    failed = [seed for block in blocks for seed in block.fields["violations"]]
    found = f"**violations** under the seeds {', '.join(failed)}" if failed else "no violation"
    return f"[`simmud chaos --seeds 2000 --seed {first}`](internals/chaos.md) finds {found}.\n\n"


def tuned(lab: Lab) -> str:
    def row(
        arguments: str,
        least: float = 99.9,
        slower: float = inf,
        mean: float = inf,
        p99: float = inf,
        packets: tuple[float, float] = (inf, inf),
    ) -> list[str]:
        run = lab.sim(arguments)
        latency = run["latency_ms.mean"]
        received = [
            figure(rate(run, it), 1, most=aim) for it, aim in zip(["packets", "wire_packets"], packets)
        ]
        return [
            code(arguments),
            delivered(run, least),
            f"{figure(latency, 1, ' ms', most=mean)}; {figure(run['latency_ms.p99'], 0, ' ms', most=p99)}",
            figure(latency / run["direct_latency_ms.mean"], 2, most=slower),
            "; ".join(received),
            figure(rate(run, "upkeep_messages"), 1),
        ]

    broadcast = "--scenario broadcast --upload 1mbit"
    rows = [
        row("--profile fast", slower=1.15, packets=(80, 150)),
        row("--peers 16000 --duration 60s", slower=1.15, packets=(80, 150)),
        row(PLANETLAB, slower=1.15),
        row("--loss 0.02", least=0, p99=1.25 * lab.sim("--profile fast")["latency_ms.p99"]),
        row("--profile lean", mean=200, packets=(25, 40)),
        row(broadcast, p99=400),
        row("--guests 70%", least=99.5, slower=1.5),
        row("--guests 70% --churn 10m", least=98),
    ]
    heading = "Arguments | Delivered | Latency, mean; p99 | Mean latency, relative to a direct link | Packets with messages; all packets | Upkeep messages"
    stretch = figure(lab.sim(PLANETLAB)["route_stretch"], 2, most=1.45)
    busiest = figure(lab.sim(broadcast)["per_peer_s.bytes_out.max"] * 8 / 1000, 0, " kbit/s", most=1000)
    also = f"With PlanetLab's delays, a lookup takes {stretch} times the direct delay. In `broadcast`, the busiest peer sends {busiest}."
    return f"{table(caption(lab), heading, rows)}{also}\n\n"


def interest(lab: Lab) -> str:
    def play(arguments: str) -> Report:
        return lab.sim(f"--duration 60s {arguments}")

    def row(
        arguments: str,
        near: tuple[float, float] = (0, inf),
        seen: float = 0,
        ghosts: float = inf,
        error: float = inf,
        messages: float = inf,
        busiest: float = inf,
    ) -> list[str]:
        run = play(arguments)
        mean, most = rate(run, "messages"), run["per_peer_s.messages.max"]
        return [
            code(arguments.replace(TRACE, "TRACE")),
            figure(run["interest.of_interest"], 1, "", *near),
            share(run["interest.seen"], seen),
            figure(run["interest.ghosts"], 3, most=ghosts),
            figure(run["interest.error.p99"], 1, " m", most=error),
            f"{figure(mean, 1, most=messages)}; {figure(most, 0, most=busiest * mean)}",
        ]

    school, sea = "--scenario fish --peers 900", "--scenario fish --peers 2700"
    regions, everyone = play(f"{sea} --filter regions"), play(f"{TRACE} --filter broadcast")
    near = 0.85 * regions["interest.of_interest"], 1.15 * regions["interest.of_interest"]
    rows = [
        row(
            sea,
            near,
            seen=99,
            ghosts=0.01,
            error=2,
            messages=min(30, rate(regions, "messages") / 8),
            busiest=10,
        ),
        row(f"{sea} --filter regions"),
        row(school),
        row("--scenario fish --peers 9000 --size 3162", messages=1.25 * rate(play(school), "messages")),
        row(f"{school} --churn 10m --loss 0.02", seen=97, ghosts=0.05),
        row(f"{school} --skew"),
        row(TRACE, seen=97, messages=rate(everyone, "messages") / 6),
        row(f"{TRACE} --filter broadcast"),
    ]
    heading = "Arguments | Entities in range | Seen | Ghosts | Position error, p99 | Messages, mean; at the busiest peer"
    error = figure(play(f"{school} --skew")["clock_error_ms.p99"], 2, " ms", most=10)
    also = f"With `--skew`, the shared clocks of peers that see each other differ by {error} at the 99th percentile."
    return f"{table(caption(lab, '--duration 60s'), heading, rows)}`TRACE` is `{TRACE}`.\n{also}\n\n"


def octree(lab: Lab) -> str:
    plays = ["--scenario fish --peers 450 --warmup 15s --duration 15s", f"--duration 60s {TRACE}"]
    changes = ["", "--set cell-error=0.2", "--set cell-crowd=12", "--set cell-stay=6s"]
    rows = [
        [code(it), *(figure(rate(lab.sim(f"{play} {it}"), "messages"), 1) for play in plays)]
        for it in changes
    ]
    return table(caption(lab), f"Change | `{plays[0]}` | `--duration 60s TRACE`", rows)


def events(lab: Lab) -> str:
    def play(arguments: str) -> Report:
        return lab.sim(f"--scenario events --peers 100 {arguments}")

    def missed(run: Report, most: float = 0.001) -> str:
        return f"{figure(run['events.missed'], 0, most=most * run['events.steps'])} of {run['events.steps']:,.0f}"

    def action(number: int, deliveries: int, messages: int, heger: int) -> list[str]:
        single, whole = (play(f"--action {number} --send {it}") for it in ["single", "continuous"])
        return [
            f"`--action {number}`",
            figure(single["events.deliveries"], 0, least=0.95 * deliveries, most=1.2 * deliveries),
            f"{whole['events.deliveries']:,.0f}; {figure(whole['events.messages'], 0, most=messages)}",
            f"{heger:,}",
            f"{missed(single)}; {missed(whole)}",
        ]

    def variant(arguments: str, most: float) -> list[str]:
        run = play(arguments)
        return [
            code(arguments),
            "",
            f"{run['events.deliveries']:,.0f}; {run['events.messages']:,.0f}",
            "",
            missed(run, most),
        ]

    aims = [
        (1, 640_000, 25_000, 16_175),
        (2, 643_000, 25_000, 16_315),
        (3, 1_470_000, 28_000, 18_860),
        (4, 15_000_000, 42_000, 36_998),
    ]
    rows = list(itertools.starmap(action, aims))
    rows += [variant("--action 1 --area maximum", 0.001)]
    rows += [variant(f"--action {it} --churn 10m --loss 0.02", 0.01) for it in [1, 4]]
    heading = "Arguments | `--send single`: deliveries | `--send continuous`: deliveries; messages | Heger's best | Steps missed, single; continuous"
    return table(caption(lab, "--scenario events --peers 100"), heading, rows)


TABLES = [cost, interest, faults, rogues, tuned, paper, chaos, events, octree]
