import array
import math
import pickle
from dataclasses import dataclass
from typing import ClassVar

import pytest
from conftest import expect

from palmier import Unreadable, decode, encode, errors, events


@dataclass
class Player:
    health: int
    bag: tuple
    kind: ClassVar[str] = "player"


def nested(depth):
    value = None
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        0,
        -(2**63),
        2**64 - 1,
        2**53 + 1,
        1.0,
        math.inf,
        "é🌴",
        b"\xff",
        {(1, 2): {3: []}},
    ],
)
def test_values_keep_their_types(value):
    assert repr(decode(encode(value))) == repr(value)


def test_a_dataclass_is_written_like_a_rust_struct():
    assert encode(Player(100, (1,))) == b"\x82\xa6health\x64\xa3bag\x91\x01"


def test_arrays_become_lists():
    assert decode(encode([array.array("i", [1, 2]), bytearray(b"a")])) == [[1, 2], b"a"]


def test_the_nesting_limit_is_the_librarys(pair):
    me = pair[0].spawn("it", "it", nested(64), at=(0, 0))
    assert pair[0].own(me).state == nested(64)
    with pytest.raises(errors.DataError, match="64 deep"):
        encode(nested(65))
    with pytest.raises(errors.DataError):
        decode(b"\x91" * 65 + b"\xc0")


def test_what_cannot_be_written_says_why():
    cycle, bomb = {}, []
    cycle["self"] = [cycle]
    for _ in range(60):
        bomb = [bomb, bomb]
    for value, error, text in [
        (cycle, errors.DataError, "contains itself"),
        (bomb, errors.TooLargeError, "65536"),
        (2**64, errors.DataError, "integer"),
        (-(2**63) - 1, errors.DataError, "integer"),
        ({"a": {1}}, TypeError, "'set'"),
        (Player, TypeError, "'type'"),
        ("\ud800", UnicodeEncodeError, "surrogate"),
    ]:
        with pytest.raises(error, match=text):
            encode(value)


@pytest.mark.parametrize("data", [b"\x81\x80\x01", b"\xd4\x05\x00"], ids=["map key", "extension"])
def test_a_state_that_python_cannot_hold_is_unreadable(pair, data):
    ada, bob = pair
    bob.spawn("chest", "eye", at=(0, 0), sees=50)
    ada.place("chest", "things", "chest", 1, at=(1, 1)).result()
    ada.put("things", "chest", data).result()
    news = (events.Entered, events.Changed)
    seen = expect(bob, news, lambda it: isinstance(it.seen.state, Unreadable)).seen
    assert seen.state.data == data


def test_errors_cross_processes_with_their_fields(pair):
    with pytest.raises(errors.StaleError) as caught:
        pair[0].put("a", "b", b"", expect=3).result()
    assert pickle.loads(pickle.dumps(caught.value)).version == 0
