//! Copies go where the disks are, and a disk that is full or failing says so.

use palmier::{
    Error, Event,
    limits::{MAX_DATA, MIN_QUOTA},
    sim::{Folder, Nat},
};

use super::{for_seeds, saves::is, seconds};
use crate::town::Town;

const GROUPS: usize = 100;

/// Has the peers write one object in each of many groups, in turn.
fn fill(town: &mut Town, peers: &[usize], object: &str) {
    let put = |(group, &peer): (usize, &usize)| {
        let name = group.to_string();
        (peer, town.worlds[peer].put(&name, object, name.clone(), None).unwrap())
    };
    let tickets: Vec<_> = (0..GROUPS).zip(peers.iter().cycle()).map(put).collect();
    tickets.into_iter().for_each(|(peer, ticket)| _ = town.finish(peer, ticket).unwrap());
}

#[track_caller]
fn assert_filled(town: &mut Town, peer: usize, object: &str, is_final: Option<bool>) {
    for group in (0..GROUPS).map(|group| group.to_string()) {
        let (value, was_final) = town.get(peer, (&group, object));
        assert_eq!((value, was_final), is(&group, is_final.unwrap_or(was_final)));
    }
}

fn unsaved(town: &Town, peer: usize) -> Vec<(usize, usize, bool)> {
    let all = town.events[peer].iter().filter_map(|event| match *event {
        Event::Unsaved { writes, groups, last, .. } => Some((writes, groups, last)),
        _ => None,
    });
    all.collect()
}

#[test]
fn a_host_has_every_write_when_its_players_are_killed_or_quit_at_once() {
    for_seeds(6, |seed| {
        let (keeps_all, killed) = (seed % 3 == 0, seed % 3 < 2);
        let folder = if keeps_all { Folder::default().keep_all() } else { Folder::default() };
        let mut town = Town::of(seed, [Some(folder)]);
        fill(&mut town, &[0], "before");
        let players: Vec<_> = (0..10).map(|_| town.welcome(None)).collect();
        fill(&mut town, &players, "after");
        if killed {
            players.iter().for_each(|&peer| town.crash(peer));
        } else {
            town.quit(&players);
            assert!(players.iter().all(|&peer| unsaved(&town, peer).is_empty()));
        }
        town.pass(seconds(if killed { 45 } else { 0 }));
        let is_final = (keeps_all || !killed).then_some(true);
        ["before", "after"].iter().for_each(|it| assert_filled(&mut town, 0, it, is_final));
        fill(&mut town, &[0], "alone");
        assert_filled(&mut town, 0, "alone", is_final);
    });
}

#[test]
fn any_one_folder_of_seven_guests_has_the_whole_world() {
    let mut town = Town::of(1, [None]);
    town.sim.set_folder(Some(Folder::default()));
    let guests: Vec<_> = (0..7).map(|_| town.add()).collect();
    guests.iter().for_each(|&guest| town.sim.set_nat(town.peers[guest], Nat::Strict));
    town.until("all have joined", 30, |town| town.worlds.iter().all(|it| it.status().joined));
    fill(&mut town, &guests, "x");
    town.pass(seconds(5));
    (0..8).for_each(|peer| town.crash(peer));
    for guest in guests {
        town.resume(guest);
        assert_filled(&mut town, guest, "x", None);
        town.crash(guest);
    }
}

#[test]
fn a_write_that_is_pending_at_a_leave_is_kept_or_the_leaver_says_so() {
    let mut town = Town::of(2, [None, None, None]);
    town.worlds[2].put("saves", "ada", "last", None).unwrap();
    town.quit(&[2]);
    town.quit(&[1]);
    assert_eq!(town.get(0, ("saves", "ada")), is("last", true));
    town.quit(&[0]);
    assert_eq!([0, 1, 2].map(|peer| unsaved(&town, peer)), [vec![(0, 1, true)], vec![], vec![]]);
}

#[test]
fn a_peer_that_leaves_on_a_branch_is_not_the_last_of_its_world() {
    for folder in [None, Some(Folder::default())] {
        let mut town = Town::of(2, [folder, None]);
        town.sim.partition(&[town.peers[1]]);
        assert_eq!(town.put(1, ("saves", "ada"), "last", None), Ok(false));
        town.quit(&[1]);
        assert_eq!(unsaved(&town, 1), [(0, 1, false)]);
    }
}

#[test]
fn a_full_folder_refuses_writes_and_keeps_what_it_has() {
    let mut town = Town::of(3, [Some(Folder::default().quota(MIN_QUOTA)), None, None]);
    let (large, name) = (vec![7; MAX_DATA], |n: usize| n.to_string());
    let mut put = |n| town.put(1, (&name(n), "x"), large.clone(), None);
    let (stored, error) = (0..).find_map(|n| Some((n, put(n).err()?))).unwrap();
    assert_eq!(error, Error::FolderFull);
    assert!(stored * MAX_DATA > MIN_QUOTA as usize * 3 / 4);
    assert!(town.sim.folder_bytes(town.peers[0]) <= MIN_QUOTA as usize);

    let ticket = town.worlds[1].delete("0", "x", None).unwrap();
    town.finish(1, ticket).unwrap();
    town.pass(seconds(1));
    assert_eq!(town.put(1, (&name(stored), "x"), large.clone(), None), Ok(true));
    (0..3).for_each(|peer| town.crash(peer));
    town.resume(0);
    (1..=stored).for_each(|n| assert_eq!(town.get(0, (&name(n), "x")).0.unwrap(), large));
}

#[test]
fn a_failing_disk_confirms_nothing_and_holds_up_nobody_who_has_another() {
    for others in [0, 2] {
        let mut town = Town::of(4, vec![Some(Folder::default()); 1 + others]);
        fill(&mut town, &[0], "before");
        town.sim.set_disk_failing(town.peers[0], true);
        for group in ["0", "1", "2", "3"] {
            let result = town.put(0, (group, "x"), "during", None);
            assert!(matches!(result, Ok(true) | Err(Error::Unavailable { .. })), "{result:?}");
            assert_eq!(result.is_ok(), others > 0);
        }
        town.sim.set_disk_failing(town.peers[0], false);
        town.pass(seconds(20));
        fill(&mut town, &[0], "after");
        (0..=others).for_each(|peer| town.crash(peer));
        (0..=others).for_each(|peer| town.resume(peer));
        ["before", "after"].iter().for_each(|it| assert_filled(&mut town, 0, it, Some(true)));
    }
}

#[test]
fn a_copied_folder_plays_on_with_final_results_under_either_identity() {
    for renamed in [false, true] {
        let mut town = Town::of(5, [Some(Folder::default())]);
        assert_eq!(town.put(0, ("vault", "sword"), "mine", Some(0)), Ok(true));
        town.quit(&[0]);
        let copy = town.sim.start_copy(town.peers[0], &town.settings, &[], renamed);
        let copy = town.insert(copy);
        assert_eq!(town.put(copy, ("vault", "sword"), "still mine", Some(1)), Ok(true));
    }
}

#[test]
fn a_newcomers_first_write_is_in_her_folder_if_there_is_no_other() {
    for_seeds(8, |seed| {
        let mut town = Town::of(seed, [None; 12]);
        town.pass(seconds(5));
        town.sim.set_folder(Some(Folder::default()));
        let ada = town.add();
        if seed % 2 == 0 {
            town.sim.set_nat(town.peers[ada], Nat::Strict);
        }
        assert_eq!(town.put(ada, ("saves", "ada"), "level 1", None), Ok(true));
        (0..=ada).for_each(|peer| town.crash(peer));
        town.resume(ada);
        assert_eq!(town.get(ada, ("saves", "ada")).0, Some("level 1".into()));
    });
}
