//! What a world tells the game.

use palmier::{Entity, Error, Event, Outcome, Request, Seen};

use self::{PalmierEventKind::*, PalmierOutcome::*};
use crate::{
    arena::Arena,
    events::PalmierShape,
    handles::Peer,
    objects::PalmierObject,
    seen::PalmierSeen,
    status::PalmierStatus,
    types::{
        PalmierBytes, PalmierEntity, PalmierId, PalmierLayer, PalmierListener, PalmierRequest,
        PalmierText, PalmierTicket,
    },
};

/// What has happened, and which fields of `PalmierEvent` tell of it. Later versions may add to these.
#[repr(u32)]
#[derive(Default)]
pub enum PalmierEventKind {
    /// Something that this interface has no kind for, such as a new module. `text` describes it.
    #[default]
    PALMIER_EVENT_OTHER,
    /// This peer is in the world.
    PALMIER_EVENT_JOINED,
    /// A bootstrap address does not work yet, for the reason `text`. The peer keeps trying.
    PALMIER_EVENT_WAITING,
    /// This peer has lost all others, and plays on.
    PALMIER_EVENT_OFFLINE,
    /// It has found one again.
    PALMIER_EVENT_ONLINE,
    /// The world refuses this peer, for the reason `text`. It stops.
    PALMIER_EVENT_REFUSED,
    /// It has left with `writes` unconfirmed and `groups` not handed over. `last` if the world has
    /// simply ended with it.
    PALMIER_EVENT_UNSAVED,
    /// This peer has stopped. No event follows.
    PALMIER_EVENT_STOPPED,
    /// The request `ticket` has ended with `status`: in `outcome`, or else for the reason `text`.
    /// `PALMIER_ERROR_STALE` also has the present `version`, `provisional` and `write`.
    PALMIER_EVENT_DONE,
    /// `seen` has come into the view of the observer `entity`.
    PALMIER_EVENT_ENTERED,
    /// The same fields: there is news of its motion. Draw by `palmier_visible`, and not by this.
    PALMIER_EVENT_MOVED,
    /// The same fields: its state, size or attributes have changed, or its state has become known.
    PALMIER_EVENT_CHANGED,
    /// The same fields: it is no longer in view.
    PALMIER_EVENT_LEFT,
    /// The `listener` of `entity` hears the topic `name` from `peer`, with `data`, `time`, `zones`,
    /// `area` and `layer`.
    PALMIER_EVENT_HEARD,
    /// An event that this peer has raised is given up. It has the same fields, but for the first two.
    PALMIER_EVENT_UNHEARD,
    /// This peer may have missed events since `time`.
    PALMIER_EVENT_MISSED,
    /// `peer` has told `entity` this `data`.
    PALMIER_EVENT_TOLD,
    /// `peer` asks `entity`, or this peer if that is 0, the question `name` with `data`. Answer or
    /// refuse `request`.
    PALMIER_EVENT_ASKED,
    /// `peer` wants `entity`. Hand it over, or refuse `request`.
    PALMIER_EVENT_REQUESTED,
    /// This peer now owns `seen`, and should move it. `peer` has handed it over, unless it is zero.
    PALMIER_EVENT_ADOPTED,
    /// The persistent `entity` is no longer this peer's.
    PALMIER_EVENT_YIELDED,
    /// The parent of `entity` is gone.
    PALMIER_EVENT_DETACHED,
    /// The persistent `entity` cannot be saved, by `status` and `text`. The peer keeps trying.
    PALMIER_EVENT_SAVE_FAILED,
    /// Of the file with the hash `name`, `done` of `size` bytes are here.
    PALMIER_EVENT_PROGRESS,
    /// `peer` has routed `data` to a key that this peer owns. `name` is the key in hex.
    PALMIER_EVENT_ROUTED,
    /// `peer` has sent this one `data`.
    PALMIER_EVENT_DIRECT,
    /// The reliable `data` for `peer`, `entity` or the group `name` is given up. `refused` if it is
    /// certain that no game has got it.
    PALMIER_EVENT_UNDELIVERED,
    /// `peer` has published `data` to the group `name`.
    PALMIER_EVENT_MESSAGE,
    /// Reliable messages of `peer` to the group `name` are missing at this point.
    PALMIER_EVENT_GAP,
    /// `peer` is in the region `name` with the avatar `data`.
    PALMIER_EVENT_ARRIVED,
    /// `peer` has left the region `name`.
    PALMIER_EVENT_DEPARTED,
    /// `objects[0]` of the group `name` has changed, or is new to this peer.
    PALMIER_EVENT_OBJECT,
    /// This peer's provisional write of `data` in the group `name` has lost to `objects[0]`. `data` is
    /// absent for a delete, or if it is `truncated`.
    PALMIER_EVENT_CONFLICT,
}

/// What has come of a request, and which fields of `PalmierEvent` tell of it.
#[repr(u32)]
#[derive(Default)]
pub enum PalmierOutcome {
    /// The request has failed, or the event is not the end of one.
    #[default]
    PALMIER_OUTCOME_NONE,
    /// What is published to the group from now on reaches this peer.
    PALMIER_OUTCOME_SUBSCRIBED,
    /// The entity is listed in its zone.
    PALMIER_OUTCOME_IN_ZONE,
    /// `data`, which is absent if the object is, `version`, `provisional` and the author `peer`.
    PALMIER_OUTCOME_READ,
    /// The new `version`, and `provisional`.
    PALMIER_OUTCOME_WRITTEN,
    /// `count` new `versions` in the order of the writes, and `provisional`.
    PALMIER_OUTCOME_COMMITTED,
    /// `count` `objects`, whether there are `more`, and `provisional`.
    PALMIER_OUTCOME_LISTED,
    /// `entity`, whether this request has `created` it, and `provisional`.
    PALMIER_OUTCOME_SPAWNED,
    /// `seen`, without state, or NULL if there is no such entity.
    PALMIER_OUTCOME_FOUND,
    /// The other peer owns the entity.
    PALMIER_OUTCOME_HANDED_OVER,
    /// This peer owns the entity.
    PALMIER_OUTCOME_GRANTED,
    /// The answer as MessagePack in `data`, and `provisional`.
    PALMIER_OUTCOME_ANSWERED,
    /// The file's hash in `name`, and its `size`.
    PALMIER_OUTCOME_SHARED,
    /// The file's hash in `name`, and its `data` unless it was fetched to a path.
    PALMIER_OUTCOME_FETCHED,
    /// `count` `members`.
    PALMIER_OUTCOME_ZONE_MEMBERS,
}

/// An entity in a zone.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PalmierMember {
    entity: PalmierEntity,
    owner: PalmierId,
    zone: PalmierText,
    /// It is empty for an observer that nobody sees.
    name: PalmierText,
}

/// Something that has happened. Fields that its `kind` does not name are zero or empty.
#[repr(C)]
#[derive(Default)]
pub struct PalmierEvent {
    kind: PalmierEventKind,
    status: PalmierStatus,
    outcome: PalmierOutcome,
    /// The result is that of peers that are cut off from the rest, and may be overruled.
    provisional: bool,
    more: bool,
    created: bool,
    refused: bool,
    ticket: PalmierTicket,
    entity: PalmierEntity,
    listener: PalmierListener,
    request: PalmierRequest,
    layer: PalmierLayer,
    peer: PalmierId,
    version: u64,
    /// A time of `palmier_clock`.
    time: u64,
    done: u64,
    size: u64,
    name: PalmierText,
    text: PalmierText,
    data: PalmierBytes,
    seen: *const PalmierSeen,
    objects: *const PalmierObject,
    versions: *const u64,
    members: *const PalmierMember,
    /// The length of `objects`, `versions` or `members`.
    count: usize,
    zones: *const PalmierText,
    zone_count: usize,
    area: *const PalmierShape,
    area_count: usize,
    /// Which write of a transaction is stale, counted from 0.
    write: usize,
    writes: usize,
    groups: usize,
    last: bool,
    truncated: bool,
}

/// A `PalmierEvent` with these fields, and the others empty.
macro_rules! event {
    ($kind:expr $(, $field:ident: $value:expr)*) => {
        PalmierEvent { kind: $kind, $($field: $value,)* ..PalmierEvent::default() }
    };
}

/// The same for the end of a request.
macro_rules! outcome {
    ($outcome:expr $(, $field:ident: $value:expr)*) => {
        event!(PALMIER_EVENT_DONE, outcome: $outcome $(, $field: $value)*)
    };
}

impl PalmierEvent {
    // One arm a line or two reads as the table that it is.
    #[rustfmt::skip]
    pub(crate) fn new(event: &Event, peer: &Peer, arena: &Arena) -> Self {
        let one = |seen: &Seen| arena.one(PalmierSeen::new(seen, arena));
        let view = |kind, observer: &Entity, seen| {
            event!(kind, entity: observer.to_bits(), seen: one(seen))
        };
        let asked = |kind, it: &Request| {
            event!(kind, entity: it.entity.map_or(0, Entity::to_bits), peer: it.from.into(),
                name: arena.text(&it.question), data: arena.bytes(&it.data),
                request: peer.hold(it.clone()))
        };
        let raised = |kind, it: &palmier::Occurrence| {
            event!(kind, name: arena.text(&it.topic), peer: it.from.into(),
                data: arena.bytes(&it.data), time: it.time.as_micros(), layer: it.layer.to_bits(),
                zones: arena.array(it.zones.iter().map(|zone| arena.text(zone))),
                zone_count: it.zones.len(),
                area: arena.array(it.area.iter().map(PalmierShape::new)), area_count: it.area.len())
        };
        let changed = |kind, group: &str, object| {
            let objects = arena.one(PalmierObject::new(object, arena));
            event!(kind, name: arena.text(group), objects: objects, count: 1)
        };
        match event {
            Event::Joined => event!(PALMIER_EVENT_JOINED),
            Event::Waiting { reason, .. } => event!(PALMIER_EVENT_WAITING, text: arena.text(reason)),
            Event::Offline => event!(PALMIER_EVENT_OFFLINE),
            Event::Online => event!(PALMIER_EVENT_ONLINE),
            Event::Refused { reason, .. } => event!(PALMIER_EVENT_REFUSED, text: arena.text(reason)),
            Event::Unsaved { writes, groups, last, .. } =>
                event!(PALMIER_EVENT_UNSAVED, writes: *writes, groups: *groups, last: *last),
            Event::Stopped => event!(PALMIER_EVENT_STOPPED),
            Event::Done { ticket, result: Ok(outcome), .. } =>
                Self { ticket: ticket.to_bits(), ..Self::succeeded(outcome, arena) },
            Event::Done { ticket, result: Err(error), .. } =>
                Self { ticket: ticket.to_bits(), ..Self::failed(PALMIER_EVENT_DONE, error, arena) },
            Event::Entered { observer, seen, .. } => view(PALMIER_EVENT_ENTERED, observer, seen),
            Event::Moved { observer, seen, .. } => view(PALMIER_EVENT_MOVED, observer, seen),
            Event::Changed { observer, seen, .. } => view(PALMIER_EVENT_CHANGED, observer, seen),
            Event::Left { observer, seen, .. } => view(PALMIER_EVENT_LEFT, observer, seen),
            Event::Heard { listener, entity, occurrence, .. } => Self {
                listener: listener.to_bits(),
                entity: entity.to_bits(),
                ..raised(PALMIER_EVENT_HEARD, occurrence)
            },
            Event::Unheard { occurrence, .. } => raised(PALMIER_EVENT_UNHEARD, occurrence),
            Event::Missed { since, .. } => event!(PALMIER_EVENT_MISSED, time: since.as_micros()),
            Event::Told { entity, from, data, .. } => event!(PALMIER_EVENT_TOLD,
                entity: entity.to_bits(), peer: (*from).into(), data: arena.bytes(data)),
            Event::Asked { request, .. } => asked(PALMIER_EVENT_ASKED, request),
            Event::Requested { entity, request, .. } =>
                Self { entity: entity.to_bits(), ..asked(PALMIER_EVENT_REQUESTED, request) },
            Event::Adopted { seen, from, .. } => event!(PALMIER_EVENT_ADOPTED,
                seen: one(seen), peer: from.map(Into::into).unwrap_or_default()),
            Event::Yielded { entity, .. } => event!(PALMIER_EVENT_YIELDED, entity: entity.to_bits()),
            Event::Detached { entity, .. } => event!(PALMIER_EVENT_DETACHED, entity: entity.to_bits()),
            Event::SaveFailed { entity, error, .. } => Self {
                entity: entity.to_bits(),
                ..Self::failed(PALMIER_EVENT_SAVE_FAILED, error, arena)
            },
            Event::Progress { hash, done, size, .. } => event!(PALMIER_EVENT_PROGRESS,
                name: arena.text(&hash.to_string()), done: *done, size: *size),
            Event::Routed { key, from, data, .. } => event!(PALMIER_EVENT_ROUTED,
                name: arena.text(&key.to_string()), peer: (*from).into(), data: arena.bytes(data)),
            Event::Direct { from, data, .. } =>
                event!(PALMIER_EVENT_DIRECT, peer: (*from).into(), data: arena.bytes(data)),
            Event::Undelivered { to, entity, group, data, refused, .. } =>
                event!(PALMIER_EVENT_UNDELIVERED, peer: (*to).into(),
                    entity: entity.map_or(0, Entity::to_bits),
                    name: arena.text(group.as_deref().unwrap_or_default()),
                    data: arena.bytes(data), refused: *refused),
            Event::Message { group, from, data, .. } => event!(PALMIER_EVENT_MESSAGE,
                name: arena.text(group), peer: (*from).into(), data: arena.bytes(data)),
            Event::Gap { group, from, .. } =>
                event!(PALMIER_EVENT_GAP, name: arena.text(group), peer: (*from).into()),
            Event::Arrived { group, peer, avatar, .. } => event!(PALMIER_EVENT_ARRIVED,
                name: arena.text(group), peer: (*peer).into(), data: arena.bytes(avatar)),
            Event::Departed { group, peer, .. } =>
                event!(PALMIER_EVENT_DEPARTED, name: arena.text(group), peer: (*peer).into()),
            Event::Object { group, object, .. } => changed(PALMIER_EVENT_OBJECT, group, object),
            Event::Conflict { group, object, lost, truncated, .. } => Self {
                data: arena.optional_bytes(lost.as_ref()),
                truncated: *truncated,
                ..changed(PALMIER_EVENT_CONFLICT, group, object)
            },
            other => event!(PALMIER_EVENT_OTHER, text: arena.text(&format!("{other:?}"))),
        }
    }

    #[rustfmt::skip]
    fn succeeded(outcome: &Outcome, arena: &Arena) -> Self {
        match outcome {
            Outcome::Subscribed => outcome!(PALMIER_OUTCOME_SUBSCRIBED),
            Outcome::InZone => outcome!(PALMIER_OUTCOME_IN_ZONE),
            Outcome::Read { value, version, provisional, author, .. } => outcome!(PALMIER_OUTCOME_READ,
                data: arena.optional_bytes(value.as_ref()), version: *version,
                provisional: *provisional, peer: author.map(Into::into).unwrap_or_default()),
            Outcome::Written { version, provisional, .. } =>
                outcome!(PALMIER_OUTCOME_WRITTEN, version: *version, provisional: *provisional),
            Outcome::Committed { versions, provisional, .. } => outcome!(PALMIER_OUTCOME_COMMITTED,
                versions: arena.array(versions.iter().copied()), count: versions.len(),
                provisional: *provisional),
            Outcome::Listed { objects, more, provisional, .. } => outcome!(PALMIER_OUTCOME_LISTED,
                objects: arena.array(objects.iter().map(|it| PalmierObject::new(it, arena))),
                count: objects.len(), more: *more, provisional: *provisional),
            Outcome::Spawned { entity, new, provisional, .. } => outcome!(PALMIER_OUTCOME_SPAWNED,
                entity: entity.to_bits(), created: *new, provisional: *provisional),
            Outcome::Found { seen: None, .. } => outcome!(PALMIER_OUTCOME_FOUND),
            Outcome::Found { seen: Some(seen), .. } =>
                outcome!(PALMIER_OUTCOME_FOUND, seen: arena.one(PalmierSeen::new(seen, arena))),
            Outcome::HandedOver => outcome!(PALMIER_OUTCOME_HANDED_OVER),
            Outcome::Granted => outcome!(PALMIER_OUTCOME_GRANTED),
            Outcome::Answered { data, provisional, .. } =>
                outcome!(PALMIER_OUTCOME_ANSWERED, data: arena.bytes(data), provisional: *provisional),
            Outcome::Shared { hash, size, .. } =>
                outcome!(PALMIER_OUTCOME_SHARED, name: arena.text(&hash.to_string()), size: *size),
            Outcome::Fetched { hash, data, .. } => outcome!(PALMIER_OUTCOME_FETCHED,
                name: arena.text(&hash.to_string()), data: arena.optional_bytes(data.as_ref())),
            Outcome::ZoneMembers { members, .. } => {
                let all = arena.array(members.iter().map(|it| PalmierMember {
                    entity: it.entity.to_bits(),
                    owner: it.owner.into(),
                    zone: arena.text(&it.zone),
                    name: arena.text(it.name.as_deref().unwrap_or_default()),
                }));
                outcome!(PALMIER_OUTCOME_ZONE_MEMBERS, members: all, count: members.len())
            }
            // No function of this interface begins such a request.
            other => outcome!(PALMIER_OUTCOME_NONE, text: arena.text(&format!("{other:?}"))),
        }
    }

    fn failed(kind: PalmierEventKind, error: &Error, arena: &Arena) -> Self {
        let event = event!(kind, status: error.into(), text: arena.text(&error.to_string()));
        match *error {
            Error::Stale { version, provisional, write, .. } => {
                Self { version, provisional, write, ..event }
            }
            _ => event,
        }
    }
}
