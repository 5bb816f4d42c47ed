//! The asker's side of the directory: it fetches a name's owners, and asks each of them.

use std::time::Duration;

use palmier_overlay::{Id, Malformed, Map, Time};
use palmier_proto::names::{Owners, Whereabouts, message::Body};

use super::{MAX_OWNERS, name_key};
use crate::{
    Entity, Error, Outcome, Seen, Ticket,
    context::Context,
    entities::coarse::CoarseUpdate,
    requests::{Due, Requests, Retry},
};

const RETRY: Retry = Retry::every(Duration::from_secs(1), Duration::from_secs(15));
/// Only a list that comes this long after the first may end a search with nothing, so that a
/// registration or a listing that was on its way has arrived.
const SETTLING: Duration = Duration::from_millis(1500);
/// The most searches under way.
const MAX_SEARCHES: usize = 4096;
/// How many found entities can still be told something.
const MAX_FOUND: usize = 4096;

struct Search {
    ticket: Ticket,
    name: String,
    /// When the directory first and last answered.
    listed: Option<(Time, Time)>,
    /// The owners on its last list that have not answered.
    silent: Vec<Id>,
}

impl Search {
    fn inquire(&self, cx: &mut Context, number: u64) {
        if cx.has_joined() {
            cx.route(name_key(cx, &self.name), (number, Body::Inquiry(true)));
        }
    }
}

#[derive(Default)]
pub(in crate::entities) struct Searches {
    open: Requests<u64, Search>,
    found: Map<Entity, Id>,
}

impl Searches {
    pub(in crate::entities) fn owner_of(&self, entity: Entity) -> Option<Id> {
        self.found.get(&entity).copied()
    }

    pub(in crate::entities) fn is_busy(&self) -> bool {
        !self.open.is_empty()
    }

    pub(super) fn deadline(&self) -> Time {
        self.open.deadline()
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
        let search = Search { ticket, name: name.into(), listed: None, silent: Vec::new() };
        let number = cx.random();
        search.inquire(cx, number);
        self.open.start(cx.now(), number, search, RETRY);
        Ok(())
    }

    pub(super) fn on_owners(
        &mut self,
        cx: &mut Context,
        from: Id,
        number: u64,
        list: Owners,
    ) -> Result<(), Malformed> {
        let listed = |search: &&mut Search| cx.could_own(from, name_key(cx, &search.name));
        let Some(search) = self.open.get_mut(number).filter(listed) else { return Ok(()) };
        let owners =
            list.leases.into_iter().take(MAX_OWNERS).map(|lease| Id::required(lease.owner));
        search.silent = owners.collect::<Result<_, _>>()?;
        search.silent.retain(|&owner| !cx.overlay.is_banned(owner));
        search.listed = Some((search.listed.map_or(cx.now(), |(first, _)| first), cx.now()));
        for &owner in &search.silent {
            // Routed, so that the neighbour of a dead owner answers for it.
            cx.route_to(owner, (number, Body::Question(search.name.clone())));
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
        let Some(search) = self.open.get_mut(number) else { return Ok(()) };
        let (asked, entity) = (Id::required(answer.asked)?, Entity(answer.entity));
        if answer.coarse.is_empty() || cx.overlay.is_banned(from) {
            search.silent.retain(|&owner| owner != asked || !cx.could_own(from, asked));
            self.end_if_denied(cx, number);
            return Ok(());
        }
        let coarse = CoarseUpdate::decode(cx, entity, &answer.coarse)?;
        if coarse.owner.id() != from || *coarse.name != search.name || coarse.kind.is_kept() {
            return Err(Malformed("an answer is not about its sender's entity of that name"));
        }
        coarse.check_chain(cx, entity, None)?;
        let seen = coarse.seen(entity, cx.clock());
        self.found.shift_remove(&entity);
        if self.found.len() == MAX_FOUND {
            self.found.shift_remove_index(0);
        }
        self.found.insert(entity, seen.owner);
        self.end(cx, number, Some(seen));
        Ok(())
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context) {
        let reason = "the directory or one of the name's owners did not answer";
        while let Some(due) = self.open.next_due(cx.now()) {
            match due {
                Due::Again(number, search, _) => search.inquire(cx, number),
                Due::Expired(_, it) => {
                    cx.inbox.finish(it.ticket, Err(Error::Unavailable { reason }))
                }
            }
        }
    }

    fn end_if_denied(&mut self, cx: &mut Context, number: u64) {
        let search = self.open.get(number).filter(|search| search.silent.is_empty());
        if search.and_then(|it| it.listed).is_some_and(|(first, last)| first + SETTLING <= last) {
            self.end(cx, number, None);
        }
    }

    fn end(&mut self, cx: &mut Context, number: u64, seen: Option<Seen>) {
        if let Some(Search { ticket, .. }) = self.open.remove(number) {
            let result = Ok(Outcome::Found { seen: seen.map(Box::new) });
            cx.inbox.finish(ticket, result);
        }
    }
}
