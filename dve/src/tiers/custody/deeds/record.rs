//! A deed as an object in the store: where it lies, what it holds, and the requests for it.

use bytes::Bytes;
use palmier_overlay::Id;
use palmier_proto::{
    interest::{self as wire, Place},
    store::Operation,
};
use prost::Message;

use crate::{
    Entity, Ticket,
    reserved::Reserved,
    store::Request,
    tiers::{Context, essence::Essence, sighting::Kind, title},
};

/// The deeds of a world share this many groups, since a group's floor is kept for ever.
const GROUPS: u64 = 4096;

/// How a deed is written.
#[derive(Clone, Copy)]
pub(in crate::tiers::custody) struct Terms {
    /// Whether a branch may grant it.
    pub(in crate::tiers::custody) provisional: bool,
    /// Whether it only restates the last save, and so gives way to what its owner has done on a branch.
    pub(in crate::tiers::custody) restates: bool,
    pub(in crate::tiers::custody) heir: Option<Id>,
}

pub(super) const SAVE: Terms = Terms { provisional: true, restates: false, heir: None };

/// The peers that may own an entity, by its deed.
pub(in crate::tiers::custody) struct Owners {
    pub(in crate::tiers::custody) writer: Option<Id>,
    pub(in crate::tiers::custody) heir: Option<Id>,
}

pub(in crate::tiers::custody) fn read(cx: &mut Context, entity: Entity) -> Option<Ticket> {
    request(cx, entity, Request::get)
}

pub(in crate::tiers::custody) fn decode(value: Bytes) -> Option<(Essence, Owners)> {
    let deed = wire::Essence::decode(value).ok()?;
    let owners = Owners { writer: deed.owner.map(Id::from), heir: deed.heir.map(Id::from) };
    Some((Essence::from_wire(deed).ok()?, owners))
}

/// Writes a deed over a version. Between branches of one size, the older tenure wins.
pub(in crate::tiers::custody) fn write(
    cx: &mut Context,
    essence: &Essence,
    expect: u64,
    Terms { provisional, restates, heir }: Terms,
) -> Option<Ticket> {
    let (owner, heir) = (Some(cx.overlay.id().into()), heir.map(Id::into));
    let deed = wire::Essence { owner, heir, ..essence.to_wire() };
    let yields = if essence.kind == Kind::Dormant { u64::MAX } else { essence.title.tenure() };
    request(cx, essence.entity, |object| {
        let mut write = Request::write(object, Some(deed.encode_to_vec().into()), Some(expect));
        (write.operation.provisional, write.operation.yields) = (provisional, yields);
        write.operation.restates = restates;
        write.tagged(tag())
    })
}

/// The deed of an entity with a key stays, empty, so that it is not spawned again.
pub(super) fn end(cx: &mut Context, entity: Entity, expect: u64) -> Option<Ticket> {
    request(cx, entity, |object| {
        let value = title::is_keyed(entity).then(Bytes::new);
        let mut write = Request::write(object, value, Some(expect));
        write.operation.provisional = true;
        write
    })
}

pub(crate) fn tag() -> Bytes {
    Place { deed: true, ..Place::default() }.encode_to_vec().into()
}

/// An entity as it lies without an owner: at rest.
pub(in crate::tiers::custody) fn dormant(mut essence: Essence) -> Essence {
    essence.likeness.track = essence.likeness.track.halted();
    Essence { generation: essence.generation + 1, kind: Kind::Dormant, ..essence }
}

/// Whether a write saves or ends a persistent entity, in the place of its deed.
pub(crate) fn is_deed(world: &str, group: Id, write: &Operation) -> bool {
    let Ok(entity) = u64::from_str_radix(&write.object, 16).map(Entity) else { return false };
    let saves = |value: &Bytes| {
        Essence::decode(value)
            .is_ok_and(|it| it.entity == entity && it.kind.awake() == Kind::Persistent)
            && write.tag == tag()
    };
    let ends = write.tag.is_empty() && write.value.as_ref().is_none_or(Bytes::is_empty);
    title::is_persistent(entity)
        && address(world, entity) == (group, write.object.clone())
        && (ends || write.value.as_ref().is_some_and(saves))
}

/// The group and the object that hold a deed.
pub(crate) fn address(world: &str, entity: Entity) -> (Id, String) {
    (Reserved::Deeds(entity.0 % GROUPS).key_in(world), format!("{:x}", entity.0))
}

fn request(
    cx: &mut Context,
    entity: Entity,
    request: impl FnOnce(String) -> Request,
) -> Option<Ticket> {
    let (group, object) = address(&cx.overlay.config().world, entity);
    cx.request(group, request(object))
}
