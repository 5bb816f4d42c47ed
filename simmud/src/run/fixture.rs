//! Small worlds for the tests of a run's parts.

use std::time::Duration;

use palmier::{Profile, Settings, Time, sim::Delays};

use super::{Faults, Plan, Simulated, Testbed, roster::Roster, spawner::Spawner};
use crate::game::{Meter, Scenario};

pub(super) fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(super) fn at(seconds: u64) -> Time {
    Time::from_micros(seconds * 1_000_000)
}

/// A broadcast, whose first peer is essential.
pub(super) fn plan(peers: usize, faults: Faults) -> Plan {
    Plan {
        scenario: Scenario::Broadcast,
        peers,
        seed: 1,
        warmup: Duration::ZERO,
        duration: Some(seconds(60)),
        reliable: false,
        faults,
        leaf_set: 8,
        shared: false,
        first_author: 0,
        quiet: true,
    }
}

/// The peers of a plan, all joined. Their scripts do not run.
pub(super) fn world(plan: &Plan) -> (Simulated, Roster, Meter) {
    let mut settings = Settings::new(Profile::Fast);
    settings.set("leaf-set", &plan.leaf_set.to_string()).unwrap();
    let mut testbed = Simulated::new(plan.seed, Delays::uniform(), false, settings);
    let (mut roster, mut meter) = (Roster::default(), Meter::new(testbed.now(), 0, false));
    let mut spawner = Spawner::new(plan);
    for part in 0..plan.peers {
        spawner.spawn(part, false, &mut testbed, &mut roster, &meter).unwrap();
        pass(&mut testbed, seconds(3));
        roster.join(part);
    }
    meter.now = testbed.now();
    (testbed, roster, meter)
}

pub(super) fn pass(testbed: &mut Simulated, span: Duration) {
    let until = testbed.now() + span;
    while testbed.step(until).is_some() {}
}
