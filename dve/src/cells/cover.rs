//! The cells that a peer needs for its areas of interest, with what it keeps for each.

use std::time::Duration;

use palmier_overlay::{Map, Time};

use crate::{context::Context, space::Cell};

/// An area is also covered where it will be this much later.
pub(crate) const AHEAD: Duration = Duration::from_secs(1);
/// A cell is let go after it has not been wanted for this long.
const LATE: Duration = Duration::from_secs(3);
const MAX_CELLS: usize = 16_384;

/// Each cell with when it was last wanted.
pub(crate) struct Cover<T>(Map<Cell, (T, Time)>);

impl<T> Default for Cover<T> {
    fn default() -> Self {
        Self(Map::default())
    }
}

impl<T> Cover<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get(&self, cell: Cell) -> Option<&T> {
        self.0.get(&cell).map(|(it, _)| it)
    }

    pub(crate) fn get_mut(&mut self, cell: Cell) -> Option<&mut T> {
        self.0.get_mut(&cell).map(|(it, _)| it)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Cell, &T)> {
        self.0.iter().map(|(&cell, (it, _))| (cell, it))
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (Cell, &mut T)> {
        self.0.iter_mut().map(|(&cell, (it, _))| (cell, it))
    }

    /// Keeps a cell for a while longer. A new one is opened if the limit allows.
    pub(crate) fn want<'a, S>(
        &mut self,
        cx: &mut Context<'a, S>,
        cell: Cell,
        open: impl FnOnce(&mut Context<'a, S>) -> Option<T>,
    ) -> Option<&mut T> {
        if !self.0.contains_key(&cell) {
            let new = cx.admits(self.0.len() < MAX_CELLS).then(|| open(cx))??;
            self.0.insert(cell, (new, cx.now()));
        }
        let (it, wanted) = self.0.get_mut(&cell)?;
        *wanted = cx.now();
        Some(it)
    }

    /// Drops the cells that are no longer wanted, unless `keeps` has a use for them. It is told how
    /// long ago each was last wanted.
    pub(crate) fn release_unless(
        &mut self,
        now: Time,
        mut keeps: impl FnMut(&mut T, Duration) -> bool,
    ) {
        self.0.retain(|_, (it, wanted)| now < *wanted + LATE || keeps(it, now - *wanted));
    }

    /// Takes out the cells that are no longer wanted at `time`.
    pub(crate) fn release(&mut self, time: Time) -> impl Iterator<Item = T> {
        self.0.extract_if(.., move |_, (_, wanted)| *wanted + LATE <= time).map(|(_, (it, _))| it)
    }
}
