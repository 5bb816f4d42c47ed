//! Groups and lookups among peers that drop and misroute.

use palmier::{Delivery, Outcome, Profile, Settings};

use super::secs;
use crate::town::{TICK, Town};

/// The shares of messages that are delivered and of lookups that are right. With so small a leaf set,
/// they depend much on where the rogues fall.
fn play_among_rogues(seed: u64) -> [f64; 2] {
    let mut settings = Settings::new(Profile::Fast);
    settings
        .set("leaf-set", "8")
        .and(settings.set("mesh", "4"))
        .and(settings.set("fan-out", "3"))
        .unwrap();
    let mut town = Town::with(settings, 100, seed);
    let (rogues, honest): (Vec<_>, Vec<_>) = (0..100).partition(|peer| peer % 5 == 4);
    town.subscribe(0..40, "square");
    rogues.iter().for_each(|&rogue| town.sim.corrupt(&town.worlds[rogue]));
    let (members, mut lookups) = (&honest[..32], Vec::new());
    for number in 0..400 {
        members
            .iter()
            .take(8)
            .for_each(|&peer| town.publish(peer, "square", number, Delivery::Ordinary));
        for asker in (0..2).map(|it| honest[(2 * number as usize + it) % honest.len()]) {
            let key = palmier::Id::hash(&[asker as u8, number as u8, (number >> 8) as u8]);
            lookups.push((asker, key, town.worlds[asker].route(key, "").unwrap()));
        }
        town.pass(TICK);
    }
    town.pass(secs(10));
    // The first half is the time that they have to find out.
    let late =
        |peer, author| town.received(peer, author).into_iter().filter(|&it| it >= 200).count();
    let delivered: usize = members[8..]
        .iter()
        .flat_map(|&peer| members[..8].iter().map(move |&it| (peer, it)))
        .map(|(peer, it)| late(peer, it))
        .sum();
    let is_right = |&&(asker, key, ticket): &&_| {
        let owner = town.id(town.around(key)[0]);
        matches!(town.finish(asker, ticket), Ok(Outcome::Routed { owner: it, .. }) if it == owner)
    };
    let right = lookups[400..].iter().filter(is_right).count();
    assert!(town.sim.dropped_by_rogues() > 1000);
    [delivered as f64 / 38_400.0, right as f64 / 400.0]
}

#[test]
fn lookups_and_a_tree_work_around_a_fifth_of_rogues() {
    let runs = [1, 2, 3, 4].map(play_among_rogues);
    let means = [0, 1].map(|it| runs.iter().map(|run| run[it]).sum::<f64>() / 4.0);
    assert!(means.iter().all(|&mean| mean > 0.95), "{runs:?}");
}
