//! Merging copies that have gone different ways. Each object is decided alone, unless transactions
//! bind it to others. No write that loses goes without a `Loss` for its authors.

use std::collections::BTreeSet;

use palmier_proto::store::{Dot, Entry, Head, Loss, Mark, Record, Session};
use prost::Message;

use super::{
    Copy, Layer, MAX_BYTES, Stamp, bonds, history,
    history::{birth_of, dot_of, order},
    layer::{MAX_MARKS, forgets, marks_of},
};
use crate::store::proof::{for_reader, is_same};

/// Where the other copy comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::store) enum Source {
    Holder,
    /// A holder, whose copy had to be mended.
    Altered,
    /// Nobody has vouched for its copy, which thus proves no delete.
    Member,
    /// Some of its records were refused. They must be news when another brings them.
    Filtered,
}

impl Copy {
    /// The entry that brings in what another copy holds. On the trunk, it also makes final all that
    /// branches have written and that does not lose.
    pub(in crate::store) fn merge(&self, other: &Self, source: Source, stamp: Stamp) -> Entry {
        // Then nothing is new, and the holders of that copy need not be sent one.
        let adopts = source == Source::Holder && stamp.trunk.is_none();
        let source = if source == Source::Altered { Source::Holder } else { source };
        if adopts && other.subsumes(&self.summary(Default::default()), None) {
            return self.diff(other);
        }
        let mut merged = self.clone();
        if merged.is_unclaimed() && !(other.is_of_game() && other.name.is_empty()) {
            (merged.client, merged.name) = (other.client, other.name.clone());
        }
        let known = |dot: Dot| Some(dot.line) == stamp.trunk || self.trunk.covers(dot);
        let mut rewritten = stamp.trunk.is_some();
        if !other.trunk.head.seen.iter().all(|&dot| known(dot)) {
            if adopts && self.trunk.head.seen.iter().all(|&dot| other.trunk.covers(dot)) {
                merged.trunk = other.trunk.clone();
            } else {
                merged.trunk.join(&other.trunk, &known, source);
                rewritten = true;
            }
        }

        // First against the trunk, so that a doomed write cannot beat one that would be kept.
        let mut theirs = other.branch.clone();
        merged.branch.recall_deletes(&self.trunk, &merged.trunk);
        if source == Source::Holder {
            theirs.recall_deletes(&other.trunk, &merged.trunk);
        }
        let losses = [merged.branch.rebase(&merged.trunk), theirs.rebase(&merged.trunk)];
        let known = |dot| self.branch.covers(dot) || merged.trunk.covers(dot);
        merged.branch.join(&theirs, &known, source);
        let [ours, theirs] = losses;
        let theirs = theirs.into_iter().filter(|loss| !known(loss.dot.unwrap_or_default()));
        ours.into_iter().chain(theirs).for_each(|loss| merged.branch.set_loss(loss));

        if stamp.trunk.is_some() {
            merged.trunk.absorb(std::mem::take(&mut merged.branch));
        }
        // The layers above learn from their next write how their own objects have fared.
        if !merged.is_of_game() {
            merged.trunk.shed_losses(0);
            merged.branch.shed_losses(0);
        }
        rewritten |= merged.make_room(self);
        if rewritten {
            merged.trunk.seal(stamp.trunk_dot());
        }
        if self.branch.diff(&merged.branch).is_some() && stamp.trunk.is_none() {
            merged.branch.seal(stamp.branch_dot());
        }
        self.diff(&merged)
    }

    /// The same copy without some objects. Their authors are told that those writes have lost.
    pub(in crate::store) fn without(&self, names: &BTreeSet<String>, winners: &Self) -> Self {
        let mut rest = self.clone();
        rest.trunk.refuse(names, winners);
        rest.branch.refuse(names, winners);
        rest
    }

    /// The same without what its own branch has done to them.
    pub(in crate::store) fn without_provisional(&self, names: &BTreeSet<String>) -> Self {
        let mut rest = self.clone();
        rest.branch.refuse(names, &Self { branch: Layer::default(), ..self.clone() });
        rest
    }

    /// Has the writes that it shares with another copy remember all that they do there. Returns whether
    /// any had forgotten something.
    pub(in crate::store) fn recall_marks(&mut self, own: &Self) -> bool {
        let mut changed = false;
        for layer in [&mut self.trunk, &mut self.branch] {
            for theirs in Vec::from_iter(layer.records.values().cloned()) {
                let ours = own.record(&theirs.name).filter(|it| is_same(it, &theirs));
                if let Some(ours) = ours.filter(|ours| forgets(ours, &theirs)) {
                    layer
                        .insert(Record { earlier: ours.earlier.clone(), ..Record::clone(&theirs) });
                    changed = true;
                }
            }
        }
        changed
    }

    /// Keeps only some of its losses.
    pub(in crate::store) fn retain_losses(&mut self, mut keeps: impl FnMut(&Loss) -> bool) {
        for layer in [&mut self.trunk, &mut self.branch] {
            for loss in Vec::from_iter(layer.losses.values().filter(|it| !keeps(it)).cloned()) {
                layer.set_loss(Loss { authors: Vec::new(), ..Loss::clone(&loss) });
            }
        }
    }

    /// Hands back what a merge has added past the limit. Returns whether the trunk's layer changed.
    fn make_room(&mut self, old: &Self) -> bool {
        let excess = |copy: &Self| (copy.trunk.bytes + copy.branch.bytes).saturating_sub(MAX_BYTES);
        let over = excess(self);
        self.branch.shed(&old.branch, over);
        let over = excess(self);
        self.trunk.shed(&old.trunk, over);
        over > 0
    }
}

impl Layer {
    fn refuse(&mut self, names: &BTreeSet<String>, winners: &Copy) {
        for name in names {
            let lost = self.record(name).filter(|it| !winners.knows(dot_of(it)));
            lost.map(|it| refusal(it, winners.record(name)))
                .into_iter()
                .for_each(|it| self.set_loss(it));
            self.remove(name);
        }
    }

    /// Merges a layer of the same kind. `known` tells the writes that this side has seen.
    fn join(&mut self, other: &Self, known: &dyn Fn(Dot) -> bool, source: Source) {
        let names: BTreeSet<_> = self.records.keys().chain(other.records.keys()).cloned().collect();
        let floor = self.head.floor;
        // Such a write has won or gone unchallenged here, so this side has not heard of its loss.
        let standing: BTreeSet<_> =
            other.losses.iter().filter(|(_, loss)| self.builds_on(loss)).map(|it| it.0).collect();
        let decided = self.contest_transactions(other, known);
        for name in names.into_iter().filter(|name| !decided.contains(name)) {
            match (self.records.get(&name).cloned(), other.record(&name)) {
                (Some(ours), Some(theirs)) => self.contest(&ours, (other, theirs), known),
                (None, Some(theirs)) => self.admit(theirs, known),
                (Some(ours), None) if source == Source::Holder => self.miss(&ours, other),
                _ => {}
            }
        }
        let is_news = |loss: &Loss| loss.dot.into_iter().chain(loss.winner).any(|dot| !known(dot));
        for (key, loss) in &other.losses {
            let has_fallen = standing.contains(key) && !self.builds_on(loss);
            if (is_news(loss) || has_fallen) && !self.losses.contains_key(key) {
                self.set_loss(Loss::clone(loss));
            }
        }
        self.join_sessions(other, known, source);
        for &dot in other.head.seen.iter().filter(|&&dot| source != Source::Filtered && !known(dot))
        {
            history::note(&mut self.head.seen, dot);
        }
        if other.head.floor > floor && source == Source::Holder {
            self.head.floor = other.head.floor;
            self.head.floor_peers = self.head.floor_peers.max(other.head.floor_peers);
        }
    }

    /// Where transactions have a part in a contest, one side wins all that is bound to it. Returns the
    /// objects that are so decided.
    fn contest_transactions(
        &mut self,
        other: &Self,
        known: &dyn Fn(Dot) -> bool,
    ) -> BTreeSet<String> {
        let mut decided = BTreeSet::new();
        let bound = self.records.values().filter(|it| !other.covers(dot_of(it)));
        let bound = bound.chain(other.records.values().filter(|it| !known(dot_of(it))));
        for names in bonds::components(bound.map(AsRef::as_ref)) {
            let ours =
                |name: &String| self.record(name).filter(|it| !other.covers(dot_of(it))).cloned();
            let theirs = |name: &String| other.record(name).filter(|it| !known(dot_of(it)));
            let contests = names.iter().filter_map(|name| ours(name).zip(theirs(name)));
            let ranks =
                contests.flat_map(|(ours, theirs)| [(rank(&ours), true), (rank(theirs), false)]);
            let Some((_, we_win)) = ranks.max() else { continue };
            let losers = names
                .iter()
                .filter_map(|name| if we_win { theirs(name).cloned() } else { ours(name) });
            for loser in Vec::from_iter(losers) {
                let side = if we_win { &*self } else { other };
                let winner = side.record(&loser.name).cloned();
                self.set_loss(loss(&loser, winner.as_ref(), |dot| {
                    if we_win { known(dot) } else { other.covers(dot) }
                }));
                match winner {
                    Some(it) => self.insert(Record {
                        version: it.version.max(loser.version.saturating_add(1)),
                        ..it
                    }),
                    None => self.forget(&loser),
                }
                decided.insert(loser.name);
            }
        }
        decided
    }

    /// Whether the object is a write that was lost elsewhere, or follows from one.
    fn builds_on(&self, loss: &Loss) -> bool {
        let line = |dot: Option<Dot>| dot.map(|dot| dot.line);
        self.record(&loss.object).into_iter().flat_map(marks_of).any(|mark| {
            line(mark.dot) == line(loss.dot)
                && mark.author.is_some_and(|it| loss.authors.contains(&it))
        })
    }

    /// A trunk drops what an earlier epoch left unconfirmed, and a retry must not be told that it
    /// was done. So the side that has followed a trunk further decides on its sessions.
    fn join_sessions(&mut self, other: &Self, known: &dyn Fn(Dot) -> bool, source: Source) {
        let last = |layer: &Self, line| layer.head.seen.iter().copied().find(|it| it.line == line);
        if source == Source::Holder {
            self.sessions.retain(|_, ours| last(other, ours.trunk).is_none_or(known));
        }
        let is_news = |line| {
            !known(Dot { line, epoch: u64::MAX, serial: u64::MAX })
                && last(self, line).is_none_or(|dot| other.covers(dot))
        };
        let news: Vec<_> =
            other.sessions.values().filter(|it| it.trunk == 0 || is_news(it.trunk)).collect();
        self.take_sessions(news.into_iter());
    }

    /// Both sides have the object.
    fn contest(
        &mut self,
        ours: &Record,
        (other, theirs): (&Self, &Record),
        known: &dyn Fn(Dot) -> bool,
    ) {
        // Imported records have only their versions to go by.
        let imported = ours.imported && theirs.imported;
        if imported && theirs.version > ours.version {
            return self.insert(theirs.clone());
        } else if known(dot_of(theirs))
            || imported && theirs.version < ours.version
            || marks_of(ours).any(|mark| mark.dot == theirs.dot)
        {
            return;
        }
        let above = |version: u64| version.saturating_add(1);
        let mut winner = theirs.clone();
        if other.covers(dot_of(ours)) {
            winner.version = theirs.version.max(above(ours.version));
        } else if rank(theirs) > rank(ours) {
            winner.version = theirs.version.max(above(ours.version));
            self.set_loss(loss(ours, Some(theirs), |dot| other.covers(dot)));
        } else {
            // A claim on the loser's version must not pass for one on the winner's.
            winner = Record { version: ours.version.max(above(theirs.version)), ..ours.clone() };
            self.set_loss(loss(theirs, Some(ours), known));
        }
        self.insert(winner);
    }

    /// Only the other side has the object. This one has never had it, or has forgotten its delete.
    fn admit(&mut self, theirs: &Record, known: &dyn Fn(Dot) -> bool) {
        let Head { floor, floor_peers, .. } = self.head;
        if known(dot_of(theirs)) && !(theirs.imported && floor == 0) {
            return;
        }
        let deleted = floor > 0 && theirs.base.is_none() && known(birth_of(theirs));
        if deleted && theirs.peers <= floor_peers {
            self.set_loss(loss(theirs, None, known));
        } else {
            let version = theirs.version.max(floor.saturating_add(1));
            self.insert(Record { version, ..theirs.clone() });
        }
    }

    /// Only this side has the object.
    fn miss(&mut self, ours: &Record, other: &Self) {
        if other.covers(dot_of(ours)) {
            if other.head.floor >= ours.version {
                self.forget(ours);
            }
        } else if other.covers(birth_of(ours)) && other.head.floor_peers > ours.peers {
            self.set_loss(loss(ours, None, |dot| other.covers(dot)));
            self.forget(ours);
        }
    }

    fn forget(&mut self, record: &Record) {
        self.head.floor = self.head.floor.max(record.version);
        self.remove(&record.name);
    }

    /// A branch forgets the delete of an object that it made itself, which another of its holders
    /// may have taken to the trunk meanwhile. `beneath` is the layer that the branch has lain on.
    fn recall_deletes(&mut self, beneath: &Self, trunk: &Self) {
        let Head { floor, floor_peers: peers, time, .. } = self.head;
        for record in trunk.records.values().filter(|it| floor > 0 && it.value.is_some()) {
            let (name, dot) = (&record.name, dot_of(record));
            let is_held = [&*self, beneath].iter().any(|layer| layer.records.contains_key(name));
            if self.covers(dot) && !beneath.covers(dot) && !is_held {
                self.insert(Record {
                    name: name.clone(),
                    version: floor.max(record.version.saturating_add(1)),
                    dot: self.last(),
                    base: Some(dot),
                    provisional: true,
                    peers,
                    time,
                    ..Record::default()
                });
            }
        }
    }

    /// Leaves in a branch only the writes that follow from the trunk's latest, and returns the rest
    /// of those that the trunk has not seen.
    fn rebase(&mut self, trunk: &Self) -> Vec<Loss> {
        let components = bonds::components(self.records.values().map(AsRef::as_ref));
        let (mut losses, mut lost) = (Vec::new(), BTreeSet::new());
        for write in self.records.values().cloned().collect::<Vec<_>>() {
            let latest = trunk.record(&write.name);
            if trunk.covers(dot_of(&write)) {
                // Another holder has brought it, and it may have lost then.
                lost.extend(latest.filter(|it| !descends(it, &write)).map(|it| it.name.clone()));
                self.remove(&write.name);
            } else if !latest
                .map_or(trunk.head.floor == 0 || !trunk.covers(birth_of(&write)), |it| {
                    self.follows(&write, it)
                })
            {
                losses.push(loss(&write, latest, |dot| trunk.covers(dot)));
                self.remove(&write.name);
            }
        }
        lost.extend(losses.iter().map(|loss| loss.object.clone()));
        for name in components.iter().filter(|names| !names.is_disjoint(&lost)).flatten() {
            losses.extend(
                self.record(name).map(|it| loss(it, trunk.record(name), |dot| trunk.covers(dot))),
            );
            self.remove(name);
        }
        losses
    }

    /// The trunk's latest is the write's base, or an earlier write of the branch itself.
    fn follows(&self, write: &Record, latest: &Record) -> bool {
        // The branch may have begun with a write that the trunk never confirmed.
        let base = write.base.unwrap_or_default();
        let is_base = |dot: Dot| base.line == dot.line && order(base) >= order(dot);
        latest.dot.into_iter().chain(latest.restates).any(is_base)
            || latest.provisional
                && self.covers(dot_of(latest))
                && marks_of(write).any(|mark| mark.author == latest.author)
    }

    /// Makes a branch that has been rebased on this layer part of it.
    fn absorb(&mut self, branch: Self) {
        for write in branch.records.values() {
            let old = self.record(&write.name);
            let least = old.map_or(self.head.floor, |old| old.version).saturating_add(1);
            let is_outdated = |mark: &Mark| marks_of(write).any(|it| it.author == mark.author);
            let before = old.into_iter().flat_map(marks_of).filter(|mark| !is_outdated(mark));
            let mut earlier: Vec<_> = before.chain(write.earlier.iter().copied()).collect();
            earlier.drain(..earlier.len().saturating_sub(MAX_MARKS));
            let version = write.version.max(least);
            self.insert(Record { version, earlier, base: None, ..Record::clone(write) });
        }
        branch.losses.values().for_each(|loss| self.set_loss(Loss::clone(loss)));
        self.take_sessions(branch.sessions.values());
        branch.head.seen.iter().for_each(|&dot| history::note(&mut self.head.seen, dot));
        self.head.floor = self.head.floor.max(branch.head.floor);
    }

    fn take_sessions<'a>(&mut self, sessions: impl Iterator<Item = &'a Session>) {
        for theirs in sessions {
            let ours = self.sessions.entry(super::id_of(theirs)).or_default();
            if ours.sequence < theirs.sequence || ours.id.is_none() {
                *ours = Session { clock: self.head.clock, ..theirs.clone() };
            }
        }
    }

    /// Ends a merge with a dot of its own, since no other copy need be equal to its result.
    pub(super) fn seal(&mut self, dot: Dot) {
        self.head.seen.retain(|last| last.line != dot.line);
        history::note(&mut self.head.seen, dot);
        self.head.changed = Some(dot);
    }

    /// Frees so many bytes: first of lost values, then of objects that `old` lacks, then of losses.
    fn shed(&mut self, old: &Self, bytes: usize) {
        let goal = self.bytes.saturating_sub(bytes);
        if bytes == 0 {
            return;
        }
        let cut = |loss: Loss| Loss { cut: loss.cut || loss.value.is_some(), value: None, ..loss };
        for lost in self.losses.values().cloned().collect::<Vec<_>>() {
            if self.bytes > goal {
                self.set_loss(cut(Loss::clone(&lost)));
            }
        }
        let mut new: Vec<_> = self.records.values().cloned().collect();
        new.retain(|record| !old.records.contains_key(&record.name));
        new.sort_by_key(|record| std::cmp::Reverse(record.encoded_len()));
        for record in new {
            if self.bytes > goal {
                self.set_loss(cut(loss(&record, None, |_| false)));
                self.remove(&record.name);
            }
        }
        self.shed_losses(goal);
    }

    fn shed_losses(&mut self, goal: usize) {
        while self.bytes > goal
            && let Some((_, lost)) = self.losses.first_key_value()
        {
            self.set_loss(Loss { authors: Vec::new(), ..Loss::clone(lost) });
        }
    }
}

/// Whether a record is a write or may have followed it, by what it remembers of that one's author.
fn descends(record: &Record, write: &Record) -> bool {
    let time = |dot: Option<Dot>| dot.map(|dot| (dot.epoch, dot.serial));
    marks_of(record).any(|it| it.author == write.author && time(it.dot) >= time(write.dot))
}

/// Between records of one layer, which are thus both final or both provisional.
fn rank(record: &Record) -> impl Ord + use<> {
    let Record { volatile, peers, yields, version, .. } = *record;
    let expires = record.value.is_none() && yields == u64::MAX;
    let unsigned = record.imported && record.signature.is_none();
    (
        !expires,
        !unsigned,
        !volatile,
        peers,
        std::cmp::Reverse(yields),
        version,
        order(dot_of(record)),
    )
}

/// What is due to the authors of those writes to an object that the winning side has not seen.
fn loss(loser: &Record, winner: Option<&Record>, known: impl Fn(Dot) -> bool) -> Loss {
    // A retry may have put one write on both sides.
    let is_winner = |mark: &Mark| {
        mark.dot == loser.dot
            && winner.is_some_and(|it| (it.author, &it.value) == (loser.author, &loser.value))
    };
    let lost = marks_of(loser).filter(|it| !known(it.dot.unwrap_or_default()) && !is_winner(it));
    Loss {
        object: loser.name.clone(),
        dot: loser.dot,
        value: loser.value.clone(),
        cut: false,
        winner: winner.and_then(|winner| winner.dot),
        authors: lost.filter_map(|mark| mark.author).collect(),
        signed: Some(Record { value: None, name: String::new(), ..for_reader(loser) }),
    }
}

/// What is due to the author of a write that the rules have refused.
pub(super) fn refusal(loser: &Record, winner: Option<&Record>) -> Loss {
    Loss { authors: Vec::from_iter(loser.author), ..loss(loser, winner, |_| false) }
}
