//! What a group and a write cost, as a world ages and grows.

use palmier::{Event, Profile, Settings, World, sim::Folder};

use super::seconds;
use crate::town::Town;

/// A number from the environment, for a run at full size.
fn setting(name: &str, usual: usize) -> usize {
    std::env::var(name).map_or(usual, |text| text.parse().unwrap())
}

fn bytes_received(town: &Town, peer: usize) -> u64 {
    town.worlds[peer].links().iter().map(|link| link.bytes_in).sum()
}

#[test]
fn drops_that_were_picked_up_leave_the_folder_and_a_newcomers_download_level() {
    const BATCH: usize = 500;
    let drops = setting("PALMIER_DROPS", 70_000);
    let (mut town, mut sizes) = (Town::of(1, [Some(Folder::default()); 2]), Vec::new());
    for first in (0..drops).step_by(BATCH) {
        for name in (first..first + BATCH).map(|n| format!("drop {n:07}")) {
            town.worlds[0].put("cave", &name, "gold", Some(0)).unwrap();
            town.worlds[0].delete("cave", &name, None).unwrap();
        }
        let done = |event: &Event| matches!(event, Event::Done { result: Ok(_), .. });
        town.until("all are picked up", 30, |town| town.count(0, done) == 2 * BATCH);
        town.events[0].clear();
        if (first + BATCH).is_multiple_of(drops / 5) {
            let newcomer = town.welcome(None);
            town.subscribe([newcomer], "cave");
            town.pass(seconds(3));
            let size = (town.sim.folder_bytes(town.peers[1]), bytes_received(&town, newcomer));
            println!("{} drops: folder and download {size:?}", first + BATCH);
            sizes.push(size);
            town.quit(&[newcomer]);
        }
    }
    assert_eq!(sizes.len(), 5);
    assert!(sizes.iter().all(|&(folder, download)| folder < 80_000 && download < 128_000));
}

#[test]
fn a_write_takes_as_many_messages_in_a_large_world_as_in_a_small_one() {
    const WRITES: usize = 200;
    let cost = |size: usize| {
        let mut town = Town::with(Settings::new(Profile::Fast), 0, 1);
        town.sim.set_folder(Some(Folder::default()));
        town.grow(size);
        town.pass(seconds(60));
        let total = |town: &Town| {
            let counters = town.worlds.iter().map(World::counters);
            counters.map(|it| it.messages - it.upkeep_messages).sum::<u64>()
        };
        let groups = |n: usize| (n % 20).to_string();
        (0..20).for_each(|n| _ = town.put(n, (&groups(n), "x"), "first", None).unwrap());
        let (start, before) = (town.sim.now(), total(&town));
        for n in 0..WRITES {
            assert_eq!(town.put(n % 20, (&groups(n), "x"), "next", None), Ok(true));
        }
        let (span, cost) = (town.sim.now() - start, (total(&town) - before) as f64 / WRITES as f64);
        println!("{size} peers: {cost:.1} messages and {:?} a write", span / WRITES as u32);
        cost
    };
    let size = setting("PALMIER_PEERS", 40);
    assert!(cost(4 * size) < 1.25 * cost(size));
}

#[test]
fn a_thin_root_sends_each_of_many_values_about_once() {
    const SIZE: usize = 8000;
    let mut town = Town::new(Profile::Fast, 2, 1);
    let names = (0..).map(|n: u32| n.to_string());
    let groups = Vec::from_iter(names.filter(|it| town.owner(it) == 0).take(100));
    groups.iter().for_each(|it| _ = town.put(0, (it, "x"), vec![0; SIZE], None).unwrap());
    town.sim.set_link(town.peers[0], Some(128_000));
    town.events[1].clear();
    let before = bytes_received(&town, 1);
    groups.iter().for_each(|it| _ = town.worlds[1].get(it, "x").unwrap());
    let done = |event: &Event| matches!(event, Event::Done { result: Ok(_), .. });
    town.until("all are read", 30, |town| town.count(1, done) == groups.len());
    town.pass(seconds(20));
    let times = (bytes_received(&town, 1) - before) as f64 / (groups.len() * SIZE) as f64;
    assert!((1.0..1.3).contains(&times), "{times}");
}
