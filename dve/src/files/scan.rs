//! Reading a whole file to hash it or to copy it, a little at a time so that play goes on.

use super::{
    blob::{Blob, Draft},
    manifest::{Layout, Manifest},
};
use crate::{Error, FileHash};

/// The most bytes that are read in one go.
const STEP: usize = 1024 * 1024;

pub(super) struct Scan {
    blob: Blob,
    manifest: Manifest,
    copy: Option<Draft>,
}

impl Scan {
    pub(super) fn new(blob: Blob, size: u64, copy: Option<Draft>) -> Self {
        Self { blob, manifest: Manifest::new(Layout { size }), copy }
    }

    /// Returns whether it is over.
    pub(super) fn advance(&mut self) -> Result<bool, Error> {
        let mut bytes = 0;
        while let Some(piece) = self.manifest.next().filter(|_| bytes < STEP) {
            let range = self.manifest.layout.range(piece);
            let data = self.blob.read(range.clone())?;
            self.copy.iter_mut().try_for_each(|copy| copy.write(range.start, &data))?;
            self.manifest.add(&data);
            bytes += data.len();
        }
        Ok(self.manifest.next().is_none())
    }

    /// The manifest, with the copy if there is one that has this hash, and else the original.
    pub(super) fn finish(self, hash: Option<FileHash>) -> Result<(Manifest, Blob), Error> {
        let copy = self.copy.filter(|_| hash == Some(self.manifest.hash()));
        Ok((self.manifest, copy.map_or(Ok(self.blob), Draft::finish)?))
    }
}
