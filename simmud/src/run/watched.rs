//! A run as the live view shows it, and as a person meddles with it.

use std::{collections::BTreeMap, time::Duration};

use glam::DVec3;
use palmier::{Event, Id, Time, World};

use super::{Run, Testbed, seat::Seat};
use crate::{
    game::{Map, Scenario, Stamp},
    web::{Figure, Monitor, Repair, Scene, Subject},
};

/// The most positions that are remembered for the view, over all players.
const MAX_HEARD: usize = 1 << 16;
/// One is shown for this long, or for three ticks.
const HEARD_FOR: Duration = Duration::from_millis(600);
/// No player acts while the monitor is attended to, which on a busy machine takes long. So the monitor
/// then rests for this many times as long.
const REST: u32 = 4;
const MAX_REST: Duration = Duration::from_secs(2);

/// What a run keeps only while it has a monitor.
#[derive(Default)]
pub(super) struct Watched {
    next_turn: Time,
    /// The last position that each player had from each other, and when it goes stale.
    heard: BTreeMap<(usize, Id), (DVec3, Time)>,
    /// When a person last killed a peer.
    repair: Option<(Time, Repair)>,
}

impl<S: Testbed> Run<'_, S> {
    /// Serves the live view and the metrics.
    pub(super) fn attend(&mut self) {
        let is_due = |_: &mut Monitor| self.watched.next_turn <= self.testbed.now();
        let Some(mut monitor) = self.monitor.take_if(is_due) else { return };
        let now = self.testbed.now();
        self.meter.now = now;
        self.watched.heard.retain(|_, (_, stale)| now < *stale);
        if let Some((since, repair @ Repair { done: false, .. })) = &mut self.watched.repair {
            repair.seconds = (now - *since).as_secs_f64();
            repair.done = self.cast.is_whole(self.plan.leaf_set, now);
        }
        monitor.attend(self);
        self.monitor = Some(monitor);
        let done = self.testbed.now();
        self.watched.next_turn = done + (REST * (done - now)).min(MAX_REST);
    }

    /// Shows the live view an event that a player is about to get.
    pub(super) fn overhear(&mut self, index: usize, event: &Event) {
        let Some(monitor) = self.monitor.as_mut().filter(|monitor| monitor.has_view()) else {
            return;
        };
        let Some(seat) = self.cast.get(index) else { return };
        let (now, heard, mut age) = (self.testbed.now(), &mut self.watched.heard, None);
        if let Event::Message { group, from, data, .. } = event
            && let Some((stamp, body)) = Stamp::split(data)
        {
            age = (stamp.clock == self.meter.clock).then(|| now - Time::from_micros(stamp.sent));
            if let Scenario::SimMud(rules) = self.plan.scenario
                && let Some(position) = rules.locate(group, body)
                && heard.len() < MAX_HEARD
            {
                heard.insert((index, *from), (position, now + HEARD_FOR.max(3 * rules.tick)));
            }
        }
        monitor.observe(seat.player.world(), event, age);
    }

    fn find(&self, peer: Id) -> Result<usize, &'static str> {
        let index = self.cast.ring.get(&peer).filter(|_| self.is_playing());
        index.copied().ok_or("That peer is not playing here.")
    }

    /// This process's own where they truly are, and others where they were last heard to be.
    fn figures(&self, map: &Map) -> Vec<Figure> {
        let mut figures = Vec::new();
        for Seat { id, script, .. } in self.cast.iter() {
            figures.extend((0..).map_while(|slot| {
                let position = map.project(script.body(slot, &self.meter)?.position);
                Some(Figure { peer: *id, slot, position })
            }));
        }
        let heard = self.watched.heard.iter().map(|(&(_, peer), &(at, _))| (peer, map.project(at)));
        let is_foreign =
            |(peer, _): &(Id, _)| self.testbed.is_shared() && !self.cast.ring.contains_key(peer);
        let foreign: BTreeMap<_, _> = heard.filter(is_foreign).collect();
        figures.extend(foreign.into_iter().map(|(peer, position)| Figure {
            peer,
            slot: 0,
            position,
        }));
        figures
    }

    /// What has reached a player of the others.
    fn seen_by(&self, index: usize, seat: &Seat) -> Vec<DVec3> {
        if let Some(filter) = seat.script.filter() {
            let shown = filter.visible(0, seat.player.world(), self.meter.now);
            return shown.iter().map(|shown| shown.position).collect();
        }
        let own = (index, Id::from(u128::MIN))..=(index, Id::from(u128::MAX));
        self.watched.heard.range(own).map(|(_, &(position, _))| position).collect()
    }
}

impl<S: Testbed> Subject for Run<'_, S> {
    fn worlds(&self) -> Vec<&World> {
        self.cast.iter().map(|seat| seat.player.world()).collect()
    }

    fn scene(&self, focus: &World, group: Option<&str>) -> Scene {
        let (now, whole_world, map) =
            (self.meter.now, !self.testbed.is_shared(), self.plan.scenario.map());
        let own = self.cast.ring.get(&focus.id()).and_then(|&it| Some((it, self.cast.get(it)?)));
        let group = group.or_else(|| own?.1.player.groups().next());
        let seats = self.cast.iter();
        let seen = own.map(|(index, seat)| self.seen_by(index, seat)).unwrap_or_default();
        Scene {
            phase: self.phase_in_words(),
            can_steer: matches!(self.plan.scenario, Scenario::SimMud(_)),
            can_kill: whole_world,
            figures: map.as_ref().map(|map| self.figures(map)).unwrap_or_default(),
            seen: seen.into_iter().filter_map(|at| Some(map.as_ref()?.project(at))).collect(),
            map,
            groups: seats.flat_map(|seat| seat.player.groups()).map(String::from).collect(),
            group: group.map(String::from),
            whole: group.filter(|_| whole_world).map(|group| self.cast.has_tree(group, now)),
            repair: self.watched.repair.as_ref().map(|(_, repair)| repair.clone()),
        }
    }

    fn steer(&mut self, peer: Id, heading: [f32; 2]) -> Result<(), &'static str> {
        let (index, now) = (self.find(peer)?, self.meter.now);
        let steered =
            self.cast.seats[index].as_mut().is_some_and(|it| it.script.steer(heading, now));
        steered.then_some(()).ok_or("Only the players of the simmud scenario can be steered.")
    }

    fn kill(&mut self, peer: Id) -> Result<(), &'static str> {
        if self.testbed.is_shared() {
            return Err("Only the peers of a swarm can be killed.");
        }
        let index = self.find(peer)?;
        if self.cast.ring.len() == 1 || !self.crash_one(index) {
            return Err("The scenario cannot do without that peer.");
        }
        let repair = Repair { victim: peer.to_string(), seconds: 0.0, done: false };
        self.watched.repair = Some((self.testbed.now(), repair));
        Ok(())
    }
}
