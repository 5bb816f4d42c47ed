//! The runtime of a thread that Palmier starts.

use std::io;

use tokio::runtime::{Builder, Runtime};

/// A runtime that can be dropped within another, as it is when a start fails there.
pub(super) struct OwnRuntime(pub(super) Option<Runtime>);

impl OwnRuntime {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self(Some(Builder::new_current_thread().enable_all().build()?)))
    }

    pub(super) fn block_on(&self, task: impl Future<Output = ()>) {
        if let Some(runtime) = &self.0 {
            runtime.block_on(task);
        }
    }
}

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
