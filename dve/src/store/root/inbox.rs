//! What clients and members have asked of a group's root. It outlasts a change of epoch.

use std::{collections::BTreeSet, time::Duration};

use palmier_overlay::{Contact, Id, Malformed, Map, Time};
use palmier_proto::store::{
    Ack, Operation, Outcome, Question, Reply, Request, Sync, message::Body, outcome::Status,
};

use super::admission::is_within_limits;
use crate::{
    limits::{MAX_GROUP_BYTES, MAX_NAME},
    store::{
        MAX_BATCH, Output, attest,
        context::Context,
        copy::{Copy, Source},
        requester::RETRY_LATE,
    },
};

/// The most requests, members, restores and acknowledgements that wait. Further ones are dropped,
/// and retry.
const MAX_WAITING: usize = 2048;
/// The most of those requests that one peer has. It needs one, and more only if it restarts.
const MAX_OWN: usize = 8;
/// A request that has not been repeated for this long has been given up.
pub(super) const ABANDONED: Duration = RETRY_LATE.saturating_mul(3);

/// A request that has passed its checks.
pub(super) struct Incoming {
    pub(super) client: Contact,
    /// Begins like the client's id, so that no peer can use another's session.
    pub(super) session: Id,
    pub(super) request: Request,
    arrived: Time,
    /// Whether every attempt at it has come here.
    pub(super) exclusive: bool,
    /// For each write, why it must not be applied.
    pub(super) refusals: Vec<Option<Status>>,
}

impl Incoming {
    pub(super) fn new(client: Contact, request: Request, arrived: Time) -> Result<Self, Malformed> {
        let operations = &request.operations;
        if !(1..=MAX_BATCH).contains(&operations.len())
            || !operations.iter().all(is_within_limits)
            || request.name.len() > MAX_NAME
            || operations.len() > 1 && operations.iter().any(|it| it.after.is_some())
            || request.write && operations.iter().any(|it| it.after.is_some())
        {
            return Err(Malformed("a request is empty or too large"));
        }
        let names = || BTreeSet::from_iter(operations.iter().map(|it| &it.object));
        if request.atomic && request.write && names().len() < operations.len() {
            return Err(Malformed("a transaction writes an object twice"));
        }
        let [peer, session] = [client.id(), Id::required(request.session)?].map(u128::from);
        let hash = Id::hash(&[peer.to_be_bytes(), session.to_be_bytes()].concat());
        let session = Id::from(peer >> 64 << 64 | u128::from(hash) >> 64);
        let exclusive = request.attempt == 0;
        Ok(Self { client, session, request, arrived, exclusive, refusals: Vec::new() })
    }

    /// When it was first sent, or a little later.
    pub(super) fn since(&self) -> Time {
        self.arrived - Duration::from_millis(self.request.age_ms.into())
    }

    /// The writes, each with the reason to refuse it, if there is one.
    pub(super) fn writes(&self) -> impl Iterator<Item = (&Operation, Option<Status>)> {
        self.request.operations.iter().zip(self.refusals.iter().copied())
    }

    /// The same outcome for every operation that is not refused.
    pub(super) fn all(&self, status: Status) -> Vec<Outcome> {
        let status = |index: usize| self.refusals.get(index).copied().flatten().unwrap_or(status);
        let outcome = |index| Outcome { status: status(index).into(), ..Outcome::default() };
        (0..self.request.operations.len()).map(outcome).collect()
    }

    /// A root needs no witnesses for its own requests.
    pub(super) fn is_attested(&self, me: Id) -> bool {
        self.request.attested && self.client.id() != me
    }

    pub(super) fn question(&self) -> Question {
        attest::question(self.client.id(), &self.request)
    }

    /// Sends outcomes that are only this peer's word.
    pub(super) fn tell(&self, cx: &mut Context, group: Id, outcomes: Vec<Outcome>) {
        self.reply(cx, group, Reply { outcomes, ..Reply::default() });
    }

    pub(super) fn reply(&self, cx: &mut Context, group: Id, reply: Reply) {
        let Request { session, sequence, .. } = self.request;
        cx.send_to(&self.client, Some(group), Body::Reply(Reply { session, sequence, ..reply }));
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    /// The latest request of each session, the oldest first.
    pub(super) requests: Map<Id, Incoming>,
    pub(super) syncs: Map<Id, (Contact, Sync)>,
    /// Members' copies.
    pub(super) restores: Vec<(Copy, Source)>,
    pub(super) acks: Vec<(Id, Ack)>,
}

impl Inbox {
    pub(super) fn is_empty(&self) -> bool {
        self.requests.is_empty()
            && self.syncs.is_empty()
            && self.restores.is_empty()
            && self.acks.is_empty()
    }

    pub(super) fn add_request(&mut self, mut incoming: Incoming) {
        let number = |it: &Incoming| (it.request.sequence, it.request.attempt);
        let later = match self.requests.get(&incoming.session) {
            Some(known) => {
                let (sequence, attempt) = number(known);
                incoming.exclusive |=
                    known.exclusive && number(&incoming) == (sequence, attempt.saturating_add(1));
                number(known) < number(&incoming)
            }
            None => {
                let own =
                    self.requests.values().filter(|it| it.client.id() == incoming.client.id());
                self.requests.len() < MAX_WAITING && own.count() < MAX_OWN
            }
        };
        if later {
            self.requests.insert(incoming.session, incoming);
        }
    }

    pub(super) fn add_sync(&mut self, member: Contact, sync: Sync) {
        if self.syncs.len() < MAX_WAITING {
            self.syncs.insert(member.id(), (member, sync));
        }
    }

    pub(super) fn add_restore(&mut self, cx: &mut Context, restore: (Copy, Source)) {
        let waiting: usize = self.restores.iter().map(|(copy, _)| copy.bytes()).sum();
        if waiting < 2 * MAX_GROUP_BYTES && self.restores.len() < MAX_WAITING {
            self.restores.push(restore);
        } else {
            cx.emit(Output::Refused);
        }
    }

    pub(super) fn add_ack(&mut self, author: Id, ack: Ack) {
        if self.acks.len() < MAX_WAITING && ack.object.len() <= MAX_NAME {
            self.acks.push((author, ack));
        }
    }

    pub(super) fn drop_abandoned(&mut self, now: Time) {
        self.requests.retain(|_, incoming| now < incoming.arrived + ABANDONED);
    }
}

/// Whether a write must be final.
pub(in crate::store) fn is_claim(write: &Operation) -> bool {
    write.expect.is_some() && !write.provisional
}
