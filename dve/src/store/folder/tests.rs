//! The folder on real files.

use tempfile::TempDir;

use super::*;

/// Each file's name and bytes.
fn files(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|file| (file.file_name().unwrap().into(), fs::read(&file).unwrap())).collect()
}

fn contacts() -> Vec<Contact> {
    let contact = |n: u8| {
        let (key, addresses) = (vec![n; 32].into(), vec![vec![n; 200].into()]);
        let record = palmier_proto::overlay::Contact { key, addresses, ..Default::default() };
        Contact::decode(&prost::Message::encode_to_vec(&record).into()).unwrap()
    };
    (0..40).map(contact).collect()
}

fn used() -> (TempDir, Folder) {
    let path = TempDir::new().unwrap();
    let (mut folder, new) = Folder::open(path.path(), "meadow", None).unwrap();
    assert_eq!((new.secret, new.port, new.known), (None, None, vec![]));
    folder.remember(Some(&contacts()), SharedTime::ZERO);
    folder.set_identity([7; 32], 4001).unwrap();
    (path, folder)
}

/// The message with which a folder is refused, which must leave it as it was.
fn refusal(path: &Path, world: &str) -> Option<String> {
    let before = files(path);
    match Folder::open(path, world, None) {
        Ok((_, held)) => {
            assert_eq!(
                (held.secret, held.port, held.known),
                (Some([7; 32]), Some(4001), contacts())
            );
            None
        }
        Err(error) => {
            assert!(before == files(path), "the folder was changed: {error}");
            Some(error.to_string())
        }
    }
}

#[test]
fn a_folder_serves_one_peer_of_one_world_at_a_time() {
    let (path, folder) = used();
    let second = Folder::open(path.path(), "meadow", None).err().unwrap();
    assert!(matches!(second.problem(), FolderProblem::InUse));
    drop(folder);
    assert!(refusal(path.path(), "marsh").unwrap().contains(r#"world "meadow", not to "marsh""#));
    assert_eq!(refusal(path.path(), "meadow"), None);
}

#[test]
fn a_newer_or_missing_format_is_refused() {
    let (path, _) = used();
    let format = path.path().join(FORMAT_FILE);
    fs::write(&format, "palmier data folder 3\n").unwrap();
    assert!(refusal(path.path(), "meadow").unwrap().contains("newer format 3"));
    for text in ["", "\u{1b}[2J"] {
        fs::write(&format, text).unwrap();
        assert!(refusal(path.path(), "meadow").unwrap().contains("is damaged"));
    }
    fs::remove_file(&format).unwrap();
    assert!(refusal(path.path(), "meadow").unwrap().contains("is damaged"));
}

#[test]
fn damage_is_either_harmless_or_refused() {
    let (path, _) = used();
    let file = path.path().join(DATABASE_FILE);
    let whole = fs::read(&file).unwrap();
    for length in [0, 1, 400, 4096, whole.len() / 2] {
        fs::write(&file, &whole[..length]).unwrap();
        assert!(refusal(path.path(), "meadow").unwrap().contains("is damaged"), "{length}");
    }
    let written = (0..whole.len()).filter(|&at| whole[at] != 0);
    let refused = (0..320).step_by(7).chain(written.step_by(499)).filter_map(|at| {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x55;
        fs::write(&file, damaged).unwrap();
        refusal(path.path(), "meadow")
            .inspect(|text| assert!(text.contains("is damaged"), "{text}"))
    });
    assert!(refused.count() > 10);
}

#[cfg(unix)]
#[test]
fn a_folder_left_by_a_crash_is_checked_before_it_is_repaired() {
    let (running, _folder) = used();
    let path = TempDir::new().unwrap();
    for (name, bytes) in files(running.path()) {
        fs::write(path.path().join(name), bytes).unwrap();
    }
    assert!(refusal(path.path(), "marsh").is_some());
    assert_eq!(refusal(path.path(), "meadow"), None);
}

#[test]
fn entries_that_are_no_objects_are_damage() {
    let (path, mut folder) = used();
    folder.save(vec![(vec![1; 17].into(), Some("junk".into()))]).unwrap();
    drop(folder);
    assert!(refusal(path.path(), "meadow").unwrap().contains("of no known kind"));
}

#[cfg(unix)]
#[test]
fn only_the_owner_can_read_the_key() {
    use std::os::unix::fs::PermissionsExt;
    let (path, _folder) = used();
    let mode = fs::metadata(path.path().join(DATABASE_FILE)).unwrap().permissions().mode();
    assert_eq!(mode & 0o077, 0);
}

#[test]
fn a_database_that_is_put_back_alone_counts_as_a_copy_until_the_store_has_saved() {
    let (path, mut folder) = used();
    let is_copy = || Folder::open(path.path(), "meadow", None).unwrap().1.copied;
    folder.save(Vec::new()).unwrap();
    let backup = fs::read(path.path().join(DATABASE_FILE)).unwrap();
    folder.save(Vec::new()).unwrap();
    drop(folder);
    assert!(!is_copy());

    fs::write(path.path().join(DATABASE_FILE), backup).unwrap();
    let open = || Folder::open(path.path(), "meadow", None).unwrap().0;
    open().set_identity([7; 32], 4001).unwrap();
    assert!(is_copy());
    open().save(Vec::new()).unwrap();
    assert!(!is_copy());
}
