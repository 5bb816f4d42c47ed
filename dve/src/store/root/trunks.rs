//! The trunks of a root's keys: finding them, moving them to the peers that should hold them, and
//! going on without them.
//!
//! This is Vertical Paxos. Voters agree on a configuration, and every replica that it names has
//! every confirmed write. So a majority of the voters and any one replica carry a trunk on.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use palmier_overlay::{Id, Time};
use palmier_proto::{
    store as wire,
    store::{Original, Ranges, Voter, order},
};
use rand::RngExt;

use super::holders::{Holder, Holders};
use crate::store::{
    context::Context,
    keepers::KEEPERS,
    ranges::{Configuration, Keys, Outage, Range, id_of},
};

/// How long a lost trunk is waited for, which covers a drop of the Wi-Fi.
const WAIT: Duration = Duration::from_secs(30);
/// How long a branch lasts before it may be promoted unasked, without a host that keeps all.
const LONG_WAIT: Duration = Duration::from_secs(600);

/// The voters in reach are too few, or no replica is, so the epoch is over.
pub(super) struct NoQuorum;

/// What a root knows beyond its holders.
pub(super) struct Circumstances<'a> {
    /// When it stops waiting, if it has resumed from its folder and not met a trunk since.
    pub(super) resumed: Time,
    /// Whether it has been told that the missing peers are gone for good.
    pub(super) promoted: bool,
    /// The peers with folders that it has heard of, present or not.
    pub(super) keepers: &'a [Id],
}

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
}

#[derive(Clone, PartialEq, Eq)]
enum Standing {
    Lost {
        outage: Outage,
        last: Option<Configuration>,
    },
    Held {
        /// The latest, which is only proposed while there are `outgoing` replicas.
        configuration: Configuration,
        /// The replicas of the last one that was agreed on.
        outgoing: Option<Vec<Voter>>,
        /// Whether any has been agreed on in this epoch.
        serving: bool,
    },
}

#[derive(Default)]
pub(super) struct Trunks {
    /// In the order of their keys.
    pieces: Vec<(Keys, Standing)>,
    /// Whether the peers at hand have answered, and whether all that may have.
    searched: bool,
    resigned_to_loss: bool,
    /// The trunks that have just been found, each with a replica to take the copies from, unless
    /// this peer is one.
    pub(super) found: Vec<(Keys, Option<Id>)>,
    /// Whether the way in which some key is served has changed.
    pub(super) changed: bool,
    /// Whether a branch has just been promoted unasked, so that the old trunk may live on elsewhere.
    pub(super) forked: bool,
}

impl Trunks {
    pub(super) fn new(keys: &[Keys], now: Time) -> Self {
        let lost = Standing::Lost { outage: Outage::new(now), last: None };
        Self {
            pieces: keys.iter().map(|keys| (keys.clone(), lost.clone())).collect(),
            ..Self::default()
        }
    }

    pub(super) fn mode(&self, key: Id) -> Mode {
        self.at(key).map_or(Mode::Pending(None), |standing| self.mode_of(standing))
    }

    pub(super) fn modes(&self) -> impl Iterator<Item = Mode> {
        self.pieces.iter().map(|(_, standing)| self.mode_of(standing))
    }

    pub(super) fn is_searched(&self) -> bool {
        self.searched
    }

    /// The replicas without which nothing may be confirmed for a key.
    pub(super) fn replicas(&self, key: Id) -> impl Iterator<Item = &Voter> {
        self.at(key).into_iter().flat_map(|standing| match standing {
            Standing::Held { configuration, outgoing, .. } => {
                configuration.replicas.iter().chain(outgoing.as_deref().unwrap_or_default())
            }
            Standing::Lost { .. } => [].iter().chain(&[]),
        })
    }

    /// The peers that the trunks depend on, and those that would bring back a lost one if `missed`.
    pub(super) fn named(&self, missed: bool) -> BTreeSet<Id> {
        let mut named = BTreeSet::new();
        for (_, standing) in &self.pieces {
            match standing {
                Standing::Held { configuration, outgoing, .. } => {
                    named.extend(configuration.named().chain(outgoing.iter().flatten()).map(id_of));
                }
                Standing::Lost { last: Some(last), .. } if missed => {
                    named.extend(last.named().map(id_of));
                }
                Standing::Lost { .. } => {}
            }
        }
        named
    }

    /// Looks for the lost trunks among the promises. It waits for the peers with links, since one of
    /// them may hold a better trunk than the first that turns up.
    pub(super) fn search(&mut self, cx: &Context, holders: &mut Holders) {
        let is_awaited =
            |(&id, it): (&Id, &Holder)| it.is_expected(cx.now()) && cx.overlay.is_linked(id);
        let own = holders.all.get(&cx.me()).is_some_and(Holder::has_promised);
        if !self.searched && (!own || holders.all.iter().any(is_awaited)) {
            return;
        }
        self.changed |= !std::mem::replace(&mut self.searched, true);
        for (keys, standing) in std::mem::take(&mut self.pieces) {
            let Standing::Lost { outage, last } = standing else {
                self.push(keys, standing);
                continue;
            };
            let borders = holders.promised().flat_map(|(_, holder)| &holder.ranges);
            let mut ends: BTreeSet<_> = borders.map(|range| *range.keys.end()).collect();
            ends.retain(|end| keys.contains(end));
            ends.insert(*keys.end());
            let mut first = *keys.start();
            for end in ends {
                let found = self.find(cx, holders, first..=end, outage, last.clone());
                self.push(first..=end, found);
                first = end.wrapping_add(1);
            }
        }
    }

    /// Takes the next step for every trunk, held or lost, and tells the holders.
    pub(super) fn advance(
        &mut self,
        cx: &mut Context,
        holders: &mut Holders,
        circumstances: &Circumstances,
    ) -> Result<(), NoQuorum> {
        if !self.searched {
            return Ok(());
        }
        let mut news = false;
        if !self.resigned_to_loss && !holders.all.values().any(|it| it.is_expected(cx.now())) {
            self.resigned_to_loss = true;
            news = self.modes().any(|mode| mode.line().is_none());
            self.changed |= news;
        }
        let (step, mut line) = (holders.next_serial(), None);
        for (keys, old) in std::mem::take(&mut self.pieces) {
            let new = match old.clone() {
                Standing::Lost { .. } if !self.resigned_to_loss => old.clone(),
                Standing::Lost { outage, last } => {
                    let line = *line.get_or_insert_with(|| new_line(cx));
                    let lost = Lost { keys: &keys, outage, last: last.as_ref() };
                    if lost.is_given_up(cx, holders, circumstances) {
                        tracing::debug!(?keys, "promoting a branch");
                        self.found.push((keys.clone(), None));
                        self.forked |= last.is_some() && !circumstances.promoted;
                        first_of(holders, line, step).unwrap_or(old.clone())
                    } else {
                        Standing::Lost { outage: lost.wait(cx, holders, circumstances), last }
                    }
                }
                Standing::Held { configuration, outgoing, serving } => {
                    reconfigure(cx, holders, step, (configuration, outgoing, serving))?
                }
            };
            news |= range_of(&keys, &new).configuration != range_of(&keys, &old).configuration;
            let modes = [&old, &new].map(|standing| self.mode_of(standing));
            news |= modes[0] != modes[1] && modes[1].line().is_none();
            self.changed |= new != old;
            self.push(keys, new);
        }
        self.inform(cx, holders, news);
        Ok(())
    }

    fn at(&self, key: Id) -> Option<&Standing> {
        let index = self.pieces.partition_point(|(keys, _)| *keys.end() < key.into());
        self.pieces.get(index).filter(|(keys, _)| keys.contains(&key.into())).map(|it| &it.1)
    }

    fn mode_of(&self, standing: &Standing) -> Mode {
        match standing {
            Standing::Held { configuration, serving: true, .. } => Mode::Trunk(configuration.line),
            Standing::Held { configuration, .. } => Mode::Pending(Some(configuration.line)),
            Standing::Lost { outage, .. } if self.resigned_to_loss => Mode::Branch(*outage),
            Standing::Lost { .. } => Mode::Pending(None),
        }
    }

    fn push(&mut self, keys: Keys, standing: Standing) {
        match self.pieces.last_mut() {
            Some((before, same)) if *same == standing && before.end() + 1 == *keys.start() => {
                *before = *before.start()..=*keys.end();
            }
            _ => self.pieces.push((keys, standing)),
        }
    }

    /// What the promises say of keys that no holder tells apart.
    fn find(
        &mut self,
        cx: &Context,
        holders: &Holders,
        keys: Keys,
        mut outage: Outage,
        last: Option<Configuration>,
    ) -> Standing {
        let key = *keys.start();
        let ranges = || holders.promised().filter_map(|(_, holder)| holder.range(key));
        let mut lines = BTreeMap::<u64, &Configuration>::new();
        for known in ranges().filter_map(|range| range.configuration.as_ref()).chain(&last) {
            let latest = lines.entry(known.line).or_insert(known);
            if known.ballot() > latest.ballot() {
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
            return Standing::Held { configuration: found.clone(), outgoing: None, serving: false };
        }
        let last = lines.into_values().max_by_key(|it| it.ballot()).cloned();
        // An outage of an earlier configuration has ended since.
        for other in ranges().filter(|it| it.configuration == last).filter_map(|it| it.outage) {
            let branched = outage.branched || other.branched;
            if other.age(cx.now()) > outage.age(cx.now()) {
                outage = other;
            }
            self.changed |= branched != outage.branched;
            outage.branched = branched;
        }
        Standing::Lost { outage, last }
    }

    /// Sends the configurations to the holders that lack them, or to all if there is `news`.
    fn inform(&self, cx: &mut Context, holders: &mut Holders, news: bool) {
        let hearers = holders.promised().filter(|(_, holder)| news || !holder.informed);
        let hearers: Vec<_> = hearers.map(|(id, _)| id).collect();
        let told = self.pieces.iter().filter(|(_, it)| self.mode_of(it) != Mode::Pending(None));
        let told = told.filter(|_| !hearers.is_empty());
        let ranges: Vec<_> = told.map(|(keys, it)| range_of(keys, it).encode(cx.now())).collect();
        if ranges.is_empty() {
            return;
        }
        let accept = holders.order(None, order::Kind::Accept(Ranges { ranges }));
        for id in hearers {
            holders.send(cx, id, &accept, None);
            holders.all.entry(id).and_modify(|holder| holder.informed = true);
        }
    }
}

/// Some keys without their trunk.
struct Lost<'a> {
    keys: &'a Keys,
    outage: Outage,
    last: Option<&'a Configuration>,
}

impl Lost<'_> {
    fn is_given_up(&self, cx: &Context, holders: &Holders, circumstances: &Circumstances) -> bool {
        let (age, key) = (self.outage.age(cx.now()), *self.keys.start());
        let is_here =
            |id: &Id| holders.all.get(id).is_some_and(|it| it.has_promised() && it.voter.durable);
        let mut keepers = circumstances.keepers.to_vec();
        keepers
            .extend(self.last.iter().flat_map(|it| it.named()).filter(|it| it.durable).map(id_of));
        keepers.sort_unstable_by_key(|keeper| keeper.rank(key.into()));
        keepers.dedup();
        keepers.truncate(KEEPERS);
        let none_can_return = keepers.iter().all(is_here);
        let most_are_here = 2 * keepers.iter().filter(|it| is_here(it)).count() > keepers.len();
        // The original may be running too, so a copy of a folder goes on in a line of its own.
        let has_copies = |last: &Configuration| {
            is_viable(key, last, |voter| {
                let is_its = |it: Original| it.life == voter.life && it.epoch >= last.epoch;
                let mut all = holders.promised().map(|(_, holder)| holder);
                holders.present(voter).or_else(|| all.find(|it| it.original.is_some_and(is_its)))
            })
        };
        circumstances.promoted
            || self.last.is_some_and(has_copies)
            || age >= WAIT && holders.promised().any(|(_, it)| it.keeps_all && !it.leaving)
            || age >= LONG_WAIT && (none_can_return || most_are_here)
    }

    fn wait(&self, cx: &Context, holders: &mut Holders, circumstances: &Circumstances) -> Outage {
        let ends = [WAIT, LONG_WAIT].map(|age| self.outage.reaches(age));
        let times = ends.into_iter().chain([circumstances.resumed]);
        times.filter(|&time| cx.now() < time).for_each(|time| holders.alarm.set(time));
        let mut outage = self.outage;
        outage.branched |= ends[0].min(circumstances.resumed) <= cx.now();
        outage
    }
}

fn new_line(cx: &mut Context) -> u64 {
    cx.overlay.random().random_range(1..=u64::MAX)
}

fn range_of(keys: &Keys, standing: &Standing) -> Range {
    let (configuration, outage) = match standing {
        Standing::Lost { outage, last } => (last.clone(), Some(*outage)),
        Standing::Held { configuration, .. } => (Some(configuration.clone()), None),
    };
    Range { keys: keys.clone(), configuration, outage }
}

/// Whether enough of a configuration's peers have promised, each as `stand_in` finds it. One that has
/// since gone over to another line has forgotten how this one went on.
fn is_viable<'a>(
    key: u128,
    configuration: &Configuration,
    stand_in: impl Fn(&Voter) -> Option<&'a Holder>,
) -> bool {
    let counts = |voter: &Voter| {
        stand_in(voter).is_some_and(|holder| {
            let known = holder.range(key).and_then(|range| range.configuration.as_ref());
            known.is_none_or(|known| {
                known.line == configuration.line || known.ballot() < configuration.ballot()
            })
        })
    };
    configuration.is_quorum(counts) && configuration.replicas.iter().any(counts)
}

/// The start of a new line. Nothing has been confirmed on it, so any peer can be its replica.
fn first_of(holders: &Holders, line: u64, step: u64) -> Option<Standing> {
    let present = |ids: &[Id]| -> Vec<_> {
        let present = holders.promised().filter(|(id, _)| ids.contains(id));
        present.map(|(_, holder)| holder.voter).collect()
    };
    let (epoch, voters, replicas) =
        (holders.epoch, present(&holders.voters), present(&holders.replicas));
    let first = wire::Configuration { line, epoch, step, voters, former: Vec::new(), replicas };
    (!first.replicas.is_empty()).then(|| Standing::Held {
        configuration: first.into(),
        outgoing: Some(Vec::new()),
        serving: false,
    })
}

/// One step of a trunk towards the peers that should hold it. Voters change as in Raft: both sets
/// must agree before the new one stands alone.
fn reconfigure(
    cx: &Context,
    holders: &Holders,
    step: u64,
    (configuration, mut outgoing, mut serving): (Configuration, Option<Vec<Voter>>, bool),
) -> Result<Standing, NoQuorum> {
    let mut next = wire::Configuration { epoch: holders.epoch, step, ..(*configuration).clone() };
    if outgoing.is_some() {
        let voted =
            |it: &Voter| holders.present(it).is_some_and(|it| it.accepted >= configuration.step);
        if !configuration.is_quorum(voted) {
            let may_vote = |it: &Voter| holders.present(it).is_some();
            let pending = configuration.is_quorum(may_vote);
            return pending
                .then_some(Standing::Held { configuration, outgoing, serving })
                .ok_or(NoQuorum);
        }
        (outgoing, serving) = (None, true);
        next.former.clear();
    }
    next.replicas = next_replicas(cx, holders, &configuration.replicas, serving);
    if next.replicas.is_empty() {
        return Err(NoQuorum);
    }
    let urgent = !serving || next.replicas != configuration.replicas;
    let awaited = |id| holders.all.get(id).is_some_and(|it: &Holder| it.is_expected(cx.now()));
    if next.former.is_empty() && (urgent || !holders.voters.iter().any(awaited)) {
        // A voter that is only slow to answer keeps its seat.
        let seat = |&id: &Id| match holders.all.get(&id) {
            Some(holder) if holder.has_promised() => Some(holder.voter),
            _ => next.voters.iter().find(|voter| id_of(voter) == id).copied(),
        };
        let voters: Vec<_> = holders.voters.iter().filter_map(seat).collect();
        let present = voters.iter().filter(|voter| holders.present(voter).is_some()).count();
        if voters != next.voters && 2 * present > voters.len() {
            next.former = std::mem::replace(&mut next.voters, voters);
        }
    }
    if urgent || !next.former.is_empty() {
        outgoing = Some(if serving { configuration.replicas.clone() } else { Vec::new() });
    } else if configuration.former.is_empty() {
        return Ok(Standing::Held { configuration, outgoing, serving });
    }
    Ok(Standing::Held { configuration: next.into(), outgoing, serving })
}

/// Replicas go when they are lost, and when they hold up writes that enough others could confirm.
/// They come once they have every copy, and then those that are no longer near go.
fn next_replicas(cx: &Context, holders: &Holders, old: &[Voter], serving: bool) -> Vec<Voter> {
    let mut replicas: Vec<_> =
        old.iter().filter(|it| holders.present(it).is_some()).copied().collect();
    let has_room = |id: Id| holders.all.get(&id).is_some_and(|holder| !holder.short);
    let is_fit = |id: Id| has_room(id) && holders.is_prompt(cx, id);
    if 2 * replicas.iter().filter(|it| is_fit(id_of(it))).count() > replicas.len() {
        replicas.retain(|replica| is_fit(id_of(replica)));
    }
    let mut complete = serving;
    for (id, holder) in holders.replicas.iter().filter_map(|id| holders.all.get_key_value(id)) {
        if replicas.contains(&holder.voter) {
            continue;
        } else if serving && holder.synced.is_some_and(|serial| serial <= holder.answered) {
            replicas.push(holder.voter);
        } else {
            complete &= !is_fit(*id) && !holder.is_expected(cx.now());
        }
    }
    if replicas.iter().any(|replica| has_room(id_of(replica))) {
        replicas.retain(|replica| has_room(id_of(replica)));
    }
    let is_near = |replica: &Voter| holders.replicas.contains(&id_of(replica));
    if complete && replicas.iter().any(is_near) {
        replicas.retain(is_near);
    }
    replicas.sort_by_key(id_of);
    replicas
}
