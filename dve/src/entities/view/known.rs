//! All that this peer knows of one entity.

use std::time::Duration;

use bytes::{Buf, Bytes};
use palmier_overlay::{Id, SharedTime, Time};
use smallvec::SmallVec;

use crate::{
    PlacedObject, Seen,
    entities::coarse::{CoarseUpdate, Kind, LEASE},
    motion::{Blend, ReplicatedState, Track},
    space::Bounds,
};

/// An entity whose owner's link has broken is still shown for this long, in case it mends.
const MENDING: Duration = Duration::from_secs(1);
/// One that outlives its owner is shown for this long, so that the next owner can take over.
const SUCCESSION: Duration = Duration::from_secs(10);
/// Observers look more often than this, so an entity not shown for this long is in no view.
const UNSEEN: Duration = Duration::from_millis(300);

/// One of the entity's feeds that this peer follows.
#[derive(Clone, Copy)]
pub(super) struct Following {
    pub(super) feed: Id,
    pub(super) generation: u64,
    pub(super) rate: usize,
    /// Until when somebody wants this rate.
    pub(super) wanted: Time,
}

pub(in crate::entities) struct Known {
    pub(in crate::entities) coarse: CoarseUpdate,
    /// The coarse update as it came, while its signature is unchecked.
    pub(super) unchecked: Option<Bytes>,
    /// Whether an observer has had a use for it, so that every coarse update is checked at once.
    pub(super) watched: bool,
    /// Whether a cell has listed a coarse update that was refused or outranked by an end. It may
    /// be believed once this one is forgotten: too many handovers may lie between the two.
    pub(super) disputed: bool,
    pub(in crate::entities) own: bool,
    /// The feeds of the cells that list it.
    pub(super) cells: SmallVec<[Id; 2]>,
    /// Until when the coarse update is believed. `Time::NEVER` while a cell lists it.
    pub(super) believed: Time,
    /// Whether its owner has said that this generation is over.
    pub(super) ended: bool,
    pub(super) broken: Option<Time>,
    pub(super) following: Option<Following>,
    /// The feed that serves until the one that replaces it has answered.
    pub(super) former: Option<Id>,
    pub(in crate::entities) fine: Option<Box<ReplicatedState>>,
    /// When that came, on the shared clock.
    pub(in crate::entities) refined: SharedTime,
    /// Rise when its track and its state change, so that observers can tell.
    pub(super) moves: u32,
    pub(super) changes: u32,
    /// Its box in the index.
    pub(super) indexed: Option<Bounds>,
    blend: Blend,
    shown: Time,
}

impl Known {
    pub(in crate::entities) fn new(coarse: CoarseUpdate) -> Self {
        Self {
            ended: coarse.gone,
            coarse,
            unchecked: None,
            watched: false,
            disputed: false,
            own: false,
            cells: SmallVec::new(),
            believed: Time::NEVER,
            broken: None,
            following: None,
            former: None,
            fine: None,
            refined: SharedTime::ZERO,
            moves: 0,
            changes: 0,
            indexed: None,
            blend: Blend::default(),
            shown: Time::ZERO,
        }
    }

    /// The best track: tier three's, unless tier one has been the first to tell of a teleport.
    pub(super) fn track(&self) -> &Track {
        let fine = self.fine.as_ref().map(|fine| &fine.track);
        fine.filter(|fine| fine.jumps >= self.coarse.track.jumps).unwrap_or(&self.coarse.track)
    }

    /// Whether there is still reason to think that it exists.
    pub(super) fn exists(&self, now: Time) -> bool {
        // Only cells tell of attributes, so its own feed cannot vouch for it for ever.
        let heard = self.fine.is_some() && self.broken.is_none() && now < self.believed + LEASE;
        !self.ended && (now < self.believed || heard)
    }

    pub(super) fn is_silent(&self, now: Time) -> bool {
        let patience = if self.coarse.kind == Kind::Mortal { MENDING } else { SUCCESSION };
        self.broken.is_some_and(|broken| broken + patience <= now)
    }

    /// Whether it is waiting to be adopted.
    pub(in crate::entities) fn is_orphan(&self) -> bool {
        let lost = self.coarse.kind == Kind::Persistent && self.broken.is_some();
        !self.ended && (lost || self.coarse.kind == Kind::Dormant)
    }

    /// Takes a later coarse update.
    pub(super) fn update(&mut self, coarse: CoarseUpdate, clock: SharedTime) {
        self.ended = coarse.gone || self.ended && coarse.generation == self.coarse.generation;
        // Only a living owner sends one. If the link is still down, following it will show that.
        self.broken.take_if(|_| self.following.is_none() || coarse.owner != self.coarse.owner);
        let looks = |coarse: &CoarseUpdate| (coarse.size, coarse.attributes);
        self.changes = self.changes.wrapping_add((looks(&coarse) != looks(&self.coarse)).into());
        self.retrack(clock, |known| known.coarse = coarse);
    }

    /// Takes news from tier three, or its end. Returns whether anything has changed.
    pub(super) fn refine(&mut self, fine: Option<ReplicatedState>, clock: SharedTime) -> bool {
        if self.fine.as_deref() == fine.as_ref() {
            return false;
        }
        let same = self.fine.as_ref().map(|old| &old.state) == fine.as_ref().map(|new| &new.state);
        self.changes = self.changes.wrapping_add(u32::from(!same));
        self.refined = clock;
        self.retrack(clock, |known| known.fine = fine.map(Box::new));
        true
    }

    /// The entity on its track, as events report it.
    pub(in crate::entities) fn reported(&self, clock: SharedTime) -> Seen {
        self.seen(&self.track().pose(clock), clock)
    }

    /// The entity on its way to that track, as it should be drawn.
    pub(super) fn drawn(&self, clock: SharedTime) -> Seen {
        self.seen(&self.blend.pose(self.track(), clock), clock)
    }

    /// Notes that an observer shows it. If none has just now, there is nothing to glide from.
    pub(super) fn show(&mut self, now: Time) {
        if std::mem::replace(&mut self.shown, now) + UNSEEN <= now {
            self.blend = Blend::default();
        }
    }

    fn retrack(&mut self, clock: SharedTime, change: impl FnOnce(&mut Self)) {
        let old = self.track().clone();
        change(self);
        let new = self.track().clone();
        if !new.says_the_same(&old) {
            self.moves = self.moves.wrapping_add(1);
            // Nothing is drawn of one that no observer has had a use for.
            if self.watched && !self.own {
                self.blend.switch(&old, &new, clock);
            }
        }
    }

    fn seen(&self, pose: &[f64], clock: SharedTime) -> Seen {
        let coarse = &self.coarse;
        let (position, orientation, values) = self.track().parts(pose);
        let mut state = self.fine.as_ref().map(|fine| fine.state.clone());
        let object = match (&coarse.kind, &mut state) {
            (Kind::Placed(group), Some(state)) => state.try_get_u64().ok().map(|version| {
                PlacedObject { group: group.clone(), name: coarse.name.clone(), version }
            }),
            _ => None,
        };
        Seen {
            entity: coarse.entity,
            owner: coarse.owner.id(),
            name: coarse.name.clone(),
            protocol: coarse.protocol.clone(),
            position: position.into(),
            velocity: self.track().velocity(clock).into(),
            orientation: orientation.map(Into::into),
            values: values.to_vec(),
            size: coarse.size,
            attributes: coarse.attributes,
            object,
            state,
        }
    }
}
