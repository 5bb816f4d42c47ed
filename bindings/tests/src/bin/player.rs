//! The Rust player of `together`: `player ADDRESS`. Each binding has a program that does the same.

use std::collections::{BTreeMap, BTreeSet};

use futures::executor::block_on_stream;
use palmier::{Error, Event, Outcome, Protocol};
use palmier_bindings_tests::{Result, join};
use serde::{Deserialize, Serialize};

const LANGUAGE: &str = "rust";

#[derive(Serialize, Deserialize)]
struct Player {
    language: String,
    health: u32,
}

fn main() -> Result {
    let (world, players) = (join("together")?, Protocol::<Player>::new("player"));
    let state = Player { language: LANGUAGE.into(), health: 100 };
    let me = world.spawn(&players, LANGUAGE, &state).sees(100.0).at([0.0, 0.0])?;
    world.subscribe("table")?;
    let (mut known, mut claims) = (BTreeSet::from([me]), BTreeMap::new());
    for event in block_on_stream(&world) {
        match event {
            Event::Entered { seen, .. } | Event::Changed { seen, .. } => {
                if let Some(state) = players.state(&seen).filter(|_| known.insert(seen.entity)) {
                    println!("sees {} {} {}", seen.name, state.language, state.health);
                }
            }
            Event::Message { data, .. } if data == "end" => return Ok(()),
            Event::Message { data, .. } => {
                let object = String::from_utf8(data.into())?;
                claims.insert(world.put("loot", &object, LANGUAGE, Some(0))?, object);
            }
            Event::Done { result: Ok(Outcome::Subscribed), .. } => println!("ready"),
            Event::Done { ticket, result, .. } => match (claims.remove(&ticket), result) {
                (Some(object), Ok(_)) => println!("won {object}"),
                (Some(object), Err(Error::Stale { .. })) => println!("lost {object}"),
                (_, result) => drop(result?),
            },
            Event::Refused { reason, .. } => return Err(reason.into()),
            _ => {}
        }
    }
    Err("the peer has stopped".into())
}
