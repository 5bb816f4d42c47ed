//! Filling the routing table.
//!
//! Copying rows from other peers, as the Pastry paper does, makes hot spots of those who came
//! first. Here a slot is filled by a seek to a random key in its range, answered by a random peer
//! near that key. That peer takes a newcomer into its own table in turn, which gives every peer
//! the same share of tables whenever it joined.

use std::time::Duration;

use palmier_proto::overlay::{Content, Entry, Row, Seek, Signal, content, frame};
use rand::{RngExt, seq::IteratorRandom};

use super::{context::Context, envelope::upkeep};
use crate::{Alarm, Contact, Id, Malformed, Time, backoff};

/// The least time between two rounds of seeks.
const REFILL: Duration = Duration::from_secs(10);
/// How long a newcomer with a limited uplink keeps that for the links of its play.
const HEAD_START: Duration = Duration::from_secs(5);
/// How often a table entry is asked for this peer's place, in case it is in another ring.
const RING_CHECK: Duration = Duration::from_secs(90);
/// The search for nearer entries slows from the first of these intervals to the second.
const FIRST_SEARCH: Duration = Duration::from_secs(1);
const LAST_SEARCH: Duration = Duration::from_secs(120);
/// The most peers dialled for one row that another peer has shown.
const TRIALS: usize = 4;
/// A dial costs as much as a hundred messages, so it must promise an entry this many times nearer.
const PROMISE: u32 = 2;

#[derive(Default)]
pub(super) struct Sampling {
    /// When more seeks are due, since a route has met an empty slot.
    pub(super) refill: Alarm,
    last_fill: Time,
    /// Whether its first seeks have been put off.
    postponed: bool,
    next_ring_check: Time,
    next_search: Time,
    searches: u32,
}

impl Sampling {
    /// Starts the timers of a new member.
    pub(super) fn start(&mut self, now: Time) {
        (self.next_ring_check, self.next_search) = (now + RING_CHECK, now + FIRST_SEARCH);
    }

    /// A seek for every empty slot that the leaf set does not cover.
    pub(super) fn seeks(&mut self, cx: &mut Context, newcomer: bool) -> Vec<Content> {
        if newcomer && cx.links.uplink().is_some() {
            (self.postponed, self.last_fill) = (true, cx.now());
            self.next_search = cx.now() + HEAD_START;
            return Vec::new();
        }
        self.last_fill = cx.now();
        let newcomer = std::mem::take(&mut self.postponed) || newcomer;
        let seek = content::Body::Seek(Seek { contact: cx.links.me.encode(), newcomer });
        cx.table
            .gaps()
            .filter(|&(first, last)| !cx.leaves.covers_all(first.into(), last.into()))
            .map(|(first, last)| first | cx.random.random::<u128>() & (last - first))
            .map(|key| upkeep(key.into(), seek.clone()))
            .collect()
    }

    /// When more seeks are due.
    pub(super) fn next_fill(&self) -> Time {
        if self.postponed { self.last_fill + HEAD_START } else { self.refill.time() }
    }

    pub(super) fn note_gap(&mut self, cx: &mut Context) {
        self.refill.set(self.last_fill + REFILL);
        cx.alarm.set(cx.now().max(self.last_fill + REFILL));
    }

    /// The entry to ask for this peer's place, if it is time for that.
    pub(super) fn check_ring(&mut self, cx: &mut Context) -> Option<Id> {
        let due = cx.every(&mut self.next_ring_check, RING_CHECK);
        if due { cx.table.ids().choose(&mut cx.random) } else { None }
    }

    /// Asks one of the nearest peers for a row that both share: what is near it is near us.
    pub(super) fn search_nearby(&mut self, cx: &mut Context) {
        let interval = backoff(FIRST_SEARCH, self.searches.saturating_add(1) / 4, LAST_SEARCH);
        if !cx.config.proximity || !cx.every(&mut self.next_search, interval) {
            return;
        }
        self.searches = self.searches.saturating_add(1);
        let table = &cx.table;
        let row = self.searches % table.rows().saturating_sub(1).max(1);
        let mut peers: Vec<Id> = (row..table.rows()).flat_map(|row| table.row(row)).collect();
        peers.sort_by_key(|&peer| cx.links.round_trip(peer).unwrap_or(Duration::MAX));
        if let Some(&peer) = peers.iter().take(3).choose(&mut cx.random) {
            cx.links.send_frame(peer, frame::Body::RowRequest(row));
        }
    }
}

/// Picks the peer that is to answer a seek for a key of this one's.
pub(super) fn on_seek(cx: &mut Context, key: Id, seeker: &Contact, seek: &Seek) {
    let row = cx.table.shared_digits(seeker.id(), key);
    let near = cx.leaves.ids().iter().copied().chain([cx.id()]);
    match near.filter(|&peer| cx.table.shared_digits(peer, key) > row).choose(&mut cx.random) {
        Some(peer) if peer == cx.id() => offer(cx, seeker, seek.newcomer),
        Some(peer) => cx.links.send_frame(peer, frame::Body::Referral(seek.clone())),
        None => {}
    }
}

/// Answers a seek.
pub(super) fn offer(cx: &mut Context, seeker: &Contact, newcomer: bool) {
    if cx.is_member() && !seeker.is_guest() && cx.links.has_room() {
        cx.links.connect(seeker);
        cx.links.signal(seeker.id(), Signal::Offer);
        if newcomer && !cx.config.proximity && cx.may_be_member(seeker.id()) {
            cx.table.admit(seeker.id(), &cx.links);
        }
    }
}

pub(super) fn on_row_request(cx: &mut Context, from: Id, row: u32) {
    let entries = cx.table.row(row).filter_map(|peer| {
        let round_trip_micros = cx.links.round_trip(peer)?.as_micros().try_into().ok()?;
        Some(Entry { contact: cx.links.contact(peer)?.encode(), round_trip_micros })
    });
    cx.links.send_frame(from, frame::Body::Row(Row { entries: entries.collect() }));
}

/// Dials the entries of a near peer's row that promise most. The link then measures them.
pub(super) fn on_row(cx: &mut Context, from: Id, row: &Row) -> Result<(), Malformed> {
    let Some(there) = cx.links.round_trip(from).filter(|_| cx.knows(from)) else { return Ok(()) };
    let mut trials = Vec::new();
    for entry in row.entries.iter().take(1 << cx.config.digit_bits) {
        let peer = Contact::decode(&entry.contact)?;
        let estimate = there + Duration::from_micros(entry.round_trip_micros.into());
        let promising = cx.table.would_improve(peer.id(), estimate * PROMISE, &cx.links);
        if promising && cx.links.contact(peer.id()).is_none() {
            trials.push((estimate, peer));
        }
    }
    trials.sort_by_key(|(estimate, _)| *estimate);
    trials.iter().take(TRIALS).for_each(|(_, peer)| cx.links.try_address(peer));
    Ok(())
}
