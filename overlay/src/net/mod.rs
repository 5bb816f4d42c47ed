//! The real driver: libp2p on tokio, over QUIC with datagrams or else TCP.
//!
//! [`start`] binds the sockets and runs a node on them until it stops or its [`Peer`] is dropped.
//! [`swarm::Behaviour`] runs one in a libp2p swarm of your own instead.

mod acks;
mod address;
mod command;
mod connections;
mod dial;
mod driver;
mod endpoint;
mod handler;
mod invitation;
mod invite;
mod ip;
mod keys;
mod lan;
mod lanes;
mod listen;
mod muxer;
mod nat;
mod options;
mod own_addresses;
mod own_runtime;
mod own_swarm;
mod quic;
pub mod swarm;
mod tasks;
mod tcp;
mod tls;
mod transport;
mod udp;
mod window;

use std::{
    future::poll_fn,
    io,
    sync::{Arc, Weak, mpsc},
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
    invitation::{Invitation, InvitationError},
    nat::router::PortMapping,
    options::{Options, StartError},
};
use self::{
    driver::Driver, listen::Sockets, nat::router::Mapped, own_addresses::OwnAddresses,
    own_runtime::OwnRuntime, own_swarm::OwnSwarm,
};
pub use crate::driver::{Identity, IdentityError, Secret};
use crate::{Application, Config, Handle};

/// How long a caller has for the handshake, and then again to open its stream.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A node on the network. Dropping it stops the node as a crash would, and frees its port.
pub struct Peer<A: Application> {
    handle: Handle<A>,
    peer_id: PeerId,
    port: u16,
    secret: Option<Secret>,
    mapped: Arc<Mutex<Mapped>>,
    /// Owned by the task that polls it. A drop takes it away, and so need not wait for that task.
    driver: Weak<Mutex<Option<Driver<A, OwnSwarm>>>>,
    /// It closes with the node's thread, if that is its own.
    ended: Option<Mutex<mpsc::Receiver<()>>>,
}

/// Binds the sockets and starts a node, without waiting for the network.
///
/// Within a tokio runtime, which must have IO and time enabled, the node is one of its tasks.
/// Anywhere else it gets a thread of its own. A host name to listen on is looked up at once.
pub fn start<A: Application>(
    mut config: Config,
    mut options: Options,
    application: A,
) -> Result<Peer<A>, StartError> {
    options.settle(&mut config)?;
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
        _ => Some(OwnRuntime::new()?),
    };
    let span = tracing::info_span!("peer", id = %identity.id());
    let (port, key) = (sockets.port(), keys::keypair(identity)?);
    let secret = options.secret.clone();
    let driver = {
        let _context = own_runtime.as_ref().and_then(|own| Some(own.0.as_ref()?.enter()));
        let bound = sockets.bound.iter().map(|&(route, _)| route).collect();
        let addresses = OwnAddresses::new(bound, sockets.external.clone(), config.lan);
        let relay_budget = options.relay_budget;
        let swarm = |spawner| OwnSwarm::new(&key, sockets, relay_budget, spawner);
        span.in_scope(|| Driver::new(config, options, identity, application, addresses, swarm))?
    };
    let (handle, mapped) = (driver.handle.clone(), driver.endpoint.mapped.clone());
    let driver = Arc::new(Mutex::new(Some(driver)));
    let peer_id = key.public().to_peer_id();
    let mut peer = Peer {
        handle,
        peer_id,
        port,
        secret,
        mapped,
        driver: Arc::downgrade(&driver),
        ended: None,
    };
    let task = poll_fn(move |cx| {
        // It is dropped under the lock, so that whoever finds it gone finds its port free.
        let mut driver = driver.lock();
        driver.take_if(|driver| driver.poll(cx).is_ready());
        if driver.is_some() { Poll::Pending } else { Poll::Ready(()) }
    });
    let task = task.instrument(span);
    match own_runtime {
        Some(own) => {
            let (ending, ended) = mpsc::channel::<()>();
            peer.ended = Some(ended.into());
            thread::Builder::new().name("palmier".into()).spawn(move || {
                own.block_on(task);
                drop((own, ending));
            })?;
        }
        None => drop(tokio::spawn(task)),
    }
    Ok(peer)
}

impl<A: Application> Peer<A> {
    /// The program's side of the node.
    pub fn handle(&self) -> &Handle<A> {
        &self.handle
    }

    /// Blocks until the node has stopped, or for `limit`. If the node has no thread of its own, it
    /// returns at once, since the node may need the caller's thread.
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

    /// What takes a friend into this world as it is now. There is none until the node has joined and,
    /// with [`Options::upnp`], the router has answered.
    pub fn invitation(&self) -> Option<Invitation> {
        let mapped = self.mapped.lock().clone();
        self.handle.read(|_, overlay| {
            let peers = invite::entrances(overlay, &mapped.routes);
            let ready = overlay.has_joined() && mapped.state != PortMapping::Asking;
            let (world, secret) = (overlay.config().world.clone(), self.secret.clone());
            (ready && !peers.is_empty()).then_some(Invitation { world, secret, peers })
        })
    }

    /// What has come of [`Options::upnp`].
    pub fn port_mapping(&self) -> PortMapping {
        self.mapped.lock().state.clone()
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
        self.driver.upgrade().inspect(|driver| *driver.lock() = None);
    }
}
