//! Taking a persistent entity that has lost its owner or lies dormant: an observer adopts it, and the
//! root of its ownership record lays it to rest.
//!
//! Either reads the ownership record and writes over that very version, so one claim wins. The nearest observers
//! start first.

use std::time::Duration;

use palmier_overlay::{Alarm, Id, Map, Time};
use palmier_proto::ownership::{Suspicion, message::Body};
use rand::{RngExt, seq::IndexedRandom};

use super::{
    Holdings,
    handovers::judge,
    record::{self, Record, Terms},
    saves::Saves,
};
use crate::{
    Entity, Error, Outcome, Ticket,
    context::Context,
    entities::{
        coarse::Kind,
        grants::GrantChain,
        snapshot::{Snapshot, generation_after},
    },
    store::{Client, Done},
};

/// How long an observer waits for nearer ones, if the entity is at the edge of its view.
const DEFERENCE: Duration = Duration::from_millis(800);
/// How long the owner has to answer a suspicion. Only the link to it may have failed. A root suspects
/// sooner than an observer, and so waits longer.
const HEARING: Duration = Duration::from_millis(800);
const ROOTS_HEARING: Duration = Duration::from_millis(1500);
/// How many peers carry a suspicion.
const WITNESSES: usize = 3;
/// How long a peer rests after a claim that came to nothing.
const REST: Duration = Duration::from_secs(3);
/// The most claims under way. Further orphans wait.
const MAX_CLAIMS: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aim {
    /// With the generation that the observer knows of.
    Adopt(u64),
    /// With the version of the record that its root knows of.
    LayToRest(u64),
    /// The same by its giver, with the generation in which it was sent to a peer that is lost.
    GiveUp(u64),
}

enum Step {
    Deferring,
    Reading { suspected: Option<Time> },
    Hearing { version: u64, provisional: bool, record: Box<Snapshot> },
    Writing(Box<Snapshot>),
    Resting,
}

struct Claim {
    aim: Aim,
    owner: Id,
    /// In its suspicions, so that only their witnesses can say that the owner lives.
    number: u64,
    step: Step,
    due: Time,
    ticket: Option<Ticket>,
}

#[derive(Default)]
pub(super) struct Claims {
    open: Map<Entity, Claim>,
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
    fn suspect(&self, cx: &mut Context, entity: Entity, owner: Id) {
        let observer = Some(cx.me().into());
        let mut others = cx.overlay.leaf_set().to_vec();
        others.extend(cx.overlay.hosts());
        others.retain(|&peer| peer != owner);
        let witnesses: Vec<_> = others.sample(cx.overlay.random(), WITNESSES).copied().collect();
        let suspicion =
            Body::Suspicion(Suspicion { entity: entity.0, observer, owner: Some(owner.into()) });
        for peer in witnesses.into_iter().chain([owner]) {
            cx.reach(peer, (self.number, suspicion.clone()));
        }
        // Whoever can read the record can reach its root, which has a link to a living owner.
        let (group, _) = record::address(&cx.overlay.config().world, entity);
        cx.route(group, (self.number, suspicion));
    }

    /// Takes the next step. Returns whether the claim goes on.
    fn advance(&mut self, Holdings { cx, view, .. }: &mut Holdings, entity: Entity) -> bool {
        let orphan = view.orphan(entity).filter(|(it, _)| self.aim == Aim::Adopt(it.generation));
        if orphan.is_none() && matches!(self.aim, Aim::Adopt(_)) {
            return false;
        }
        match std::mem::replace(&mut self.step, Step::Resting) {
            Step::Deferring => {
                let owned = orphan.is_none_or(|(coarse, _)| coarse.kind == Kind::Persistent);
                if owned {
                    self.suspect(cx, entity, self.owner);
                }
                let ticket = record::read(cx, Client::Claims, entity);
                self.ask(cx, ticket, Step::Reading { suspected: owned.then_some(cx.now()) });
            }
            Step::Hearing { version, provisional, record: mut snapshot } => {
                if let Some((coarse, fine)) = orphan {
                    // An observer may have heard from the owner later than the record has.
                    let later = fine.filter(|&(_, heard)| snapshot.time < heard);
                    if let Some((fine, _)) = later.filter(|_| snapshot.kind == Kind::Persistent) {
                        snapshot.replicated = fine.clone();
                        (snapshot.size, snapshot.attributes) = (coarse.size, coarse.attributes);
                    }
                    let last = snapshot.generation.max(coarse.generation);
                    // By the clock, and unlike that of any other branch.
                    let unique = cx.overlay.random().random_range(0..1 << 20);
                    let tenure = (cx.clock().as_micros() / 1000) << 20 | unique;
                    // Observers must not prefer a branch's owner to one that has played on.
                    snapshot.generation =
                        if provisional { last + 1 } else { generation_after(cx, last) };
                    (snapshot.kind, snapshot.chain) =
                        (Kind::Persistent, GrantChain::of_tenure(tenure));
                } else {
                    *snapshot = record::dormant(*snapshot);
                }
                let (peer, owner, adopts) = (cx.overlay.id(), self.owner, orphan.is_some());
                tracing::debug!(%peer, ?entity, %owner, adopts, provisional, "claiming");
                let terms = Terms {
                    client: Client::Claims,
                    provisional,
                    restates: !adopts,
                    receiver: None,
                };
                let ticket = record::write(cx, &snapshot, version, terms);
                self.ask(cx, ticket, Step::Writing(snapshot));
            }
            _ => return false,
        }
        true
    }

    fn on_read(
        &mut self,
        cx: &mut Context,
        suspected: Option<Time>,
        (version, provisional): (u64, bool),
        Record { snapshot: record, writer, receiver }: Record,
    ) {
        // An owner may die between saving a new generation and showing it.
        let unseen = matches!(self.aim, Aim::Adopt(known) if record.generation > known);
        let hearing = if matches!(self.aim, Aim::Adopt(_)) { HEARING } else { ROOTS_HEARING };
        match self.aim {
            Aim::LayToRest(known) if known != version => return self.rest(cx),
            Aim::GiveUp(sent) if record.generation > sent => return self.rest(cx),
            _ if record.kind == Kind::Dormant => self.due = cx.now(),
            _ if unseen && writer != Some(self.owner) => return self.rest(cx),
            aim => {
                // This peer may have been cut off, and its suspicion lost or out of date.
                let suspected = suspected.filter(|&it| cx.now() < it + HEARING && !unseen);
                let mut suspects = Vec::from_iter(receiver.filter(|&it| it != self.owner));
                suspects.extend(suspected.is_none().then_some(self.owner));
                // What this peer has seen may be a branch's, while the record's owner has played on.
                let other = writer.filter(|&it| it != self.owner && it != cx.me());
                if let (Aim::Adopt(known), Some(other)) = (aim, other) {
                    cx.route_to(other, (known, Body::Contested(record.entity.0)));
                    suspects.push(other);
                }
                suspects.iter().for_each(|&suspect| self.suspect(cx, record.entity, suspect));
                let since = suspected.filter(|_| suspects.is_empty()).unwrap_or(cx.now());
                self.due = (since + hearing).max(cx.now() + HEARING / 2);
            }
        }
        self.step = Step::Hearing { version, provisional, record: record.into() };
    }
}

impl Claims {
    /// Starts a claim, if this peer is near the entity and could own it.
    pub(super) fn consider(&mut self, holdings: &mut Holdings, entity: Entity) {
        let Some((coarse, _)) = holdings.view.orphan(entity) else { return };
        let aim = Aim::Adopt(coarse.generation);
        let begun =
            self.open.get(&entity).map(|it| it.aim == aim || matches!(it.step, Step::Writing(_)));
        if begun.unwrap_or(self.open.len() >= MAX_CLAIMS)
            || judge(holdings, entity, &coarse.name, &coarse.protocol).is_err()
        {
            return;
        }
        // Or one monster would wake the next, across the world.
        let counts = |observer| holdings.owned.kind(observer) != Some(&Kind::Persistent);
        let Some(remoteness) = holdings.view.remoteness(holdings.cx, entity, counts) else {
            return;
        };
        let owner = coarse.owner.id();
        self.begin(holdings.cx, entity, (aim, owner), DEFERENCE.mul_f64(remoteness));
    }

    /// Lays an entity to rest, unless its owner answers or its record has gone past what the aim knows.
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
        (holdings, saves): (&mut Holdings, &mut Saves),
        Done { ticket, object, result, .. }: Done,
    ) {
        let Some(entity) = record::entity_of(&object) else { return };
        let claim = self.open.get_mut(&entity).filter(|claim| claim.ticket == Some(ticket));
        let Some(claim) = claim else { return };
        let step = std::mem::replace(&mut claim.step, Step::Resting);
        claim.rest(holdings.cx);
        match (step, result) {
            // Without a record the entity is despawned, or this peer is cut off from the record's copies.
            (
                Step::Reading { suspected },
                Ok(Outcome::Read { value: Some(value), version, provisional, .. }),
            ) => {
                if let Some(record) =
                    Record::decode(value).filter(|it| it.snapshot.entity == entity)
                {
                    claim.on_read(holdings.cx, suspected, (version, provisional), record);
                }
            }
            // If this peer has no room after all, it answers no suspicion, and the entity falls dormant.
            (Step::Writing(snapshot), Ok(Outcome::Written { version, .. })) => {
                holdings.cx.route_to(claim.owner, (0, Body::Contested(entity.0)));
                let rules = judge(holdings, entity, &snapshot.name, &snapshot.protocol).ok();
                let rules = rules.filter(|_| snapshot.kind == Kind::Persistent);
                if rules.is_some_and(|rules| holdings.adopt(*snapshot, rules, None).is_ok()) {
                    saves.hold_written(holdings.cx, entity, version);
                }
                claim.due = holdings.cx.now();
            }
            // Another has been quicker, perhaps only to lay it to rest.
            (Step::Writing(_), Err(Error::Stale { .. })) => claim.due = holdings.cx.now(),
            _ => {}
        }
        self.alarm.set(claim.due);
    }

    pub(super) fn on_deadline(&mut self, holdings: &mut Holdings) {
        if !self.alarm.ring(holdings.cx.now()) {
            return;
        }
        self.open.retain(|&entity, claim| {
            if claim.due <= holdings.cx.now() && !claim.advance(holdings, entity) {
                return false;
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
