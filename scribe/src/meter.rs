//! How many copies of a group's traffic the upload budget allows.

use palmier_overlay::Time;
use palmier_proto::scribe::Update;

use crate::context::Context;

/// What Scribe, the overlay and the transport add to an update.
const OVERHEAD: u64 = 105;
/// What a proof adds to that beside its path. Its alias takes the place of the tag and the author.
const PROOF: usize = 43;
/// The share of the budget that updates may take, in percent. The rest is for upkeep and acks.
const SHARE: u64 = 75;

/// Measures what this peer has to copy: what it passes on, and what it publishes.
#[derive(Default)]
pub(crate) struct Meter {
    bytes: u64,
    /// When the present period began.
    pub(crate) since: Time,
    /// Bytes a second for one copy.
    rate: u64,
    /// Bytes a second for all the copies that are wanted.
    pub(crate) load: u64,
}

impl Meter {
    pub(crate) fn new(since: Time) -> Self {
        Self { since, ..Self::default() }
    }

    pub(crate) fn add(&mut self, data: usize) {
        self.bytes += data as u64 + OVERHEAD;
    }

    pub(crate) fn add_update(&mut self, update: &Update) {
        let proof = update.proof.as_ref().map_or(0, |proof| PROOF + proof.path.len());
        self.add(update.data.len() + proof);
    }

    /// A group gets what the others leave of the budget, and at least its share by load.
    pub(crate) fn copies(&self, cx: &Context) -> usize {
        let Some(upload) = cx.overlay.config().upload.filter(|_| self.rate > 0) else {
            return usize::MAX;
        };
        let (budget, total) = (upload / 100 * SHARE, cx.shared.load.max(1));
        let share = (u128::from(budget) * u128::from(self.load) / u128::from(total)) as u64;
        (share.max(budget.saturating_sub(total - self.load)) / self.rate) as usize
    }

    /// Closes a period of measuring, for a group that needs this many copies of what passes.
    pub(crate) fn read(&mut self, cx: &mut Context, copies: usize) {
        let elapsed = (cx.now() - std::mem::replace(&mut self.since, cx.now())).as_millis() as u64;
        let rate = std::mem::take(&mut self.bytes) * 1000 / elapsed.max(1);
        // It falls slowly, so that a pause in play does not reshape the tree.
        self.rate = rate.max(self.rate * 7 / 8);
        cx.shared.load = cx.shared.load - self.load + self.rate * copies as u64;
        self.load = self.rate * copies as u64;
    }
}
