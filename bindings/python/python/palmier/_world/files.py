"""The calls about files."""

from os import PathLike

from .. import outcomes
from .._arguments import Payload
from .._ticket import Ticket
from .base import Base


class Files(Base):
    def share(self, data: Payload) -> Ticket[outcomes.Shared]:
        """Lets other peers fetch these bytes by their hash, for as long as this peer runs."""
        return self._begin(self._peer.share, data)

    def share_file(self, path: str | PathLike[str]) -> Ticket[outcomes.Shared]:
        """The same for a file, which is read as others ask for it."""
        return self._begin(self._peer.share_file, path)

    def fetch(self, hash: str, *, most: int) -> Ticket[outcomes.Fetched]:
        """Fetches a file of at `most` so many bytes into memory, and shares it."""
        return self._begin(self._peer.fetch, hash, most)

    def fetch_file(self, hash: str, path: str | PathLike[str]) -> Ticket[outcomes.Fetched]:
        """The same to a path. The file replaces what is there once it is whole."""
        return self._begin(self._peer.fetch_file, hash, path)

    def unshare(self, hash: str) -> None:
        """Stops sharing and fetching a file. What is on the disk stays."""
        self._peer.unshare(hash)
