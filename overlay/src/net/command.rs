//! What an endpoint asks of the swarm under it.

use std::time::Duration;

use futures::channel::{mpsc, oneshot};
use libp2p::{PeerId, swarm::ConnectionId};

use super::{address::Route, handler::Asker};
use crate::driver::Target;

pub(super) enum Command {
    Dial(Target),
    /// Finds out from new sockets whether a peer answers at any of the routes. A swarm that cannot
    /// tell drops the sender.
    DialBack(PeerId, Vec<Route>, oneshot::Sender<bool>),
    OpenStream(ConnectionId, PeerId, Asker),
    /// Lets the peer on a direct connection use this one's relay, and be its relay.
    Admit(ConnectionId, PeerId),
    Reserve(PeerId),
    SpaceAccepts(Duration),
    PaceRelay(u64),
    Close(ConnectionId, PeerId),
}

#[derive(Clone)]
pub(super) struct Commands(mpsc::UnboundedSender<Command>);

impl Commands {
    pub(super) fn new() -> (Self, mpsc::UnboundedReceiver<Command>) {
        let (sender, receiver) = mpsc::unbounded();
        (Self(sender), receiver)
    }

    pub(super) fn send(&self, command: Command) {
        // This fails only while the peer is being dropped.
        let _ = self.0.unbounded_send(command);
    }
}
