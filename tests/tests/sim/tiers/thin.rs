//! Owners whose uplink cannot carry all that is wanted of them.

use palmier::{Interest, Settings};

use super::*;

fn limited(size: usize) -> Town {
    let mut settings = Settings::default();
    settings.set("upload", "1mbit").unwrap();
    Town::with(settings, size, 1)
}

/// A way round a seat on a grid at 5 m/s, which no prediction follows for long.
fn round(index: usize, spacing: f64, frame: u32) -> [f64; 2] {
    let (sin, cos) = (f64::from(frame) / 12.0 + index as f64).sin_cos();
    [(index % 10) as f64 * spacing + 3.0 * sin, (index / 10) as f64 * spacing + 3.0 * cos]
}

fn step(town: &mut Town, all: &[Owned], spacing: f64, frame: u32) {
    for (index, &(peer, entity)) in all.iter().enumerate() {
        town.worlds[peer].move_to(entity, round(index, spacing, frame)).unwrap();
    }
    town.pass(FRAME);
}

#[test]
fn the_monsters_of_a_thin_owner_move_less_smoothly_and_stay_its_own() {
    let mut town = limited(8);
    let eyes = Vec::from_iter((1..8).map(|it| town.person(it, "eye", [it as f64, 20.0], 100.0)));
    let spawn = |index: usize| {
        let (people, name) = (people(), index.to_string());
        (0, town.worlds[0].spawn(&people, &name, &0).persistent().at(round(index, 2.0, 0)).unwrap())
    };
    let monsters = Vec::from_iter((0..200).map(spawn));
    for frame in 0..30 * 20 {
        step(&mut town, &monsters, 2.0, frame);
        if frame >= 6 * 20 && frame % 20 == 0 {
            assert!(eyes.iter().all(|&eye| town.view(eye).len() == 206), "frame {frame}");
        }
    }
    let upset = |event: &Event| matches!(event, Event::Adopted { .. } | Event::Left { .. });
    assert_eq!((0..8).map(|peer| town.count(peer, upset)).sum::<usize>(), 0);
}

#[test]
fn of_the_nearest_in_a_thin_town_none_is_missing() {
    let mut town = limited(100);
    let players = Vec::from_iter((0..100).map(|it| town.person(it, "me", round(it, 6.0, 0), 0.0)));
    for &(peer, player) in &players {
        town.worlds[peer].set_interest(player, Some(Interest::sphere(100.0).nearest(30))).unwrap();
    }
    for frame in 0..9 * 20 {
        step(&mut town, &players, 6.0, frame);
        if frame < 6 * 20 || frame % 10 != 0 {
            continue;
        }
        for (index, &player) in players.iter().enumerate() {
            let (view, [x, y]) = (town.view(player), round(index, 6.0, frame));
            for (other, &(_, entity)) in players.iter().enumerate().filter(|it| it.0 != index) {
                let [ox, oy] = round(other, 6.0, frame);
                let seen = view.iter().any(|seen| seen.entity == entity);
                assert!(seen || (x - ox).hypot(y - oy) > 10.0, "{index} lacks {other} at {frame}");
            }
        }
    }
}
