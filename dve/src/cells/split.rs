//! When a cell is split.

use std::time::Duration;

use palmier_overlay::Time;

/// A split cell merges when its children have held less than a third of a crowd for this long. The
/// gap in both numbers and time keeps it from flapping.
const SPARSE: usize = 3;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Split {
    until: Time,
}

impl Split {
    /// That of a cell which a former root has split.
    pub(crate) fn inherited(now: Time) -> Self {
        Self { until: now + PATIENCE }
    }

    pub(crate) fn holds(self, now: Time) -> bool {
        now < self.until
    }

    /// Takes how many in the cell's space would fit its children, and how many of them are there.
    pub(crate) fn count(&mut self, now: Time, crowd: usize, fitting: usize, below: usize) {
        if fitting > crowd || below.saturating_mul(SPARSE) >= crowd {
            *self = Self::inherited(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_splits_past_a_crowd_and_merges_well_below_it() {
        let (mut split, at) =
            (Split::default(), |seconds| Time::ZERO + Duration::from_secs(seconds));
        let counts = [(0, 9, 0), (1, 10, 0), (10, 3, 3), (19, 2, 2), (20, 2, 2)];
        let splits = counts.map(|(time, fitting, below)| {
            split.count(at(time), 9, fitting, below);
            split.holds(at(time))
        });
        assert_eq!(splits, [false, true, true, true, false]);
    }
}
