//! The calls about files. They may hash or touch the disk, so they let go of the GIL.

use std::path::PathBuf;

use palmier::{Bytes, FileHash};
use pyo3::prelude::*;

use super::Peer;
use crate::arguments::Arg;

#[pymethods]
impl Peer {
    fn share(&self, py: Python<'_>, data: Arg<Bytes>) -> PyResult<u64> {
        self.begin(|it| py.detach(|| it.share(data.0)))
    }

    fn share_file(&self, py: Python<'_>, path: PathBuf) -> PyResult<u64> {
        self.begin(|it| py.detach(|| it.share_file(path)))
    }

    fn fetch(&self, hash: Arg<FileHash>, most: u64) -> PyResult<u64> {
        self.begin(|it| it.fetch(hash.0, most))
    }

    fn fetch_file(&self, py: Python<'_>, hash: Arg<FileHash>, path: PathBuf) -> PyResult<u64> {
        self.begin(|it| py.detach(|| it.fetch_file(hash.0, path)))
    }

    fn unshare(&self, hash: Arg<FileHash>) -> PyResult<()> {
        self.world().map(|it| it.unshare(hash.0))
    }
}
