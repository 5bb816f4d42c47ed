//! How many copies of a tree's traffic a peer can afford to send.

use palmier_overlay::Time;
use palmier_proto::scribe::Update;

use crate::context::Context;

/// What Scribe, the overlay and the transport add to an update.
const OVERHEAD: u64 = 105;
/// What a proof adds to that beside its path. Its alias takes the place of the tag and the author.
const PROOF: usize = 43;
/// The share of the uplink that trees may take, in percent. The rest is for upkeep and acks.
const SHARE: u64 = 75;
/// In bytes a second: the uplink of a peer that has met no limit, as far as its trees count on it.
const ASSUMED_UPLINK: u64 = 500_000;
/// What a follower forwards however little it receives, and what it keeps of its uplink for itself.
const FAIR_FLOOR: u64 = 30_000;
const RESERVE: u64 = 32_000;
/// One with an ample uplink forwards one part in this many of it, so that thin ones need not.
const AMPLE_PARTS: u64 = 5;

/// What trees may send in a second, if this peer knows its uplink.
fn known_budget(cx: &Context) -> Option<u64> {
    Some(cx.overlay.uplink()? / 100 * SHARE)
}

/// The same in any case, so that no tree has to overload a peer to find its limit.
pub(crate) fn assumed_budget(cx: &Context) -> u64 {
    known_budget(cx).unwrap_or(ASSUMED_UPLINK / 100 * SHARE)
}

/// What a follower sends for others: half as much again as it receives, as in SplitStream everybody
/// gives about what it takes.
pub(crate) fn fair_budget(cx: &Context) -> u64 {
    let spare = cx.overlay.uplink().map_or(u64::MAX, |it| it.saturating_sub(RESERVE) / 100 * SHARE);
    let floor = FAIR_FLOOR.max(cx.overlay.safe_uplink() / AMPLE_PARTS);
    spare.min(floor.max(cx.shared.load.received / 2 * 3))
}

/// The bytes a second of one tree at this peer, or of all.
#[derive(Default, Clone, Copy)]
pub(crate) struct Load {
    received: u64,
    sent: u64,
}

/// Measures what this peer has to copy: what it passes on, and what it publishes.
#[derive(Default)]
pub(crate) struct Meter {
    bytes: u64,
    /// When the present period began.
    pub(crate) since: Time,
    /// Bytes a second for one copy.
    rate: u64,
    /// Its part of the peer's whole load.
    booked: Load,
}

impl Meter {
    /// Until it has measured, it reckons with `rate`.
    pub(crate) fn new(since: Time, rate: u64) -> Self {
        Self { since, rate, ..Self::default() }
    }

    pub(crate) fn add(&mut self, data: usize) {
        self.bytes += data as u64 + OVERHEAD;
    }

    pub(crate) fn add_update(&mut self, update: &Update) {
        let proof = update.proof.as_ref().map_or(0, |proof| PROOF + proof.path.len());
        self.add(update.data.len() + proof);
    }

    /// Reckons with at least this rate.
    pub(crate) fn expect(&mut self, rate: u64) {
        self.rate = self.rate.max(rate);
    }

    /// What a new child is told to reckon with, so that it takes no more children than it can serve.
    pub(crate) fn rate(&self) -> u64 {
        self.rate
    }

    /// Takes a parent's word for the rate, as far as that can matter.
    pub(crate) fn believe(&mut self, rate: u64) {
        self.expect(rate.min(ASSUMED_UPLINK));
    }

    /// Returns whether the period's first second has already brought far more than the rate, which
    /// then rises at once.
    pub(crate) fn surges(&mut self, now: Time) -> bool {
        let rate = self.bytes * 1000 / ((now - self.since).as_millis() as u64).max(1000);
        let surges = rate > self.rate + self.rate / 4;
        self.expect(if surges { rate } else { 0 });
        surges
    }

    /// Closes a period. The rate falls slowly, so that a pause in play does not reshape the tree.
    pub(crate) fn read_peak(&mut self, now: Time) {
        self.rate = self.close_period(now).max(self.rate * 7 / 8);
    }

    /// Closes a period of traffic that comes in bursts, none of which should reshape the tree.
    pub(crate) fn read_mean(&mut self, now: Time) {
        self.rate = (self.close_period(now) + 3 * self.rate) / 4;
    }

    /// Counts this many copies in the peer's load, in place of those before.
    pub(crate) fn book(&mut self, cx: &mut Context, copies: usize) {
        let new = Load { received: self.rate, sent: self.rate * copies as u64 };
        let (old, all) = (std::mem::replace(&mut self.booked, new), &mut cx.shared.load);
        all.received = all.received - old.received + new.received;
        all.sent = all.sent - old.sent + new.sent;
    }

    /// Takes the tree out of the peer's load.
    pub(crate) fn close(&mut self, cx: &mut Context) {
        self.rate = 0;
        self.book(cx, 0);
    }

    /// A tree gets what the others leave of a budget, and at least its share by load.
    pub(crate) fn copies(&self, cx: &Context, budget: u64) -> usize {
        let (own, all) = (self.booked.sent, cx.shared.load.sent.max(1));
        let share = (u128::from(budget) * u128::from(own) / u128::from(all)) as u64;
        let copies = share.max(budget.saturating_sub(all - own)).checked_div(self.rate);
        copies.and_then(|copies| copies.try_into().ok()).unwrap_or(usize::MAX)
    }

    /// The same of the budget, if this peer knows its uplink, and otherwise any number.
    pub(crate) fn known_copies(&self, cx: &Context) -> usize {
        known_budget(cx).map_or(usize::MAX, |budget| self.copies(cx, budget))
    }

    fn close_period(&mut self, now: Time) -> u64 {
        let elapsed = (now - std::mem::replace(&mut self.since, now)).as_millis() as u64;
        std::mem::take(&mut self.bytes) * 1000 / elapsed.max(1)
    }
}
