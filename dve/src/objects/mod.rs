//! Objects: state that the owner of a group's key serves, and its ring neighbours copy.
//!
//! A peer plays four roles, which meet only through messages, even within one peer: the `client`
//! reads and writes, the `root` orders the writes, the `replica` holds a copy for a root, and the
//! `member` holds one for the program. `docs/objects.md` describes the protocol.

mod client;
mod context;
mod disk;
mod member;
mod record;
mod replica;
mod root;
mod schedule;
mod state;
#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use palmier_overlay::{Contact, Id, Malformed, Notice, Overlay, Routed, Standing, Time, Watch};
use palmier_proto::objects::{Changes, Envelope, Record, envelope::Body};
use prost::Message;

use self::{
    client::Client,
    context::Context,
    member::Member,
    record::History,
    replica::Replica,
    root::{Asked, Root},
    schedule::Schedule,
};
use crate::{Error, Object, Outcome, Ticket};

/// The most objects in a group, deleted ones included.
pub const MAX_OBJECTS: usize = 65_536;
/// The most bytes in a group's objects: their names, their values and what is kept of their past.
pub const MAX_GROUP_BYTES: usize = 16 * 1024 * 1024;

/// The protocol number on the overlay.
pub(crate) const PROTOCOL: u32 = 2;
/// How many peers hold a copy.
const COPIES: usize = 5;
/// The most operations in one request.
const MAX_BATCH: usize = 64;
/// For this long, a peer that resumes alone does not take a group without a copy to be empty.
const RETURNING: Duration = Duration::from_secs(5);

/// Keys to set or remove, all or none.
pub(crate) type Batch = Vec<(Bytes, Option<Bytes>)>;

pub(crate) enum Operation {
    Get {
        object: String,
    },
    /// Without a value, it deletes.
    Write {
        object: String,
        value: Option<Bytes>,
        expect: Option<u64>,
    },
}

pub(crate) enum Output {
    Done(Ticket, Result<Outcome, Error>),
    Changed(Id, Object),
    /// A write of this peer's has lost to this object.
    Conflict(Arc<str>, Object),
    /// For the members of a group. It may be dropped.
    Publish(Id, Bytes),
    /// No other follows until [`Objects::on_saved`] is called.
    Save(Batch),
}

#[derive(Default)]
pub(crate) struct Objects {
    roles: Roles,
    outputs: VecDeque<Output>,
    schedule: Schedule,
}

#[derive(Default)]
struct Roles {
    client: Client,
    replica: Replica,
    roots: BTreeMap<Id, Root>,
    members: BTreeMap<Id, Member>,
    /// Until when peers known from before a restart are likely to turn up.
    returning: Time,
}

impl Objects {
    /// Starts from what the disk holds. Only a `durable` peer saves.
    pub(crate) fn new(saved: Vec<(Bytes, Bytes)>, durable: bool) -> Result<Self, Malformed> {
        let roles = Roles {
            client: Client::default(),
            replica: Replica::new(saved, durable)?,
            roots: BTreeMap::new(),
            members: BTreeMap::new(),
            returning: Time::ZERO,
        };
        Ok(Self { roles, outputs: VecDeque::new(), schedule: Schedule::default() })
    }

    pub(crate) fn request(
        &mut self,
        overlay: &mut Overlay,
        group: Id,
        name: &Arc<str>,
        ticket: Ticket,
        operation: Operation,
    ) -> Result<(), Error> {
        let (roles, cx) = &mut self.split(overlay, group);
        let holding = roles.members.get(&group).is_some_and(Member::is_holding);
        roles.client.request(cx, name, holding, ticket, operation)
    }

    /// Brings a member's copy up to date, once its subscription is confirmed or may have had a gap.
    pub(crate) fn follow(&mut self, overlay: &mut Overlay, group: Id) {
        let (roles, cx) = &mut self.split(overlay, group);
        roles.members.entry(group).or_default().follow(cx);
    }

    /// The same where the root is known to have nothing, so that there is nothing to fetch.
    pub(crate) fn follow_empty(&mut self, overlay: &mut Overlay, group: Id) {
        let (roles, cx) = &mut self.split(overlay, group);
        roles.members.entry(group).or_default().follow_empty(cx);
    }

    /// The root of a group that was empty has objects now.
    pub(crate) fn expect(&mut self, overlay: &mut Overlay, group: Id) {
        let (roles, cx) = &mut self.split(overlay, group);
        roles.as_member(cx, |member, cx| member.expect(cx));
    }

    pub(crate) fn unfollow(&mut self, overlay: &mut Overlay, group: Id) {
        let (roles, cx) = &mut self.split(overlay, group);
        roles.as_member(cx, |member, cx| member.unfollow(cx));
    }

    pub(crate) fn on_direct(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        payload: Bytes,
    ) -> Result<(), Malformed> {
        let Envelope { group, body } = Envelope::decode(payload)?;
        let group = Id::required(group)?;
        let (roles, cx) = &mut self.split(overlay, group);
        match body {
            Some(Body::Reply(reply)) => roles.client.on_reply(cx, reply)?,
            Some(Body::Snapshot(snapshot)) => {
                roles.as_member(cx, |member, cx| member.on_snapshot(cx, from, snapshot));
            }
            Some(Body::Changes(changes)) => {
                roles.as_member(cx, |member, cx| member.on_changes(cx, changes));
            }
            Some(Body::Restore(restore)) => {
                roles.as_root(cx, |root, _| root.on_restore(restore));
            }
            Some(Body::Order(order)) => roles.replica.on_order(cx, from, order),
            Some(Body::Answer(answer)) if roles.roots.contains_key(&group) => {
                let handled = roles.as_root(cx, |root, cx| root.on_answer(cx, from, answer));
                handled.transpose()?;
            }
            // Too late, or a kind from a later release.
            Some(Body::Answer(_)) | None => {}
            Some(_) => return Err(Malformed("a message about objects should have been routed")),
        }
        Ok(())
    }

    pub(crate) fn on_deliver(
        &mut self,
        overlay: &mut Overlay,
        message: Routed,
    ) -> Result<(), Malformed> {
        let Envelope { group, body } = Envelope::decode(message.payload)?;
        let group = Id::required(group)?;
        let (roles, cx) = &mut self.split(overlay, group);
        let rooted = roles.roots.contains_key(&group);
        match body {
            Some(Body::Request(request)) => {
                let asked = Asked::new(request, cx.now())?;
                roles.as_root(cx, |root, _| root.on_request(asked));
            }
            Some(Body::Sync(sync)) => {
                let member = Contact::decode(&sync.member)?;
                if rooted || sync.holding || roles.replica.state(group).is_some() {
                    roles.as_root(cx, |root, _| root.on_sync(member, sync));
                } else {
                    // If a copy turns up after all, its root announces it.
                    root::answer_empty(cx, &member, &sync);
                }
            }
            Some(Body::Offer(offer)) => {
                let holder = Contact::decode(&offer.holder)?;
                roles.as_root(cx, |root, cx| root.on_offer(cx, &holder, offer.promised));
            }
            Some(Body::Told(told)) if rooted => {
                roles.as_root(cx, |root, _| root.on_told(told));
            }
            Some(Body::Snapshot(empty)) if message.key == cx.overlay.id() => {
                roles.as_member(cx, |member, cx| member.on_snapshot(cx, message.origin, empty));
            }
            Some(Body::Conflict(conflict)) => roles.client.on_conflict(cx, conflict)?,
            Some(Body::Told(_) | Body::Snapshot(_)) | None => {}
            Some(_) => return Err(Malformed("a message about objects should have been direct")),
        }
        Ok(())
    }

    pub(crate) fn on_published(
        &mut self,
        overlay: &mut Overlay,
        group: Id,
        data: Bytes,
    ) -> Result<(), Malformed> {
        let (roles, cx) = &mut self.split(overlay, group);
        let changes = Changes::decode(data)?;
        roles.as_member(cx, |member, cx| member.on_changes(cx, changes));
        Ok(())
    }

    pub(crate) fn on_notice(&mut self, overlay: &mut Overlay, notice: &Notice) {
        let (roles, cx) = &mut self.split(overlay, Id::default());
        match *notice {
            Notice::Joined => {
                if cx.overlay.leaf_set().is_empty() && !cx.overlay.known_peers().is_empty() {
                    roles.returning = cx.now() + RETURNING;
                }
                for group in roles.client.groups().collect::<Vec<_>>() {
                    roles.client.advance(&mut cx.of(group));
                }
            }
            Notice::RingChanged | Notice::Resigned => {
                roles.tend_roots(cx);
                roles.replica.on_ring_changed(cx);
            }
            Notice::Lost(peer) => {
                roles.roots.values_mut().for_each(|root| root.on_lost(cx, peer));
                roles.tend_roots(cx);
                roles.replica.on_lost(cx, peer);
            }
            _ => {}
        }
    }

    pub(crate) fn on_saved(&mut self, overlay: &mut Overlay, ok: bool) {
        let (roles, cx) = &mut self.split(overlay, Id::default());
        roles.replica.on_saved(cx, ok);
    }

    pub(crate) fn deadline(&self) -> Time {
        self.schedule.next()
    }

    pub(crate) fn on_deadline(&mut self, overlay: &mut Overlay) {
        while let Some(group) = self.schedule.pop(overlay.now()) {
            let (roles, cx) = &mut self.split(overlay, group);
            roles.tend(cx);
        }
    }

    pub(crate) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.roles.roots.values().for_each(|root| root.neighbours(list));
        self.roles.replica.neighbours(list);
    }

    /// Whether a peer that is leaving has requests to finish or copies to hand over.
    pub(crate) fn is_busy(&self, overlay: &Overlay) -> bool {
        let Roles { client, replica, members, .. } = &self.roles;
        let handing_over = || {
            !overlay.leaf_set().is_empty()
                && (!replica.has_handed_over() || members.values().any(Member::is_owing))
        };
        replica.is_saving()
            || if overlay.standing() == Standing::Leaving {
                handing_over()
            } else {
                client.groups().next().is_some()
            }
    }

    /// The newer of this peer's copies, as a member and as a replica, of each object in a group.
    pub(crate) fn copy(&self, group: Id) -> Vec<Object> {
        let as_member = self.roles.members.get(&group).map(Member::state);
        let states = as_member.into_iter().chain(self.roles.replica.state(group));
        let mut newest = BTreeMap::<&str, &Record>::new();
        for record in states.flat_map(state::State::records) {
            let known = newest.entry(&record.name).or_insert(record);
            if record.beats(known) {
                *known = record;
            }
        }
        newest.into_values().map(Record::object).collect()
    }

    pub(crate) fn poll(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    fn split<'a>(
        &'a mut self,
        overlay: &'a mut Overlay,
        group: Id,
    ) -> (&'a mut Roles, Context<'a>) {
        let Self { roles, outputs, schedule } = self;
        (roles, Context { group, overlay, outputs, schedule })
    }
}

impl Roles {
    /// Acts as the root of a group, if this peer owns its key. If not, the sender will retry.
    fn as_root<R>(
        &mut self,
        cx: &mut Context,
        action: impl FnOnce(&mut Root, &mut Context) -> R,
    ) -> Option<R> {
        let group = cx.group;
        if !cx.overlay.owns(group) {
            return None;
        }
        let new = || Root::new(self.replica.promised(group), self.returning);
        let root = self.roots.entry(group).or_insert_with(new);
        let result = action(root, cx);
        root.advance(cx);
        if root.is_vacant() {
            self.roots.remove(&group);
        }
        Some(result)
    }

    fn as_member(&mut self, cx: &mut Context, action: impl FnOnce(&mut Member, &mut Context)) {
        let Some(member) = self.members.get_mut(&cx.group) else { return };
        action(member, cx);
        if member.is_finished() {
            self.members.remove(&cx.group);
        }
    }

    fn tend(&mut self, cx: &mut Context) {
        if self.roots.contains_key(&cx.group) {
            self.as_root(cx, |_, _| {});
        }
        self.replica.tend(cx);
        self.client.advance(cx);
        self.as_member(cx, Member::tend);
    }

    fn tend_roots(&mut self, cx: &mut Context) {
        self.roots.retain(|&group, root| {
            let cx = &mut cx.of(group);
            if cx.overlay.owns(group) {
                root.advance(cx);
            } else {
                root.abdicate(cx);
            }
            !root.is_vacant()
        });
    }
}
