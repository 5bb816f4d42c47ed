//! Copies go where the disks are: a world outlives its players in the folders that are left.
//!
//! The ignored tests are the long forms, which print their figures:
//! `cargo test --workspace --test cli keepers -- --ignored --nocapture`.

use std::{
    ops::Range,
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    backups::export,
    process::{Peer, Process, eventually},
    saving::{claim, from_folder, get, path},
};

fn group(number: usize) -> String {
    format!("group {number}")
}

/// Asks one thing of each group without waiting in between, and returns the replies.
fn ask_all(peer: &mut Peer, groups: Range<usize>, request: impl Fn(&str) -> Value) -> Vec<Value> {
    let ids: Vec<_> = groups.map(|number| peer.send(request(&group(number)))).collect();
    ids.into_iter().map(|id| peer.reply(id)).collect()
}

#[track_caller]
fn assert_final(replies: Vec<Value>) {
    for reply in replies {
        assert_eq!((&reply["ok"], &reply["provisional"]), (&json!(true), &Value::Null), "{reply}");
    }
}

/// Each writer puts its share of the groups' names into them.
fn write(writers: &mut [Peer], groups: usize) {
    let count = writers.len();
    thread::scope(|scope| {
        for (index, writer) in writers.iter_mut().enumerate() {
            let share = groups * index / count..groups * (index + 1) / count;
            scope.spawn(|| assert_final(ask_all(writer, share, |it| claim(it, it, 0))));
        }
    });
}

#[track_caller]
fn read(peer: &mut Peer, groups: usize) -> Vec<Value> {
    let replies = ask_all(peer, 0..groups, get);
    for (number, reply) in replies.iter().enumerate() {
        assert_eq!(reply["value"], group(number), "{reply}");
    }
    replies
}

/// Returns the time of the writes, and that from the players' end until the host had read all.
fn host_outlives(players: usize, groups: usize, end: fn(Vec<Peer>)) -> [Duration; 2] {
    let folder = TempDir::new().unwrap();
    let mut host = from_folder(None, &folder, &["--keep-all"]);
    let mut players: Vec<_> = (0..players).map(|_| Peer::join(Some(&host), &[])).collect();
    let start = Instant::now();
    write(&mut players, groups);
    let ended = Instant::now();
    end(players);
    read(&mut host, groups);
    let times = [ended - start, ended.elapsed()];
    // It may be a branch's word that says so, a moment before the host takes the others for gone.
    eventually("it is final", || host.status()["provisional"] == false);
    assert_final(ask_all(&mut host, 0..groups, |it| claim(it, "new", 1)));
    host.leave();
    assert_eq!(export(&folder).iter().filter(|line| line["value"] == "new").count(), groups);
    times
}

fn kill(mut players: Vec<Peer>) {
    players.iter_mut().for_each(|player| player.process.kill());
}

fn quit(mut players: Vec<Peer>) {
    players.iter_mut().for_each(Peer::close_input);
    players.into_iter().for_each(|player| drop(player.leave()));
}

#[test]
fn a_host_has_every_write_when_its_players_are_killed() {
    host_outlives(10, 100, kill);
}

#[test]
fn a_host_has_every_write_when_its_players_quit_at_once() {
    host_outlives(10, 300, quit);
}

#[test]
#[ignore = "a measurement"]
fn long_host() {
    for (name, end) in [("killed", kill as fn(_)), ("quitting", quit)] {
        let [written, read] = host_outlives(10, 3000, end);
        println!("{name}: written in {written:?}, and read {read:?} after the players' end");
    }
}

/// Returns the longest time from a folder's start until its first read, and until its last.
fn guests_outlive(guests: usize, groups: usize, await_saves: fn(&[TempDir])) -> [Duration; 2] {
    let founder = Peer::join(None, &[]);
    let folders: Vec<_> = (0..guests).map(|_| TempDir::new().unwrap()).collect();
    let guest = |folder| from_folder(Some(&founder), folder, &["--set", "guest=true"]);
    let mut peers: Vec<_> = folders.iter().map(guest).collect();
    write(&mut peers, groups);
    await_saves(&folders);
    peers.push(founder);
    kill(peers);

    let alone = |folder| {
        let start = Instant::now();
        let mut peer = from_folder(None, folder, &[]);
        peer.demand(get(&group(0)));
        let first = start.elapsed();
        assert!(read(&mut peer, groups).iter().all(|reply| reply["provisional"] == true));
        [first, start.elapsed()]
    };
    folders.iter().map(alone).fold(Default::default(), |a, b| [0, 1].map(|at| a[at].max(b[at])))
}

#[test]
fn any_guests_folder_alone_has_the_whole_world() {
    guests_outlive(3, 50, |folders| {
        eventually("all are saved", || folders.iter().all(|folder| export(folder).len() == 50));
    });
}

#[test]
#[ignore = "a measurement"]
fn long_guests() {
    let [first, all] = guests_outlive(7, 3000, |_| thread::sleep(Duration::from_secs(5)));
    println!("the first read took {first:?} at most, and all {all:?}");
    assert!(first < Duration::from_secs(6));
}

#[test]
fn a_peer_without_stdio_keeps_all_and_goes_on_for_good() {
    let folder = TempDir::new().unwrap();
    let host = Process::start("peer --listen 127.0.0.1:0 --data-dir", &[path(&folder)]);
    let address = host.line().replace("Join with: --bootstrap ", "");
    let join = || Peer::join(None, &["--bootstrap", &address]);
    let mut players = vec![join(), join(), join()];
    write(&mut players, 20);
    kill(players);
    host.noted("offline: ");

    let mut newcomer = join();
    host.noted("online: ");
    read(&mut newcomer, 20);
    assert_final(ask_all(&mut newcomer, 0..20, |it| claim(it, "new", 1)));
}
