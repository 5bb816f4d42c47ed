//! Taking a persistent entity that has lost its owner or lies dormant: an observer adopts it, and the
//! root of its deed lays it to rest.
//!
//! Either reads the deed and writes over that very version, so one claim wins. The nearest observers
//! start first.

use std::time::Duration;

use palmier_overlay::{Alarm, Id, Map, Time};
use palmier_proto::interest::{Doubt, errand::Body};
use rand::{RngExt, seq::IndexedRandom};

use super::{
    Estate,
    deeds::{self, Deeds, Owners},
    handovers::judge,
};
use crate::{
    Entity, Error, Outcome, Ticket,
    tiers::{Context, essence::Essence, sighting::Kind, title::Title},
};

/// How long an observer waits for nearer ones, if the entity is at the edge of its view.
const DEFERENCE: Duration = Duration::from_millis(800);
/// How long the owner has to answer a doubt. Only the link to it may have failed. A root doubts
/// sooner than an observer, and so waits longer.
const HEARING: Duration = Duration::from_millis(800);
const ROOTS_HEARING: Duration = Duration::from_millis(1500);
/// How many peers carry a doubt.
const WITNESSES: usize = 3;
/// How long a peer rests after a claim that came to nothing.
const REST: Duration = Duration::from_secs(3);
/// The most claims under way. Further orphans wait.
const MAX_CLAIMS: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aim {
    /// With the generation that the observer knows of.
    Adopt(u64),
    /// With the version of the deed that its root knows of.
    LayToRest(u64),
    /// The same by its giver, with the generation in which it was sent to a peer that is lost.
    GiveUp(u64),
}

enum Step {
    Deferring,
    Reading { doubted: Option<Time> },
    Hearing { version: u64, provisional: bool, deed: Box<Essence> },
    Writing(Box<Essence>),
    Resting,
}

struct Claim {
    aim: Aim,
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

    /// Asks whether an owner lives, through others too, since the direct way may have failed.
    fn doubt(&self, cx: &mut Context, entity: Entity, owner: Id) {
        let observer = Some(cx.overlay.id().into());
        let mut others = cx.overlay.leaf_set().to_vec();
        others.extend(cx.overlay.hosts());
        others.retain(|&peer| peer != owner);
        let witnesses: Vec<_> = others.sample(cx.overlay.random(), WITNESSES).copied().collect();
        let doubt = Body::Doubt(Doubt { entity: entity.0, observer, owner: Some(owner.into()) });
        for peer in witnesses.into_iter().chain([owner]) {
            cx.send(peer, self.number, doubt.clone());
        }
        // Whoever can read the deed can reach its root, which has a link to a living owner.
        let (group, _) = deeds::address(&cx.overlay.config().world, entity);
        cx.route_errand(group, self.number, doubt);
    }

    /// Takes the next step. Returns whether the claim goes on.
    fn advance(&mut self, Estate { cx, view, .. }: &mut Estate, entity: Entity) -> bool {
        let orphan = view.orphan(entity).filter(|(it, _)| self.aim == Aim::Adopt(it.generation));
        if orphan.is_none() && matches!(self.aim, Aim::Adopt(_)) {
            return false;
        }
        match std::mem::replace(&mut self.step, Step::Resting) {
            Step::Deferring => {
                let owned = orphan.is_none_or(|(sighting, _)| sighting.kind == Kind::Persistent);
                if owned {
                    self.doubt(cx, entity, self.owner);
                }
                let ticket = deeds::read(cx, entity);
                self.ask(cx, ticket, Step::Reading { doubted: owned.then_some(cx.now()) });
            }
            Step::Hearing { version, provisional, deed: mut essence } => {
                if let Some((sighting, fine)) = orphan {
                    // An observer may have heard from the owner later than the deed has.
                    let later = fine.filter(|&(_, heard)| essence.time < heard);
                    if let Some((fine, _)) = later.filter(|_| essence.kind == Kind::Persistent) {
                        essence.likeness = fine.clone();
                        (essence.size, essence.attributes) = (sighting.size, sighting.attributes);
                    }
                    let last = essence.generation.max(sighting.generation);
                    // By the clock, and unlike that of any other branch.
                    let unique = cx.overlay.random().random_range(0..1 << 20);
                    let tenure = (cx.clock().as_micros() / 1000) << 20 | unique;
                    // Observers must not prefer a branch's owner to one that has played on.
                    essence.generation =
                        if provisional { last + 1 } else { cx.generation_after(last) };
                    (essence.kind, essence.title) = (Kind::Persistent, Title::of_tenure(tenure));
                } else {
                    *essence = deeds::dormant(*essence);
                }
                let (peer, owner, adopts) = (cx.overlay.id(), self.owner, orphan.is_some());
                tracing::debug!(%peer, ?entity, %owner, adopts, provisional, "claiming");
                let terms = deeds::Terms { provisional, restates: !adopts, heir: None };
                let ticket = deeds::write(cx, &essence, version, terms);
                self.ask(cx, ticket, Step::Writing(essence));
            }
            _ => return false,
        }
        true
    }

    fn on_read(
        &mut self,
        cx: &mut Context,
        doubted: Option<Time>,
        (version, provisional): (u64, bool),
        (deed, Owners { writer, heir }): (Essence, Owners),
    ) {
        // An owner may die between saving a new generation and showing it.
        let unseen = matches!(self.aim, Aim::Adopt(known) if deed.generation > known);
        let hearing = if matches!(self.aim, Aim::Adopt(_)) { HEARING } else { ROOTS_HEARING };
        match self.aim {
            Aim::LayToRest(known) if known != version => return self.rest(cx),
            Aim::GiveUp(sent) if deed.generation > sent => return self.rest(cx),
            _ if deed.kind == Kind::Dormant => self.due = cx.now(),
            _ if unseen && writer != Some(self.owner) => return self.rest(cx),
            aim => {
                // This peer may have been cut off, and its doubt lost or out of date.
                let doubted = doubted.filter(|&it| cx.now() < it + HEARING && !unseen);
                let mut suspects = Vec::from_iter(heir.filter(|&heir| heir != self.owner));
                suspects.extend(doubted.is_none().then_some(self.owner));
                // What this peer has seen may be a branch's, while the deed's owner has played on.
                let other = writer.filter(|&it| it != self.owner && it != cx.overlay.id());
                if let (Aim::Adopt(known), Some(other)) = (aim, other) {
                    cx.route_errand_to(other, known, Body::Contested(deed.entity.0));
                    suspects.push(other);
                }
                suspects.iter().for_each(|&suspect| self.doubt(cx, deed.entity, suspect));
                let since = doubted.filter(|_| suspects.is_empty()).unwrap_or(cx.now());
                self.due = (since + hearing).max(cx.now() + HEARING / 2);
            }
        }
        self.step = Step::Hearing { version, provisional, deed: deed.into() };
    }
}

impl Claims {
    pub(super) fn awaits(&self, ticket: Ticket) -> bool {
        self.tickets.contains_key(&ticket)
    }

    /// Starts a claim, if this peer is near the entity and could own it.
    pub(super) fn consider(&mut self, estate: &mut Estate, entity: Entity) {
        let Some((sighting, _)) = estate.view.orphan(entity) else { return };
        let aim = Aim::Adopt(sighting.generation);
        let begun =
            self.open.get(&entity).map(|it| it.aim == aim || matches!(it.step, Step::Writing(_)));
        if begun.unwrap_or(self.open.len() >= MAX_CLAIMS)
            || judge(estate, entity, &sighting.name, &sighting.protocol).is_err()
        {
            return;
        }
        // Or one monster would wake the next, across the world.
        let counts = |observer| estate.entities.kind(observer) != Some(&Kind::Persistent);
        let Some(remoteness) = estate.view.remoteness(estate.cx, entity, counts) else { return };
        let owner = sighting.owner.id();
        self.begin(estate.cx, entity, (aim, owner), DEFERENCE.mul_f64(remoteness));
    }

    /// Lays an entity to rest, unless its owner answers or its deed has gone past what the aim knows.
    pub(super) fn question(&mut self, cx: &mut Context, entity: Entity, owner: Id, aim: Aim) {
        if self.open.len() < MAX_CLAIMS && !self.open.contains_key(&entity) {
            self.begin(cx, entity, (aim, owner), Duration::ZERO);
        }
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
        (estate, deeds): (&mut Estate, &mut Deeds),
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
            (
                Step::Reading { doubted },
                Ok(Outcome::Read { value: Some(value), version, provisional, .. }),
            ) => {
                if let Some(deed) = deeds::decode(value).filter(|(it, _)| it.entity == entity) {
                    claim.on_read(estate.cx, doubted, (version, provisional), deed);
                }
            }
            // If this peer has no room after all, it answers no doubt, and the entity falls dormant.
            (Step::Writing(essence), Ok(Outcome::Written { version, .. })) => {
                estate.cx.route_errand_to(claim.owner, 0, Body::Contested(entity.0));
                let rules = judge(estate, entity, &essence.name, &essence.protocol).ok();
                let rules = rules.filter(|_| essence.kind == Kind::Persistent);
                if rules.is_some_and(|rules| estate.adopt(*essence, rules, None).is_ok()) {
                    deeds.hold_written(estate.cx, entity, version);
                }
                claim.due = estate.cx.now();
            }
            // Another has been quicker, perhaps only to lay it to rest.
            (Step::Writing(_), Err(Error::Stale { .. })) => claim.due = estate.cx.now(),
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

    fn begin(&mut self, cx: &mut Context, entity: Entity, (aim, owner): (Aim, Id), wait: Duration) {
        let (number, due) = (cx.overlay.random().random(), cx.now() + wait);
        self.open
            .insert(entity, Claim { aim, owner, number, step: Step::Deferring, due, ticket: None });
        self.alarm.set(due);
    }
}
