//! The worlds that C holds by number.

use std::{
    collections::BTreeMap,
    mem::MaybeUninit,
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use palmier::{Protocol, Request, Ticket, Time, World, limits::MAX_REQUEST_AGE};
use parking_lot::{Mutex, RwLock};
use rmpv::Value;

use crate::{
    leaving,
    status::{Failure, PALMIER_ERROR_HANDLE, PalmierStatus, Result, give, guard},
    types::{PalmierRequest, PalmierTicket, PalmierWorld},
};

/// Calls hold the inner lock for reading, so closing waits for those that have begun.
static WORLDS: RwLock<BTreeMap<PalmierWorld, Arc<RwLock<Option<Peer>>>>> =
    RwLock::new(BTreeMap::new());

/// A world, the protocols that its game has added, and the requests that it has yet to answer.
pub(crate) struct Peer {
    world: World,
    protocols: Mutex<BTreeMap<String, Protocol<Value>>>,
    requests: Mutex<BTreeMap<PalmierRequest, (Time, Request)>>,
}

impl Deref for Peer {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Peer {
    /// Adds a protocol, and remembers it for spawning, since C names it only.
    pub(crate) fn keep_protocol(&self, protocol: Protocol<Value>) -> Result<()> {
        let mut protocols = self.protocols.lock();
        self.add_protocol(&protocol)?;
        protocols.insert(protocol.name().into(), protocol);
        Ok(())
    }

    pub(crate) fn protocol(&self, name: &str) -> Protocol<Value> {
        self.protocols.lock().get(name).cloned().unwrap_or_else(|| Protocol::new(name))
    }

    /// Gives a request a number, and forgets those that are too old to be answered.
    pub(crate) fn hold(&self, request: Request) -> PalmierRequest {
        let (now, mut requests) = (self.now(), self.requests.lock());
        while let Some(old) = requests.first_entry().filter(|it| it.get().0 + MAX_REQUEST_AGE < now)
        {
            old.remove();
        }
        let number = next_number();
        requests.insert(number, (now, request));
        number
    }

    pub(crate) fn settle(
        &self,
        number: PalmierRequest,
        reply: impl FnOnce(&Request) -> std::result::Result<(), palmier::Error>,
    ) -> Result<()> {
        let mut requests = self.requests.lock();
        reply(&requests.get(&number).ok_or(palmier::Error::NoSuchRequest)?.1)?;
        requests.remove(&number);
        Ok(())
    }
}

fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn stale(handle: PalmierWorld) -> Failure {
    PALMIER_ERROR_HANDLE.because(format_args!("no open world has the handle {handle}"))
}

pub(crate) fn open(world: World) -> PalmierWorld {
    let handle = next_number();
    let peer = Peer { world, protocols: Mutex::default(), requests: Mutex::default() };
    WORLDS.write().insert(handle, Arc::new(RwLock::new(Some(peer))));
    handle
}

pub(crate) fn close(handle: PalmierWorld) -> Result<()> {
    let shared = WORLDS.write().remove(&handle).ok_or_else(|| stale(handle))?;
    let peer = shared.write().take();
    // Leaving takes a while, so no lock is held for it.
    peer.map_or(Ok(()), |peer| leaving::end(&peer))
}

pub(crate) fn with<T>(handle: PalmierWorld, body: impl FnOnce(&Peer) -> Result<T>) -> Result<T> {
    let shared = WORLDS.read().get(&handle).cloned().ok_or_else(|| stale(handle))?;
    body(shared.read().as_ref().ok_or_else(|| stale(handle))?)
}

/// Runs the body of a function on a world.
pub(crate) fn call(handle: PalmierWorld, body: impl FnOnce(&Peer) -> Result<()>) -> PalmierStatus {
    guard(|| with(handle, body))
}

/// The same for one with a result.
pub(crate) fn query<T>(
    handle: PalmierWorld,
    out: Option<&mut MaybeUninit<T>>,
    body: impl FnOnce(&Peer) -> Result<T>,
) -> PalmierStatus {
    give(out, || with(handle, body))
}

/// The same for one that begins a request.
pub(crate) fn begin(
    handle: PalmierWorld,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
    body: impl FnOnce(&Peer) -> Result<Ticket>,
) -> PalmierStatus {
    query(handle, ticket, |peer| body(peer).map(Ticket::to_bits))
}
