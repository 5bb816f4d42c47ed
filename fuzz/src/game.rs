//! A game that reads all that it is given.

use std::{collections::BTreeMap, hint::black_box, time::Duration};

use palmier::{Event, Formula, Prediction, Protocol, Question, Shape, Topic, Trade, World, decode};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) life: u32,
    pub(crate) luck: Option<f64>,
    pub(crate) bag: Vec<Item>,
    pub(crate) notes: BTreeMap<String, i128>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Item {
    Key,
    Coins(u64),
    Pair(bool, char),
    Box { label: String, items: Vec<Item> },
}

impl State {
    pub(crate) fn new(life: u32) -> Self {
        let items = vec![Item::Key, Item::Pair(true, 'x')];
        let bag = vec![Item::Coins(life.into()), Item::Box { label: "old".into(), items }];
        Self { life, luck: Some(0.5), bag, notes: [("debt".into(), -7)].into() }
    }
}

pub(crate) fn walkers() -> Protocol<State> {
    Protocol::new("walker").part("luck", |glimpse, _| glimpse.distance < 5.0)
}

pub(crate) fn birds() -> Protocol<State> {
    Protocol::new("bird").prediction(Prediction::Fitted).in_the_present()
}

pub(crate) fn hits() -> Topic<State> {
    Topic::new("hit")
}

pub(crate) fn knock() -> Question<State, u32> {
    Question::new("knock")
}

pub(crate) fn rain() -> Formula<f64> {
    Formula::new("rain", &hits(), |&wind: &f64, step| {
        (vec![Shape::sphere([wind * step as f64, 0.0], 50.0)], State::new(9))
    })
}

pub(crate) fn react(world: &World, event: &Event) {
    match event {
        Event::Entered { seen, .. } | Event::Changed { seen, .. } => {
            black_box(walkers().state(seen));
            black_box(world.drawn_at(seen.entity, world.clock() - Duration::from_millis(300)));
        }
        Event::Heard { occurrence, .. } => _ = black_box(hits().read(occurrence)),
        Event::Asked { request, .. } => {
            _ = world.answer(&knock(), request, &knock().read(request).map_or(0, |it| it.life));
        }
        Event::Requested { entity, request, .. } => _ = world.hand_over(*entity, request.from),
        // It keeps the fields that it does not know, for which it reads the old state.
        Event::Adopted { seen, .. } => _ = world.set_state(seen.entity, &State::new(1)),
        _ => {}
    }
}

pub(crate) fn read(world: &World, bytes: &[u8]) {
    if let Ok(trade) = Trade::from_bytes(bytes) {
        _ = world.trade(&trade);
    }
    if let Ok(state) = decode::<State>(bytes) {
        _ = world.raise(&hits(), &state).everywhere().send();
    }
    // The second write is grafted onto the first.
    _ = world.put("data", "state", bytes.to_vec(), None);
    _ = world.transaction("data").set("state", &State::new(1), None).commit();
}
