//! Events, through the game's API.

mod areas;
mod constraints;
mod continuous;
mod hostile;
mod losses;
mod model;
mod survival;
mod zones;

use std::{sync::Arc, time::Duration};

use palmier::{
    Course, Entity, Event, EventCellStatus, Formula, Interest, Launch, Listener, Occurrence,
    Outcome, Profile, Settings, Shape, Topic,
};
use serde::{Deserialize, Serialize};

use crate::town::Town;

const SECOND: Duration = Duration::from_secs(1);
const STEP: Duration = Duration::from_millis(100);
/// Two districts meet here, on the x axis.
const BORDER: f64 = 1024.0 / 3.0;

/// An observer with a listener, and the peer that has them.
#[derive(Clone, Copy)]
struct Subscriber {
    peer: usize,
    entity: Entity,
    listener: Listener,
}

fn bells() -> Topic<u32> {
    Topic::new("bell")
}

/// A cloud that drifts along the x axis, and rings a bell with its `tone` at each step.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Cloud {
    from: f64,
    stride: f64,
    radius: f64,
    tone: u32,
}

impl Cloud {
    const STILL: Self = Self { from: 0.0, stride: 0.0, radius: 20.0, tone: 0 };

    fn x(self, step: u64) -> f64 {
        self.from + self.stride * step as f64
    }

    /// The steps below `count` that meet a sphere on the axis.
    fn touching(self, count: u64, x: f64, radius: f64) -> Vec<u64> {
        (0..count).filter(|&step| (self.x(step) - x).abs() <= self.radius + radius).collect()
    }
}

fn rain() -> Formula<Cloud> {
    Formula::new("rain", &bells(), |cloud: &Cloud, step| {
        (vec![Shape::sphere([cloud.x(step), 0.0], cloud.radius)], cloud.tone)
    })
}

fn town(size: usize, seed: u64) -> Town {
    with_rain(Town::new(Profile::Fast, size, seed))
}

/// One whose cells split as soon as more than four peers listen in them.
fn crowded_town(size: usize, seed: u64) -> Town {
    let mut settings = Settings::default();
    settings.set("cell-listeners", "4").unwrap();
    with_rain(Town::with(settings, size, seed))
}

fn with_rain(town: Town) -> Town {
    town.worlds.iter().for_each(|world| world.add_formula(&rain()).unwrap());
    town
}

impl Town {
    fn observer(&self, peer: usize, at: [f64; 2], radius: f64) -> Entity {
        self.worlds[peer].watch(Interest::sphere(radius), at).unwrap()
    }

    fn subscriber(&self, peer: usize, at: [f64; 2], radius: f64) -> Subscriber {
        let entity = self.observer(peer, at, radius);
        Subscriber {
            peer,
            entity,
            listener: self.worlds[peer].listen(entity, &bells()).start().unwrap(),
        }
    }

    fn heard(&self, peer: usize, by: Listener) -> impl Iterator<Item = &Arc<Occurrence>> {
        self.events[peer].iter().filter_map(move |event| match event {
            Event::Heard { listener, occurrence: event, .. } if *listener == by => Some(event),
            _ => None,
        })
    }

    /// The numbers of the bells that it has heard, the lowest first.
    fn bells(&self, subscriber: Subscriber) -> Vec<u32> {
        let mut all: Vec<_> = self
            .heard(subscriber.peer, subscriber.listener)
            .map(|it| bells().read(it).unwrap())
            .collect();
        all.sort_unstable();
        all
    }

    /// The steps that it has heard, in that order.
    fn steps(&self, subscriber: Subscriber) -> Vec<u64> {
        self.heard(subscriber.peer, subscriber.listener)
            .map(|event| event.step.unwrap().1)
            .collect()
    }

    #[track_caller]
    fn launch(&mut self, peer: usize, cloud: Cloud, shape: impl Fn(Launch) -> Launch) -> Course {
        let (course, ticket) =
            shape(self.worlds[peer].launch(&rain(), &cloud)).every(STEP).unwrap();
        assert_eq!(self.finish(peer, ticket), Ok(Outcome::Launched));
        course
    }

    fn event_cells(&self) -> Vec<(usize, EventCellStatus)> {
        let of =
            |&peer: &usize| self.worlds[peer].event_cells().into_iter().map(move |it| (peer, it));
        self.living.iter().flat_map(of).collect()
    }

    fn managers(&self, course: Course) -> Vec<(usize, EventCellStatus)> {
        self.event_cells().into_iter().filter(|(_, cell)| cell.manages.contains(&course)).collect()
    }

    fn event_messages(&self) -> u64 {
        self.worlds.iter().map(|world| world.counters().event_messages).sum()
    }

    fn copies(&self, peer: usize) -> u64 {
        self.worlds[peer].counters().event_deliveries
    }
}
