//! A peer as a reader and writer: one batch in flight for each group, retried until it is answered.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use palmier_overlay::{Id, Malformed, Time};
use palmier_proto::objects::{
    self as wire, Conflict, Reply, Request, message::Body, outcome::Status,
};
use rand::RngExt;

use super::{
    MAX_BATCH, Operation, Output,
    context::{Context, backoff},
};
use crate::{Error, Object, Outcome, Ticket};

/// The first and the longest wait for an answer.
const RETRY_SOON: Duration = Duration::from_secs(1);
pub(super) const RETRY_LATE: Duration = Duration::from_secs(2);
/// How long a batch is retried.
const PATIENCE: Duration = Duration::from_secs(30);
/// A batch takes further operations while it stays within this many bytes.
const BATCH_BYTES: usize = 64 * 1024;
/// The most bytes of unanswered operations, each counted with `OVERHEAD` more.
const MAX_PENDING: usize = 32 * 1024 * 1024;
const OVERHEAD: usize = 256;
/// How many lost writes are remembered, so that a repeated notice is reported once.
const RECENT_CONFLICTS: usize = 1024;

struct Pending {
    ticket: Ticket,
    write: bool,
    operation: wire::Operation,
    since: Time,
}

struct Queue {
    name: Arc<str>,
    /// Whether this peer held objects of the group when it last asked for something.
    holding: bool,
    pending: VecDeque<Pending>,
    flight: Option<Flight>,
    /// Conflicts on objects that the flight writes. The lost write may be that very one, and the
    /// program must hear that it was confirmed before it hears that it has lost.
    overruled: Vec<(Arc<str>, Object)>,
}

impl Queue {
    fn is_writing(&self, object: &str) -> bool {
        let mut flying = self.pending.iter().take(self.flight.as_ref().map_or(0, |f| f.count));
        flying.any(|pending| pending.write && pending.operation.object == object)
    }
}

/// The first `count` of the pending operations are on their way.
struct Flight {
    sequence: u64,
    count: usize,
    tries: u32,
    retry: Time,
    expires: Time,
}

#[derive(Default)]
pub(super) struct Client {
    queues: BTreeMap<Id, Box<Queue>>,
    /// Drawn anew at every start, so that sequence numbers can begin at 1.
    session: Option<Id>,
    sequence: u64,
    bytes: usize,
    conflicts: VecDeque<(Id, String, u64, u64)>,
}

impl Client {
    pub(super) fn request(
        &mut self,
        cx: &mut Context,
        name: &Arc<str>,
        holding: bool,
        ticket: Ticket,
        operation: Operation,
    ) -> Result<(), Error> {
        let (write, operation) = match operation {
            Operation::Get { object } => (false, wire::Operation { object, ..Default::default() }),
            Operation::Write { object, value, expect } => {
                (true, wire::Operation { object, value, expect, ..Default::default() })
            }
            Operation::Detailed(write) => (true, write),
        };
        if self.bytes + weight(&operation) > MAX_PENDING {
            return Err(Error::Busy);
        }
        self.bytes += weight(&operation);
        let queue = self.queues.entry(cx.group).or_insert_with(|| {
            Box::new(Queue {
                name: name.clone(),
                holding,
                pending: VecDeque::new(),
                flight: None,
                overruled: Vec::new(),
            })
        });
        queue.holding = holding;
        queue.pending.push_back(Pending { ticket, write, operation, since: cx.now() });
        self.advance(cx);
        Ok(())
    }

    pub(super) fn on_reply(&mut self, cx: &mut Context, reply: Reply) -> Result<(), Malformed> {
        let ours = self.session == Some(Id::required(reply.session)?);
        let Some(queue) = self.queues.get_mut(&cx.group).filter(|_| ours) else { return Ok(()) };
        let Some(flight) = queue.flight.as_ref().filter(|f| f.sequence == reply.sequence) else {
            return Ok(());
        };
        if reply.outcomes.len() != flight.count {
            return Err(Malformed("a reply does not match its request"));
        }
        for (pending, outcome) in queue.pending.drain(..flight.count).zip(reply.outcomes) {
            self.bytes -= weight(&pending.operation);
            cx.emit(Output::Done(pending.ticket, result(pending.write, outcome)));
        }
        queue.flight = None;
        self.advance(cx);
        Ok(())
    }

    pub(super) fn on_conflict(
        &mut self,
        cx: &mut Context,
        conflict: Conflict,
    ) -> Result<(), Malformed> {
        let Conflict { object, lost, name, value, version } = conflict;
        let mark = lost.ok_or(Malformed("a conflict names no write"))?;
        // The author is away, and its id has fallen to this peer.
        if Id::required(mark.author)? != cx.overlay.id() {
            return Ok(());
        }
        let seen = (cx.group, object.clone(), mark.epoch, mark.version);
        if !self.conflicts.contains(&seen) {
            if self.conflicts.len() == RECENT_CONFLICTS {
                self.conflicts.pop_front();
            }
            self.conflicts.push_back(seen);
            let winner = Object { name: object.clone(), value, version };
            match self.queues.get_mut(&cx.group).filter(|queue| queue.is_writing(&object)) {
                Some(queue) => {
                    queue.overruled.retain(|(_, older)| older.name != object);
                    queue.overruled.push((name.into(), winner));
                }
                None => cx.emit(Output::Conflict(name.into(), winner)),
            }
        }
        cx.tell_root(Body::Told(Conflict { object, lost, ..Conflict::default() }));
        Ok(())
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = Id> {
        self.queues.keys().copied()
    }

    /// Gives up on a batch, starts the next or repeats one, as is due.
    pub(super) fn advance(&mut self, cx: &mut Context) {
        let Some(queue) = self.queues.get_mut(&cx.group).filter(|_| cx.has_joined()) else {
            return;
        };
        let now = cx.now();
        if queue.flight.take_if(|flight| flight.expires <= now).is_some() {
            while let Some(pending) = queue.pending.pop_front_if(|p| p.since + PATIENCE <= now) {
                self.bytes -= weight(&pending.operation);
                cx.emit(Output::Done(pending.ticket, Err(unavailable(NO_ANSWER))));
            }
        }
        if queue.flight.is_none() {
            queue
                .overruled
                .drain(..)
                .for_each(|(name, winner)| cx.emit(Output::Conflict(name, winner)));
        }
        if queue.pending.is_empty() {
            self.queues.remove(&cx.group);
            return;
        }
        let flight = queue.flight.get_or_insert_with(|| {
            self.sequence += 1;
            let (sequence, count) = (self.sequence, batch_size(&queue.pending));
            Flight { sequence, count, tries: 0, retry: now, expires: now + PATIENCE }
        });
        if !cx.is_due(flight.retry) {
            return;
        }
        flight.retry = cx.after(backoff(RETRY_SOON, flight.tries / 4, RETRY_LATE));
        flight.tries += 1;
        let session =
            self.session.get_or_insert_with(|| cx.overlay.random().random::<u128>().into());
        let batch = || queue.pending.iter().take(flight.count);
        let write = batch().any(|pending| pending.write);
        let request = Request {
            client: cx.overlay.contact().encode(),
            session: Some((*session).into()),
            sequence: flight.sequence,
            write,
            operations: batch().map(|pending| pending.operation.clone()).collect(),
            name: if write { queue.name.to_string() } else { String::new() },
            holding: queue.holding,
        };
        cx.tell_root(Body::Request(request));
    }
}

const NO_ANSWER: &str = "the group's root has not answered for 30 s";
const DISK_FAILED: &str = "the group's copies cannot be saved: a disk is full or failing";

fn unavailable(reason: &'static str) -> Error {
    Error::Unavailable { reason }
}

fn result(write: bool, outcome: wire::Outcome) -> Result<Outcome, Error> {
    let version = outcome.version;
    match Status::try_from(outcome.status) {
        Ok(Status::Done) if write => Ok(Outcome::Written { version }),
        Ok(Status::Done) => Ok(Outcome::Read { value: outcome.value, version }),
        Ok(Status::Stale) => Err(Error::Stale { version }),
        Ok(Status::GroupFull) => Err(Error::GroupFull),
        Ok(Status::Vetoed) => Err(Error::Vetoed),
        Ok(Status::ShareFull) => Err(Error::ShareFull),
        Ok(Status::DiskFailed) => Err(unavailable(DISK_FAILED)),
        Err(_) => Err(unavailable("the group's root gave an answer that this release lacks")),
    }
}

/// How many of the first operations go together: all reads or all writes, and at least one.
fn batch_size(pending: &VecDeque<Pending>) -> usize {
    let mut bytes = 0;
    let alike = pending.iter().take(MAX_BATCH).take_while(|next| {
        bytes += weight(&next.operation);
        bytes <= BATCH_BYTES && next.write == pending[0].write
    });
    alike.count().max(1)
}

fn weight(operation: &wire::Operation) -> usize {
    let value = operation.value.as_ref().map_or(0, |value| value.len());
    OVERHEAD + operation.object.len() + value + operation.place.len()
}
