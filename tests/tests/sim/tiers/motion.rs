//! Tier three: prediction, and what streams carry.

use palmier::{Prediction, Rate, sim::Faults};
use serde::{Deserialize, Serialize};

use super::*;

/// An observer at the origin, and an entity of another peer's that it sees.
pub(super) fn pair(protocol: &Protocol<u32>, at: [f64; 2]) -> (Town, Owned, Owned) {
    let mut town = town(2);
    let eye = (0, town.worlds[0].spawn(protocol, "eye", &0).sees(300.0).at([0.0, 0.0]).unwrap());
    let ada = (1, town.worlds[1].spawn(protocol, "ada", &0).speed(10.0).at(at).unwrap());
    town.until_seen(eye, ada);
    (town, eye, ada)
}

#[test]
fn a_better_prediction_sends_fewer_updates_and_none_jumps() {
    let circle = |t: f64| [20.0 * (t / 2.0).cos(), 20.0 * (t / 2.0).sin()];
    let updates = [Prediction::Hold, Prediction::Linear, Prediction::Fitted].map(|prediction| {
        let protocol =
            people().in_the_present().prediction(prediction).rates([Rate::new(0.5, FRAME)]);
        let (mut town, eye, ada) = pair(&protocol, circle(0.0));
        let (mut last, mut worst) = (circle(0.0), 0.0f64);
        town.walk(ada, 30, circle, |town, truth| {
            let seen = town.sees(eye, ada).unwrap();
            // It flies half a metre a frame, and may have to catch up.
            assert!(distance(&seen, last) < 1.25, "{prediction:?} jumps");
            (last, worst) =
                ([seen.position[0], seen.position[1]], worst.max(distance(&seen, truth)));
        });
        assert!(
            worst < if prediction == Prediction::Hold { 4.5 } else { 2.0 },
            "{prediction:?}: {worst} m"
        );
        town.story(eye, ada).matches('M').count()
    });
    assert!(updates[0] > 3 * updates[1] && 2 * updates[1] > 3 * updates[2], "{updates:?}");
}

#[test]
fn a_straight_walk_costs_next_to_nothing() {
    let (mut town, eye, ada) = pair(&people(), [0.0, 0.0]);
    town.walk(ada, 30, |t| [5.0 * t, 0.0], |_, _| {});
    assert!(town.story(eye, ada).len() <= 5, "{}", town.story(eye, ada));
    let [x, y, _] = town.sees(eye, ada).unwrap().position;
    assert!((149.0..150.0).contains(&x) && y == 0.0, "{x}, {y}");
}

#[test]
fn a_teleport_does_not_glide() {
    let (mut town, eye, ada) = pair(&people(), [0.0, 0.0]);
    town.worlds[1].teleport(ada.1, [40.0, 0.0]).unwrap();
    town.until("it is there", 2, |town| {
        let x = town.sees(eye, ada).unwrap().position[0];
        assert!(x == 0.0 || x == 40.0);
        x == 40.0
    });
}

#[test]
fn orientation_and_values_are_predicted_too() {
    let (mut town, eye, ada) = pair(&people().in_the_present(), [0.0, 0.0]);
    let turn = |t: f64| [0.0, 0.0, (t / 2.0).sin(), (t / 2.0).cos()];
    for frame in 0..400 {
        let t = f64::from(frame) / 20.0;
        // Engines give either of the two quaternions of an orientation.
        let sign = if frame % 3 == 0 { -1.0 } else { 1.0 };
        town.worlds[1].turn_to(ada.1, turn(t).map(|part| sign * part)).unwrap();
        town.worlds[1].set_values(ada.1, &[100.0 - t, 3.0]).unwrap();
        if let Some(seen) = town.sees(eye, ada).filter(|_| t > 1.0) {
            let cosine: f64 =
                seen.orientation.unwrap().iter().zip(turn(t)).map(|(a, b)| a * b).sum();
            assert!(2.0 * cosine.abs().min(1.0).acos() < 0.1, "at {t} s");
            assert!((seen.values[0] - (100.0 - t)).abs() < 0.02 && seen.values[1] == 3.0);
        }
        town.pass(FRAME);
    }
    assert!(town.story(eye, ada).len() < 40, "{}", town.story(eye, ada));
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Crate {
    label: String,
    grip: Option<u32>,
    strain: f32,
    cargo: Vec<u16>,
}

#[test]
fn all_observers_end_with_the_exact_resting_state() {
    let mut town = town(40);
    let crates = Protocol::new("crate").rates([Rate::new(0.01, FRAME / 2)]);
    let state = |step: u32| Crate {
        label: "x".repeat(300),
        grip: (!step.is_multiple_of(7)).then_some(step * step),
        strain: step as f32 / 3.0,
        cargo: (0..step as u16 % 5).collect(),
    };
    let path = |step: u32| [(f64::from(step) / 3.0).sin() * 2.0, f64::from(step) / 8.0];
    let held = (0, town.worlds[0].spawn(&crates, "crate", &state(0)).at(path(0)).unwrap());
    let watch = |peer: usize| {
        town.worlds[peer].add_protocol(&crates).unwrap();
        (peer, town.worlds[peer].watch(palmier::Interest::sphere(50.0), [0.0, 0.0]).unwrap())
    };
    let eyes: Vec<_> = (1..40).map(watch).collect();
    eyes.iter().for_each(|&eye| town.until_seen(eye, held));

    town.sim.set_faults(Faults { loss: 0.1, duplication: 0.1, reordering: 2 * FRAME });
    let before = town.worlds[0].counters().bytes_out;
    for step in 1..=100 {
        town.worlds[0].move_to(held.1, path(step)).unwrap();
        town.worlds[0].set_state(held.1, &state(step)).unwrap();
        town.pass(FRAME);
        for seen in eyes.iter().filter_map(|&eye| town.sees(eye, held)) {
            let shown = crates.state(&seen).unwrap();
            assert_eq!(shown, state((shown.strain * 3.0).round() as u32), "a state that never was");
        }
    }
    let each = (town.worlds[0].counters().bytes_out - before) / 100 / 39;
    assert!(each < 300, "{each} bytes an update are no differences");
    let [x, y] = path(100).map(|at| (at * 1000.0).round() / 1000.0);
    town.until("all rest exactly", 6, |town| {
        let exact =
            |seen: Seen| seen.position == [x, y, 0.0] && crates.state(&seen) == Some(state(100));
        eyes.iter().all(|&eye| town.sees(eye, held).is_some_and(exact))
    });
}

#[test]
fn a_day_of_standing_still_and_then_a_move() {
    let (mut town, eye, ada) = pair(&people(), [1.0, 0.0]);
    town.pass(86_400 * SECOND);
    town.worlds[1].move_to(ada.1, [2.0, 0.0]).unwrap();
    town.until("it has moved", 2, |town| town.sees(eye, ada).unwrap().position[0] == 2.0);
    assert_eq!(town.story(eye, ada), "EM");
}

#[test]
fn the_last_of_two_changes_in_one_instant_is_not_lost() {
    let protocol = people().rates([Rate::new(0.1, Duration::ZERO)]);
    let (mut town, eye, ada) = pair(&protocol, [0.0, 0.0]);
    town.pass(SECOND);
    town.sim.cut(town.peers[1], town.peers[0]);
    (1..=2).for_each(|state| town.worlds[1].set_state(ada.1, &state).unwrap());
    town.pass(FRAME);
    town.sim.heal();
    town.until("the state is the last", 10, |town| {
        town.sees(eye, ada).is_some_and(|seen| protocol.state(&seen) == Some(2))
    });
}
