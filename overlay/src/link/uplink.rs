//! Handing queued packets to the driver, within the upload budget.

use std::{mem::take, time::Duration};

use super::{
    queue::Priority,
    state::{Link, Usage},
};
use crate::{
    Alarm, Counters, Id, IdMap, Time, TokenBucket,
    basics::{
        Lane, Transport,
        quic_model::{ACK_EVERY, SEGMENT},
    },
};

/// What IPv4, UDP and QUIC add to a packet, and to every further segment of it.
const PACKET_OVERHEAD: usize = 64;
/// A packet's share of the acknowledgement that answers it on a busy link.
pub(super) const ACKNOWLEDGEMENT: usize = PACKET_OVERHEAD / ACK_EVERY;
/// How far ahead of the budget a burst may run: far enough that a few handshakes delay no update.
const BURST: Duration = Duration::from_millis(500);
/// The transport sends some things unasked. Their debt is capped, or it would starve the rest.
const MAX_DEBT: Duration = Duration::from_secs(1);
/// A peer sends up to 50,000 frames a second on one link, and twice that many at once.
const FRAME_COST: Duration = Duration::from_micros(20);
const FRAME_BURST: Duration = Duration::from_secs(2);
/// How soon a full datagram lane is tried again.
const DATAGRAM_RETRY: Duration = Duration::from_millis(2);
/// Frames are added to a stream packet up to this size.
const STREAM_PACKET: usize = 16 * 1024;

#[derive(Default)]
pub(super) struct Uplink {
    bytes_per_second: Option<u64>,
    budget: TokenBucket,
    /// The bytes that wait for the budget.
    waiting: usize,
    /// Links with something to send, oldest first.
    ready: Vec<Id>,
    /// When a flush that was held back should be tried again.
    pub(super) retry: Alarm,
}

impl Uplink {
    pub(super) fn new(bytes_per_second: Option<u64>) -> Self {
        Self { bytes_per_second, ..Self::default() }
    }

    pub(super) fn is_limited(&self) -> bool {
        self.bytes_per_second.is_some()
    }

    pub(super) fn rate(&self) -> Option<u64> {
        self.bytes_per_second
    }

    pub(super) fn backlog(&self, now: Time) -> Duration {
        let mut budget = self.budget;
        budget.charge(now, self.cost(self.waiting));
        budget.opens(BURST) - now
    }

    pub(super) fn note_queued(&mut self, link: &Link, bytes: usize) {
        self.waiting += if link.is_open() { bytes + PACKET_OVERHEAD } else { 0 };
    }

    pub(super) fn has_output(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Gives a link a turn in the next flush.
    pub(super) fn schedule(&mut self, peer: Id, link: &mut Link) {
        if !std::mem::replace(&mut link.ready, true) {
            self.ready.push(peer);
        }
    }

    /// Charges for what the transport sends by itself.
    pub(super) fn charge_unasked(&mut self, now: Time, bytes: usize) {
        self.budget.admit(now, self.cost(bytes), MAX_DEBT);
    }

    pub(super) fn flush(
        &mut self,
        links: &mut IdMap<Link>,
        now: Time,
        counters: &mut Counters,
        transport: &mut impl Transport,
    ) {
        let mut ready = take(&mut self.ready);
        // A budget is shared, so the order of urgency must then hold across links too.
        let rounds = [Priority::Upkeep, Priority::Reliable, Priority::Ordinary];
        for &lowest in &rounds[if self.is_limited() { 0 } else { 2 }..] {
            let mut flush = |link: &mut _| self.flush_link(link, lowest, now, counters, transport);
            ready.retain(|peer| links.get_mut(peer).is_some_and(&mut flush));
        }
        self.waiting = ready.iter().filter_map(|it| links.get(it)).map(|it| it.queue.size()).sum();
        if !ready.is_empty() {
            ready.rotate_left(self.is_limited().into());
            self.ready = ready;
        }
    }

    /// Sends what can go, down to the priority `lowest`. Returns whether the link still has more.
    fn flush_link(
        &mut self,
        link: &mut Link,
        lowest: Priority,
        now: Time,
        counters: &mut Counters,
        transport: &mut impl Transport,
    ) -> bool {
        let lowest = if link.usage == Usage::Releasing { Priority::Probe } else { lowest };
        let datagram_size = usize::from(link.datagram_size);
        while let Some(connection) = link.connection
            && let Some((priority, lane)) = link.queue.next(datagram_size, now, counters)
            && priority <= lowest
            && (!link.switching || priority == Priority::Probe || lane == Lane::Datagram)
        {
            let opens = self.opens(priority).max(link.sent.opens(FRAME_BURST));
            if now < opens {
                self.retry.set(opens);
                break;
            }
            if !transport.is_writable(connection, lane) {
                if lane == Lane::Datagram {
                    self.retry.set(now + DATAGRAM_RETRY);
                }
                break;
            }
            let limit = match lane {
                Lane::Datagram => datagram_size,
                // Whatever is more urgent will have to wait until this packet is paid for.
                Lane::Stream if self.is_limited() => SEGMENT,
                Lane::Stream => STREAM_PACKET,
            };
            let lowest =
                if link.switching && lane == Lane::Stream { Priority::Probe } else { lowest };
            let (packet, frames) = link.queue.take(lane, lowest, limit, datagram_size);
            link.sent.charge(now, FRAME_COST * frames as u32);
            link.bytes_out += packet.len() as u64;
            let on_the_wire = packet.len() + PACKET_OVERHEAD * packet.len().div_ceil(SEGMENT);
            self.budget.charge(now, self.cost(on_the_wire));
            transport.send(connection, lane, packet);
        }
        link.queue.note_flush();
        // A link that is not open yet becomes ready again with its greeting.
        link.ready = link.is_open() && !link.queue.is_empty();
        link.ready
    }

    /// From when on the budget lets a packet go. Upkeep does not wait for unasked debt.
    fn opens(&self, priority: Priority) -> Time {
        match priority {
            Priority::Probe => Time::ZERO,
            Priority::Upkeep => self.budget.opens(MAX_DEBT + BURST),
            Priority::Reliable | Priority::Ordinary => self.budget.opens(BURST),
        }
    }

    fn cost(&self, bytes: usize) -> Duration {
        let Some(rate) = self.bytes_per_second else { return Duration::ZERO };
        Duration::from_micros((bytes as u64 * 1_000_000).div_ceil(rate.max(1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn handshakes_delay_updates_for_a_while_at_most_and_upkeep_not_at_all() {
        let (mut uplink, now) = (Uplink::new(Some(100_000)), Time::from_micros(5_000_000));
        (0..1000).for_each(|_| uplink.charge_unasked(now, 10_000));
        assert!(uplink.opens(Priority::Upkeep) <= now);
        assert!((now + BURST..now + MAX_DEBT).contains(&uplink.opens(Priority::Ordinary)));
    }
}
