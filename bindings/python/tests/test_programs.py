"""The README, the examples and the player."""

import re
from pathlib import Path

from conftest import PATIENCE, expect

from palmier import events

ROOT = Path(__file__).parent.parent
FIRST, *SNIPPETS = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)

SETTING = """
import asyncio, secrets, time
import palmier
from palmier import Field, Simulation, Sphere, World, errors, events
stage = Simulation()
world, friend = stage.start(), stage.start()
friend.add_protocol("cart")
stage.run(5)
"""


def test_the_first_program_plays(real, python, tmp_path):
    assert (ROOT / "examples/meadow.py").read_text() == FIRST
    (tmp_path / "first.py").write_text(FIRST)
    host = real("meadow")
    host.spawn("player", "Bob", "hi", at=(3, 4), sees=100)
    program = python("first.py", host.addresses()[0])
    expect(host, (events.Entered, events.Changed), lambda it: it.seen.state == "hello")
    assert "'Bob' is at 3.0, 4.0\n" in program.stdout


def test_the_snippets_run_and_are_well_typed(python, tmp_path):
    (tmp_path / "snippets.py").write_text(SETTING + "\n".join(SNIPPETS))
    for program in [python("snippets.py"), python("-m", "mypy", "--strict", "snippets.py")]:
        output = program.communicate(timeout=PATIENCE)
        assert program.returncode == 0, output


def test_hops_grow_with_the_ring(python):
    output, _ = python(ROOT / "examples/hops.py", 8, 80).communicate(timeout=PATIENCE)
    small, large = (float(line.split()[1]) for line in output.splitlines()[1:])
    assert 0.5 < small <= 1 < large < 2


def test_the_player_sees_claims_and_ends(real, python):
    host = real("together")
    host.spawn("player", "host", {"language": "rust", "health": 7}, at=(0, 0))
    host.put("loot", "taken", "rust").result(PATIENCE)
    player = python(ROOT / "tests/player.py", host.addresses()[0])
    assert {player.stdout.readline() for _ in range(2)} == {"ready\n", "sees host rust 7\n"}
    for name, line in [("gem", "won gem\n"), ("taken", "lost taken\n")]:
        host.publish("table", name)
        assert player.stdout.readline() == line
    host.publish("table", "end")
    assert player.wait(PATIENCE) == 0
