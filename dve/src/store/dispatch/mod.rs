//! The store of one peer: it hands each call and message to the role that it is for.

mod screening;

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Notice, Overlay, Routed, Standing, Time, Watch};
use palmier_proto::store::{Changes, Message, Order, message::Body, order};
use rand::RngExt;

use super::{
    DiskUse, NO_OBJECTS, Output, Owner, Request, Unsaved,
    context::{Context, Shared, is_last, is_stranded, sender},
    copy::Copy,
    gate::{Gate, Held},
    judge::Judge,
    jury::{self, Jury},
    keepers::Keepers,
    member::Member,
    ranges::{self, ALL_KEYS},
    replica::Replica,
    requester::Requester,
    root::{Root, is_claim},
    storage::{Saved, Storage},
    witness::{self, Tenure},
};
use crate::{Error, Object, Ticket};

#[derive(Default)]
pub(crate) struct Store {
    requester: Requester,
    root: Root,
    replica: Replica,
    /// Boxed, because a peer has few, and a node of the map has room for eleven.
    members: BTreeMap<Id, Box<Member>>,
    keepers: Keepers,
    gate: Gate,
    jury: Jury,
    shared: Shared,
    /// Kept at hand, because it is asked for after every packet.
    deadline: Time,
}

impl Store {
    /// Starts from what a disk holds, and saves to it from now on.
    pub(crate) fn on_disk(Saved { votes, copies, .. }: Saved, disk: DiskUse) -> Self {
        let mut store = Self::default();
        store.shared.storage = Storage::on_disk(copies, disk);
        store.shared.storage.takes_unsigned |= votes.unsigned;
        store.keepers.recall(&votes.keepers);
        store.root.waits.resumes = votes.has_past();
        store.replica.votes = votes;
        if disk.copied {
            store.replica.votes.disown();
        }
        store
    }

    pub(crate) fn set_judge(&mut self, judge: Judge) {
        self.shared.judge = Some(judge);
    }

    pub(crate) fn request(
        &mut self,
        overlay: &mut Overlay,
        group: (Id, Owner),
        ticket: Ticket,
        requests: Vec<Request>,
    ) -> Result<(), Error> {
        let queued = self.requester.request(&mut self.shared.on(overlay), group, ticket, requests);
        self.advance(overlay);
        queued
    }

    pub(crate) fn acknowledge(&mut self, overlay: &mut Overlay, group: Id, object: &str) {
        self.requester.acknowledge(&mut self.shared.on(overlay), group, object);
        self.advance(overlay);
    }

    pub(crate) fn next_serial(&mut self, overlay: &Overlay) -> u64 {
        self.requester.next_serial(overlay.clock())
    }

    /// Has the folder keep something of the layer above, if there is one. [`Saved::annex`] gives it back.
    pub(crate) fn keep(&mut self, overlay: &mut Overlay, key: Id, value: Bytes) {
        if self.shared.storage.is_durable() {
            self.replica.saving.keep(
                &mut self.shared.on(overlay),
                &mut self.replica.votes,
                (key, value),
            );
            self.advance(overlay);
        }
    }

    /// Has a tenure asked about, since a claim that ends it is about to come.
    pub(crate) fn anticipate(&mut self, overlay: &mut Overlay, tenure: Tenure) {
        witness::anticipate(&mut self.shared.on(overlay), tenure);
    }

    pub(crate) fn on_affirmed(&mut self, tenure: Tenure) {
        self.shared.witness.on_affirmed(tenure);
    }

    /// Has every root in reach give up the trunks that it misses.
    pub(crate) fn promote(&mut self, overlay: &mut Overlay) {
        let number = overlay.random().random();
        self.root.promote(&mut self.shared.on(overlay), number);
        self.advance(overlay);
    }

    /// The peer is about to leave, so its requests wait for no trunk.
    pub(crate) fn hurry(&mut self, overlay: &mut Overlay) {
        self.requester.hurry(&mut self.shared.on(overlay));
        self.advance(overlay);
    }

    /// The note that the root of a group's tree hands to its members.
    pub(crate) fn note(&self, group: Id) -> u32 {
        let has_objects = self.shared.storage.get(group).exists()
            || self.members.get(&group).is_some_and(|member| member.copy.exists());
        if has_objects { 0 } else { NO_OBJECTS }
    }

    /// Updates a member's copy, once its subscription is confirmed or may have had a gap.
    pub(crate) fn follow(&mut self, overlay: &mut Overlay, group: Id, name: &Arc<str>, note: u32) {
        self.members.entry(group).or_insert_with(|| Member::new(group).into());
        self.as_member(overlay, group, |member, cx| member.follow(cx, name, note));
    }

    pub(crate) fn on_note(&mut self, overlay: &mut Overlay, group: Id, note: u32) {
        self.as_member(overlay, group, |member, cx| member.on_note(cx, note));
    }

    /// Has a member ask the root for what it may have missed.
    pub(crate) fn doubt(&mut self, overlay: &mut Overlay, group: Id) {
        self.as_member(overlay, group, Member::doubt);
    }

    pub(crate) fn unfollow(&mut self, overlay: &mut Overlay, group: Id) {
        self.as_member(overlay, group, Member::unfollow);
    }

    pub(crate) fn on_direct(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        payload: Bytes,
    ) -> Result<(), Malformed> {
        let Message { group, body: Some(body) } = Message::decode(payload)? else { return Ok(()) };
        let handled = self.admit(overlay, from, (group.map(Id::from), body));
        self.advance(overlay);
        handled
    }

    pub(crate) fn on_deliver(
        &mut self,
        overlay: &mut Overlay,
        routed: Routed,
    ) -> Result<(), Malformed> {
        let handled = self.dispatch_routed(overlay, routed);
        self.advance(overlay);
        handled
    }

    pub(crate) fn on_published(
        &mut self,
        overlay: &mut Overlay,
        group: Id,
        data: Bytes,
    ) -> Result<(), Malformed> {
        let changes = Changes::decode(data)?;
        self.as_member(overlay, group, |member, cx| member.on_changes(cx, changes));
        Ok(())
    }

    pub(crate) fn on_notice(&mut self, overlay: &mut Overlay, notice: &Notice) {
        let cx = &mut self.shared.on(overlay);
        match *notice {
            Notice::Joined => {
                self.root.waits.on_joined(cx.now());
                self.keepers.on_joined(cx.now());
                self.replica.on_joined(cx);
                self.requester.retry_all(cx);
                self.assign_keys(overlay);
            }
            Notice::RingChanged => {
                self.keepers.on_ring_changed(cx);
                self.jury.on_ring_changed();
                self.replica.offer_soon(cx);
                self.replica.on_ring_changed(cx);
                self.replica.drop_spared(cx, |cx, group| is_needed(cx, &self.keepers, group));
                self.requester.on_located(cx);
                self.assign_keys(overlay);
            }
            Notice::Resigned => {
                self.requester.hurry(cx);
                self.root.on_leaving(cx.me());
                self.assign_keys(overlay);
            }
            Notice::Offline | Notice::Online if cx.overlay.standing() == Standing::Guest => {
                self.members.values_mut().for_each(|member| member.doubt(cx));
                self.requester.retry_all(cx);
                self.assign_keys(overlay);
            }
            Notice::Suspected(_) => self.root.wake_all(),
            Notice::Located(_) => {
                self.requester.on_located(cx);
                self.gate.alarm.set(cx.now());
            }
            Notice::Leaving(peer) => {
                self.keepers.on_leaving(cx, peer);
                self.root.on_leaving(peer);
                self.assign_keys(overlay);
            }
            Notice::Lost(peer) => {
                self.gate.on_lost(peer);
                self.keepers.on_lost(cx, peer);
                self.replica.on_lost(cx, peer);
                self.root.on_lost(cx, peer);
                if is_last(overlay) {
                    self.assign_keys(overlay);
                }
            }
            _ => {}
        }
        self.advance(overlay);
    }

    pub(crate) fn on_saved(&mut self, overlay: &mut Overlay, ok: bool) {
        self.replica.saving.on_saved(&mut self.shared.on(overlay), &mut self.replica.votes, ok);
        self.advance(overlay);
    }

    pub(crate) fn deadline(&self) -> Time {
        self.deadline
    }

    pub(crate) fn on_deadline(&mut self, overlay: &mut Overlay) {
        if overlay.now() < self.deadline {
            return;
        }
        let cx = &mut self.shared.on(overlay);
        while let Some(group) = cx.timers.pop(cx.overlay.now()) {
            self.root.wake(group);
            if let Some(member) = self.members.get_mut(&group) {
                member.ask_if_due(cx);
            }
        }
        self.requester.on_deadline(cx);
        if self.keepers.alarm.ring(cx.now()) {
            self.keepers.on_deadline(cx);
            self.replica.remember(cx, self.keepers.known().collect());
        }
        self.replica.on_deadline(cx);
        self.replica.drop_spared(cx, |cx, group| is_needed(cx, &self.keepers, group));
        self.root.on_deadline(cx.now());
        self.jury.on_deadline(cx);
        if self.gate.alarm.ring(cx.now()) {
            for sender in self.gate.senders() {
                _ = self.release(overlay, sender);
            }
        }
        self.advance(overlay);
    }

    pub(crate) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.root.neighbours(list);
    }

    /// Whether a peer that is leaving has requests to finish or copies to hand over.
    pub(crate) fn is_busy(&self, overlay: &Overlay) -> bool {
        if overlay.standing() != Standing::Leaving {
            return self.requester.is_busy();
        }
        let storage = &self.shared.storage;
        // No root can relieve a guest that has no host, and its folder keeps what it holds.
        let stranded = overlay.is_stranded() && storage.is_durable();
        let pending = self.requester.is_busy()
            || !stranded && self.replica.duties(overlay, storage).next().is_some()
            || self.members.values().any(|member| member.is_restoring());
        let can_hand_over = !self.keepers.takes_all_trunks(overlay, storage)
            || self.keepers.successor(overlay, storage).is_some();
        self.replica.saving.is_busy() || pending && can_hand_over
    }

    pub(crate) fn unsaved(&self, overlay: &Overlay) -> Unsaved {
        let Self { requester, replica, shared: Shared { storage, .. }, .. } = self;
        let groups = match storage.is_durable() {
            true => replica.saving.groups() + storage.unsaved.len(),
            false => replica.duties(overlay, storage).sum(),
        };
        let others_hold = self.keepers.known().next().is_some() || replica.votes.misses_a_trunk();
        let last = overlay.is_alone() && !others_hold;
        Unsaved { writes: requester.unconfirmed(), groups, last }
    }

    /// Whether some of the keys that this peer owns are on a branch.
    pub(crate) fn is_branched(&self) -> bool {
        self.root.is_branched()
    }

    /// This peer's copy of a group: as a member, or else as a holder.
    pub(crate) fn objects(&self, group: Id) -> Vec<Object> {
        let (copy, provisional) = match self.members.get(&group) {
            Some(member) if member.copy.exists() => (&member.copy, member.provisional),
            _ => (self.shared.storage.get(group).as_ref(), self.replica.votes.has_outage(group)),
        };
        copy.records().map(|record| copy.object(&record.name, provisional)).collect()
    }

    pub(crate) fn poll(&mut self) -> Option<Output> {
        let output = self.shared.outputs.pop_front()?;
        if let Output::Changed(group, Object { name, version, .. }) = &output {
            let record = self.members.get(group).and_then(|member| member.copy.record(name));
            let dot = record.filter(|it| it.version == *version).and_then(|it| it.dot);
            self.requester.note(*group, name, *version, dot);
        }
        Some(output)
    }

    /// Ends every call: the root does whatever has become possible.
    fn advance(&mut self, overlay: &mut Overlay) {
        self.root.waits.started.get_or_insert(overlay.now());
        self.shared.storage.others_keep = self.keepers.known().next().is_some();
        self.root.advance(&mut self.shared.on(overlay), &self.replica.votes, &self.keepers);
        let roles =
            self.root.deadline().min(self.replica.deadline()).min(self.requester.deadline());
        let checks = self.gate.alarm.time().min(self.jury.deadline());
        self.deadline =
            roles.min(checks).min(self.keepers.alarm.time()).min(self.shared.timers.next());
    }

    fn as_member(
        &mut self,
        overlay: &mut Overlay,
        group: Id,
        action: impl FnOnce(&mut Member, &mut Context),
    ) {
        if let Some(member) = self.members.get_mut(&group) {
            action(member, &mut self.shared.on(overlay));
            if member.is_finished() {
                self.members.remove(&group);
            }
        }
        self.advance(overlay);
    }

    fn dispatch_direct(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        (group, body): Held,
    ) -> Result<(), Malformed> {
        let cx = &mut self.shared.on(overlay);
        match (body, group) {
            (Body::Order(order), Some(group))
                if is_drop(&order) && from != cx.me() && is_needed(cx, &self.keepers, group) =>
            {
                self.replica.spare(cx, (from, group), order)?;
            }
            (Body::Order(order), group) => self.replica.on_order(cx, (from, group), order)?,
            (Body::Answer(answer), group) => {
                self.root.on_answer(cx, &self.replica.votes, (from, group), answer)?;
            }
            (Body::Offer(holder), _) => self.root.on_offer(cx, &sender(from, &holder)?),
            (Body::Keepers(gossip), _) => {
                if self.keepers.on_gossip(cx, gossip)? {
                    self.root.wake_all();
                }
            }
            (Body::Volunteer(keeps_all), _) => {
                self.keepers.on_volunteer(cx, from, keeps_all);
                self.root.wake_all();
            }
            (Body::Promote(number), _) => self.root.promote(cx, number),
            (_, None) => return Err(Malformed("a message about objects names no group")),
            (Body::Reply(_) | Body::Snapshot(_), Some(group)) if !cx.could_be_root(from, group) => {
            }
            (Body::Reply(reply), Some(group)) => {
                if !self.jury.on_reply(cx, from, &reply) {
                    self.requester.on_reply(cx, (from, group), reply);
                }
            }
            (Body::Query(query), Some(group)) => {
                Gate::on_query(cx, &self.replica.votes, (from, group), &query)
            }
            (Body::Opinion(opinion), _) => {
                self.gate.on_opinion(cx.now(), from, opinion);
                cx.polls.on_opinion(from, opinion);
            }
            (Body::Appeal(appeal), Some(group)) => self.jury.on_appeal(cx, group, appeal),
            (Body::Request(read), Some(group)) if from != cx.me() => {
                jury::testify(cx, (from, group), &read)?
            }
            (Body::Testimony(reply), _) => _ = self.jury.on_reply(cx, from, &reply),
            (Body::Snapshot(snapshot), Some(group)) => {
                self.as_member(overlay, group, |member, cx| member.on_snapshot(cx, from, snapshot));
            }
            (Body::Changes(changes), Some(group)) if from == cx.me() => {
                self.as_member(overlay, group, |member, cx| member.on_changes(cx, changes));
            }
            (Body::Restore(whole), Some(group)) => self.root.on_restore(cx, (from, group), whole),
            (body, Some(group)) if from == cx.me() || matches!(body, Body::Sync(_)) => {
                self.root.serve(cx, &mut self.keepers, (from, group), body)?;
            }
            _ => return Err(Malformed("a message about objects should have been routed")),
        }
        Ok(())
    }

    fn dispatch_routed(&mut self, overlay: &mut Overlay, routed: Routed) -> Result<(), Malformed> {
        let Message { group, body: Some(body) } = Message::decode(routed.payload)? else {
            return Ok(());
        };
        let (from, group) = (routed.origin, group.map(Id::from));
        let cx = &mut self.shared.on(overlay);
        let claims = matches!(&body, Body::Request(it) if it.operations.iter().any(is_claim));
        // A branch that has seen every attempt at a claim must know that no other root took one.
        if routed.rerouted && claims {
            return Ok(());
        } else if !routed.personal {
            let group = group.filter(|&group| group == routed.key);
            let misrouted = Malformed("a message for a root is not routed to its group's key");
            return self.root.serve(cx, &mut self.keepers, (from, group.ok_or(misrouted)?), body);
        }
        let rooted = group.filter(|&group| cx.could_be_root(from, group));
        match (body, rooted) {
            (Body::Request(_) | Body::Sync(_) | Body::Offer(_) | Body::Ack(_), _) => {
                return Err(Malformed("a message for a root is routed to a peer"));
            }
            // It is for a peer that is gone.
            _ if routed.key != cx.me() => {}
            (Body::Invite(root), _) => {
                cx.send_to(&sender(from, &root)?, None, Body::Offer(cx.overlay.contact().encode()));
            }
            (body @ Body::Snapshot(_), group @ Some(_)) => {
                self.admit(overlay, from, (group, body))?
            }
            (Body::Appeal(appeal), _) => self.jury.on_appeal(cx, group.unwrap_or_default(), appeal),
            (Body::Conflict(conflict), Some(group)) => {
                self.requester.on_conflict(cx, group, conflict)?
            }
            (Body::Snapshot(_) | Body::Conflict(_), None) => {}
            _ => return Err(Malformed("a message about objects should have been direct")),
        }
        Ok(())
    }

    /// Tells the root which keys this peer owns now.
    fn assign_keys(&mut self, overlay: &mut Overlay) {
        let (keepers, storage) = (&self.keepers, &self.shared.storage);
        let takes_all = keepers.takes_all_trunks(overlay, storage);
        let successor = keepers.successor(overlay, storage).filter(|_| takes_all);
        let keys = match overlay.standing() {
            Standing::Member if self.replica.votes.has_past() => ranges::owned(overlay),
            _ if is_stranded(overlay) || successor.is_some() => vec![ALL_KEYS],
            _ => Vec::new(),
        };
        self.root.set_keys(&mut self.shared.on(overlay), keys, successor);
    }
}

/// Whether this peer knows that it should hold a group, whatever the root says.
fn is_needed(cx: &Context, keepers: &Keepers, group: Id) -> bool {
    cx.is_sibling(group) || keepers.is_keeper(cx, group)
}

fn is_drop(order: &Order) -> bool {
    matches!(&order.kind, Some(order::Kind::Install(whole)) if !Copy::from(whole).exists())
}
