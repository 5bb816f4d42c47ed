//! What clients and members have asked of a root. It outlasts a change of epoch.

use std::time::Duration;

use palmier_overlay::{Contact, Id, Malformed, Map, Time};
use palmier_proto::objects::{
    self as wire, Outcome, Reply, Request, Restore, Sync, message::Body, outcome::Status,
};
use prost::Message;

use crate::{
    limits::{MAX_GROUP_BYTES, MAX_NAME},
    objects::{MAX_BATCH, admission::is_within_limits, client::RETRY_LATE, context::Context},
};

/// The most requests, members and restores that wait. Further ones are dropped, and retry.
const MAX_WAITING: usize = 2048;
/// The most of those requests that one peer has. It needs one, and more only if it restarts.
const MAX_OWN: usize = 8;
/// A request that has not been repeated for this long has been given up.
const ABANDONED: Duration = RETRY_LATE.saturating_mul(3);

/// A request that has passed its checks.
pub(in crate::objects) struct Asked {
    pub(super) client: Contact,
    /// Begins like the client's id, so that no peer can use another's session.
    pub(super) session: Id,
    pub(super) request: Request,
    pub(super) arrived: Time,
    /// For each write, why it must not be applied.
    refusals: Vec<Option<Status>>,
}

impl Asked {
    pub(in crate::objects) fn new(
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
        Ok(Self { client, session, request, arrived, refusals: Vec::new() })
    }

    /// Has each write judged, with the name of the group.
    pub(in crate::objects) fn judge(
        &mut self,
        mut refusal: impl FnMut(&str, &wire::Operation) -> Option<Status>,
    ) {
        let Request { write, operations, name, .. } = &self.request;
        self.refusals = operations.iter().filter(|_| *write).map(|it| refusal(name, it)).collect();
    }

    /// The writes, each with the reason to refuse it, if there is one.
    pub(super) fn writes(&self) -> impl Iterator<Item = (&wire::Operation, Option<Status>)> {
        self.request.operations.iter().zip(self.refusals.iter().copied())
    }

    pub(super) fn reply(&self, cx: &mut Context, outcomes: Vec<Outcome>) {
        let Request { session, sequence, .. } = self.request;
        cx.send_to(&self.client, Body::Reply(Reply { session, sequence, outcomes }));
    }

    /// Gives every operation that is not refused the same answer.
    pub(super) fn reply_all(&self, cx: &mut Context, status: Status) {
        let status = |index: usize| self.refusals.get(index).copied().flatten().unwrap_or(status);
        let outcome = |index| Outcome { status: status(index).into(), ..Outcome::default() };
        self.reply(cx, (0..self.request.operations.len()).map(outcome).collect());
    }
}

/// A copy that is yet to be merged: a member's, or else another branch.
pub(super) struct Salvage {
    pub(super) member: Option<Id>,
    pub(super) copy: wire::State,
}

#[derive(Default)]
pub(super) struct Inbox {
    /// The latest request of each session, the oldest first.
    pub(super) requests: Map<Id, Asked>,
    pub(super) syncs: Map<Id, (Contact, Sync)>,
    pub(super) salvage: Vec<Salvage>,
    /// The group's name, as a member has given it. Without one, no game can be told of a conflict.
    pub(super) name: String,
    /// Whether some member has said that it holds objects.
    pub(super) held: bool,
}

impl Inbox {
    pub(super) fn add_request(&mut self, asked: Asked) {
        self.held |= asked.request.holding;
        let later = match self.requests.get(&asked.session) {
            Some(known) => known.request.sequence <= asked.request.sequence,
            None => {
                let own = self.requests.values().filter(|it| it.client.id() == asked.client.id());
                self.requests.len() < MAX_WAITING && own.count() < MAX_OWN
            }
        };
        if later {
            self.requests.insert(asked.session, asked);
        }
    }

    pub(super) fn add_sync(&mut self, member: Contact, sync: Sync) {
        self.held |= sync.holding;
        if self.syncs.len() < MAX_WAITING {
            self.syncs.insert(member.id(), (member, sync));
        }
    }

    /// Takes records that were let in, which shows that the name is the group's.
    pub(super) fn add_restore(&mut self, member: Id, Restore { name, records }: Restore) {
        self.held = true;
        if !name.is_empty() {
            self.name = name;
        }
        let waiting: usize = self.salvage.iter().map(|salvage| salvage.copy.encoded_len()).sum();
        if waiting < 2 * MAX_GROUP_BYTES && self.salvage.len() < MAX_WAITING {
            let copy = wire::State { records, ..wire::State::default() };
            self.salvage.push(Salvage { member: Some(member), copy });
        }
    }

    pub(super) fn drop_abandoned(&mut self, now: Time) {
        self.requests.retain(|_, asked| now < asked.arrived + ABANDONED);
    }
}
