"""Why a call or a request has failed.

A call that raises has sent and changed nothing. A request raises when it is waited for, or else
ends in `events.Failed`.
"""


class Error(Exception):
    """The base of Palmier's errors."""


class InvalidError(Error, ValueError):
    """An argument cannot be used, such as an empty name or a number out of its range."""


class TooLargeError(InvalidError):
    """Something exceeds a limit."""


class DataError(InvalidError):
    """A value cannot be written as MessagePack, or bytes cannot be read as that."""


class NameTakenError(InvalidError):
    """This peer has an entity with that name."""


class StartError(Error):
    """An address, a setting or the data folder keeps the peer from starting."""


class NotJoinedError(Error):
    """This needs the shared clock. Wait for `events.Joined`."""


class StoppedError(Error):
    """This peer has stopped, for good."""


class BusyError(Error):
    """Too much is under way already. Try again shortly."""


class UnavailableError(Error):
    """No answer came in time. A write may or may not have happened, so read to find out."""


class UndoneError(Error):
    """The program unsubscribed, left the zone or unshared the file before the request ended."""


class NoSuchEntityError(Error, LookupError):
    """The entity has been despawned, or is another peer's."""


class UnknownOwnerError(Error, LookupError):
    """The entity is neither in view nor lately found."""


class DeclinedError(Error):
    """A handover has failed, and the entity is still this peer's."""


class RefusedError(Error):
    """A request is refused, and will never have an effect."""

    reason: str
    """Why, which may be another peer's text."""


class UnansweredError(Error):
    """A request may or may not have had its effect. `World.ask_again` finds out."""


class NoSuchRequestError(Error, LookupError):
    """The request is settled, or too old to be repeated or answered."""


class WriteError(Error):
    """A write has changed nothing."""


class StaleError(WriteError):
    """The object is not at the expected version."""

    version: int
    """The object's present version."""
    provisional: bool
    """Whether that is known only to peers that are cut off from the rest."""
    write: int
    """In a transaction: which write it is, counted from 0."""


class NotFinalError(WriteError):
    """A claim cannot be final while this peer is cut off. Try again later."""


class FullError(WriteError):
    """The group, a data folder or this peer's share at the group's root is full."""


class ForbiddenError(WriteError):
    """That is another peer's to change, or the game's rules refuse it."""


class LockedError(WriteError):
    """The object is part of a trade. Try again shortly."""


class FileError(Error):
    """A file cannot be read or written."""
