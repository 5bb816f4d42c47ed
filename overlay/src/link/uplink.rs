//! Handing dials and queued packets to the driver, the most urgent first, within the budget.

use std::{mem::take, ops::RangeInclusive, time::Duration};

use bytes::Bytes;
use palmier_proto::overlay::frame::Body;

use super::{
    budget::Budget,
    capacity::cost,
    dials::Dials,
    queue::Priority::{self, Ordinary, Probe, Reliable, Upkeep},
    state::{Link, Usage},
};
use crate::{
    Alarm, Counters, Id, IdMap, Parcel, Time,
    basics::{
        ConnectionId, Lane, Transport,
        quic_model::{ACCEPT_BYTES, GREETING_BYTES, INITIAL_BYTES, PACKET_OVERHEAD, SEGMENT},
    },
};

/// A peer sends up to 50,000 frames a second on one link, and twice that many at once.
const FRAME_COST: Duration = Duration::from_micros(20);
const FRAME_BURST: Duration = Duration::from_secs(2);
/// How soon a full datagram lane is tried again.
const DATAGRAM_RETRY: Duration = Duration::from_millis(2);
/// A flush that was held back waits this much longer, so that it has a few packets to send.
const QUANTUM: Duration = Duration::from_millis(3);
/// Play is over when no ordinary message has left for this long.
const LULL: Duration = Duration::from_millis(500);
/// The room that a packet on the stream leaves for a mark.
const MARK: usize = 24;
/// Ordinary messages get one byte in this many while reliable ones wait too.
const ORDINARY_SHARE: usize = 4;
/// The relay's share of a capacity that was found, in percent. The ring depends on the rest.
const RELAY_SHARE: u64 = 50;

pub(super) struct Uplink {
    pub(super) budget: Budget,
    pub(super) dials: Dials,
    /// Links with something to send, in the order of their turns.
    ready: Vec<Id>,
    /// Whether one of them has something that goes ahead of reliable messages.
    urgent: bool,
    /// The bytes that wait only for the budget: all, and the ordinary ones.
    waiting: [usize; 2],
    /// The bytes of ordinary messages that may go ahead of reliable ones.
    credit: isize,
    /// When an ordinary message last left.
    played: Time,
    /// The bytes a second that the driver was last given for other peers' dials, and for the relay.
    accept_rate: u64,
    relay_rate: u64,
    /// When a flush that was held back should be tried again.
    pub(super) retry: Alarm,
}

/// What one flush works with.
struct Flush<'a, T> {
    now: Time,
    counters: &'a mut Counters,
    transport: &'a mut T,
}

impl Uplink {
    pub(super) fn new(upload: Option<u64>) -> Self {
        let (dials, ready, urgent, waiting, credit, played, accept_rate, retry) =
            Default::default();
        let (budget, relay_rate) = (Budget::new(upload), u64::MAX);
        Self {
            budget,
            dials,
            ready,
            urgent,
            waiting,
            credit,
            played,
            accept_rate,
            relay_rate,
            retry,
        }
    }

    pub(super) fn busy_for(&self, now: Time) -> Duration {
        self.budget.drains(now, self.waiting[0]) - now
    }

    /// How long an ordinary message would wait for the budget.
    pub(super) fn backlog(&self, now: Time) -> Duration {
        let [all, ordinary] = self.waiting;
        let overtaken = ordinary.saturating_add_signed(-self.credit) * (ORDINARY_SHARE - 1);
        self.budget.opens(now, Ordinary, all.min(ordinary + overtaken)) - now
    }

    pub(super) fn has_output(&self) -> bool {
        !self.ready.is_empty() || self.dials.due().is_some()
    }

    /// Gives a link that has queued so many bytes a turn in the next flush.
    pub(super) fn schedule(&mut self, peer: Id, link: &mut Link, priority: Priority, bytes: usize) {
        self.urgent |= priority <= Upkeep;
        if link.can_send() {
            self.waiting[0] += bytes + PACKET_OVERHEAD;
            self.waiting[1] += if priority == Ordinary { bytes + PACKET_OVERHEAD } else { 0 };
        }
        if !std::mem::replace(&mut link.ready, true) {
            self.ready.push(peer);
        }
    }

    pub(super) fn flush(
        &mut self,
        links: &mut IdMap<Link>,
        now: Time,
        counters: &mut Counters,
        transport: &mut impl Transport,
    ) {
        self.budget.capacity.reconcile(now, transport.bytes_sent());
        self.budget.capacity.trail(now, transport);
        if !self.ready.is_empty() {
            match self.budget.opens(now, Ordinary, 0) {
                opens if now < opens && !self.urgent => self.retry.set(opens + QUANTUM),
                _ => self.send_queued(links, &mut Flush { now, counters, transport }),
            }
        }
        // Not after the dials, since the stamp might overtake them.
        self.budget.capacity.measure(now, self.dials.due().is_some(), transport);
        self.pace_handshakes(links, now, transport);
        let share = self.budget.capacity.limit().map_or(u64::MAX, |rate| rate / 100 * RELAY_SHARE);
        if std::mem::replace(&mut self.relay_rate, share) != share {
            transport.pace_relay(share);
        }
    }

    /// Dials may take half of the uplink, or a third beside play. The answers to
    /// other peers' dials may take two thirds, or one while this peer's own dials wait.
    fn pace_handshakes(&mut self, links: &mut IdMap<Link>, now: Time, to: &mut impl Transport) {
        let rate = self.budget.safe_rate();
        let share = if self.played + LULL <= now { rate / 2 } else { rate / 3 };
        while let Some(target) = self.dials.pop(now, share, links) {
            self.budget.charge(now, INITIAL_BYTES);
            // Time for a stamp, which may show that the rest need not wait so long.
            self.retry.set(self.dials.due().map_or(Time::NEVER, |_| now + QUANTUM));
            to.dial(target);
        }
        self.retry.set(self.dials.due().unwrap_or(Time::NEVER));
        let share = if self.dials.due().is_some() { rate / 3 } else { rate / 3 * 2 };
        if std::mem::replace(&mut self.accept_rate, share) != share {
            to.space_accepts(cost(ACCEPT_BYTES + GREETING_BYTES, share));
        }
    }

    fn send_queued(&mut self, links: &mut IdMap<Link>, flush: &mut Flush<impl Transport>) {
        // A budget is shared, so the order of urgency must then hold across links too.
        let shared = self.budget.rate().is_some();
        if shared {
            self.round(links, Probe..=Upkeep, flush);
        }
        if self.credit > 0 {
            self.round(links, Ordinary..=Ordinary, flush);
        }
        if shared {
            self.round(links, Probe..=Reliable, flush);
        }
        self.round(links, Probe..=Ordinary, flush);
        let mut reliable = false;
        (self.urgent, self.waiting) = (false, [0; 2]);
        for link in self.ready.iter().filter_map(|peer| links.get(peer)) {
            let [urgent, ordinary] = link.queue.sizes();
            self.urgent |= link.receipts.is_owed() || link.queue.has_urgent();
            reliable |= urgent > 0;
            if link.can_send() {
                self.waiting = [self.waiting[0] + urgent + ordinary, self.waiting[1] + ordinary];
            }
        }
        self.credit = if reliable { self.credit } else { 0 };
    }

    /// Gives each ready link a turn. One that has sent and has more goes to the back.
    fn round(
        &mut self,
        links: &mut IdMap<Link>,
        priorities: RangeInclusive<Priority>,
        flush: &mut Flush<impl Transport>,
    ) {
        let (mut ready, mut served) = (take(&mut self.ready), Vec::new());
        ready.retain(|peer| {
            let Some(link) = links.get_mut(peer) else { return false };
            let before = link.bytes_out;
            if let Some(connection) = link.connection {
                self.flush_link(link, connection, priorities.clone(), flush);
            }
            link.queue.note_flush();
            // A link that is not open yet becomes ready again with its greeting.
            link.ready = link.is_open() && (!link.queue.is_empty() || link.receipts.is_owed());
            // A little upkeep must not cost a link its place in the line.
            let hogs = link.queue.has_urgent() && link.queue.sizes()[0] > 4 * SEGMENT;
            let moves =
                link.ready && link.bytes_out != before && (*priorities.end() != Upkeep || hogs);
            served.extend(moves.then_some(*peer));
            link.ready && !moves
        });
        ready.append(&mut served);
        self.ready = ready;
    }

    /// Sends what can go of these priorities.
    fn flush_link(
        &mut self,
        link: &mut Link,
        connection: ConnectionId,
        priorities: RangeInclusive<Priority>,
        Flush { now, counters, transport }: &mut Flush<impl Transport>,
    ) {
        let (now, datagram_size) = (*now, usize::from(link.datagram_size));
        if link.receipts.is_owed() && transport.is_writable(connection, Lane::Stream) {
            let receipt = Parcel::frame(Body::Receipt(link.receipts.take()));
            self.send(now, connection, Lane::Stream, receipt.0, *transport);
        }
        let (first, overtakes) = (*priorities.start(), *priorities.start() == Ordinary);
        // Without a budget, only reliable messages of the same link are in the way.
        if overtakes && self.budget.rate().is_none() && link.queue.sizes()[0] == 0 {
            return;
        }
        while let Some((priority, lane)) = link.queue.next(first, datagram_size, now, counters)
            && (!overtakes || self.credit > 0)
        {
            let held = link.usage == Usage::Releasing || link.switching && lane == Lane::Stream;
            let last = if held || !link.window.is_open() { Probe } else { *priorities.end() };
            if priority > last {
                break;
            }
            let opens = self.budget.opens(now, priority, 0).max(link.sent.opens(FRAME_BURST));
            if now < opens {
                return self.retry.set(opens + QUANTUM);
            }
            self.budget.capacity.measure(now, false, *transport);
            if !transport.is_writable(connection, lane) {
                if lane == Lane::Datagram {
                    self.retry.set(now + DATAGRAM_RETRY);
                }
                break;
            }
            let stride = self.stride(link);
            let limit = if lane == Lane::Datagram { datagram_size } else { stride - MARK };
            let (mut packet, frames) = link.queue.take(lane, first..=last, limit, datagram_size);
            link.sent.charge(now, FRAME_COST * frames as u32);
            link.bytes_out += packet.len() as u64;
            let size = (packet.len() + PACKET_OVERHEAD) as isize;
            if priority == Reliable {
                let earned = size / (ORDINARY_SHARE as isize - 1);
                self.credit = (self.credit + earned).min(2 * stride as isize);
            } else if priority == Ordinary {
                self.credit -= if overtakes { size } else { 0 };
                self.played = now;
            }
            let mark = (priority != Probe || frames > 1)
                .then(|| link.window.send(now, lane, packet.len()))
                .flatten();
            let mut mark = mark.map(|mark| Parcel::frame(Body::Mark(mark)).0);
            if let Some(mark) = mark.take_if(|_| lane == Lane::Stream && packet.len() <= limit) {
                packet = [packet, mark].concat().into();
            }
            self.send(now, connection, lane, packet, *transport);
            if let Some(mark) = mark {
                self.send(now, connection, Lane::Stream, mark, *transport);
            }
        }
    }

    /// The size of a packet on the stream. Whatever is more urgent will have to wait behind it.
    fn stride(&self, link: &Link) -> usize {
        let segments = self.budget.rate().map(|rate| (rate / 200 / SEGMENT as u64).clamp(1, 16));
        segments
            .map_or(usize::MAX, |count| count as usize * SEGMENT)
            .min(link.window.stride() + MARK)
    }

    fn send(
        &mut self,
        now: Time,
        id: ConnectionId,
        lane: Lane,
        packet: Bytes,
        to: &mut impl Transport,
    ) {
        self.budget.charge(now, packet.len() + PACKET_OVERHEAD * packet.len().div_ceil(SEGMENT));
        to.send(id, lane, packet);
    }
}
