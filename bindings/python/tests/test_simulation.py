import asyncio

import pytest
from conftest import expect, started

from palmier import Simulation, errors, events
from palmier.sim import Folder


def history(seed):
    sim, log = Simulation(seed, skew=True), []
    sim.set_faults(loss=0.05, duplication=0.05, reordering=0.01)

    async def bot(world):
        await world.subscribe("chat")
        await asyncio.sleep(1)
        world.publish("chat", world.id)
        async for event in world:
            log.append((sim.now(), world.id, repr(event)))

    async def main():
        tasks = [asyncio.create_task(bot(sim.start())) for _ in range(8)]
        await asyncio.sleep(10)
        sim.crash(sim.worlds[3])
        await tasks[3]
        await asyncio.sleep(20)

    sim.run_async(main())
    return log, [world.counters() for world in sim.worlds]


def test_equal_seeds_give_equal_runs():
    assert history(1) == history(1) != history(2)


def test_a_wait_ends_at_the_moment_of_its_news(sim, pair):
    ada, bob = pair
    sim.run(5)
    began = sim.now()
    assert ada.route(bob.id, b"").result().hops == 1
    assert sim.now() - began == pytest.approx(0.04, abs=0.002)
    expect(bob, events.Routed)
    began = sim.now()
    assert bob.wait(1000) is None
    assert sim.now() - began == pytest.approx(1000, abs=1e-6)
    with pytest.raises(TimeoutError):
        sim.run_until(lambda: False, timeout=1)


def test_a_cancelled_wait_loses_no_outcome(sim, pair):
    ada, bob = pair

    async def main():
        await asyncio.sleep(5)
        # One of these ends at the very moment of its outcome.
        for timeout in [0.039999, 0.04, 0.040001]:
            ticket = ada.route(bob.id, b"")
            task = asyncio.ensure_future(ticket)
            asyncio.get_running_loop().call_later(timeout, task.cancel)
            await asyncio.sleep(1)
            ends = [it.ticket for it in iter(ada.poll, None) if isinstance(it, events.Done)]
            assert ends == ([ticket] if task.cancelled() else [])

    sim.run_async(main())


def test_time_passes_while_a_backlog_is_awaited(sim, pair):
    async def main():
        return await asyncio.gather(*(pair[0].put(f"g{n % 7}", str(n), b"") for n in range(600)))

    assert {it.version for it in sim.run_async(main())} == {1}


def test_a_crash_ends_what_is_awaited(sim, pair):
    ada, bob = pair

    async def main():
        began = sim.now()
        asyncio.get_running_loop().call_later(1, sim.crash, ada)
        with pytest.raises(errors.UnansweredError):
            await ada.ask(bob.id, "unheeded")
        assert sim.now() == pytest.approx(began + 1)

    sim.run_async(main())


def test_another_loop_cannot_await_a_simulated_world(pair):
    async def main():
        await pair[0].get("a", "b")

    with pytest.raises(RuntimeError, match="run_async"):
        asyncio.run(main())


def test_a_folder_outlasts_a_crash(sim):
    [old] = started(sim, 1, folder=Folder())
    old.put("saves", "ada", "level 2").result()
    assert sim.folder_bytes(old) > 0
    new = sim.restart(old)
    assert list(old)[-1] == events.Stopped()
    assert (new.id, sim.worlds) == (old.id, [new])
    assert new.get("saves", "ada").result().value == b"level 2"


def test_a_peer_behind_a_router_is_a_guest(sim, pair):
    [guest] = started(sim, 1, nat="strict")
    sim.run(10)
    assert (guest.status().guest, pair[0].status().guest) == (True, False)
    assert {link.peer for link in guest.links()} <= {world.id for world in pair}


def test_a_thin_link_slows_a_file(sim, pair):
    ada, bob = pair
    sim.set_link(ada, 100_000)
    shared, began = ada.share(bytes(1_000_000)).result(), sim.now()
    bob.fetch(shared.hash, most=shared.size).result()
    assert sim.now() - began > 10


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_round_trips_come_from_rows_or_a_file(tmp_path, encoding):
    (tmp_path / "table.csv").write_text("0,50\n50,0\n", encoding)
    for table in [tmp_path / "table.csv", [[0, 50], [50, 0]]]:
        sim = Simulation(round_trips=table)
        assert sim.delay(sim.start(), sim.start()) == 0.025


def test_bad_arguments_name_their_cause(sim):
    for call, text in [
        (lambda: sim.crash(Simulation().start()), "no world of this"),
        (lambda: sim.set_faults(loss=2), "0 to 1"),
        (lambda: sim.run(-1), "negative"),
        (lambda: sim.start(nat="cone"), "punchable"),
        (lambda: sim.start(settings={"leaf_set": 3}), "leaf-set"),
        (lambda: Simulation(round_trips=[[1, 2], [3]]), "line 2"),
    ]:
        with pytest.raises(errors.InvalidError, match=text):
            call()
