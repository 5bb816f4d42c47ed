//! The offsets between the clocks of several machines.

use std::collections::{BTreeMap, VecDeque, btree_map::Entry};

use serde::{Deserialize, Serialize};

/// The most clocks that one process keeps track of.
const MAX_CLOCKS: usize = 4096;

/// Names a clock. The processes of one machine share theirs.
pub(crate) type Clock = u32;

/// For each receiving clock and each sending clock, the least that an update seemed to take, in
/// microseconds. That is the least true delay plus the receiver's lead.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct LeastDelays(BTreeMap<Clock, BTreeMap<Clock, i64>>);

impl LeastDelays {
    pub(crate) fn record(&mut self, sender: Clock, receiver: Clock, delay: i64) {
        let senders = self.0.entry(receiver).or_default();
        if senders.len() < MAX_CLOCKS || senders.contains_key(&sender) {
            senders.entry(sender).and_modify(|least| *least = delay.min(*least)).or_insert(delay);
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        for (&receiver, senders) in &other.0 {
            for (&sender, &delay) in senders {
                self.record(sender, receiver, delay);
            }
        }
    }

    /// How far each clock is ahead of a common one, if the least delay is the same both ways.
    /// Where updates went one way only, that delay is taken to be zero.
    pub(super) fn leads(&self) -> BTreeMap<Clock, i128> {
        let mut pairs: BTreeMap<Clock, BTreeMap<Clock, i128>> = BTreeMap::new();
        for (&receiver, senders) in &self.0 {
            for (&sender, &there) in senders {
                let back = self.0.get(&sender).and_then(|senders| senders.get(&receiver));
                let there = i128::from(there);
                let lead = back.map_or(there, |&back| (there - i128::from(back)) / 2);
                pairs.entry(sender).or_default().insert(receiver, lead);
                pairs.entry(receiver).or_default().insert(sender, -lead);
            }
        }
        let mut leads = BTreeMap::new();
        for &first in pairs.keys() {
            // Breadth first, because every step adds its error.
            let mut queue = VecDeque::from([(first, 0)]);
            while let Some((clock, lead)) = queue.pop_front() {
                if let Entry::Vacant(entry) = leads.entry(clock) {
                    entry.insert(lead);
                    queue.extend(pairs[&clock].iter().map(|(&next, step)| (next, lead + step)));
                }
            }
        }
        leads
    }
}
