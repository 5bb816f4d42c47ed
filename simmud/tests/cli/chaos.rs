//! `chaos`.

use crate::process::{fails, figure, report};

#[test]
fn a_few_seeds_break_no_invariant() {
    let summary = report("chaos --seeds 12", &[]);
    assert_eq!(figure(&summary, "seeds"), 12.0);
    let objects = ["faults", "deliveries", "writes", "provisional", "conflicts", "adoptions"];
    let events = ["heard", "steps", "amendments", "zone_members", "searches", "split_event_cells"];
    for checked in objects.into_iter().chain(events).chain(["hits", "items"]) {
        assert!(figure(&summary, checked) > 0.0, "{summary}");
    }
}

/// Gifts from owners that were cut off, a spawn that meets a gift, a member's copy before a holder's,
/// a root that returns with its branch, one that owns what it should list, a doubt that was lost,
/// a splinter of survivors, a claim that reached two roots, a voter that missed a new line, an
/// adoption that crossed a new listing, owners that yield to a dormant entity's record, two lost leaves
/// that have both moved, a founder that nobody remembers, a guest that knows many dead members,
/// the retry of a write that its trunk has dropped, a giver that is the root of the record and loses
/// the receiver, an owner that dies as it begins a generation, a despawn on a branch that outranks
/// the owner, a second adoption that crosses a leave, a gift that outlasts an outage, a giver
/// that dies before the receiver has saved, a host that moves, a write that wins one merge and
/// loses another, a root that adopts a follower as it loses its link to it, an owner that is
/// paused while its new entity should move to a smaller cell, a new root that is given the copy of
/// another trunk, and a wary author's burst of writes.
#[test]
#[ignore = "it takes minutes; `.ci/packages` runs it"]
fn seeds_with_rare_turns_break_no_invariant() {
    let seeds = [
        15, 21, 287, 322, 731, 1038, 1194, 1562, 2577, 41024, 43250, 44306, 44581, 411760, 412044,
        430085, 430155, 441652, 450229, 450952, 470057, 481118, 510390, 511339, 560091, 580273,
        411562, 411855,
    ];
    for seed in seeds {
        assert_eq!(figure(&report(&format!("chaos --seed {seed}"), &[]), "seeds"), 1.0);
    }
}

/// A zone whose root changes twice in a partition, copies that lapse and return, a ledger that is
/// back from a partition, copies that come before a restart or between two listeners, a guest that
/// raises from outside, listeners that are paused and then move, a name whose root crashes, a child
/// that has restarted, two roots that cannot link, a slow way through the cells, roots that die
/// with a post, new roots on both sides of a partition, a cancellation that comes late, and an event
/// that is held while its listener goes, or is on its way to a root that restarts.
#[test]
#[ignore = "it takes minutes; `.ci/packages` runs it"]
fn seeds_with_rare_turns_of_events_break_no_invariant() {
    let seeds = [
        30050, 501148, 501542, 501156, 501528, 502180, 510108, 510183, 510644, 510547, 511088,
        530618, 531074, 531528, 531629, 531740, 531854, 541078, 541194, 580096, 580119,
    ];
    for seed in seeds {
        assert_eq!(figure(&report(&format!("chaos --seed {seed}"), &[]), "seeds"), 1.0);
    }
}

#[test]
fn bad_arguments_are_refused_before_any_seed_runs() {
    fails("chaos --seeds 0", &[], 2, "--seeds");
    fails("chaos --seeds 5 --leaf-set 9", &[], 2, "leaf-set");
}
