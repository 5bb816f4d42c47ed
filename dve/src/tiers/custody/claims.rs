//! Adoption: an observer's claim to a persistent entity that has lost its owner or lies dormant.
//!
//! The observer reads the deed and writes the next generation over that very version, so one claim
//! wins. The nearest observers start first.

use std::time::Duration;

use palmier_overlay::{Alarm, Id, Map, Time};
use palmier_proto::interest::{Doubt, errand::Body};
use rand::{RngExt, seq::IndexedRandom};

use super::{Estate, deeds, handovers::judge};
use crate::{
    Entity, Error, Outcome, Ticket,
    tiers::{Context, essence::Essence, sighting::Kind},
};

/// How long an observer waits for nearer ones, if the entity is at the edge of its view.
const DEFERENCE: Duration = Duration::from_millis(800);
/// How long the owner has to answer a doubt. Only the link to it may have failed.
const HEARING: Duration = Duration::from_millis(800);
/// How many peers carry a doubt.
const WITNESSES: usize = 3;
/// How long a peer rests after a claim that came to nothing.
const REST: Duration = Duration::from_secs(3);
/// The most claims under way. Further orphans wait.
const MAX_CLAIMS: usize = 1024;

enum Step {
    Deferring,
    Reading { doubted: Time },
    Hearing { version: u64, deed: Box<Essence> },
    Writing(Box<Essence>),
    Resting,
}

struct Claim {
    /// The generation and the owner that the observer knows of.
    generation: u64,
    owner: Id,
    /// In its doubts, so that only their witnesses can say that the owner lives.
    number: u64,
    step: Step,
    due: Time,
    ticket: Option<Ticket>,
}

#[derive(Default)]
pub(super) struct Claims {
    open: Map<Entity, Claim>,
    tickets: Map<Ticket, Entity>,
    pub(super) alarm: Alarm,
}

impl Claim {
    fn rest(&mut self, cx: &Context) {
        (self.step, self.due, self.ticket) = (Step::Resting, cx.now() + REST, None);
    }

    fn ask(&mut self, cx: &Context, ticket: Option<Ticket>, step: Step) {
        (self.step, self.due, self.ticket) = (step, Time::NEVER, ticket);
        if ticket.is_none() {
            self.rest(cx);
        }
    }

    /// Asks whether the owner lives. It goes through others, since the direct way has failed.
    fn doubt(&self, cx: &mut Context, entity: Entity) {
        let (observer, owner) = (Some(cx.overlay.id().into()), Some(self.owner.into()));
        let mut others = cx.overlay.leaf_set().to_vec();
        others.extend(cx.overlay.hosts());
        others.retain(|&peer| peer != self.owner);
        for &witness in others.sample(cx.overlay.random(), WITNESSES) {
            cx.send(witness, self.number, Body::Doubt(Doubt { entity: entity.0, observer, owner }));
        }
    }

    /// Takes the next step. Returns whether the claim goes on.
    fn advance(&mut self, Estate { cx, view, .. }: &mut Estate, entity: Entity) -> bool {
        let orphan = view.orphan(entity).filter(|(it, _)| it.generation == self.generation);
        let Some((sighting, fine)) = orphan else { return false };
        match std::mem::replace(&mut self.step, Step::Resting) {
            Step::Deferring => {
                if sighting.kind == Kind::Persistent {
                    self.doubt(cx, entity);
                }
                let ticket = deeds::read(cx, entity);
                self.ask(cx, ticket, Step::Reading { doubted: cx.now() });
            }
            Step::Hearing { version, deed: mut essence } => {
                // An observer has heard from the owner later than the deed has.
                if let Some(fine) = fine.filter(|_| essence.kind == Kind::Persistent) {
                    essence.likeness = fine.clone();
                    (essence.size, essence.attributes) = (sighting.size, sighting.attributes);
                }
                essence.generation = cx.generation_after(essence.generation.max(self.generation));
                essence.kind = Kind::Persistent;
                let ticket = deeds::write(cx, &essence, 0, Some(version));
                self.ask(cx, ticket, Step::Writing(essence));
            }
            _ => return false,
        }
        true
    }

    fn on_read(&mut self, cx: &mut Context, doubted: Time, version: u64, deed: Essence) {
        self.due = match deed.kind {
            Kind::Dormant => cx.now(),
            _ if deed.generation > self.generation => return self.rest(cx),
            _ if cx.now() < doubted + 2 * HEARING => doubted + HEARING,
            // This peer may have been cut off, and its doubt lost.
            _ => {
                self.doubt(cx, deed.entity);
                cx.now() + HEARING
            }
        };
        self.step = Step::Hearing { version, deed: deed.into() };
    }
}

impl Claims {
    pub(super) fn awaits(&self, ticket: Ticket) -> bool {
        self.tickets.contains_key(&ticket)
    }

    /// Starts a claim, if this peer is near the entity and could own it.
    pub(super) fn consider(&mut self, estate: &mut Estate, entity: Entity) {
        let Some((sighting, _)) = estate.view.orphan(entity) else { return };
        let begun = self.open.get(&entity).map(|claim| {
            claim.generation == sighting.generation || matches!(claim.step, Step::Writing(_))
        });
        if begun.unwrap_or(self.open.len() >= MAX_CLAIMS)
            || judge(estate, entity, &sighting.name, &sighting.protocol).is_err()
        {
            return;
        }
        // Or one monster would wake the next, across the world.
        let counts = |observer| estate.entities.kind(observer) != Some(&Kind::Persistent);
        let Some(remoteness) = estate.view.remoteness(estate.cx, entity, counts) else { return };
        let (generation, owner) = (sighting.generation, sighting.owner.id());
        let number = estate.cx.overlay.random().random();
        let due = estate.cx.now() + DEFERENCE.mul_f64(remoteness);
        self.open.insert(
            entity,
            Claim { generation, owner, number, step: Step::Deferring, due, ticket: None },
        );
        self.alarm.set(due);
    }

    pub(super) fn on_alive(&mut self, cx: &Context, entity: Entity, number: u64) {
        let claim = self
            .open
            .get_mut(&entity)
            .filter(|it| it.number == number && !matches!(it.step, Step::Writing(_)));
        if let Some(claim) = claim {
            claim.rest(cx);
            self.alarm.set(claim.due);
        }
    }

    pub(super) fn on_object(
        &mut self,
        estate: &mut Estate,
        ticket: Ticket,
        result: Result<Outcome, Error>,
    ) {
        let Some(entity) = self.tickets.swap_remove(&ticket) else { return };
        let claim = self.open.get_mut(&entity).filter(|claim| claim.ticket == Some(ticket));
        let Some(claim) = claim else { return };
        let step = std::mem::replace(&mut claim.step, Step::Resting);
        claim.rest(estate.cx);
        match (step, result) {
            // Without a deed the entity is despawned, or this peer is cut off from the deed's copies.
            (Step::Reading { doubted }, Ok(Outcome::Read { value: Some(value), version })) => {
                if let Some(deed) = Essence::decode(&value).ok().filter(|it| it.entity == entity) {
                    claim.on_read(estate.cx, doubted, version, deed);
                }
            }
            // If this peer has no room after all, the deed goes unsaved and so falls dormant.
            (Step::Writing(essence), Ok(_)) => {
                estate.cx.route_errand_to(claim.owner, 0, Body::Adopted(entity.0));
                if let Ok(rules) = judge(estate, entity, &essence.name, &essence.protocol) {
                    _ = estate.adopt(*essence, rules, None);
                }
            }
            _ => {}
        }
        self.alarm.set(claim.due);
    }

    pub(super) fn on_deadline(&mut self, estate: &mut Estate) {
        if !self.alarm.ring(estate.cx.now()) {
            return;
        }
        self.open.retain(|&entity, claim| {
            if claim.due <= estate.cx.now() {
                if !claim.advance(estate, entity) {
                    return false;
                }
                self.tickets.extend(claim.ticket.map(|ticket| (ticket, entity)));
            }
            self.alarm.set(claim.due);
            true
        });
    }
}
