//! Finding an entity by its name.
//!
//! An owner registers each name at the name's key, where the [`directory`] leases it. A search
//! fetches that list and asks the owners on it. So a stale listing never gives a wrong answer, and
//! neither motion nor a despawn costs the directory anything.

mod directory;

use std::{sync::Arc, time::Duration};

use palmier_overlay::{Id, Malformed, Map, Time, Timers};
use palmier_proto::names::{Message, Owners, Whereabouts, message::Body};
use rand::RngExt;

use self::directory::Directory;
use super::{coarse::CoarseUpdate, own::OwnEntities, view::Known};
use crate::{
    Entity, Error, Outcome, Ticket,
    context::{Arrival, Context},
    keys::Reserved,
    requests::{Due, Requests, Retry},
};

/// How often a name is registered.
const RENEWAL: Duration = Duration::from_secs(60);
/// The longest that the owner of a crowded name is put off.
const LONGEST_WAIT: Duration = Duration::from_secs(1800);
/// At most this many names are registered in this long, so that a mass spawn floods no link.
const BURST: usize = 64;
const PAUSE: Duration = Duration::from_millis(100);
const RETRY: Retry = Retry::every(Duration::from_secs(1), Duration::from_secs(15));
/// Only a list that comes this long after its sender's first may end a search with nothing, so that
/// a registration or a listing that was on its way there has arrived.
const SETTLING: Duration = Duration::from_millis(1500);
/// The most owners that are listed under one name.
const MAX_OWNERS: usize = 8;
/// The most searches under way.
const MAX_SEARCHES: usize = 4096;
/// How many found entities can still be told something.
const MAX_FOUND: usize = 4096;

struct Search {
    ticket: Ticket,
    name: String,
    /// Who has last answered for the directory, and when it first and last did.
    listed: Option<(Id, Time, Time)>,
    /// The owners on its last list that have not answered.
    silent: Vec<Id>,
}

#[derive(Default)]
pub(super) struct Names {
    pub(super) directory: Directory,
    /// The names of this peer's entities by their keys, and when each is next registered.
    registered: Map<Id, Arc<str>>,
    renewals: Timers<Id>,
    paused_until: Time,
    searches: Requests<u64, Search>,
    /// The owners of the entities that were found last.
    pub(super) found: Map<Entity, Id>,
}

fn name_key(cx: &Context, name: &str) -> Id {
    Reserved::Name(name).key(cx.overlay)
}

fn finish(cx: &mut Context, ticket: Ticket, found: Option<CoarseUpdate>) {
    let seen = found.map(|coarse| Known::new(coarse, cx.clock()).reported(cx.clock()).into());
    cx.inbox.finish(ticket, Ok(Outcome::Found { seen }));
}

impl Search {
    fn inquire(&self, cx: &mut Context, number: u64) {
        if cx.has_joined() {
            cx.route(name_key(cx, &self.name), (number, Body::Inquiry(true)));
        }
    }

    /// Whether all owners on a settled list have said that they have no such entity.
    fn has_failed(&self) -> bool {
        self.silent.is_empty()
            && self.listed.is_some_and(|(_, first, last)| first + SETTLING <= last)
    }

    /// Asks each owner on the directory's list.
    fn on_owners(
        &mut self,
        cx: &mut Context,
        from: Id,
        number: u64,
        list: Owners,
    ) -> Result<(), Malformed> {
        let leases = list.leases.into_iter().take(MAX_OWNERS);
        self.silent = leases.map(|lease| Id::required(lease.owner)).collect::<Result<_, _>>()?;
        self.silent.retain(|&owner| !cx.overlay.is_banned(owner));
        let first = self.listed.filter(|it| it.0 == from).map_or(cx.now(), |(_, first, _)| first);
        self.listed = Some((from, first, cx.now()));
        for &owner in &self.silent {
            // Routed, so that the neighbour of a dead owner answers for it.
            cx.route_to(owner, (number, Body::Question(self.name.clone())));
        }
        Ok(())
    }
}

impl Names {
    /// Keeps a name registered for as long as the game has an entity with it.
    pub(super) fn register(&mut self, cx: &Context, name: Arc<str>) {
        let key = name_key(cx, &name);
        self.registered.insert(key, name);
        self.renewals.reset(key, cx.now());
    }

    pub(super) fn find(
        &mut self,
        cx: &mut Context,
        owned: &OwnEntities,
        ticket: Ticket,
        name: &str,
    ) -> Result<(), Error> {
        Error::check_name(name)?;
        if let Some(own) = owned.find(cx, name) {
            finish(cx, ticket, Some(own));
        } else if self.searches.len() >= MAX_SEARCHES {
            return Err(Error::Busy);
        } else {
            let search = Search { ticket, name: name.into(), listed: None, silent: Vec::new() };
            let number = cx.random();
            search.inquire(cx, number);
            self.searches.start(cx.now(), number, search, RETRY);
        }
        Ok(())
    }

    pub(super) fn is_searching(&self) -> bool {
        !self.searches.is_empty()
    }

    pub(super) fn on_message(
        &mut self,
        cx: &mut Context,
        owned: &OwnEntities,
        Arrival { from, key, keyed, payload }: Arrival,
    ) -> Result<(), Malformed> {
        let Message { number, body: Some(body) } = Message::decode(payload)? else { return Ok(()) };
        match body {
            Body::Register(_) | Body::Inquiry(_) if !keyed => {
                return Err(Malformed("a message for a key's owner is sent to a peer"));
            }
            Body::Register(_) => self.directory.on_register(cx, key, from),
            Body::Copy(owners) if cx.could_own(from, Id::required(owners.key)?) => {
                self.directory.on_copy(cx, from, owners)?
            }
            Body::Inquiry(_) => {
                cx.reach(from, (number, Body::Owners(self.directory.owners(cx, key))))
            }
            Body::Question(name) => {
                let own = owned.find(cx, &name).filter(|_| key == cx.me());
                let coarse = own.map(|own| own.to_wire(cx.me()));
                let answer = Whereabouts { asked: Some(key.into()), coarse };
                cx.reach(from, (number, Body::Whereabouts(answer)));
            }
            // The rest are for a peer, and that one is gone.
            _ if key != cx.me() => {}
            Body::Postponement(postponement) => {
                let key = Id::required(postponement.key)?;
                let wait = Duration::from_secs(postponement.wait_seconds.into());
                if cx.could_own(from, key) && self.registered.contains_key(&key) {
                    self.renewals.reset(key, cx.now() + wait.clamp(RENEWAL, LONGEST_WAIT));
                }
            }
            Body::Owners(list) => {
                if let Some(search) = self.searches.get_mut(number)
                    && cx.could_own(from, name_key(cx, &search.name))
                {
                    search.on_owners(cx, from, number, list)?;
                    self.end_if_failed(cx, number);
                }
            }
            Body::Whereabouts(answer) => self.on_whereabouts(cx, from, number, answer)?,
            Body::Copy(_) => {}
        }
        Ok(())
    }

    pub(super) fn deadline(&self) -> Time {
        let renewal = self.renewals.next().max(self.paused_until);
        renewal.min(self.directory.alarm.time()).min(self.searches.deadline())
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context, owned: &OwnEntities) {
        if self.paused_until <= cx.now() {
            self.renew(cx, owned);
        }
        self.directory.on_deadline(cx);
        while let Some(due) = self.searches.next_due(cx.now()) {
            match due {
                Due::Again(number, search, _) => search.inquire(cx, number),
                Due::Expired(_, search) => {
                    let reason = "the directory or one of the name's owners did not answer";
                    cx.inbox.finish(search.ticket, Err(Error::Unavailable { reason }));
                }
            }
        }
    }

    fn renew(&mut self, cx: &mut Context, owned: &OwnEntities) {
        let (now, mut sent) = (cx.now(), 0);
        while sent < BURST
            && let Some(key) = self.renewals.pop(now)
        {
            if self.registered.get(&key).is_none_or(|name| owned.named(name).is_none()) {
                self.registered.swap_remove(&key);
                continue;
            }
            let wait = if cx.route(key, (0, Body::Register(true))) { RENEWAL } else { PAUSE };
            self.renewals.set(key, now + wait.mul_f64(cx.overlay.random().random_range(0.9..1.1)));
            self.paused_until = now + PAUSE;
            sent += 1;
        }
    }

    fn on_whereabouts(
        &mut self,
        cx: &mut Context,
        from: Id,
        number: u64,
        answer: Whereabouts,
    ) -> Result<(), Malformed> {
        let Some(search) = self.searches.get_mut(number) else { return Ok(()) };
        let asked = Id::required(answer.asked)?;
        if answer.coarse.is_none() || cx.overlay.is_banned(from) {
            search.silent.retain(|&owner| owner != asked || !cx.could_own(from, asked));
            self.end_if_failed(cx, number);
            return Ok(());
        }
        let coarse = CoarseUpdate::from_wire(cx, from, answer.coarse)?;
        let entity = coarse.entity;
        if coarse.owner != from || *coarse.name != search.name || coarse.kind.is_unowned() {
            return Err(Malformed("an answer is not about its sender's entity of that name"));
        }
        coarse.verify_chain(cx, None)?;
        finish(cx, search.ticket, Some(coarse));
        self.searches.remove(number);
        self.found.shift_remove(&entity);
        if self.found.len() == MAX_FOUND {
            self.found.shift_remove_index(0);
        }
        self.found.insert(entity, from);
        Ok(())
    }

    fn end_if_failed(&mut self, cx: &mut Context, number: u64) {
        if let Some(search) = self.searches.get(number).filter(|search| search.has_failed()) {
            finish(cx, search.ticket, None);
            self.searches.remove(number);
        }
    }
}
