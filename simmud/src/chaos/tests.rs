//! The checks must be able to fail: each test breaks one peer, and expects it to be caught.

use std::time::Duration;

use glam::DVec3;
use palmier::{CellStatus, Entity, Event, Interest, Outcome, Seen, Time, World};

use super::{
    Overrides, Plan,
    model::GROUPS,
    node::{Conduct, Sound},
    plan::{ENTITIES, Fault, Land, Theme},
    trial::Trial,
};

/// A small world with no faults, so that the broken peer is the only thing wrong with it.
fn plan(gentle: bool) -> Plan {
    let storm = Duration::from_secs(30);
    let plan = Plan::new(1, &Overrides::default()).unwrap();
    // A tight land, so that the first peer has much to see.
    let land = Land { centre: DVec3::ZERO, reach: DVec3::new(20.0, 20.0, 0.0) };
    Plan {
        peers: 6,
        land,
        entities: ENTITIES,
        theme: if gentle { Theme::Gentle } else { Theme::Mixed },
        host: false,
        litters: false,
        monsters: false,
        faults: Vec::new(),
        sites: Vec::new(),
        storm,
        ..plan
    }
}

#[track_caller]
fn assert_caught(gentle: bool, conduct: impl Conduct, violation: &str) {
    assert_caught_in(&plan(gentle), conduct, violation);
}

#[track_caller]
fn assert_caught_in(plan: &Plan, conduct: impl Conduct, violation: &str) {
    let found = format!("{:#}", Trial::new(plan, conduct).run().unwrap_err());
    assert!(found.contains(violation), "{found}");
}

/// A peer that tampers with its events.
struct Liar<F>(F);

impl<F: FnMut(&World, Event) -> Vec<Event>> Conduct for Liar<F> {
    fn report(&mut self, world: &World, event: Event) -> Vec<Event> {
        self.0(world, event)
    }
}

fn is_message(event: &Event) -> bool {
    matches!(event, Event::Message { .. })
}

#[test]
fn sound_peers_pass_and_a_seed_replays_exactly() {
    let run = || Trial::new(&plan(true), Sound).run().unwrap();
    let evidence = run();
    assert!(evidence.deliveries > 500 && evidence.writes > 50, "{evidence:?}");
    assert!(evidence.entries > 20 && evidence.cells > 13, "{evidence:?}");
    assert_eq!(evidence, run());
}

#[test]
fn a_peer_that_delivers_twice_is_caught() {
    let repeat = |_: &World, event: Event| vec![event.clone(); 1 + usize::from(is_message(&event))];
    assert_caught(false, Liar(repeat), "twice");
}

#[test]
fn a_peer_that_drops_some_key_updates_is_caught() {
    let mut count = 0;
    let lose = |_: &World, event| {
        count += 1;
        if is_message(&event) && count % 20 == 0 { Vec::new() } else { vec![event] }
    };
    assert_caught(false, Liar(lose), "without a gap");
}

#[test]
fn a_peer_that_falls_silent_is_caught() {
    let deaf = |_: &World, event| if is_message(&event) { Vec::new() } else { vec![event] };
    assert_caught(false, Liar(deaf), "lacks key update");
}

#[test]
fn a_peer_that_drops_out_of_the_ring_is_caught() {
    let quit = |world: &World, event| {
        if is_message(&event) {
            world.halt();
        }
        if event == Event::Stopped { Vec::new() } else { vec![event] }
    };
    assert_caught(false, Liar(quit), "peer 0 (run 0) is not in the world");
}

#[test]
fn a_peer_that_drops_out_of_its_trees_is_caught() {
    let quit = |world: &World, event| {
        GROUPS.into_iter().for_each(|group| world.unsubscribe(group));
        vec![event]
    };
    assert_caught(false, Liar(quit), "in the tree of");
}

#[test]
fn a_peer_that_names_the_wrong_owner_is_caught() {
    let misroute = |_: &World, mut event| {
        if let Event::Done { result: Ok(Outcome::Routed { owner, .. }), .. } = &mut event {
            *owner = 1.into();
        }
        vec![event]
    };
    assert_caught(false, Liar(misroute), "wrong owner");
}

#[test]
fn a_peer_that_reads_old_state_is_caught() {
    let forget = |_: &World, mut event| {
        if let Event::Done { result: Ok(Outcome::Read { value, version, .. }), .. } = &mut event {
            (*value, *version) = (None, 0);
        }
        vec![event]
    };
    assert_caught(true, Liar(forget), "went back");
}

#[test]
fn a_peer_that_ignores_the_expected_version_is_caught() {
    struct Blind;
    impl Conduct for Blind {
        fn expect(&self, _: Option<u64>) -> Option<u64> {
            None
        }
    }
    assert_caught(false, Blind, "that expected");
}

/// The first peer is cut off for long enough to play on a branch.
fn outage() -> Plan {
    let faults = vec![(Duration::from_secs(5), Fault::Partition(vec![0]))];
    let storm = Duration::from_secs(70);
    Plan { theme: Theme::Outages, entities: 0, monsters: true, faults, storm, ..plan(false) }
}

#[test]
fn a_sound_peer_that_is_cut_off_loses_writes_and_is_told() {
    let evidence = Trial::new(&outage(), Sound).run().unwrap();
    assert!(evidence.provisional > 5 && evidence.conflicts > 0, "{evidence:?}");
    assert!(evidence.adoptions > 0 && evidence.forks == 0, "{evidence:?}");
}

#[test]
fn a_peer_that_is_not_handed_back_its_lost_writes_is_caught() {
    let swallow = |_: &World, event| {
        Vec::from_iter((!matches!(event, Event::Conflict { .. })).then_some(event))
    };
    assert_caught_in(&outage(), Liar(swallow), "is lost");
}

#[test]
fn a_peer_that_calls_a_branch_final_is_caught() {
    let boast = |_: &World, mut event| {
        if let Event::Done { result: Ok(Outcome::Read { provisional, .. }), .. } = &mut event {
            *provisional = false;
        }
        vec![event]
    };
    assert_caught_in(&outage(), Liar(boast), "forked without cause");
    let impatient = |world: &World, event| {
        if event == Event::Offline {
            world.promote();
        }
        vec![event]
    };
    assert_caught_in(&outage(), Liar(impatient), "forked without cause");
}

#[test]
fn a_peer_that_spawns_what_is_spawned_already_is_caught() {
    let boast = |_: &World, mut event| {
        if let Event::Done { result: Ok(Outcome::Spawned { new, .. }), .. } = &mut event {
            *new = true;
        }
        vec![event]
    };
    assert_caught_in(&outage(), Liar(boast), "spawned twice");
}

#[test]
fn a_peer_whose_views_do_not_alternate_is_caught() {
    let enters = |event: &Event| matches!(event, Event::Entered { .. });
    let repeat = |_: &World, event: Event| vec![event.clone(); 1 + usize::from(enters(&event))];
    assert_caught(false, Liar(repeat), "entered a view twice");
    let hide = |_: &World, event| if enters(&event) { Vec::new() } else { vec![event] };
    assert_caught(false, Liar(hide), "without having entered");
}

#[test]
fn a_peer_that_draws_the_wrong_things_is_caught() {
    struct Painter(fn(&mut Vec<Seen>));
    impl Conduct for Painter {
        fn visible(&self, world: &World, observer: Entity) -> Vec<Seen> {
            let mut view = world.visible(observer);
            self.0(&mut view);
            view
        }
    }
    assert_caught(false, Painter(Vec::clear), "is missing");
    let nudge = |view: &mut Vec<Seen>| view.iter_mut().for_each(|seen| seen.position[0] += 0.01);
    assert_caught(false, Painter(nudge), "from its resting place");
    let dye = |view: &mut Vec<Seen>| view.iter_mut().for_each(|seen| seen.attributes ^= 8);
    assert_caught(false, Painter(dye), "wrong state");
}

#[test]
fn a_peer_that_keeps_its_cells_badly_is_caught() {
    struct Keeper(fn(&mut Vec<CellStatus>));
    impl Conduct for Keeper {
        fn cells(&self, world: &World) -> Vec<CellStatus> {
            let mut cells = world.cells();
            self.0(&mut cells);
            cells
        }
    }
    assert_caught(false, Keeper(|cells| cells.extend(cells.clone())), "two roots");
    assert_caught(false, Keeper(Vec::clear), "has no parent");
    // The counts stay right. Of two peers, the first is the root of some cell with several.
    let unlist = |cells: &mut Vec<CellStatus>| {
        for cell in cells.iter_mut().filter(|cell| cell.entities.len() > 1) {
            cell.entities[0] = cell.entities[1];
        }
    };
    assert_caught_in(&Plan { peers: 2, ..plan(false) }, Keeper(unlist), "not listed where it is");
    let kill = |cells: &mut Vec<CellStatus>| cells.iter_mut().for_each(|it| it.live = false);
    assert_caught(false, Keeper(kill), "about being live");
}

#[test]
fn a_peer_that_leaves_cells_behind_is_caught() {
    let linger = |world: &World, event| {
        if event == Event::Joined {
            world.watch(Interest::sphere(1.0), [500_000.0, 0.0]).unwrap();
        }
        vec![event]
    };
    assert_caught(false, Liar(linger), "is still there");
}

#[test]
fn a_peer_with_a_bad_clock_is_caught() {
    struct Clock(fn(u64) -> u64);
    impl Conduct for Clock {
        fn clock(&self, world: &World) -> Time {
            Time::from_micros(self.0(world.clock().as_micros()))
        }
    }
    assert_caught(false, Clock(|micros| micros % 20_000_000), "ran backwards");
    assert_caught(false, Clock(|micros| micros + 20_000), "clocks differ");
}
