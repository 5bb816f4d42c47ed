//! A peer as a reader and writer: one batch in flight for each group, retried until it is answered.

mod conflicts;
mod queue;

use std::{collections::BTreeMap, time::Duration};

use palmier_overlay::{Id, Map, SharedTime, Standing, Time, TokenBucket};
use palmier_proto::{
    store as wire,
    store::{Ack, Appeal, Dot, Operation, Patience, Record, Reply, message::Body, outcome::Status},
};
use rand::RngExt;

use self::queue::{Pending, Queue, Serial, batch_size, weight};
use super::{
    Output, Owner, Request,
    attest::{self, Credit},
    context::Context,
    judge::MAX_LEAD,
    outcomes,
};
use crate::{
    Error, Ticket,
    limits::MAX_TRANSACTION_BYTES,
    requests::{Attempt, Due, Requests, Retry},
};

/// The first and the longest wait for an answer.
const RETRY_SOON: Duration = Duration::from_secs(1);
pub(super) const RETRY_LATE: Duration = Duration::from_secs(2);
/// A batch is retried for long enough to outlast the wait for a lost trunk.
const PATIENCE: Duration = Duration::from_secs(50);
const RETRY: Retry = Retry::every(RETRY_SOON, PATIENCE).slowing_to(RETRY_LATE);
/// The most bytes of unanswered operations, by their [`weight`].
const MAX_PENDING: usize = 32 * 1024 * 1024;
/// For how many objects the write behind the last version is remembered.
const MAX_VERSIONS: usize = 16_384;

/// Every so many attempts it appeals to the root's siblings, but only so often for all groups together.
const APPEAL_EVERY: u32 = 3;
const APPEALS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(4));
/// How a write is offered again in case a lying majority has confirmed it, and how many are.
const RESTORING: Retry = Retry::every(Duration::from_secs(8), Duration::from_secs(120))
    .slowing_to(Duration::from_secs(32));
const MAX_RESTORES: usize = 64;

const NO_ANSWER: &str = "the group's root has not answered for 50 s";

#[derive(Default)]
pub(super) struct Requester {
    queues: BTreeMap<Id, Box<Queue>>,
    flights: Requests<Id, ()>,
    /// Drawn anew at every start, so that sequence numbers can begin at 1.
    session: Option<Id>,
    sequence: u64,
    serial: Serial,
    appeals: TokenBucket,
    /// The batch that each root has lately answered, by its sequence number, and when.
    progress: Map<Id, (u64, Time)>,
    /// Confirmed writes that not every sibling has attested, by a number of their own.
    restores: Requests<u64, (Id, Owner, Vec<Request>)>,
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
            if operation.expect.is_some() && operation.restores == 0 {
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

    /// The serial for a write that is signed before it is asked for.
    pub(super) fn next_serial(&mut self, now: SharedTime) -> u64 {
        self.serial.next(now)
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

    pub(super) fn on_reply(&mut self, cx: &mut Context, (root, group): (Id, Id), reply: Reply) {
        let is_its = |it: &&mut Box<Queue>| {
            it.flying > 0
                && (it.request.session, it.request.sequence) == (reply.session, reply.sequence)
        };
        let Some(queue) = self.queues.get_mut(&group).filter(is_its) else { return };
        let name = queue.pending.front().map_or("", |it| it.owner.name());
        if root != cx.me() && !attest::is_genuine(cx.overlay, (group, name), &queue.request, &reply)
        {
            return self.appeal(cx, group);
        }
        let knew_siblings =
            queue.unproven.replace((root, reply)).is_none() && cx.overlay.siblings(group).is_some();
        // Mostly the siblings have changed.
        if !self.weigh(cx, group) && knew_siblings {
            cx.overlay.locate(group, false);
        }
    }

    pub(super) fn on_located(&mut self, cx: &mut Context) {
        let unproven = self.queues.iter().filter(|(_, queue)| queue.unproven.is_some());
        Vec::from_iter(unproven.map(|(&group, _)| group))
            .into_iter()
            .for_each(|it| _ = self.weigh(cx, it));
    }

    /// Ends a flight if its reply can be believed, and returns whether it has.
    fn weigh(&mut self, cx: &mut Context, group: Id) -> bool {
        let Some(Queue { request, unproven: Some((root, reply)), .. }) =
            self.queues.get(&group).map(Box::as_ref)
        else {
            return false;
        };
        let mut credit = Credit::Unanimous;
        if request.attested && *root != cx.me() && attest::needs_attesting(&reply.outcomes) {
            let Some(siblings) = cx.overlay.siblings(group) else {
                cx.overlay.locate(group, false);
                return false;
            };
            // A trunk that has lost a write says so with one voice.
            let seen =
                |it: &Record| self.versions.get(&(group, it.name.clone())).map_or(0, |seen| seen.0);
            let goes_back =
                reply.outcomes.iter().flat_map(|it| &it.records).any(|it| it.version < seen(it));
            let (question, exact) =
                (attest::question(cx.me(), request), goes_back || cx.overlay.is_wary());
            credit =
                attest::credit(cx.overlay, (group, *root), (&question, reply), (&siblings, exact));
            let mut done = request
                .operations
                .iter()
                .zip(&reply.outcomes)
                .enumerate()
                .filter(|(_, it)| request.write && it.1.status() == Status::Done);
            let is_kept = done.all(|(index, (write, _))| {
                reply.serials.get(index).is_some_and(|&it| attest::is_remembered(write, it))
            });
            if credit == Credit::Short || !is_kept || goes_back && credit != Credit::Unanimous {
                tracing::debug!(me = %cx.me(), %group, %root, ?siblings, ?credit, is_kept, goes_back, "does not believe a reply");
                return false;
            }
        }
        self.land(cx, group, credit);
        true
    }

    /// Asks a group's siblings to try its root.
    fn appeal(&mut self, cx: &mut Context, group: Id) {
        let object = self.queues.get(&group).and_then(|queue| queue.request.operations.first());
        let Some(object) = object.map(|it| it.object.clone()) else { return };
        if self.appeals.admit(cx.now(), APPEALS.0, APPEALS.1) {
            cx.overlay.locate(group, true);
            for sibling in cx.overlay.siblings(group).into_iter().flat_map(|it| it.ids).skip(1) {
                cx.reach(
                    sibling,
                    group,
                    Body::Appeal(Appeal { object: object.clone(), accused: None }),
                );
            }
        }
    }

    fn land(&mut self, cx: &mut Context, group: Id, credit: Credit) {
        let Some(queue) = self.queues.get_mut(&group) else { return };
        let Some((root, reply)) = queue.unproven.take() else { return };
        self.flights.remove(group);
        self.progress.retain(|_, &mut (_, time)| cx.now() < time + RETRY_SOON);
        self.progress.insert(root, (reply.sequence, cx.now()));
        let behind = reply
            .outcomes
            .first()
            .filter(|it| it.status() == Status::Behind)
            .map_or(0, |it| it.version);
        let is_restore = queue.request.operations.iter().any(|it| it.restores != 0);
        if std::mem::replace(&mut queue.behind, behind) == 0
            && (1..self.serial.0.saturating_add(MAX_LEAD)).contains(&behind)
            && !is_restore
        {
            (self.serial.0, queue.flying) = (self.serial.0.max(behind), 0);
            return self.advance(cx, group);
        }
        queue.behind = 0;
        let reads_first = queue.reads_first();
        let answered: Vec<_> = queue.pending.drain(..std::mem::take(&mut queue.flying)).collect();
        self.bytes -= answered.iter().map(|it| weight(&it.request.operation)).sum::<usize>();
        if reads_first {
            self.amend(cx, group, answered, reply.outcomes);
        } else {
            if credit != Credit::Unanimous && cx.overlay.is_wary() && !is_restore {
                self.keep_for_restoring(cx, group, &answered, &reply.outcomes);
            }
            self.finish(cx, group, answered, reply);
        }
        self.advance(cx, group);
    }

    /// Those who have attested some writes may all be liars, and their successors lack them.
    fn keep_for_restoring(
        &mut self,
        cx: &Context,
        group: Id,
        answered: &[Pending],
        outcomes: &[wire::Outcome],
    ) {
        let done = answered
            .iter()
            .zip(outcomes)
            .filter(|(it, outcome)| it.request.write && outcome.status() == Status::Done);
        let again = |(it, outcome): (&Pending, &wire::Outcome)| {
            let operation = Operation {
                restores: outcome.version.max(1),
                expect_dot: None,
                ..it.request.operation.clone()
            };
            Request { operation, ..it.request.clone() }.with(Patience::Hurried)
        };
        let writes = Vec::from_iter(done.map(again));
        if let Some(first) =
            answered.first().filter(|_| !writes.is_empty() && self.restores.len() < MAX_RESTORES)
        {
            self.restores.start(
                cx.now(),
                self.sequence,
                (group, first.owner.clone(), writes),
                RESTORING,
            );
        }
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
            if let Some(((amend, old), new)) = amends
                .take()
                .zip(old.records.into_iter().next().and_then(|it| it.value))
                .zip(operation.value.as_mut())
            {
                *new = amend(&old, new.clone());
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
                _ if operation.restores != 0 => {}
                _ if operation.after.is_some() || !outcome.records.is_empty() => {
                    outcome
                        .records
                        .iter()
                        .for_each(|it| self.note(group, &it.name, it.version, it.dot));
                }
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
        self.flights.deadline().min(self.restores.deadline())
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context) {
        while let Some(due) = self.flights.next_due(cx.now()) {
            match due {
                Due::Again(group, _, attempt) => {
                    let held_up = !self.hurried && cx.overlay.is_held_up(group);
                    match held_up || self.is_in_line(cx, group) {
                        true => self.flights.skip(group),
                        false => self.send(cx, group, attempt),
                    }
                }
                Due::Expired(group, _) => self.give_up(cx, group),
            }
        }
        while let Some(due) = self.restores.next_due(cx.now()) {
            let Due::Again(number, (group, owner, writes), _) = due else { continue };
            // One at a time, or the game's requests would wait behind them all.
            if self.queues.get(group).is_some_and(|it| it.pending.iter().any(Pending::is_restore)) {
                self.restores.skip(number);
                self.restores.hasten(number, cx.now() + RETRY_SOON);
            } else {
                let (group, writes) = ((*group, owner.clone()), writes.clone());
                _ = self.request(cx, group, Ticket::NONE, writes);
            }
        }
    }

    /// Whether a batch's root is still answering earlier ones. Each repeat would cost it a further
    /// reply, and a thin uplink would never catch up.
    fn is_in_line(&self, cx: &Context, group: Id) -> bool {
        let root = cx.overlay.siblings(group).and_then(|it| it.ids.first().copied());
        let last = root.and_then(|root| self.progress.get(&root));
        last.zip(self.queues.get(&group)).is_some_and(|(&(sequence, time), queue)| {
            sequence < queue.request.sequence && cx.now() < time + RETRY_SOON
        })
    }

    /// Fails a group's batch, and all that have waited as long.
    fn give_up(&mut self, cx: &mut Context, group: Id) {
        let Some(queue) = self.queues.get_mut(&group) else { return };
        (queue.unproven, queue.behind) = (None, 0);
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
        // A signature needs the shared clock.
        let joined = !matches!(cx.overlay.standing(), Standing::Waiting | Standing::Joining);
        let Some(queue) = self.queues.get_mut(&group).filter(|it| joined && it.flying == 0) else {
            return;
        };
        queue.withheld.drain(..).for_each(|conflict| cx.emit(Output::Conflict(conflict)));
        if queue.pending.is_empty() {
            self.queues.remove(&group);
            return;
        }
        (queue.flying, self.sequence) = (batch_size(&queue.pending), self.sequence + 1);
        let session =
            *self.session.get_or_insert_with(|| cx.overlay.random().random::<u128>().into());
        let request = queue.board(cx, group, &mut self.serial);
        queue.request =
            wire::Request { session: Some(session.into()), sequence: self.sequence, ..request };
        if queue.request.attested && cx.overlay.siblings(group).is_none() {
            cx.overlay.locate(group, false);
        }
        self.flights.start(cx.now(), group, (), RETRY);
        self.send(cx, group, Attempt::default());
    }

    fn send(&mut self, cx: &mut Context, group: Id, attempt: Attempt) {
        if attempt.number % APPEAL_EVERY == APPEAL_EVERY - 1
            && !self.hurried
            && cx.overlay.is_online()
        {
            self.appeal(cx, group);
        }
        let Some(Queue { request, .. }) = self.queues.get(&group).map(Box::as_ref) else { return };
        let least = if self.hurried { Patience::Hurried } else { Patience::Trunk };
        let request = wire::Request {
            asker: cx.overlay.contact().encode(),
            patience: request.patience().max(least).into(),
            attempt: attempt.number,
            age_ms: attempt.age.as_millis() as u32,
            ..request.clone()
        };
        // The usual route may end at a peer that has been voted out.
        let root = cx
            .overlay
            .siblings(group)
            .filter(|_| attempt.number.is_multiple_of(APPEAL_EVERY) && attempt.number > 0);
        cx.tell_root_via((group, root.map(|it| it.ids[0])), Body::Request(request));
    }
}
