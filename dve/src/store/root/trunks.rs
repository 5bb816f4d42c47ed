//! The trunks of a root's keys: which are held and which are lost, and the search for those.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use palmier_overlay::{Id, Time};
use palmier_proto::store::{Configuration, Ranges, order};
use rand::RngExt;
use rangemap::RangeInclusiveMap;

use super::{
    holders::{Holder, Holders},
    outage::{Waits, is_given_up},
    reconfiguration::{NoQuorum, Trunk, is_viable},
};
use crate::store::{
    context::Context,
    keepers::Keepers,
    ranges::{Keys, Outage, Range, ballot, id_of, peers_of},
};

/// How a key is served.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Not yet. With a line, its trunk has been found.
    Pending(Option<u64>),
    Trunk(u64),
    Branch(Outage),
}

impl Mode {
    pub(super) fn line(self) -> Option<u64> {
        match self {
            Self::Pending(line) => line,
            Self::Trunk(line) => Some(line),
            Self::Branch(_) => None,
        }
    }

    pub(super) fn outage(self) -> Option<Outage> {
        if let Self::Branch(outage) = self { Some(outage) } else { None }
    }
}

#[derive(Clone, PartialEq)]
enum State {
    Held(Trunk),
    /// With the last configuration that is known.
    Lost(Outage, Option<Arc<Configuration>>),
}

impl State {
    fn range(&self, keys: &Keys) -> Range {
        let (configuration, outage) = match self {
            Self::Held(trunk) => (Some(trunk.configuration.clone()), None),
            Self::Lost(outage, last) => (last.clone(), Some(*outage)),
        };
        Range { keys: keys.clone(), configuration, outage }
    }
}

#[derive(Default)]
pub(super) struct Trunks {
    states: RangeInclusiveMap<u128, State>,
    /// Whether the peers with links have answered, and whether all that may have.
    pub(super) searched: bool,
    exhausted: bool,
    /// The trunks that have just been found, each with a replica to take the copies from, unless
    /// this peer is one.
    pub(super) found: Vec<(Keys, Option<Id>)>,
    /// Whether the way in which some key is served has changed.
    pub(super) changed: bool,
}

impl Trunks {
    pub(super) fn new(keys: &[Keys], now: Time) -> Self {
        let states = keys.iter().map(|keys| (keys.clone(), State::Lost(Outage::new(now), None)));
        Self { states: states.collect(), ..Self::default() }
    }

    pub(super) fn mode(&self, key: Id) -> Mode {
        self.states.get(&key.into()).map_or(Mode::Pending(None), |state| self.mode_of(state))
    }

    pub(super) fn modes(&self) -> impl Iterator<Item = Mode> {
        self.states.iter().map(|(_, state)| self.mode_of(state))
    }

    /// The replicas without which nothing may be confirmed for a key.
    pub(super) fn replicas(&self, key: Id) -> Vec<Id> {
        let Some(State::Held(trunk)) = self.states.get(&key.into()) else { return Vec::new() };
        let outgoing = trunk.outgoing.iter().flatten();
        trunk.configuration.replicas.iter().chain(outgoing).map(id_of).collect()
    }

    /// The peers that the trunks depend on. With `missed`, also those that a lost one needs.
    pub(super) fn named(&self, missed: bool) -> BTreeSet<Id> {
        let mut named = BTreeSet::new();
        for (_, state) in self.states.iter() {
            match state {
                State::Held(Trunk { configuration, outgoing, .. }) => {
                    let outgoing = outgoing.iter().flatten();
                    named.extend(peers_of(configuration).chain(outgoing).map(id_of));
                }
                State::Lost(_, Some(last)) if missed => named.extend(peers_of(last).map(id_of)),
                State::Lost(..) => {}
            }
        }
        named
    }

    /// Looks for the lost trunks among the promises. It waits for the peers with links, since one
    /// of them may hold a better trunk than the first that turns up.
    pub(super) fn search(&mut self, cx: &Context, holders: &Holders) {
        let is_awaited =
            |(&id, it): (&Id, &Holder)| it.is_expected(cx.now()) && cx.overlay.is_linked(id);
        let own = holders.all.get(&cx.me()).is_some_and(Holder::has_promised);
        if !self.searched && (!own || holders.all.iter().any(is_awaited)) {
            return;
        }
        self.changed |= !std::mem::replace(&mut self.searched, true);
        for (keys, state) in self.states.clone() {
            let State::Lost(outage, last) = state else { continue };
            let borders = holders.promised().flat_map(|(_, holder)| &holder.ranges);
            let mut ends: BTreeSet<_> = borders.map(|range| *range.keys.end()).collect();
            ends.retain(|end| keys.contains(end));
            ends.insert(*keys.end());
            let mut first = *keys.start();
            for end in ends {
                let found = self.find(cx, holders, first..=end, outage, last.clone());
                self.states.insert(first..=end, found);
                first = end.wrapping_add(1);
            }
        }
    }

    /// Takes the next step for every trunk, held or lost, and tells the holders. Returns whether it
    /// has promoted a branch unasked, so that the old trunk may live on elsewhere.
    pub(super) fn advance(
        &mut self,
        cx: &mut Context,
        holders: &mut Holders,
        waits: &Waits,
        keepers: &Keepers,
    ) -> Result<bool, NoQuorum> {
        if !self.searched {
            return Ok(false);
        }
        let (mut news, mut forked) = (false, false);
        if !self.exhausted && !holders.all.values().any(|it| it.is_expected(cx.now())) {
            self.exhausted = true;
            news = self.modes().any(|mode| mode.line().is_none());
            self.changed |= news;
        }
        let (step, mut line) = (holders.next_serial(), None);
        for (keys, old) in self.states.clone() {
            let (mut new, before) = (old.clone(), old.range(&keys));
            match &mut new {
                State::Held(trunk) => trunk.step(cx, holders, step)?,
                State::Lost(..) if holders.is_outbid => return Err(NoQuorum),
                State::Lost(..) if !self.exhausted => {}
                State::Lost(outage, last) => {
                    let line = *line.get_or_insert_with(|| new_line(cx));
                    let asked = cx.now() < waits.promoting;
                    if asked || is_given_up(cx, &before, holders, keepers) {
                        tracing::debug!(?keys, "promoting a branch");
                        self.found.push((keys.clone(), None));
                        forked |= last.is_some() && !asked;
                        new = Trunk::start(holders, line, step).map_or(old.clone(), State::Held);
                    } else {
                        waits.wait(cx.now(), outage, &mut holders.alarm);
                    }
                }
            }
            if new != old {
                // A lost trunk has changed in its outage, of which the holders hear too.
                news |= matches!(new, State::Lost(..))
                    || new.range(&keys).configuration != before.configuration;
                self.changed = true;
                self.states.insert(keys, new);
            }
        }
        self.inform(cx, holders, news);
        Ok(forked)
    }

    fn mode_of(&self, state: &State) -> Mode {
        match state {
            State::Held(trunk) if trunk.serving => Mode::Trunk(trunk.configuration.line),
            State::Held(trunk) => Mode::Pending(Some(trunk.configuration.line)),
            State::Lost(outage, _) if self.exhausted => Mode::Branch(*outage),
            State::Lost(..) => Mode::Pending(None),
        }
    }

    /// What the promises say of keys that no holder tells apart.
    fn find(
        &mut self,
        cx: &Context,
        holders: &Holders,
        keys: Keys,
        mut outage: Outage,
        last: Option<Arc<Configuration>>,
    ) -> State {
        let key = *keys.start();
        let ranges = || holders.promised().filter_map(|(_, holder)| holder.range(key));
        let mut lines = BTreeMap::<u64, &Arc<Configuration>>::new();
        for known in ranges().filter_map(|range| range.configuration.as_ref()).chain(&last) {
            let latest = lines.entry(known.line).or_insert(known);
            if ballot(known) > ballot(latest) {
                *latest = known;
            }
        }
        let viable = lines.values().filter(|it| is_viable(key, it, |it| holders.present(it)));
        if let Some(&found) = viable.max_by_key(|it| (it.voters.len(), it.line)) {
            let replicas = found.replicas.iter().filter(|it| holders.present(it).is_some());
            let source =
                replicas.map(id_of).min_by_key(|&id| (id != cx.me(), cx.overlay.round_trip(id)));
            self.found.push((keys, source.filter(|&source| source != cx.me())));
            self.changed = true;
            return State::Held(Trunk {
                configuration: found.clone(),
                outgoing: None,
                serving: false,
            });
        }
        let last = lines.into_values().max_by_key(|it| ballot(it)).cloned();
        // An outage of an earlier configuration has ended since.
        for other in ranges().filter(|it| it.configuration == last).filter_map(|it| it.outage) {
            let branched = outage.branched || other.branched;
            if other.age(cx.now()) > outage.age(cx.now()) {
                outage = other;
            }
            self.changed |= branched != outage.branched;
            outage.branched = branched;
        }
        State::Lost(outage, last)
    }

    /// Sends the configurations to the holders that lack them, or to all if there is `news`.
    fn inform(&self, cx: &mut Context, holders: &mut Holders, news: bool) {
        let recipients = holders.promised().filter(|(_, holder)| news || !holder.informed);
        let recipients: Vec<_> = recipients.map(|(id, _)| id).collect();
        let told = self.states.iter().filter(|(_, it)| self.mode_of(it) != Mode::Pending(None));
        let told = told.filter(|_| !recipients.is_empty());
        let ranges: Vec<_> = told.map(|(keys, it)| it.range(keys).encode(cx.now())).collect();
        if ranges.is_empty() {
            return;
        }
        let accept = holders.order(None, order::Kind::Accept(Ranges { ranges }));
        for id in recipients {
            holders.send(cx, id, &accept, None);
            holders.all.entry(id).and_modify(|holder| holder.informed = true);
        }
    }
}

fn new_line(cx: &mut Context) -> u64 {
    cx.overlay.random().random_range(1..=u64::MAX)
}
