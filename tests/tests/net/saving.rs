//! What a game has saved outlives its `main`, and its data folder its world.

use std::time::Duration;

use palmier::{Act, Builder, Error, Event, Interest, Outcome, Protocol, World};
use tempfile::TempDir;
use tokio::runtime;

use crate::{
    released::outcome,
    support::{QUIC, address, until},
    world::next,
};

fn meadow() -> Builder {
    World::named("meadow").listen(address(QUIC))
}

fn joiner(through: &World) -> World {
    meadow().bootstrap(address(&through.addresses()[0])).start().unwrap()
}

fn joined(world: World) -> World {
    next(&world, |event| (event == Event::Joined).then_some(()));
    world
}

#[track_caller]
fn assert_saved(world: &World, group: &str) {
    world.get(group, "save").unwrap();
    let read = outcome(world);
    let kept =
        matches!(&read, Outcome::Read { value: Some(it), provisional: false, .. } if it == group);
    assert!(kept, "{group}: {read:?}");
}

/// The ways in which a `main` runs a game.
const MAINS: [fn(&dyn Fn()); 3] = [
    |game| game(),
    |game| on(runtime::Builder::new_multi_thread(), game),
    |game| on(runtime::Builder::new_current_thread(), game),
];

fn on(mut runtime: runtime::Builder, game: &dyn Fn()) {
    runtime.enable_all().build().unwrap().block_on(async { game() });
}

#[test]
fn a_put_just_before_main_returns_is_kept_and_no_ghost_remains() {
    let (host, players) = (meadow().start().unwrap(), Protocol::<()>::new("player"));
    host.add_protocol(&players).unwrap();
    let eye = host.watch(Interest::sphere(100.0), [0, 0]).unwrap();
    for (index, main) in MAINS.into_iter().enumerate() {
        let group = format!("player {index}");
        main(&|| {
            let world = joiner(&host);
            world.spawn(&players, "Ada", &()).at([1, 1]).unwrap();
            until("she is seen", || host.visible(eye).len() == 1);
            world.put(&group, "save", group.clone(), None).unwrap();
        });
        let left = std::time::Instant::now();
        until("she is gone", || host.visible(eye).is_empty() && host.status().leaf_set.is_empty());
        // A crash takes longer to notice.
        assert!(left.elapsed() < Duration::from_secs(2), "{:?}", left.elapsed());
        assert_saved(&host, &group);
    }
}

#[test]
fn a_put_is_kept_though_main_returns_before_the_peer_has_joined() {
    let (host, folder) = (joined(meadow().start().unwrap()), TempDir::new().unwrap());
    let founder = || meadow().data_dir(folder.path()).start().unwrap();
    for (index, main) in MAINS.into_iter().enumerate() {
        let group = format!("player {index}");
        main(&|| _ = joiner(&host).put(&group, "save", group.clone(), None).unwrap());
        assert_saved(&host, &group);
        main(&|| _ = founder().put(&group, "save", group.clone(), None).unwrap());
        assert_saved(&founder(), &group);
    }
}

#[test]
fn the_clock_goes_on_after_a_restart() {
    let folder = TempDir::new().unwrap();
    let start = || joined(meadow().data_dir(folder.path()).start().unwrap());
    for crash in [true, false] {
        let world = start();
        let later = world.clock() + Duration::from_millis(500);
        until("time has passed", || world.clock() > later);
        if crash {
            world.halt();
        }
        drop(world);
        let resumed = start().clock();
        assert!(later < resumed && resumed < later + Duration::from_secs(60), "{resumed:?}");
    }
}

#[test]
fn a_rule_given_to_the_builder_judges_the_very_first_write() {
    let folder = TempDir::new().unwrap();
    for builder in [meadow(), meadow().data_dir(folder.path())] {
        let rule = |act: &Act| !matches!(act, Act::Write { object: "cheat", .. });
        let world = builder.vet(rule).start().unwrap();
        world.put("inn", "cheat", "gold", None).unwrap();
        let done = |event| if let Event::Done { result, .. } = event { Some(result) } else { None };
        assert_eq!(next(&world, done), Err(Error::Vetoed));
        world.put("inn", "save", "inn", None).unwrap();
        outcome(&world);
        assert_saved(&world, "inn");
    }
}

#[test]
fn the_last_peer_with_a_folder_leaves_at_once() {
    let folder = TempDir::new().unwrap();
    let world = meadow().data_dir(folder.path()).start().unwrap();
    world.put("inn", "save", "inn", None).unwrap();
    outcome(&world);
    let start = std::time::Instant::now();
    drop(world);
    // Waiting in vain for a successor takes 12 s.
    assert!(start.elapsed() < Duration::from_secs(6), "{:?}", start.elapsed());
}
