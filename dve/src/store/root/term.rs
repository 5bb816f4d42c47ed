//! One epoch of a root: its holders, its trunks and the copies on their way between them.

use std::{collections::BTreeSet, time::Duration};

use palmier_overlay::{Id, Malformed, Map, Time, Watch};
use palmier_proto::store::{Answer, Entry, answer, order, outcome::Status};
use rand::RngExt;

use super::{
    holders::{Holder, Holders, Stage},
    transfers,
    transfers::{Acks, IDLE_WINDOW, Placement, Transfers},
    trunks::{Circumstances, Mode, NoQuorum, Trunks},
};
use crate::store::{
    context::Context,
    copy::{Copy, Source, Stamp},
    ranges::{Keys, Range, id_of},
    replica::{RANDOM_BITS, Storage, is_credible},
};

/// A write is confirmed on at least this many peers, where there are so many.
const LEAST_COPIES: usize = 3;
/// In a large ring, links to far keepers stay open for this long after their last use.
const LINGER: Duration = Duration::from_secs(30);
/// How long a branch lets a new client wait. It may be the first sign of a side that has the trunk.
/// So may the first company of a root that has promoted its branch alone.
pub(super) const INTRODUCTION: Duration = Duration::from_millis(2500);
/// The most clients that a branch remembers.
const MAX_CLIENTS: usize = 65_536;

/// What an answer means beyond this term's own books.
pub(super) enum Finding {
    Nothing,
    /// A holder has promised this later epoch.
    Outbid(u64),
    /// A holder has promised. It knows that another root has served these keys since this one.
    Promised(Vec<Keys>),
    /// A holder could not save a group.
    Unsaved(Id),
}

pub(super) struct Term {
    pub(super) holders: Holders,
    pub(super) trunks: Trunks,
    transfers: Transfers,
    /// The line of what this root writes without the trunk.
    branch: u64,
    /// The groups that must be looked at.
    pub(super) due: BTreeSet<Id>,
    /// Whether the trunks may be able to take a step.
    pub(super) restless: bool,
    /// Until when groups are in use, and whether the keepers are needed for that or another reason.
    active: Time,
    needs_keepers: bool,
    /// Whether any peer with a folder has been heard of, present or not.
    knows_keepers: bool,
    /// The peers beyond the leaf set that the trunks name.
    named: Vec<Id>,
    /// When each client first asked a branch.
    clients: Map<Id, Time>,
    /// Until when even a trunk lets clients wait.
    pub(super) wary: Time,
}

impl Term {
    pub(super) fn new(cx: &mut Context, epoch: u64, keys: Vec<Keys>) -> Self {
        Self {
            trunks: Trunks::new(&keys, cx.now()),
            holders: Holders::new(epoch, keys),
            transfers: Transfers::default(),
            branch: cx.overlay.random().random_range(1..u64::MAX),
            due: BTreeSet::new(),
            restless: true,
            active: Time::ZERO,
            needs_keepers: false,
            knows_keepers: false,
            named: Vec::new(),
            clients: Map::default(),
            wary: Time::ZERO,
        }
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

    /// Whether a branch has known a client for long enough to serve it.
    pub(super) fn knows(&mut self, cx: &Context, client: Id) -> bool {
        if self.clients.len() >= MAX_CLIENTS {
            self.clients.clear();
        }
        let since = *self.clients.entry(client).or_insert(cx.now());
        client == cx.me() || since + INTRODUCTION <= cx.now()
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
        (cx, storage): (&mut Context, &mut Storage),
        (from, group): (Id, Option<Id>),
        answer: Answer,
    ) -> Result<Finding, Malformed> {
        let stamp = group.filter(|_| matches!(answer.kind, Some(answer::Kind::Copy(_))));
        let stamp = stamp.map(|group| self.stamp(cx, group));
        let Holders { epoch, keys, all, changed, .. } = &mut self.holders;
        // Answers to what a holder was sent before it failed come before its next promise.
        let holder = all.get_mut(&from).filter(|holder| {
            let timely =
                answer.serial == 0 || (holder.fenced..=holder.sent).contains(&answer.serial);
            answer.epoch == *epoch && holder.stage != Stage::Absent && timely
        });
        let Some(holder) = holder else { return Ok(Finding::Nothing) };
        holder.hear(cx.now(), answer.serial, &mut self.due);
        if holder.short && answer.serial == 0 && answer.room > holder.room {
            (holder.short, *changed) = (false, true);
        }
        (holder.room, holder.failing) = (answer.room, answer.failing);
        let is_due = |serial| serial <= holder.answered && serial > holder.accepted;
        self.restless |=
            holder.synced.is_some_and(is_due) || !holder.owes_answer() && holder.synced.is_none();
        match (answer.kind, group) {
            (Some(answer::Kind::Refused(promised)), _)
                if promised > *epoch && is_credible(cx, promised) =>
            {
                return Ok(Finding::Outbid(promised));
            }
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
                (holder.accepted, self.restless) = (answer.serial, true);
                self.holders.forgive(from);
            }
            (Some(answer::Kind::Copy(copy)), Some(group)) => {
                let copy = Copy::from(&copy);
                let merged = stamp.and_then(|stamp| {
                    self.transfers.on_copy((storage, holder), (from, group), copy, stamp)
                });
                if let Some(entry) = merged {
                    self.spread((cx, storage), group, &[entry], None);
                }
            }
            (Some(answer::Kind::Unsaved(_)), Some(group)) => {
                *changed |= !std::mem::replace(&mut holder.short, true);
                return Ok(Finding::Unsaved(group));
            }
            (None, _) => {}
            _ => self.holders.reset(cx, from, true),
        }
        Ok(Finding::Nothing)
    }

    /// Calls on the peers that are wanted, and takes the next step with the trunks.
    pub(super) fn review(
        &mut self,
        (cx, storage): (&mut Context, &Storage),
        circumstances: &Circumstances,
    ) -> Result<(), NoQuorum> {
        self.restless = false;
        self.knows_keepers = !(circumstances.keepers.is_empty() && self.holders.keepers.is_empty());
        self.holders.probe(cx);
        if !self.transfers.review(&self.holders) {
            return Err(NoQuorum);
        }
        self.invite(cx);
        self.trunks.search(cx, &mut self.holders);
        self.invite(cx);
        self.take_found(storage);
        self.trunks.advance(cx, &mut self.holders, circumstances)?;
        self.take_found(storage);
        if std::mem::take(&mut self.holders.changed) | std::mem::take(&mut self.trunks.changed) {
            self.due.append(&mut transfers::all_groups(&self.holders, storage));
            if !self.due.is_empty() {
                self.activate(cx);
            }
        }
        Ok(())
    }

    /// The next group to look at.
    pub(super) fn next_due(&mut self) -> Option<Id> {
        self.due.pop_first().or_else(|| {
            let mut open = self.holders.all.values_mut().filter(|it| it.flight_bytes < IDLE_WINDOW);
            open.find_map(|holder| holder.waiting.pop_first())
        })
    }

    /// Once no group is due: notes who has every copy, and lets go of the holders that are not needed.
    pub(super) fn conclude(&mut self, cx: &mut Context) {
        let loaded = self.trunks.is_searched() && !self.transfers.has_outdated();
        for index in 0..self.holders.replicas.len() {
            let id = self.holders.replicas[index];
            let prompt = self.holders.is_prompt(cx, id);
            let Some(holder) = self.holders.all.get_mut(&id) else { continue };
            if !prompt || holder.short {
                holder.synced = None;
            } else if loaded && holder.synced.is_none() && holder.owed.is_empty() {
                (holder.synced, self.restless) = (Some(holder.sent), true);
            }
        }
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
        // An heir keeps the trunk, and so stays until it alone is named.
        let is_free = |id: Id| !named.contains(&id) || *replicas == [id] && named.len() == 1;
        let free =
            self.holders.promised().filter(|(id, it)| it.leaving && !it.released && is_free(*id));
        let free: Vec<_> = free.map(|(id, _)| id).collect();
        let serial = self.holders.next_serial();
        for id in free {
            let Some(holder) = self.holders.all.get_mut(&id) else { continue };
            holder.parting = holder.parting.or(sent.then_some(serial));
            if holder.parting.is_some_and(|serial| unanswered.is_none_or(|it| it >= serial)) {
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
    /// while this peer's own copy cannot be gone by.
    pub(super) fn load(
        &mut self,
        (cx, storage): (&mut Context, &mut Storage),
        group: Id,
        urgent: bool,
    ) -> Option<bool> {
        if self.trunks.mode(group) == Mode::Pending(None) {
            return None;
        }
        let placement = self.placement(group);
        let complete = self.transfers.gather((cx, &mut self.holders, storage), &placement, urgent);
        if self.transfers.is_outdated(group) {
            return None;
        }
        let branched = |copy: &Copy| copy.position().branch.is_some();
        if placement.trunk.is_some() && storage.get(group).is_some_and(branched) {
            self.merge((cx, storage), group, &Copy::default(), Source::Holder);
        }
        Some(complete)
    }

    pub(super) fn merge(
        &mut self,
        (cx, storage): (&mut Context, &mut Storage),
        group: Id,
        other: &Copy,
        source: Source,
    ) {
        let (stamp, none) = (self.stamp(cx, group), Copy::default());
        let entry = storage.get(group).unwrap_or(&none).merge(other, source, stamp);
        storage.apply(group, &entry);
        self.spread((cx, storage), group, &[entry], None);
    }

    pub(super) fn spread(
        &mut self,
        (cx, storage): (&mut Context, &Storage),
        group: Id,
        entries: &[Entry],
        acks: Option<&mut Acks>,
    ) {
        let placement = self.placement(group);
        transfers::spread((cx, &mut self.holders, storage), &placement, entries, acks);
    }

    /// Whether a round has all the answers that it needs. `denied` are those who could not save it.
    pub(super) fn is_confirmed(&self, cx: &Context, group: Id, acks: &Acks, denied: &[Id]) -> bool {
        let (holders, Placement { required, keepers, .. }) = (&self.holders, self.placement(group));
        let has = |id: &Id| {
            let serial = acks.serials.get(id).filter(|_| !denied.contains(id));
            serial.zip(holders.all.get(id)).is_some_and(|(&serial, it)| it.has_answered(serial))
        };
        let is_short = |id: &Id| holders.all.get(id).is_some_and(|holder| holder.short);
        let replicas =
            holders.replicas.iter().filter(|&id| holders.is_prompt(cx, *id) && !is_short(id));
        let copies = || acks.serials.keys().filter(|id| has(id));
        let is_durable = |id: &Id| holders.all.get(id).is_some_and(|holder| holder.voter.durable);
        let mut keepers = keepers.into_iter().filter(|&id| holders.is_in_reach(cx, id));
        let mut keeps = |id: Id| {
            // One that has no room for the group is not asked.
            let excused = is_short(&id) && !acks.serials.contains_key(&id);
            let suffices = holders.keepers.get(&id) != Some(&true) && copies().any(is_durable);
            excused || suffices || has(&id)
        };
        required.iter().all(has)
            && (!acks.spreads
                || copies().count() >= replicas.count().clamp(1, LEAST_COPIES)
                    && keepers.all(&mut keeps))
    }

    /// By how much a group may grow, and the answer to a write that needs more. `None` until the
    /// keepers have said.
    pub(super) fn room(
        &self,
        cx: &Context,
        storage: &Storage,
        group: Id,
    ) -> Option<(usize, Status)> {
        let bytes = storage.get(group).map_or(0, Copy::bytes) as u64;
        let room = |it: &Holder| it.room.saturating_sub(bytes.saturating_sub(it.bytes(group)));
        let keepers = self.holders.keepers_of(group).into_iter();
        let keepers = keepers.filter(|&id| self.holders.is_in_reach(cx, id));
        let keepers: Vec<_> = keepers.filter_map(|id| self.holders.all.get(&id)).collect();
        let promised = || keepers.iter().copied().filter(|holder| holder.has_promised());
        let Some(best) = promised().max_by_key(|holder| room(holder)) else {
            return keepers.is_empty().then_some((usize::MAX, Status::Done));
        };
        let hosts = promised().filter(|holder| holder.keeps_all);
        let tightest = hosts.chain([best]).min_by_key(|holder| room(holder))?;
        let status = if tightest.failing { Status::DiskFailed } else { Status::FolderFull };
        Some((room(tightest).try_into().unwrap_or(usize::MAX), status))
    }

    /// Tells the holders that nobody looks after them any more.
    pub(super) fn resign(&self, cx: &mut Context) {
        for (&id, _) in self.holders.all.iter().filter(|(_, it)| it.stage != Stage::Absent) {
            self.holders.tell(cx, id, order::Kind::Resign(true));
        }
    }

    fn placement(&self, group: Id) -> Placement {
        let Holders { all, replicas, .. } = &self.holders;
        let mut required: Vec<_> = self.trunks.replicas(group).map(id_of).collect();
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
        let lost = self.trunks.is_searched() && self.trunks.modes().any(|it| it.line().is_none());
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

    fn take_found(&mut self, storage: &Storage) {
        for (keys, source) in std::mem::take(&mut self.trunks.found) {
            self.holders.all.values_mut().for_each(|holder| holder.synced = None);
            if let Some((&id, holder)) = source.and_then(|id| self.holders.all.get_key_value(&id)) {
                self.transfers.compare(storage, &keys, id, holder);
            }
        }
    }
}
