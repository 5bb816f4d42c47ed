//! A peer as a listener in space: it reports its area subscriptions to the cells that they meet.

use std::cell::LazyCell;

use palmier_overlay::{Id, Malformed, Map, SharedTime, Time};
use palmier_proto::events::{Answer, Report};

use super::{
    cells::{covering, fits_below},
    lease::{LEASE, Lease, REPEATED},
    subscription::AreaSubscription,
};
use crate::{
    Entity,
    cells::{AHEAD, Cover},
    events::{Context, courses::Runner, demand::Demand, listeners::Listeners, memory::MEMORY},
    space::Cell,
};

/// A peer with more subscriptions in a cell, past ones included, listens to the whole of it.
pub(super) const MAX_SUBSCRIPTIONS: usize = 128;
/// The most cells that one subscription descends into.
const MAX_DESCENT: usize = 64;

type Subscriptions = Vec<(Entity, AreaSubscription)>;

struct Reported {
    lease: Lease,
    /// The current ones, as they were reported. `None` stands for the whole cell.
    subscriptions: Option<Subscriptions>,
    /// Whether what is wanted has changed since the last report.
    outdated: bool,
}

impl Reported {
    fn new(cx: &Context, cell: Cell) -> Self {
        Self { lease: Lease::new(cx, cell), subscriptions: None, outdated: true }
    }

    /// Whether the last report is still close enough to the truth.
    fn predicts(&self, current: &Subscriptions) -> bool {
        let Some(old) = &self.subscriptions else { return true };
        current.iter().all(|(entity, truth)| {
            old.iter().any(|(other, old)| other == entity && old.predicts(truth))
        })
    }

    /// Adds the past subscriptions that had met the cell by a time. Returns false if the report has
    /// none at all, and so is a withdrawal.
    fn send(
        &mut self,
        cx: &mut Context,
        current: Subscriptions,
        (past, by): (&[AreaSubscription], SharedTime),
        report: Report,
    ) -> bool {
        let bounds = self.lease.cell.bounds();
        let past = past.iter().filter(|it| it.has_met(self.lease.cell, by));
        let all = current.iter().map(|(_, it)| it).chain(past);
        let mut subscriptions: Vec<_> = all.map(AreaSubscription::encode).collect();
        self.subscriptions = Some(current);
        self.outdated = false;
        if subscriptions.len() > MAX_SUBSCRIPTIONS {
            self.subscriptions = None;
            subscriptions = vec![AreaSubscription::fixed(bounds).encode()];
        }
        let stays = !subscriptions.is_empty();
        self.lease.report(cx, Report { subscriptions, ..report });
        stays
    }
}

#[derive(Default)]
pub(crate) struct Reporter {
    cells: Cover<Reported>,
    /// The cells whose children should be used, and when that was last heard.
    split: Map<Cell, SharedTime>,
    /// What was last reported beside the subscriptions.
    demand: Demand,
    delegated: bool,
}

impl Reporter {
    pub(crate) fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    pub(crate) fn roots(&self) -> impl Iterator<Item = Id> {
        self.cells.iter().filter_map(|(_, reported)| reported.lease.root)
    }

    /// Whether a peer is the root of one of its cells, or was lately.
    pub(crate) fn has_reported_to(&self, peer: Id) -> bool {
        self.cells.iter().any(|(_, it)| it.lease.roots.contains(&peer))
    }

    pub(crate) fn root_of(&self, cell: Cell) -> Option<Id> {
        self.cells.get(cell)?.lease.root
    }

    /// The cells that have lost a root since the last call.
    pub(crate) fn take_rerooted(&mut self) -> impl Iterator<Item = Cell> {
        let cells = self.cells.iter_mut();
        cells.filter_map(|(cell, it)| std::mem::take(&mut it.lease.root_changed).then_some(cell))
    }

    pub(crate) fn on_lost(&mut self, peer: Id) {
        self.cells.iter_mut().for_each(|(_, reported)| reported.lease.on_lost(peer));
    }

    pub(crate) fn on_answer(
        &mut self,
        cx: &mut Context,
        from: Id,
        answer: Answer,
        runner: &mut Runner,
    ) -> Result<(), Malformed> {
        let cell = Cell::from_path(answer.layer, answer.cell)?;
        let Some(Reported { lease, .. }) = self.cells.get_mut(cell) else { return Ok(()) };
        let served = lease.served;
        if !lease.on_answer(cx, from, &answer) {
            return Ok(());
        } else if served + REPEATED < cx.clock() && served < lease.served {
            cx.shared.memory.miss(served);
        }
        let depth = cell.depth();
        for above in (Cell::DISTRICT..=depth).map(|depth| cell.ancestor(depth)) {
            let split = if above == cell { answer.split } else { answer.parent_split };
            if split {
                self.split.insert(above, cx.clock());
            } else if above.depth() + 1 >= depth {
                self.split.swap_remove(&above);
            }
        }
        runner.confirm(cx.clock(), &answer.copies);
        Ok(())
    }

    pub(crate) fn tend(
        &mut self,
        cx: &mut Context,
        listeners: &Listeners,
        demand: Option<&Demand>,
        runner: &Runner,
    ) {
        let now = cx.clock();
        self.split.retain(|_, heard| now < *heard + LEASE);
        let Some(demand) = demand else { return self.withdraw(cx, cx.now()) };
        if !demand.is_like(&self.demand) || runner.delegates != self.delegated {
            (self.demand, self.delegated) = (demand.clone(), runner.delegates);
            self.cells.iter_mut().for_each(|(_, reported)| reported.outdated = true);
        }
        let past =
            LazyCell::new(|| listeners.trails().flat_map(|(_, it)| it.past()).collect::<Vec<_>>());
        let report = || {
            let (copies, delegates) = (runner.versions(now), runner.delegates);
            Report { demand: demand.encode(), copies, delegates, ..Report::default() }
        };
        for (cell, current) in self.sort(listeners) {
            if let Some(reported) = self.cells.want(cx, cell, |cx| Some(Reported::new(cx, cell)))
                && (reported.outdated || !reported.predicts(&current) || reported.lease.is_due(now))
            {
                reported.send(cx, current, (&past, now), report());
            }
        }
        // A cell that a listener has left may still get an event from when it was there.
        self.cells.release_unless(cx.now(), |reported, idle| {
            if idle > MEMORY {
                reported.lease.report(cx, Report::default());
                return false;
            }
            // No answer may come before the cell is let go.
            if let Some(since) = reported.lease.outage(now) {
                cx.shared.memory.miss(since);
            }
            let knows = reported.subscriptions.as_ref().is_some_and(Vec::is_empty);
            knows && !reported.lease.is_due(now)
                || reported.send(cx, Vec::new(), (&past, now - idle), report())
        });
    }

    /// Withdraws from the cells that are no longer wanted at `time`.
    pub(crate) fn withdraw(&mut self, cx: &mut Context, time: Time) {
        for mut old in self.cells.release(time) {
            old.lease.outage(cx.clock()).inspect(|&since| cx.shared.memory.miss(since));
            old.lease.report(cx, Report::default());
        }
    }

    /// The current subscriptions, by the cells that they are for.
    fn sort(&self, listeners: &Listeners) -> Map<Cell, Subscriptions> {
        let mut sorted = Map::<Cell, Subscriptions>::default();
        for (entity, trail) in listeners.trails() {
            let Some(subscription) = trail.latest() else { continue };
            let bounds = subscription.bounds(AHEAD);
            let (mut open, mut taken) = (covering(subscription.layer, [bounds].into_iter()), 0);
            while let Some(cell) = open.pop() {
                let descends =
                    self.split.contains_key(&cell) && fits_below(subscription.reach(), cell);
                if descends && taken + open.len() + 8 <= MAX_DESCENT {
                    let children = (0..8).map(|octant| cell.child(octant));
                    open.extend(children.filter(|child| child.bounds().distance_to(bounds) == 0.0));
                } else {
                    taken += 1;
                    sorted.entry(cell).or_default().push((entity, *subscription));
                }
            }
        }
        sorted
    }
}
