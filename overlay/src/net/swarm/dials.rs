//! Dialling through somebody else's swarm.
//!
//! Every dial takes a new port. From the listening one, two peers that dial each other at once
//! would meet in one TCP connection, and a dial back would pass a NAT that others cannot.

use futures::channel::oneshot;
use libp2p::{
    Multiaddr, PeerId, TransportError,
    swarm::{
        self, ConnectionId, ToSwarm,
        dial_opts::{DialOpts, PeerCondition},
    },
};

use super::borrowed::Borrowed;
use crate::{
    DialError, LinkEvent, Target,
    net::{address::Route, dial},
};

pub(super) enum Purpose {
    Core {
        target: Target,
        /// A swarm dials only one address of an unknown peer, so these wait. The next is last.
        untried: Vec<Multiaddr>,
        /// Why an earlier address failed.
        failure: Option<DialError>,
    },
    /// To judge the peer. Dropping the sender gives no verdict.
    Back(oneshot::Sender<bool>),
}

impl Borrowed {
    pub(super) fn dial_target(&mut self, target: Target) {
        match &target {
            Target::Peer { peer: contact, scope, .. } => {
                match PeerId::from_bytes(&contact.key().peer_id()) {
                    Ok(peer) => {
                        let routes = dial::routes(contact, *scope, self.whereabouts.interfaces());
                        let purpose = Purpose::Core { target, untried: Vec::new(), failure: None };
                        self.dial_peer(peer, routes, purpose);
                    }
                    Err(error) => self.fail(target, dial::unreachable(&error)),
                }
            }
            Target::Bootstrap(index) if self.bootstrap[*index].peer() == Some(self.me) => {
                self.fail(target, DialError::OwnAddress);
            }
            Target::Bootstrap(index) => {
                let mut untried: Vec<_> = self.bootstrap[*index].multiaddrs().collect();
                untried.reverse();
                self.dial_next(target, untried, None);
            }
            Target::Relayed { .. } => {
                self.fail(target, DialError::Unreachable("this swarm uses no relay".into()));
            }
        }
    }

    pub(super) fn dial_peer(&mut self, peer: PeerId, routes: Vec<Route>, purpose: Purpose) {
        let addresses = routes.into_iter().map(Route::multiaddr).collect();
        let options = DialOpts::peer_id(peer).condition(PeerCondition::Always).addresses(addresses);
        self.start(options.allocate_new_port().build(), purpose);
    }

    /// A connection is there, which is all that a dial back wants of it.
    pub(super) fn on_dialled(&mut self, peer: PeerId, id: ConnectionId) {
        if !self.is_for_core(id)
            && let Some(Purpose::Back(judge)) = self.dials.swap_remove(&id)
        {
            // It may have come too late.
            let _ = judge.send(true);
            self.close_connection(peer, id);
        }
    }

    pub(super) fn on_dial_failed(&mut self, id: ConnectionId, error: &swarm::DialError) {
        match self.dials.swap_remove(&id) {
            Some(Purpose::Core { target, untried, failure }) => {
                match explain(error, matches!(target, Target::Bootstrap(_))) {
                    Some(error @ (DialError::OwnAddress | DialError::WrongPeer(_))) => {
                        self.fail(target, error);
                    }
                    // Silence, which is all that UDP gives, comes first and says least.
                    error => self.dial_next(target, untried, error.or(failure)),
                }
            }
            // What this swarm will not or cannot dial says nothing of the asker.
            Some(Purpose::Back(judge)) => {
                let denied = matches!(error, swarm::DialError::Denied { .. });
                if !denied && explain(error, false).is_some() {
                    let _ = judge.send(false);
                }
            }
            None => {}
        }
    }

    fn dial_next(&mut self, target: Target, mut untried: Vec<Multiaddr>, why: Option<DialError>) {
        let Some(address) = untried.pop() else {
            let unsupported =
                || DialError::Unreachable("this swarm has no transport for it".into());
            return self.fail(target, why.unwrap_or_else(unsupported));
        };
        let options = DialOpts::unknown_peer_id().address(address).allocate_new_port();
        self.start(options.build(), Purpose::Core { target, untried, failure: why });
    }

    fn start(&mut self, opts: DialOpts, purpose: Purpose) {
        self.dials.insert(opts.connection_id(), purpose);
        self.actions.push_back(ToSwarm::Dial { opts });
        self.driver.wake_by_ref();
    }

    fn fail(&mut self, target: Target, error: DialError) {
        self.connections.note(LinkEvent::DialFailed(target, error));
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
