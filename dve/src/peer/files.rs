//! The game's calls about files.

use std::path::Path;

use bytes::Bytes;
use palmier_overlay::Overlay;

use super::Peer;
use crate::{Error, FileHash, Ticket, context::Context, files::Files, limits::MAX_FILE};

#[allow(missing_docs, reason = "`World` explains each")]
impl Peer {
    pub fn share(&mut self, overlay: &mut Overlay, data: Bytes) -> Result<Ticket, Error> {
        self.ask_files(overlay, |files, cx, ticket| files.share(cx, ticket, data))
    }

    pub fn share_file(&mut self, overlay: &mut Overlay, path: &Path) -> Result<Ticket, Error> {
        self.ask_files(overlay, |files, cx, ticket| files.share_file(cx, ticket, path))
    }

    pub fn fetch(
        &mut self,
        overlay: &mut Overlay,
        hash: FileHash,
        most: u64,
    ) -> Result<Ticket, Error> {
        self.ask_files(overlay, |files, cx, ticket| files.fetch(cx, ticket, hash, (None, most)))
    }

    pub fn fetch_file(
        &mut self,
        overlay: &mut Overlay,
        hash: FileHash,
        path: &Path,
    ) -> Result<Ticket, Error> {
        self.ask_files(overlay, |files, cx, ticket| {
            files.fetch(cx, ticket, hash, (Some(path), MAX_FILE))
        })
    }

    pub fn unshare(&mut self, overlay: &mut Overlay, hash: FileHash) {
        self.files.iter_mut().for_each(|files| files.unshare(&mut self.services.on(overlay), hash));
    }

    fn ask_files(
        &mut self,
        overlay: &mut Overlay,
        start: impl FnOnce(&mut Files, &mut Context, Ticket) -> Result<(), Error>,
    ) -> Result<Ticket, Error> {
        self.request(overlay, |peer, overlay, ticket| {
            start(peer.files.get_or_insert_default(), &mut peer.services.on(overlay), ticket)
        })
    }
}
