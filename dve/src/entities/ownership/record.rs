//! The ownership record of a persistent entity: an object that holds its snapshot, and decides who
//! owns it.
//!
//! A record names a *tenure*, which begins with a spawn or an adoption and lasts through handovers.

use bytes::Bytes;
use palmier_overlay::{Id, Malformed};
use palmier_proto::{interest::Place, ownership as wire, store};
use prost::Message;

use crate::{
    Entity, Ticket,
    context::Context,
    entities::{
        coarse::{Kind, generation_after},
        grants,
        log::Log,
        snapshot::Snapshot,
    },
    keys::Reserved,
    store::{Change, Client, Request, Tenure},
};

/// The records of a world share this many groups, since a group's floor is kept for ever.
const GROUPS: u64 = 4096;

pub(in crate::entities) struct Record {
    pub(super) snapshot: Snapshot,
    pub(super) writer: Option<Id>,
    /// The peer to which the writer may have given the entity since.
    pub(super) receiver: Option<Id>,
}

#[derive(Clone, Copy)]
pub(super) struct WriteOptions {
    pub(super) client: Client,
    /// Whether a branch may grant it.
    pub(super) provisional: bool,
    /// Whether it only restates the last save, and so gives way to what its owner did on a branch.
    pub(super) restates: bool,
    pub(super) receiver: Option<Id>,
}

impl Record {
    /// The peer that owns the entity, or knows who does.
    pub(in crate::entities) fn owner(&self) -> Option<Id> {
        self.writer.filter(|_| self.snapshot.kind == Kind::Persistent)
    }

    /// Whether a peer may list the entity as this kind.
    pub(in crate::entities) fn admits(&self, cx: &Context, peer: Id, kind: &Kind) -> bool {
        let (group, _) = address(&cx.overlay.config().world, self.snapshot.entity);
        match self.owner() {
            Some(owner) => owner == peer || self.receiver == Some(peer),
            None => *kind == Kind::Dormant && cx.could_own(peer, group),
        }
    }

    pub(in crate::entities) fn decode(value: Bytes) -> Result<Self, Malformed> {
        let record = wire::Snapshot::decode(value)?;
        let (writer, receiver) = (record.owner.map(Id::from), record.receiver.map(Id::from));
        Ok(Self { snapshot: Snapshot::from_wire(record)?, writer, receiver })
    }
}

/// What the entity of a record has answered, also after its end.
pub(in crate::entities) fn log(value: Bytes) -> Option<Log> {
    Log::from_wire(wire::Snapshot::decode(value).ok()?.answers?).ok()
}

pub(in crate::entities) fn read(
    cx: &mut Context,
    client: Client,
    entity: Entity,
) -> Option<Ticket> {
    let (group, object) = address(&cx.overlay.config().world, entity);
    cx.request(client, group, Request::get(object))
}

/// Writes a record over a version. Between branches of one size, the older tenure wins.
pub(super) fn write(
    cx: &mut Context,
    snapshot: &Snapshot,
    expect: u64,
    options: WriteOptions,
) -> Option<Ticket> {
    let (owner, receiver) = (Some(cx.me().into()), options.receiver.map(Id::into));
    let record = wire::Snapshot { owner, receiver, ..snapshot.to_wire() };
    let (group, object) = address(&cx.overlay.config().world, snapshot.entity);
    let mut write = Request::write(object, Some(record.encode_to_vec().into()), Some(expect));
    write.operation.provisional = options.provisional;
    write.operation.restates = options.restates;
    write.operation.yields =
        if snapshot.kind == Kind::Dormant { u64::MAX } else { snapshot.chain.tenure() };
    cx.request(options.client, group, write.tagged(tag()))
}

/// The record keeps the entity's answers for as long as they may be asked for. That of an entity with
/// a key stays for good, so that it is not spawned again.
pub(super) fn end(
    cx: &mut Context,
    entity: Entity,
    log: Option<&Log>,
    expect: u64,
) -> Option<Ticket> {
    let (group, object) = address(&cx.overlay.config().world, entity);
    let (keyed, lifetime) = (grants::is_keyed(entity), log.and_then(Log::lifetime));
    let last = wire::Snapshot { answers: lifetime.and(log).map(Log::to_wire), ..<_>::default() };
    let value = (keyed || lifetime.is_some()).then(|| last.encode_to_vec().into());
    let mut write =
        Request::write(object, value, Some(expect)).lasting(lifetime.filter(|_| !keyed));
    write.operation.provisional = true;
    cx.request(Client::Saves, group, write)
}

pub(crate) fn tag() -> Bytes {
    Place { ownership: true, ..Place::default() }.encode_to_vec().into()
}

/// The generation for an entity that is taken from its record. On a branch it is the very next, so
/// that observers do not prefer it to that of an owner that has played on.
pub(super) fn next_generation(cx: &Context, last: u64, provisional: bool) -> u64 {
    if provisional { last + 1 } else { generation_after(cx, last) }
}

/// An entity as it lies without an owner: at rest.
pub(super) fn dormant(mut snapshot: Snapshot) -> Snapshot {
    snapshot.replicated.track = snapshot.replicated.track.halted();
    Snapshot { generation: snapshot.generation + 1, kind: Kind::Dormant, ..snapshot }
}

/// Whether a record's value says that its entity has ended.
fn is_end(value: &Bytes) -> bool {
    let bare =
        |it: wire::Snapshot| wire::Snapshot { answers: None, ..it } == wire::Snapshot::default();
    wire::Snapshot::decode(value.clone()).is_ok_and(bare)
}

/// What another world needs of a record.
#[cfg(feature = "net")]
pub(crate) fn lasting(object: &str, value: Bytes) -> Option<Bytes> {
    if is_end(&value) { grants::is_keyed(entity_of(object)?).then(Bytes::new) } else { Some(value) }
}

/// Whether a write saves or ends a persistent entity, in the place of its record.
pub(crate) fn is_record(world: &str, group: Id, write: &store::Record) -> bool {
    let Some(entity) = entity_of(&write.name) else { return false };
    let fits = |it: Snapshot| it.entity == entity && it.kind.awake() == Kind::Persistent;
    let record = write.value.clone().and_then(|value| Record::decode(value).ok());
    let saves = write.tag == tag() && record.is_some_and(|record| fits(record.snapshot));
    let ends =
        (write.tag.is_empty() || write.tag == tag()) && write.value.as_ref().is_none_or(is_end);
    grants::is_persistent(entity)
        && address(world, entity) == (group, write.name.clone())
        && (ends || saves)
}

/// The tenures that must have ended for a change to a record, or `None` if it cannot be one. An entity
/// is its owner's to save, end and give, and anybody's to take while it is dormant.
pub(crate) fn ends(world: &str, group: Id, change: &Change) -> Option<Vec<Tenure>> {
    let record = |it: &store::Record| Record::decode(it.value.clone()?).ok();
    let (entity, new) = (entity_of(&change.new.name)?, record(&change.new));
    let is_own = new
        .as_ref()
        .is_none_or(|new| new.writer == Some(change.author) || change.new.signature.is_none());
    let old = change.living().and_then(record).filter(|old| old.owner().is_some());
    // Another peer may have been quicker than the creator's first save.
    let is_ousted = |old: &Record| {
        !old.snapshot.shows_origin() && new.as_ref().is_some_and(|it| it.snapshot.shows_origin())
    };
    let old = old.filter(|old| !is_ousted(old));
    let owners =
        Vec::from_iter(old.into_iter().flat_map(|old| [old.writer, old.receiver]).flatten());
    let others = owners.iter().filter(|_| !owners.contains(&change.author));
    (is_record(world, group, &change.new) && is_own)
        .then(|| others.map(|&it| (it, entity.0)).collect())
}

/// The group and the object that hold a record.
pub(crate) fn address(world: &str, entity: Entity) -> (Id, String) {
    (Reserved::Records(entity.0 % GROUPS).key_in(world), format!("{:x}", entity.0))
}

pub(crate) fn entity_of(object: &str) -> Option<Entity> {
    u64::from_str_radix(object, 16).ok().map(Entity)
}
