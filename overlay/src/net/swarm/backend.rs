//! Somebody else's swarm, as the driver sees it. It is asked by actions and answers with events.
//!
//! Every dial takes a new port. From the listening one, two peers that dial each other at once
//! would meet in one TCP connection, and a dial back would pass a NAT that others cannot.

use std::{
    collections::VecDeque,
    net::IpAddr,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{
    FutureExt, StreamExt,
    channel::{mpsc, oneshot},
};
use libp2p::{
    Multiaddr, PeerId, TransportError,
    swarm::{
        self, CloseConnection, ConnectionId, ExternalAddresses, FromSwarm, ListenAddresses,
        ToSwarm,
        dial_opts::{DialOpts, PeerCondition},
    },
};
use tokio::time::timeout;

use super::Action;
use crate::{
    DialError, Map,
    driver::Target,
    net::{
        address::Route,
        dial::{self, ATTEMPT_TIMEOUT},
        driver::Backend,
        endpoint::{Abilities, Command, Endpoint},
        options::MAX_EXTERNAL,
        own_addresses::OwnAddresses,
        transport::Path,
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
    /// Peers to dial back, where, and who waits for the result.
    dial_backs: mpsc::UnboundedReceiver<(PeerId, Vec<Route>, oneshot::Sender<bool>)>,
    listening: ListenAddresses,
    external: ExternalAddresses,
}

impl UserSwarm {
    pub(super) fn new(me: PeerId) -> (Self, Abilities) {
        let (requests, dial_backs) = mpsc::unbounded();
        let dial_back = move |peer, routes| {
            let (sender, result) = oneshot::channel();
            // If the behaviour is gone, so is the result.
            let _ = requests.unbounded_send((peer, routes, sender));
            timeout(ATTEMPT_TIMEOUT, result).map(|it| it.map_or(Some(false), Result::ok)).boxed()
        };
        let addresses = OwnAddresses::new(Vec::new(), Vec::new(), false);
        let abilities =
            Abilities { me, addresses, dial_back: Arc::new(dial_back), has_relay: false };
        let (actions, dials, listening, external) = Default::default();
        (Self { me, actions, dials, dial_backs, listening, external }, abilities)
    }

    pub(super) fn is_for_core(&self, id: ConnectionId) -> bool {
        matches!(self.dials.get(&id), Some(Purpose::Core { .. }))
    }

    pub(super) fn on_swarm_event(&mut self, event: FromSwarm<'_>, endpoint: &mut Endpoint) {
        if self.listening.on_swarm_event(&event) | self.external.on_swarm_event(&event) {
            self.relocate(endpoint);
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
                endpoint
                    .connections
                    .find(closed.connection_id)
                    .into_iter()
                    .for_each(|it| it.lanes.end());
                endpoint.on_closed(closed.connection_id);
            }
            _ => {}
        }
    }

    /// Closes all that is ours, and drops what a stopped node will never need.
    pub(super) fn close_all(&mut self, endpoint: &mut Endpoint) {
        endpoint.connections.clear().iter().for_each(|it| self.close(it.id, it.peer));
        for command in endpoint.commands.drain(..) {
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
    fn relocate(&self, endpoint: &mut Endpoint) {
        let scoped = |ip| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        let listening = self.listening.iter().filter_map(Route::from_multiaddr);
        let mut bound: Vec<_> = listening.filter(|route| !scoped(route.socket.ip())).collect();
        // The swarm keeps them in no order.
        bound.sort_unstable_by_key(|route| (route.carrier, route.socket));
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
                let purpose = Purpose::Core {
                    target: target.clone(),
                    untried: VecDeque::new(),
                    failure: None,
                };
                self.dial_peer(
                    id,
                    dial::routes(peer, scope, endpoint.addresses.interfaces()),
                    purpose,
                );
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
                    // Silence, which is all that UDP gives, comes first and says least.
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
    fn poll(&mut self, cx: &mut Context<'_>, endpoint: &mut Endpoint) {
        while let Some(command) = endpoint.commands.pop_front() {
            match command {
                Command::Dial(target) => {
                    self.dial(&target, endpoint)
                        .unwrap_or_else(|it| endpoint.on_dial_failed(target, it));
                }
                Command::Close(id, peer) => self.close(id, peer),
                Command::Admit(..) | Command::Reserve(_) => {}
            }
        }
        while let Poll::Ready(Some((peer, routes, result))) = self.dial_backs.poll_next_unpin(cx) {
            self.dial_peer(peer, routes, Purpose::Back(result));
        }
    }
}

/// Words the swarm's error, unless its transport took none of the addresses.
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
