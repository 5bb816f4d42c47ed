//! A peer as a listener in space: it reports its area subscriptions to the cells that they meet.

use std::{cell::LazyCell, time::Duration};

use palmier_overlay::{Id, Map, SharedTime};
use palmier_proto::events::{Answer, Report};

use super::{
    cells::{covering, fits_below},
    subscription::AreaSubscription,
    uplink::{LEASE, Uplink},
};
use crate::{
    Entity,
    events::{
        Context, courses::Runner, demand::Demand, listeners::Listeners, memory::MEMORY,
        zones::Wanted,
    },
    space::Cell,
};

/// An area subscription is also reported where it will be this much later.
const AHEAD: Duration = Duration::from_secs(1);
/// A cell is told that its last area subscription has gone after this long.
const LATE: Duration = Duration::from_secs(2);
/// A peer with more area subscriptions in a cell, past ones included, listens to the whole of it.
pub(super) const MAX_SUBSCRIPTIONS: usize = 128;
/// The most cells that a peer reports to, and that one area subscription descends into.
const MAX_CELLS: usize = 16_384;
const MAX_DESCENT: usize = 64;

type Subscriptions = Vec<(Entity, AreaSubscription)>;

struct Reported {
    uplink: Uplink,
    /// The current ones, as they were reported. `None` stands for the whole cell.
    subscriptions: Option<Subscriptions>,
    /// When it last had any.
    needed: SharedTime,
    /// Whether what is wanted has changed since the last report.
    outdated: bool,
}

impl Reported {
    fn foretells(&self, subscriptions: &Subscriptions) -> bool {
        let has = |old: &Subscriptions, (entity, subscription): &(Entity, AreaSubscription)| {
            old.iter().any(|(other, old)| other == entity && old.foretells(subscription))
        };
        self.subscriptions
            .as_ref()
            .is_none_or(|old| subscriptions.iter().all(|subscription| has(old, subscription)))
    }

    /// Adds the past area subscriptions that have met the cell. Returns false if that leaves none.
    fn send(
        &mut self,
        cx: &mut Context,
        current: Subscriptions,
        past: &[AreaSubscription],
        report: Report,
    ) -> bool {
        let bounds = self.uplink.cell.bounds();
        let past = past.iter().filter(|subscription| subscription.has_met(bounds, self.needed));
        let mut subscriptions: Vec<_> =
            current.iter().map(|(_, subscription)| *subscription).chain(past.copied()).collect();
        self.subscriptions = Some(current).filter(|_| subscriptions.len() <= MAX_SUBSCRIPTIONS);
        self.outdated = false;
        if self.subscriptions.is_none() {
            subscriptions = vec![AreaSubscription::fixed(bounds)];
        }
        self.uplink.report(
            cx,
            Report {
                subscriptions: subscriptions.iter().map(AreaSubscription::encode).collect(),
                ..report
            },
        );
        !subscriptions.is_empty()
    }
}

#[derive(Default)]
pub(in crate::events) struct Reporter {
    cells: Map<Cell, Reported>,
    /// The cells whose children should be used, and when that was last heard.
    split: Map<Cell, SharedTime>,
    /// What was last reported beside the area subscriptions.
    demand: Demand,
    was_weak: bool,
    /// Whether the cells' roots should run continuous events for this peer.
    pub(in crate::events) weak: bool,
}

impl Reporter {
    pub(in crate::events) fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    pub(in crate::events) fn roots(&self) -> impl Iterator<Item = Id> {
        self.cells.values().filter_map(|reported| reported.uplink.root)
    }

    pub(super) fn root_of(&self, cell: Cell) -> Option<Id> {
        self.cells.get(&cell)?.uplink.root
    }

    /// The cells that have lost a root.
    pub(super) fn take_broken(&mut self) -> impl Iterator<Item = Cell> {
        let cells = self.cells.values_mut().map(|reported| &mut reported.uplink);
        cells.filter_map(|uplink| std::mem::take(&mut uplink.broken).then_some(uplink.cell))
    }

    pub(super) fn on_lost(&mut self, peer: Id) {
        self.cells.values_mut().for_each(|reported| reported.uplink.on_lost(peer));
    }

    /// Returns whether the answer is believed.
    pub(super) fn on_answer(
        &mut self,
        cx: &mut Context,
        from: Id,
        cell: Cell,
        answer: &Answer,
    ) -> bool {
        let Some(Reported { uplink, .. }) = self.cells.get_mut(&cell) else { return false };
        let served = uplink.served;
        if !uplink.on_answer(cx, from, answer) {
            return false;
        } else if served + MEMORY < uplink.served {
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
        true
    }

    pub(in crate::events) fn tend(
        &mut self,
        cx: &mut Context,
        listeners: &Listeners,
        wanted: Option<&Wanted>,
        runner: &Runner,
    ) {
        let now = cx.clock();
        self.split.retain(|_, heard| now < *heard + LEASE);
        let Some((demand, since)) = wanted else { return self.withdraw(cx, now - LATE) };
        let (weak, changed) = (self.weak, *demand != self.demand || self.weak != self.was_weak);
        if changed {
            (self.demand, self.was_weak) = (demand.clone(), weak);
            self.cells.values_mut().for_each(|reported| reported.outdated = true);
        }
        let past =
            LazyCell::new(|| listeners.trails().flat_map(|(_, it)| it.past()).collect::<Vec<_>>());
        let report = || {
            let (demand, since, copies) = (demand.encode(), since.as_micros(), runner.editions());
            Report { demand, since, copies, weak, ..Report::default() }
        };
        for (cell, subscriptions) in self.sort(listeners) {
            if !cx.admits(self.cells.len() < MAX_CELLS || self.cells.contains_key(&cell)) {
                continue;
            }
            let new = || Reported {
                uplink: Uplink::new(cx, cell),
                subscriptions: None,
                needed: now,
                outdated: true,
            };
            let reported = self.cells.entry(cell).or_insert_with(new);
            reported.needed = now;
            if reported.outdated
                || !reported.foretells(&subscriptions)
                || reported.uplink.is_due(now)
            {
                reported.send(cx, subscriptions, &past, report());
            }
        }
        // A cell that a listener has left may still get an event from when it was there.
        self.withdraw(cx, now - MEMORY);
        self.cells.retain(|_, reported| {
            let told = reported.subscriptions.as_ref().is_some_and(Vec::is_empty);
            let due = reported.needed + LATE < now && (!told || reported.uplink.is_due(now));
            !due || reported.send(cx, Vec::new(), &past, report())
        });
    }

    /// Withdraws from the cells that have not been needed since a time.
    pub(in crate::events) fn withdraw(&mut self, cx: &mut Context, since: SharedTime) {
        for (_, mut old) in self.cells.extract_if(.., |_, reported| reported.needed < since) {
            old.uplink.report(cx, Report::default());
        }
    }

    fn sort(&self, listeners: &Listeners) -> Map<Cell, Subscriptions> {
        let mut sorted = Map::<Cell, Subscriptions>::default();
        for (entity, trail) in listeners.trails() {
            let Some(subscription) = trail.latest() else { continue };
            let bounds = subscription.bounds(AHEAD);
            let (mut open, mut taken) = (covering([bounds].into_iter()), 0);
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
