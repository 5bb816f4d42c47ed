"""The calls about groups, messages and questions."""

from .. import outcomes
from .._arguments import Delivery, Entity, Id, Payload
from .._records import Request
from .._ticket import Ticket
from ..errors import InvalidError
from .base import Base


class Messages(Base):
    def subscribe(self, group: str) -> Ticket[outcomes.Subscribed]:
        """Joins a group, to get its messages and its objects."""
        return self._begin(self._peer.subscribe, group)

    def unsubscribe(self, group: str) -> None:
        """Leaves a group or a region."""
        self._peer.unsubscribe(group)

    def enter_region(self, region: str, avatar: Payload) -> Ticket[outcomes.Subscribed]:
        """Joins a group as a region, whose visitors see each other's avatars."""
        return self._begin(self._peer.enter_region, region, avatar)

    def avatars(self, region: str) -> dict[Id, bytes]:
        """The other avatars in a region that this peer has entered."""
        return dict(self._peer.avatars(region))

    def set_secret(self, group: str, secret: Payload | None) -> None:
        """Keeps a group to the peers that give it this secret, or makes it public again."""
        self._peer.set_secret(group, secret)

    def publish(self, group: str, data: Payload, delivery: Delivery = "reliable") -> None:
        """Sends `events.Message` to all other members of a group. It needs no subscription."""
        self._peer.publish(group, data, delivery)

    def send(self, to: Id, data: Payload, delivery: Delivery = "reliable") -> None:
        """Sends `events.Direct` to one peer."""
        self._peer.send(to, data, delivery)

    def tell(self, entity: Entity, data: Payload, delivery: Delivery = "reliable") -> None:
        """Sends `events.Told` to the owner of an entity that is in view or lately found."""
        self._peer.tell(entity, data, delivery)

    def route(self, key: Id, data: Payload) -> Ticket[outcomes.Routed]:
        """Sends `events.Routed` to whichever peer owns a key."""
        return self._begin(self._peer.route, key, data)

    def trace(self, key: Id) -> Ticket[outcomes.Traced]:
        """Finds the way that a message to a key takes. No game hears of it."""
        return self._begin(self._peer.trace, key)

    def ask(
        self, to: Entity | Id, question: str, data: object = None, *, timeout: float | None = None
    ) -> Ticket[outcomes.Answered]:
        """Sends `events.Asked` to an entity's owner or a peer. It has its effect at most once.

        It fails with `RefusedError`, or with `UnansweredError` after 15 s or the `timeout`.
        """
        return self._begin(self._peer.ask, to, question, data, timeout)

    def ask_again(self, unanswered: Ticket[outcomes.Answered]) -> Ticket[outcomes.Answered]:
        """Repeats a request that has ended in `UnansweredError`, which never doubles its effect."""
        if unanswered._inbox is not self._inbox:
            raise InvalidError("the ticket is another peer's")
        return self._begin(self._peer.ask_again, unanswered._number)

    def answer(self, request: Request, data: object = None) -> None:
        """Answers a request. Change its entity first, so that both are saved together."""
        self._peer.answer(request._asking, data)

    def refuse(self, request: Request, reason: str) -> None:
        """Refuses a request, which ends in `RefusedError` with this reason."""
        self._peer.refuse(request._asking, reason)

    def ban(self, peer: Id) -> None:
        """Drops a peer's messages, events, entities, avatars and writes."""
        self._peer.ban(peer)

    def pardon(self, peer: Id) -> None:
        """Lifts a ban."""
        self._peer.pardon(peer)
