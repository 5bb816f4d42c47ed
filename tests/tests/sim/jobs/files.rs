//! Files by hash.

use std::fs;

use palmier::{Error, Event, FileHash, Outcome, Ticket};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tempfile::TempDir;

use super::{homes, secs};
use crate::town::Town;

const MB: usize = 1_000_000;

fn content(size: usize) -> Vec<u8> {
    let mut data = vec![0; size];
    StdRng::seed_from_u64(size as u64).fill(&mut data[..]);
    data
}

impl Town {
    #[track_caller]
    fn shared(&mut self, peer: usize, ticket: Ticket) -> FileHash {
        let Ok(Outcome::Shared { hash, .. }) = self.finish(peer, ticket) else {
            panic!("it is not shared")
        };
        hash
    }

    fn share(&mut self, peer: usize, data: &[u8]) -> FileHash {
        self.shared(peer, self.worlds[peer].share(data.to_vec()).unwrap())
    }

    #[track_caller]
    fn fetched(&mut self, peer: usize, ticket: Ticket) -> Vec<u8> {
        let Outcome::Fetched { data, .. } = self.finish(peer, ticket).unwrap() else { panic!() };
        data.unwrap_or_default().into()
    }

    fn progress(&self, peer: usize) -> Vec<u64> {
        let done = |event: &Event| {
            if let Event::Progress { done, .. } = event { Some(*done) } else { None }
        };
        self.events[peer].iter().filter_map(done).collect()
    }
}

#[test]
fn a_file_of_any_size_arrives_under_its_blake3_hash() {
    let mut town = homes(4, 1);
    for size in [0, 1, 1024, 65_535, 65_536, 65_537, 3 * 65_536, 5 * 65_536 + 7] {
        let data = content(size);
        let hash = town.share(0, &data);
        assert_eq!(hash.to_string(), blake3::hash(&data).to_string());
        let ticket = town.worlds[2].fetch(hash.to_string().parse().unwrap(), size as u64).unwrap();
        assert!(town.fetched(2, ticket) == data, "{size}");
    }
    let ticket = town.worlds[3].fetch(FileHash::of(&content(65_537)), 65_536).unwrap();
    assert!(matches!(town.finish(3, ticket), Err(Error::TooLarge { size: 65_537, .. })));
    let ticket = town.worlds[3].fetch(FileHash::of(b"nobody has this"), 100).unwrap();
    assert!(matches!(town.finish(3, ticket), Err(Error::Unavailable { .. })));
}

#[test]
fn a_file_comes_from_all_who_have_it_and_outlives_its_sharer() {
    let (mut town, data) = (homes(10, 1), content(3 * MB));
    let hash = town.share(1, &data);
    [5, 8].into_iter().for_each(|peer| _ = town.share(peer, &data));
    town.pass(secs(1));
    let (began, ticket) = (town.sim.now(), town.worlds[2].fetch(hash, u64::MAX).unwrap());
    assert!(town.fetched(2, ticket) == data);
    // One uplink of 2 Mbit/s would take 12 s.
    assert!(town.sim.now() - began < secs(8), "{:?}", town.sim.now() - began);
    let progress = town.progress(2);
    assert!(
        progress.len() > 5 && progress.is_sorted() && progress.last() == Some(&(3 * MB as u64))
    );

    [1, 5, 8].into_iter().for_each(|peer| town.crash(peer));
    town.pass(secs(10));
    let late = town.add();
    let ticket = town.worlds[late].fetch(hash, u64::MAX).unwrap();
    assert!(town.fetched(late, ticket) == data);
}

#[test]
fn a_fetch_goes_on_after_a_restart_and_mends_what_was_damaged() {
    let (mut town, data, folder) = (homes(4, 1), content(4 * MB), TempDir::new().unwrap());
    let [original, path] = ["original", "maps/keep.map"].map(|name| folder.path().join(name));
    fs::write(&original, &data).unwrap();
    let hash = town.shared(1, town.worlds[1].share_file(&original).unwrap());
    town.worlds[2].fetch_file(hash, &path).unwrap();
    town.until("most has come", 40, |town| town.progress(2).last() > Some(&(3 * MB as u64)));
    town.restart(2, 0);
    assert!(!path.exists());
    let draft = fs::read_dir(folder.path().join("maps")).unwrap().next().unwrap().unwrap().path();
    let mut damaged = fs::read(&draft).unwrap();
    (0..3).for_each(|it| damaged[it * MB] ^= 1);
    fs::write(&draft, damaged).unwrap();

    for most in [3 * MB / 2, MB / 20] {
        let (before, ticket) = (town.bytes_out(1), town.worlds[2].fetch_file(hash, &path).unwrap());
        town.fetched(2, ticket);
        assert!(fs::read(&path).unwrap() == data && !draft.exists());
        assert!(town.bytes_out(1) - before < most as u64, "{}", town.bytes_out(1) - before);
        town.restart(2, 0);
    }
}

#[test]
fn a_file_that_has_changed_is_not_passed_off_as_the_original() {
    let (mut town, data, folder) = (homes(4, 1), content(MB), TempDir::new().unwrap());
    let path = folder.path().join("skin");
    fs::write(&path, &data).unwrap();
    let hash = town.shared(0, town.worlds[0].share_file(&path).unwrap());
    // Its time stays, so that only those who fetch it can tell.
    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    fs::write(&path, [&vec![7; MB / 2], &data[MB / 2..]].concat()).unwrap();
    fs::File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();

    let ticket = town.worlds[2].fetch(hash, u64::MAX).unwrap();
    assert!(matches!(town.finish(2, ticket), Err(Error::Unavailable { .. })));
    town.share(3, &data);
    let tickets = [town.worlds[2].fetch(hash, u64::MAX), town.worlds[2].fetch_file(hash, &path)];
    let [in_memory, _] = tickets.map(|ticket| town.fetched(2, ticket.unwrap()));
    assert!(in_memory == data && fs::read(&path).unwrap() == data);

    for missing in [folder.path().join("none"), folder.path().into()] {
        assert!(matches!(town.worlds[0].share_file(missing), Err(Error::File { .. })));
    }
    let ticket = town.worlds[1].fetch(hash, u64::MAX).unwrap();
    town.worlds[1].unshare(hash);
    assert_eq!(town.finish(1, ticket), Err(Error::Cancelled));
}

#[test]
fn a_sharer_goes_by_what_its_paths_hold_now() {
    let (mut town, data, folder) = (homes(3, 1), content(MB / 4), TempDir::new().unwrap());
    let [first, second, third] = ["a", "b", "c"].map(|name| folder.path().join(name));
    fs::write(&first, &data).unwrap();
    let hash = town.shared(0, town.worlds[0].share_file(&first).unwrap());
    fs::rename(&first, &second).unwrap();
    town.fetched(0, town.worlds[0].fetch_file(hash, &second).unwrap());
    assert!(town.fetched(1, town.worlds[1].fetch(hash, u64::MAX).unwrap()) == data);

    for path in [&second, &third] {
        let modified = fs::metadata(&second).unwrap().modified().unwrap();
        fs::write(&second, vec![7; data.len()]).unwrap();
        fs::File::options().write(true).open(&second).unwrap().set_modified(modified).unwrap();
        let ticket = town.worlds[0].fetch_file(hash, path).unwrap();
        town.pass(secs(1) / 20);
        assert!(!third.exists());
        town.fetched(0, ticket);
        assert!(fs::read(path).unwrap() == data);
    }
}

#[test]
fn a_crowd_that_waits_for_a_file_finds_its_sharer() {
    let (mut town, data) = (homes(40, 1), content(MB / 10));
    let fetch =
        |peer: usize| (peer, town.worlds[peer].fetch(FileHash::of(&data), u64::MAX).unwrap());
    let tickets = Vec::from_iter((1..40).map(fetch));
    town.pass(secs(15));
    town.share(0, &data);
    tickets.into_iter().for_each(|(peer, ticket)| assert!(town.fetched(peer, ticket) == data));
}
