//! Keys in files, and folders that are copied.

use std::{fs, path::Path};

use tempfile::TempDir;

use crate::{
    process::{Peer, eventually, fails},
    saving::{claim, from_folder, get, path, put, state},
};

pub(crate) fn copy(folder: impl AsRef<Path>) -> TempDir {
    let copy = TempDir::new().unwrap();
    for file in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    copy
}

#[test]
fn a_key_is_kept_in_a_file_and_serves_one_peer_at_a_time() {
    let home = TempDir::new().unwrap();
    let file = home.path().join("key");
    let option = ["--identity", path(&file)];
    let id = Peer::join(None, &option).id;
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o077, 0);
    let again = Peer::join(None, &option);
    assert_eq!(again.id, id);
    for command in ["peer", "bot"] {
        let words = format!("{command} --listen 127.0.0.1:0 --bootstrap {}", again.address);
        fails(&words, &option, 1, "has this identity");
    }
    fails("bot --count 2 --bootstrap 127.0.0.1:1", &option, 2, "--identity");

    fs::write(&file, "my diary").unwrap();
    fails("peer --listen 127.0.0.1:0", &option, 1, "not an exported identity");
    assert_eq!(fs::read_to_string(&file).unwrap(), "my diary");
}

#[test]
fn a_folders_key_goes_into_a_new_file_and_is_replaced_only_on_request() {
    let [home, first, second] = [(); 3].map(|()| TempDir::new().unwrap());
    let file = home.path().join("key");
    let id = from_folder(None, &first, &[]).id;
    assert_eq!(from_folder(None, &first, &["--identity", path(&file)]).id, id);
    assert_ne!(from_folder(None, &second, &[]).id, id);
    let options = ["--identity", path(&file), "--data-dir", path(&second)];
    fails("peer --listen 127.0.0.1:0", &options, 1, "--new-identity");
    assert_eq!(Peer::join(None, &[&options[..], &["--new-identity"]].concat()).id, id);
}

/// A folder with a free sword, and a copy of it.
fn twins() -> [TempDir; 2] {
    let folder = TempDir::new().unwrap();
    let mut peer = from_folder(None, &folder, &[]);
    peer.demand(claim("sword", "free", 0));
    peer.leave();
    let copied = copy(&folder);
    [folder, copied]
}

#[test]
fn a_copied_folder_stops_and_says_how_to_go_on_with_its_data() {
    let [folder, copied] = twins();
    let mut friend = from_folder(None, &copied, &[]);
    friend.demand(put("diary", "mine"));
    friend.leave();
    let mut original = from_folder(None, &folder, &[]);
    let mut bystander = Peer::join(Some(&original), &[]);
    for through in [&original.address, &bystander.address] {
        let options = ["--data-dir", path(&copied), "--bootstrap", through];
        fails(
            "peer --listen 127.0.0.1:0",
            &options,
            1,
            "keep the data, start this peer once with --new-identity",
        );
    }
    assert_eq!(state(&bystander.demand(claim("sword", "taken", 1))), (None, false));

    let friend = from_folder(Some(&bystander), &copied, &["--new-identity"]);
    assert_ne!(friend.id, original.id);
    eventually("the diary is in the world", || original.demand(get("diary"))["value"] == "mine");
    assert_eq!(original.demand(get("sword"))["value"], "taken");
    let id = friend.id.clone();
    friend.leave();
    assert_eq!(from_folder(Some(&bystander), &copied, &[]).id, id);
}

/// Ada plays on from a folder and Bo from its copy, and then they meet. Returns the two, and the
/// name that the sword has lost.
fn play_apart_and_meet(
    folders: &[TempDir; 2],
    [apart, meeting]: [&[&str]; 2],
) -> ([Peer; 2], &'static str) {
    let mut ada = from_folder(None, &folders[0], &[]);
    let mut bo = from_folder(None, &folders[1], apart);
    for (peer, name) in [(&mut ada, "Ada"), (&mut bo, "Bo")] {
        assert_eq!(state(&peer.demand(claim("sword", name, 1))), (None, false));
        peer.demand(put(name, "was here"));
    }
    bo.leave();
    let mut bo = from_folder(Some(&ada), &folders[1], meeting);
    for (peer, other) in [(&mut ada, "Bo"), (&mut bo, "Ada")] {
        eventually("they have merged", || peer.demand(get(other))["value"] == "was here");
    }
    let mut lost = "";
    eventually("they agree", || {
        let [hers, his] = [&mut ada, &mut bo].map(|peer| peer.demand(get("sword")));
        lost = if hers["value"] == "Ada" { "Bo" } else { "Ada" };
        state(&hers) == state(&his) && !state(&hers).1
    });
    ([ada, bo], lost)
}

#[test]
fn copies_that_played_apart_merge_as_equals_and_the_loser_is_told() {
    let folders = twins();
    let (mut peers, lost) = play_apart_and_meet(&folders, [&["--new-identity"], &[]]);
    assert_eq!(peers[usize::from(lost == "Bo")].event("conflict")["lost"], lost);
}

#[test]
fn copies_that_played_apart_under_one_key_merge_and_its_holder_is_told() {
    let folders = twins();
    let ([mut told, _bo], lost) = play_apart_and_meet(&folders, [&[], &["--new-identity"]]);
    // A write's author is a key, and Bo has given that one up.
    assert_eq!(told.event("conflict")["lost"], lost);
}

#[test]
fn a_folder_that_has_lost_its_database_is_refused() {
    let [folder, _] = twins();
    fs::remove_file(folder.path().join("peer.redb")).unwrap();
    let files = fs::read_dir(&folder).unwrap().count();
    for words in ["peer --listen 127.0.0.1:0", "export"] {
        fails(words, &["--data-dir", path(&folder)], 1, "peer.redb is missing");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), files);
}
