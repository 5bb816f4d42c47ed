//! A peer as the owner of some keys: it finds their trunk, serves their groups, and gives way.
//!
//! A `term` is one epoch of that. It calls on its `holders`, finds the `trunks` among their
//! promises, and runs the `transfers` of copies. A `group` outlasts terms: it takes requests from
//! its `inbox` and runs one `round` at a time, which is where a write becomes final.

mod admission;
mod disputes;
mod group;
mod holders;
mod inbox;
mod merging;
mod outage;
mod publisher;
mod reconfiguration;
mod round;
mod term;
mod transfers;
mod trunks;
mod writes;

use std::{collections::BTreeMap, time::Duration};

use palmier_overlay::{Alarm, Contact, Id, Malformed, Map, Time, Watch, backoff};
use palmier_proto::store::{Answer, Entry, message::Body, outcome::Status};
use rand::RngExt;

pub(super) use self::inbox::is_claim;
use self::{
    admission::Admission,
    group::Group,
    inbox::{Inbox, Incoming},
    outage::Waits,
    reconfiguration::NoQuorum,
    term::{Finding, Term},
    trunks::Mode,
};
use super::{
    Output,
    context::{Context, sender},
    keepers::Keepers,
    ranges::{Keys, contains},
    replica::RANDOM_BITS,
    storage::votes::Votes,
};

/// The first and the longest rest between epochs, so that two roots do not starve each other.
const REST_SOON: Duration = Duration::from_millis(200);
const REST_LATE: Duration = Duration::from_secs(2);
/// A holder's word of a later epoch is enough to end this one only once in this time.
const OUTBIDDING: Duration = Duration::from_secs(15);
/// An epoch that has lasted this long is followed without a rest.
const STEADY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Root {
    keys: Vec<Keys>,
    /// Who gets the trunks, if this is the last peer to leave.
    successor: Option<Id>,
    term: Option<Box<Term>>,
    groups: BTreeMap<Id, Box<Group>>,
    /// The latest epoch that anyone is known to have been promised.
    latest: u64,
    /// Its high bits end each of this root's epochs, which tells them from those of others.
    mark: Option<u64>,
    began: Time,
    /// The holders that have lately ended an epoch, and when.
    outbidders: Map<Id, Time>,
    /// How many epochs in a row were short, and when the rest after the last one ends.
    rests: u32,
    rest: Alarm,
    pub(super) waits: Waits,
    admission: Admission,
}

impl Root {
    fn owns(&self, key: Id) -> bool {
        contains(&self.keys, key)
    }

    /// Whether some of its keys are on a branch.
    pub(super) fn is_branched(&self) -> bool {
        let mut modes = self.term.iter().flat_map(|term| term.trunks.modes());
        modes.any(|mode| mode.outage().is_some_and(|outage| outage.branched))
    }

    pub(super) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.term.iter().for_each(|term| term.neighbours(list));
    }

    pub(super) fn deadline(&self) -> Time {
        self.term.as_ref().map_or(self.rest.time(), |term| term.holders.alarm.time())
    }

    /// Takes the keys that this peer owns now. Requests for other keys are dropped, since no peer
    /// may pass on another's, and their senders retry.
    pub(super) fn set_keys(&mut self, cx: &mut Context, keys: Vec<Keys>, successor: Option<Id>) {
        self.successor = successor;
        self.wake_all();
        if keys == self.keys {
            return;
        }
        self.keys = keys;
        self.end_term(cx);
        (self.rests, self.rest) = (0, Alarm::default());
        let gone = self.groups.extract_if(.., |&id, _| !contains(&self.keys, id));
        gone.for_each(|(group, _)| cx.emit(Output::Deposed(group)));
    }

    /// Something has happened that the trunks or the rounds may be waiting for.
    pub(super) fn wake_all(&mut self) {
        if let Some(term) = &mut self.term {
            term.needs_review = true;
            term.due.extend(self.groups.iter().filter(|(_, it)| it.is_busy()).map(|(&id, _)| id));
        }
    }

    /// Gives up the trunks that are missing, and passes that order on.
    pub(super) fn promote(&mut self, cx: &mut Context, number: u64) {
        if self.waits.promote(cx.now(), number) {
            self.wake_all();
            let others = cx.overlay.leaf_set().iter().copied().chain(cx.overlay.hosts());
            for peer in others.collect::<Vec<_>>() {
                cx.send(peer, None, Body::Promote(number));
            }
        }
    }

    /// Takes what is meant for the root of a group. If that is another peer, the sender will retry.
    pub(super) fn serve(
        &mut self,
        cx: &mut Context,
        keepers: &mut Keepers,
        (from, group): (Id, Id),
        body: Body,
    ) -> Result<(), Malformed> {
        match body {
            Body::Offer(holder) => self.on_offer(cx, &sender(from, &holder)?),
            Body::Request(_) | Body::Sync(_) | Body::Ack(_) if !self.owns(group) => {}
            Body::Request(request) => {
                if request.write && request.durable && keepers.on_writer(cx, from) {
                    self.wake_all();
                }
                let mut incoming = Incoming::new(sender(from, &request.asker)?, request, cx.now())?;
                incoming.refusals =
                    self.admission.refusals(cx, (from, group), &incoming.request)?;
                if let Some(inbox) = self.inbox(cx, from, group) {
                    inbox.add_request(incoming);
                }
            }
            Body::Sync(sync) => {
                let member = sender(from, &sync.member)?;
                if let Some(inbox) = self.inbox(cx, from, group) {
                    inbox.add_sync(member, sync);
                }
            }
            Body::Ack(ack) => _ = self.inbox(cx, from, group).map(|it| it.add_ack(from, ack)),
            _ => return Err(Malformed("a message about objects is not for a root")),
        }
        Ok(())
    }

    /// Takes a member's copy of a group.
    pub(super) fn on_restore(&mut self, cx: &mut Context, (from, group): (Id, Id), whole: Entry) {
        if self.owns(group)
            && let Some(copy) = self.admission.filter_copy(cx, (from, group), whole)
            && let Some(inbox) = self.inbox(cx, from, group)
        {
            inbox.add_restore(cx, copy);
        }
    }

    pub(super) fn awaits_copy(&self, group: Id, from: Id) -> bool {
        self.term.as_ref().is_some_and(|term| term.awaits_copy(group, from))
    }

    pub(super) fn keep_copy(&mut self, group: Id) {
        self.term.iter_mut().for_each(|term| term.keep_copy(group));
    }

    /// Has a group looked at, if this peer serves it.
    pub(super) fn wake(&mut self, group: Id) {
        if let Some(term) = self.term.as_mut().filter(|_| self.groups.contains_key(&group)) {
            term.due.insert(group);
        }
    }

    pub(super) fn on_offer(&mut self, cx: &mut Context, holder: &Contact) {
        self.term.iter_mut().for_each(|term| term.holders.on_offer(cx, holder));
    }

    pub(super) fn on_answer(
        &mut self,
        cx: &mut Context,
        votes: &Votes,
        (from, group): (Id, Option<Id>),
        answer: Answer,
    ) -> Result<(), Malformed> {
        let group = group.filter(|&group| self.owns(group));
        let Some(term) = &mut self.term else { return Ok(()) };
        // A root of a later epoch may have changed this peer's own copies.
        let promised = votes.promised(&self.keys);
        let finding = if promised > term.holders.epoch {
            Finding::Outbid(promised)
        } else {
            term.on_answer(cx, (from, group), answer)?
        };
        match finding {
            Finding::Nothing => {}
            Finding::Outbid(epoch) => {
                self.outbidders.retain(|_, since| cx.now() < *since + OUTBIDDING);
                // A liar could end every epoch, so the others are tried without it.
                if promised <= term.holders.epoch && self.outbidders.contains_key(&from) {
                    (self.latest, term.holders.is_outbid) = (self.latest.max(epoch), true);
                    term.holders.reset(cx, from, true);
                } else {
                    self.outbidders.insert(from, cx.now());
                    self.outbid(cx, epoch);
                }
            }
            Finding::Promised(apart) => {
                for (&id, group) in &mut self.groups {
                    if contains(&apart, id) {
                        group.publisher.forget();
                    }
                    if group.publisher.hurry(from) || group.is_busy() {
                        term.due.insert(id);
                    }
                }
            }
            Finding::Unsaved(id, serial, attestations) => {
                if let Some(group) = self.groups.get_mut(&id) {
                    group.on_attested(from, serial, attestations);
                    group.on_unsaved(cx, id, from);
                }
            }
            Finding::Attested(id, serial, attestations) => {
                _ = self.groups.get_mut(&id).map(|it| it.on_attested(from, serial, attestations));
            }
            Finding::Objected(id, conceded) => {
                _ = self
                    .groups
                    .get_mut(&id)
                    .map(|it| if conceded { it.interrupt() } else { it.on_objection(from) });
            }
        }
        Ok(())
    }

    pub(super) fn on_lost(&mut self, cx: &Context, peer: Id) {
        self.groups.values_mut().for_each(|group| group.publisher.on_lost(peer));
        if let Some(term) = self.term.as_mut().filter(|term| term.holders.all.contains_key(&peer)) {
            term.holders.reset(cx, peer, true);
            term.holders.all.entry(peer).and_modify(|holder| holder.leaving = false);
            self.wake_all();
        }
    }

    pub(super) fn on_leaving(&mut self, peer: Id) {
        if let Some(holder) = self.term.as_mut().and_then(|term| term.holders.all.get_mut(&peer)) {
            holder.leaving = true;
            self.wake_all();
        }
    }

    pub(super) fn on_deadline(&mut self, now: Time) {
        if self.term.as_mut().is_some_and(|term| term.holders.alarm.ring(now)) {
            self.wake_all();
        }
        self.rest.ring(now);
    }

    /// Does whatever has become possible.
    pub(super) fn advance(&mut self, cx: &mut Context, votes: &Votes, keepers: &Keepers) {
        loop {
            if self.term.is_none() && !self.keys.is_empty() && self.rest.time() == Time::NEVER {
                self.begin_term(cx, votes);
            }
            let Some(term) = &self.term else { return };
            if !term.is_unsettled() && term.due.is_empty() {
                return;
            }
            let promised = votes.promised(&self.keys);
            if promised > term.holders.epoch {
                self.outbid(cx, promised);
            } else if self.review(cx, keepers).is_err() {
                match self.term.as_ref().is_some_and(|term| term.holders.is_outbid) {
                    true => self.outbid(cx, promised),
                    false => self.rest(cx),
                }
            } else {
                self.advance_groups(cx);
            }
        }
    }

    /// The inbox of a group that is about to be asked something, unless the peer that asks has made
    /// this one serve too many.
    fn inbox(&mut self, cx: &mut Context, from: Id, group: Id) -> Option<&mut Inbox> {
        if !self.groups.contains_key(&group) && !self.admission.admits_group(cx, from) {
            return None;
        }
        self.term.iter_mut().for_each(|term| _ = term.due.insert(group));
        Some(&mut self.groups.entry(group).or_default().inbox)
    }

    fn review(&mut self, cx: &mut Context, keepers: &Keepers) -> Result<(), NoQuorum> {
        let Some(term) = &mut self.term else { return Ok(()) };
        let mut forked = false;
        if term.is_unsettled() {
            term.holders.retarget(cx, self.successor, keepers.present());
            let modes: Vec<_> = term.trunks.modes().collect();
            forked = term.review(cx, &self.waits, keepers)?;
            if term.trunks.modes().all(|mode| matches!(mode, Mode::Trunk(_))) {
                self.waits.resumed = None;
            }
            if !term.trunks.modes().eq(modes) {
                term.due.extend(self.groups.keys());
            }
            // Without its own promise on its disk, this peer can do nothing.
            if term.holders.all.get(&cx.me()).is_some_and(|it| it.failing && !it.has_promised()) {
                self.groups.iter_mut().for_each(|(&id, it)| it.refuse(cx, id, Status::DiskFailed));
            }
        }
        self.waits.watch_for_old_trunk(cx, forked, &mut term.holders.alarm);
        Ok(())
    }

    fn advance_groups(&mut self, cx: &mut Context) {
        let Some(term) = &mut self.term else { return };
        while let Some(id) = term.next_due() {
            if !self.groups.contains_key(&id) && term.load(cx, id, false).is_some() {
                // Unless somebody asks, only lost writes and objects with a tag or a lifetime need a root.
                let copy = cx.storage.get(id);
                if copy.losses().next().is_none()
                    && !copy.has_tags()
                    && copy.next_expiry().is_none()
                {
                    term.replicate(cx, id, &[], None);
                    cx.emit(Output::NoteChanged(id));
                    continue;
                }
                self.groups.insert(id, Box::default());
            }
            let Some(group) = self.groups.get_mut(&id) else { continue };
            group.advance(cx, term, &mut self.waits, id);
            if !group.is_busy() && !cx.storage.get(id).exists() {
                self.groups.remove(&id);
            }
        }
        term.note_synced(cx);
        term.release_holders(cx);
    }

    fn outbid(&mut self, cx: &mut Context, promised: u64) {
        self.latest = self.latest.max(promised);
        self.groups.values_mut().for_each(|group| group.publisher.forget());
        self.rest(cx);
    }

    fn rest(&mut self, cx: &mut Context) {
        self.end_term(cx);
        if cx.now() >= self.began + STEADY {
            self.rests = 0;
        }
        self.rests = self.rests.saturating_add(1);
        if self.rests > 1 {
            let longest = backoff(REST_SOON, self.rests - 2, REST_LATE);
            self.rest.set(cx.now() + longest.mul_f64(cx.overlay.random().random_range(0.5..1.0)));
        }
    }

    /// By the shared clock, a newcomer's first epoch is later than those before it.
    fn begin_term(&mut self, cx: &mut Context, votes: &Votes) {
        let after = (self.latest.max(votes.promised(&self.keys)) >> RANDOM_BITS) + 1;
        let count = after.max(cx.overlay.clock().as_micros() / 1000).min(u64::MAX >> RANDOM_BITS);
        let mark = self.mark.get_or_insert_with(|| cx.overlay.random().random());
        (self.latest, self.began) = (count << RANDOM_BITS | *mark >> (64 - RANDOM_BITS), cx.now());
        self.waits.clients = Default::default();
        self.term = Some(Box::new(Term::new(cx, self.latest, self.keys.clone())));
    }

    fn end_term(&mut self, cx: &mut Context) {
        self.term.take().inspect(|term| term.resign(cx));
        self.groups.values_mut().for_each(|group| group.interrupt());
    }
}
