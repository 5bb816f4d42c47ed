//! One peer, real or simulated: its lifetime, its events and the ends of its requests.
//!
//! A call keeps the GIL unless it can take long. The peer's lock is held only for a moment, and
//! getting the GIL back from a busy thread would cost each call 5 ms.

mod entities;
mod events;
mod files;
mod insight;
mod messages;
mod objects;

use std::{
    collections::BTreeMap,
    mem,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use palmier::{Error, Outcome, Ticket, World};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::{bell::Bell, errors::raised, events::event, outcomes::end};

#[pyclass(frozen, module = "palmier._native")]
pub(crate) struct Peer {
    world: Mutex<Option<Arc<World>>>,
    /// The requests that ring the bell when they end, and make no event.
    awaited: Mutex<BTreeMap<u64, BoxFuture<'static, Result<Outcome, Error>>>>,
    #[pyo3(get)]
    bell: Bell,
}

impl Peer {
    pub(crate) fn new(world: World) -> Self {
        Self { world: Some(world.into()).into(), awaited: Mutex::default(), bell: Bell::default() }
    }

    pub(crate) fn world(&self) -> PyResult<Arc<World>> {
        let world = self.world.lock().clone();
        world.ok_or_else(|| raised(Error::Stopped))
    }

    fn call<T>(&self, call: impl FnOnce(&World) -> Result<T, Error>) -> PyResult<T> {
        call(&*self.world()?).map_err(raised)
    }

    fn begin(&self, call: impl FnOnce(&World) -> Result<Ticket, Error>) -> PyResult<u64> {
        self.call(call).map(Ticket::to_bits)
    }

    fn take(&self) -> impl Send + use<> {
        (mem::take(&mut *self.awaited.lock()), self.world.lock().take())
    }
}

#[pymethods]
impl Peer {
    /// Takes an event. If there is none, the next one can `ring` the bell.
    fn poll<'py>(&self, py: Python<'py>, ring: bool) -> PyResult<Option<Bound<'py, PyAny>>> {
        let world = self.world()?;
        let listen =
            || match (&*world).poll_next_unpin(&mut Context::from_waker(&self.bell.waker(None))) {
                Poll::Ready(next) => next,
                Poll::Pending => None,
            };
        world.poll().or_else(|| ring.then(listen)?).map(|it| event(py, it)).transpose()
    }

    /// Takes a request's outcome or error. If it is open, its end can `ring` the bell.
    fn outcome<'py>(
        &self,
        py: Python<'py>,
        ticket: u64,
        ring: bool,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (world, kept) = (self.world()?, self.awaited.lock().remove(&ticket));
        let mut future = kept.unwrap_or_else(|| {
            async move { world.outcome(Ticket::from_bits(ticket)).await }.boxed()
        });
        match future.poll_unpin(&mut Context::from_waker(&self.bell.waker(Some(ticket)))) {
            Poll::Ready(result) => return end(py, result).map(Some),
            Poll::Pending if ring => drop(self.awaited.lock().insert(ticket, future)),
            Poll::Pending => {}
        }
        Ok(None)
    }

    /// Has a request end in an event after all.
    fn forget(&self, ticket: u64) {
        self.awaited.lock().remove(&ticket);
    }

    fn leave(&self) -> PyResult<()> {
        self.world().map(|it| it.leave())
    }

    fn halt(&self) -> PyResult<()> {
        self.world().map(|it| it.halt())
    }

    fn has_stopped(&self) -> PyResult<bool> {
        self.world().map(|it| it.has_stopped())
    }

    /// Blocks until the port and the data folder are free.
    fn release(&self, py: Python<'_>) {
        let held = self.take();
        py.detach(|| drop(held));
        self.bell.close();
    }

    /// For the child of a fork, in which the peer has no thread to wait for.
    fn abandon(&self) {
        mem::forget(self.take());
    }
}
