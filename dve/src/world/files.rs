//! The game's calls about files.

use std::path::Path;

use bytes::Bytes;

use crate::{Error, FileHash, Ticket, World};

impl World {
    /// Lets other peers fetch these bytes by their hash, for as long as this peer runs. It ends in
    /// [`Outcome::Shared`](crate::Outcome::Shared). Files take only the uplink that play leaves.
    pub fn share(&self, data: impl Into<Bytes>) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.share(overlay, data.into()))
    }

    /// The same for the file at a path, which is read as others ask for it. It is no longer shared
    /// once it is changed.
    pub fn share_file(&self, path: impl AsRef<Path>) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.share_file(overlay, path.as_ref()))
    }

    /// Fetches a file of at most `most` bytes into memory, from all who have any of it. This peer gets
    /// [`Event::Progress`](crate::Event::Progress) meanwhile, and shares what it has. It ends in
    /// [`Outcome::Fetched`](crate::Outcome::Fetched).
    ///
    /// After [`Error::Unavailable`], fetching it again goes on where it has stopped.
    pub fn fetch(&self, hash: FileHash, most: u64) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.fetch(overlay, hash, most))
    }

    /// The same to a path, which gets the file only once that is whole. A fetch that is cut short goes
    /// on from its `.part` file, also after a restart. If the path has the right file already, nothing
    /// is fetched, and any other file there is replaced.
    pub fn fetch_file(&self, hash: FileHash, path: impl AsRef<Path>) -> Result<Ticket, Error> {
        self.call(|peer, overlay| peer.fetch_file(overlay, hash, path.as_ref()))
    }

    /// Stops sharing and fetching a file, and frees its memory. What is on the disk stays.
    pub fn unshare(&self, hash: FileHash) {
        self.handle.with(|peer, overlay| peer.unshare(overlay, hash));
    }
}
