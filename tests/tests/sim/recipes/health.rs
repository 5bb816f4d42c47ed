use palmier::{Entity, Error, Event, Protocol, World};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Fighter {
    health: u32,
    /// Only those within 20 m are sent this.
    animation: Option<String>,
}

fn fighters() -> Protocol<Fighter> {
    Protocol::new("fighter").part("animation", |glimpse, _| glimpse.distance < 20.0)
}

fn stagger(world: &World, me: Entity, health: u32) -> Result<(), Error> {
    world.set_state(me, &Fighter { health, animation: Some("stagger".into()) })
}

/// The fighter whose health bar and animation an event has news of.
fn news(event: &Event) -> Option<(Entity, Fighter)> {
    let (Event::Entered { seen, .. } | Event::Changed { seen, .. }) = event else { return None };
    Some((seen.entity, fighters().state(seen)?))
}

#[test]
fn all_see_the_health_and_those_who_are_near_the_animation() {
    let (mut town, mut last) = (super::town(3), [None, None, None]);
    let players = [0, 1, 2].map(|peer| {
        let spawn = town.worlds[peer].spawn(&fighters(), "me", &Fighter::default());
        spawn.sees(100.0).at([15.0 * peer as f64, 0.0]).unwrap()
    });
    town.frames(60, |_, _, _| {});
    stagger(&town.worlds[0], players[0], 90).unwrap();
    town.frames(10, |peer, _, events| {
        last[peer] = events.iter().rev().find_map(news).or(last[peer].take())
    });
    let seen = |animation: Option<&str>| {
        Some((players[0], Fighter { health: 90, animation: animation.map(Into::into) }))
    };
    assert_eq!(last, [None, seen(Some("stagger")), seen(None)]);
}
