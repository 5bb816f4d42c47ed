//! Calls `visible` for the town's players as their games would, and has the result measured.

use std::{collections::BTreeMap, time::Duration};

use glam::DVec3;
use palmier::{Entity, Event, Protocol, Seen, Time};
use rand::RngExt;

use super::{participant::next_period, plan::Plan, roster::Roster};
use crate::{
    game::{FRAME, Meter, Scenario, Town},
    measure::{Author, Body, Count, InterestOracle, Metric, Picture, State, View},
    random::Stream,
};

/// About the most pairs of a player and a walker in one frame, and in one sample of interest.
const FRAME_PAIRS: usize = 20_000;
const INTEREST_PAIRS: usize = 100_000;
/// About the fewest players in either.
const LEAST_PLAYERS: usize = 8;
/// How long the frames of one shift of players are measured, and how long they draw before that.
const TURN: Duration = Duration::from_secs(1);
const LEAD: Duration = Duration::from_millis(200);

struct Visible<'a>(Vec<Seen>, &'a Protocol<State>);

impl Picture for Visible<'_> {
    fn positions(&self) -> impl Iterator<Item = (Entity, DVec3)> {
        self.0.iter().map(|seen| (seen.entity, seen.position.into()))
    }

    fn state(&self, entity: Entity) -> Option<State> {
        self.1.state(self.0.iter().find(|seen| seen.entity == entity)?)
    }
}

/// Deals the players into shifts, by the seed alone, so that a crowd can be measured in part.
struct Shifts {
    seed: u64,
    count: u64,
}

impl Shifts {
    fn new(plan: &Plan, town: Town, most_pairs: usize) -> Self {
        let pairs = plan.peers.saturating_mul(plan.peers + town.monsters as usize);
        let count = pairs.div_ceil(most_pairs).min(plan.peers / LEAST_PLAYERS).max(1);
        Self { seed: plan.seed, count: count as u64 }
    }

    fn has(&self, turn: u64, player: Author) -> bool {
        let shift = Stream::Shifts.of(self.seed, player as usize).random_range(0..self.count);
        shift == turn % self.count
    }
}

pub(super) struct Views {
    town: Town,
    walkers: Protocol<State>,
    /// When the play is to begin, from which turns count.
    began: Time,
    due: Time,
    shifts: Shifts,
    /// Of the players that drew the last frame.
    views: BTreeMap<Author, View>,
    /// The oracle needs seconds of history, so its first shift is never relieved.
    panel: Shifts,
    oracle: InterestOracle<Entity>,
}

impl Views {
    /// The warmup begins. `None` in another scenario.
    pub(super) fn start(plan: &Plan, now: Time) -> Option<Self> {
        let Scenario::Town(town) = plan.scenario else { return None };
        Some(Self {
            town,
            walkers: Town::walkers(),
            began: now + plan.warmup,
            due: now,
            shifts: Shifts::new(plan, town, FRAME_PAIRS),
            views: BTreeMap::new(),
            panel: Shifts::new(plan, town, INTEREST_PAIRS),
            oracle: InterestOracle::default(),
        })
    }

    pub(super) fn due(&self) -> Time {
        self.due
    }

    /// Takes an event that the player with `index` is about to get.
    pub(super) fn observe(index: usize, event: &Event, roster: &Roster, meter: &mut Meter) {
        match event {
            Event::Entered { seen, .. } => {
                meter.shots.enter(seen.entity, index as Author, meter.now);
            }
            Event::Adopted { seen, from: None, .. } => {
                let owner = meter.truth.get(seen.entity).and_then(|track| track.owner);
                let connected = |owner| roster.is_far(owner) == roster.is_far(index);
                let wrong = owner.is_some_and(|it| it as usize != index && connected(it as usize));
                meter.tally.add(Count::WronglyAdopted, wrong.into());
            }
            _ => {}
        }
    }

    /// Draws the frame that is due. After the play, only those draw who still await a state.
    pub(super) fn draw(&mut self, roster: &Roster, meter: &mut Meter, now: &dyn Fn() -> Time) {
        let Meter { truth, tally, shots, measuring, began, .. } = meter;
        let over = !*measuring && *began != Time::NEVER;
        let turn = |time: Time| ((time - self.began).as_micros() / TURN.as_micros()) as u64;
        let mut before = std::mem::take(&mut self.views);
        for (author, player) in truth.players() {
            let mut view = before.remove(&author).unwrap_or_default();
            let on_duty = |time| !over && self.began <= time && self.shifts.has(turn(time), author);
            let draws = view.is_waiting() || on_duty(self.due) || on_duty(self.due + LEAD);
            let Some(peer) = roster.get(author as usize).filter(|_| draws) else { continue };
            let (picture, now) = (Visible(peer.world().visible(player), &self.walkers), now());
            if *measuring && on_duty(self.due) {
                view.measure(player, &picture, truth, now, tally);
            }
            view.end_frame(&picture, truth, now, tally);
            self.views.insert(author, view);
        }
        tally.add(Count::WronglyAdopted, 0);
        shots.settle(now(), tally);
        self.due = next_period(self.due, FRAME, now());
    }

    /// Takes a sample of interest. Returns the pairs of peers of which one shows the other's entity.
    pub(super) fn sample_interest(
        &mut self,
        roster: &Roster,
        meter: &mut Meter,
        now: &dyn Fn() -> Time,
    ) -> Vec<(usize, usize)> {
        let Meter { truth, tally, measuring, .. } = meter;
        let body = |position| Body { species: 0, position };
        let bodies = truth.tracks().map(|(entity, track)| (entity, body(track.motion.at(now()))));
        let mut pairs = Vec::new();
        let counts = self.oracle.sample(&Vec::from_iter(bodies), self.town.sight(), |entity| {
            let author = truth.get(entity)?.owner.filter(|&it| truth.player(it) == Some(entity))?;
            let peer = roster.get(author as usize).filter(|_| self.panel.has(0, author))?;
            let (shown, now) = (peer.world().visible(entity), now());
            for seen in shown.iter().filter(|_| *measuring) {
                if let Some(track) = truth.get(seen.entity) {
                    let error = track.motion.at(now).distance(seen.position.into());
                    tally.record_metres(Metric::Error, error);
                    let other = track.owner.filter(|&owner| owner != author);
                    pairs
                        .extend(other.map(|it| (author.min(it) as usize, author.max(it) as usize)));
                }
            }
            Some(shown.iter().map(|seen| seen.entity).collect())
        });
        if *measuring {
            counts.into_iter().for_each(|(count, amount)| tally.add(count, amount));
        }
        pairs
    }
}
