//! A run as the live view and the metrics show it, and what a person does to it there.

use std::{collections::BTreeMap, time::Duration};

use glam::DVec3;
use palmier::{Event, Id, Time, World};

use super::{
    participant::Participant, plan::Plan, recovery::RecoveryTimer, roster::Roster,
    schedule::Schedule,
};
use crate::{
    game::{Map, Meter, Scenario, Stamp},
    web::{Figure, Monitor, Repair, Scene, Subject},
};

/// The most positions that are remembered for the view, over all players.
const MAX_HEARD: usize = 1 << 16;
/// One is shown for this long, or for three ticks.
const HEARD_FOR: Duration = Duration::from_millis(600);
/// No player acts while requests are answered, which on a busy machine takes long. So the monitor
/// then rests for this many times as long.
const REST: u32 = 4;
const MAX_REST: Duration = Duration::from_secs(2);

const NOT_PLAYING: &str = "That peer is not playing here.";

/// The last position that each player had from each other, and when it goes stale.
type Heard = BTreeMap<(usize, Id), (DVec3, Time)>;

/// What the run lends to the view for one turn.
pub(super) struct Turn<'a> {
    /// The phase, in words.
    pub(super) phase: String,
    pub(super) playing: bool,
    pub(super) roster: &'a mut Roster,
    pub(super) schedule: &'a Schedule<'a>,
    pub(super) meter: &'a Meter,
}

pub(super) struct LiveView<'a> {
    plan: &'a Plan,
    monitor: Monitor,
    due: Time,
    heard: Heard,
    /// The peer that a person has killed last.
    killed: Option<(Id, RecoveryTimer)>,
}

impl<'a> LiveView<'a> {
    pub(super) fn new(plan: &'a Plan, monitor: Monitor, now: Time) -> Self {
        Self { plan, monitor, due: now, heard: Heard::new(), killed: None }
    }

    /// Takes an event that a player is about to get.
    pub(super) fn observe(&mut self, peer: &Participant, event: &Event, meter: &Meter) {
        if !self.monitor.has_view() {
            return;
        }
        let mut age = None;
        if let Event::Message { group, from, data, .. } = event
            && let Some((stamp, body)) = Stamp::split(data)
        {
            age = (stamp.clock == meter.clock).then(|| meter.now - Time::from_micros(stamp.sent));
            if let Scenario::SimMud(rules) = self.plan.scenario
                && let Some(position) = rules.locate(group, body)
                && self.heard.len() < MAX_HEARD
            {
                let stale = meter.now + HEARD_FOR.max(3 * rules.tick);
                self.heard.insert((peer.index(), *from), (position, stale));
            }
        }
        self.monitor.observe(peer.world(), event, age);
    }

    /// Answers the requests that wait, unless it rests. Returns a peer that the run must crash.
    pub(super) fn serve(&mut self, turn: Turn, clock: impl Fn() -> Time) -> Option<usize> {
        let now = turn.meter.now;
        if now < self.due {
            return None;
        }
        self.heard.retain(|_, (_, stale)| now < *stale);
        let repair = self.killed.as_mut().map(|(victim, timer)| {
            timer.check(now, || turn.roster.is_whole(self.plan.leaf_set, now));
            let (seconds, done) = (timer.elapsed(now).as_secs_f64(), timer.took().is_some());
            Repair { victim: victim.to_string(), seconds, done }
        });
        let mut view = View { plan: self.plan, turn, heard: &self.heard, repair, victim: None };
        self.monitor.serve(&mut view);
        let done = clock();
        self.due = done + (REST * (done - now)).min(MAX_REST);
        let (id, index) = view.victim?;
        self.killed = Some((id, RecoveryTimer::start(done)));
        Some(index)
    }
}

/// The run as the monitor sees it in one turn.
struct View<'a, 'b> {
    plan: &'a Plan,
    turn: Turn<'b>,
    heard: &'a Heard,
    repair: Option<Repair>,
    victim: Option<(Id, usize)>,
}

impl View<'_, '_> {
    fn find(&self, peer: Id) -> Result<usize, &'static str> {
        let found = self.turn.roster.find(peer).filter(|_| self.turn.playing);
        found.map(Participant::index).ok_or(NOT_PLAYING)
    }

    /// This process's own where they truly are, and others where they were last heard to be.
    fn figures(&self, map: &Map) -> Vec<Figure> {
        let Turn { roster, meter, .. } = &self.turn;
        let figure = |peer, slot, at| Figure { peer, slot, position: map.project(at) };
        let own = roster.iter().flat_map(|peer| {
            peer.bodies(meter).map(|(slot, body)| figure(peer.id(), slot, body.position))
        });
        let heard = self.heard.iter().map(|(&(_, peer), &(at, _))| (peer, at));
        let is_foreign = |&(peer, _): &(Id, _)| self.plan.shared && roster.find(peer).is_none();
        let foreign: BTreeMap<_, _> = heard.filter(is_foreign).collect();
        own.chain(foreign.into_iter().map(|(peer, at)| figure(peer, 0, at))).collect()
    }

    /// What has reached a player of the others.
    fn seen_by(&self, peer: &Participant) -> Vec<DVec3> {
        if let Some(shown) = peer.visible(0, self.turn.meter.now) {
            return shown.iter().map(|shown| shown.position).collect();
        }
        if let Some(player) = self.turn.meter.truth.player(peer.player().author()) {
            return peer.world().visible(player).iter().map(|seen| seen.position.into()).collect();
        }
        let own = (peer.index(), Id::from(u128::MIN))..=(peer.index(), Id::from(u128::MAX));
        self.heard.range(own).map(|(_, &(position, _))| position).collect()
    }
}

impl Subject for View<'_, '_> {
    fn worlds(&self) -> Vec<&World> {
        self.turn.roster.iter().map(Participant::world).collect()
    }

    fn scene(&self, focus: &World, group: Option<&str>) -> Scene {
        let Turn { phase, roster, meter, .. } = &self.turn;
        let (whole_world, map) = (!self.plan.shared, self.plan.scenario.map());
        let own = roster.find(focus.id());
        let group = group.or_else(|| own?.player().groups().next());
        let seen = own.map(|peer| self.seen_by(peer)).unwrap_or_default();
        Scene {
            phase: phase.clone(),
            can_steer: matches!(self.plan.scenario, Scenario::SimMud(_)),
            can_kill: whole_world,
            figures: map.as_ref().map(|map| self.figures(map)).unwrap_or_default(),
            seen: seen.into_iter().filter_map(|at| Some(map.as_ref()?.project(at))).collect(),
            map,
            groups: roster.iter().flat_map(|it| it.player().groups()).map(String::from).collect(),
            group: group.map(String::from),
            whole: group.filter(|_| whole_world).map(|group| roster.has_tree(group, meter.now)),
            repair: self.repair.clone(),
        }
    }

    fn steer(&mut self, peer: Id, heading: [f32; 2]) -> Result<(), &'static str> {
        let index = self.find(peer)?;
        let peer = self.turn.roster.get_mut(index).ok_or(NOT_PLAYING)?;
        let steered = peer.steer(heading, self.turn.meter.now);
        steered.then_some(()).ok_or("Only the players of the simmud scenario can be steered.")
    }

    fn kill(&mut self, peer: Id) -> Result<(), &'static str> {
        if self.plan.shared {
            return Err("Only the peers of a swarm can be killed.");
        }
        let index = self.find(peer)?;
        if self.turn.roster.joined_count() == 1 || !self.turn.schedule.may_kill(index) {
            return Err("The scenario cannot do without that peer.");
        }
        self.victim = Some((peer, index));
        Ok(())
    }
}
