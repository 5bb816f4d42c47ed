//! This peer's requests: sent to whoever seems to own the entity, until they are settled or overdue.
//!
//! A request ends as refused only if it is sure never to have an effect. Any other that gets no answer
//! is kept for a while, so that the game can repeat it under its old number.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use palmier_overlay::{Id, Map, SharedTime, Time};
use palmier_proto::asks::{Answer, Ask, Message, Reply, answer::Kind, message::Body};

use super::{question::TIMEOUT, session_key};
use crate::{
    Addressee, Entity, Error, Outcome, Ticket,
    context::Context,
    entities::{
        grants::is_persistent,
        own::Local,
        ownership::record::{self, Record},
    },
    inbox::Cause,
    limits::{MAX_OPEN_REQUESTS, MAX_REQUEST_AGE},
    messages::Homes,
    requests::{Due, Requests, Retry},
    store::{Client, Done},
};

/// How often a request looks whether its entity has another owner, and is sent again to the same.
const LOOKING: Duration = Duration::from_millis(200);
const RESEND: Duration = Duration::from_millis(1500);
/// How often a persistent entity's record is read while no answer comes.
const READING: Duration = Duration::from_secs(2);
/// The most bytes of requests that are open, and of those that are kept to be repeated. Each counts
/// with `OVERHEAD` more.
const MAX_BYTES: usize = 16 * 1024 * 1024;
const OVERHEAD: usize = 512;

const GONE: &str = "the entity is gone";
const UNOWNED: &str = "no game has been found to ask";

/// What the game asks. Without a question's name, it asks for the entity.
pub(crate) struct NewRequest {
    pub(crate) to: Addressee,
    pub(crate) question: Arc<str>,
    pub(crate) data: Bytes,
    pub(crate) timeout: Duration,
    /// Whether the entity is to be locked as it comes.
    pub(crate) locks: bool,
}

impl NewRequest {
    pub(crate) fn for_entity(entity: Entity, locks: bool) -> Self {
        Self { to: entity.into(), question: "".into(), data: Bytes::new(), timeout: TIMEOUT, locks }
    }

    fn entity(&self) -> Option<Entity> {
        if let Addressee::Entity(entity) = self.to { Some(entity) } else { None }
    }

    fn weight(&self) -> usize {
        OVERHEAD + self.data.len()
    }
}

struct Asking {
    request: NewRequest,
    ticket: Ticket,
    cause: Option<Cause>,
    /// When it was first sent, and when the game stops waiting.
    born: Option<SharedTime>,
    began: Time,
    deadline: Time,
    /// Whom to ask, the peer that has named that one, and the owner that the view last had.
    owner: Option<Id>,
    referrer: Option<Id>,
    seen: Option<Id>,
    /// To whom it was last sent, and when.
    sent: Option<(Id, Time)>,
    attempts: u32,
    /// The attempts that may have reached a game.
    doubtful: BTreeSet<u32>,
    next_read: Time,
}

#[derive(Default)]
pub(in crate::entities) struct Asker {
    session: Option<u64>,
    last: u64,
    open: Requests<u64, Asking>,
    /// By the tickets that have ended as unanswered, the oldest first.
    unanswered: BTreeMap<Ticket, (u64, Asking)>,
    /// The numbers of both kinds, each with whether it has ever ended as unanswered.
    numbers: Map<Addressee, BTreeMap<u64, bool>>,
    bytes: usize,
    /// The reads of records that are under way.
    reading: Map<Entity, Ticket>,
}

impl Asker {
    /// `found` is the entity's owner by a search, if there was one.
    pub(in crate::entities) fn start(
        &mut self,
        local: &mut Local,
        ticket: Ticket,
        request: NewRequest,
        (found, cause): (Option<Id>, Option<Cause>),
    ) -> Result<(), Error> {
        let (now, to, seconds) = (local.cx.now(), request.to, request.timeout.as_secs_f64());
        Error::check_number("a timeout in seconds", seconds, 0.001, MAX_REQUEST_AGE.as_secs_f64())?;
        Error::check_data(&request.data)?;
        let owner = match to {
            Addressee::Peer(peer) => Some(peer),
            Addressee::Entity(entity) => match seen_owner(local, entity).or(found) {
                None if !is_persistent(entity) => return Err(Error::UnknownOwner),
                owner => owner,
            },
        };
        self.make_room(now, &request)?;
        (self.last, self.bytes) = (self.last + 1, self.bytes + request.weight());
        self.numbers.entry(to).or_default().insert(self.last, false);
        let next_read = if owner.is_some() { now + READING } else { now };
        let (born, referrer, sent, attempts, doubtful) = Default::default();
        let asking = Asking {
            request,
            ticket,
            cause,
            born,
            began: now,
            deadline: now,
            owner,
            referrer,
            seen: owner,
            sent,
            attempts,
            doubtful,
            next_read,
        };
        self.wait_for(local, self.last, asking);
        Ok(())
    }

    /// Waits once more for a request that has ended as unanswered under the ticket `old`.
    pub(in crate::entities) fn repeat(
        &mut self,
        local: &mut Local,
        ticket: Ticket,
        old: Ticket,
    ) -> Result<(), Error> {
        self.forget_where(|it| it.began + MAX_REQUEST_AGE <= local.cx.now());
        let (number, asking) = self.unanswered.remove(&old).ok_or(Error::NoSuchRequest)?;
        self.wait_for(local, number, Asking { ticket, sent: None, ..asking });
        Ok(())
    }

    pub(super) fn on_reply(&mut self, local: &mut Local, (from, head): (Id, Message), body: Body) {
        let Message { session, number, attempt, .. } = head;
        // Only those that were asked know the session and the number.
        let Some(asking) = self.open.get_mut(number).filter(|_| self.session == Some(session))
        else {
            return;
        };
        let current = asking.owner == Some(from) && attempt.checked_add(1) == Some(asking.attempts);
        match body {
            Body::Reply(Reply { answer, provisional }) => {
                return self.on_answer(local.cx, number, answer, provisional);
            }
            Body::Moved(to) if current => {
                (asking.owner, asking.referrer) = (Some(to.into()), Some(from))
            }
            Body::Absent(_) if current => asking.owner = asking.referrer.take(),
            _ => {}
        }
        asking.doubtful.remove(&attempt);
        let Some(entity) = asking.request.entity().filter(|_| current) else { return };
        if asking.owner.is_none()
            && !is_persistent(entity)
            && seen_owner(local, entity).is_none_or(|it| it == from)
        {
            return self.give_up(local.cx, number, GONE);
        }
        if asking.owner.is_none() {
            asking.next_read = asking.next_read.min(local.cx.now() + LOOKING);
        }
        // It may have outrun its entity, and then waits for the next look.
        if matches!(body, Body::Moved(_)) {
            self.pursue(local, number);
        }
    }

    /// Takes the record of an entity that is asked. It says who owns that, and may have the answer.
    pub(in crate::entities) fn on_record(
        &mut self,
        cx: &mut Context,
        Done { ticket, object, result, .. }: Done,
    ) {
        let entity = record::entity_of(&object).filter(|it| self.reading.get(it) == Some(&ticket));
        let Some((entity, _)) = entity.and_then(|it| self.reading.swap_remove_entry(&it)) else {
            return;
        };
        let Ok(Outcome::Read { value, version, provisional, .. }) = result else { return };
        let (log, record) =
            (value.clone().and_then(record::log), value.and_then(|it| Record::decode(it).ok()));
        let session = session_key(cx.me(), self.session.unwrap_or_default(), Some(entity));
        for number in self.numbers_of(entity) {
            let Some(asking) = self.open.get_mut(number) else { continue };
            match (log.as_ref().and_then(|log| log.answer((session, number))), &record) {
                (Some(answer), _) => self.on_answer(cx, number, Some(answer.clone()), provisional),
                (None, Some(record)) => (asking.owner, asking.referrer) = (record.owner(), None),
                // It has ended without this request, whoever may have had that.
                (None, None) if version > 0 && !provisional => {
                    self.finish(cx, number, Err(refusal(GONE)))
                }
                (None, None) => {}
            }
        }
    }

    /// Ends the requests for an entity that this peer has come to own.
    pub(in crate::entities) fn on_arrival(&mut self, local: &mut Local, entity: Entity) {
        for number in self.numbers_of(entity) {
            let wanted = self.open.get(number).filter(|it| it.request.question.is_empty());
            let own = local.owned.get_mut(entity).filter(|own| !own.is_unowned());
            if let Some((asking, own)) = wanted.zip(own) {
                own.locked |= asking.request.locks;
                self.finish(local.cx, number, Ok(Outcome::Granted));
            }
        }
    }

    /// Whether a peer that is about to leave has a request that has yet to get anywhere.
    pub(in crate::entities) fn is_busy(&self, now: Time) -> bool {
        self.open.iter().any(|(_, asking)| now < asking.began + 2 * RESEND)
    }

    /// This peer stops.
    pub(in crate::entities) fn abandon(&mut self, cx: &mut Context) {
        for number in Vec::from_iter(self.open.iter().map(|(number, _)| number)) {
            self.give_up(cx, number, UNOWNED);
        }
    }

    pub(super) fn deadline(&self) -> Time {
        self.open.deadline()
    }

    pub(in crate::entities) fn on_deadline(&mut self, local: &mut Local) {
        while let Some(Due::Again(number, asking, _)) = self.open.next_due(local.cx.now()) {
            if asking.deadline <= local.cx.now() {
                self.give_up(local.cx, number, UNOWNED);
            } else {
                self.pursue(local, number);
            }
        }
    }

    fn wait_for(&mut self, local: &mut Local, number: u64, mut asking: Asking) {
        let (now, entity) = (local.cx.now(), asking.request.entity());
        asking.deadline = (now + asking.request.timeout).min(asking.began + MAX_REQUEST_AGE);
        self.open.start(now, number, asking, Retry::every(LOOKING, Duration::MAX));
        entity.inspect(|&entity| self.on_arrival(local, entity));
        self.pursue(local, number);
    }

    fn pursue(&mut self, local: &mut Local, number: u64) {
        let Some(asking) = self.open.get_mut(number) else { return };
        let (now, entity, deadline) = (local.cx.now(), asking.request.entity(), asking.deadline);
        let seen = entity.and_then(|entity| seen_owner(local, entity));
        if std::mem::replace(&mut asking.seen, seen) != seen && seen.is_some() {
            (asking.owner, asking.referrer) = (seen, None);
        }
        let cx = &mut *local.cx;
        if let Some(entity) = entity.filter(|&it| is_persistent(it) && asking.next_read <= now) {
            asking.next_read = now + READING;
            if !self.reading.contains_key(&entity) {
                self.reading.extend(record::read(cx, Client::Asks, entity).map(|it| (entity, it)));
            }
        }
        let is_due = |&to: &Id| {
            asking.sent.is_none_or(|(last, time)| {
                last != to || time + RESEND <= now && !cx.overlay.is_backed_up(to)
            })
        };
        if let Some(to) = asking.owner.filter(is_due).filter(|_| cx.has_joined()) {
            let session = *self.session.get_or_insert_with(|| cx.random());
            let numbers = self.numbers.get(&asking.request.to).into_iter().flatten();
            let floor = numbers.clone().find(|(_, held)| !**held).map_or(self.last + 1, |it| *it.0);
            let held = numbers.map(|(&number, _)| number).take_while(|&it| it < floor).collect();
            asking.send(cx, to, (session, number), Ask { floor, held, ..Ask::default() });
        }
        self.open.hasten(number, deadline);
    }

    fn on_answer(
        &mut self,
        cx: &mut Context,
        number: u64,
        answer: Option<Answer>,
        provisional: bool,
    ) {
        match answer.and_then(|answer| answer.kind) {
            Some(Kind::Data(data)) => {
                self.finish(cx, number, Ok(Outcome::Answered { data, provisional }))
            }
            Some(Kind::Refusal(reason)) => self.finish(cx, number, Err(Error::Refused { reason })),
            None => {}
        }
    }

    /// Ends a request without an answer: as refused for this reason, if no game can have had it.
    fn give_up(&mut self, cx: &mut Context, number: u64, reason: &str) {
        if self.open.get(number).is_some_and(|asking| asking.doubtful.is_empty()) {
            self.finish(cx, number, Err(refusal(reason)));
        } else if let Some(asking) = self.open.remove(number) {
            cx.inbox.finish(asking.ticket, Err(Error::Unanswered));
            self.numbers.entry(asking.request.to).or_default().insert(number, true);
            self.unanswered.insert(asking.ticket, (number, asking));
        }
    }

    fn finish(&mut self, cx: &mut Context, number: u64, result: Result<Outcome, Error>) {
        if let Some(asking) = self.open.remove(number) {
            cx.inbox.finish(asking.ticket, result);
            self.forget(number, &asking);
        }
    }

    fn forget(&mut self, number: u64, Asking { request, .. }: &Asking) {
        self.bytes -= request.weight();
        let numbers = self.numbers.entry(request.to).or_default();
        if numbers.remove(&number).is_some() && numbers.is_empty() {
            self.numbers.swap_remove(&request.to);
        }
    }

    /// Forgets the oldest unanswered requests, for as long as they are picked.
    fn forget_where(&mut self, picks: impl Fn(&Asking) -> bool) {
        while let Some(oldest) = self.unanswered.first_entry().filter(|it| picks(&it.get().1)) {
            let (number, asking) = oldest.remove();
            self.forget(number, &asking);
        }
    }

    /// Those that the game has not repeated give way to a new one.
    fn make_room(&mut self, now: Time, new: &NewRequest) -> Result<(), Error> {
        self.forget_where(|it| it.began + MAX_REQUEST_AGE <= now);
        loop {
            let crowded = self.numbers.get(&new.to).is_some_and(|it| it.len() >= MAX_OPEN_REQUESTS);
            if !crowded && self.bytes + new.weight() <= MAX_BYTES {
                return Ok(());
            }
            let mut spare =
                self.unanswered.extract_if(.., |_, it| !crowded || it.1.request.to == new.to);
            let (_, (number, asking)) = spare.next().ok_or(Error::Busy)?;
            drop(spare);
            self.forget(number, &asking);
        }
    }

    fn numbers_of(&self, entity: Entity) -> Vec<u64> {
        self.numbers
            .get(&Addressee::Entity(entity))
            .into_iter()
            .flat_map(BTreeMap::keys)
            .copied()
            .collect()
    }
}

impl Asking {
    fn send(&mut self, cx: &mut Context, to: Id, (session, number): (u64, u64), ask: Ask) {
        let born = *self.born.get_or_insert(cx.clock());
        let patience = cx.clock() - born + (self.deadline - cx.now());
        let ask = Ask {
            question: self.request.question.to_string(),
            data: self.request.data.clone(),
            time: born.as_micros() / 1000,
            patience_ms: patience.as_millis() as u32,
            cause: self.cause.take().map(Cause::to_wire),
            ..ask
        };
        let (entity, attempt) = (self.request.entity().map_or(0, |it| it.0), self.attempts);
        cx.send(to, Message { entity, session, number, attempt, body: Some(Body::Ask(ask)) });
        if self.sent.replace((to, cx.now())).is_some() {
            cx.overlay.probe(to, RESEND);
        }
        self.doubtful.insert(attempt);
        self.attempts += 1;
    }
}

/// This peer itself passes a request on like anybody's, if it has just handed the entity over.
fn seen_owner(Local { cx, owned, view }: &Local, entity: Entity) -> Option<Id> {
    view.owner_of(entity).or_else(|| owned.home(entity).map(|_| cx.me()))
}

fn refusal(reason: &str) -> Error {
    Error::Refused { reason: reason.into() }
}
