//! What an earlier release has saved still opens. `tests/README.md` describes the records.

use std::{fs, path::Path};

use palmier::{Bytes, Event, Interest, Outcome, Protocol, World};
use tempfile::TempDir;

use crate::{
    support::{QUIC, address, until},
    world::next,
};

/// Starts a peer from a copy of the recorded folder.
fn resume() -> (TempDir, World) {
    let copy = TempDir::new().unwrap();
    let recorded = Path::new(env!("CARGO_MANIFEST_DIR")).join("released/folder-1");
    for file in fs::read_dir(recorded).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    let world = World::named("meadow").listen(address(QUIC)).data_dir(copy.path()).start();
    (copy, world.unwrap())
}

pub(crate) fn outcome(world: &World) -> Outcome {
    next(world, |event| if let Event::Done { result, .. } = event { Some(result) } else { None })
        .unwrap()
}

#[test]
fn a_folder_of_format_1_opens_whole() {
    let (_copy, world) = resume();
    assert_eq!(world.id().to_string(), "4d9a8a8604b174e8ef9279c41431c2f2");
    let large = Bytes::from_iter((0..=250).cycle().take(20_000));
    for (group, object, kept) in [
        ("inn", "sign", (Some("Ölkrug".into()), 2)),
        ("inn", "mug", (None, 2)),
        ("inn", "empty", (Some(Bytes::new()), 1)),
        ("library", "atlas", (Some(large), 1)),
    ] {
        world.get(group, object).unwrap();
        let Outcome::Read { value, version, provisional: false, .. } = outcome(&world) else {
            panic!("{object} is not read for good");
        };
        assert_eq!((value, version), kept, "{object}");
    }
    world.put("inn", "sign", "Closed", Some(2)).unwrap();
    assert!(matches!(outcome(&world), Outcome::Written { version: 3, provisional: false, .. }));

    assert_has_door_and_orc(&world);
}

#[test]
fn a_folder_of_format_1_is_migrated_once() {
    let (copy, world) = resume();
    world.put("inn", "mug", "new", Some(2)).unwrap();
    outcome(&world);
    drop(world);
    assert_eq!(fs::read_to_string(copy.path().join("format")).unwrap(), "palmier data folder 2\n");
    let world = World::named("meadow").listen(address(QUIC)).data_dir(copy.path()).start().unwrap();
    world.delete("inn", "mug", Some(3)).unwrap();
    assert!(matches!(outcome(&world), Outcome::Written { provisional: false, .. }));
    assert_has_door_and_orc(&world);
}

fn assert_has_door_and_orc(world: &World) {
    let things = Protocol::<String>::new("thing");
    world.add_protocol(&things).unwrap();
    let eye = world.watch(Interest::sphere(100.0), [0, 0]).unwrap();
    for (state, position) in [("a locked door", [3.0, 4.0, 0.0]), ("an orc", [-8.0, 1.5, 2.0])] {
        until(state, || {
            let mut seen = world.visible(eye).into_iter();
            seen.any(|it| things.state(&it).as_deref() == Some(state) && it.position == position)
        });
    }
}
