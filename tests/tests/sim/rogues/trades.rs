//! Trades between two players' own objects.

use std::time::Duration;

use palmier::{Error, Outcome, Profile, Stake, Trade};

use super::secs;
use crate::{objects::for_seeds, town::Town};

const BEFORE: [&str; 2] = ["sword", "shield"];
const AFTER: [&str; 2] = ["shield", "sword"];

/// Peers 0 and 1 are to swap what they hold.
fn market(size: usize, seed: u64) -> (Town, Trade) {
    let mut town = Town::new(Profile::Fast, size, seed);
    let stakes = [0, 1].map(|peer| {
        town.store(peer, (&town.worlds[peer].own_group(), "hand"), BEFORE[peer]).unwrap();
        Stake::new(town.id(peer), "hand", (BEFORE[peer], 1), AFTER[peer])
    });
    let trade = town.worlds[0].draft_trade(stakes, secs(10)).unwrap();
    (town, Trade::from_bytes(&trade.to_bytes()).unwrap())
}

/// What both hold, and whether either is locked.
fn hands(town: &mut Town) -> ([String; 2], bool) {
    let (reader, groups) =
        (*town.living.last().unwrap(), [0, 1].map(|it| format!("@{}", town.id(it))));
    let locked = groups.iter().any(|group| {
        let lock = town.finish(reader, town.worlds[reader].get(group, "@lock/hand").unwrap());
        !matches!(lock, Ok(Outcome::Read { value: None, .. }))
    });
    (groups.map(|group| town.load(reader, (&group, "hand")).0), locked)
}

#[test]
fn a_trade_that_both_sign_is_made_in_a_world_of_any_size() {
    for size in [2, 3, 6, 40] {
        let (mut town, trade) = market(size, 1);
        let (start, tickets) =
            (town.sim.now(), [0, 1].map(|peer| town.worlds[peer].trade(&trade).unwrap()));
        assert_eq!(
            [0, 1].map(|peer| town.finish(peer, tickets[peer])),
            [const { Ok(Outcome::Traded) }; 2]
        );
        println!("{size} peers: {:?}", town.sim.now() - start);
        assert_eq!(hands(&mut town), (AFTER.map(Into::into), false));
        assert_eq!(town.store(0, (&town.worlds[0].own_group(), "hand"), "bow"), Ok(()));
    }
}

#[test]
fn one_signature_locks_its_object_until_the_trade_is_off() {
    let (mut town, trade) = market(8, 1);
    assert_eq!(town.worlds[2].trade(&trade), Err(Error::BadTrade));
    let (ticket, group) = (town.worlds[0].trade(&trade).unwrap(), town.worlds[0].own_group());
    town.pass(secs(3));
    assert_eq!(town.store(0, (&group, "hand"), "sold twice"), Err(Error::Locked));
    assert_eq!(
        town.finish(0, town.worlds[0].delete(&group, "@lock/hand", None).unwrap()),
        Err(Error::Locked)
    );
    assert_eq!(town.finish(0, ticket), Err(Error::CalledOff));
    assert_eq!(town.finish(1, town.worlds[1].trade(&trade).unwrap()), Err(Error::CalledOff));
    assert_eq!(hands(&mut town), (BEFORE.map(Into::into), false));
}

#[test]
fn a_changed_object_or_a_branch_calls_it_off() {
    for is_cut in [false, true] {
        let (mut town, trade) = market(8, 1);
        let trade = if is_cut {
            town.sim.partition(&[town.peers[1]]);
            town.pass(secs(45));
            town.worlds[0].draft_trade(trade.stakes().clone(), secs(10)).unwrap()
        } else {
            town.store(1, (&town.worlds[1].own_group(), "hand"), "shield").unwrap();
            trade
        };
        let tickets = [0, 1].map(|peer| town.worlds[peer].trade(&trade).unwrap());
        let [first, second] = [0, 1].map(|peer| town.finish(peer, tickets[peer]));
        assert_eq!(first, Err(Error::CalledOff));
        assert!(
            matches!(
                (is_cut, &second),
                (true, Err(Error::NotFinal)) | (false, Err(Error::Stale { version: 2, .. }))
            ),
            "{second:?}"
        );
        town.sim.heal();
        town.pass(secs(30));
        assert_eq!(hands(&mut town), (BEFORE.map(Into::into), false));
    }
}

#[test]
fn it_is_all_or_nothing_whoever_crashes_and_when() {
    for_seeds(1, |seed| {
        let mut outcomes = [0, 0];
        for (case, millis) in (0..2400).step_by(100).enumerate() {
            let (mut town, trade) = market(10, seed);
            let roots = [0, 1].map(|peer| town.owner(&town.worlds[peer].own_group()));
            (0..2).for_each(|peer| _ = town.worlds[peer].trade(&trade).unwrap());
            town.pass(Duration::from_millis(millis));
            [&[0, 1][..], &[0, roots[1]], &[1], &roots][case % 4]
                .iter()
                .for_each(|&it| town.crash(it));
            town.pass(secs(40));
            let (hands, locked) = hands(&mut town);
            assert!(!locked && (hands == BEFORE || hands == AFTER), "{millis}: {hands:?} {locked}");
            outcomes[usize::from(hands == AFTER)] += 1;
        }
        println!("not at all {} times, whole {} times", outcomes[0], outcomes[1]);
        assert!(outcomes.iter().all(|&count| count > 0));
    });
}

#[test]
fn a_player_that_is_her_own_root_cannot_take_back_her_stake() {
    let is_own_root = |town: &Town| town.owner(&town.worlds[0].own_group()) == 0;
    let (mut town, trade) =
        (0..).map(|seed| market(6, seed)).find(|(town, _)| is_own_root(town)).unwrap();
    let group = town.worlds[0].own_group();
    town.outlaw(0);
    town.worlds[0].trade(&trade).unwrap();
    town.pass(secs(2));
    town.worlds[0]
        .transaction(&group)
        .delete("@lock/hand", None)
        .put("hand", "two swords", None)
        .commit()
        .unwrap();
    town.pass(secs(2));
    assert_eq!(town.finish(1, town.worlds[1].trade(&trade).unwrap()), Ok(Outcome::Traded));
    town.pass(secs(10));
    assert_eq!(
        (hands(&mut town), town.values(0, (&group, "hand"))),
        ((AFTER.map(Into::into), false), vec!["shield".into()])
    );
}
