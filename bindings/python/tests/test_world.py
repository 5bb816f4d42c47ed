"""The calls of a world, in the simulator."""

import math
from functools import reduce

import pytest
from conftest import expect, started

import palmier
from palmier import Field, Interest, Latest, Protocol, Rate, Sphere, errors, events, outcomes


def test_an_entity_is_seen_with_all_its_traits(sim, pair):
    ada, bob = pair
    kind = Protocol("player", prediction="hold", rates=[Rate(0.01, 0.05)])
    eye = bob.spawn(kind, "Bob", at=(0, 0), sees=Interest((50, 50, 9), having=4), layer="cave")
    me = ada.spawn(kind, "Ada", {"hp": 1}, at=(1, 2), size=2, attributes=5, layer="cave")
    ada.spawn(kind, "unwanted", at=(1, 2), layer="cave")
    ada.spawn(kind, "elsewhere", at=(1, 2), attributes=4)
    ada.teleport(me, (3, 4, 5))
    ada.turn_to(me, (0, 0, 1, 0))
    ada.set_values(me, [0.5])
    ada.set_state(me, {"hp": 2})
    sim.run(5)
    [seen] = bob.visible(eye)
    assert (seen.entity, seen.owner, seen.name, seen.protocol) == (me, ada.id, "Ada", "player")
    assert (seen.state, seen.coarse, seen.size, seen.attributes) == ({"hp": 2}, False, 2, 5)
    assert seen.position == pytest.approx((3, 4, 5), abs=0.02)
    assert abs(seen.orientation[2]) == pytest.approx(1, abs=0.02)
    assert seen.values == pytest.approx([0.5], abs=0.02)
    assert (seen.layer, seen.parent, seen.object) == (palmier.layer("cave"), None, None)
    assert bob.drawn_at(me, bob.clock() - 0.5).position == pytest.approx(seen.position)
    ada.despawn(me)
    assert expect(bob, events.Left).observer == eye


def test_an_attachment_ends_with_its_parent(pair):
    ada, bob = pair
    cart = ada.spawn("thing", "cart", at=(0, 0))
    me = bob.spawn("thing", "Bob", at=(1, 0), sees=50)
    expect(bob, events.Entered)
    bob.attach(me, cart, (0, 0, 1))
    assert bob.own(me).parent == cart
    ada.despawn(cart)
    assert expect(bob, events.Detached).entity == me


def test_an_entity_is_requested_and_handed_over(pair):
    ada, bob = pair
    ball = ada.spawn("thing", "ball", 1, at=(0, 0))
    bob.add_protocol("thing")
    bob.watch(50, at=(0, 0))
    expect(bob, events.Entered)
    assert bob.find("ball").result().seen.entity == ball
    wish = bob.request(ball)
    asked = expect(ada, events.Requested)
    assert ada.hand_over(asked.entity, asked.request.sender).result() == outcomes.HandedOver()
    assert wish.result() == outcomes.Granted()
    assert expect(bob, events.Adopted).sender == ada.id
    with pytest.raises(errors.NoSuchEntityError):
        ada.move_to(ball, (1, 1))


def test_a_boss_is_spawned_once_and_outlives_its_owner(sim):
    ada, bob, *_ = started(sim, 5)
    bob.spawn("monster", "eye", at=(0, 0), sees=50)
    first, second = (
        it.spawn_once("b", "monster", "boss", 9, at=(1, 1)).result() for it in (ada, bob)
    )
    assert (first.new, second.new, first.entity) == (True, False, second.entity)
    sim.run(5)
    sim.crash(ada)
    assert expect(bob, events.Adopted).seen.state == 9


def test_conditions_choose_among_events(sim, pair):
    ada, bob = pair
    ear = bob.watch(50, at=(0, 0))
    number = Field("n")
    when = (number > 1) & (number <= 4) & (number != 3) | (number == 2**64 - 1) | ~(number >= 1)
    listener = bob.listen(ear, "blast", when=when)
    sim.run(2)
    for n in [*range(6), 2**64 - 2, 2**64 - 1]:
        ada.raise_event("blast", {"n": n}, area=Sphere((1, 1), 5))
    sim.run(2)
    heard = [it for it in iter(bob.poll, None) if isinstance(it, events.Heard)]
    assert [it.occurrence.data["n"] for it in heard] == [0, 2, 4, 2**64 - 1]
    assert (heard[0].listener, heard[0].entity) == (listener, ear)
    assert (heard[0].occurrence.area, heard[0].occurrence.sender) == (
        [Sphere((1, 1, 0), 5)],
        ada.id,
    )


def test_zones_nest(pair):
    ada, bob = pair
    me = bob.spawn("player", "Bob", at=(0, 0))
    bob.listen(me, "bell")
    bob.join_zone(me, "castle/cellar").result()
    members = ada.zone_members("castle").result().members
    assert members == [palmier.ZoneMember("castle/cellar", "Bob", bob.id, me)]
    ada.raise_event("bell", zone="castle")
    assert expect(bob, events.Heard).occurrence.zones == ["castle"]


@pytest.mark.parametrize("delivery", ["reliable", "ordinary", Latest(1)])
def test_messages_arrive_as_bytes(sim, pair, delivery):
    ada, bob = pair
    me = bob.spawn("player", "Bob", at=(0, 0))
    bob.subscribe("chat").result()
    sim.run(1)
    ada.find("Bob").result()
    ada.publish("chat", "é", delivery)
    message = expect(bob, events.Message)
    assert (message.group, message.data, message.sender) == ("chat", "é".encode(), ada.id)
    ada.send(bob.id, memoryview(b"a"), delivery)
    assert expect(bob, events.Direct) == events.Direct(b"a", ada.id)
    ada.tell(me, bytearray(b"b"), delivery)
    assert expect(bob, events.Told) == events.Told(me, b"b", ada.id)


def test_a_message_to_the_dead_comes_back(sim, pair):
    ada, bob = pair
    sim.crash(bob)
    ada.send(bob.id, b"hello")
    lost = expect(ada, events.Undelivered)
    assert (lost.data, lost.to, lost.group) == (b"hello", bob.id, None)


def test_regions_show_avatars(pair):
    ada, bob = pair
    ada.enter_region("inn", b"a")
    bob.enter_region("inn", b"b")
    assert expect(ada, events.Arrived) == events.Arrived("inn", bob.id, b"b")
    assert ada.avatars("inn") == {bob.id: b"b"}
    bob.unsubscribe("inn")
    assert expect(ada, events.Departed).peer == bob.id


def test_questions_are_answered_refused_or_repeated(pair):
    ada, bob = pair
    slow = ada.ask(bob.id, "sum", [1, 2], timeout=1)
    request = expect(bob, events.Asked).request
    with pytest.raises(errors.UnansweredError):
        slow.result()
    again = ada.ask_again(slow)
    bob.answer(request, sum(request.data))
    assert again.result().data == 3
    ada.ask(bob.id, "sum")
    bob.refuse(expect(bob, events.Asked).request, "no")
    assert expect(ada, events.Failed).error.reason == "no"


def test_one_player_wins_a_claim(pair):
    ada, bob = pair
    assert ada.put("loot", "gem", "Ada", expect=0).result() == outcomes.Written(1, False)
    with pytest.raises(errors.StaleError) as caught:
        bob.transaction("loot").put("bag", b"").put("gem", "Bob", expect=0).commit().result()
    assert (caught.value.version, caught.value.write, caught.value.provisional) == (1, 1, False)
    assert bob.get("loot", "gem").result() == outcomes.Read(b"Ada", 1, False, ada.id)


def test_a_transaction_places_owns_expires_and_deletes(sim, pair):
    ada, bob = pair
    bob.spawn("loot", "eye", at=(0, 0), sees=50)
    ada.put("g", "old", b"")
    writes = ada.transaction("g").delete("old").put("mine", b"", owned=True)
    writes.place("loot", "gem", {"worth": 3}, at=(1, 1), expires_in=20).commit().result()
    seen = expect(bob, (events.Entered, events.Changed), lambda it: it.seen.object).seen
    assert (seen.state, seen.object.name) == ({"worth": 3}, "gem")
    with pytest.raises(errors.ForbiddenError):
        bob.delete("g", "mine").result()
    sim.run(30)
    assert [it.name for it in bob.list("g").result().objects] == ["mine"]


def test_a_provisional_write_comes_back_as_a_conflict(sim):
    *rest, ada = started(sim, 6)
    rest[0].put("g", "door", "shut").result()
    ada.subscribe("g").result()
    sim.run(10)
    sim.partition([ada])
    sim.run(60)
    assert ada.put("g", "door", "open").result().provisional
    with pytest.raises(errors.NotFinalError):
        ada.put("g", "key", b"", expect=0).result()
    rest[0].put("g", "door", "locked").result()
    sim.heal()
    sim.run(60)
    conflict = expect(ada, events.Conflict)
    assert (conflict.lost, conflict.object.value) == (b"open", b"locked")


def test_files_travel_by_hash(pair, tmp_path):
    ada, bob = pair
    content = bytes(range(256)) * 1000
    (tmp_path / "map").write_bytes(content)
    shared = ada.share_file(tmp_path / "map").result()
    assert bob.fetch_file(shared.hash, tmp_path / "copy").result().data is None
    assert (tmp_path / "copy").read_bytes() == content
    assert ada.fetch(bob.share(b"skin").result().hash, most=4).result().data == b"skin"
    with pytest.raises(errors.FileError, match="missing"):
        ada.share_file(tmp_path / "missing").result()


def test_a_request_ends_once(sim, pair):
    ada, _ = pair
    waited, unwaited = ada.put("g", "a", b""), ada.put("g", "b", b"")
    with pytest.raises(TimeoutError):
        unwaited.result(timeout=0)
    waited.result()
    sim.run(5)
    [done] = [it for it in iter(ada.poll, None) if isinstance(it, events.Done)]
    assert done.ticket is unwaited
    assert done.outcome is unwaited.result()


def test_bad_arguments_name_their_cause(pair):
    ada, bob = pair
    me = ada.spawn("player", "Ada", at=(0, 0))
    deep = reduce(lambda it, _: ~it, range(2000), Field("a") == 1)
    for call, error, text in [
        (lambda: ada.move_to(me, (1,)), ValueError, "2 or 3"),
        (lambda: ada.move_to(me, (math.nan, 0)), errors.InvalidError, "coordinate"),
        (lambda: ada.spawn("player", "Ada", at=(0, 0)), errors.NameTakenError, "name"),
        (lambda: ada.watch("far", at=(0, 0)), TypeError, "radius"),
        (lambda: ada.send("bob", b""), errors.InvalidError, "hex"),
        (lambda: ada.send(bob.id, {}), TypeError, "encode"),
        (lambda: ada.send(bob.id, b"", "fast"), errors.InvalidError, "delivery"),
        (lambda: ada.publish("g", bytes(70_000)), errors.TooLargeError, "65536"),
        (lambda: ada.transaction("g").put("a", None), TypeError, "None"),
        (lambda: ada.transaction("g").put("a", {}).commit(), TypeError, "encode"),
        (lambda: ada.ask(bob.id, "q", timeout=-1), errors.InvalidError, "time"),
        (lambda: ada.raise_event("bell"), errors.InvalidError, "no zone"),
        (lambda: ada.listen(me, "t", when=deep), errors.TooLargeError, "parts"),
        (lambda: 1 < Field("a") < 3, TypeError, "&"),
        (lambda: ada.wait(math.nan), errors.InvalidError, "timeout"),
    ]:
        with pytest.raises(error, match=text):
            call()
