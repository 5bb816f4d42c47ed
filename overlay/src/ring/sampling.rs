//! Filling the routing table.
//!
//! Copying rows from other peers, as the Pastry paper does, makes hot spots of those who came
//! first. Here a slot is filled by a seek to a random key in its range, answered by a random peer
//! near that key. That peer takes a newcomer into its own table in turn, which gives every peer
//! the same share of tables whenever it joined.

use std::time::Duration;

use palmier_proto::overlay::{Entry, Row, Seek, Signal, content, frame};
use rand::{RngExt, seq::IteratorRandom};

use super::Standing;
use crate::{Contact, Id, Malformed, Overlay, Time};

/// The least time between two rounds of seeks.
const REFILL: Duration = Duration::from_secs(10);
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
    /// Whether a route has met an empty slot since the last round.
    gap: bool,
    last_fill: Time,
    next_ring_check: Time,
    next_search: Time,
    searches: u32,
}

impl Overlay {
    /// Seeks a peer for every empty slot that the leaf set does not cover.
    pub(super) fn fill_table(&mut self, newcomer: bool) {
        (self.ring.sampling.gap, self.ring.sampling.last_fill) = (false, self.now());
        if newcomer {
            self.ring.sampling.next_ring_check = self.now() + RING_CHECK;
            self.ring.sampling.next_search = self.now() + FIRST_SEARCH;
        }
        let (table, leaves) = (&self.ring.table, &self.ring.leaves);
        let keys: Vec<Id> = (0..table.rows())
            .flat_map(|row| table.slots_of(row))
            .filter(|&slot| table.get(slot).is_none())
            .filter(|&slot| {
                !leaves.covers_all(table.key_in(slot, 0), table.key_in(slot, u128::MAX))
            })
            .map(|slot| table.key_in(slot, self.random.random()))
            .collect();
        for key in keys {
            let seek = Seek { contact: self.contact().encode(), newcomer };
            let message = self.envelope(key, content::Body::Seek(seek));
            self.forward(message);
        }
        self.ring.sampling.gap = false;
    }

    pub(super) fn note_gap_in_table(&mut self) {
        self.ring.sampling.gap = true;
        self.ring.alarm.set(self.now().max(self.ring.sampling.last_fill + REFILL));
    }

    pub(super) fn on_seek(&mut self, key: Id, seeker: &Contact, seek: &Seek) {
        let table = &self.ring.table;
        let row = table.shared_digits(seeker.id(), key);
        let near = self.ring.leaves.ids().iter().copied().chain([self.links.me.id()]);
        match near.filter(|&peer| table.shared_digits(peer, key) > row).choose(&mut self.random) {
            Some(peer) if peer == self.id() => self.offer(seeker, seek.newcomer),
            Some(peer) => self.links.send_frame(peer, frame::Body::Referral(seek.clone())),
            None => {}
        }
    }

    pub(crate) fn on_referral(&mut self, seek: &Seek) -> Result<(), Malformed> {
        self.offer(&Contact::decode(&seek.contact)?, seek.newcomer);
        Ok(())
    }

    fn offer(&mut self, seeker: &Contact, newcomer: bool) {
        if self.ring.standing == Standing::Member && !seeker.is_guest() && self.links.obliges() {
            self.links.connect(seeker);
            self.links.signal(seeker.id(), Signal::Offer);
            if newcomer && !self.config.proximity && self.may_be_member(seeker.id()) {
                self.ring.table.insert(seeker.id());
            }
        }
    }

    /// Takes a member into the table if its slot is empty or, under proximity, it is nearer.
    pub(crate) fn consider(&mut self, peer: Id) {
        let near = self.links.round_trip(peer).filter(|_| self.config.proximity);
        if self.would_improve(peer, near.unwrap_or(Duration::MAX)) {
            self.ring.table.insert(peer);
        }
    }

    /// Gives a new leaf the same chance of its slot as the other leaves that fit there.
    pub(super) fn adopt_leaf(&mut self, leaf: Id) {
        let (table, leaves) = (&self.ring.table, &self.ring.leaves);
        let slot = table.slot_of(leaf);
        let rivals = leaves.ids().iter().filter(|&&other| table.slot_of(other) == slot).count();
        if !self.config.proximity && self.random.random_ratio(1, rivals.max(1) as u32) {
            self.ring.table.insert(leaf);
        } else {
            self.consider(leaf);
        }
    }

    pub(crate) fn on_row_request(&mut self, from: Id, row: u32) {
        let entries = self.ring.table.row(row).filter_map(|peer| {
            let round_trip_micros = self.round_trip(peer)?.as_micros().try_into().ok()?;
            Some(Entry { contact: self.contact_of(peer)?.encode(), round_trip_micros })
        });
        let row = Row { entries: entries.collect() };
        self.links.send_frame(from, frame::Body::Row(row));
    }

    /// Dials the entries of a near peer's row that promise most. The link then measures them.
    pub(crate) fn on_row(&mut self, from: Id, row: Row) -> Result<(), Malformed> {
        let Some(there) = self.round_trip(from).filter(|_| self.ring.knows(from)) else {
            return Ok(());
        };
        let mut trials = Vec::new();
        for entry in row.entries.iter().take(1 << self.config.digit_bits) {
            let peer = Contact::decode(&entry.contact)?;
            let estimate = there + Duration::from_micros(entry.round_trip_micros.into());
            let promising = self.would_improve(peer.id(), estimate * PROMISE);
            if promising && self.contact_of(peer.id()).is_none() {
                trials.push((estimate, peer));
            }
        }
        trials.sort_by_key(|(estimate, _)| *estimate);
        trials.iter().take(TRIALS).for_each(|(_, peer)| self.links.try_address(peer));
        Ok(())
    }

    pub(super) fn tend_table(&mut self) {
        let now = self.now();
        if self.ring.sampling.gap {
            match self.ring.sampling.last_fill + REFILL {
                due if due <= now => self.fill_table(false),
                due => self.ring.alarm.set(due),
            }
        }
        if self.ring.sampling.next_ring_check <= now {
            self.ring.sampling.next_ring_check = now + RING_CHECK;
            if let Some(peer) = self.ring.table.ids().choose(&mut self.random) {
                self.meet(peer);
            }
        }
        self.ring.alarm.set(self.ring.sampling.next_ring_check);
        if self.config.proximity {
            if self.ring.sampling.next_search <= now {
                self.search_nearby();
            }
            self.ring.alarm.set(self.ring.sampling.next_search);
        }
    }

    /// Asks one of the nearest peers for a row that both share: what is near it is near us.
    fn search_nearby(&mut self) {
        let (now, sampling) = (self.now(), &mut self.ring.sampling);
        sampling.searches = sampling.searches.saturating_add(1);
        let interval = FIRST_SEARCH.saturating_mul(1 << (sampling.searches / 4).min(7));
        sampling.next_search = now + interval.min(LAST_SEARCH);
        let table = &self.ring.table;
        let row = sampling.searches % table.rows().saturating_sub(1).max(1);
        let mut peers: Vec<Id> = (row..table.rows()).flat_map(|row| table.row(row)).collect();
        peers.sort_by_key(|&peer| self.links.round_trip(peer).unwrap_or(Duration::MAX));
        if let Some(&peer) = peers.iter().take(3).choose(&mut self.random) {
            self.links.send_frame(peer, frame::Body::RowRequest(row));
        }
    }

    fn would_improve(&self, peer: Id, round_trip: Duration) -> bool {
        let table = &self.ring.table;
        table.slot_of(peer).is_some_and(|slot| {
            table.get(slot).is_none_or(|held| self.round_trip(held).is_some_and(|t| round_trip < t))
        })
    }
}
