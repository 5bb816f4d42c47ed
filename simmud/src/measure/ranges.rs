//! A set of sequence numbers.

use rangemap::RangeInclusiveSet;
use serde::{Deserialize, Serialize};

/// The first and last number of each unbroken range, in rising order.
type Saved = Vec<(u32, u32)>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(into = "Saved", try_from = "Saved")]
pub(crate) struct Ranges {
    /// The first and last of the highest numbers. Nearly every delivery extends them, and a tree
    /// for each pair of players would slow a simulation down.
    top: Option<(u32, u32)>,
    lower: RangeInclusiveSet<u32>,
}

impl Ranges {
    /// Adds `number`, and says whether it is new.
    pub(crate) fn insert(&mut self, number: u32) -> bool {
        match &mut self.top {
            Some((_, last)) if last.checked_add(1) == Some(number) => *last = number,
            Some((first, last)) if number <= *last => {
                if number >= *first || self.lower.contains(&number) {
                    return false;
                }
                self.lower.insert(number..=number);
            }
            top => self.lower.extend(top.replace((number, number)).map(|(a, b)| a..=b)),
        }
        true
    }

    /// Lets go of the numbers up to `number`. Some of them may stay.
    pub(crate) fn drop_up_to(&mut self, number: u32) {
        self.lower.remove(0..=number);
        self.top.take_if(|&mut (_, last)| last <= number);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.top.is_none()
    }

    /// How many of the numbers from `low` to `high`, both included, are in the set.
    pub(crate) fn count(&self, low: u32, high: u32) -> u64 {
        let lower = self.lower.overlapping(low..=high).map(|range| (*range.start(), *range.end()));
        let inside = |(first, last): (u32, u32)| last.min(high).checked_sub(first.max(low));
        lower.chain(self.top).filter_map(inside).map(|steps| u64::from(steps) + 1).sum()
    }
}

impl From<Ranges> for Saved {
    fn from(Ranges { top, lower: mut all }: Ranges) -> Self {
        all.extend(top.map(|(first, last)| first..=last));
        all.into_iter().map(|range| range.into_inner()).collect()
    }
}

impl TryFrom<Saved> for Ranges {
    type Error = &'static str;

    fn try_from(mut ranges: Saved) -> Result<Self, Self::Error> {
        let ordered = ranges.iter().all(|(first, last)| first <= last)
            && ranges.windows(2).all(|pair| pair[0].1 < pair[1].0);
        if !ordered {
            return Err("ranges of sequence numbers are out of order");
        }
        let top = ranges.pop();
        Ok(Self { top, lower: ranges.into_iter().map(|(first, last)| first..=last).collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_numbers_close_the_gaps_up_to_the_ends_of_the_type() {
        let mut ranges = Ranges::default();
        let new = [1, 2, 5, 4, 2, 5, 4, 3, u32::MAX, 0, u32::MAX - 1].map(|it| ranges.insert(it));
        assert_eq!(new, [true, true, true, true, false, false, false, true, true, true, true]);
        assert_eq!([(0, u32::MAX), (2, 4), (6, 9)].map(|(a, b)| ranges.count(a, b)), [8, 3, 0]);
        assert_eq!(Saved::from(ranges.clone()), [(0, 5), (u32::MAX - 1, u32::MAX)]);
        ranges.drop_up_to(u32::MAX - 1);
        assert_eq!(ranges.count(0, u32::MAX), 1);
        ranges.drop_up_to(u32::MAX);
        assert!(ranges.is_empty());
    }
}
