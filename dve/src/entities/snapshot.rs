//! All that another peer needs to own an entity.

use std::sync::Arc;

use palmier_overlay::{Malformed, SharedTime};
use palmier_proto::ownership as wire;

use super::{
    attachment::Attachment,
    coarse::{Kind, MAX_GENERATION},
    grants::{self, GrantChain},
    log::Log,
};
use crate::{
    Entity, Error, Interest, Layer,
    limits::{MAX_COORDINATE, MAX_SPEED, MAX_ZONES},
    motion::{ReplicatedState, Track},
    space::Cell,
};

#[derive(Clone)]
pub(super) struct Snapshot {
    pub(super) entity: Entity,
    pub(super) chain: GrantChain,
    /// What its id is a hash of, if it is persistent and has no key.
    pub(super) origin: u64,
    pub(super) generation: u64,
    pub(super) name: Arc<str>,
    pub(super) protocol: Arc<str>,
    pub(super) kind: Kind,
    pub(super) replicated: ReplicatedState,
    /// When it was so, on the shared clock.
    pub(super) time: SharedTime,
    pub(super) size: f64,
    pub(super) speed: f64,
    pub(super) attributes: u64,
    pub(super) depth: u8,
    pub(super) interest: Option<Interest>,
    pub(super) zones: Vec<Arc<str>>,
    pub(super) layer: Layer,
    pub(super) attachment: Option<Attachment>,
    pub(super) migrates: bool,
    pub(super) answers: Option<Box<Log>>,
}

impl Snapshot {
    pub(super) fn from_wire(wire: wire::Snapshot) -> Result<Self, Malformed> {
        let checked = Error::check_name(&wire.name)
            .and(Error::check_name(&wire.protocol))
            .and(Error::check_size("the number of zones", wire.zones.len(), MAX_ZONES))
            .and(wire.zones.iter().try_for_each(|zone| Error::check_name(zone)))
            .and(Error::check_data(&wire.state))
            .and(Error::check_number("a size", wire.size, 0.0, MAX_COORDINATE))
            .and(Error::check_number("a speed", wire.speed, 0.0, MAX_SPEED));
        let in_range = wire.entity != 0 && wire.generation <= MAX_GENERATION;
        if checked.is_err() || !in_range {
            return Err(Malformed("an entity is out of its limits"));
        }
        let track =
            Track::from_numbers(&wire.track, wire.jumps, wire.oriented, wire.values as usize)?;
        Ok(Self {
            entity: Entity(wire.entity),
            generation: wire.generation,
            kind: Kind::from_wire(wire.kind(), ""),
            chain: GrantChain::from_wire(wire.chain)?,
            origin: wire.origin,
            name: wire.name.into(),
            protocol: wire.protocol.into(),
            replicated: ReplicatedState { track, state: wire.state },
            time: SharedTime::from_micros(wire.time),
            size: wire.size,
            speed: wire.speed,
            attributes: wire.attributes,
            depth: Cell::depth_from_wire(wire.depth),
            interest: wire.interest.map(Interest::from_wire).transpose()?,
            zones: wire.zones.into_iter().map(Arc::from).collect(),
            layer: Layer(wire.layer),
            attachment: wire.attachment.map(Attachment::from_wire),
            migrates: wire.migrates,
            answers: wire.answers.map(Log::from_wire).transpose()?.map(Box::new),
        })
    }

    /// Whether it goes back to the entity's creator. Any peer that has seen the id could make up another.
    pub(super) fn shows_origin(&self) -> bool {
        grants::of_origin(self.origin) == self.entity
    }

    pub(super) fn to_wire(&self) -> wire::Snapshot {
        let ReplicatedState { track, state } = &self.replicated;
        wire::Snapshot {
            entity: self.entity.0,
            chain: self.chain.to_wire(),
            origin: self.origin,
            generation: self.generation,
            owner: None,
            receiver: None,
            name: self.name.to_string(),
            protocol: self.protocol.to_string(),
            kind: self.kind.to_wire().0.into(),
            state: state.clone(),
            track: track.numbers(),
            jumps: track.jumps,
            oriented: track.oriented,
            values: track.values() as u32,
            time: self.time.as_micros(),
            size: self.size,
            speed: self.speed,
            attributes: self.attributes,
            depth: self.depth.into(),
            interest: self.interest.map(Interest::to_wire),
            zones: self.zones.iter().map(|zone| zone.to_string()).collect(),
            layer: self.layer.0,
            attachment: self.attachment.map(Attachment::to_wire),
            migrates: self.migrates,
            answers: self.answers.as_deref().map(Log::to_wire),
        }
    }
}
