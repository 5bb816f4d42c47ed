//! What the program is told of its links.
//!
//! The round trips are our own. QUIC's smoothed one is of no use here: it takes the whole wait of a
//! delayed acknowledgement for travel whenever the path is quicker than in its best sample.

use std::time::Duration;

use super::Links;
use crate::{ConnectionId, Id, LinkStatus, Loss};

impl Links {
    /// Nothing else pings a busy link, so it is measured only while the program asks.
    pub(crate) fn keep_measuring(&mut self, peer: Id) -> Option<Duration> {
        if self.links.get_mut(&peer)?.liveness.renew_measurement(self.now) {
            self.ask_time(peer);
        }
        self.round_trip(peer)
    }

    /// `loss` gives what the transport has counted on a connection.
    pub(crate) fn statuses(
        &mut self,
        loss: impl Fn(ConnectionId) -> Option<Loss>,
    ) -> Vec<LinkStatus> {
        let mut peers = self.open_peers();
        peers.sort_unstable();
        let status = |peer| {
            let (round_trip, link) = (self.keep_measuring(peer), self.links.get(&peer)?);
            Some(LinkStatus {
                peer,
                loss: loss(link.connection?),
                relayed: !self.is_direct(peer),
                round_trip,
                bytes_in: link.bytes_in,
                bytes_out: link.bytes_out,
            })
        };
        peers.into_iter().filter_map(status).collect()
    }
}
