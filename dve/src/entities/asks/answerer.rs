//! The requests that have come for this peer and its entities, on their way to the game and back.
//!
//! While the game has a request in hand, its entity is not handed over, and is saved as it was before.
//! A persistent entity has one request in hand at a time. So whatever is saved has either both a
//! request's effect and its answer, or neither.

use std::{collections::VecDeque, time::Duration};

use palmier_overlay::{Alarm, Id, Malformed, Map, SharedTime, Shares, Time};
use palmier_proto::asks::{Answer, Ask, Message, Reply, answer::Kind, message::Body};

use super::session_key;
use crate::{
    Entity, Error, Event, Request,
    context::Context,
    entities::{
        grants::is_persistent,
        log::{Log, RequestId},
        own::{Local, OwnEntity},
        ownership::Ownership,
    },
    inbox::Cause,
    limits::{MAX_NAME, MAX_REQUEST_AGE},
    messages::{Home, Homes},
};

/// How long a request counts as in hand. After that it is noted as had, and may still be answered.
const HOLD: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(100);
/// The most bytes of one peer's requests that wait for their turns, and of all. Each counts with
/// `OVERHEAD` more. Further ones are dropped, and their askers repeat them.
const MAX_SHARE: usize = 4 * 1024 * 1024;
const MAX_WAITING: usize = 8 * MAX_SHARE;
const OVERHEAD: usize = 512;
/// More than two peers' shared clocks differ by.
const SKEW: Duration = Duration::from_secs(1);

const LOCKED: &str = "the entity is locked";

/// A request as it has come.
struct Incoming {
    request: Request,
    attempt: u32,
    /// Without its question and data.
    ask: Ask,
}

/// The requests to one entity.
#[derive(Default)]
struct Desk {
    waiting: VecDeque<Incoming>,
    /// Each with the time at which it is in hand no longer.
    in_hand: Map<RequestId, Time>,
    /// The tenure and the log of a persistent entity that was despawned with a request in hand.
    ended: Option<(u64, Box<Log>)>,
}

#[derive(Default)]
pub(in crate::entities) struct Answerer {
    desks: Map<Entity, Desk>,
    /// What the peer itself has been asked, and who has asked for its entities.
    log: Log,
    bytes: usize,
    shares: Shares<MAX_SHARE>,
    /// When this peer came into the world.
    pub(in crate::entities) joined: SharedTime,
    pub(super) alarm: Alarm,
}

fn id_of(request: &Request) -> RequestId {
    (session_key(request.from, request.number.0, request.entity), request.number.1)
}

fn message(request: &Request, attempt: u32, body: Body) -> Message {
    let ((session, number), entity) = (request.number, request.entity.map_or(0, |it| it.0));
    Message { entity, session, number, attempt, body: Some(body) }
}

fn reply(request: &Request, answer: Answer) -> Message {
    message(request, 0, Body::Reply(Reply { answer: Some(answer), provisional: false }))
}

impl Incoming {
    fn weight(&self) -> usize {
        OVERHEAD + self.request.data.len()
    }

    fn born(&self) -> SharedTime {
        SharedTime::from_micros(self.ask.time.saturating_mul(1000))
    }

    /// Whether its asker has stopped waiting. A log need not remember it for much longer.
    fn is_overdue(&self, now: SharedTime) -> bool {
        let patience = Duration::from_millis(self.ask.patience_ms.into()).min(MAX_REQUEST_AGE);
        self.born() + patience < now || now + SKEW < self.born()
    }

    /// Says that no game here has got this attempt.
    fn bounce(&self, cx: &mut Context, home: Option<Home>) {
        let body = if let Some(Home::HandedTo(to)) = home {
            Body::Moved(to.into())
        } else {
            Body::Absent(true)
        };
        cx.send(self.request.from, message(&self.request, self.attempt, body));
    }

    fn deliver(self, cx: &mut Context) {
        let Self { request, ask, .. } = self;
        let cause = ask.cause.filter(|_| request.from != cx.me());
        cx.inbox.expect(request.from, cause.map(Cause::from_wire));
        cx.inbox.push(match request.entity.filter(|_| request.question.is_empty()) {
            Some(entity) => Event::Requested { entity, request: request.into() },
            None => Event::Asked { request: request.into() },
        });
    }
}

impl Answerer {
    pub(super) fn on_ask(
        &mut self,
        local: &mut Local,
        ownership: &mut Ownership,
        (from, head): (Id, Message),
        mut ask: Ask,
    ) -> Result<(), Malformed> {
        let entity = (head.entity != 0).then_some(Entity(head.entity));
        let (question, data) = (std::mem::take(&mut ask.question), std::mem::take(&mut ask.data));
        if question.len() > MAX_NAME
            || Error::check_data(&data).is_err()
            || question.is_empty() && entity.is_none()
        {
            return Err(Malformed("a request is too large, or asks for nothing"));
        }
        let request = Request {
            entity,
            from,
            question: question.into(),
            data,
            number: (head.session, head.number),
        };
        let (incoming, cx) = (Incoming { request, attempt: head.attempt, ask }, &mut *local.cx);
        if incoming.is_overdue(cx.clock())
            || cx.overlay.is_banned(from)
            || cx.inbox.is_full()
            || !cx.has_joined()
        {
            return Ok(());
        }
        match entity {
            None => self.ask_peer(cx, incoming),
            Some(entity) if incoming.request.question.is_empty() => {
                self.ask_for(local, ownership, entity, incoming)
            }
            Some(entity) => self.queue(local, ownership, entity, incoming),
        }
        Ok(())
    }

    /// Takes the game's answer.
    pub(in crate::entities) fn answer(
        &mut self,
        local: &mut Local,
        ownership: &mut Ownership,
        request: &Request,
        answer: Kind,
    ) -> Result<(), Error> {
        let (id, answer, now) = (id_of(request), Answer { kind: Some(answer) }, local.cx.clock());
        let is_owed = |log: &Log| log.answer(id).is_some_and(|it| it.kind.is_none());
        let Some(entity) = request.entity.filter(|_| !request.question.is_empty()) else {
            is_owed(&self.log).then_some(()).ok_or(Error::NoSuchRequest)?;
            self.log.insert(now, id, answer.clone());
            local.cx.send(request.from, reply(request, answer));
            return Ok(());
        };
        self.advance(local, ownership, entity);
        let desk = self.desks.get(&entity).filter(|desk| desk.in_hand.contains_key(&id));
        let own = local.owned.get(entity).filter(|own| !own.is_unowned());
        if desk.is_none() && !own.is_some_and(|own| own.answers.as_deref().is_some_and(is_owed)) {
            return Err(if own.is_some() { Error::NoSuchRequest } else { Error::NoSuchEntity });
        }
        self.close(local, ownership, (entity, id), answer.clone());
        send(local.cx, ownership, request, answer);
        self.advance(local, ownership, entity);
        Ok(())
    }

    /// Lets the game answer for an entity that it despawns. Returns whether the end of a persistent one
    /// waits for that, and is then saved from here.
    pub(in crate::entities) fn on_despawn(&mut self, now: Time, own: &OwnEntity) -> bool {
        let Some(log) = &own.answers else { return false };
        let desk = self.desks.entry(own.entity).or_default();
        desk.in_hand.extend(log.owed().map(|id| (id, now + TICK)));
        let waits = is_persistent(own.entity) && !desk.in_hand.is_empty();
        desk.ended = waits.then(|| (own.chain.tenure(), log.clone()));
        self.alarm.set(now + TICK);
        waits
    }

    /// The game is gone, and will answer nothing more.
    pub(in crate::entities) fn finish(&mut self, local: &mut Local, ownership: &mut Ownership) {
        let ended = self.desks.iter().filter(|(_, desk)| desk.ended.is_some());
        for open in Vec::from_iter(
            ended.flat_map(|(&it, desk)| desk.in_hand.keys().map(move |&id| (it, id))),
        ) {
            self.close(local, ownership, open, Answer::default());
        }
    }

    pub(in crate::entities) fn on_deadline(
        &mut self,
        local: &mut Local,
        ownership: &mut Ownership,
    ) {
        let now = local.cx.now();
        if !self.alarm.ring(now) {
            return;
        }
        for entity in Vec::from_iter(self.desks.keys().copied()) {
            self.advance(local, ownership, entity);
            let in_hand = self.desks.get(&entity).into_iter().flat_map(|desk| &desk.in_hand);
            for id in Vec::from_iter(in_hand.filter(|(_, until)| **until <= now).map(|(&id, _)| id))
            {
                self.close(local, ownership, (entity, id), Answer::default());
            }
        }
    }

    fn ask_peer(&mut self, cx: &mut Context, incoming: Incoming) {
        let id = id_of(&incoming.request);
        match self.log.answer(id) {
            Some(Answer { kind: None }) => {}
            Some(answer) => {
                cx.send(incoming.request.from, reply(&incoming.request, answer.clone()))
            }
            // An earlier run of this peer may have had it.
            None if incoming.attempt > 0
                && incoming.request.entity.is_none()
                && incoming.born() < self.joined => {}
            None => {
                if self.log.admits(cx.clock(), (incoming.request.from, &incoming.ask), id) {
                    self.log.insert(cx.clock(), id, Answer::default());
                    incoming.deliver(cx);
                }
            }
        }
    }

    /// Takes a request for an entity. It ends when the entity arrives, so only a refusal is answered.
    fn ask_for(
        &mut self,
        local: &mut Local,
        ownership: &mut Ownership,
        entity: Entity,
        incoming: Incoming,
    ) {
        let (from, home) = (incoming.request.from, local.owned.home(entity));
        match local.owned.get(entity).filter(|_| home == Some(Home::Here)) {
            None => incoming.bounce(local.cx, home),
            Some(own) if own.locked => {
                let refusal = Answer { kind: Some(Kind::Refusal(LOCKED.into())) };
                local.cx.send(from, reply(&incoming.request, refusal));
            }
            Some(_) if ownership.handovers.offers(entity) => {}
            Some(own) if own.migrates => {
                _ = ownership.handovers.start(local, &mut ownership.saves, None, (entity, from))
            }
            Some(_) => self.ask_peer(local.cx, incoming),
        }
    }

    fn queue(
        &mut self,
        local: &mut Local,
        ownership: &mut Ownership,
        entity: Entity,
        incoming: Incoming,
    ) {
        let Request { from, number, .. } = incoming.request;
        let all = || {
            self.desks
                .values()
                .flat_map(|desk| &desk.waiting)
                .map(|it| (it.request.from, it.weight()))
        };
        let room = self.bytes < MAX_WAITING
            && self.shares.take(local.cx.now(), from, incoming.weight(), all);
        if local.cx.admits(room) {
            let waiting = &mut self.desks.entry(entity).or_default().waiting;
            match waiting
                .iter_mut()
                .find(|it| (it.request.from, it.request.number) == (from, number))
            {
                Some(old) => (old.attempt, old.ask) = (incoming.attempt, incoming.ask),
                None => {
                    self.bytes += incoming.weight();
                    waiting.push_back(incoming);
                }
            }
            self.advance(local, ownership, entity);
        }
    }

    /// Hands the game the requests whose turn it is, or sends them on if their entity has gone.
    fn advance(&mut self, local: &mut Local, ownership: &mut Ownership, entity: Entity) {
        let Some(desk) = self.desks.get_mut(&entity) else { return };
        let (home, persistent) = (local.owned.home(entity), is_persistent(entity));
        let kept = local.owned.get(entity).is_some_and(|own| own.has_request_in_hand());
        // Whoever has it now has it as it was before, and will be asked anew.
        if persistent && !kept && desk.ended.is_none() && !desk.in_hand.is_empty() {
            let void = std::mem::take(&mut desk.in_hand);
            local.cx.inbox.retract(
                |it| matches!(it, Event::Asked { request } if void.contains_key(&id_of(request))),
            );
        }
        let leaves = ownership.handovers.is_giving(entity);
        let waits = |desk: &Desk| {
            home == Some(Home::Here) && (leaves || persistent && !desk.in_hand.is_empty())
        };
        while !waits(desk)
            && let Some(incoming) = desk.waiting.pop_front()
        {
            self.bytes -= incoming.weight();
            desk.take(local, ownership, (entity, home), incoming);
        }
        if desk.waiting.is_empty() && desk.in_hand.is_empty() {
            self.desks.swap_remove(&entity);
        } else {
            self.alarm.set(local.cx.now() + TICK);
        }
    }

    /// Notes that the game has had a request, and lets happen what has waited for that.
    fn close(
        &mut self,
        local: &mut Local,
        ownership: &mut Ownership,
        (entity, id): (Entity, RequestId),
        answer: Answer,
    ) {
        let (now, desk) = (local.cx.clock(), self.desks.entry(entity).or_default());
        desk.in_hand.swap_remove(&id);
        if let Some((tenure, log)) = &mut desk.ended {
            log.insert(now, id, answer);
            ownership.saves.end(local.cx, entity, *tenure, Some(log.clone()));
            desk.ended.take_if(|_| desk.in_hand.is_empty());
        } else if let Some(own) = local.owned.get_mut(entity) {
            own.answers.get_or_insert_default().insert(now, id, answer);
            // A late answer must not be saved without its effect.
            own.set_request_in_hand(false);
            own.set_request_in_hand(!desk.in_hand.is_empty());
            ownership.saves.touch(local.cx, entity);
        }
        self.alarm.set(local.cx.now() + TICK);
        ownership.handovers.resume(local, &mut ownership.saves, entity);
    }
}

impl Desk {
    fn take(
        &mut self,
        local: &mut Local,
        ownership: &mut Ownership,
        (entity, home): (Entity, Option<Home>),
        incoming: Incoming,
    ) {
        let (id, cx) = (id_of(&incoming.request), &mut *local.cx);
        // A mortal entity's last owner still knows what it has answered.
        let knows = home == Some(Home::Here) || !is_persistent(entity);
        let log =
            local.owned.subject(entity).filter(|_| knows).and_then(|it| it.own.answers.as_deref());
        if self.in_hand.contains_key(&id) || incoming.is_overdue(cx.clock()) {
            return;
        } else if let Some(answer) =
            log.and_then(|log| log.answer(id)).filter(|it| it.kind.is_some())
        {
            return send(cx, ownership, &incoming.request, answer.clone());
        }
        let Some(own) = local.owned.get_mut(entity).filter(|_| home == Some(Home::Here)) else {
            return incoming.bounce(cx, home);
        };
        let log = own.answers.get_or_insert_default();
        if log.answer(id).is_none()
            && log.admits(cx.clock(), (incoming.request.from, &incoming.ask), id)
        {
            own.set_request_in_hand(true);
            self.in_hand.insert(id, cx.now() + HOLD);
            incoming.deliver(cx);
        }
    }
}

/// Sends an answer, once it is saved if its entity is persistent.
fn send(cx: &mut Context, ownership: &mut Ownership, request: &Request, answer: Answer) {
    match request.entity.filter(|&entity| is_persistent(entity)) {
        Some(entity) => {
            ownership.saves.send_once_saved(cx, entity, (request.from, reply(request, answer)))
        }
        None => cx.send(request.from, reply(request, answer)),
    }
}
