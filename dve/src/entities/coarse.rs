//! What tier one knows of an entity, and the items of a cell's feed.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use glam::DVec3;
use palmier_overlay::{Contact, Id, Malformed, SharedTime};
use palmier_proto::interest as wire;
use prost::Message;

use super::grants::{self, GrantChain};
use crate::{
    Entity,
    context::Context,
    keys::key_of,
    limits::MAX_NAME,
    motion::Track,
    space::{Bounds, Cell, metres, millimetres},
};

/// An entity stays listed in a cell until it is this many metres outside, so that one that walks
/// along a border does not keep changing cells.
pub(super) const SLACK: f64 = 1.0;
/// A root forgets a listing that has not been renewed for this long.
pub(super) const LEASE: Duration = Duration::from_secs(16);
/// A listing is renewed once it is this old.
pub(super) const RENEWAL: Duration = Duration::from_secs(5);
/// The largest encoded coarse update.
const MAX_BYTES: usize = 12 * 1024;
/// The highest generation that is believed: some five hundred years of the shared clock.
pub(super) const MAX_GENERATION: u64 = (1 << 44) - 2;
const PURPOSE: &str = "coarse update";
/// The largest size or tolerance, in millimetres.
const MAX_LENGTH: u64 = 1 << 40;

/// The generation of an entity that changes owners now. The time tells it from an older entity with
/// its name.
pub(super) fn generation_after(cx: &Context, last: u64) -> u64 {
    (cx.clock().as_micros() / 1000).max(last.saturating_add(1))
}

/// What an item of a cell's feed stands for.
#[derive(Clone, Copy)]
pub(super) enum CellItem {
    Header,
    /// The crowd in the child with this octant.
    Crowd(usize),
    /// Of a later release.
    Unknown,
    Entity(Entity),
}

impl CellItem {
    pub(super) const HEADER: u64 = 0;
    /// The ids of entities begin here.
    pub(super) const FIRST_ENTITY: u64 = 1 << 32;

    pub(super) fn of(item: u64) -> Self {
        match item {
            Self::HEADER => Self::Header,
            1..=8 => Self::Crowd(item as usize - 1),
            9..Self::FIRST_ENTITY => Self::Unknown,
            _ => Self::Entity(Entity(item)),
        }
    }

    pub(super) fn crowd(octant: usize) -> u64 {
        octant as u64 + 1
    }
}

/// Who lists an entity, and what becomes of it without them.
#[derive(Clone, PartialEq)]
pub(crate) enum Kind {
    /// It ends with its owner.
    Mortal,
    Persistent,
    /// It is persistent, and has no owner.
    Dormant,
    /// It is an object in this group.
    Placed(Arc<str>),
}

impl Kind {
    /// Whether the root of a group lists it, and no game owns it.
    pub(super) fn is_unowned(&self) -> bool {
        matches!(self, Self::Dormant | Self::Placed(_))
    }

    /// What it is once a game owns it.
    pub(super) fn awake(&self) -> Self {
        if *self == Self::Mortal { Self::Mortal } else { Self::Persistent }
    }

    pub(super) fn from_wire(kind: wire::Kind, group: &str) -> Self {
        match kind {
            wire::Kind::Mortal => Self::Mortal,
            wire::Kind::Persistent => Self::Persistent,
            wire::Kind::Dormant => Self::Dormant,
            wire::Kind::Placed => Self::Placed(group.into()),
        }
    }

    pub(super) fn to_wire(&self) -> (wire::Kind, &str) {
        match self {
            Self::Mortal => (wire::Kind::Mortal, ""),
            Self::Persistent => (wire::Kind::Persistent, ""),
            Self::Dormant => (wire::Kind::Dormant, ""),
            Self::Placed(group) => (wire::Kind::Placed, group),
        }
    }
}

/// Who and roughly where an entity is. Its owner signs it, and cells list it.
#[derive(Clone)]
pub(super) struct CoarseUpdate {
    pub(super) entity: Entity,
    pub(super) generation: u64,
    pub(super) serial: u64,
    pub(super) owner: Contact,
    pub(super) chain: GrantChain,
    pub(super) name: Arc<str>,
    pub(super) protocol: Arc<str>,
    pub(super) kind: Kind,
    pub(super) track: Track,
    pub(super) size: f64,
    pub(super) tolerance: f64,
    pub(super) deepest: u8,
    pub(super) attributes: u64,
    pub(super) gone: bool,
}

impl CoarseUpdate {
    /// Checks that the id fits the update, but no signature: that is for [`Self::verify`].
    pub(super) fn decode(cx: &Context, entity: Entity, value: &Bytes) -> Result<Self, Malformed> {
        if value.len() > MAX_BYTES {
            return Err(Malformed("a coarse update is too large"));
        }
        let wire = wire::CoarseUpdate::decode(wire::Signed::decode(value.clone())?.coarse)?;
        if wire.name.len().max(wire.protocol.len()) > MAX_NAME || wire.track.len() > 7 {
            return Err(Malformed("a coarse update has a name or a track that is too long"));
        }
        if wire.generation >= MAX_GENERATION {
            return Err(Malformed("a coarse update's generation is too high"));
        }
        let length = |length: u64| metres(length.min(MAX_LENGTH) as i64);
        let coarse = Self {
            entity,
            kind: Kind::from_wire(wire.kind(), &wire.group),
            generation: wire.generation,
            serial: wire.serial,
            owner: Contact::decode(&wire.owner)?,
            chain: GrantChain::from_wire(wire.chain)?,
            name: wire.name.into(),
            protocol: wire.protocol.into(),
            track: Track::from_numbers(&wire.track, wire.jumps, false, 0)?,
            size: length(wire.size),
            tolerance: length(wire.tolerance),
            deepest: Cell::depth_from_wire(wire.deepest),
            attributes: wire.attributes,
            gone: wire.gone,
        };
        let named = coarse.group(cx).is_none_or(|it| grants::placed(it, &coarse.name) == entity);
        let fits = named && coarse.chain.fits(entity, &coarse.kind, coarse.owner.id());
        fits.then_some(coarse).ok_or(Malformed("a coarse update claims another entity's id"))
    }

    /// Checks the signature in the `value` that it was read from, and its grant chain.
    pub(super) fn verify(
        &self,
        cx: &mut Context,
        value: &Bytes,
        known: Option<&Self>,
    ) -> Result<(), Malformed> {
        let wire::Signed { coarse, signature } = wire::Signed::decode(value.clone())?;
        let text: [&[u8]; 2] = [&self.entity.0.to_be_bytes(), &coarse];
        cx.overlay.verify(&self.owner.key(), PURPOSE, &text, &signature)?;
        self.verify_chain(cx, known)
    }

    /// Checks its grant chain, unless an update that is `known` to be genuine has the same.
    pub(super) fn verify_chain(
        &self,
        cx: &mut Context,
        known: Option<&Self>,
    ) -> Result<(), Malformed> {
        if known.is_some_and(|it| it.owner.id() == self.owner.id() && it.chain == self.chain) {
            return Ok(());
        }
        self.chain.verify(cx.overlay, self.entity, self.owner.id())
    }

    /// Whether it can stand beside `old`. A mortal entity goes on only with its owner or a peer
    /// that it was granted to, so a former owner cannot take it back.
    pub(super) fn may_follow(&self, old: &Self) -> bool {
        self.kind != Kind::Mortal
            || self.order() <= old.order()
            || self.owner.id() == old.owner.id()
            || self.chain.succeeds(&old.chain, old.owner.id())
    }

    /// The next update, which says that the entity is gone.
    pub(super) fn tombstone(&self) -> Self {
        Self { serial: self.serial + 1, gone: true, ..self.clone() }
    }

    /// The key of a placed object's group.
    pub(super) fn group(&self, cx: &Context) -> Option<Id> {
        let Kind::Placed(group) = &self.kind else { return None };
        Some(key_of(cx.overlay, group))
    }

    /// Signs one of this peer's own.
    pub(super) fn encode(&self, cx: &Context) -> Bytes {
        let (kind, group) = self.kind.to_wire();
        let wire = wire::CoarseUpdate {
            generation: self.generation,
            serial: self.serial,
            owner: self.owner.encode(),
            name: self.name.to_string(),
            protocol: self.protocol.to_string(),
            track: self.track.numbers(),
            jumps: self.track.jumps,
            size: millimetres(self.size).unsigned_abs(),
            tolerance: millimetres(self.tolerance).unsigned_abs(),
            deepest: self.deepest.into(),
            attributes: self.attributes,
            gone: self.gone,
            kind: kind.into(),
            group: group.into(),
            chain: self.chain.to_wire(),
        };
        let coarse = Bytes::from(wire.encode_to_vec());
        let signature = cx.overlay.sign(PURPOSE, &[&self.entity.0.to_be_bytes(), &coarse]);
        wire::Signed { coarse, signature: signature.to_vec().into() }.encode_to_vec().into()
    }

    /// Of two coarse updates of one entity, the later has the greater order.
    pub(super) fn order(&self) -> (u64, u64, u64) {
        (self.chain.turn(), self.generation, self.serial)
    }

    /// The cell of this depth in which its track begins. It is counted only there.
    pub(super) fn home(&self, depth: u8) -> Cell {
        Cell::at(self.track.position(self.track.at), depth)
    }

    /// For how long it may still reach into a cell, if at all. After that its owner must have sent
    /// a newer coarse update, so everybody drops this one without being told.
    pub(super) fn stay_in(&self, cell: Cell, now: SharedTime) -> Option<Duration> {
        let bounds = cell.bounds().grown(self.size + self.tolerance + SLACK);
        let seconds = bounds.exit(self.track.position(now), self.track.velocity(now))?;
        Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    }

    /// Where it may be from `now` until `until`.
    pub(super) fn sweep(&self, now: SharedTime, until: SharedTime) -> Bounds {
        let way = Bounds::between(self.track.position(now), self.track.position(until));
        way.grown(self.size + self.tolerance)
    }
}

/// The entities in and below a cell, as a whole.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Aggregate {
    pub(super) count: usize,
    pub(super) centre: DVec3,
}

impl Aggregate {
    pub(super) fn decode(value: &Bytes) -> Result<(Self, u64), Malformed> {
        let wire::Crowd { count, centre, time } = wire::Crowd::decode(value.clone())?;
        let centre =
            <[i64; 3]>::try_from(centre).map_err(|_| Malformed("a crowd has no centre"))?;
        Ok((Self { count: count as usize, centre: centre.map(metres).into() }, time))
    }

    pub(super) fn encode(self, time: SharedTime) -> Bytes {
        let count = self.count.try_into().unwrap_or(u32::MAX);
        let centre = self.centre.to_array().map(millimetres).into();
        wire::Crowd { count, centre, time: time.as_micros() / 1000 }.encode_to_vec().into()
    }

    pub(super) fn joined(self, other: Self) -> Self {
        let count = self.count.saturating_add(other.count);
        Self {
            count,
            centre: self.centre.lerp(other.centre, other.count as f64 / count.max(1) as f64),
        }
    }
}
