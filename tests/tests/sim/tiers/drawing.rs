//! What a game draws: the past, without overshooting, and with no state left out.

use palmier::{
    Prediction, Settings,
    sim::{Delays, Faults, Simulation},
};

use super::*;

/// An observer at the origin and another peer's entity, 80 ms of ping apart.
fn pair(protocol: &Protocol<u32>) -> (Town, Owned, Owned) {
    let mut town = Town::with(Settings::default(), 0, 1);
    town.sim = Simulation::new(1, Delays::fixed(Duration::from_millis(40)));
    town.grow(2);
    let eye = (0, town.worlds[0].spawn(protocol, "eye", &0).sees(300.0).at([0.0, 0.0]).unwrap());
    let ada = (1, town.worlds[1].spawn(protocol, "ada", &0).at([0.0, 0.0]).unwrap());
    town.until_seen(eye, ada);
    (town, eye, ada)
}

/// Plays for some seconds at a frame rate. Returns what is drawn, looking five times in each frame.
fn film(
    (town, eye, ada): &mut (Town, Owned, Owned),
    (seconds, rate): (u32, u32),
    mut frame: impl FnMut(&palmier::World, Entity, f64),
) -> Vec<Seen> {
    let mut drawn = Vec::new();
    for count in 0..seconds * rate {
        frame(&town.worlds[ada.0], ada.1, f64::from(count) / f64::from(rate));
        for _ in 0..5 {
            town.pass(SECOND / rate / 5);
            drawn.push(town.sees(*eye, *ada).unwrap());
        }
    }
    drawn
}

fn yaw(angle: f64) -> [f64; 4] {
    [0.0, 0.0, (angle / 2.0).sin(), (angle / 2.0).cos()]
}

fn facing(seen: &Seen) -> f64 {
    seen.orientation.map_or(0.0, |[_, _, z, w]| 2.0 * (z * w.signum()).atan2(w.abs()))
}

#[test]
fn a_wall_a_landing_and_a_dash_are_not_overshot() {
    // Each goes along x and ends at 8 m, a little earlier or later in a frame.
    let motions = [
        ("wall", (|t| 5.0 * t) as fn(f64) -> f64, 0.15),
        ("landing", |t| 9.81 / 2.0 * t * t, 0.15),
        ("dash", |t| 40.0 * t, 0.3),
    ];
    let mut overshot = Vec::new();
    for (name, motion, allowed) in motions {
        for (rate, prediction) in [10, 20, 30, 60, 144].into_iter().flat_map(|rate| {
            [Prediction::Linear, Prediction::Fitted].map(|prediction| (rate, prediction))
        }) {
            for start in [0.5, 0.507, 0.519] {
                let mut scene = pair(&people().prediction(prediction));
                let drawn = film(&mut scene, (4, rate), |world, ada, t| {
                    world.move_to(ada, [motion((t - start).max(0.0)).min(8.0), 0.0]).unwrap();
                    // Or the end would be noticed only as the end of all motion.
                    world.turn_to(ada, yaw(if start == 0.5 { 0.0 } else { t })).unwrap();
                });
                let beyond = drawn.iter().map(|it| it.position[0] - 8.0).fold(f64::MIN, f64::max);
                let case = format!("{name} at {rate} Hz, {prediction:?}: {beyond:.3} m beyond");
                overshot.extend((beyond > allowed).then_some(case));
                // Only an entity that is wholly at rest is exact.
                let off = distance(drawn.last().unwrap(), [8.0, 0.0]);
                assert!(
                    off <= if start == 0.5 { 0.0 } else { 0.02 },
                    "{name}: it ends {off} m off"
                );
            }
        }
    }
    assert!(overshot.is_empty(), "{overshot:#?}");
}

#[test]
fn facing_never_swings_the_wrong_way() {
    for prediction in [Prediction::Hold, Prediction::Linear, Prediction::Fitted] {
        for protocol in [people(), people().in_the_present()] {
            // Every second it glances a quarter turn to the other side, in 100 ms.
            let drawn =
                film(&mut pair(&protocol.prediction(prediction)), (8, 30), |world, ada, t| {
                    let share = (t.fract() / 0.1).min(1.0);
                    let share = if t % 2.0 < 1.0 { share } else { 1.0 - share };
                    world.turn_to(ada, yaw(share * 1.5)).unwrap();
                });
            let angles = || drawn.iter().map(facing);
            assert!(angles().all(|angle| (-0.05..1.55).contains(&angle)), "{prediction:?}");
            assert!(angles().any(|angle| angle > 1.45));
        }
    }
}

#[test]
fn a_teleport_snaps_facing_and_values_too() {
    let drawn = film(&mut pair(&people()), (3, 30), |world, ada, t| {
        if t == 1.0 {
            world.teleport(ada, [50.0, 0.0]).unwrap();
        }
        world.turn_to(ada, yaw(if t < 1.0 { 0.0 } else { 2.0 })).unwrap();
        world.set_values(ada, &[if t < 1.0 { 1.0 } else { 9.0 }]).unwrap();
    });
    let mut looks: Vec<_> = drawn
        .iter()
        .filter(|seen| !seen.values.is_empty())
        .map(|seen| (seen.position[0], (facing(seen) * 1e3).round(), seen.values[0]))
        .collect();
    looks.dedup();
    assert_eq!(looks, [(0.0, 0.0, 1.0), (50.0, 2000.0, 9.0)]);
}

#[test]
fn a_state_that_is_held_for_one_frame_is_drawn() {
    for loss in [0.0, 0.05] {
        let (mut town, eye, ada) = pair(&people());
        town.sim.set_faults(Faults { loss, ..Faults::default() });
        let mut drawn = vec![0];
        for frame in 0..600 {
            // A flash of one frame, every half second.
            let state = if frame % 30 == 7 && frame < 540 { frame } else { 0 };
            town.worlds[1].move_to(ada.1, [(f64::from(frame) / 9.0).sin(), 0.0]).unwrap();
            town.worlds[1].set_state(ada.1, &state).unwrap();
            town.pass(SECOND / 60);
            drawn.push(people().state(&town.sees(eye, ada).unwrap()).unwrap());
        }
        drawn.dedup();
        let flashes = (0..18).flat_map(|flash| [30 * flash + 7, 0]);
        assert_eq!(drawn, Vec::from_iter([0].into_iter().chain(flashes)));
        assert_eq!(town.story(eye, ada).matches('C').count(), 36);
    }
}

#[test]
fn an_entity_halts_soon_after_its_updates_fail() {
    let (mut town, eye, ada) = pair(&people());
    town.walk(ada, 4, |t| [5.0 * t, 0.0], |_, _| {});
    town.crash(1);
    let furthest = std::cell::Cell::new(0.0f64);
    town.until("it leaves", 10, |town| {
        town.sees(eye, ada).inspect(|it| furthest.set(furthest.get().max(it.position[0]))).is_none()
    });
    assert!(furthest.get() < 25.0, "{furthest:?}");
}

#[test]
fn a_game_can_ask_where_it_drew_an_entity() {
    let (mut town, eye, ada) = pair(&people());
    town.sim.set_faults(Faults { loss: 0.1, reordering: FRAME, ..Faults::default() });
    let mut frames = Vec::new();
    town.walk(
        ada,
        6,
        |t| [3.0 * (2.0 * t).sin(), (t * 1.7).fract().min(0.5)],
        |town, _| {
            let world = &town.worlds[0];
            frames.push((world.clock(), town.sees(eye, ada).unwrap().position));
            for (age, &(time, position)) in frames.iter().rev().enumerate().take(25) {
                let drawn = world.drawn_at(ada.1, time).map(|seen| seen.position);
                assert_eq!(drawn, (age <= 20).then_some(position), "{age} frames ago");
            }
        },
    );
}
