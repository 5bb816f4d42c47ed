//! The store: replicated objects, which know nothing of what their values mean.
//!
//! A peer plays four roles. The `requester` reads and writes. The `root` orders the writes to the keys
//! that the peer owns. The `replica` votes on trunks and holds a `copy` of groups for roots, and the
//! `member` holds one for the program. `docs/internals/store.md` describes the protocol.

mod admission;
mod context;
mod copy;
pub(crate) mod disk;
#[cfg(feature = "net")]
pub(crate) mod folder;
#[cfg(feature = "net")]
pub(crate) mod import;
mod keepers;
mod member;
mod ranges;
mod replica;
mod requester;
mod roles;
mod root;

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Notice, Overlay, Routed, Time, Timers, Watch};
use palmier_proto::store::{Changes, Message, Operation};
pub(crate) use palmier_proto::store::{Client, Patience};

pub(crate) use self::admission::{Judge, Proposal};
pub use self::replica::{Batch, Saved};
use self::{context::Context, member::Member, roles::Roles};
use crate::{Error, Object, Outcome, Ticket};

/// The most operations in one request.
const MAX_BATCH: usize = 64;
/// The note of a root that knows of no objects. Newcomers then need not ask it, which the root of
/// a large group could not afford.
const NO_OBJECTS: u32 = 1;

/// How a peer uses its disk.
#[derive(Debug, Clone, Copy)]
pub struct DiskUse {
    /// The most bytes of objects.
    pub quota: u64,
    /// Whether it keeps every group of the world.
    pub keep_all: bool,
    /// Whether it may be a copy, whose original goes on by itself.
    pub copied: bool,
}

/// Whose a group is.
#[derive(Clone)]
pub(crate) enum Owner {
    /// The game's, under this name.
    Game(Arc<str>),
    Part(Client),
}

impl Owner {
    fn client(&self) -> Client {
        if let Self::Part(client) = self { *client } else { Client::Game }
    }

    fn name(&self) -> &str {
        if let Self::Game(name) = self { name } else { "" }
    }
}

/// The end of a request.
pub(crate) struct Done {
    pub(crate) ticket: Ticket,
    pub(crate) group: Id,
    pub(crate) object: String,
    pub(crate) result: Result<Outcome, Error>,
}

/// A read, a write or a delete.
pub(crate) struct Request {
    pub(crate) write: bool,
    pub(crate) operation: Operation,
    pub(crate) patience: Patience,
}

impl Request {
    pub(crate) fn get(object: impl Into<String>) -> Self {
        Self { write: false, ..Self::write(object, None, None) }
    }

    /// Without a value, it deletes.
    pub(crate) fn write(
        object: impl Into<String>,
        value: Option<Bytes>,
        expect: Option<u64>,
    ) -> Self {
        let operation = Operation { object: object.into(), value, expect, ..Operation::default() };
        Self { write: true, operation, patience: Patience::Trunk }
    }

    /// Has the object reported to whoever is its root.
    pub(crate) fn tagged(self, tag: Bytes) -> Self {
        Self { operation: Operation { tag, ..self.operation }, ..self }
    }

    pub(crate) fn with(self, patience: Patience) -> Self {
        Self { patience, ..self }
    }
}

/// An object that has a tag, or has just lost it by being deleted.
pub(crate) struct Tagged {
    pub(crate) object: Object,
    pub(crate) author: Id,
    pub(crate) tag: Bytes,
}

/// A write of this peer's that has lost. It is reported again after a restart, until
/// [`Store::acknowledge`] is called.
pub(crate) struct Overruled {
    pub(crate) group: Id,
    /// The group's name, by its root's word.
    pub(crate) name: Arc<str>,
    pub(crate) winner: Object,
    pub(crate) lost: Option<Bytes>,
    /// Whether the lost value is missing, for lack of room.
    pub(crate) cut: bool,
}

pub(crate) enum Output {
    Done(Client, Done),
    Changed(Id, Object),
    Conflict(Overruled),
    /// For the members of a group. It may be dropped.
    Publish(Id, Bytes),
    /// The group's [note](Store::note) may have changed.
    Stocked(Id),
    /// Confirmed news of a group whose root this peer is. If `whole`, it has no other tagged objects.
    Tagged {
        client: Client,
        group: Id,
        whole: bool,
        objects: Vec<Tagged>,
    },
    /// This peer has stopped being the group's root.
    Deposed(Id),
    /// Something was refused at a limit.
    Refused,
    /// No other follows until [`Store::on_saved`] is called.
    Save(Batch),
}

/// What a peer that stops now takes with it.
#[derive(Default, PartialEq)]
pub(crate) struct Unsaved {
    pub(crate) writes: usize,
    pub(crate) groups: usize,
    /// Whether the world may simply be ending, since no other peer or folder is known to hold it.
    pub(crate) last: bool,
}

#[derive(Default)]
pub(crate) struct Store {
    roles: Roles,
    outputs: VecDeque<Output>,
    schedule: Timers<Id>,
    /// Kept at hand, because it is asked for after every packet.
    deadline: Time,
}

impl Store {
    /// Starts from what a disk holds, and saves to it from now on.
    pub(crate) fn on_disk(saved: Saved, folder: DiskUse) -> Self {
        Self { roles: Roles::on_disk(saved, folder), ..Self::default() }
    }

    pub(crate) fn set_judge(&mut self, judge: Judge) {
        self.roles.admission.judge = Some(judge);
    }

    pub(crate) fn request(
        &mut self,
        overlay: &mut Overlay,
        group: (Id, Owner),
        ticket: Ticket,
        request: Request,
    ) -> Result<(), Error> {
        self.act(overlay, |roles, cx| roles.requester.request(cx, group, ticket, request))
    }

    pub(crate) fn acknowledge(&mut self, overlay: &mut Overlay, group: Id, object: &str) {
        self.act(overlay, |roles, cx| roles.requester.acknowledge(cx, group, object));
    }

    /// Has every root in reach give up the trunks that it misses.
    pub(crate) fn promote(&mut self, overlay: &mut Overlay) {
        self.act(overlay, |roles, cx| roles.promote(cx, None));
    }

    /// The peer is about to leave, so its requests wait for no trunk.
    pub(crate) fn hurry(&mut self, overlay: &mut Overlay) {
        self.act(overlay, |roles, cx| roles.requester.hurry(cx));
    }

    /// The note that the root of a group's tree hands to its members.
    pub(crate) fn note(&self, group: Id) -> u32 {
        if self.roles.knows_of_objects(group) { 0 } else { NO_OBJECTS }
    }

    /// Brings a member's copy up to date, once its subscription is confirmed or may have had a gap.
    pub(crate) fn follow(&mut self, overlay: &mut Overlay, group: Id, name: &Arc<str>, note: u32) {
        self.roles.members.entry(group).or_insert_with(|| Member::new(group).into());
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
        self.act(overlay, |roles, cx| roles.on_direct(cx, (from, group.map(Id::from)), body))
    }

    pub(crate) fn on_deliver(
        &mut self,
        overlay: &mut Overlay,
        routed: Routed,
    ) -> Result<(), Malformed> {
        let Message { group, body } = Message::decode(routed.payload.clone())?;
        let Some(body) = body else { return Ok(()) };
        self.act(overlay, |roles, cx| roles.on_routed(cx, &routed, group.map(Id::from), body))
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
        self.act(overlay, |roles, cx| roles.on_notice(cx, notice));
    }

    pub(crate) fn on_saved(&mut self, overlay: &mut Overlay, ok: bool) {
        self.act(overlay, |roles, cx| roles.replica.on_saved(cx, ok));
    }

    pub(crate) fn deadline(&self) -> Time {
        self.deadline
    }

    pub(crate) fn on_deadline(&mut self, overlay: &mut Overlay) {
        if self.deadline <= overlay.now() {
            self.act(overlay, Roles::on_deadline);
        }
    }

    pub(crate) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.roles.root.neighbours(list);
    }

    /// Whether a peer that is leaving has requests to finish or copies to hand over.
    pub(crate) fn is_busy(&self, overlay: &Overlay) -> bool {
        self.roles.is_busy(overlay)
    }

    pub(crate) fn unsaved(&self, overlay: &Overlay) -> Unsaved {
        self.roles.unsaved(overlay)
    }

    /// Whether some of the keys that this peer owns are on a branch.
    pub(crate) fn is_branched(&self) -> bool {
        self.roles.root.is_branched()
    }

    /// This peer's copy of a group: as a member, or else as a holder.
    pub(crate) fn objects(&self, group: Id) -> Vec<Object> {
        let Roles { members, replica, .. } = &self.roles;
        members.get(&group).and_then(|member| member.objects()).unwrap_or_else(|| {
            let Some(copy) = replica.storage.get(group) else { return Vec::new() };
            copy.records().map(|it| copy.object(&it.name, replica.has_outage(group))).collect()
        })
    }

    pub(crate) fn poll(&mut self) -> Option<Output> {
        let output = self.outputs.pop_front()?;
        if let Output::Changed(group, object) = &output {
            self.roles.note_shown(*group, object);
        }
        Some(output)
    }

    fn as_member(
        &mut self,
        overlay: &mut Overlay,
        group: Id,
        action: impl FnOnce(&mut Member, &mut Context),
    ) {
        self.act(overlay, |roles, cx| roles.as_member(cx, group, action));
    }

    fn act<R>(
        &mut self,
        overlay: &mut Overlay,
        action: impl FnOnce(&mut Roles, &mut Context) -> R,
    ) -> R {
        let Self { roles, outputs, schedule, deadline } = self;
        let cx = &mut Context { overlay, outputs, schedule };
        roles.started.get_or_insert(cx.now());
        let result = action(roles, cx);
        roles.advance(cx);
        *deadline = schedule.next().min(roles.deadline());
        result
    }
}
