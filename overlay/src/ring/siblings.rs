//! Finding the *siblings* of a far key: its owner, and the two members on each side of that.
//!
//! A search is routed towards the key, and the first peer that knows the siblings summons them. Each
//! connects to the searcher, and so shows its address. A wary peer searches along several routes, of
//! which one honest one is enough. That is the secure routing of Castro and others.

use std::time::Duration;

use palmier_proto::overlay::{Content, Locate, Present, content, frame};
use rand::RngExt;

use super::{Notice, context::Context, envelope::upkeep, leaf_set::LeafSet};
use crate::{Contact, Id, Malformed, Map, Time};

const COUNT: usize = 5;
/// From the first answer on, how long the other routes have, and a sibling that is named but silent.
const OTHER_ROUTES: Duration = Duration::from_millis(400);
const SILENCE: Duration = Duration::from_millis(1500);
/// How long answers are taken, and how soon a search can be begun anew.
const LIFETIME: Duration = Duration::from_secs(6);
const RETRY: Duration = Duration::from_secs(2);
/// The most searches under way, answers to each, and results that are kept.
const MAX_SEARCHES: usize = 1024;
const MAX_ANSWERS: usize = 64;
const MAX_FOUND: usize = 256;
/// One search mostly serves many keys, so further ones wait for the first.
const AT_ONCE: usize = 64;

/// The members that hold the copies of a key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Siblings {
    /// Those that have shown themselves, the owner first.
    pub ids: Vec<Id>,
    /// How many make a majority of all.
    pub majority: usize,
}

struct Search {
    number: u64,
    began: Time,
    /// When the first answer came.
    answered: Time,
    /// The routes that it takes.
    routes: usize,
    /// Each peer's answer, and by how many routes it was summoned.
    answers: Map<Id, (Present, usize)>,
    found: Option<Siblings>,
}

#[derive(Default)]
pub(crate) struct Searches {
    /// By the key, and whether only its owner is wanted.
    open: Map<(Id, bool), Search>,
    /// By their owner, the oldest first.
    found: Map<Id, Siblings>,
}

fn around(key: Id, members: impl Iterator<Item = Id> + Clone) -> Vec<Id> {
    let owner = members.clone().min_by_key(|member| member.rank(key));
    let others = owner.map(|owner| LeafSet::among(owner, COUNT - 1, members));
    owner.into_iter().chain(others.iter().flat_map(|it| it.ids()).copied()).collect()
}

/// The siblings of a key, if they all lie within the leaf set.
pub(super) fn in_sight(cx: &Context, key: Id) -> Option<Siblings> {
    let ids = around(key, cx.leaves.ids().iter().copied().chain(cx.is_member().then(|| cx.id())));
    let is_whole = !cx.leaves.is_full() && cx.table.ids().all(|it| cx.leaves.contains(it));
    let sure = !cx.guest && (is_whole || cx.leaves.is_inner(key, COUNT / 2));
    (sure && !ids.is_empty()).then(|| Siblings { majority: ids.len() / 2 + 1, ids })
}

/// Passes a search to the peers that it is for.
pub(super) fn summon(cx: &mut Context, key: Id, search: &Locate) -> Result<(), Malformed> {
    // The siblings would blame this peer for it.
    if search.key != Some(key.into()) {
        return Err(Malformed("a search is routed to another key than its own"));
    }
    let mut ids = around(key, cx.leaves.ids().iter().copied().chain([cx.id()]));
    // A peer that is voted out still answers those who come its way, and it takes several to deny it.
    let is_contested = cx
        .bars
        .voted_out(cx.now())
        .any(|out| ids.first().is_some_and(|it| out.rank(key) < it.rank(key)));
    ids.truncate(if search.owner && !is_contested { 1 } else { COUNT });
    for &peer in ids.iter().filter(|&&peer| peer != cx.links.me.id()).collect::<Vec<_>>() {
        cx.links.send_frame(peer, frame::Body::Summons(search.clone()));
    }
    if ids.contains(&cx.id()) { answer(cx, search) } else { Ok(()) }
}

pub(super) fn answer(cx: &mut Context, search: &Locate) -> Result<(), Malformed> {
    let (key, me) = (Id::required(search.key)?, cx.id());
    let searcher = Contact::decode(&search.contact)?;
    if cx.is_member() && cx.links.has_room() {
        let others = around(key, cx.leaves.ids().iter().copied().chain([me]));
        let mut barred = Vec::from_iter(cx.bars.voted_out(cx.now()));
        barred.sort_unstable_by_key(|it| it.rank(key));
        let barred = barred.into_iter().take(COUNT).map(Into::into).collect();
        let others = others.into_iter().filter(|_| !search.owner).map(Into::into).collect();
        cx.links.connect(&searcher);
        cx.links.send_frame(
            searcher.id(),
            frame::Body::Present(Present { number: search.number, others, barred }),
        );
    }
    Ok(())
}

impl Searches {
    /// The siblings that were last found for a key, or for another of the same owner.
    pub(super) fn siblings(&self, cx: &Context, key: Id) -> Option<&Siblings> {
        let fits =
            |it: &&Siblings| it.ids.iter().all(|&peer| it.ids[0].rank(key) <= peer.rank(key));
        let whole =
            self.found.values().filter(|it| it.ids.len() + 1 >= 2 * it.majority).filter(fits);
        let own = self.open.get(&(key, false)).and_then(|search| search.found.as_ref());
        own.or(whole.min_by_key(|it| it.ids[0].rank(key)))
            .filter(|it| it.ids.iter().all(|&peer| !cx.is_barred(peer)))
    }

    /// The owner of a key, or `None` if none has answered. The outer `None` is for a search that has not ended.
    pub(super) fn owner(&self, key: Id, now: Time) -> Option<Option<Id>> {
        let search = self.open.get(&(key, true))?;
        match &search.found {
            Some(found) => Some(found.ids.first().copied()),
            None if search.answered == Time::NEVER && search.began + RETRY <= now => Some(None),
            None => None,
        }
    }

    /// The message that begins a search, unless one is under way, and whether it is not the first.
    pub(super) fn begin(
        &mut self,
        cx: &mut Context,
        target: (Id, bool),
        routes: usize,
    ) -> Option<(Content, bool)> {
        let (key, owner, began) = (target.0, target.1, cx.now());
        let last = self.open.get(&target).map(|search| search.began);
        let is_young = |it: &&Search| it.found.is_none() && began < it.began + RETRY;
        let is_full = self.open.len() >= MAX_SEARCHES
            || !owner && self.open.values().filter(is_young).count() >= AT_ONCE;
        if last.map_or(is_full, |last| owner || began < last + RETRY) {
            return None;
        }
        let (number, answered, (answers, found)) =
            (cx.random.random(), Time::NEVER, Default::default());
        self.open.insert(target, Search { number, began, answered, routes, answers, found });
        cx.alarm.set(began + RETRY);
        let search = Locate { contact: cx.links.me.encode(), key: Some(key.into()), number, owner };
        Some((upkeep(key, content::Body::Locate(search)), last.is_some()))
    }

    pub(super) fn on_present(
        &mut self,
        cx: &mut Context,
        from: Id,
        present: Present,
    ) -> Result<(), Malformed> {
        if present.others.len().max(present.barred.len()) > COUNT {
            return Err(Malformed("a sibling names too many peers"));
        }
        let search = self.open.values_mut().find(|search| search.number == present.number);
        let fit = cx.may_be_member(from) && cx.links.is_direct(from);
        if let Some(search) = search.filter(|it| fit && it.answers.len() < MAX_ANSWERS) {
            let (_, count) = search.answers.entry(from).or_insert((present, 0));
            *count = search.routes.min(*count + 1);
            search.answered = search.answered.min(cx.now());
            cx.alarm.set(cx.now());
        }
        Ok(())
    }

    /// Concludes what can be. Of each search along several routes that has ended, it returns whether
    /// nearly all of those have led to the owner.
    pub(super) fn tend(&mut self, cx: &mut Context, is_small: bool) -> Vec<bool> {
        for (&(key, owner), search) in &mut self.open {
            let found = search
                .conclude(cx, (key, owner), is_small)
                .filter(|it| Some(it) != search.found.as_ref());
            if let Some(found) = found {
                if !owner {
                    // Any that were nearer to the key have gone.
                    self.found.retain(|other, _| found.ids[0].rank(key) < other.rank(key));
                    self.found.drain(..self.found.len().saturating_sub(MAX_FOUND - 1));
                    self.found.insert(found.ids[0], found.clone());
                    cx.notify(Notice::Located(key));
                }
                search.found = Some(found);
            }
        }
        let ended = self.open.extract_if(.., |_, search| cx.is_due(search.began + LIFETIME));
        let ended = ended.map(|(_, search)| search).filter(|search| search.routes > 1);
        let arrivals =
            |it: &Search| it.found.as_ref().map_or(0, |found| it.answers[&found.ids[0]].1);
        ended.map(|search| 8 * arrivals(&search) >= 7 * search.routes).collect()
    }
}

impl Search {
    fn conclude(
        &self,
        cx: &mut Context,
        (key, owner): (Id, bool),
        is_small: bool,
    ) -> Option<Siblings> {
        let mut present = Vec::from_iter(self.answers.keys().copied());
        present.sort_unstable_by_key(|peer| peer.rank(key));
        // Only those around the key have a say in who is voted out.
        let jurors =
            Vec::from_iter(present.iter().take(2 * COUNT - 1).map(|it| &self.answers[it].0));
        let denials =
            |peer: Id| jurors.iter().filter(|it| it.barred.contains(&peer.into())).count();
        present.retain(|&peer| denials(peer) <= COUNT / 2);
        // As on the ring, a block has no majority.
        let blocks = Vec::from_iter(present.iter().map(|&it| cx.links.block(it)));
        let is_surplus = |index: usize| {
            blocks[..index].iter().filter(|it| it.is_some() && **it == blocks[index]).count()
                >= COUNT / 2
        };
        let present = (0..present.len())
            .filter(|&it| !is_surplus(it) || !cx.links.is_diverse())
            .map(|it| present[it]);
        let present = Vec::from_iter(present.chain(cx.is_member().then(|| cx.id())));
        let mut ids = around(key, present.iter().copied());
        let named = self.answers.values().flat_map(|(it, _)| &it.others).map(|&it| Id::from(it));
        let expected = around(key, present.iter().copied().chain(named));
        let is_contested = ids.first().is_some_and(|&it| denials(it) > 0);
        let wait = match owner || ids == expected && (is_small || ids.len() == COUNT) {
            _ if is_contested => SILENCE,
            true if self.routes == 1 => Duration::ZERO,
            true => OTHER_ROUTES,
            false => SILENCE,
        };
        if self.answers.is_empty() || !cx.is_due(self.answered + wait) {
            return None;
        }
        ids.retain(|peer| self.answers.contains_key(peer));
        let majority = if is_small { expected.len() } else { COUNT } / 2 + 1;
        (!ids.is_empty()).then_some(Siblings { ids, majority })
    }
}
