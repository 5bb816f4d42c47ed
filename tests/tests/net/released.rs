//! What releases have promised. `tests/README.md` describes the records.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use palmier::{Bytes, Event, Interest, Outcome, Protocol, Topic, World};
use protox::prost_reflect::{Cardinality, DescriptorPool};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::{
    strangers::{Stranger, run},
    support::{QUIC, address, until},
    world::next,
};

/// The private key of the peer whose packets were recorded.
const VISITOR: [u8; 32] = [7; 32];

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn record(name: &str) -> PathBuf {
    workspace().join("tests/released").join(name)
}

/// Compares a listing with its record. With `RECORD` set, new lines are added to that.
fn assert_kept(name: &str, listing: BTreeSet<String>) {
    let recorded = fs::read_to_string(record(name)).unwrap();
    let recorded: BTreeSet<_> = recorded.lines().map(String::from).collect();
    let broken = Vec::from_iter(recorded.difference(&listing));
    assert!(broken.is_empty(), "released in {name}, and now changed or gone: {broken:#?}");
    if env::var_os("RECORD").is_some() {
        return fs::write(record(name), String::from_iter(listing.into_iter().map(|it| it + "\n")))
            .unwrap();
    }
    let new = Vec::from_iter(listing.difference(&recorded));
    assert!(new.is_empty(), "not in {name}; if it breaks nobody, run with RECORD=1: {new:#?}");
}

#[test]
#[ignore = "builds the documentation, and reads the JSON of one version of rustdoc"]
fn the_public_api_is_kept() {
    let built = Command::new(env!("CARGO"))
        .args(["doc", "--workspace", "--no-deps"])
        .env("RUSTDOC", workspace().join(".ci/rustdoc"))
        .env("RUSTDOCFLAGS", "-Z unstable-options --output-format json")
        .current_dir(workspace())
        .status();
    assert!(built.unwrap().success());
    for name in ["palmier", "palmier_overlay", "palmier_scribe"] {
        let json = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("../doc/{name}.json"));
        let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build();
        let items = api.unwrap().into_items().map(|item| item.to_string());
        // These come and go with the compiler and with private fields.
        let incidental = ["Freeze", "UnsafeUnpin", "UnwindSafe", "StructuralPartialEq"];
        let items = items.filter(|item| !incidental.iter().any(|name| item.contains(name)));
        assert_kept(&format!("api/{name}.txt"), items.collect());
    }
}

#[test]
fn every_wire_message_keeps_its_fields() {
    let folder = workspace().join("proto/proto");
    let files = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path());
    let pool = DescriptorPool::from_file_descriptor_set(protox::compile(files, [&folder]).unwrap());
    let (pool, mut listing) = (pool.unwrap(), BTreeSet::new());
    for message in pool.all_messages() {
        listing.extend(message.fields().map(|field| {
            let count = match (field.cardinality(), field.containing_oneof()) {
                (Cardinality::Repeated, _) => "repeated ".into(),
                (_, Some(choice)) if !choice.is_synthetic() => format!("oneof {} ", choice.name()),
                (_, Some(_)) => "optional ".into(),
                _ => String::new(),
            };
            format!("{} = {}: {count}{:?}", field.full_name(), field.number(), field.kind())
        }));
    }
    for choice in pool.all_enums() {
        listing.extend(choice.values().map(|it| format!("{} = {}", it.full_name(), it.number())));
    }
    assert_kept("wire.txt", listing);
}

/// Starts a peer from a copy of the recorded folder.
fn resume() -> (TempDir, World) {
    let copy = TempDir::new().unwrap();
    for file in fs::read_dir(record("folder-1")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    let world = World::named("meadow").listen(address(QUIC)).data_dir(copy.path()).start();
    (copy, world.unwrap())
}

fn outcome(world: &World) -> Outcome {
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
        let Outcome::Read { value, version, .. } = outcome(&world) else { panic!("not read") };
        assert_eq!((value, version), kept, "{object}");
    }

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

#[test]
fn the_packets_of_the_first_release_are_understood() {
    let (_copy, host) = resume();
    host.enter_region("inn", "the host").unwrap();
    outcome(&host);
    let bells = Topic::<u32>::new("bell");
    let ear = host.watch(Interest::sphere(100.0), [500, 500]).unwrap();
    host.listen(ear, &bells).start().unwrap();

    let runtime = Runtime::new().unwrap();
    let _call = run(&runtime, async {
        let (mut visitor, _) = Stranger::with_key(VISITOR).await;
        let mut call = visitor.dial(&host.addresses()[0]).await;
        call.write(&fs::read(record("visit-0.1.0.bin")).unwrap()).await.unwrap();
        (visitor, call)
    });

    let mut missing = BTreeSet::from(
        ["avatar", "update", "key update", "letter", "routed", "value", "walker", "bell 12"]
            .map(String::from),
    );
    let text = |data: &[u8]| String::from_utf8_lossy(data).into_owned();
    while !missing.is_empty() {
        let came = next(&host, |event| match event {
            Event::Arrived { avatar: data, .. }
            | Event::Message { data, .. }
            | Event::Direct { data, .. }
            | Event::Routed { data, .. } => Some(text(&data)),
            Event::Object { object, .. } => object.value.map(|value| text(&value)),
            Event::Entered { seen, .. } => Some(seen.name.to_string()),
            Event::Heard { occurrence, .. } => Some(format!("bell {}", bells.read(&occurrence)?)),
            _ => None,
        });
        missing.remove(&came);
        println!("{came:?} has come; missing: {missing:?}");
    }
    assert_eq!((host.counters().malformed, host.counters().forged), (0, 0));
}
