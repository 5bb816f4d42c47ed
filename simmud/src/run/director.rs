//! Sets off the actions of the `events` scenario, and judges who heard them by the true positions.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use glam::DVec3;
use palmier::{Event, Formula, Occurrence, Ticket, Time, Topic, World};
use rand::RngExt;

use super::{Plan, cast::Cast};
use crate::{
    game::{Action, ActionEvent, Area, Meter, STEP, STEPS, Scenario, Sending, Square, USER_SIGHT},
    measure::{Count, GRACE, Steps, Tally},
    random::Stream,
};

/// The steps from one action to the next.
const STEPS_APART: u64 = 10;
/// The books of an action are closed after this long, which bounds the memory of a long run.
const OPEN_FOR: Duration = Duration::from_secs(60);

/// The library's counts of deliveries, messages and bytes.
type Traffic = [u64; 3];

struct Performance {
    action: Action,
    /// The index of its user.
    actor: usize,
    began: Time,
    next: u8,
    /// Its launch, until that is confirmed or has failed.
    ticket: Option<Ticket>,
    books: Steps,
}

pub(super) struct Director {
    square: Square,
    seed: u64,
    parts: usize,
    topic: Topic<ActionEvent>,
    formula: Formula<Action>,
    /// When the next step is due, its number in the play, and the play's end.
    due: Time,
    beat: u64,
    end: Time,
    /// In the order of their numbers.
    open: VecDeque<Performance>,
    /// What each peer had counted before the play.
    before: BTreeMap<usize, Traffic>,
}

impl Director {
    /// Starts with the measured play, if the scenario has actions.
    pub(super) fn start(plan: &Plan, cast: &Cast, now: Time) -> Option<Self> {
        let Scenario::Events(square) = plan.scenario else { return None };
        let counted = |index| Some((index, traffic(cast.get(index)?.player.world())));
        Some(Self {
            square,
            seed: plan.seed,
            parts: plan.peers,
            topic: ActionEvent::topic(),
            formula: Action::formula(),
            due: now,
            beat: 0,
            end: now + plan.length(),
            open: VecDeque::new(),
            before: (0..cast.seats.len()).filter_map(counted).collect(),
        })
    }

    pub(super) fn due(&self) -> Time {
        if self.due < self.end { self.due } else { Time::NEVER }
    }

    /// Takes the step that is due of every action under way.
    pub(super) fn step(&mut self, cast: &Cast, meter: &mut Meter) {
        while let Some(old) = self.open.pop_front_if(|it| it.began + OPEN_FOR <= self.due) {
            old.books.add_to(&mut meter.tally);
        }
        if self.beat.is_multiple_of(STEPS_APART) {
            self.begin_action(cast, meter);
        }
        // On real peers this may be late. So is a single event then, but a continuous one is not.
        let (now, singly) = (meter.now, self.square.send == Sending::Single);
        meter.now = if singly { now } else { self.due };
        let user = |index| Some((index, cast.get(index)?.script.body(0, meter)?.position));
        let users: Vec<_> = cast.ring.values().copied().filter_map(user).collect();
        meter.now = now;

        for performance in self.open.iter_mut().filter(|it| it.next < STEPS) {
            let (step, actor) = (performance.next, cast.get(performance.actor));
            performance.next += 1;
            for (number, spot) in (0..).zip(performance.action.spots(step)) {
                if singly {
                    let Some(seat) = actor else { break };
                    let data = ActionEvent(performance.action.number, step, number);
                    let raise = seat.player.world().raise(&self.topic, &data).area(spot.shape());
                    if raise.send().is_err() {
                        meter.tally.add(Count::EventsRefused, 1);
                        continue;
                    }
                }
                let reach = USER_SIGHT + spot.radius;
                let near = |(_, at): &&(usize, DVec3)| at.distance(spot.centre) <= reach;
                for &(index, _) in users.iter().filter(near) {
                    performance.books.touch(index, step, if singly { number } else { 0 });
                }
            }
        }
        (self.due, self.beat) = (self.due + STEP, self.beat + 1);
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
            && !self.open[place].books.hear(index, step, number)
        {
            tally.add(Count::StepsRepeated, 1);
        }
    }

    /// Takes the end of any request. The steps of a launch that has failed are still owed.
    fn answer(&mut self, index: usize, ticket: Ticket, ok: bool, tally: &mut Tally) {
        let awaits = |it: &&mut Performance| (it.actor, it.ticket) == (index, Some(ticket));
        if let Some(performance) = self.open.iter_mut().find(awaits) {
            performance.ticket = None;
            if !ok {
                tally.add(Count::EventsRefused, 1);
            }
        }
    }

    /// Closes the books of a peer that is about to crash.
    pub(super) fn lose(&mut self, index: usize, world: &World, meter: &mut Meter) {
        self.count_traffic(index, world, &mut meter.tally);
        // Nobody was promised an action whose launch was never confirmed.
        self.open.retain(|it| it.actor != index || it.ticket.is_none());
        for Performance { began, books, .. } in &mut self.open {
            let lived = (meter.now - *began).checked_sub(GRACE);
            let owed = lived.map_or(0, |span| span.as_micros() / STEP.as_micros() + 1);
            books.excuse(index, u8::try_from(owed).unwrap_or(u8::MAX));
        }
    }

    /// Closes all books. A run that a signal cut short has not waited for its last steps.
    pub(super) fn finish(mut self, cast: &Cast, meter: &mut Meter, complete: bool) {
        for (index, seat) in cast.seats.iter().enumerate() {
            match seat {
                Some(seat) if complete => {
                    self.count_traffic(index, seat.player.world(), &mut meter.tally);
                }
                Some(seat) => self.lose(index, seat.player.world(), meter),
                None => {}
            }
        }
        for count in [Count::Steps, Count::StepsMissed, Count::StepsRepeated] {
            meter.tally.add(count, 0);
        }
        self.open.iter().for_each(|performance| performance.books.add_to(&mut meter.tally));
    }

    fn begin_action(&mut self, cast: &Cast, meter: &mut Meter) {
        // Each action has a stream of its own, so that drawing again changes no later one.
        let number = self.beat / STEPS_APART;
        let mut random = Stream::Actions.of(self.seed, number as usize);
        let action = Action::draw(number, self.square.action, &mut random);
        let seated = |&index: &usize| cast.get(index).map(|seat| (seat.part, (index, seat)));
        let joined: BTreeMap<_, _> = cast.ring.values().filter_map(seated).collect();
        let draws = std::iter::repeat_with(|| random.random_range(0..self.parts));
        let drawn = draws.take_while(|_| !joined.is_empty()).find_map(|part| joined.get(&part));
        let Some(&(actor, seat)) = drawn else { return };

        let mut ticket = None;
        if self.square.send == Sending::Continuous {
            let world = seat.player.world();
            let start = world.clock() - (meter.now - self.due);
            let launch = world.launch(&self.formula, &action).starting(start).steps(STEPS.into());
            let launch =
                if self.square.area == Area::Maximum { launch.maximum_area() } else { launch };
            ticket = launch.every(STEP).ok().map(|(_, ticket)| ticket);
            if ticket.is_none() {
                meter.tally.add(Count::EventsRefused, 1);
            }
        }
        let (began, books) = (self.due, Steps::default());
        self.open.push_back(Performance { action, actor, began, next: 0, ticket, books });
    }

    fn count_traffic(&mut self, index: usize, world: &World, tally: &mut Tally) {
        let counts = [Count::EventDeliveries, Count::EventMessages, Count::EventBytes];
        let before = self.before.remove(&index).unwrap_or_default();
        for ((count, now), before) in counts.into_iter().zip(traffic(world)).zip(before) {
            tally.add(count, now.saturating_sub(before));
        }
    }
}

fn traffic(world: &World) -> Traffic {
    let counters = world.counters();
    [counters.event_deliveries, counters.event_messages, counters.event_bytes]
}
