//! What the game is told: the events that wait for it, and what gives way when it does not read them.

mod event;
mod heard;
mod order;
mod request;
mod seen;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    task::{Poll, Waker},
};

use bytes::Bytes;
use palmier_overlay::{Id, Map, Time};

pub(crate) use self::order::Cause;
use self::order::Order;
pub use self::{
    event::{Event, Object, Outcome, Ticket},
    heard::{Course, Listener, Occurrence, ZoneMember},
    request::{Addressee, Request},
    seen::{CellStatus, Crowd, Entity, PlacedObject, Seen},
};
use crate::{Delivery, Error};

/// Past this many bytes of waiting events, messages are dropped.
const MAX_BYTES: usize = 32 * 1024 * 1024;
/// What an event costs beside its data.
const ENTRY: usize = 256;
/// The latest news of so many subjects is kept beyond that. Peers come and go without end, so news of
/// further peers is dropped.
const MAX_SUBJECTS: usize = 262_144;
/// The most bytes of outcomes that are kept after a stream has taken them, for a task that is about to
/// await one.
const MAX_TAKEN: usize = 4 * 1024 * 1024;

/// What an event is about, where only the latest news of it matters.
#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Avatar(Arc<str>, Id),
    Object(Arc<str>, String),
    Gap(Arc<str>, Id),
    /// An observer, and an entity that has entered or left its view.
    View(Entity, Entity),
}

/// A request of the game's whose outcome has not become an event.
enum Pending {
    Open,
    Awaited(Waker),
    Ended(Result<Outcome, Error>),
}

#[derive(Default)]
pub(crate) struct Inbox {
    serial: u64,
    pending: BTreeMap<Ticket, Pending>,
    taken: VecDeque<Event>,
    taken_bytes: usize,
    events: VecDeque<Event>,
    bytes: usize,
    /// While the inbox is full: the latest news of each subject, which follows once there is room.
    overflow: Map<Subject, Event>,
    order: Order,
    pub(crate) dropped: u64,
    closed: bool,
}

fn cost(event: &Event) -> usize {
    ENTRY
        + match event {
            Event::Message { data, .. } | Event::Direct { data, .. } => data.len(),
            Event::Told { data, .. } | Event::Undelivered { data, .. } => data.len(),
            Event::Heard { occurrence, .. } | Event::Unheard { occurrence } => occurrence.size(),
            Event::UnknownFormula { formula, .. } => formula.len(),
            Event::Asked { request } => request.data.len(),
            Event::Done { result: Ok(Outcome::Answered { data, .. }), .. } => data.len(),
            Event::Done { result: Ok(Outcome::Listed { objects, .. }), .. } => {
                objects.iter().map(|it| ENTRY + it.value.as_ref().map_or(0, Bytes::len)).sum()
            }
            Event::Done { result: Ok(Outcome::ZoneMembers { members }), .. } => {
                ENTRY * members.len()
            }
            Event::Routed { data, .. } | Event::Arrived { avatar: data, .. } => data.len(),
            Event::Object { object: Object { value, .. }, .. }
            | Event::Done { result: Ok(Outcome::Read { value, .. }), .. } => {
                value.as_ref().map_or(0, |value| value.len())
            }
            Event::Conflict { object, lost, .. } => {
                object.value.iter().chain(lost).map(Bytes::len).sum()
            }
            Event::Entered { seen, .. }
            | Event::Adopted { seen, .. }
            | Event::Moved { seen, .. }
            | Event::Changed { seen, .. }
            | Event::Left { seen, .. } => {
                ENTRY + size_of_val(&seen.values[..]) + seen.state.as_ref().map_or(0, Bytes::len)
            }
            _ => 0,
        }
}

impl Inbox {
    pub(crate) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// The game is gone, and will read nothing more.
    pub(crate) fn close(&mut self) {
        self.closed = true;
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    /// Whether even answers have piled up, so that no more requests are taken.
    pub(crate) fn is_flooded(&self) -> bool {
        self.bytes >= 2 * MAX_BYTES
    }

    /// A reliable message may come back, so none is taken while too much is unread.
    pub(crate) fn check_room_for(&self, delivery: Delivery) -> Result<(), Error> {
        if delivery == Delivery::Reliable && self.is_flooded() { Err(Error::Busy) } else { Ok(()) }
    }

    /// A number that nothing else in this peer has.
    pub(crate) fn number(&mut self) -> Ticket {
        self.serial += 1;
        Ticket(self.serial)
    }

    /// A ticket for the game, which it is owed the outcome of until that is finished or withdrawn.
    pub(crate) fn open(&mut self) -> Result<Ticket, Error> {
        let ticket = (!self.is_flooded()).then(|| self.number()).ok_or(Error::Busy)?;
        self.pending.insert(ticket, Pending::Open);
        Ok(ticket)
    }

    pub(crate) fn withdraw(&mut self, ticket: Ticket) {
        self.pending.remove(&ticket);
    }

    pub(crate) fn finish(&mut self, ticket: Ticket, result: Result<Outcome, Error>) {
        match self.pending.remove(&ticket) {
            Some(Pending::Open) => self.push(Event::Done { ticket, result }),
            Some(Pending::Awaited(waker)) => {
                self.pending.insert(ticket, Pending::Ended(result));
                waker.wake();
            }
            ended => self.pending.extend(ended.map(|ended| (ticket, ended))),
        }
    }

    /// Ends every open request, since the peer stops.
    pub(crate) fn finish_all(&mut self) {
        for ticket in Vec::from_iter(self.pending.keys().copied()) {
            self.finish(ticket, Err(Error::Stopped));
        }
    }

    /// Takes a request's outcome in place of its event, or has a task woken when there is one.
    pub(crate) fn poll_outcome(
        &mut self,
        ticket: Ticket,
        waker: &Waker,
    ) -> Poll<Result<Outcome, Error>> {
        let is_its =
            |event: &Event| matches!(event, Event::Done { ticket: it, .. } if *it == ticket);
        let done = match self.pending.remove(&ticket) {
            Some(Pending::Ended(result)) => return Poll::Ready(result),
            Some(_) => {
                self.pending.insert(ticket, Pending::Awaited(waker.clone()));
                return Poll::Pending;
            }
            None => match self.events.iter().rposition(is_its) {
                Some(index) => self.take(index),
                None => self.taken.iter().rfind(|it| is_its(it)).cloned(),
            },
        };
        let Some(Event::Done { result, .. }) = done else { return Poll::Ready(Err(Error::Taken)) };
        Poll::Ready(result)
    }

    /// Nobody awaits a request any more, so it ends in an event after all.
    pub(crate) fn stop_awaiting(&mut self, ticket: Ticket) {
        let old = self.pending.get_mut(&ticket).map(|it| std::mem::replace(it, Pending::Open));
        if let Some(Pending::Ended(result)) = old {
            self.finish(ticket, result);
        }
    }

    /// Remembers an event that a stream has taken, if it is an outcome.
    pub(crate) fn note_taken(&mut self, event: &Event) {
        if matches!(event, Event::Done { .. }) {
            self.taken_bytes += cost(event);
            self.taken.push_back(event.clone());
        }
        while let Some(old) = self.taken.pop_front_if(|_| self.taken_bytes > MAX_TAKEN) {
            self.taken_bytes -= cost(&old);
        }
    }

    /// Has what a peer sends from now on wait until [`Inbox::release`] finds an entity of its there.
    pub(crate) fn expect(&mut self, from: Id, cause: Option<Cause>) {
        cause.inspect(|&cause| self.order.expect(from, cause));
    }

    pub(crate) fn is_holding(&self) -> bool {
        !self.order.is_empty()
    }

    /// Drops what waits and is no longer wanted, as if it had come only now.
    pub(crate) fn drop_held(&mut self, unwanted: impl Fn(&Event) -> bool) {
        self.order.retain(|event| {
            let drops = unwanted(event);
            self.bytes -= if drops { cost(event) } else { 0 };
            !drops
        });
    }

    /// Takes back events that the game has yet to read.
    pub(crate) fn retract(&mut self, unwanted: impl Fn(&Event) -> bool) {
        self.bytes -= self.events.iter().filter(|it| unwanted(it)).map(cost).sum::<usize>();
        self.events.retain(|it| !unwanted(it));
        self.drop_held(unwanted);
    }

    /// Lets go what no longer waits. `awaits` says whether a peer's entity is still to come, and is
    /// told whether that is asked for the first time.
    pub(crate) fn release(&mut self, now: Time, awaits: impl FnMut(Id, Cause, bool) -> bool) {
        // They have been counted since they came.
        self.events.extend(self.order.release(now, awaits));
    }

    pub(crate) fn push(&mut self, event: Event) {
        if !self.is_full() {
            return self.append(event);
        }
        let subject = match &event {
            Event::Message { .. }
            | Event::Direct { .. }
            | Event::Told { .. }
            | Event::Heard { .. }
            | Event::UnknownFormula { .. }
            | Event::Progress { .. }
            | Event::Routed { .. }
            | Event::Moved { .. }
            | Event::Changed { .. } => {
                self.dropped += 1;
                return;
            }
            Event::Arrived { group, peer, .. } | Event::Departed { group, peer } => {
                Subject::Avatar(group.clone(), *peer)
            }
            Event::Object { group, object } => Subject::Object(group.clone(), object.name.clone()),
            Event::Gap { group, from } => Subject::Gap(group.clone(), *from),
            Event::Entered { observer, seen } | Event::Left { observer, seen } => {
                let subject = Subject::View(*observer, seen.entity);
                // The two take turns, so one that is still waiting is undone by this one.
                if self.overflow.swap_remove(&subject).is_some() {
                    self.dropped += 2;
                    return;
                }
                subject
            }
            Event::Stopped => {
                self.catch_up();
                return self.append(event);
            }
            _ => return self.append(event),
        };
        let crowded = self.overflow.len() >= MAX_SUBJECTS
            && matches!(subject, Subject::Avatar(..) | Subject::Gap(..))
            && !self.overflow.contains_key(&subject);
        self.dropped += u64::from(crowded || self.overflow.insert(subject, event).is_some());
    }

    pub(crate) fn pop(&mut self) -> Option<Event> {
        if self.events.is_empty() {
            // A burst leaves no room behind, and the allocator's spare block is in cache.
            self.events = VecDeque::new();
        }
        self.take(0)
    }

    fn take(&mut self, index: usize) -> Option<Event> {
        let event = self.events.remove(index)?;
        self.bytes -= cost(&event);
        if !self.overflow.is_empty() && !self.is_full() {
            self.catch_up();
        }
        Some(event)
    }

    fn catch_up(&mut self) {
        std::mem::take(&mut self.overflow).into_values().for_each(|event| self.append(event));
    }

    fn append(&mut self, event: Event) {
        self.bytes += cost(&event);
        self.events.extend(self.order.hold(event));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peers_that_come_and_go_cannot_grow_an_unread_inbox_for_ever() {
        let (mut inbox, group) = (Inbox::default(), Arc::<str>::from("inn"));
        let room = MAX_BYTES / ENTRY + MAX_SUBJECTS;
        for peer in 0..room as u128 + 10 {
            inbox.push(Event::Departed { group: group.clone(), peer: peer.into() });
        }
        assert_eq!((std::iter::from_fn(|| inbox.pop()).count(), inbox.dropped), (room, 10));
    }
}
