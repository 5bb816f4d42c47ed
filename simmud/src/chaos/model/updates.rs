//! Published messages: at most once, and reliable messages once, in order, or reported as a gap.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use palmier::{Bytes, Id};

use super::{GROUPS, Incarnation};

/// What one run of a peer publishes to one group with one kind of delivery.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Series {
    author: Incarnation,
    group: usize,
    reliable: bool,
}

/// What one peer has had of one series.
#[derive(Default)]
struct Reception {
    received: BTreeSet<usize>,
    /// Whether a gap has been reported since the last of them.
    gap: bool,
}

#[derive(Default)]
struct Membership {
    /// How long each series was when the subscription was confirmed. All later ones are owed.
    confirmed: Option<BTreeMap<Series, usize>>,
}

#[derive(Default)]
pub(crate) struct Updates {
    gentle: bool,
    ids: BTreeMap<Incarnation, Id>,
    ended: BTreeSet<Id>,
    lengths: BTreeMap<Series, usize>,
    /// Every message and its place in its series. Its data is its index here.
    messages: Vec<(Series, usize)>,
    members: BTreeMap<(Incarnation, usize), Membership>,
    receptions: BTreeMap<(Incarnation, Series), Reception>,
    pub(crate) deliveries: u64,
    pub(crate) gaps: u64,
}

impl Updates {
    pub(super) fn new(gentle: bool) -> Self {
        Self { gentle, ..Self::default() }
    }

    pub(crate) fn start(&mut self, id: Id, peer: usize) -> Incarnation {
        let run = Incarnation { peer, serial: self.ids.len() };
        self.ids.insert(run, id);
        run
    }

    pub(super) fn id(&self, run: Incarnation) -> Id {
        self.ids[&run]
    }

    pub(crate) fn end(&mut self, run: Incarnation) {
        self.ended.extend(self.ids.get(&run));
        self.members.retain(|(member, _), _| *member != run);
    }

    pub(crate) fn is_member(&self, run: Incarnation, group: usize) -> bool {
        self.members.contains_key(&(run, group))
    }

    pub(crate) fn subscribe(&mut self, run: Incarnation, group: usize) {
        self.members.insert((run, group), Membership::default());
    }

    pub(crate) fn confirm(&mut self, run: Incarnation, group: usize) {
        self.members.insert((run, group), Membership { confirmed: Some(self.lengths.clone()) });
    }

    pub(crate) fn unsubscribe(&mut self, run: Incarnation, group: usize) {
        self.members.remove(&(run, group));
    }

    /// Makes a message, which counts if `send` accepts it.
    pub(crate) fn publish(
        &mut self,
        author: Incarnation,
        group: usize,
        reliable: bool,
        send: impl FnOnce(Bytes) -> bool,
    ) {
        if send(Bytes::copy_from_slice(&(self.messages.len() as u64).to_be_bytes())) {
            let series = Series { author, group, reliable };
            let length = self.lengths.entry(series).or_default();
            self.messages.push((series, *length));
            *length += 1;
        }
    }

    pub(crate) fn receive(
        &mut self,
        run: Incarnation,
        group: usize,
        from: Id,
        data: &[u8],
    ) -> Result<()> {
        let index = data.try_into().ok().map(|bytes| u64::from_be_bytes(bytes) as usize);
        let &(series, place) = index
            .and_then(|index| self.messages.get(index))
            .filter(|(series, _)| series.group == group && self.ids[&series.author] == from)
            .context("it received a message that was not published")?;
        let kind = if series.reliable { "reliable message" } else { "update" };
        let what = || format!("{kind} {place} of {} in {}", series.author, GROUPS[group]);
        ensure!(self.is_member(run, group), "it received {} without a subscription", what());
        ensure!(series.author != run, "it received its own {}", what());
        let owed = self.next_owed(run, series);
        let reception = self.receptions.entry((run, series)).or_default();
        let last = reception.received.last().copied();
        ensure!(reception.received.insert(place), "it received {} twice", what());
        if series.reliable {
            ensure!(last < Some(place), "it received {} out of order", what());
            if let Some(owed) = owed.filter(|_| !std::mem::take(&mut reception.gap)) {
                ensure!(place <= owed, "it skipped from {owed} to {} without a gap", what());
            }
        }
        self.deliveries += 1;
        Ok(())
    }

    pub(crate) fn gap(&mut self, run: Incarnation, group: usize, from: Id) -> Result<()> {
        self.gaps += 1;
        for (&author, _) in self.ids.iter().filter(|(_, id)| **id == from) {
            let excused = !self.gentle || self.ended.contains(&from);
            ensure!(excused, "it gave up on reliable messages of {author} in {}", GROUPS[group]);
            let series = Series { author, group, reliable: true };
            self.receptions.entry((run, series)).or_default().gap = true;
        }
        Ok(())
    }

    /// Every member must have the last message of each series of these authors. A reported gap
    /// will do for a reliable message if `lenient`, and then ordinary updates are not looked at.
    pub(crate) fn check_complete(&self, authors: &[Incarnation], lenient: bool) -> Result<()> {
        for (&(run, group), membership) in &self.members {
            let name = GROUPS[group];
            ensure!(membership.confirmed.is_some(), "{run} is not confirmed in {name}");
            for (&series, &length) in &self.lengths {
                let Series { author, reliable, .. } = series;
                let due = series.group == group && author != run && authors.contains(&author);
                let gap = || self.receptions.get(&(run, series)).is_some_and(|it| it.gap);
                if due && !(lenient && (!reliable || gap())) {
                    let kind = if reliable { "reliable message" } else { "update" };
                    let complete = self.next_owed(run, series) == Some(length);
                    ensure!(complete, "{run} lacks {kind} {} of {author} in {name}", length - 1);
                }
            }
        }
        Ok(())
    }

    /// The place of the first message that a confirmed member is still owed.
    fn next_owed(&self, run: Incarnation, series: Series) -> Option<usize> {
        let before = self.members.get(&(run, series.group))?.confirmed.as_ref()?;
        let last = self.receptions.get(&(run, series)).and_then(|it| it.received.last());
        Some(last.map_or(0, |last| last + 1).max(before.get(&series).copied().unwrap_or(0)))
    }
}
