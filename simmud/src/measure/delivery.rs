//! Works out from ledgers what should have arrived, and what did.

use std::{collections::BTreeMap, ops::AddAssign, time::Duration};

use super::{Clock, Count, Group, LeastDelays, Ledger, Tally, ledger::Series};

/// A member must stay this long after an update for it to be expected there. It also counts as a
/// member this long after it asked, confirmed or not.
pub(crate) const GRACE: Duration = Duration::from_secs(2);

/// Each update times the other members that were there for it, and those that got it.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Deliveries {
    expected: u64,
    delivered: u64,
}

/// A stretch on the common clock, both ends included: of publishing, or of being owed updates.
struct Stretch<'a, T> {
    start: i128,
    end: i128,
    ledger: &'a Ledger,
    of: T,
}

type Publishing<'a> = Stretch<'a, Series>;
type Listening<'a> = Stretch<'a, ()>;

impl AddAssign for Deliveries {
    fn add_assign(&mut self, other: Self) {
        self.expected = self.expected.saturating_add(other.expected);
        self.delivered = self.delivered.saturating_add(other.delivered);
    }
}

impl Deliveries {
    /// Of all updates, between players on any clocks.
    pub(crate) fn of(ledgers: &[Ledger], least_delays: &LeastDelays) -> Self {
        Self::judge(ledgers, &least_delays.leads(), i128::MAX)
    }

    /// Of the updates from before `time`, between players on one clock.
    pub(super) fn before<'a>(ledgers: impl IntoIterator<Item = &'a Ledger>, time: u64) -> Self {
        Self::judge(ledgers, &BTreeMap::new(), i128::from(time) - 1)
    }

    /// Takes time in proportion to the stretches that overlap until `last`, however long the run.
    fn judge<'a>(
        ledgers: impl IntoIterator<Item = &'a Ledger>,
        leads: &BTreeMap<Clock, i128>,
        last: i128,
    ) -> Self {
        let mut groups: BTreeMap<Group, (Vec<Publishing>, Vec<Listening>)> = BTreeMap::new();
        for ledger in ledgers {
            let lead = leads.get(&ledger.clock).copied().unwrap_or(0);
            for &series in &ledger.published {
                let start = i128::from(series.start) - lead;
                let steps = i128::from(series.last) - i128::from(series.first);
                let end = start + steps * i128::from(series.period.get());
                let stretch = Stretch { start, end, ledger, of: series };
                groups.entry(series.group).or_default().0.push(stretch);
            }
            for membership in &ledger.memberships {
                let start = i128::from(membership.from) - lead + 1;
                let end = i128::from(membership.until) - lead - GRACE.as_micros() as i128;
                let stretch = Stretch { start, end: end.min(last), ledger, of: () };
                if stretch.start <= stretch.end {
                    groups.entry(membership.group).or_default().1.push(stretch);
                }
            }
        }
        let mut total = Self::default();
        for (mut publishing, mut listening) in groups.into_values() {
            publishing.sort_by_key(|stretch| stretch.start);
            listening.sort_by_key(|stretch| stretch.start);
            total.sweep(&publishing, &listening);
        }
        total
    }

    pub(crate) fn add_to(&self, tally: &mut Tally) {
        tally.add(Count::Expected, self.expected);
        tally.add(Count::Delivered, self.delivered);
    }

    /// Meets each overlapping pair once, when the earlier of the two comes up.
    fn sweep(&mut self, mut publishing: &[Publishing], mut listening: &[Listening]) {
        while let ([publisher, publishers @ ..], [listener, listeners @ ..]) =
            (publishing, listening)
        {
            if publisher.start <= listener.start {
                let met = listening.iter().take_while(|other| other.start <= publisher.end);
                met.for_each(|listener| self.count(publisher, listener));
                publishing = publishers;
            } else {
                let met = publishing.iter().take_while(|other| other.start <= listener.end);
                met.for_each(|publisher| self.count(publisher, listener));
                listening = listeners;
            }
        }
    }

    fn count(&mut self, publisher: &Publishing, listener: &Listening) {
        let (author, series) = (publisher.ledger.author, publisher.of);
        let period = i128::from(series.period.get());
        let early = (listener.start - publisher.start).max(0);
        let late = listener.end.min(publisher.end) - publisher.start;
        let low = i128::from(series.first) + (early + period - 1) / period;
        let high = i128::from(series.first) + late.div_euclid(period);
        let (Ok(low), Ok(high)) = (u32::try_from(low), u32::try_from(high)) else { return };
        if low > high || author == listener.ledger.author {
            return;
        }
        let received = listener.ledger.received.get(&author);
        let delivered = received.map_or(0, |ranges| ranges.count(low, high));
        *self += Self { expected: u64::from(high - low) + 1, delivered };
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{RngExt, seq::SliceRandom};

    use super::*;
    use crate::{measure::Membership, random::Stream};

    /// Coarse, so that updates often fall exactly on the ends of memberships.
    const STEP: u64 = 250_000;

    /// The model lists every update and every arrival singly, all on one true clock.
    #[test]
    fn agrees_with_a_count_of_single_updates_whatever_the_clocks() {
        let mut all = Deliveries::default();
        for seed in 0..300 {
            let mut random = Stream::Script.of(seed, 0);
            let players = random.random_range(2..7_u32);
            let leads: Vec<u64> = (0..players).map(|_| random.random_range(0..1 << 32)).collect();
            let mut ledgers: Vec<_> = (0..players).map(|n| Ledger::new(n.into(), n)).collect();
            let (mut updates, mut stays) = (Vec::new(), Vec::new());
            let mut least_delays = LeastDelays::default();
            for (player, ledger) in ledgers.iter_mut().enumerate() {
                let (lead, mut now) = (leads[player], 0);
                let period = STEP * random.random_range(1..4);
                for _ in 0..4 {
                    let (group, from) = (random.random_range(0..2), now);
                    for _ in 0..random.random_range(0..20) {
                        now += if random.random_bool(0.1) { STEP } else { period };
                        updates.push((player, ledger.next_number(), group, now));
                        ledger.publish(group, now + lead, period);
                    }
                    stays.push((player, group, from, now));
                    ledger.memberships.push(Membership {
                        group,
                        from: from + lead,
                        until: now + lead,
                    });
                }
                // A chain: most pairs of clocks never see each other.
                for other in (0..leads.len()).filter(|other| other.abs_diff(player) == 1) {
                    for delay in [90_000, 40_000, 70_000] {
                        let seeming = delay + lead as i64 - leads[other] as i64;
                        least_delays.record(other as u32, player as u32, seeming);
                    }
                }
            }

            let mut arrived = BTreeSet::new();
            for (player, ledger) in ledgers.iter_mut().enumerate() {
                let mut copies = [updates.clone(), updates.clone()].concat();
                copies.shuffle(&mut random);
                for &(author, number, ..) in &copies[..updates.len()] {
                    let new = arrived.insert((player, author, number));
                    assert_eq!(ledger.receive(author as u64, number), new, "seed {seed}");
                }
            }

            let mut model = Deliveries::default();
            for &(author, number, group, at) in &updates {
                for &(member, of, from, until) in &stays {
                    if member != author && of == group && from < at && at + 2_000_000 <= until {
                        model.expected += 1;
                        model.delivered += u64::from(arrived.contains(&(member, author, number)));
                    }
                }
            }
            let saved = serde_json::to_string(&ledgers).unwrap();
            let loaded: Vec<Ledger> = serde_json::from_str(&saved).unwrap();
            assert_eq!(Deliveries::of(&loaded, &least_delays), model, "seed {seed}");
            all += model;
        }
        assert!(10_000 < all.delivered && all.delivered < all.expected, "{all:?}");
    }
}
