//! Sets off the actions of the `events` scenario, and judges who heard them by the true positions.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use glam::DVec3;
use palmier::{Event, Formula, Occurrence, Ticket, Time, Topic, World};
use rand::RngExt;

use super::{participant::Participant, plan::Plan, roster::Roster};
use crate::{
    game::{Action, ActionEvent, Area, Meter, STEP, STEPS, Scenario, Sending, Square, USER_SIGHT},
    measure::{Count, GRACE, Steps, Tally},
    random::Stream,
};

/// The steps from one action to the next.
const STEPS_APART: u64 = 10;
/// An action is judged after this long, which bounds the memory of a long run.
const OPEN_FOR: Duration = Duration::from_secs(60);

/// The library's counts of deliveries, messages and bytes.
type Traffic = [u64; 3];

struct OpenAction {
    action: Action,
    /// The index of the peer that has set it off.
    user: usize,
    began: Time,
    next: u8,
    /// Its launch, until that is confirmed or has failed.
    ticket: Option<Ticket>,
    steps: Steps,
}

pub(super) struct Actions {
    square: Square,
    seed: u64,
    parts: usize,
    topic: Topic<ActionEvent>,
    formula: Formula<Action>,
    /// When the next step is due, its number in the play, and the play's end.
    due: Time,
    step_number: u64,
    end: Time,
    /// In the order of their numbers.
    open: VecDeque<OpenAction>,
    /// What each peer had counted before the play.
    before: BTreeMap<usize, Traffic>,
}

impl Actions {
    /// Starts with the measured play, if the scenario has actions.
    pub(super) fn start(plan: &Plan, roster: &Roster, now: Time) -> Option<Self> {
        let Scenario::Events(square) = plan.scenario else { return None };
        Some(Self {
            square,
            seed: plan.seed,
            parts: plan.peers,
            topic: ActionEvent::topic(),
            formula: Action::formula(),
            due: now,
            step_number: 0,
            end: now + plan.length(),
            open: VecDeque::new(),
            before: roster.iter().map(|peer| (peer.index(), traffic(peer.world()))).collect(),
        })
    }

    pub(super) fn due(&self) -> Time {
        if self.due < self.end { self.due } else { Time::NEVER }
    }

    /// Takes the step that is due of every action under way.
    pub(super) fn step(&mut self, roster: &Roster, meter: &mut Meter) {
        while let Some(old) = self.open.pop_front_if(|it| it.began + OPEN_FOR <= self.due) {
            old.steps.add_to(&mut meter.tally);
        }
        if self.step_number.is_multiple_of(STEPS_APART) {
            self.begin_action(roster, meter);
        }
        // On real peers this may be late. So is a single event then, but a continuous one is not.
        let (now, singly) = (meter.now, self.square.send == Sending::Single);
        meter.now = if singly { now } else { self.due };
        let place = |peer: &Participant| Some((peer.index(), peer.body(0, meter)?.position));
        let users: Vec<_> = roster.joined().filter_map(place).collect();
        meter.now = now;

        for open in self.open.iter_mut().filter(|it| it.next < STEPS) {
            let (step, user) = (open.next, roster.get(open.user));
            open.next += 1;
            for (number, spot) in (0..).zip(open.action.spots(step)) {
                if singly {
                    let Some(peer) = user else { break };
                    let data = ActionEvent(open.action.number, step, number);
                    let raise = peer.world().raise(&self.topic, &data).area(spot.shape());
                    if raise.send().is_err() {
                        meter.tally.add(Count::EventsRefused, 1);
                        continue;
                    }
                }
                let reach = USER_SIGHT + spot.radius;
                let near = |(_, at): &&(usize, DVec3)| at.distance(spot.centre) <= reach;
                for &(index, _) in users.iter().filter(near) {
                    open.steps.touch(index, step, if singly { number } else { 0 });
                }
            }
        }
        (self.due, self.step_number) = (self.due + STEP, self.step_number + 1);
    }

    pub(super) fn observe(&mut self, index: usize, event: &Event, tally: &mut Tally) {
        match event {
            Event::Heard { occurrence: event, .. } => self.hear(index, event, tally),
            Event::Done { ticket, result, .. } => {
                self.answer(index, *ticket, result.is_ok(), tally)
            }
            _ => {}
        }
    }

    fn hear(&mut self, index: usize, event: &Occurrence, tally: &mut Tally) {
        if let Some(ActionEvent(action, step, number)) = self.topic.read(event)
            && let Ok(place) = self.open.binary_search_by_key(&action, |it| it.action.number)
            && !self.open[place].steps.hear(index, step, number)
        {
            tally.add(Count::StepsRepeated, 1);
        }
    }

    /// Takes the end of any request. The steps of a launch that has failed are still owed.
    fn answer(&mut self, index: usize, ticket: Ticket, ok: bool, tally: &mut Tally) {
        let awaits = |it: &&mut OpenAction| (it.user, it.ticket) == (index, Some(ticket));
        if let Some(open) = self.open.iter_mut().find(awaits) {
            open.ticket = None;
            if !ok {
                tally.add(Count::EventsRefused, 1);
            }
        }
    }

    /// Takes the counts of a peer that is about to crash, and excuses it from later steps.
    pub(super) fn retire(&mut self, peer: &Participant, meter: &mut Meter) {
        let index = peer.index();
        self.count_traffic(peer, &mut meter.tally);
        // Nobody was promised an action whose launch was never confirmed.
        self.open.retain(|it| it.user != index || it.ticket.is_none());
        for OpenAction { began, steps, .. } in &mut self.open {
            let lived = (meter.now - *began).checked_sub(GRACE);
            let owed = lived.map_or(0, |span| span.as_micros() / STEP.as_micros() + 1);
            steps.excuse(index, u8::try_from(owed).unwrap_or(u8::MAX));
        }
    }

    /// Judges all open actions. A run that a signal cut short has not waited for its last steps.
    pub(super) fn finish(mut self, roster: &Roster, meter: &mut Meter, complete: bool) {
        for peer in roster.iter() {
            if complete {
                self.count_traffic(peer, &mut meter.tally);
            } else {
                self.retire(peer, meter);
            }
        }
        for count in [Count::Steps, Count::StepsMissed, Count::StepsRepeated] {
            meter.tally.add(count, 0);
        }
        self.open.iter().for_each(|open| open.steps.add_to(&mut meter.tally));
    }

    fn begin_action(&mut self, roster: &Roster, meter: &mut Meter) {
        // Each action has a stream of its own, so that drawing again changes no later one.
        let number = self.step_number / STEPS_APART;
        let mut random = Stream::Actions.of(self.seed, number as usize);
        let action = Action::draw(number, self.square.action, &mut random);
        let joined: BTreeMap<_, _> = roster.joined().map(|peer| (peer.part(), peer)).collect();
        let draws = std::iter::repeat_with(|| random.random_range(0..self.parts));
        let drawn = draws.take_while(|_| !joined.is_empty()).find_map(|part| joined.get(&part));
        let Some(peer) = drawn else { return };

        let mut ticket = None;
        if self.square.send == Sending::Continuous {
            let world = peer.world();
            let start = world.clock() - (meter.now - self.due);
            let launch = world.launch(&self.formula, &action).starting(start).steps(STEPS.into());
            let launch =
                if self.square.area == Area::Maximum { launch.maximum_area() } else { launch };
            ticket = launch.every(STEP).ok().map(|(_, ticket)| ticket);
            if ticket.is_none() {
                meter.tally.add(Count::EventsRefused, 1);
            }
        }
        let (user, began, steps) = (peer.index(), self.due, Steps::default());
        self.open.push_back(OpenAction { action, user, began, next: 0, ticket, steps });
    }

    fn count_traffic(&mut self, peer: &Participant, tally: &mut Tally) {
        let counts = [Count::EventDeliveries, Count::EventMessages, Count::EventBytes];
        let before = self.before.remove(&peer.index()).unwrap_or_default();
        for ((count, now), before) in counts.into_iter().zip(traffic(peer.world())).zip(before) {
            tally.add(count, now.saturating_sub(before));
        }
    }
}

fn traffic(world: &World) -> Traffic {
    let counters = world.counters();
    [counters.event_deliveries, counters.event_messages, counters.event_bytes]
}
