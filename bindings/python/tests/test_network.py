"""Real peers on loopback: starting, waiting and leaving."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import LOOPBACK, PATIENCE, expect

from palmier import World, errors, events

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals or fork")

JOIN = """
import asyncio, os, signal, sys, threading
from palmier import Simulation, World
signal.signal(signal.SIGINT, signal.default_int_handler)
world = World("test", bootstrap=sys.argv[1])
world.subscribe("chat").result()
"""


def test_an_invitation_brings_the_name_and_the_secret(real):
    host = real("private", secret="sesame")
    expect(host, events.Joined)
    invitation = host.invitation()
    friend = real("other", bootstrap=str(invitation))
    expect(friend, events.Joined)
    assert (friend.name, invitation.is_public) == ("private", False)
    assert invitation.text not in repr(invitation)
    assert host.port_mapping().state == "off"


def test_another_version_is_refused(real, caplog):
    host = real(version=3, plays_with="2..")
    with (
        real(bootstrap=host.addresses(), version=1) as old,
        pytest.raises(errors.StoppedError),
    ):
        old.get("a", "b").result(PATIENCE)
    assert "Refused" in caplog.text
    assert list(old)[-1] == events.Stopped()


def test_a_folder_is_free_after_close_and_keeps_the_player(real, tmp_path):
    with real(data_dir=tmp_path) as first:
        first.put("saves", "ada", "level 2").result(PATIENCE)
        with pytest.raises(errors.StartError, match="folder"):
            real(data_dir=tmp_path)
    with pytest.raises(errors.StoppedError):
        first.get("saves", "ada")
    second = real(data_dir=tmp_path)
    assert second.id == first.id
    assert second.get("saves", "ada").result(PATIENCE).value == b"level 2"


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"bootstrap": "no address"}, "not an address"),
        ({"bootstrap": "palmier1pgrxxetvd3shyy3qx2rqqkvxx"}, "invitation"),
        ({"profile": "quick"}, "paper, fast or lean"),
        ({"settings": {"speed": 1}}, "does not exist"),
        ({"keep_all": True}, "data folder"),
    ],
)
def test_a_bad_start_names_its_cause(real, options, text):
    with pytest.raises(errors.Error, match=text):
        real(**options)


def test_tasks_share_a_world(real):
    host = real()

    async def read(world):
        return [event async for event in world]

    async def main():
        async with World("test", bootstrap=host.addresses()) as world:
            reader = asyncio.create_task(read(world))
            writes = await asyncio.gather(*(world.put("g", "n", str(n)) for n in range(50)))
            assert [it.version for it in writes] == list(range(1, 51))
            question = world.ask(host.id, "slow")
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(question, 0.001)
            asked = await asyncio.to_thread(expect, host, events.Asked)
            host.answer(asked.request, 42)
            assert [it.data for it in await asyncio.gather(question, question)] == [42, 42]
        assert (await reader)[-1] == events.Stopped()

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_closing_ends_the_waits_of_other_threads(real):
    host = real()
    world = real(bootstrap=host.addresses())
    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(list, world) for _ in range(2)]
        question = pool.submit(world.ask(host.id, "unheeded").result)
        expect(host, events.Asked)
        world.close()
        assert sum(it.result(PATIENCE).count(events.Stopped()) for it in readers) == 1
        assert isinstance(question.exception(PATIENCE), errors.Error)


def test_a_dropped_world_leaves_after_its_last_ticket(real):
    host = real()
    World("test", bootstrap=host.addresses(), listen=LOOPBACK).put("g", "n", "v").result(PATIENCE)
    assert host.get("g", "n").result(PATIENCE).value == b"v"


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("", 0),
        ("raise ValueError", 1),
        ("threading.Thread(target=list, args=[world], daemon=True).start()", 0),
        pytest.param("os.wait() if os.fork() else sys.exit()", 0, marks=posix),
    ],
)
def test_a_program_that_ends_finishes_its_writes(real, python, ending, code):
    host = real()
    program = python("-c", f"{JOIN}world.put('g', 'n', 'v')\n{ending}", host.addresses()[0])
    assert program.wait(20) == code, program.stderr.read()
    assert host.get("g", "n").result(PATIENCE).value == b"v"


@posix
@pytest.mark.parametrize(
    "wait",
    [
        "list(world)",
        "async def main():\n async with world:\n  async for _ in world: pass\nasyncio.run(main())",
        "sim = Simulation(); sim.start(); sim.run(1e12)",
    ],
)
def test_ctrl_c_ends_a_wait(real, python, wait):
    # The timer's thread can send it only if the wait lets go of the GIL.
    interrupt = "threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()\n"
    program = python("-c", JOIN + interrupt + wait, real().addresses()[0])
    assert program.wait(PATIENCE) == -signal.SIGINT, program.stderr.read()
