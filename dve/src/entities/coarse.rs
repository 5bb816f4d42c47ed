//! What tier one knows of an entity.

use std::{sync::Arc, time::Duration};

use palmier_overlay::{Id, Malformed, SharedTime};
use palmier_proto::interest as wire;

use super::{
    attachment::Attachment,
    grants::{self, GrantChain},
};
use crate::{
    Entity, Layer,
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
/// The highest generation that is believed: some five hundred years of the shared clock.
pub(super) const MAX_GENERATION: u64 = (1 << 44) - 2;
/// The largest size or tolerance, in millimetres.
const MAX_LENGTH: u64 = 1 << 40;

/// The generation of an entity that changes owners now. The time tells it from an older entity with
/// its name.
pub(super) fn generation_after(cx: &Context, last: u64) -> u64 {
    (cx.clock().as_micros() / 1000).max(last.saturating_add(1))
}

/// The turn and the generation of a claim, and the serial number of its update.
pub(super) type Order = ((u64, u64), u64);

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

/// Who and roughly where an entity is. Its owner posts it, and cells list it.
#[derive(Clone)]
pub(super) struct CoarseUpdate {
    pub(super) entity: Entity,
    /// That of its grant chain, which is known even where the chain is not.
    pub(super) turn: u64,
    pub(super) generation: u64,
    pub(super) serial: u64,
    pub(super) owner: Id,
    /// Only the owner tells it. A cell does not pass it on.
    pub(super) chain: GrantChain,
    pub(super) name: Arc<str>,
    pub(super) protocol: Arc<str>,
    pub(super) kind: Kind,
    pub(super) track: Track,
    pub(super) layer: Layer,
    pub(super) attachment: Option<Attachment>,
    pub(super) size: f64,
    /// How far from it the brief entities go that it starts.
    pub(super) range: f64,
    pub(super) tolerance: f64,
    pub(super) deepest: u8,
    pub(super) attributes: u64,
    /// Whether it is drawn in the present.
    pub(super) present: bool,
    pub(super) gone: bool,
    /// Only the owner's stream tells these: whether it has been asked anything, and whether it migrates.
    pub(super) asked: bool,
    pub(super) migrates: bool,
}

/// The forms in which it travels.
impl CoarseUpdate {
    /// Reads what a peer says of its own entity, or of one that it names the owner of. It checks that
    /// the id fits, but no signature: that is for [`Self::verify_chain`].
    pub(super) fn from_wire(
        cx: &Context,
        sender: Id,
        wire: Option<wire::CoarseUpdate>,
    ) -> Result<Self, Malformed> {
        let mut wire = wire.ok_or(Malformed("a coarse update is missing"))?;
        let chain = GrantChain::from_wire(wire.chain.take())?;
        let coarse = Self { turn: chain.turn(), chain, ..Self::read(wire, Some(sender), None)? };
        let Self { entity, owner, ref name, ref kind, ref chain, .. } = coarse;
        let named = coarse.group(cx).is_none_or(|group| grants::placed(group, name) == entity);
        let fits = named && chain.fits(entity, kind, owner);
        fits.then_some(coarse).ok_or(Malformed("a coarse update claims another entity's id"))
    }

    /// Reads an entry of a page, which follows the one `before`.
    pub(super) fn from_page(
        wire: wire::CoarseUpdate,
        before: Option<&Self>,
    ) -> Result<Self, Malformed> {
        let layer = wire.layer.or(before.map(|it| it.layer.0));
        Self::read(
            wire::CoarseUpdate { layer, ..wire },
            before.map(|it| it.owner),
            before.map(|it| &it.protocol),
        )
    }

    /// As a peer sends it, which need not name itself.
    pub(super) fn to_wire(&self, sender: Id) -> wire::CoarseUpdate {
        let (kind, group) = self.kind.to_wire();
        let owner = (self.owner != sender).then(|| u128::from(self.owner).to_be_bytes().to_vec());
        wire::CoarseUpdate {
            entity: self.entity.0,
            generation: self.generation,
            serial: self.serial,
            owner: owner.unwrap_or_default().into(),
            name: self.name.to_string(),
            protocol: self.protocol.to_string(),
            track: self.track.numbers(),
            jumps: self.track.jumps,
            size: millimetres(self.size).unsigned_abs(),
            range: self.range as u32,
            tolerance: millimetres(self.tolerance).unsigned_abs(),
            deepest: self.deepest.into(),
            attributes: self.attributes,
            present: self.present,
            gone: self.gone,
            kind: kind.into(),
            group: group.into(),
            chain: self.chain.to_wire(),
            layer: (self.layer != Layer::MAIN).then_some(self.layer.0),
            attachment: self.attachment.map(Attachment::to_wire),
            ..Default::default()
        }
    }

    pub(super) fn to_page(&self, before: Option<&Self>) -> wire::CoarseUpdate {
        let mut wire =
            self.to_wire(before.map_or(Id::from(!u128::from(self.owner)), |it| it.owner));
        if before.is_some_and(|it| it.protocol == self.protocol) {
            wire.protocol.clear();
        }
        let layer = Some(self.layer.0).filter(|&it| it != before.map_or(0, |it| it.layer.0));
        wire::CoarseUpdate { layer, turn: self.turn, chain: None, deepest: 0, ..wire }
    }

    /// As its owner sends it in a stream, which has a better track.
    pub(super) fn to_introduction(&self) -> wire::CoarseUpdate {
        let wire = self.to_wire(self.owner);
        let (asked, migrates) = (self.asked, self.migrates);
        wire::CoarseUpdate {
            asked,
            migrates,
            serial: 0,
            track: Vec::new(),
            jumps: 0,
            deepest: 0,
            ..wire
        }
    }

    /// The owner and the protocol stand in for those that are left out.
    fn read(
        wire: wire::CoarseUpdate,
        owner: Option<Id>,
        protocol: Option<&Arc<str>>,
    ) -> Result<Self, Malformed> {
        let longest = wire.name.len().max(wire.protocol.len()).max(wire.group.len());
        if longest > MAX_NAME || wire.track.len() > 7 {
            return Err(Malformed("a coarse update has a name or a track that is too long"));
        }
        if wire.generation >= MAX_GENERATION {
            return Err(Malformed("a coarse update's generation is too high"));
        }
        let named = wire.owner[..].try_into().ok().map(|id| u128::from_be_bytes(id).into());
        let protocol = protocol.filter(|_| wire.protocol.is_empty()).cloned();
        let length = |length: u64| metres(length.min(MAX_LENGTH) as i64);
        Ok(Self {
            entity: Entity(wire.entity),
            kind: Kind::from_wire(wire.kind(), &wire.group),
            turn: wire.turn,
            generation: wire.generation,
            serial: wire.serial,
            owner: named.or(owner).ok_or(Malformed("a coarse update has no owner"))?,
            chain: GrantChain::default(),
            name: wire.name.into(),
            protocol: protocol.unwrap_or_else(|| wire.protocol.into()),
            track: Track::from_numbers(&wire.track, wire.jumps, false, 0)?,
            size: length(wire.size),
            range: wire.range.into(),
            tolerance: length(wire.tolerance),
            deepest: Cell::depth_from_wire(wire.deepest),
            attributes: wire.attributes,
            present: wire.present,
            gone: wire.gone,
            layer: Layer(wire.layer.unwrap_or_default()),
            attachment: wire.attachment.map(Attachment::from_wire),
            asked: wire.asked,
            migrates: wire.migrates,
        })
    }
}

impl CoarseUpdate {
    /// Checks its grant chain, unless an update that is `known` to be genuine has the same.
    pub(super) fn verify_chain(
        &self,
        cx: &mut Context,
        known: Option<&Self>,
    ) -> Result<(), Malformed> {
        if known.is_some_and(|it| it.owner == self.owner && it.chain == self.chain) {
            return Ok(());
        }
        self.chain.verify(cx.overlay, self.entity, self.owner)
    }

    /// Whether it can stand beside `old`, where both have their chains. A mortal entity goes on only
    /// with its owner or a peer that it was granted to, so a former owner cannot take it back.
    pub(super) fn may_follow(&self, old: &Self) -> bool {
        self.kind != Kind::Mortal
            || self.order() <= old.order()
            || self.owner == old.owner
            || self.chain.succeeds(&old.chain, old.owner)
    }

    /// Whether the two claim one persistent entity for different peers.
    pub(super) fn is_rival_of(&self, other: &Self) -> bool {
        self.owner != other.owner && grants::is_persistent(self.entity)
    }

    /// Whether the two differ only in where the entity is.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let looks = |it: &Self| (it.size, it.range, it.attributes, it.track.jumps, it.gone);
        (self.claim(), self.owner, looks(self)) == (other.claim(), other.owner, looks(other))
            && (self.layer, self.attachment) == (other.layer, other.attachment)
            && (&self.name, &self.protocol, &self.kind)
                == (&other.name, &other.protocol, &other.kind)
    }

    /// Has any other update of the entity count as later.
    pub(super) fn forfeit(&mut self) {
        (self.turn, self.generation, self.serial) = (0, 0, 0);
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

    /// Of two owners of one entity, the later has the greater claim.
    pub(super) fn claim(&self) -> (u64, u64) {
        (self.turn, self.generation)
    }

    /// Of two coarse updates of one entity, the later has the greater order.
    pub(super) fn order(&self) -> Order {
        (self.claim(), self.serial)
    }

    /// The cell of this depth in which its track begins. It is counted only there.
    pub(super) fn home(&self, depth: u8) -> Cell {
        Cell::at(self.layer, self.track.position(self.track.at), depth)
    }

    /// For how long it may still reach into a cell, if at all. After that its owner must have sent
    /// a newer coarse update, so everybody drops this one without being told.
    pub(super) fn stay_in(&self, cell: Cell, now: SharedTime) -> Option<Duration> {
        let bounds = cell.bounds().grown(self.size + self.tolerance + SLACK);
        let seconds = bounds.exit(self.track.position(now), self.track.velocity(now));
        let seconds = seconds.filter(|_| self.layer == cell.layer())?;
        Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    }

    /// Where it may be from `now` until `until`.
    pub(super) fn sweep(&self, now: SharedTime, until: SharedTime) -> Bounds {
        let way = Bounds::between(self.track.position(now), self.track.position(until));
        way.grown(self.size + self.range + self.tolerance)
    }
}
