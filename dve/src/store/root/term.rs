//! One epoch of a root: its holders, its trunks and the copies on their way between them.

use std::{collections::BTreeSet, time::Duration};

use palmier_overlay::{Id, Malformed, Time, Watch};
use palmier_proto::store::{Answer, Attestation, Entry, Objection, answer, order};
use rand::RngExt;

use super::{
    disputes::{Concession, Disputes},
    holders::{Held, Holders, Stage},
    merging,
    outage::Waits,
    reconfiguration::NoQuorum,
    transfers::{self, Awaited, IDLE_WINDOW, Placement, Transfers},
    trunks::{Mode, Trunks},
};
use crate::store::{
    context::Context,
    copy::{Copy, Source, Stamp},
    keepers::Keepers,
    ranges::{Keys, Range},
    replica::{RANDOM_BITS, is_credible},
};

/// In a large ring, links to far keepers stay open for this long after their last use.
const LINGER: Duration = Duration::from_secs(30);

/// What an answer means for the root and its groups.
pub(super) enum Finding {
    Nothing,
    /// A holder has promised this later epoch.
    Outbid(u64),
    /// A holder has promised. It knows that another root has served these keys since this one.
    Promised(Vec<Keys>),
    /// A holder could not save a group.
    Unsaved(Id, u64, Vec<Attestation>),
    /// A holder has answered the questions of the order with this serial.
    Attested(Id, u64, Vec<Attestation>),
    /// A holder has refused an order about a group, and whether the root has given way.
    Objected(Id, bool),
}

#[derive(Default)]
pub(super) struct Term {
    pub(super) holders: Holders,
    pub(super) trunks: Trunks,
    transfers: Transfers,
    pub(super) disputes: Disputes,
    /// The line of what this root writes without the trunk.
    branch: u64,
    /// The groups that must be looked at.
    pub(super) due: BTreeSet<Id>,
    /// Whether the trunks may be able to take a step.
    pub(super) needs_review: bool,
    /// Until when groups are in use, and whether the keepers are needed for that or another reason.
    active: Time,
    needs_keepers: bool,
    /// Whether any peer with a folder has been heard of, present or not.
    knows_keepers: bool,
    /// The peers beyond the leaf set that the trunks name.
    named: Vec<Id>,
}

impl Term {
    pub(super) fn new(cx: &mut Context, epoch: u64, keys: Vec<Keys>) -> Self {
        Self {
            trunks: Trunks::new(&keys, cx.now()),
            holders: Holders::new(epoch, keys),
            branch: cx.overlay.random().random_range(1..u64::MAX),
            needs_review: true,
            ..Self::default()
        }
    }

    /// Whether something has happened that [`Term::review`] must look at.
    pub(super) fn is_unsettled(&self) -> bool {
        self.needs_review || self.holders.changed
    }

    /// The links that must stay open. The ring notices the death of its own members.
    pub(super) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        let others = self.holders.all.iter().filter(|(id, holder)| {
            holder.owes_answer() || self.needs_keepers && self.holders.keepers.contains_key(id)
        });
        let others = others.map(|(&id, _)| id).chain(self.named.iter().copied());
        list.extend(others.map(|id| (id, Watch::Hold)));
    }

    /// Calls on the keepers, unless they have been needed lately.
    pub(super) fn activate(&mut self, cx: &mut Context) {
        self.active = cx.now() + LINGER;
        if !std::mem::replace(&mut self.needs_keepers, true) {
            self.holders.alarm.set(self.active);
            self.holders.probe(cx);
            self.invite_keepers(cx);
        }
    }

    pub(super) fn stamp(&mut self, cx: &Context, group: Id) -> Stamp {
        let peers = 1 + cx.overlay.leaf_set().len() + cx.overlay.guests();
        Stamp {
            trunk: self.trunks.mode(group).line(),
            branch: self.branch,
            epoch: self.holders.epoch,
            serial: self.holders.next_serial(),
            time: cx.overlay.clock(),
            peers: peers.try_into().unwrap_or(u32::MAX),
            volatile: !self.knows_keepers,
        }
    }

    pub(super) fn on_answer(
        &mut self,
        cx: &mut Context,
        (from, group): (Id, Option<Id>),
        answer: Answer,
    ) -> Result<Finding, Malformed> {
        let Holders { epoch, keys, all, changed, .. } = &mut self.holders;
        // Answers to what a holder was sent before it failed come before its next promise.
        let holder = all.get_mut(&from).filter(|holder| {
            let timely =
                answer.serial == 0 || (holder.fenced..=holder.sent).contains(&answer.serial);
            answer.epoch == *epoch && holder.stage != Stage::Absent && timely
        });
        let Some(holder) = holder else { return Ok(Finding::Nothing) };
        holder.hear(cx.now(), answer.serial, &mut self.due);
        if holder.full && answer.serial == 0 && answer.room > holder.room {
            (holder.full, *changed) = (false, true);
        }
        (holder.room, holder.failing) = (answer.room, answer.failing);
        let is_due = |serial| serial <= holder.answered && serial > holder.accepted;
        self.needs_review |=
            holder.synced.is_some_and(is_due) || !holder.owes_answer() && holder.synced.is_none();
        match (answer.kind, group) {
            (Some(answer::Kind::Refused(promised)), _)
                if promised > *epoch && is_credible(cx, promised) =>
            {
                return Ok(Finding::Outbid(promised));
            }
            // It built on the order that was objected to. A reset would end the epoch, and the next
            // would begin the same dispute.
            (Some(answer::Kind::Refused(0)), Some(group))
                if holder.overtaken.get(&group).is_some_and(|&last| answer.serial <= last) => {}
            (Some(answer::Kind::Promise(promise)), _) if holder.stage == Stage::Asked => {
                holder.promise((from, cx.now()), keys, promise)?;
                *changed = true;
                let is_apart = |range: &&Range| {
                    let line = self.trunks.mode((*range.keys.start()).into()).line();
                    range.outage.is_some()
                        || range.configuration.as_ref().is_some_and(|theirs| {
                            line.is_some_and(|line| line != theirs.line)
                                || (theirs.epoch ^ *epoch).trailing_zeros() < RANDOM_BITS
                        })
                };
                let apart = holder.ranges.iter().filter(is_apart);
                return Ok(Finding::Promised(apart.map(|range| range.keys.clone()).collect()));
            }
            (Some(answer::Kind::Accepted(_)), _) => {
                holder.on_accepted(answer.serial);
                self.needs_review = true;
            }
            (Some(answer::Kind::Copy(copy)), Some(group)) => {
                let (copy, trunk) = (Copy::from(&copy), self.trunks.mode(group).line());
                if let Some(other) =
                    self.transfers.on_copy(cx.storage, holder, (from, group), copy, trunk)
                {
                    self.merge(cx, group, other, Source::Holder);
                }
            }
            (Some(answer::Kind::Objection(objection)), Some(group)) => {
                return Ok(Finding::Objected(
                    group,
                    self.on_objection(cx, (from, group), objection),
                ));
            }
            (Some(answer::Kind::Unsaved(_)), Some(group)) => {
                *changed |= !std::mem::replace(&mut holder.full, true);
                return Ok(Finding::Unsaved(group, answer.serial, answer.attestations));
            }
            (None, Some(group)) if !answer.attestations.is_empty() => {
                return Ok(Finding::Attested(group, answer.serial, answer.attestations));
            }
            (None, _) => {}
            _ => self.holders.reset(cx, from, true),
        }
        Ok(Finding::Nothing)
    }

    /// Returns whether the root gives way.
    fn on_objection(
        &mut self,
        cx: &mut Context,
        (from, group): (Id, Id),
        Objection { taken, summary }: Objection,
    ) -> bool {
        let stamp = self.stamp(cx, group);
        if let Some(holder) = self.holders.all.get_mut(&from) {
            holder.copies.insert(
                group,
                Held { summary: summary.unwrap_or_default().into(), serial: 0, merged: true },
            );
            holder.overtaken.retain(|_, last| *last > holder.answered);
            holder.overtaken.insert(group, holder.sent);
            (holder.objected, self.needs_review) = (holder.objected.or(Some(cx.now())), true);
        }
        let concession =
            self.disputes.on_objection(cx, (group, stamp), (from, taken), &self.holders.replicas);
        if let Some(Concession::Outdated(source)) = concession {
            self.transfers.outdated.insert(group, source);
        }
        for holder in self.holders.all.values_mut().filter(|_| concession.is_some()) {
            holder.objected = None;
            self.due.extend(&holder.owed);
        }
        concession.is_some()
    }

    /// Whether this peer's copy of a group is to be replaced by a holder's, and not merged with it.
    pub(super) fn awaits_copy(&self, group: Id, from: Id) -> bool {
        self.transfers.outdated.get(&group) == Some(&from)
    }

    /// Has the copy that is awaited merged after all.
    pub(super) fn keep_copy(&mut self, group: Id) {
        self.transfers.outdated.remove(&group);
    }

    /// Calls on the peers that are wanted, and takes the next step with the trunks. Returns what
    /// [`Trunks::advance`] does.
    pub(super) fn review(
        &mut self,
        cx: &mut Context,
        waits: &Waits,
        keepers: &Keepers,
    ) -> Result<bool, NoQuorum> {
        self.needs_review = false;
        self.knows_keepers = keepers.known().next().is_some() || !self.holders.keepers.is_empty();
        self.holders.probe(cx);
        if !self.transfers.review(&self.holders) {
            return Err(NoQuorum);
        }
        self.invite(cx);
        self.trunks.search(cx, &self.holders);
        self.invite(cx);
        self.take_found(cx);
        let forked = self.trunks.advance(cx, &mut self.holders, waits, keepers)?;
        self.take_found(cx);
        if std::mem::take(&mut self.holders.changed) | std::mem::take(&mut self.trunks.changed) {
            // Every group of which anybody has a copy.
            self.due.extend(self.holders.promised().flat_map(|(_, holder)| holder.copies.keys()));
            self.due.extend(self.holders.keys.iter().flat_map(|keys| cx.storage.within(keys)));
            if !self.due.is_empty() {
                self.activate(cx);
            }
        }
        Ok(forked)
    }

    /// The next group to look at.
    pub(super) fn next_due(&mut self) -> Option<Id> {
        self.due.pop_first().or_else(|| {
            let mut open = self.holders.all.values_mut().filter(|it| it.flight_bytes < IDLE_WINDOW);
            open.find_map(|holder| holder.waiting.pop_first())
        })
    }

    /// Once no group is due: notes which replicas have been sent every copy.
    pub(super) fn note_synced(&mut self, cx: &mut Context) {
        let loaded = self.trunks.searched && self.transfers.outdated.is_empty();
        for index in 0..self.holders.replicas.len() {
            let id = self.holders.replicas[index];
            let prompt = self.holders.is_prompt(cx, id);
            let Some(holder) = self.holders.all.get_mut(&id) else { continue };
            if !prompt || holder.full {
                holder.synced = None;
            } else if loaded && holder.synced.is_none() && holder.owed.is_empty() {
                (holder.synced, self.needs_review) = (Some(holder.sent), true);
            }
        }
    }

    /// Lets leaving holders go once the others have all that they had, and forgets the spare ones.
    pub(super) fn release_holders(&mut self, cx: &mut Context) {
        let Holders { all, replicas, keepers, .. } = &self.holders;
        let is_wanted = |id: &Id| replicas.contains(id) || keepers.contains_key(id);
        let is_spare = |id: &Id| !is_wanted(id) && !self.holders.voters.contains(id);
        if !all.iter().any(|(id, holder)| holder.leaving && !holder.released || is_spare(id)) {
            return;
        }
        let wanted = || self.holders.promised().filter(|(id, _)| is_wanted(id));
        let sent = self.transfers.is_idle()
            && !self.trunks.modes().any(|mode| matches!(mode, Mode::Pending(_)))
            && wanted().all(|(_, holder)| holder.owed.is_empty() && holder.waiting.is_empty());
        let unanswered =
            wanted().filter(|(_, it)| it.owes_answer()).map(|(_, it)| it.answered).min();
        let (named, missed) = (self.trunks.named(false), self.trunks.named(true));
        let spare: Vec<_> =
            all.keys().copied().filter(|id| is_spare(id) && !missed.contains(id)).collect();
        // A successor keeps the trunk, and so stays until it alone is named.
        let is_free = |id: Id| !named.contains(&id) || *replicas == [id] && named.len() == 1;
        let free =
            self.holders.promised().filter(|(id, it)| it.leaving && !it.released && is_free(*id));
        let free: Vec<_> = free.map(|(id, _)| id).collect();
        let serial = self.holders.next_serial();
        for id in free {
            let Some(holder) = self.holders.all.get_mut(&id) else { continue };
            holder.release_after = holder.release_after.or(sent.then_some(serial));
            if holder.release_after.is_some_and(|serial| unanswered.is_none_or(|it| it >= serial)) {
                holder.released = true;
                self.holders.tell(cx, id, order::Kind::Release(true));
            }
        }
        self.holders.all.retain(|id, holder| {
            let done = holder.informed && !holder.owes_answer() && holder.copies.is_empty();
            let gone = holder.stage == Stage::Absent;
            !(spare.contains(id) && (gone || done && holder.leaving == holder.released))
        });
    }

    /// Fetches and merges what others hold of a group. Returns whether there is no more, or `None`
    /// while this peer's own copy is outdated.
    pub(super) fn load(&mut self, cx: &mut Context, group: Id, urgent: bool) -> Option<bool> {
        if self.trunks.mode(group) == Mode::Pending(None) {
            return None;
        }
        let placement = self.placement(group);
        let complete = self.transfers.gather(cx, &mut self.holders, &placement, urgent);
        if self.transfers.outdated.contains_key(&group) {
            return None;
        }
        if placement.trunk.is_some() && cx.storage.get(group).position().branch.is_some() {
            self.merge(cx, group, Copy::default(), Source::Holder);
        }
        Some(complete)
    }

    pub(super) fn merge(&mut self, cx: &mut Context, group: Id, other: Copy, source: Source) {
        let stamp = self.stamp(cx, group);
        let entry = merging::merge(cx, group, other, source, stamp);
        self.disputes.apply(cx, group, &entry);
        self.replicate(cx, group, &[entry], None);
    }

    pub(super) fn replicate(
        &mut self,
        cx: &mut Context,
        group: Id,
        entries: &[Entry],
        awaited: Option<&mut Awaited>,
    ) {
        let placement = self.placement(group);
        transfers::replicate(cx, &mut self.holders, &placement, entries, awaited);
    }

    /// Tells the holders that the epoch is over.
    pub(super) fn resign(&self, cx: &mut Context) {
        for (&id, _) in self.holders.all.iter().filter(|(_, it)| it.stage != Stage::Absent) {
            self.holders.tell(cx, id, order::Kind::Resign(true));
        }
    }

    pub(super) fn placement(&self, group: Id) -> Placement {
        let Holders { all, replicas, .. } = &self.holders;
        let mut required = self.trunks.replicas(group);
        let trunk = self.trunks.mode(group).line();
        let is_synced = |id: &&Id| all.get(id).is_some_and(|holder| holder.synced.is_some());
        required.extend(replicas.iter().filter(|_| trunk.is_some()).filter(is_synced));
        let keepers = self.holders.keepers_of(group);
        let wanted = [&required[..], replicas, &keepers].concat();
        Placement { group, trunk, required, keepers, wanted }
    }

    fn invite(&mut self, cx: &mut Context) {
        let mut wanted = self.trunks.named(true);
        self.named =
            wanted.iter().copied().filter(|id| !cx.overlay.leaf_set().contains(id)).collect();
        wanted.extend(self.holders.voters.iter().copied().chain([cx.me()]));
        wanted.into_iter().for_each(|id| self.holders.invite(cx, id));
        let lost = self.trunks.searched && self.trunks.modes().any(|it| it.line().is_none());
        self.needs_keepers = lost || cx.overlay.is_small() || cx.now() < self.active;
        if cx.now() < self.active {
            self.holders.alarm.set(self.active);
        }
        if self.needs_keepers {
            self.invite_keepers(cx);
        }
        let Holders { all, replicas, .. } = &mut self.holders;
        all.iter_mut()
            .filter(|(id, _)| !replicas.contains(id))
            .for_each(|(_, it)| it.synced = None);
    }

    fn invite_keepers(&mut self, cx: &mut Context) {
        for id in self.holders.keepers.keys().copied().collect::<Vec<_>>() {
            self.holders.invite(cx, id);
        }
    }

    fn take_found(&mut self, cx: &Context) {
        for (keys, source) in std::mem::take(&mut self.trunks.found) {
            self.holders.all.values_mut().for_each(|holder| holder.synced = None);
            if let Some((&id, holder)) = source.and_then(|id| self.holders.all.get_key_value(&id)) {
                self.transfers.compare(cx.storage, &keys, id, holder);
            }
        }
    }
}
