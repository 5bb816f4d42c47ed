//! Objects: state that the owner of a group's key serves, and its ring neighbours copy.
//!
//! A peer plays four roles, which meet only through messages, even within one peer: the `client`
//! reads and writes, the `root` orders the writes, the `replica` holds a copy for a root, and the
//! `member` holds one for the program. `docs/objects.md` describes the protocol.

mod admission;
mod client;
mod context;
mod disk;
mod member;
mod record;
mod replica;
mod roles;
mod root;
mod schedule;
mod state;
#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Notice, Overlay, Routed, Standing, Time, Watch};
use palmier_proto::objects::{self as wire, Changes, Message, Record};
use prost::Message as _;

pub(crate) use self::admission::{MAX_AUTHOR_BYTES, MAX_AUTHOR_GROUPS};
use self::{
    context::Context, member::Member, record::History, replica::Replica, roles::Roles,
    schedule::Schedule,
};
use crate::{Error, Object, Outcome, Ticket, vetting::Vet};

/// The protocol number on the overlay.
pub(crate) const PROTOCOL: u32 = 2;
/// How many peers hold a copy.
const COPIES: usize = 5;
/// The most operations in one request.
const MAX_BATCH: usize = 64;
/// The note of a root that knows of no objects. Newcomers then need not ask it, which the root of
/// a large group could not afford.
const NO_OBJECTS: u32 = 1;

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
    /// A write that gives the object a place, or names its version.
    Detailed(wire::Operation),
}

impl Operation {
    pub(crate) fn object(&self) -> &str {
        match self {
            Self::Get { object } | Self::Write { object, .. } => object,
            Self::Detailed(write) => &write.object,
        }
    }
}

/// An object that has a place, or has just lost it by being deleted.
pub(crate) struct Placed {
    pub(crate) name: String,
    pub(crate) value: Bytes,
    pub(crate) version: u64,
    pub(crate) place: Bytes,
}

pub(crate) enum Output {
    Done(Ticket, Result<Outcome, Error>),
    Changed(Id, Object),
    /// A write of this peer's has lost to this object.
    Conflict(Arc<str>, Object),
    /// For the members of a group. It may be dropped.
    Publish(Id, Bytes),
    /// Confirmed news of a group whose root this peer is. If `whole`, it has no other placed objects.
    Placed {
        group: Id,
        whole: bool,
        objects: Vec<Placed>,
    },
    /// This peer has stopped being the group's root.
    Deposed(Id),
    /// Something was refused at a limit.
    Refused,
    /// No other follows until [`Objects::on_saved`] is called.
    Save(Batch),
}

#[derive(Default)]
pub(crate) struct Objects {
    roles: Roles,
    outputs: VecDeque<Output>,
    schedule: Schedule,
    pub(crate) vet: Vet,
}

impl Objects {
    /// Starts from what the disk holds. Only a `durable` peer saves.
    pub(crate) fn new(saved: Vec<(Bytes, Bytes)>, durable: bool) -> Result<Self, Malformed> {
        let roles = Roles { replica: Replica::new(saved, durable)?, ..Roles::default() };
        Ok(Self { roles, ..Self::default() })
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
        let holding = roles.members.get(&group).is_some_and(|member| member.is_holding());
        roles.client.request(cx, name, holding, ticket, operation)
    }

    /// The note that the root of a group's tree hands to its members.
    pub(crate) fn note(&self, group: Id) -> u32 {
        if self.roles.knows_of_objects(group) { 0 } else { NO_OBJECTS }
    }

    /// Brings a member's copy up to date, once its subscription is confirmed or may have had a gap.
    pub(crate) fn follow(&mut self, overlay: &mut Overlay, group: Id, name: &Arc<str>, note: u32) {
        let (roles, cx) = &mut self.split(overlay, group);
        roles.members.entry(group).or_default().follow(cx, name, note);
    }

    pub(crate) fn on_note(&mut self, overlay: &mut Overlay, group: Id, note: u32) {
        let (roles, cx) = &mut self.split(overlay, group);
        roles.as_member(cx, |member, cx| member.on_note(cx, note));
    }

    /// Has a member ask the root for what it may have missed.
    pub(crate) fn doubt(&mut self, overlay: &mut Overlay, group: Id) {
        let (roles, cx) = &mut self.split(overlay, group);
        roles.as_member(cx, Member::doubt);
    }

    pub(crate) fn unfollow(&mut self, overlay: &mut Overlay, group: Id) {
        let (roles, cx) = &mut self.split(overlay, group);
        roles.as_member(cx, Member::unfollow);
    }

    pub(crate) fn on_direct(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        payload: Bytes,
    ) -> Result<(), Malformed> {
        let Message { group, body } = Message::decode(payload)?;
        let (roles, cx) = &mut self.split(overlay, Id::required(group)?);
        body.map_or(Ok(()), |body| roles.on_direct(cx, from, body))
    }

    pub(crate) fn on_deliver(
        &mut self,
        overlay: &mut Overlay,
        routed: Routed,
    ) -> Result<(), Malformed> {
        let Message { group, body } = Message::decode(routed.payload.clone())?;
        let (roles, cx) = &mut self.split(overlay, Id::required(group)?);
        body.map_or(Ok(()), |body| roles.on_routed(cx, &routed, body))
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
        roles.on_notice(cx, notice);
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
            !overlay.is_alone()
                && (!replica.has_handed_over() || members.values().any(|member| member.is_owing()))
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
        let as_member = self.roles.members.get(&group).map(|member| member.state());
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
        let Self { roles, outputs, schedule, vet } = self;
        (roles, Context { group, overlay, outputs, schedule, vet })
    }
}
