//! The real driver: libp2p on tokio, over QUIC with datagrams or else TCP.
//!
//! [`start`] binds the sockets and runs a node on them until it stops or its [`Peer`] is dropped.
//! [`swarm::Behaviour`] runs one in a libp2p swarm of your own instead.

mod acks;
mod address;
mod connections;
mod dial;
mod driver;
mod endpoint;
mod handler;
mod keys;
mod lan;
mod lanes;
mod listen;
mod muxer;
mod nat;
mod options;
mod own_addresses;
mod own_swarm;
mod quic;
pub mod swarm;
mod tasks;
mod tcp;
mod transport;
mod udp;
mod window;

use std::{
    future::poll_fn,
    io,
    sync::{Arc, mpsc},
    task::Poll,
    thread,
    time::Duration,
};

use libp2p::{Multiaddr, PeerId};
use parking_lot::Mutex;
use tokio::runtime;
use tracing::Instrument;

pub use self::{
    address::{Address, AddressError},
    keys::Secret,
    options::{Options, StartError},
};
use self::{driver::Driver, listen::Sockets, own_swarm::OwnSwarm};
pub use crate::driver::{Identity, IdentityError};
use crate::{Application, Config, Handle};

/// How long a caller has for the handshake, and then again to open its stream.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A node on the network. Dropping it stops the node as a crash would, and frees its port.
pub struct Peer<A: Application> {
    handle: Handle<A>,
    peer_id: PeerId,
    port: u16,
    /// Shared with the task that polls it, so that a drop need not wait for that task to run.
    driver: Arc<Mutex<Option<Driver<A, OwnSwarm>>>>,
    /// It closes with the node's thread, if that is its own.
    ended: Option<Mutex<mpsc::Receiver<()>>>,
}

/// Binds the sockets and starts a node, without waiting for the network.
///
/// Within a tokio runtime, which must have IO and time enabled, the node is one of its tasks.
/// Anywhere else it gets a thread of its own. A host name to listen on is looked up at once.
pub fn start<A: Application>(
    config: Config,
    mut options: Options,
    application: A,
) -> Result<Peer<A>, StartError> {
    config.validate()?;
    options.validate()?;
    let identity = options.identity.take().unwrap_or_else(Identity::generate);
    let sockets = Sockets::bind(&options, config.lan)?;
    launch(config, &identity, options, sockets, application).map_err(StartError::System)
}

fn launch<A: Application>(
    config: Config,
    identity: &Identity,
    options: Options,
    sockets: Sockets,
    application: A,
) -> io::Result<Peer<A>> {
    let own_runtime = match runtime::Handle::try_current() {
        Ok(_) if !options.own_thread => None,
        _ => Some(OwnRuntime(Some(runtime::Builder::new_current_thread().enable_all().build()?))),
    };
    let span = tracing::info_span!("peer", id = %identity.id());
    let (port, key) = (sockets.port(), keys::keypair(identity)?);
    let driver = {
        let _context = own_runtime.iter().flat_map(|own| &own.0).map(|it| it.enter()).next();
        let (lan, relay_budget) = (config.lan, options.relay_budget);
        let swarm = |spawner| OwnSwarm::new(&key, sockets, lan, relay_budget, spawner);
        span.in_scope(|| Driver::new(config, options, identity, application, swarm))?
    };
    let handle = driver.handle.clone();
    let driver = Arc::new(Mutex::new(Some(driver)));
    let task = Task(driver.clone()).run().instrument(span);
    let mut peer = Peer { handle, peer_id: key.public().to_peer_id(), port, driver, ended: None };
    match own_runtime {
        Some(own) => {
            let (ending, ended) = mpsc::channel::<()>();
            peer.ended = Some(ended.into());
            thread::Builder::new().name("palmier".into()).spawn(move || {
                if let Some(runtime) = &own.0 {
                    runtime.block_on(task);
                }
                drop((own, ending));
            })?;
        }
        None => drop(tokio::spawn(task)),
    }
    Ok(peer)
}

/// A runtime that can be dropped within another, as it is when a start fails there.
struct OwnRuntime(Option<runtime::Runtime>);

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// Polls a driver, and drops it when the node stops or the task is itself dropped.
struct Task<A: Application>(Arc<Mutex<Option<Driver<A, OwnSwarm>>>>);

impl<A: Application> Task<A> {
    async fn run(self) {
        poll_fn(|cx| self.0.lock().as_mut().map_or(Poll::Ready(()), |driver| driver.poll(cx)))
            .await;
    }
}

impl<A: Application> Drop for Task<A> {
    fn drop(&mut self) {
        *self.0.lock() = None;
    }
}

impl<A: Application> Peer<A> {
    /// The program's side of the node.
    pub fn handle(&self) -> &Handle<A> {
        &self.handle
    }

    /// Blocks until the node has stopped, or for `limit`. A node without a thread of its own may need
    /// this very one, and is not waited for.
    pub fn wait(&self, limit: Duration) {
        self.ended.iter().for_each(|ended| _ = ended.lock().recv_timeout(limit));
    }

    /// The libp2p peer id.
    pub fn peer_id(&self) -> String {
        self.peer_id.to_string()
    }

    /// The multiaddrs at which others can reach it, the most widely useful first.
    pub fn addresses(&self) -> Vec<String> {
        let addresses = self.handle.read(|_, overlay| overlay.contact().addresses());
        let addresses = addresses.iter().flat_map(|raw| Multiaddr::try_from(raw.to_vec()));
        addresses.map(|address| format!("{address}/p2p/{}", self.peer_id)).collect()
    }

    /// The port of the first address that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }
}

impl<A: Application> Drop for Peer<A> {
    fn drop(&mut self) {
        // The driver then ends its turn early, so the lock is soon free.
        self.handle.halt();
        *self.driver.lock() = None;
    }
}
