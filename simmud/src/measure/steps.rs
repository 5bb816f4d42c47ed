//! Which steps of an action touched whom, and who heard them.

use std::collections::BTreeMap;

use super::{Count, Tally};

/// One bit for each step.
#[derive(Default)]
struct Marks {
    touched: u128,
    heard: u128,
}

/// The record of one action, of up to 128 steps. A step may have several events, numbered from 0.
#[derive(Default)]
pub(crate) struct Steps(BTreeMap<(usize, u8), Marks>);

impl Steps {
    pub(crate) fn touch(&mut self, peer: usize, step: u8, event: u8) {
        self.0.entry((peer, event)).or_default().touched |= bit(step);
    }

    /// Says whether it is the first time.
    pub(crate) fn hear(&mut self, peer: usize, step: u8, event: u8) -> bool {
        let Marks { heard, .. } = self.0.entry((peer, event)).or_default();
        let new = *heard & bit(step) == 0;
        *heard |= bit(step);
        new
    }

    /// A peer need not hear this step, or any later one.
    pub(crate) fn excuse(&mut self, peer: usize, step: u8) {
        for (_, marks) in self.0.range_mut((peer, 0)..=(peer, u8::MAX)) {
            marks.touched &= bit(step).wrapping_sub(1);
        }
    }

    pub(crate) fn add_to(&self, tally: &mut Tally) {
        for Marks { touched, heard } in self.0.values() {
            tally.add(Count::Steps, touched.count_ones().into());
            tally.add(Count::StepsMissed, (touched & !heard).count_ones().into());
        }
    }
}

fn bit(step: u8) -> u128 {
    1_u128.checked_shl(step.into()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_missed_where_it_touched_and_was_neither_heard_nor_excused() {
        let (mut steps, mut tally) = (Steps::default(), Tally::default());
        for step in 0..4 {
            (0..2).for_each(|peer| steps.touch(peer, step, 1));
        }
        assert!(steps.hear(0, 1, 1) && !steps.hear(0, 1, 1));
        assert!(steps.hear(0, 2, 0) && steps.hear(0, 9, 1));
        steps.excuse(0, u8::MAX);
        steps.excuse(1, 2);
        steps.add_to(&mut tally);
        assert_eq!((tally.get(Count::Steps), tally.get(Count::StepsMissed)), (Some(6), Some(5)));
    }
}
