//! Taking a persistent entity that has lost its owner or lies dormant. An observer adopts it, or
//! the root of its ownership record makes it dormant.
//!
//! Either first asks whether the owner lives, reads the record, and then writes over that very
//! version, so one claim wins. The nearest observers start first.

use std::time::Duration;

use palmier_overlay::{Alarm, Id, Map, Time};
use palmier_proto::ownership::{Suspicion, message::Body};
use rand::{RngExt, seq::IndexedRandom};

use super::{
    handovers::rules_for,
    record::{self, Record, WriteOptions},
    saves::Saves,
};
use crate::{
    Entity, Error, Outcome, Ticket,
    context::Context,
    entities::{
        Rules,
        coarse::Kind,
        grants::GrantChain,
        own::Local,
        snapshot::Snapshot,
        view::{Detailed, Known},
    },
    store::{Client, Done},
};

/// How long an observer waits for nearer ones, if the entity is at the edge of its view.
const STAGGER: Duration = Duration::from_millis(800);
/// How long the owner has to answer a suspicion. Only the link to it may have failed. A root
/// suspects sooner than an observer, and so waits longer.
const TIMEOUT: Duration = Duration::from_millis(800);
const ROOT_TIMEOUT: Duration = Duration::from_millis(1500);
/// How many peers relay a suspicion.
const RELAYS: usize = 3;
/// How long a peer waits after a claim that came to nothing.
const COOLDOWN: Duration = Duration::from_secs(3);
/// The most claims under way. Further orphans wait.
const MAX_CLAIMS: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    /// With the generation that the observer knows of.
    Adopt(u64),
    /// With the version of the record that its root knows of.
    DormantAsRoot(u64),
    /// With the generation in which the entity was sent to a peer that is lost.
    DormantAsGiver(u64),
}

enum Step {
    Waiting,
    Reading { ticket: Ticket, suspected: Option<Time> },
    Suspecting { version: u64, provisional: bool, snapshot: Box<Snapshot> },
    Writing { ticket: Ticket, snapshot: Box<Snapshot> },
    Over,
}

struct Claim {
    entity: Entity,
    goal: Goal,
    owner: Id,
    /// In its suspicions, so that only their relays can say that the owner lives.
    number: u64,
    step: Step,
    due: Time,
}

#[derive(Default)]
pub(super) struct Claims {
    open: Map<Entity, Claim>,
    pub(super) alarm: Alarm,
}

impl Claim {
    fn cool_down(&mut self, cx: &Context) {
        (self.step, self.due) = (Step::Over, cx.now() + COOLDOWN);
    }

    /// Waits for the store's answer, unless it has not taken the request.
    fn await_store(&mut self, cx: &Context, step: Option<Step>) {
        match step {
            Some(step) => (self.step, self.due) = (step, Time::NEVER),
            None => self.cool_down(cx),
        }
    }

    /// Asks whether an owner lives, through others too, since the direct way may have failed.
    fn suspect(&self, cx: &mut Context, owner: Id) {
        let mut others = cx.overlay.leaf_set().to_vec();
        others.extend(cx.overlay.hosts());
        others.retain(|&peer| peer != owner);
        let relays: Vec<_> = others.sample(cx.overlay.random(), RELAYS).copied().collect();
        let (entity, observer) = (self.entity.0, Some(cx.me().into()));
        let suspicion = Body::Suspicion(Suspicion { entity, observer, owner: Some(owner.into()) });
        for peer in relays.into_iter().chain([owner]) {
            cx.alert(peer, (self.number, suspicion.clone()));
        }
        // Whoever can read the record can reach its root, which has a link to a living owner.
        let (group, _) = record::address(&cx.overlay.config().world, self.entity);
        cx.route(group, (self.number, suspicion));
    }

    /// Takes the next step. Returns whether the claim goes on.
    fn advance(&mut self, Local { cx, view, .. }: &mut Local) -> bool {
        let (entity, owner, client) = (self.entity, self.owner, Client::Claims);
        let orphan = view.known(entity).filter(|known| known.is_orphan());
        let orphan = orphan.filter(|known| self.goal == Goal::Adopt(known.coarse.generation));
        if orphan.is_none() && matches!(self.goal, Goal::Adopt(_)) {
            return false;
        }
        match std::mem::replace(&mut self.step, Step::Over) {
            Step::Waiting => {
                let owned = orphan.is_none_or(|known| known.coarse.kind == Kind::Persistent);
                if owned {
                    self.suspect(cx, owner);
                }
                let suspected = owned.then_some(cx.now());
                let ticket = record::read(cx, client, entity);
                self.await_store(cx, ticket.map(|ticket| Step::Reading { ticket, suspected }));
            }
            Step::Suspecting { version, provisional, mut snapshot } => {
                *snapshot = match orphan {
                    Some(known) => {
                        // The game would erase a state that it cannot read.
                        let rules = view.protocols.of_game(&snapshot.protocol);
                        let Some(rules) =
                            rules.filter(|it| it.schema.reads(&snapshot.replicated.state))
                        else {
                            self.cool_down(cx);
                            return true;
                        };
                        adopted(cx, *snapshot, (known, rules), provisional)
                    }
                    None => record::dormant(*snapshot),
                };
                let (peer, restates) = (cx.me(), orphan.is_none());
                tracing::debug!(%peer, ?entity, %owner, restates, provisional, "claiming");
                let options = WriteOptions { client, provisional, restates, receiver: None };
                let ticket = record::write(cx, &snapshot, version, options);
                self.await_store(cx, ticket.map(|ticket| Step::Writing { ticket, snapshot }));
            }
            _ => return false,
        }
        true
    }

    /// Suspects whoever else may own the entity by its record. Returns until when they may answer,
    /// or `None` if the record shows that the claim is out of date.
    fn on_read(
        &self,
        cx: &mut Context,
        suspected: Option<Time>,
        version: u64,
        record: &Record,
    ) -> Option<Time> {
        let Record { snapshot, writer, receiver } = record;
        // An owner may die between saving a new generation and showing it.
        let unseen = matches!(self.goal, Goal::Adopt(known) if snapshot.generation > known);
        match self.goal {
            Goal::DormantAsRoot(known) if known != version => return None,
            Goal::DormantAsGiver(sent) if snapshot.generation > sent => return None,
            _ if snapshot.kind == Kind::Dormant => return Some(cx.now()),
            _ if unseen && *writer != Some(self.owner) => return None,
            _ => {}
        }
        // This peer may have been cut off, and its suspicion lost or out of date.
        let suspected = suspected.filter(|&it| cx.now() < it + TIMEOUT && !unseen);
        let mut suspects = Vec::from_iter(receiver.filter(|&it| it != self.owner));
        suspects.extend(suspected.is_none().then_some(self.owner));
        // What this peer has seen may be a branch's, while the record's owner has played on.
        let other = writer.filter(|&it| it != self.owner && it != cx.me());
        if let (Goal::Adopt(known), Some(other)) = (self.goal, other) {
            cx.route_to(other, (known, Body::Contested(self.entity.0)));
            suspects.push(other);
        }
        suspects.iter().for_each(|&suspect| self.suspect(cx, suspect));
        let since = suspected.filter(|_| suspects.is_empty()).unwrap_or(cx.now());
        let timeout = if matches!(self.goal, Goal::Adopt(_)) { TIMEOUT } else { ROOT_TIMEOUT };
        Some((since + timeout).max(cx.now() + TIMEOUT / 2))
    }
}

/// An entity as an observer adopts it from its record: in a new tenure and generation.
fn adopted(
    cx: &mut Context,
    mut snapshot: Snapshot,
    (known, rules): (&Known, &Rules),
    provisional: bool,
) -> Snapshot {
    // The observer may have heard from the owner later than the record has.
    let later = |it: &&Detailed| snapshot.kind == Kind::Persistent && snapshot.time < it.heard;
    if let Some((detail, last)) =
        known.detail.as_deref().filter(later).zip(known.replicated(cx.clock()))
    {
        let seen = &detail.identity;
        snapshot.replicated.track = last.track;
        (snapshot.layer, snapshot.attachment) = (seen.layer, seen.attachment);
        // A state that has been seen may lack parts, or hold a request that will be asked again.
        if !seen.asked && snapshot.answers.is_none() && rules.parts().is_empty() {
            snapshot.replicated.state = last.state;
            (snapshot.size, snapshot.attributes) = (seen.size, seen.attributes);
        }
    }
    // By the clock, and unlike that of any other branch.
    let unique = cx.overlay.random().random_range(0..1 << 20);
    let chain = GrantChain::of_tenure((cx.clock().as_micros() / 1000) << 20 | unique);
    let last = snapshot.generation.max(known.coarse.generation);
    let generation = record::next_generation(cx, last, provisional);
    Snapshot { chain, generation, kind: Kind::Persistent, ..snapshot }
}

impl Claims {
    /// Starts to adopt an orphan, if this peer is near it and could own it.
    pub(super) fn consider(&mut self, local: &mut Local, entity: Entity) {
        let Some(known) = local.view.known(entity).filter(|it| it.is_orphan()) else { return };
        let (coarse, goal) = (&known.coarse, Goal::Adopt(known.coarse.generation));
        let readable = |rules: Rules| known.state().is_none_or(|state| rules.schema.reads(state));
        let has_begun = |it: &Claim| it.goal == goal || matches!(it.step, Step::Writing { .. });
        if self.open.get(&entity).map_or(self.open.len() >= MAX_CLAIMS, has_begun)
            || !rules_for(local, entity, &coarse.name, &coarse.protocol).is_ok_and(readable)
        {
            return;
        }
        let distances = local.view.distances(local.cx, known, 1.0);
        if let Some(nearest) = distances.map(|(_, share)| share).min_by(f64::total_cmp) {
            self.begin(local.cx, entity, coarse.owner, goal, STAGGER.mul_f64(nearest));
        }
    }

    /// Makes an entity dormant, unless its owner answers or its record has gone past the goal's.
    pub(super) fn make_dormant(&mut self, cx: &mut Context, entity: Entity, owner: Id, goal: Goal) {
        if self.open.len() < MAX_CLAIMS && !self.open.contains_key(&entity) {
            self.begin(cx, entity, owner, goal, Duration::ZERO);
        }
    }

    pub(super) fn on_alive(&mut self, cx: &Context, entity: Entity, number: u64) {
        let claim = self.open.get_mut(&entity).filter(|claim| claim.number == number);
        if let Some(claim) = claim.filter(|claim| !matches!(claim.step, Step::Writing { .. })) {
            claim.cool_down(cx);
            self.alarm.set(claim.due);
        }
    }

    pub(super) fn on_record(&mut self, local: &mut Local, saves: &mut Saves, done: Done) {
        let Some(entity) = record::entity_of(&done.object) else { return };
        let Some(claim) = self.open.get_mut(&entity) else { return };
        let step = match claim.step {
            Step::Reading { ticket, .. } | Step::Writing { ticket, .. }
                if ticket == done.ticket =>
            {
                std::mem::replace(&mut claim.step, Step::Over)
            }
            _ => return,
        };
        claim.cool_down(local.cx);
        match (step, done.result) {
            // Without a record the entity is despawned, or this peer is cut off from its copies.
            (
                Step::Reading { suspected, .. },
                Ok(Outcome::Read { value, version, provisional, .. }),
            ) => {
                if let Some(Ok(record)) = value.map(Record::decode)
                    && record.snapshot.entity == entity
                    && let Some(due) = claim.on_read(local.cx, suspected, version, &record)
                {
                    let snapshot = record.snapshot.into();
                    claim.step = Step::Suspecting { version, provisional, snapshot };
                    claim.due = due;
                }
            }
            // Without room after all, this peer answers no suspicion, and the entity falls dormant.
            (Step::Writing { snapshot, .. }, Ok(Outcome::Written { version, .. })) => {
                local.cx.route_to(claim.owner, (0, Body::Contested(entity.0)));
                if snapshot.kind == Kind::Persistent
                    && let Ok(rules) = rules_for(local, entity, &snapshot.name, &snapshot.protocol)
                    && local.adopt(*snapshot, rules, None)
                {
                    saves.hold_written(local.cx, entity, version);
                }
                claim.due = local.cx.now();
            }
            // Another has been quicker, perhaps only to make it dormant.
            (Step::Writing { .. }, Err(Error::Stale { .. })) => claim.due = local.cx.now(),
            _ => {}
        }
        self.alarm.set(claim.due);
    }

    pub(super) fn on_deadline(&mut self, local: &mut Local) {
        let now = local.cx.now();
        if self.alarm.ring(now) {
            self.open.retain(|_, claim| now < claim.due || claim.advance(local));
            self.open.values().for_each(|claim| self.alarm.set(claim.due));
        }
    }

    fn begin(&mut self, cx: &mut Context, entity: Entity, owner: Id, goal: Goal, wait: Duration) {
        let (number, due) = (cx.random(), cx.now() + wait);
        self.open.insert(entity, Claim { entity, goal, owner, number, step: Step::Waiting, due });
        self.alarm.set(due);
    }
}
