//! Handing queued packets to the driver.

use std::{mem::take, time::Duration};

use super::{Links, Use, queue::Rank};
use crate::{Id, Lane, Transport, quic_model::SEGMENT};

/// How soon a full datagram lane is tried again.
const DATAGRAM_RETRY: Duration = Duration::from_millis(2);
/// Frames are added to a stream packet up to this size.
const STREAM_PACKET: usize = 16 * 1024;

impl Links {
    pub(crate) fn has_output(&self) -> bool {
        !(self.ready.is_empty()
            && self.dials.is_empty()
            && self.closes.is_empty()
            && self.requests.is_empty())
    }

    pub(crate) fn flush(&mut self, transport: &mut impl Transport) {
        if self.silent {
            (self.closes, self.requests, self.dials, self.ready) = Default::default();
        }
        // These come in rare bursts, so their room is not kept.
        take(&mut self.closes).into_iter().for_each(|connection| transport.close(connection));
        take(&mut self.requests).into_iter().for_each(|request| transport.request(request));
        take(&mut self.dials).into_iter().for_each(|target| transport.dial(target));
        for (connection, parcel) in take(&mut self.unqueued) {
            transport.send(connection, Lane::Stream, parcel.0);
        }
        let mut ready = take(&mut self.ready);
        if self.budget.is_limited() {
            // The budget is shared, so the order of urgency must hold across links too.
            for rank in [Rank::Upkeep, Rank::Reliable] {
                ready.retain(|&peer| self.flush_link(peer, rank, transport));
            }
        }
        ready.retain(|&peer| self.flush_link(peer, Rank::Ordinary, transport));
        if self.budget.is_limited() && !ready.is_empty() {
            ready.rotate_left(1);
        }
        if !ready.is_empty() {
            self.ready = ready;
        }
    }

    /// Sends what can go, down to the rank `least`. Returns whether the link still has more.
    fn flush_link(&mut self, peer: Id, least: Rank, transport: &mut impl Transport) -> bool {
        let Some(link) = self.links.get_mut(&peer) else { return false };
        let least = if link.usage == Use::Releasing { Rank::Probe } else { least };
        let datagram_size = usize::from(link.datagram_size);
        while let Some(connection) = link.connection
            && let Some((rank, lane)) = link.queue.next(datagram_size, self.now, &mut self.counters)
            && rank <= least
            && (!link.switching || rank == Rank::Probe || lane == Lane::Datagram)
        {
            if let Some(time) = self.budget.wait(self.now, rank).or(link.sent.wait(self.now)) {
                self.retry.set(time);
                break;
            }
            if !transport.is_writable(connection, lane) {
                if lane == Lane::Datagram {
                    self.retry.set(self.now + DATAGRAM_RETRY);
                }
                break;
            }
            let limit = match lane {
                Lane::Datagram => datagram_size,
                // Whatever is more urgent will have to wait until this packet is paid for.
                Lane::Stream if self.budget.is_limited() => SEGMENT,
                Lane::Stream => STREAM_PACKET,
            };
            let least = if link.switching && lane == Lane::Stream { Rank::Probe } else { least };
            let (packet, frames) = link.queue.take(lane, least, limit, datagram_size);
            link.sent.charge_sent(self.now, frames);
            link.bytes_out += packet.len() as u64;
            self.budget.charge_packet(self.now, packet.len());
            transport.send(connection, lane, packet);
        }
        link.queue.note_flush();
        // A link that is not open yet becomes ready again with its greeting.
        link.ready = link.connection.is_some() && !link.queue.is_empty();
        link.ready
    }
}
