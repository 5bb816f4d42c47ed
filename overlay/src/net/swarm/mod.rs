//! A node as one behaviour of your own libp2p swarm, beside your other protocols.
//!
//! It runs the same core as [`start`](super::start), and ordinary peers take it for one of them.
//! `examples/own_swarm.rs` is a whole program. The swarm must be of libp2p 0.57 and run on tokio.
//! Its transport needs QUIC, or TCP with Noise and Yamux, and should have both.
//!
//! The behaviour dials connections of its own and closes them, whoever else has come to use them.
//! It leaves all others alone. It advertises the swarm's external and listen addresses. The node
//! runs only while the swarm is polled, and others give it up after a pause of a few seconds.
//!
//! Such a peer has no datagrams, so a lost packet delays what follows it. It neither relays nor is
//! relayed, and punches no holes, so as a guest it has links to members only. It has no LAN
//! multicast, and counts no [traffic](Handle::traffic) and no [loss](crate::LinkStatus::loss).

mod backend;

use std::{
    io,
    task::{Context, Poll},
};

use libp2p::{
    Multiaddr, PeerId,
    core::{Endpoint, transport::PortUse},
    identity::Keypair,
    swarm::{ConnectionDenied, ConnectionId, FromSwarm, NetworkBehaviour, ToSwarm},
};

use self::backend::UserSwarm;
use super::{
    Identity, Options, StartError,
    driver::Driver,
    handler::{Asker, Handler, Report},
    own_addresses::OwnAddresses,
    transport::Path,
};
use crate::{Application, Config, ConfigError, Handle};

type Action = ToSwarm<Event, Asker>;

/// Runs a node with the application `A`. Dropping it stops the node as a crash would.
pub struct Behaviour<A: Application> {
    driver: Driver<A, UserSwarm>,
    stage: Stage,
}

#[derive(PartialEq)]
enum Stage {
    Running,
    /// The node has stopped, and the swarm has not been told yet.
    Stopping,
    Stopped,
}

/// What a [`Behaviour`] tells the swarm's owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The application [has events](Application::has_events). Take them all with [`Handle::take`].
    Readable,
    /// The node has left, was halted or was refused. The rest of the swarm goes on.
    Stopped,
}

impl<A: Application> Behaviour<A> {
    /// Makes a node that starts once its swarm is polled. `key` must be that swarm's own.
    ///
    /// # Errors
    ///
    /// [`StartError::Config`] if the key is not Ed25519, or if the options have anything but
    /// [`bootstrap`](Options::bootstrap), [`known`](Options::known) and
    /// [`secret`](Options::secret): set the rest on the swarm. [`StartError::System`] outside a
    /// tokio runtime.
    pub fn new(
        key: &Keypair,
        mut config: Config,
        mut options: Options,
        application: A,
    ) -> Result<Self, StartError> {
        options.settle(&mut config)?;
        if let Some(name) = options.of_own_sockets().or(config.lan.then_some("lan")) {
            return Err(ConfigError::new(name, "does not work in your own swarm").into());
        }
        let secret =
            key.clone().try_into_ed25519().ok().and_then(|it| it.secret().as_ref().try_into().ok());
        let secret = secret.ok_or_else(|| ConfigError::new("key", "must be an Ed25519 key"))?;
        tokio::runtime::Handle::try_current()
            .map_err(|error| StartError::System(io::Error::other(error)))?;
        let backend = |_| Ok(UserSwarm::new(key.public().to_peer_id()));
        let identity = Identity::from_secret(secret);
        let addresses = OwnAddresses::new(Vec::new(), Vec::new(), false);
        let driver = Driver::new(config, options, &identity, application, addresses, backend);
        Ok(Self { driver: driver.map_err(StartError::System)?, stage: Stage::Running })
    }

    /// The program's side of the node. A clone of it works from any thread.
    pub fn handle(&self) -> &Handle<A> {
        &self.driver.handle
    }
}

impl<A: Application> NetworkBehaviour for Behaviour<A> {
    type ConnectionHandler = Handler;
    type ToSwarm = Event;

    fn handle_established_inbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        Ok(Handler::new(Path::Plain(remote.clone()), None))
    }

    fn handle_established_outbound_connection(
        &mut self,
        id: ConnectionId,
        _: PeerId,
        remote: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        let role = self.driver.backend.is_for_core(id).then_some(Endpoint::Dialer);
        Ok(Handler::new(Path::Plain(remote.clone()), role))
    }

    fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        self.driver.backend.on_swarm_event(event, &mut self.driver.endpoint);
    }

    fn on_connection_handler_event(&mut self, peer: PeerId, id: ConnectionId, report: Report) {
        self.driver.endpoint.on_report(id, peer, report);
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Action> {
        if self.stage == Stage::Running && self.driver.poll(cx).is_ready() {
            self.stage = Stage::Stopping;
            self.driver.readable = self.handle().read(|application, _| application.has_events());
        }
        if self.stage != Stage::Running {
            self.driver.backend.close_all(&mut self.driver.endpoint);
        }
        if let Some(action) = self.driver.backend.actions.pop_front() {
            Poll::Ready(action)
        } else if std::mem::take(&mut self.driver.readable) {
            Poll::Ready(ToSwarm::GenerateEvent(Event::Readable))
        } else if self.stage == Stage::Stopping {
            self.stage = Stage::Stopped;
            Poll::Ready(ToSwarm::GenerateEvent(Event::Stopped))
        } else {
            Poll::Pending
        }
    }
}
