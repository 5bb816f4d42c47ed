//! `simmud export` and `simmud import`.

use std::{fs, path::Path};

use palmier::{Builder, Event, Interest, Outcome, Protocol, Ticket, World};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    admission::file,
    identities::copy,
    process::{command, eventually, fails, run, stdout},
    saving::{claim, from_folder, get, path, put, state},
};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/released/folder-1");

pub(crate) fn export(folder: impl AsRef<Path>) -> Vec<Value> {
    let text = run("export", &[path(&folder)]);
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Imports from stdin into a world named `new`.
fn import(content: impl AsRef<[u8]>) -> TempDir {
    let folder = TempDir::new().unwrap();
    let mut import = command("import --world new --data-dir", &[path(&folder)]);
    stdout(import.stdin(file(content).reopen().unwrap()).output().unwrap());
    folder
}

fn start(builder: Builder, folder: &TempDir) -> World {
    builder.listen("127.0.0.1:0".parse().unwrap()).data_dir(folder.path()).start().unwrap()
}

fn finish(world: &World, request: Result<Ticket, palmier::Error>) -> Outcome {
    let (awaited, mut outcome) = (request.unwrap(), None);
    eventually("an outcome", || {
        outcome = std::iter::from_fn(|| world.poll()).find_map(|event| match event {
            Event::Done { ticket, result, .. } if ticket == awaited => Some(result.unwrap()),
            _ => None,
        });
        outcome.is_some()
    });
    outcome.unwrap()
}

fn assert_shows(world: &World, things: [(&str, [f64; 3]); 2]) {
    let protocol = Protocol::<String>::new("thing");
    world.add_protocol(&protocol).unwrap();
    let eye = world.watch(Interest::sphere(100.0), [0, 0]).unwrap();
    for (state, position) in things {
        eventually(state, || {
            let mut seen = world.visible(eye).into_iter();
            seen.any(|it| protocol.state(&it).as_deref() == Some(state) && it.position == position)
        });
    }
}

#[test]
fn all_that_a_game_has_saved_is_in_the_new_world() {
    let (folder, things) = (TempDir::new().unwrap(), Protocol::<String>::new("thing"));
    let bytes = Vec::from_iter((0..=255).cycle().take(palmier::limits::MAX_DATA));
    let old = start(World::named("old"), &folder);
    finish(&old, old.put("inn", "bytes", bytes.clone(), None));
    finish(&old, old.put("inn", "escapes", vec![1; bytes.len()], None));
    finish(&old, old.put("inn", "gone", "soon", None));
    finish(&old, old.delete("inn", "gone", None));
    finish(&old, old.place(&things, "inn", "door", &"a door".into()).at([1.5, -2.0]));
    let once = |world: &World, key: &str| match finish(
        world,
        world.spawn(&things, key, &key.into()).once(key, [7, 8]),
    ) {
        Outcome::Spawned { entity, new, .. } => (entity, new),
        other => panic!("{other:?}"),
    };
    once(&old, "an orc");
    old.despawn(once(&old, "a slain dragon").0).unwrap();
    drop(old);

    let [saved, new] = [folder.path().join("saved.jsonl"), folder.path().join("new")];
    assert_eq!(run("export --data-dir", &[path(&folder), "--out", path(&saved)]), "");
    run("import --world new", &[path(&saved), "--data-dir", path(&new)]);
    let mut lines = export(&folder);
    // A signature holds only in its own world.
    lines
        .iter_mut()
        .for_each(|line| _ = line.as_object_mut().unwrap().remove("signature").unwrap());
    assert_eq!(export(&new), lines);
    assert!(export(&new).iter().all(|line| line["object"] != "gone"));

    let new = copy(new);
    let world = start(World::named("new"), &new);
    let read = finish(&world, world.get("inn", "bytes"));
    assert!(
        matches!(read, Outcome::Read { value: Some(it), provisional: false, .. } if it == bytes)
    );
    assert_shows(&world, [("a door", [1.5, -2.0, 0.0]), ("an orc", [7.0, 8.0, 0.0])]);
    assert!(!once(&world, "an orc").1 && !once(&world, "a slain dragon").1);
}

#[test]
fn a_running_peer_is_exported_and_its_objects_take_claims_in_the_new_world() {
    let folder = TempDir::new().unwrap();
    let mut old = from_folder(None, &folder, &[]);
    for version in 1..=5 {
        old.demand(put("inn", "Ölkrug\n"));
        let [line] = &export(&folder)[..] else { panic!("not one line") };
        let fields = ["group", "object", "value", "version"].map(|name| line[name].clone());
        assert_eq!(json!(fields), json!(["inn", "o", "Ölkrug\n", version]));
    }
    let imported = import(run("export", &[path(&folder)]));
    let mut new = from_folder(None, &imported, &["--world", "new"]);
    assert_ne!(new.id, old.id);
    assert_eq!(state(&new.demand(get("inn"))), (Some("Ölkrug\n"), false));
    assert_eq!(new.demand(claim("inn", "Closed", 5))["version"], 6);
}

#[test]
fn a_folder_of_format_1_is_exported_and_left_as_it_was() {
    let old = copy(RELEASED);
    let imported = import(run("export", &[path(&old)]));
    for name in ["format", "peer.redb"] {
        let [now, then] = [old.path(), Path::new(RELEASED)].map(|it| fs::read(it.join(name)));
        assert!(now.unwrap() == then.unwrap(), "{name}");
    }
    assert!(export(&old).iter().any(|line| line["value"] == "Ölkrug" && line["version"] == 2));
    let world = start(World::named("new"), &imported);
    assert_shows(&world, [("a locked door", [3.0, 4.0, 0.0]), ("an orc", [-8.0, 1.5, 2.0])]);
}

#[test]
fn neither_command_overwrites_a_folder() {
    let folder = copy(RELEASED);
    let before = export(&folder);
    for name in ["format", "./peer.redb"] {
        let out = folder.path().join(name);
        fails("export", &[path(&folder), "--out", path(&out)], 2, "a file of a data folder");
    }
    let backup = file(r#"{"group":"g","object":"o","value":"v"}"#);
    fails("import", &[path(&backup), "--data-dir", path(&folder)], 1, "needs a new folder");
    assert_eq!(export(&folder), before);

    let missing = folder.path().join("missing");
    fails("export", &[path(&missing), "--out", path(&backup)], 1, "missing");
    assert!(!missing.exists() && backup.path().metadata().unwrap().len() > 0);
}

#[test]
fn a_backup_means_the_same_however_it_is_saved() {
    let text = "{\"group\":\"a\",\"object\":\"ö\",\"value\":\"🗡\",\"version\":1}\n\
                {\"group\":\"b\",\"object\":\"o\",\"value\":\"\",\"version\":1}\n";
    let expected = export(import(text));
    assert_eq!((expected.len(), &expected[0]["value"]), (2, &json!("🗡")));
    let marked = format!("\u{feff}{text}");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
    let forms: [Vec<u8>; 7] = [
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        marked.replace('\n', "\n\u{feff}").into(),
        text.replace('\n', "\r\n \r\n").into(),
        text.trim_end().into(),
        text.replace(",\"version\":1", "").into(),
        text.replace("\"value\":\"🗡\"", "\"value\":null,\"value_base64\":\"8J+XoQ==\"").into(),
    ];
    for form in forms {
        assert_eq!(export(import(&form)), expected, "{}", form.escape_ascii());
    }
}

#[test]
fn a_bad_backup_is_refused_with_the_line_and_the_cause_and_makes_no_folder() {
    let home = TempDir::new().unwrap();
    let folder = home.path().join("new");
    let object = |more: &str| format!(r#"{{"group":"g","object":"o",{more}}}"#).into_bytes();
    let value = |length| object(&format!(r#""value":"{}""#, "v".repeat(length)));
    for (line, cause) in [
        (b"{".into(), ": EOF while parsing an object at column 1. Each line must be"),
        (b"\xd6l".into(), " is not text in UTF-8"),
        (br#"{"object":"o","value":""}"#.into(), ": it needs `group`"),
        (br#"{"group":"","object":"o","value":""}"#.into(), ": a name must be"),
        (
            br#"{"group":"g","object":"first","value":""}"#.into(),
            r#": "first" is there twice, first in line 1"#,
        ),
        (br#"{"entity":"orc","value":""}"#.into(), ": that is no saved entity"),
        (br#"{"entity":"ffffffffffffffff","value":"orc"}"#.into(), ": that is no saved entity"),
        (object(r#""version":1"#), ": it needs either `value`"),
        (object(r#""value":7"#), ": bad `value`"),
        (object(r#""value_base64":"?""#), ": bad `value_base64`"),
        (object(r#""value":"","version":-1"#), ": bad `version`"),
        (object(r#""value":"","verison":1"#), ": unknown field `verison`"),
        (object(r#""value":"","time_us":18446744073709551615"#), ": a time"),
        (object(r#""value":"","place":{"protocol":"p","position":[1e9,0,0]}"#), ": a coordinate"),
        (value(65_537), ": the data is too large"),
        (value(1 << 20), " is longer than the limit"),
    ] {
        let first = b"{\"group\":\"g\",\"object\":\"first\",\"value\":\"\"}\n\n";
        let backup = file([first, &line[..]].concat());
        fails(
            "import",
            &[path(&backup), "--data-dir", path(&folder)],
            1,
            &format!("line 3{cause}"),
        );
        assert!(!folder.exists());
    }
    fails("import", &[path(&file("\n")), "--data-dir", path(&folder)], 1, "it is empty");
}
