//! Continuous events that stop when told, and not before.

use std::time::Duration;

use palmier::{Event, Formula, Outcome, Shape, Topic};

use super::{homes, secs};
use crate::{objects::for_seeds, town::Town};

fn listening(size: usize, seed: u64) -> (Town, Formula<()>) {
    let (mut town, blasts) = (homes(size, seed), Topic::<u64>::new("blast"));
    let rocket =
        Formula::new("rocket", &blasts, |(): &(), step| (vec![Shape::point([0, 0])], step));
    for peer in 0..size {
        let me = town.hero(peer, [0.0, 0.0]);
        town.worlds[peer].listen(me, &blasts).start().unwrap();
        town.worlds[peer].add_formula(&rocket).unwrap();
    }
    town.pass(secs(3));
    (town, rocket)
}

fn last_step(town: &Town, peer: usize) -> Option<u64> {
    town.events[peer].iter().rev().find_map(|event| match event {
        Event::Heard { occurrence, .. } => Some(occurrence.step?.1),
        _ => None,
    })
}

#[test]
fn an_ended_rocket_stops_as_soon_as_word_comes() {
    for_seeds(3, |seed| {
        let (mut town, rocket) = listening(8, seed);
        let (course, _) =
            town.worlds[2].launch(&rocket, &()).every(Duration::from_millis(10)).unwrap();
        town.pass(secs(3));
        let (last, ticket) =
            (last_step(&town, 2).unwrap(), town.worlds[2].end_course(course, None).unwrap());
        let Ok(Outcome::Amended { step, .. }) = town.finish(2, ticket) else { panic!() };
        town.pass(secs(3));
        assert!((last + 1..=last + 2).contains(&step) && last_step(&town, 2) < Some(step));
        let overrun =
            (0..8).map(|peer| last_step(&town, peer).unwrap().saturating_sub(last)).max().unwrap();
        println!("it flies on for at most {} ms", 10 * overrun);
        assert!(overrun <= 30, "{overrun} steps");
    });
}

#[test]
fn one_without_an_end_outlasts_a_day() {
    let (mut town, rocket) = listening(3, 1);
    // The shared clock begins with the world, so the day must pass.
    let (course, _) = town.worlds[2].launch(&rocket, &()).every(secs(3600)).unwrap();
    town.pass(secs(25 * 3600 + 10));
    assert_eq!(last_step(&town, 2), Some(25));
    let ticket = town.worlds[2].end_course(course, None).unwrap();
    assert!(matches!(town.finish(2, ticket), Ok(Outcome::Amended { step: 26, .. })));
}
