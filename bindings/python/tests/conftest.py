import subprocess
import sys
from contextlib import ExitStack

import pytest

from palmier import Simulation, World

LOOPBACK = "127.0.0.1:0"
PATIENCE = 60


def expect(world, kind, where=lambda _: True):
    """Skips to the next event of a kind, in real or simulated time."""
    deadline = world.now() + PATIENCE
    while event := world.wait(deadline - world.now()):
        if isinstance(event, kind) and where(event):
            return event
    pytest.fail(f"no {kind} has come")


def started(sim, count, **options):
    worlds = [sim.start(**options) for _ in range(count)]
    sim.run_until(lambda: all(world.status().joined for world in worlds))
    return worlds


@pytest.fixture
def sim():
    return Simulation(seed=7, delay=0.02)


@pytest.fixture
def pair(sim):
    return started(sim, 2)


@pytest.fixture
def real():
    """Starts peers on loopback."""
    with ExitStack() as stack:
        yield lambda name="test", **options: stack.enter_context(
            World(name, listen=LOOPBACK, **options)
        )


@pytest.fixture
def python(tmp_path):
    """Starts programs outside the checkout."""
    with ExitStack() as stack:

        def start(*arguments):
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            process = subprocess.Popen(
                [sys.executable, *map(str, arguments)], cwd=tmp_path, text=True, **pipes
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start
