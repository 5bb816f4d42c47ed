//! What clients and members have asked of a group's root. It outlasts a change of epoch.

use std::time::Duration;

use palmier_overlay::{Contact, Id, Malformed, Map, Time};
use palmier_proto::store::{
    Operation, Outcome, Reply, Request, Sync, Told, message::Body, outcome::Status,
};

use crate::{
    limits::{MAX_GROUP_BYTES, MAX_NAME},
    store::{
        Client, MAX_BATCH,
        admission::is_within_limits,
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
pub(in crate::store) struct Asked {
    pub(super) client: Contact,
    /// Begins like the client's id, so that no peer can use another's session.
    pub(super) session: Id,
    pub(super) request: Request,
    arrived: Time,
    /// Whether every attempt at it has come here.
    pub(super) exclusive: bool,
    /// For each write, why it must not be applied.
    refusals: Vec<Option<Status>>,
}

impl Asked {
    pub(in crate::store) fn new(
        client: Contact,
        request: Request,
        arrived: Time,
    ) -> Result<Self, Malformed> {
        let operations = &request.operations;
        if !(1..=MAX_BATCH).contains(&operations.len())
            || !operations.iter().all(is_within_limits)
            || request.name.len() > MAX_NAME
        {
            return Err(Malformed("a request is empty or too large"));
        }
        let [peer, session] = [client.id(), Id::required(request.session)?].map(u128::from);
        let hash = Id::hash(&[peer.to_be_bytes(), session.to_be_bytes()].concat());
        let session = Id::from(peer >> 64 << 64 | u128::from(hash) >> 64);
        let exclusive = request.attempt == 0;
        Ok(Self { client, session, request, arrived, exclusive, refusals: Vec::new() })
    }

    /// Has each write judged, with the client and the name of the group.
    pub(in crate::store) fn judge(
        &mut self,
        mut refusal: impl FnMut(Client, &str, &Operation) -> Option<Status>,
    ) {
        let Request { write, operations, name, .. } = &self.request;
        self.refusals = operations
            .iter()
            .filter(|_| *write)
            .map(|it| refusal(self.request.client(), name, it))
            .collect();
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

    pub(super) fn reply(&self, cx: &mut Context, group: Id, outcomes: Vec<Outcome>, trunk: u64) {
        let Request { session, sequence, .. } = self.request;
        let reply = Reply { session, sequence, outcomes, trunk };
        cx.send_to(&self.client, Some(group), Body::Reply(reply));
    }
}

#[derive(Default)]
pub(in crate::store) struct Inbox {
    /// The latest request of each session, the oldest first.
    pub(super) requests: Map<Id, Asked>,
    pub(super) syncs: Map<Id, (Contact, Sync)>,
    /// Members' copies.
    pub(super) restores: Vec<(Copy, Source)>,
    pub(super) told: Vec<(Id, Told)>,
}

impl Inbox {
    pub(super) fn is_empty(&self) -> bool {
        self.requests.is_empty()
            && self.syncs.is_empty()
            && self.restores.is_empty()
            && self.told.is_empty()
    }

    pub(in crate::store) fn add_request(&mut self, mut asked: Asked) {
        let number = |it: &Asked| (it.request.sequence, it.request.attempt);
        let later = match self.requests.get(&asked.session) {
            Some(known) => {
                let (sequence, attempt) = number(known);
                asked.exclusive |=
                    known.exclusive && number(&asked) == (sequence, attempt.saturating_add(1));
                number(known) < number(&asked)
            }
            None => {
                let own = self.requests.values().filter(|it| it.client.id() == asked.client.id());
                self.requests.len() < MAX_WAITING && own.count() < MAX_OWN
            }
        };
        if later {
            self.requests.insert(asked.session, asked);
        }
    }

    pub(in crate::store) fn add_sync(&mut self, member: Contact, sync: Sync) {
        if self.syncs.len() < MAX_WAITING {
            self.syncs.insert(member.id(), (member, sync));
        }
    }

    /// Returns false if there is no room for it.
    pub(in crate::store) fn add_restore(&mut self, restore: (Copy, Source)) -> bool {
        let waiting: usize = self.restores.iter().map(|(copy, _)| copy.bytes()).sum();
        let room = waiting < 2 * MAX_GROUP_BYTES && self.restores.len() < MAX_WAITING;
        self.restores.extend(room.then_some(restore));
        room
    }

    pub(in crate::store) fn add_told(&mut self, author: Id, told: Told) {
        if self.told.len() < MAX_WAITING && told.object.len() <= MAX_NAME {
            self.told.push((author, told));
        }
    }

    pub(super) fn drop_abandoned(&mut self, now: Time) {
        self.requests.retain(|_, asked| now < asked.arrived + ABANDONED);
    }
}
