//! Starts peers, and picks those that they join through.

use std::time::Duration;

use anyhow::Result;
use palmier::sim::Nat;
use rand::RngExt;

use super::{participant::Participant, plan::Plan, roster::Roster, testbed::Testbed};
use crate::{
    game::{Meter, Player},
    measure::Author,
    random::{Random, Stream},
};

/// The addresses that a newcomer gets during the play, when some may be about to die.
const NEWCOMER_BOOTSTRAPS: usize = 3;
/// A peer whose part ends sooner than this is nobody's bootstrap.
const TIME_TO_JOIN: Duration = Duration::from_secs(2);

pub(super) struct Spawner<'a> {
    plan: &'a Plan,
    random: Random,
}

impl<'a> Spawner<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        Self { plan, random: Stream::Bootstraps.of(plan.seed, 0) }
    }

    /// Starts a part's peer, on the far side of a partition or not, and adds it to the roster.
    pub(super) fn spawn(
        &mut self,
        part: usize,
        far: bool,
        testbed: &mut impl Testbed,
        roster: &mut Roster,
        meter: &Meter,
    ) -> Result<()> {
        let (plan, index) = (self.plan, roster.spawned());
        let bootstraps = self.pick_bootstraps(far, roster, meter);
        let world = testbed.spawn(&bootstraps)?;
        let nat = if bootstraps.is_empty() { Nat::None } else { plan.faults.nat(index) };
        testbed.set_nat(index, nat);
        testbed.set_link(index, plan.faults.link.map(|links| links.of(index)));
        if plan.faults.is_rogue(index) {
            testbed.corrupt(&world);
        }
        let player = Player::new(world, plan.first_author + index as Author, meter);
        roster.add(Participant::new(plan, index, part, player, nat != Nat::None)?);
        if far {
            testbed.partition(&roster.cut_off([index]));
        }
        Ok(())
    }

    /// Random members on the newcomer's side of any partition.
    fn pick_bootstraps(&mut self, far: bool, roster: &Roster, meter: &Meter) -> Vec<usize> {
        let (spawned, playing) = (roster.spawned(), meter.measuring);
        let (scenario, soon) = (&self.plan.scenario, meter.played() + TIME_TO_JOIN);
        let stays = |peer: &Participant| {
            !peer.is_guest()
                && !peer.is_rogue()
                && (!playing || scenario.life(peer.part()).end >= soon)
        };
        let fits = |peer: &Participant| {
            peer.has_joined() && roster.is_far(peer.index()) == far && stays(peer)
        };
        let mut picked = Vec::new();
        for _ in 0..if playing { NEWCOMER_BOOTSTRAPS } else { 1 } {
            let drawn = (0..spawned).map(|_| self.random.random_range(0..spawned));
            let found = drawn
                .chain(0..spawned)
                .find(|other| roster.get(*other).is_some_and(fits) && !picked.contains(other));
            picked.extend(found);
        }
        if picked.is_empty() {
            // Those who come to an empty world at once must not each found their own.
            picked.extend(roster.iter().find(|peer| stays(peer)).map(Participant::index));
        }
        picked
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::{Faults, fixture};

    #[test]
    fn a_newcomer_joins_through_living_members_on_its_own_side() {
        // Every second peer is a guest.
        let plan = fixture::plan(8, Faults { guests: Some(0.5), ..Faults::default() });
        let (_testbed, mut roster, mut meter) = fixture::world(&plan);
        meter.measuring = true;
        roster.cut_off([0, 1, 2, 3]);
        roster.remove(4);
        let picked = [true, false].map(|far| {
            let mut picked = Spawner::new(&plan).pick_bootstraps(far, &roster, &meter);
            picked.sort_unstable();
            picked
        });
        assert_eq!(picked, [vec![0, 2], vec![6]]);
    }
}
