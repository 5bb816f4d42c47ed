//! Somebody else's swarm, as the driver sees it. It is asked by actions and answers with events.
//!
//! Every dial takes a new port. From the listening one, two peers that dial each other at once
//! would meet in one TCP connection, and a dial back would pass a NAT that others cannot.

use std::{collections::VecDeque, net::IpAddr};

use futures::channel::oneshot;
use libp2p::{
    Multiaddr, PeerId, TransportError,
    swarm::{
        self, CloseConnection, ConnectionId, ExternalAddresses, FromSwarm, ListenAddresses,
        NotifyHandler, ToSwarm,
        dial_opts::{DialOpts, PeerCondition},
    },
};

use super::Action;
use crate::{
    DialError, Map,
    driver::Target,
    net::{
        address::Route, command::Command, dial, driver::Backend, endpoint::Endpoint,
        options::MAX_EXTERNAL, transport::Path,
    },
};

enum Purpose {
    Core {
        target: Target,
        /// A swarm dials only one address of an unknown peer, so these wait.
        untried: VecDeque<Multiaddr>,
        /// Why an earlier address failed.
        failure: Option<DialError>,
    },
    /// To dial the peer back. Dropping the sender gives no result.
    Back(oneshot::Sender<bool>),
}

pub(super) struct UserSwarm {
    me: PeerId,
    pub(super) actions: VecDeque<Action>,
    /// The dials that this behaviour has asked for.
    dials: Map<ConnectionId, Purpose>,
    listening: ListenAddresses,
    external: ExternalAddresses,
}

impl UserSwarm {
    pub(super) fn new(me: PeerId) -> Self {
        let (actions, dials, listening, external) = Default::default();
        Self { me, actions, dials, listening, external }
    }

    pub(super) fn is_for_core(&self, id: ConnectionId) -> bool {
        matches!(self.dials.get(&id), Some(Purpose::Core { .. }))
    }

    pub(super) fn on_swarm_event(&mut self, event: FromSwarm<'_>, endpoint: &mut Endpoint) {
        if self.listening.on_swarm_event(&event) | self.external.on_swarm_event(&event) {
            self.update_addresses(endpoint);
        }
        match event {
            FromSwarm::ConnectionEstablished(new) => {
                match self.dials.swap_remove(&new.connection_id) {
                    Some(Purpose::Core { target, .. }) => {
                        _ = endpoint.targets.insert(new.connection_id, target)
                    }
                    Some(Purpose::Back(result)) => {
                        // It may have come too late.
                        let _ = result.send(true);
                        self.close(new.connection_id, new.peer_id);
                    }
                    None => {}
                }
            }
            FromSwarm::AddressChange(change) => {
                if let Some(connection) = endpoint.connections.find(change.connection_id) {
                    connection.path = Path::Plain(change.new.get_remote_address().clone());
                }
            }
            FromSwarm::DialFailure(it) => self.on_dial_failed(it.connection_id, it.error, endpoint),
            FromSwarm::ConnectionClosed(closed) => {
                // Its stream may never show that.
                if let Some(connection) = endpoint.connections.find(closed.connection_id) {
                    connection.lanes.end();
                }
                endpoint.on_closed(closed.connection_id);
            }
            _ => {}
        }
    }

    /// Closes all that is ours, and drops what a stopped node will never need.
    pub(super) fn close_all(&mut self, endpoint: &mut Endpoint) {
        endpoint.connections.clear().iter().for_each(|it| self.close(it.id, it.peer));
        while let Ok(command) = endpoint.commands.try_recv() {
            if let Command::Close(id, peer) = command {
                self.close(id, peer);
            }
        }
    }

    fn close(&mut self, id: ConnectionId, peer_id: PeerId) {
        let connection = CloseConnection::One(id);
        self.actions.push_back(ToSwarm::CloseConnection { peer_id, connection });
    }

    /// Takes those of the swarm's addresses that other peers can dial.
    fn update_addresses(&self, endpoint: &mut Endpoint) {
        let scoped = |ip| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        let listening = self.listening.iter().filter_map(Route::from_multiaddr);
        let mut bound: Vec<_> = listening.filter(|route| !scoped(route.socket.ip())).collect();
        // The swarm keeps them in no order.
        bound.sort_unstable_by_key(|route| (route.kind, route.socket));
        let external = self.external.iter().filter_map(Route::from_multiaddr).take(MAX_EXTERNAL);
        endpoint.addresses.rebind(bound, external.collect());
        endpoint.waker.wake_by_ref();
    }

    fn dial(&mut self, target: &Target, endpoint: &Endpoint) -> Result<(), DialError> {
        match *target {
            Target::Peer { relay: Some(_), .. } => {
                Err(DialError::Unreachable("this swarm uses no relay".into()))
            }
            Target::Peer { ref peer, scope, .. } => {
                let id = PeerId::from_bytes(&peer.key().peer_id())
                    .map_err(|it| dial::unreachable(&it))?;
                let routes = dial::routes(peer, scope, endpoint.addresses.interfaces());
                let (target, untried) = (target.clone(), VecDeque::new());
                self.dial_peer(id, routes, Purpose::Core { target, untried, failure: None });
                Ok(())
            }
            Target::Bootstrap(index) if endpoint.bootstrap[index].peer() == Some(self.me) => {
                Err(DialError::OwnAddress)
            }
            Target::Bootstrap(index) => {
                self.dial_next(target, endpoint.bootstrap[index].multiaddrs().collect(), None)
            }
        }
    }

    fn dial_peer(&mut self, peer: PeerId, routes: Vec<Route>, purpose: Purpose) {
        let addresses = routes.into_iter().map(Route::multiaddr).collect();
        let options = DialOpts::peer_id(peer).condition(PeerCondition::Always).addresses(addresses);
        self.start(options.allocate_new_port().build(), purpose);
    }

    fn dial_next(
        &mut self,
        target: &Target,
        mut untried: VecDeque<Multiaddr>,
        failure: Option<DialError>,
    ) -> Result<(), DialError> {
        let Some(address) = untried.pop_front() else {
            let unsupported = DialError::Unreachable("this swarm has no transport for it".into());
            return Err(failure.unwrap_or(unsupported));
        };
        let options = DialOpts::unknown_peer_id().address(address).allocate_new_port();
        self.start(options.build(), Purpose::Core { target: target.clone(), untried, failure });
        Ok(())
    }

    fn start(&mut self, opts: DialOpts, purpose: Purpose) {
        self.dials.insert(opts.connection_id(), purpose);
        self.actions.push_back(ToSwarm::Dial { opts });
    }

    fn on_dial_failed(
        &mut self,
        id: ConnectionId,
        error: &swarm::DialError,
        endpoint: &mut Endpoint,
    ) {
        match self.dials.swap_remove(&id) {
            Some(Purpose::Core { target, untried, failure }) => {
                let next = match explain(error, matches!(target, Target::Bootstrap(_))) {
                    Some(error @ (DialError::OwnAddress | DialError::WrongPeer(_))) => Err(error),
                    // The last error is kept: QUIC is tried first, and can only time out.
                    error => self.dial_next(&target, untried, error.or(failure)),
                };
                next.unwrap_or_else(|error| endpoint.on_dial_failed(target, error));
            }
            // What this swarm will not or cannot dial says nothing of the asker.
            Some(Purpose::Back(result)) => {
                let denied = matches!(error, swarm::DialError::Denied { .. });
                if !denied && explain(error, false).is_some() {
                    let _ = result.send(false);
                }
            }
            None => {}
        }
    }
}

impl Backend for UserSwarm {
    const HAS_RELAY: bool = false;

    fn execute(&mut self, command: Command, endpoint: &mut Endpoint) {
        match command {
            Command::Dial(target) => {
                if let Err(error) = self.dial(&target, endpoint) {
                    endpoint.on_dial_failed(target, error);
                }
            }
            Command::DialBack(peer, routes, result) => {
                self.dial_peer(peer, routes, Purpose::Back(result))
            }
            Command::OpenStream(id, peer_id, event) => {
                let handler = NotifyHandler::One(id);
                self.actions.push_back(ToSwarm::NotifyHandler { peer_id, handler, event });
            }
            Command::Close(id, peer) => self.close(id, peer),
            Command::Admit(..)
            | Command::Reserve(_)
            | Command::SpaceAccepts(_)
            | Command::PaceRelay(_) => {}
        }
    }
}

/// Describes the swarm's error, unless its transport took none of the addresses.
fn explain(error: &swarm::DialError, bootstrap: bool) -> Option<DialError> {
    match error {
        // The swarm has taken out the addresses that it listens at.
        swarm::DialError::LocalPeerId { .. } | swarm::DialError::NoAddresses if bootstrap => {
            Some(DialError::OwnAddress)
        }
        swarm::DialError::WrongPeerId { obtained, .. } if bootstrap => Some(DialError::WrongPeer(
            format!("the peer there is {obtained}, but the address names another"),
        )),
        swarm::DialError::Transport(errors) => errors.iter().find_map(|(_, error)| match error {
            TransportError::Other(error) => Some(dial::unreachable(error)),
            TransportError::MultiaddrNotSupported(_) => None,
        }),
        error => Some(dial::unreachable(error)),
    }
}
