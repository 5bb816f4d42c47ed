//! A set of sequence numbers.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// The first and last number of each unbroken range, in rising order.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(into = "Vec<(u32, u32)>", try_from = "Vec<(u32, u32)>")]
pub(crate) struct Ranges(SmallVec<[(u32, u32); 2]>);

impl Ranges {
    /// Adds `number`, and says whether it is new.
    pub(crate) fn insert(&mut self, number: u32) -> bool {
        let ranges = &mut self.0;
        let next = ranges.partition_point(|&(_, last)| last < number);
        if ranges.get(next).is_some_and(|&(first, _)| first <= number) {
            return false;
        }
        let follows = next > 0 && ranges[next - 1].1 + 1 == number;
        let precedes = ranges.get(next).is_some_and(|&(first, _)| first - 1 == number);
        match (follows, precedes) {
            (true, true) => ranges[next - 1].1 = ranges.remove(next).1,
            (true, false) => ranges[next - 1].1 = number,
            (false, true) => ranges[next].0 = number,
            (false, false) => ranges.insert(next, (number, number)),
        }
        true
    }

    /// Drops the ranges that hold no number above `number`.
    pub(crate) fn drop_up_to(&mut self, number: u32) {
        self.0.retain(|&mut (_, last)| last > number);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many of the numbers from `low` to `high`, both included, are in the set.
    pub(crate) fn count(&self, low: u32, high: u32) -> u64 {
        let start = self.0.partition_point(|&(_, last)| last < low);
        let touched = self.0[start..].iter().take_while(|&&(first, _)| first <= high);
        touched.map(|&(first, last)| u64::from(last.min(high) - first.max(low)) + 1).sum()
    }
}

impl From<Ranges> for Vec<(u32, u32)> {
    fn from(ranges: Ranges) -> Self {
        ranges.0.into_vec()
    }
}

impl TryFrom<Vec<(u32, u32)>> for Ranges {
    type Error = &'static str;

    fn try_from(ranges: Vec<(u32, u32)>) -> Result<Self, Self::Error> {
        let ordered = ranges.iter().all(|(first, last)| first <= last)
            && ranges.windows(2).all(|pair| pair[0].1 < pair[1].0);
        ordered.then(|| Self(ranges.into())).ok_or("ranges of sequence numbers are out of order")
    }
}
