//! The roles of one peer, and which of them each message is for.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use palmier_overlay::{Contact, Id, Malformed, Notice, Overlay, Routed, Standing, Time};
use palmier_proto::store::message::Body;
use rand::RngExt;

use super::{
    DiskUse, Proposal, Saved, Unsaved,
    admission::Admission,
    context::{Context, is_last, is_stranded},
    keepers::Keepers,
    member::Member,
    ranges,
    ranges::ALL_KEYS,
    replica::Replica,
    requester::Requester,
    root,
    root::{Asked, Inbox, Root, is_claim},
};
use crate::Object;

/// How long a peer that resumes from its folder waits for the trunk, and for how much of that it
/// must have been in the world.
const RESUMING: Duration = Duration::from_secs(5);
const LOOKING: Duration = Duration::from_secs(2);
/// The word that the others are gone also holds for those that turn out to be within this time.
const PROMOTING: Duration = Duration::from_secs(10);
/// How many such words are remembered, so that each is passed on once.
const PROMOTIONS: usize = 64;

#[derive(Default)]
pub(super) struct Roles {
    pub(super) requester: Requester,
    pub(super) replica: Replica,
    pub(super) root: Root,
    /// Boxed, because a peer has few, and a node of the map has room for eleven.
    pub(super) members: BTreeMap<Id, Box<Member>>,
    pub(super) admission: Admission,
    keepers: Keepers,
    /// The linked peers that are leaving.
    leavers: BTreeSet<Id>,
    promotions: VecDeque<u64>,
    pub(super) started: Option<Time>,
    /// Whether it has been in a world before this start.
    resumes: bool,
}

impl Roles {
    pub(super) fn on_disk(saved: Saved, folder: DiskUse) -> Self {
        let replica = Replica::on_disk(saved, folder);
        let keepers = Keepers::on_disk(folder.keep_all, &replica.keepers);
        let mut roles = Self { resumes: replica.has_past(), replica, keepers, ..Self::default() };
        roles.requester.durable = true;
        roles
    }

    pub(super) fn knows_of_objects(&self, group: Id) -> bool {
        self.replica.storage.get(group).is_some()
            || self.members.get(&group).is_some_and(|member| member.copy().exists())
    }

    pub(super) fn note_shown(&mut self, group: Id, object: &Object) {
        let record = self.members.get(&group).and_then(|it| it.copy().record(&object.name));
        let record = record.filter(|it| it.version == object.version);
        self.requester.note(group, &object.name, object.version, record.and_then(|it| it.dot));
    }

    pub(super) fn on_direct(
        &mut self,
        cx: &mut Context,
        (from, group): (Id, Option<Id>),
        body: Body,
    ) -> Result<(), Malformed> {
        match (body, group) {
            (Body::Order(order), _) => self.replica.on_order(cx, (from, group), order)?,
            (Body::Answer(answer), _) => {
                self.root.on_answer(cx, &mut self.replica, (from, group), answer)?;
            }
            (Body::Offer(holder), _) => self.root.on_offer(cx, &own(from, &holder)?),
            (Body::Keepers(gossip), _) => {
                if self.keepers.on_gossip(cx, gossip)? {
                    self.root.stir();
                }
            }
            (Body::Volunteer(keeps_all), _) => {
                self.keepers.on_volunteer(cx, from, keeps_all);
                self.root.stir();
            }
            (Body::Promote(number), _) => self.promote(cx, Some(number)),
            (_, None) => return Err(Malformed("a message about objects names no group")),
            (Body::Reply(_) | Body::Snapshot(_), Some(group)) if !cx.could_be_root(from, group) => {
            }
            (Body::Reply(reply), Some(group)) => self.requester.on_reply(cx, group, reply)?,
            (Body::Snapshot(snapshot), Some(group)) => {
                self.as_member(cx, group, |member, cx| member.on_snapshot(cx, from, snapshot));
            }
            (Body::Changes(changes), Some(group)) if from == cx.me() => {
                self.as_member(cx, group, |member, cx| member.on_changes(cx, changes));
            }
            (Body::Restore(whole), Some(group)) if self.root.serves(group) => {
                let copy = self.admission.sift(cx, &self.replica.storage, (from, group), whole);
                let added = copy.and_then(|it| Some(self.inbox(cx, from, group)?.add_restore(it)));
                if added == Some(false) {
                    cx.emit(super::Output::Refused);
                }
            }
            // Too late.
            (Body::Restore(_), _) => {}
            (body @ Body::Sync(_), Some(group)) => self.serve(cx, (from, group), body)?,
            (body, Some(group)) if from == cx.me() => self.serve(cx, (from, group), body)?,
            _ => return Err(Malformed("a message about objects should have been routed")),
        }
        Ok(())
    }

    pub(super) fn on_routed(
        &mut self,
        cx: &mut Context,
        routed: &Routed,
        group: Option<Id>,
        body: Body,
    ) -> Result<(), Malformed> {
        let from = routed.origin;
        // A branch that has seen every attempt at a claim must know that no other root has taken one.
        if routed.rerouted
            && matches!(&body, Body::Request(it) if it.operations.iter().any(is_claim))
        {
            return Ok(());
        } else if !routed.personal {
            let group = group.filter(|&group| group == routed.key);
            let misrouted = Malformed("a message for a root is not routed to its group's key");
            return self.serve(cx, (from, group.ok_or(misrouted)?), body);
        }
        match (body, group.filter(|&group| cx.could_be_root(from, group))) {
            (Body::Request(_) | Body::Sync(_) | Body::Offer(_) | Body::Told(_), _) => {
                return Err(Malformed("a message for a root is routed to a peer"));
            }
            // It is for a peer that is gone.
            _ if routed.key != cx.me() => {}
            (Body::Summons(root), _) => {
                cx.send_to(&own(from, &root)?, None, Body::Offer(cx.overlay.contact().encode()));
            }
            (Body::Snapshot(empty), Some(group)) => {
                self.as_member(cx, group, |member, cx| member.on_snapshot(cx, from, empty));
            }
            (Body::Conflict(conflict), Some(group)) => {
                self.requester.on_conflict(cx, group, conflict)?
            }
            (Body::Snapshot(_) | Body::Conflict(_), None) => {}
            _ => return Err(Malformed("a message about objects should have been direct")),
        }
        Ok(())
    }

    pub(super) fn on_notice(&mut self, cx: &mut Context, notice: &Notice) {
        match *notice {
            Notice::Joined => {
                let earliest = self.started.unwrap_or(cx.now()) + RESUMING;
                self.root.resumed = self.resumes.then(|| earliest.max(cx.now() + LOOKING));
                self.keepers.on_joined(cx.now());
                self.replica.on_joined(cx);
                self.requester.retry_all(cx);
            }
            Notice::RingChanged => {
                self.keepers.review(cx);
                self.keepers.greet(cx);
                self.replica.offer_soon(cx);
            }
            Notice::Resigned => {
                self.requester.hurry(cx);
                self.root.on_leaving(cx.me());
            }
            Notice::Offline | Notice::Online if cx.overlay.standing() == Standing::Guest => {
                self.members.values_mut().for_each(|member| member.doubt(cx));
                self.requester.retry_all(cx);
            }
            Notice::Suspected(_) => return self.root.stir(),
            Notice::Leaving(peer) => {
                self.leavers.insert(peer);
                self.keepers.on_gone(cx, peer);
                self.root.on_leaving(peer);
            }
            Notice::Lost(peer) => {
                self.leavers.remove(&peer);
                self.keepers.on_gone(cx, peer);
                self.replica.on_lost(cx, peer);
                self.root.on_lost(cx, peer);
                if !cx.is_last() {
                    return;
                }
            }
            _ => return,
        }
        let heir = self.heir(cx.overlay).filter(|_| self.is_executor(cx.overlay));
        let keys = match cx.overlay.standing() {
            Standing::Member if self.replica.has_past() => ranges::owned(cx.overlay),
            _ if is_stranded(cx.overlay) => vec![ALL_KEYS],
            _ => Vec::from_iter(heir.map(|_| ALL_KEYS)),
        };
        self.root.set_keys(cx, keys, heir);
    }

    /// Passes on the word that the missing peers are gone, or gives it if it has no number yet.
    pub(super) fn promote(&mut self, cx: &mut Context, number: Option<u64>) {
        let number = number.unwrap_or_else(|| cx.overlay.random().random());
        if self.promotions.contains(&number) {
            return;
        }
        if self.promotions.len() == PROMOTIONS {
            self.promotions.pop_front();
        }
        self.promotions.push_back(number);
        self.root.promote(cx.now() + PROMOTING);
        let others = cx.overlay.leaf_set().iter().copied().chain(cx.overlay.hosts());
        for peer in others.collect::<Vec<_>>() {
            cx.send(peer, None, Body::Promote(number));
        }
    }

    pub(super) fn as_member(
        &mut self,
        cx: &mut Context,
        group: Id,
        action: impl FnOnce(&mut Member, &mut Context),
    ) {
        let Some(member) = self.members.get_mut(&group) else { return };
        action(member, cx);
        if member.is_finished() {
            self.members.remove(&group);
        }
    }

    pub(super) fn deadline(&self) -> Time {
        let holding = self.replica.deadline().min(self.keepers.alarm.time());
        self.root.deadline().min(holding).min(self.requester.deadline())
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context) {
        while let Some(group) = cx.schedule.pop(cx.overlay.now()) {
            if self.root.is_serving(group) {
                self.root.wake(group);
            }
            self.as_member(cx, group, Member::tend);
        }
        self.requester.on_deadline(cx);
        if self.keepers.alarm.ring(cx.now()) {
            self.keepers.on_deadline(cx);
            self.replica.remember(cx, self.keepers.known().collect());
        }
        self.replica.on_deadline(cx);
        self.root.on_deadline(cx.now());
    }

    pub(super) fn advance(&mut self, cx: &mut Context) {
        let Self { root, replica, keepers, .. } = self;
        root.advance(cx, &mut root::Roles { replica, keepers });
    }

    pub(super) fn is_busy(&self, overlay: &Overlay) -> bool {
        if overlay.standing() != Standing::Leaving {
            return self.requester.is_busy();
        }
        let owing = || self.members.values().any(|member| member.is_owing());
        let pending =
            self.requester.is_busy() || self.replica.duties(overlay).next().is_some() || owing();
        let has_successor =
            !overlay.is_alone() || !self.is_executor(overlay) || self.heir(overlay).is_some();
        self.replica.is_saving() || pending && has_successor
    }

    pub(super) fn unsaved(&self, overlay: &Overlay) -> Unsaved {
        let Self { requester, replica, .. } = self;
        let groups = match replica.storage.is_durable() {
            true => replica.unsaved(),
            false => replica.duties(overlay).sum(),
        };
        let others_hold = self.keepers.known().next().is_some() || replica.misses_a_trunk();
        Unsaved {
            writes: requester.unconfirmed(),
            groups,
            last: overlay.is_alone() && !others_hold,
        }
    }

    /// Whether this is the one of the last peers that takes the trunks off the others: a peer with a
    /// folder, if any has one.
    fn is_executor(&self, overlay: &Overlay) -> bool {
        let own = self.replica.storage.is_durable().then_some(self.replica.keeps_all);
        let rank = |peer: Id| self.keepers.keeps_all(peer).map(|all| (all, peer));
        let own = own.map(|all| (all, overlay.id()));
        let mut rivals = self.leavers.iter().filter(|&&peer| overlay.contact_of(peer).is_some());
        is_last(overlay) && rivals.all(|&peer| rank(peer).is_none() || rank(peer) < own)
    }

    /// Into whose folder the trunks go when the last member leaves.
    fn heir(&self, overlay: &Overlay) -> Option<Id> {
        let stays = |id: &Id| overlay.contact_of(*id).is_some() && !self.leavers.contains(id);
        let own = self.replica.storage.is_durable().then(|| overlay.id());
        own.or_else(|| self.keepers.present().map(|(id, _)| id).filter(stays).min())
    }

    /// Takes what is meant for the root of a group. If that is another peer, the sender will retry.
    fn serve(
        &mut self,
        cx: &mut Context,
        (from, group): (Id, Id),
        body: Body,
    ) -> Result<(), Malformed> {
        match body {
            Body::Offer(holder) => self.root.on_offer(cx, &own(from, &holder)?),
            Body::Request(_) | Body::Sync(_) | Body::Told(_) if !self.root.serves(group) => {}
            Body::Request(request) => {
                let keeps = request.write && request.durable && !self.leavers.contains(&from);
                if keeps && self.keepers.on_writer(cx, from) {
                    self.root.stir();
                }
                let mut asked = Asked::new(own(from, &request.asker)?, request, cx.now())?;
                asked.judge(|client, name, write| {
                    let proposal = Proposal { author: from, group, client, name, write };
                    self.admission.refusal(cx, &self.replica.storage, &proposal)
                });
                if let Some(inbox) = self.inbox(cx, from, group) {
                    inbox.add_request(asked);
                }
            }
            Body::Sync(sync) => {
                let member = own(from, &sync.member)?;
                if let Some(inbox) = self.inbox(cx, from, group) {
                    inbox.add_sync(member, sync);
                }
            }
            Body::Told(told) => _ = self.inbox(cx, from, group).map(|it| it.add_told(from, told)),
            _ => return Err(Malformed("a message about objects is not for a root")),
        }
        Ok(())
    }

    /// A group's inbox, unless a peer has this one serve too many.
    fn inbox(&mut self, cx: &mut Context, peer: Id, group: Id) -> Option<&mut Inbox> {
        let admitted = self.root.is_serving(group) || self.admission.admits_group(cx, peer);
        admitted.then(|| self.root.inbox(group))
    }
}

/// The contact in a message, which must be its sender's.
fn own(from: Id, contact: &Bytes) -> Result<Contact, Malformed> {
    let own = Some(Contact::decode(contact)?).filter(|contact| contact.id() == from);
    own.ok_or(Malformed("a message about objects speaks for another peer"))
}
