//! The asker's side of the directory: it fetches a name's owners, and asks each of them.

use std::time::Duration;

use palmier_overlay::{Alarm, Id, Malformed, Map, Time};
use palmier_proto::interest::{Owners, Whereabouts, errand::Body};
use palmier_scribe::could_own;
use rand::RngExt;

use super::{MAX_OWNERS, name_key};
use crate::{
    Entity, Error, Event, Outcome, Seen, Ticket,
    tiers::{Context, sighting::Sighting},
};

const ROUND: Duration = Duration::from_secs(1);
/// Only a list that comes this long after the first may end a search with nothing, so that a
/// registration or a listing that was on its way has arrived.
const SETTLING: Duration = Duration::from_millis(1500);
const MAX_ROUNDS: u32 = 15;
/// The most searches under way.
const MAX_SEARCHES: usize = 4096;
/// How many found entities can still be told something.
const MAX_FOUND: usize = 4096;

struct Search {
    ticket: Ticket,
    name: String,
    rounds: u32,
    next_round: Time,
    /// When the directory first and last answered.
    listed: Option<(Time, Time)>,
    /// The owners on its last list that have not answered.
    silent: Vec<Id>,
}

#[derive(Default)]
pub(in crate::tiers) struct Searches {
    open: Map<u64, Search>,
    found: Map<Entity, Id>,
    pub(super) alarm: Alarm,
}

impl Searches {
    pub(in crate::tiers) fn owner_of(&self, entity: Entity) -> Option<Id> {
        self.found.get(&entity).copied()
    }

    pub(in crate::tiers) fn is_busy(&self) -> bool {
        !self.open.is_empty()
    }

    pub(in crate::tiers) fn into_tickets(self) -> impl Iterator<Item = Ticket> {
        self.open.into_values().map(|search| search.ticket)
    }

    pub(super) fn start(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        name: &str,
    ) -> Result<(), Error> {
        if self.open.len() >= MAX_SEARCHES {
            return Err(Error::Busy);
        }
        let (name, next_round) = (name.into(), cx.now());
        let search =
            Search { ticket, name, rounds: 0, next_round, listed: None, silent: Vec::new() };
        self.open.insert(cx.overlay.random().random(), search);
        self.alarm.set(next_round);
        Ok(())
    }

    pub(super) fn on_owners(
        &mut self,
        cx: &mut Context,
        from: Id,
        number: u64,
        list: Owners,
    ) -> Result<(), Malformed> {
        let listed = |search: &&mut Search| could_own(cx.overlay, from, name_key(cx, &search.name));
        let Some(search) = self.open.get_mut(&number).filter(listed) else { return Ok(()) };
        let owners =
            list.leases.into_iter().take(MAX_OWNERS).map(|lease| Id::required(lease.owner));
        search.silent = owners.collect::<Result<_, _>>()?;
        search.silent.retain(|&owner| !cx.overlay.is_banned(owner));
        search.listed = Some((search.listed.map_or(cx.now(), |(first, _)| first), cx.now()));
        for &owner in &search.silent {
            // Routed, so that the neighbour of a dead owner answers for it.
            cx.route_errand_to(owner, number, Body::Question(search.name.clone()));
        }
        self.end_if_denied(cx, number);
        Ok(())
    }

    pub(super) fn on_whereabouts(
        &mut self,
        cx: &mut Context,
        from: Id,
        number: u64,
        answer: Whereabouts,
    ) -> Result<(), Malformed> {
        let Some(search) = self.open.get_mut(&number) else { return Ok(()) };
        let (asked, entity) = (Id::required(answer.asked)?, Entity(answer.entity));
        if answer.sighting.is_empty() || cx.overlay.is_banned(from) {
            search.silent.retain(|&owner| owner != asked || !could_own(cx.overlay, from, asked));
            self.end_if_denied(cx, number);
            return Ok(());
        }
        let sighting = Sighting::decode(cx, entity, &answer.sighting)?;
        if sighting.owner.id() != from || *sighting.name != search.name || sighting.kind.is_kept() {
            return Err(Malformed("an answer is not about its sender's entity of that name"));
        }
        sighting.check_title(cx, entity, None)?;
        let seen = sighting.seen(entity, cx.clock());
        self.found.shift_remove(&entity);
        if self.found.len() == MAX_FOUND {
            self.found.shift_remove_index(0);
        }
        self.found.insert(entity, seen.owner);
        self.end(cx, number, Some(seen));
        Ok(())
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context) {
        if !self.alarm.ring(cx.now()) {
            return;
        }
        self.open.retain(|&number, search| {
            if search.next_round <= cx.now() {
                if search.rounds == MAX_ROUNDS {
                    let reason = "the directory or one of the name's owners did not answer";
                    let result = Err(Error::Unavailable { reason });
                    cx.inbox.push(Event::Done { ticket: search.ticket, result });
                    return false;
                }
                (search.rounds, search.next_round) = (search.rounds + 1, cx.now() + ROUND);
                if cx.has_joined() {
                    cx.route_errand(name_key(cx, &search.name), number, Body::Inquiry(true));
                }
            }
            self.alarm.set(search.next_round);
            true
        });
    }

    fn end_if_denied(&mut self, cx: &mut Context, number: u64) {
        let search = self.open.get(&number).filter(|search| search.silent.is_empty());
        if search.and_then(|it| it.listed).is_some_and(|(first, last)| first + SETTLING <= last) {
            self.end(cx, number, None);
        }
    }

    fn end(&mut self, cx: &mut Context, number: u64, seen: Option<Seen>) {
        if let Some(Search { ticket, .. }) = self.open.swap_remove(&number) {
            let result = Ok(Outcome::Found { seen: seen.map(Box::new) });
            cx.inbox.push(Event::Done { ticket, result });
        }
    }
}
