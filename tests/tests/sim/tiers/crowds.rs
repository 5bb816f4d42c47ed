//! More owners than a peer takes in detail.

use super::*;

#[test]
fn in_a_crowd_the_nearest_and_the_target_have_detail_and_all_are_seen() {
    let mut town = town(140);
    let row = |peer: usize| {
        (peer, town.worlds[peer].spawn(&people(), "one", &7).at([peer as f64, 0.0]).unwrap())
    };
    let all = Vec::from_iter((1..140).map(row));
    town.pass(3 * SECOND);
    let eye = town.person(0, "eye", [0.0, 0.0], 200.0);
    let detailed = |town: &Town, one| town.sees(eye, one).is_some_and(|seen| !seen.is_coarse());
    town.until("all are seen, the nearest in detail and the furthest not", 10, |town| {
        town.view(eye).len() == all.len()
            && all[..32].iter().all(|&one| detailed(town, one))
            && !all[64..].iter().any(|&one| detailed(town, one))
    });

    let target = all[138];
    town.worlds[0].set_priority(target.1, 100.0).unwrap();
    town.until("the target has detail", 2, |town| detailed(town, target));
    let circle = |t: f64| [138.0 + t.cos(), t.sin()];
    town.walk(target, 5, circle, |town, _| {
        let off = distance(&town.sees(eye, target).unwrap(), [138.0, 0.0]) - 1.0;
        assert!(off.abs() < 0.15, "{off} m off its path");
    });
    town.worlds[0].set_priority(target.1, 1.0).unwrap();
    town.until("it is one of the crowd again", 5, |town| !detailed(town, target));
    assert_eq!(town.visits(eye, target), "E");
    assert!(town.worlds[0].set_priority(target.1, f64::NAN).is_err());
}

#[test]
fn a_few_far_entities_are_followed_as_closely_as_near_ones() {
    let mut town = town(2);
    let eye = town.person(0, "eye", [0.0, 0.0], 1000.0);
    let ada = town.person(1, "ada", [904.0, 0.0], 0.0);
    town.until_seen(eye, ada);
    town.walk(
        ada,
        10,
        |t| [900.0 + 4.0 * t.cos(), 4.0 * t.sin()],
        |town, _| {
            let off = distance(&town.sees(eye, ada).unwrap(), [900.0, 0.0]) - 4.0;
            assert!(off.abs() < 0.15, "{off} m off its path");
        },
    );
}
