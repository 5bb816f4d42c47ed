//! The checks must be able to fail: each test breaks one peer, and expects it to be caught.

use std::{sync::Arc, time::Duration};

use glam::DVec3;
use palmier::{
    CellStatus, Entity, Event, EventCellStatus, Interest, Outcome, Seen, SharedTime, World,
};

use super::{
    Overrides, Plan,
    model::GROUPS,
    node::{Behaviour, Honest},
    plan::{ENTITIES, Fault, Terrain, Theme},
    trial::Trial,
};

/// A small world with no faults, so that the broken peer is the only thing wrong with it.
fn plan(gentle: bool) -> Plan {
    let fault_phase = Duration::from_secs(30);
    let plan = Plan::new(1, &Overrides::default()).unwrap();
    // A tight terrain, so that the first peer has much to see.
    let terrain = Terrain { centre: DVec3::ZERO, reach: DVec3::new(20.0, 20.0, 0.0) };
    Plan {
        peers: 6,
        terrain,
        entities: ENTITIES,
        theme: if gentle { Theme::Gentle } else { Theme::Mixed },
        host: false,
        mass_deletes: false,
        monsters: false,
        events: false,
        faults: Vec::new(),
        sites: Vec::new(),
        fault_phase,
        ..plan
    }
}

#[track_caller]
fn assert_caught(gentle: bool, behaviour: impl Behaviour, violation: &str) {
    assert_caught_in(&plan(gentle), behaviour, violation);
}

#[track_caller]
fn assert_caught_in(plan: &Plan, behaviour: impl Behaviour, violation: &str) {
    let found = format!("{:#}", Trial::new(plan, behaviour).run().unwrap_err());
    assert!(found.contains(violation), "{found}");
}

/// A peer that tampers with its events.
struct Liar<F>(F);

impl<F: FnMut(&World, Event) -> Vec<Event>> Behaviour for Liar<F> {
    fn report(&mut self, world: &World, event: Event) -> Vec<Event> {
        self.0(world, event)
    }
}

fn is_message(event: &Event) -> bool {
    matches!(event, Event::Message { .. })
}

#[test]
fn honest_peers_pass_and_a_seed_replays_exactly() {
    let run = || Trial::new(&plan(true), Honest).run().unwrap();
    let coverage = run();
    assert!(coverage.deliveries > 500 && coverage.writes > 50, "{coverage:?}");
    assert!(coverage.entries > 20 && coverage.cells > 13, "{coverage:?}");
    assert_eq!(coverage, run());
}

#[test]
fn a_peer_that_delivers_twice_is_caught() {
    let repeat = |_: &World, event: Event| vec![event.clone(); 1 + usize::from(is_message(&event))];
    assert_caught(false, Liar(repeat), "twice");
}

#[test]
fn a_peer_that_drops_some_reliable_messages_is_caught() {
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
    assert_caught(false, Liar(deaf), "lacks reliable message");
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
    impl Behaviour for Blind {
        fn expect(&self, _: Option<u64>) -> Option<u64> {
            None
        }
    }
    assert_caught(false, Blind, "that expected");
}

/// The first peer is cut off for long enough to play on a branch.
fn outage() -> Plan {
    let faults = vec![(Duration::from_secs(5), Fault::Partition(vec![0]))];
    let fault_phase = Duration::from_secs(70);
    Plan { theme: Theme::Outages, entities: 0, monsters: true, faults, fault_phase, ..plan(false) }
}

#[test]
fn an_honest_peer_that_is_cut_off_loses_writes_and_is_told() {
    let coverage = Trial::new(&outage(), Honest).run().unwrap();
    assert!(coverage.provisional > 5 && coverage.conflicts > 0, "{coverage:?}");
    assert!(coverage.adoptions > 0 && coverage.forks == 0, "{coverage:?}");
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
    impl Behaviour for Painter {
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
    impl Behaviour for Keeper {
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
    impl Behaviour for Clock {
        fn clock(&self, world: &World) -> SharedTime {
            SharedTime::from_micros(self.0(world.clock().as_micros()))
        }
    }
    assert_caught(false, Clock(|micros| micros % 20_000_000), "ran backwards");
    assert_caught(false, Clock(|micros| micros + 20_000), "clocks differ");
}

/// Enough peers listen to split a cell.
fn eventful() -> Plan {
    Plan { peers: 10, entities: 0, events: true, ..plan(true) }
}

#[track_caller]
fn assert_caught_with_events(lie: impl FnMut(&World, Event) -> Vec<Event>, violation: &str) {
    assert_caught_in(&eventful(), Liar(lie), violation);
}

/// Whether it is a step, if it is something heard.
fn is_step(event: &Event) -> Option<bool> {
    if let Event::Heard { occurrence, .. } = event { Some(occurrence.step.is_some()) } else { None }
}

#[test]
fn honest_peers_hear_their_events_and_a_seed_replays_exactly() {
    let run = || Trial::new(&eventful(), Honest).run().unwrap();
    let coverage = run();
    assert!(coverage.heard > 100 && coverage.reported_losses == 0, "{coverage:?}");
    assert!(coverage.steps > 100 && coverage.amendments > 2, "{coverage:?}");
    assert!(coverage.zone_members > 10 && coverage.searches > 10, "{coverage:?}");
    assert!(coverage.split_event_cells > 0, "{coverage:?}");
    assert_eq!(coverage, run());
}

#[test]
fn a_peer_that_repeats_or_drops_events_or_steps_is_caught() {
    for steps in [false, true] {
        let times = |times| {
            move |_: &World, event: Event| {
                vec![event.clone(); if is_step(&event) == Some(steps) { times } else { 1 }]
            }
        };
        assert_caught_with_events(times(2), "twice");
        assert_caught_with_events(times(0), "did not hear");
    }
}

#[test]
fn a_peer_that_makes_events_up_is_caught() {
    for (steps, violation) in [(false, "was not raised"), (true, "which no version gives")] {
        let backdate = |_: &World, mut event: Event| {
            if let (true, Event::Heard { occurrence, .. }) =
                (is_step(&event) == Some(steps), &mut event)
            {
                Arc::make_mut(occurrence).time = SharedTime::ZERO;
            }
            vec![event]
        };
        assert_caught_with_events(backdate, violation);
    }
}

/// A peer that tampers with the outcomes of its requests.
fn forger(forge: impl Fn(&mut Outcome)) -> impl FnMut(&World, Event) -> Vec<Event> {
    move |_, mut event| {
        if let Event::Done { result: Ok(outcome), .. } = &mut event {
            forge(outcome);
        }
        vec![event]
    }
}

#[test]
fn a_peer_that_is_told_another_step_than_listeners_follow_is_caught() {
    let delay = |outcome: &mut Outcome| {
        if let Outcome::Amended { step, .. } = outcome {
            *step += 2;
        }
    };
    let plan = Plan { peers: 2, ..eventful() };
    assert_caught_in(&plan, Liar(forger(delay)), "step");
}

#[test]
fn a_peer_that_lists_zones_badly_is_caught() {
    let forge = |change: fn(&mut Vec<palmier::ZoneMember>)| {
        forger(move |outcome| {
            if let Outcome::ZoneMembers { members, .. } = outcome {
                change(members);
            }
        })
    };
    let plan = Plan { peers: 3, ..eventful() };
    assert_caught_in(&plan, Liar(forge(Vec::clear)), "lacks");
    let misplace = forge(|members| members.iter_mut().for_each(|it| it.zone = "moon".into()));
    assert_caught_in(&plan, Liar(misplace), "which is not in moon");
}

#[test]
fn a_peer_that_finds_the_wrong_things_is_caught() {
    let forge = |change: fn(&mut Option<Box<Seen>>)| {
        forger(move |outcome| {
            if let Outcome::Found { seen, .. } = outcome {
                change(seen);
            }
        })
    };
    assert_caught_with_events(forge(|seen| *seen = None), "did not find");
    let disown = forge(|seen| seen.iter_mut().for_each(|seen| seen.owner = 1.into()));
    assert_caught_with_events(disown, "the wrong owner");
}

#[test]
fn a_peer_that_keeps_its_event_cells_badly_is_caught() {
    struct Broker(fn(&mut Vec<EventCellStatus>));
    impl Behaviour for Broker {
        fn event_cells(&self, world: &World) -> Vec<EventCellStatus> {
            let mut cells = world.event_cells();
            self.0(&mut cells);
            cells
        }
    }
    let plan = Plan { peers: 1, ..eventful() };
    assert_caught_in(&plan, Broker(|cells| cells.extend(cells.clone())), "two roots");
    assert_caught_in(&plan, Broker(Vec::clear), "no event cell serves");
    let inflate =
        |cells: &mut Vec<EventCellStatus>| cells.iter_mut().for_each(|it| it.listeners += 9);
    assert_caught_in(&plan, Broker(inflate), "listen there");
}

#[test]
fn a_seed_that_never_ends_is_named() {
    let summary = super::try_all(7..8, std::time::Duration::from_millis(1), |_| {
        loop {
            std::thread::park();
        }
    });
    assert_eq!((summary.seeds, Vec::from_iter(summary.violations.into_keys())), (1, vec![7]));
}

/// A paused owner returns as the root of its entity's record, which the root in between has written on.
#[test]
fn an_owner_that_returns_as_the_root_undoes_no_answered_hit() {
    super::attempt(411484, &Overrides { arena: true, ..Overrides::default() }).unwrap();
}
