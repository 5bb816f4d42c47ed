//! A peer as a reader and writer: one batch in flight for each group, retried until it is answered.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use palmier_overlay::{Id, Malformed, Map, Standing, Time};
use palmier_proto::{
    store as wire,
    store::{Ack, Dot, Operation, Patience, Reply, message::Body, outcome::Status},
};
use rand::RngExt;

use super::{Conflict, Done, MAX_BATCH, Output, Request, context::Context, outcomes};
use crate::{
    Error, Object, Outcome, Ticket,
    limits::MAX_TRANSACTION_BYTES,
    requests::{Attempt, Due, Requests, Retry},
    store::Owner,
};

/// The first and the longest wait for an answer.
const RETRY_SOON: Duration = Duration::from_secs(1);
pub(super) const RETRY_LATE: Duration = Duration::from_secs(2);
/// A batch is retried for long enough to outlast the wait for a lost trunk.
const PATIENCE: Duration = Duration::from_secs(50);
const RETRY: Retry = Retry::every(RETRY_SOON, PATIENCE).slowing_to(RETRY_LATE);
/// A batch takes further operations while it stays within this many bytes.
const BATCH_BYTES: usize = 64 * 1024;
/// The most bytes of unanswered operations, each counted with `OVERHEAD` more.
const MAX_PENDING: usize = 32 * 1024 * 1024;
const OVERHEAD: usize = 256;
/// How many lost writes are remembered, so that a repeated notice is reported once.
const RECENT_CONFLICTS: usize = 4096;
/// For how many objects the write behind the last version is remembered.
const MAX_VERSIONS: usize = 16_384;

const NO_ANSWER: &str = "the group's root has not answered for 50 s";
struct Pending {
    owner: Owner,
    ticket: Ticket,
    request: Request,
    since: Time,
}

impl Pending {
    fn finish(self, cx: &mut Context, group: Id, result: Result<Outcome, Error>) {
        let (ticket, object) = (self.ticket, self.request.operation.object);
        cx.emit(Output::Done(self.owner.client(), Done { ticket, group, object, result }));
    }
}

#[derive(Default)]
struct Queue {
    pending: VecDeque<Pending>,
    /// So many of them are on their way.
    flying: usize,
    /// Conflicts on objects that the flight writes. The lost write may be that very one, and the
    /// program must hear that it was confirmed before it hears that it has lost.
    withheld: Vec<Conflict>,
}

impl Queue {
    /// Whether the flight reads what its writes are to amend.
    fn reads_first(&self) -> bool {
        self.pending.iter().take(self.flying).any(|it| it.request.amends.is_some())
    }

    fn is_writing(&self, object: &str) -> bool {
        let mut flying = self.pending.iter().take(self.flying);
        flying.any(|it| it.request.write && it.request.operation.object == object)
    }
}

#[derive(Default)]
pub(super) struct Requester {
    queues: BTreeMap<Id, Box<Queue>>,
    /// The sequence number of each group's batch.
    flights: Requests<Id, u64>,
    /// Drawn anew at every start, so that sequence numbers can begin at 1.
    session: Option<Id>,
    sequence: u64,
    bytes: usize,
    /// The lost writes that have been reported, each with whether the program has heard of it.
    conflicts: Map<(Id, Ack), bool>,
    /// Both sides of a cut give out the same versions, and a claim must not take the other side's
    /// write for the one that the program has seen.
    versions: Map<(Id, String), (u64, Dot)>,
    /// Whether the peer is leaving, and cannot wait for a trunk.
    hurried: bool,
    /// The writes that have ended in doubt since then.
    doubtful: usize,
}

impl Requester {
    pub(super) fn request(
        &mut self,
        cx: &mut Context,
        (group, owner): (Id, Owner),
        ticket: Ticket,
        requests: Vec<Request>,
    ) -> Result<(), Error> {
        let bytes = requests.iter().map(|it| weight(&it.operation)).sum();
        if requests.len() > 1 {
            Error::check_size("the transaction", bytes, MAX_TRANSACTION_BYTES)?;
        }
        if self.bytes + bytes > MAX_PENDING {
            return Err(Error::Busy);
        }
        self.bytes += bytes;
        for mut request in requests {
            let operation = &mut request.operation;
            if operation.expect.is_some() {
                let seen = self.versions.get(&(group, operation.object.clone()));
                operation.expect_dot =
                    seen.filter(|it| Some(it.0) == operation.expect).map(|it| it.1);
            }
            let pending = Pending { owner: owner.clone(), ticket, request, since: cx.now() };
            self.queues.entry(group).or_default().pending.push_back(pending);
        }
        self.advance(cx, group);
        Ok(())
    }

    /// Notes the version of an object that the program is shown, with its write if that is known.
    pub(super) fn note(&mut self, group: Id, object: &str, version: u64, dot: Option<Dot>) {
        if self.versions.len() >= MAX_VERSIONS {
            self.versions.drain(..MAX_VERSIONS / 4);
        }
        match dot {
            Some(dot) => _ = self.versions.insert((group, object.into()), (version, dot)),
            None if self.versions.is_empty() => {}
            None => _ = self.versions.swap_remove(&(group, object.to_owned())),
        }
    }

    pub(super) fn on_reply(
        &mut self,
        cx: &mut Context,
        group: Id,
        reply: Reply,
    ) -> Result<(), Malformed> {
        let ours = self.session == Some(Id::required(reply.session)?)
            && self.flights.get(group) == Some(&reply.sequence);
        let Some(queue) = self.queues.get_mut(&group).filter(|_| ours) else { return Ok(()) };
        if reply.outcomes.len() != queue.flying {
            return Err(Malformed("a reply does not match its request"));
        }
        self.flights.remove(group);
        let reads_first = queue.reads_first();
        let answered: Vec<_> = queue.pending.drain(..std::mem::take(&mut queue.flying)).collect();
        self.bytes -= answered.iter().map(|it| weight(&it.request.operation)).sum::<usize>();
        if reads_first {
            self.amend(cx, group, answered, reply.outcomes);
        } else {
            self.finish(cx, group, answered, reply);
        }
        self.advance(cx, group);
        Ok(())
    }

    /// Puts writes back at the head of their queue, with what they keep of the values that were read.
    fn amend(
        &mut self,
        cx: &mut Context,
        group: Id,
        mut writes: Vec<Pending>,
        read: Vec<wire::Outcome>,
    ) {
        for (Pending { request: Request { operation, amends, .. }, .. }, old) in
            writes.iter_mut().zip(read)
        {
            if let Some(((schema, old), new)) =
                amends.take().zip(old.value).zip(operation.value.as_mut())
            {
                *new = schema.amend(&old, new.clone());
            }
        }
        let size =
            |it: &Pending| it.request.operation.value.as_deref().map_or(Ok(()), Error::check_data);
        let bytes = writes
            .iter()
            .filter(|it| it.request.atomic)
            .map(|it| weight(&it.request.operation))
            .sum();
        let whole = Error::check_size("the transaction", bytes, MAX_TRANSACTION_BYTES)
            .and(writes.iter().try_for_each(size));
        for write in writes.into_iter().rev() {
            match if write.request.atomic { whole.clone() } else { size(&write) } {
                Ok(()) => {
                    self.bytes += weight(&write.request.operation);
                    self.queues.entry(group).or_default().pending.push_front(write);
                }
                Err(error) => write.finish(cx, group, Err(error)),
            }
        }
    }

    fn finish(
        &mut self,
        cx: &mut Context,
        group: Id,
        mut answered: Vec<Pending>,
        Reply { outcomes, trunk, .. }: Reply,
    ) {
        for (Pending { request: Request { write, operation, .. }, .. }, outcome) in
            answered.iter().zip(&outcomes)
        {
            match outcome.status() {
                _ if operation.after.is_some() => outcome
                    .listed
                    .iter()
                    .for_each(|it| self.note(group, &it.name, it.version, it.dot)),
                Status::Done | Status::Stale => {
                    self.note(group, &operation.object, outcome.version, outcome.dot)
                }
                Status::InDoubt | Status::DiskFailed if self.hurried && *write => {
                    self.doubtful += 1
                }
                _ => {}
            }
        }
        if let Some(last) = answered.pop_if(|it| it.request.atomic) {
            return last.finish(cx, group, outcomes::of_transaction(outcomes, trunk));
        }
        for (pending, outcome) in answered.into_iter().zip(outcomes) {
            let result = outcomes::of_one(&pending.request, outcome, trunk);
            pending.finish(cx, group, result);
        }
    }

    pub(super) fn on_conflict(
        &mut self,
        cx: &mut Context,
        group: Id,
        wire::Conflict { name, loss, value, version, provisional }: wire::Conflict,
    ) -> Result<(), Malformed> {
        let loss = loss.ok_or(Malformed("a conflict names no write"))?;
        let key = (group, Ack { object: loss.object.clone(), dot: loss.dot });
        if let Some(&heard) = self.conflicts.get(&key) {
            if heard {
                cx.tell_root(group, Body::Ack(key.1));
            }
            return Ok(());
        }
        if self.conflicts.len() == RECENT_CONFLICTS {
            // It comes again, once the program has caught up.
            let Some(oldest) = self.conflicts.values().position(|&it| it) else { return Ok(()) };
            self.conflicts.shift_remove_index(oldest);
        }
        self.conflicts.insert(key, false);
        let queue = self.queues.get_mut(&group).filter(|queue| queue.is_writing(&loss.object));
        let winner = Object { name: loss.object, value, version, provisional };
        let conflict =
            Conflict { group, name: name.into(), winner, lost: loss.value, cut: loss.cut };
        match queue {
            Some(queue) => queue.withheld.push(conflict),
            None => cx.emit(Output::Conflict(conflict)),
        }
        Ok(())
    }

    /// The program has heard of the oldest conflict on an object that it had not.
    pub(super) fn acknowledge(&mut self, cx: &mut Context, group: Id, object: &str) {
        for ((key, ack), heard) in &mut self.conflicts {
            if !*heard && *key == group && ack.object == object {
                *heard = true;
                return cx.tell_root(group, Body::Ack(ack.clone()));
            }
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.queues.is_empty()
    }

    /// How many writes are unanswered, or have ended in doubt while the peer was leaving.
    pub(super) fn unconfirmed(&self) -> usize {
        let pending = self.queues.values().flat_map(|queue| &queue.pending);
        self.doubtful + pending.filter(|it| it.request.write).count()
    }

    /// Stops waiting for trunks, so that a branch can save what the peer would take with it.
    pub(super) fn hurry(&mut self, cx: &mut Context) {
        self.hurried = true;
        self.retry_all(cx);
    }

    pub(super) fn retry_all(&mut self, cx: &mut Context) {
        for group in self.queues.keys().copied().collect::<Vec<_>>() {
            self.flights.hasten(group, cx.now() + RETRY_SOON / 4);
            self.advance(cx, group);
        }
    }

    pub(super) fn deadline(&self) -> Time {
        self.flights.deadline()
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context) {
        while let Some(due) = self.flights.next_due(cx.now()) {
            match due {
                Due::Again(group, ..) if !self.hurried && cx.overlay.is_held_up(group) => {
                    self.flights.skip(group)
                }
                Due::Again(group, &mut sequence, attempt) => {
                    self.send(cx, group, sequence, attempt)
                }
                Due::Expired(group, _) => self.give_up(cx, group),
            }
        }
    }

    /// Fails a group's batch, and all that have waited as long.
    fn give_up(&mut self, cx: &mut Context, group: Id) {
        let Some(queue) = self.queues.get_mut(&group) else { return };
        let old = queue.pending.iter().take_while(|it| it.since + PATIENCE <= cx.now()).count();
        for pending in queue.pending.drain(..old.max(std::mem::take(&mut queue.flying))) {
            self.bytes -= weight(&pending.request.operation);
            self.doubtful += usize::from(self.hurried && pending.request.write);
            pending.finish(cx, group, Err(Error::Unavailable { reason: NO_ANSWER }));
        }
        self.advance(cx, group);
    }

    /// Starts a group's next batch, unless one is under way.
    fn advance(&mut self, cx: &mut Context, group: Id) {
        let joined = cx.overlay.standing() != Standing::Waiting;
        let Some(queue) = self.queues.get_mut(&group).filter(|it| joined && it.flying == 0) else {
            return;
        };
        queue.withheld.drain(..).for_each(|conflict| cx.emit(Output::Conflict(conflict)));
        if queue.pending.is_empty() {
            self.queues.remove(&group);
            return;
        }
        (queue.flying, self.sequence) = (batch_size(&queue.pending), self.sequence + 1);
        self.flights.start(cx.now(), group, self.sequence, RETRY);
        self.send(cx, group, self.sequence, Attempt::default());
    }

    fn send(&mut self, cx: &mut Context, group: Id, sequence: u64, attempt: Attempt) {
        let Some(queue) = self.queues.get(&group) else { return };
        let Some(Pending { owner, request: first, .. }) = queue.pending.front() else { return };
        let session =
            self.session.get_or_insert_with(|| cx.overlay.random().random::<u128>().into());
        let write = first.write && !queue.reads_first();
        let operation = |Pending { request: Request { operation, .. }, .. }: &Pending| match write
            == first.write
        {
            true => operation.clone(),
            false => Request::get(&operation.object).operation,
        };
        let patience =
            if self.hurried { first.patience.max(Patience::Hurried) } else { first.patience };
        let request = wire::Request {
            asker: cx.overlay.contact().encode(),
            client: owner.client().into(),
            session: Some((*session).into()),
            sequence,
            write,
            atomic: first.atomic,
            operations: queue.pending.iter().take(queue.flying).map(operation).collect(),
            name: if write { owner.name().into() } else { String::new() },
            patience: patience.into(),
            attempt: attempt.number,
            age_ms: attempt.age.as_millis() as u32,
            durable: cx.storage.is_durable(),
        };
        cx.tell_root(group, Body::Request(request));
    }
}

/// How many of the first operations go together: all of one kind, and at least one.
fn batch_size(pending: &VecDeque<Pending>) -> usize {
    // A transaction and a listing each go alone.
    let alone = |it: &Pending| {
        (it.request.atomic || it.request.operation.after.is_some()).then_some(it.ticket)
    };
    let kind = |it: &Pending| (it.request.write, it.request.patience, alone(it));
    let mut bytes = 0;
    let alike = pending.iter().take(MAX_BATCH).take_while(|next| {
        bytes += weight(&next.request.operation);
        (bytes <= BATCH_BYTES || next.request.atomic) && kind(next) == kind(&pending[0])
    });
    alike.count().max(1)
}

fn weight(operation: &Operation) -> usize {
    let value = operation.value.as_ref().map_or(0, |value| value.len());
    OVERHEAD + operation.object.len() + value + operation.tag.len()
}
