//! Which peers near this one have data folders, and which keep every group.
//!
//! The owner of a keeper's id says whether it is present: a member for itself, and a host for its
//! guests. Neighbours on the ring gossip what they know, so news goes only as far as it matters.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use palmier_overlay::{Alarm, Class, Id, Malformed, Overlay, Standing, Time};
use palmier_proto::{
    store as wire,
    store::{Keeper, message::Body},
};
use rand::seq::IteratorRandom;

use super::{
    context::{Context, is_last, parcel},
    ranges,
    storage::Storage,
};

/// How many keepers a group has, beside those that keep all.
pub(super) const KEEPERS: usize = 16;
/// The most that a member lists of one address block, so that they cannot crowd out all others.
const OF_ONE_BLOCK: usize = 4;
/// The most absent keepers that are remembered, and the most that keep all.
const MAX_OTHERS: usize = 64;
/// The most in one message: a member's guests, and those around them.
const MAX_LISTED: usize = 2048;
/// News that comes together goes on together.
const GATHER: Duration = Duration::from_millis(100);
/// A newcomer has not met the guests near it before this.
const SETTLING: Duration = Duration::from_secs(3);
/// How often a guest looks whether its hosts have changed.
const ROUND: Duration = Duration::from_secs(1);
/// How many far peers hear news at once while keepers are rare.
const SHORTCUTS: usize = 2;

#[derive(Default)]
pub(super) struct Keepers {
    known: BTreeMap<Id, Keeper>,
    /// This peer's guests with folders, each with whether it keeps all.
    guests: BTreeMap<Id, bool>,
    /// The linked peers that are leaving.
    leavers: BTreeSet<Id>,
    /// The neighbours or hosts that have heard what there is to say.
    told: Vec<Id>,
    has_news: bool,
    settled: Time,
    pub(super) alarm: Alarm,
}

impl Keepers {
    /// Takes the keepers that a folder names. They count as absent until there is news of them.
    pub(super) fn recall(&mut self, saved: &[Id]) {
        let absent = |&id: &Id| (id, Keeper { id: Some(id.into()), ..Keeper::default() });
        self.known.extend(saved.iter().map(absent));
    }

    /// All that it has heard of, present or not.
    pub(super) fn known(&self) -> impl Iterator<Item = Id> {
        self.known.keys().copied()
    }

    /// Those that are present, each with whether it keeps all.
    pub(super) fn present(&self) -> impl Iterator<Item = (Id, bool)> {
        let present = self.known.iter().filter(|(_, keeper)| keeper.present);
        present.map(|(&id, keeper)| (id, keeper.keeps_all)).chain(self.guests.clone())
    }

    /// Whether this is the one of the last peers that takes the trunks off the others: a peer with
    /// a folder, if any has one.
    pub(super) fn takes_all_trunks(&self, overlay: &Overlay, storage: &Storage) -> bool {
        let own = storage.keeps_all().map(|all| (all, overlay.id()));
        let rivals = self.leavers.iter().filter(|&&peer| overlay.contact_of(peer).is_some());
        let mut ranks = rivals.filter_map(|&peer| Some((self.known.get(&peer)?.keeps_all, peer)));
        is_last(overlay) && ranks.all(|rank| Some(rank) < own)
    }

    /// Into whose folder the trunks go when the last member leaves.
    pub(super) fn successor(&self, overlay: &Overlay, storage: &Storage) -> Option<Id> {
        let stays = |id: &Id| overlay.contact_of(*id).is_some() && !self.leavers.contains(id);
        let own = storage.is_durable().then(|| overlay.id());
        own.or_else(|| self.present().map(|(id, _)| id).filter(stays).min())
    }

    /// Whether this peer knows itself to be one of a group's keepers.
    pub(super) fn is_keeper(&self, cx: &Context, group: Id) -> bool {
        let nearer = self.present().filter(|(id, _)| id.rank(group) < cx.me().rank(group)).count();
        let knows = cx.overlay.standing() == Standing::Member || cx.overlay.has_few_peers();
        cx.storage.keeps_all().is_some_and(|all| all || knows && nearer < KEEPERS)
    }

    pub(super) fn on_joined(&mut self, now: Time) {
        self.settled = now + SETTLING;
    }

    pub(super) fn on_volunteer(&mut self, cx: &mut Context, guest: Id, keeps_all: bool) {
        let block = cx.overlay.block_of(guest);
        let others = self
            .guests
            .keys()
            .filter(|&&it| it != guest && block.is_some() && cx.overlay.block_of(it) == block);
        if cx.overlay.contact_of(guest).is_some_and(|contact| contact.is_guest())
            && others.count() < OF_ONE_BLOCK
        {
            self.guests.insert(guest, keeps_all);
            self.review(cx);
        }
    }

    /// Believes a writer that it has a folder, if no keeper is present. Its write may be faster
    /// than the gossip, and would reach no disk. Returns whether that is news.
    pub(super) fn on_writer(&mut self, cx: &mut Context, writer: Id) -> bool {
        let news =
            writer != cx.me() && !self.leavers.contains(&writer) && self.present().next().is_none();
        if news {
            let old = self.known.get(&writer).copied().unwrap_or_default();
            self.known.insert(writer, Keeper { id: Some(writer.into()), present: true, ..old });
            // So the owner of its id hears of it, and has the last word.
            self.has_news = true;
            self.review(cx);
        }
        news
    }

    pub(super) fn on_leaving(&mut self, cx: &mut Context, peer: Id) {
        self.on_lost(cx, peer);
        self.leavers.insert(peer);
    }

    pub(super) fn on_lost(&mut self, cx: &mut Context, peer: Id) {
        self.leavers.remove(&peer);
        self.told.retain(|&other| other != peer);
        if self.guests.remove(&peer).is_some() || self.known.contains_key(&peer) {
            self.review(cx);
        }
    }

    /// Returns whether there was news in it.
    pub(super) fn on_gossip(
        &mut self,
        cx: &mut Context,
        gossip: wire::Keepers,
    ) -> Result<bool, Malformed> {
        if gossip.keepers.len() > MAX_LISTED {
            return Err(Malformed("a list of keepers is too long"));
        }
        let before = self.known.clone();
        for keeper in gossip.keepers {
            let known = self.known.entry(Id::required(keeper.id)?).or_insert(keeper);
            if (keeper.version, keeper.present) > (known.version, known.present) {
                *known = keeper;
            }
        }
        self.trim(cx);
        let changed = self.known != before;
        self.has_news |= changed;
        self.review(cx);
        Ok(changed)
    }

    /// Corrects the entries of the keepers whose ids this peer owns.
    fn review(&mut self, cx: &mut Context) {
        let (me, now) = (cx.me(), cx.now());
        if !cx.storage.is_durable() && self.known.is_empty() && self.guests.is_empty() {
            return;
        }
        self.guests
            .retain(|&guest, _| cx.overlay.contact_of(guest).is_some_and(|it| it.is_guest()));
        self.alarm.set(now + GATHER);
        if cx.overlay.standing() != Standing::Member {
            return;
        }
        let owned = ranges::owned(cx.overlay);
        let mut truth: BTreeMap<_, _> =
            self.guests.iter().map(|(&id, &all)| (id, Some(all))).collect();
        truth.insert(me, cx.storage.keeps_all());
        if now < self.settled {
            self.alarm.set(self.settled);
        } else {
            let mine = owned.iter().flat_map(|keys| self.known.range(ranges::ids(keys)));
            mine.for_each(|(&id, _)| _ = truth.entry(id).or_insert(None));
        }
        for (id, keeps_all) in truth {
            let old = self.known.get(&id).copied().unwrap_or_default();
            if ranges::contains(&owned, id) && old.present.then_some(old.keeps_all) != keeps_all {
                // It is the time, so that `trim` can tell who has been absent for longest.
                let version = old.version.saturating_add(1).max(cx.overlay.clock().as_micros());
                let (present, keeps_all) =
                    (keeps_all.is_some(), keeps_all.unwrap_or(old.keeps_all));
                self.known.insert(id, Keeper { id: Some(id.into()), version, present, keeps_all });
                self.has_news = true;
            }
        }
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context) {
        self.review(cx);
        self.alarm = Alarm::default();
        if cx.now() < self.settled {
            self.alarm.set(self.settled);
        }
        match (cx.overlay.standing(), cx.storage.keeps_all()) {
            (Standing::Member, _) => {
                let news = std::mem::take(&mut self.has_news);
                self.gossip(cx, news);
            }
            (Standing::Guest, Some(keeps_all)) => {
                let hosts: Vec<_> = cx.overlay.hosts().collect();
                for &host in hosts.iter().filter(|host| !self.told.contains(host)) {
                    cx.send(host, None, Body::Volunteer(keeps_all));
                }
                self.told = hosts;
                self.alarm.set(cx.now() + ROUND);
            }
            _ => {}
        }
    }

    /// Tells a new neighbour at once, so that it knows the keepers before it serves.
    pub(super) fn on_ring_changed(&mut self, cx: &mut Context) {
        self.review(cx);
        self.gossip(cx, false);
    }

    fn gossip(&mut self, cx: &mut Context, news: bool) {
        if self.known.is_empty() || cx.overlay.standing() != Standing::Member {
            return;
        }
        let leaves = cx.overlay.leaf_set();
        let neighbours: Vec<_> = leaves.first().into_iter().chain(leaves.last()).copied().collect();
        let mut recipients = neighbours.clone();
        if !news {
            recipients.retain(|peer| !self.told.contains(peer));
        } else if self.present().count() < 2 * KEEPERS || self.present().any(|(_, all)| all) {
            let table: Vec<_> = cx.overlay.table().collect();
            recipients.extend(table.into_iter().sample(cx.overlay.random(), SHORTCUTS));
            recipients.extend(self.guests.keys().take(KEEPERS));
        }
        recipients.sort_unstable();
        recipients.dedup();
        self.told = neighbours;
        if !recipients.is_empty() {
            let keepers = self.known.values().take(MAX_LISTED).copied().collect();
            let gossip = parcel(None, Body::Keepers(wire::Keepers { keepers }));
            recipients.iter().for_each(|&peer| _ = cx.overlay.send(peer, &gossip, Class::Reliable));
        }
    }

    /// Keeps those that could be keepers of this peer's keys or its neighbours', and the latest
    /// absent ones among them.
    fn trim(&mut self, cx: &Context) {
        let (me, leaves) = (u128::from(cx.me()), cx.overlay.leaf_set());
        let clockwise = |id: Id| u128::from(id).wrapping_sub(me);
        let near =
            (leaves.first().map_or(0, |&it| clockwise(it)), leaves.last().map(|&it| clockwise(it)));
        let present = self.known.iter().filter(|(_, keeper)| keeper.present);
        let mut beyond: Vec<_> = present.map(|(&id, _)| clockwise(id)).collect();
        beyond.retain(|&at| near.0 <= at && near.1.is_none_or(|last| at <= last) && at != 0);
        beyond.sort_unstable();
        let far = (beyond.len() > 2 * KEEPERS)
            .then(|| (beyond[KEEPERS - 1], beyond[beyond.len() - KEEPERS]));
        let is_far =
            |id: Id| far.is_some_and(|(from, to)| from < clockwise(id) && clockwise(id) < to);
        self.known.retain(|&id, keeper| keeper.keeps_all || !is_far(id));
        let kinds: [fn(&Keeper) -> bool; 2] = [|it| !it.present, |it| it.present && it.keeps_all];
        for is_of_kind in kinds {
            let kind = self.known.iter().filter(|(_, keeper)| is_of_kind(keeper));
            let mut kind: Vec<_> = kind.map(|(&id, keeper)| (keeper.version, id)).collect();
            kind.sort_unstable();
            for (_, id) in &kind[..kind.len().saturating_sub(MAX_OTHERS)] {
                self.known.remove(id);
            }
        }
        while self.known.len() > MAX_LISTED {
            self.known.pop_last();
        }
    }
}
