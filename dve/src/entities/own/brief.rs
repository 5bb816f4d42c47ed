//! Entities that are over before a cell could tell of them, such as shots.
//!
//! They reach observers through the streams that are open, so no cell lists them. Their *source*,
//! the entity from which they start, is listed with their *range* instead, and whoever sees into
//! that range opens a stream.

use std::{sync::Arc, time::Duration};

use glam::DVec3;
use palmier_overlay::{Map, Time};

use super::OwnEntity;
use crate::{Entity, Layer};

/// An entity that ends within this time is brief. The next of its protocol is listed only after it.
pub(in crate::entities) const BRIEF: Duration = Duration::from_secs(1);
/// How far from its source an entity may start, in metres.
const MUZZLE: f64 = 8.0;
/// The source is sought among so many of a peer's entities.
const SEARCHED: usize = 256;
/// A range is forgotten after this long without a brief entity.
const MEMORY: Duration = Duration::from_secs(60);
/// The most protocols that are remembered as brief.
const MAX_PROTOCOLS: usize = 256;

/// The protocols whose last entity was brief.
#[derive(Default)]
pub(super) struct Brief(Map<Arc<str>, ()>);

/// How far an entity's brief ones have lately gone from it.
#[derive(Clone, Copy, Default)]
pub(super) struct Range {
    pub(super) metres: f64,
    until: Time,
}

impl Brief {
    pub(super) fn contains(&self, protocol: &str) -> bool {
        self.0.contains_key(protocol)
    }

    pub(super) fn note(&mut self, protocol: &Arc<str>, brief: bool) {
        if !brief {
            self.0.swap_remove(protocol);
        } else if self.0.len() < MAX_PROTOCOLS {
            self.0.insert(protocol.clone(), ());
        }
    }
}

impl Range {
    /// It grows in powers of two, since each change is told to all who follow the cell.
    pub(super) fn cover(&mut self, now: Time, metres: f64) {
        (self.metres, self.until) = (self.metres.max(metres.log2().ceil().exp2()), now + MEMORY);
    }

    /// Returns whether it has just been forgotten.
    pub(super) fn lapse(&mut self, now: Time) -> bool {
        self.until <= now && std::mem::take(&mut self.metres) > 0.0
    }
}

/// The nearest listed entity to where one of another protocol starts.
pub(super) fn source(
    all: &Map<Entity, OwnEntity>,
    protocol: &str,
    (layer, at): (Layer, DVec3),
) -> Option<Entity> {
    let suits = |own: &&OwnEntity| {
        let other = own.description.as_ref().is_some_and(|it| *it.rules.name != *protocol);
        other && own.layer == layer && own.source.is_none() && !own.is_unowned()
    };
    let distance = |own: &OwnEntity| (own.mover.position().distance(at), own.entity);
    let near = all.values().take(SEARCHED).filter(suits).map(distance).filter(|it| it.0 <= MUZZLE);
    near.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, entity)| entity)
}
