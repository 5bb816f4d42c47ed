//! What clients and members have asked of a root. It outlasts a change of epoch.

use std::time::Duration;

use palmier_overlay::{Contact, Id, Malformed, Map, Time};
use palmier_proto::objects::{
    self as wire, Outcome, Reply, Request, Snapshot, Sync, envelope::Body, outcome::Status,
};
use prost::Message;

use crate::{
    MAX_DATA, MAX_NAME,
    objects::{MAX_BATCH, MAX_GROUP_BYTES, client::RETRY_LATE, context::Context},
};

/// The most requests, and the most members, that wait. Further ones are dropped, and retry.
const MAX_WAITING: usize = 2048;
/// A request that has not been repeated for this long has been given up.
const ABANDONED: Duration = RETRY_LATE.saturating_mul(3);

/// A request that has passed its checks.
pub(in crate::objects) struct Asked {
    pub(super) client: Contact,
    pub(super) session: Id,
    pub(super) request: Request,
    pub(super) arrived: Time,
}

impl Asked {
    pub(in crate::objects) fn new(request: Request, arrived: Time) -> Result<Self, Malformed> {
        let fits = |operation: &wire::Operation| {
            operation.object.len() <= MAX_NAME
                && operation.value.as_ref().is_none_or(|value| value.len() <= MAX_DATA)
        };
        let operations = &request.operations;
        if !(1..=MAX_BATCH).contains(&operations.len())
            || !operations.iter().all(fits)
            || request.name.len() > MAX_NAME
        {
            return Err(Malformed("a request is empty or too large"));
        }
        let (client, session) = (Contact::decode(&request.client)?, Id::required(request.session)?);
        Ok(Self { client, session, request, arrived })
    }

    pub(super) fn reply(&self, cx: &mut Context, outcomes: Vec<Outcome>) {
        let Request { session, sequence, .. } = self.request;
        cx.send_to(&self.client, Body::Reply(Reply { session, sequence, outcomes }));
    }

    /// Gives every operation the same answer.
    pub(super) fn reply_all(&self, cx: &mut Context, status: Status) {
        let outcome = Outcome { status: status.into(), ..Outcome::default() };
        self.reply(cx, vec![outcome; self.request.operations.len()]);
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    /// The latest request of each session, the oldest first.
    pub(super) requests: Map<Id, Asked>,
    pub(super) syncs: Map<Id, (Contact, Sync)>,
    /// Members' copies and other branches that are yet to be merged.
    pub(super) salvage: Vec<wire::State>,
    /// Whether some member has said that it holds objects.
    pub(super) held: bool,
}

impl Inbox {
    pub(super) fn add_request(&mut self, asked: Asked) {
        self.held |= asked.request.holding;
        let later = match self.requests.get(&asked.session) {
            Some(known) => known.request.sequence <= asked.request.sequence,
            None => self.requests.len() < MAX_WAITING,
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

    pub(super) fn add_restore(&mut self, restore: Snapshot) {
        self.held = true;
        if self.salvage.iter().map(Message::encoded_len).sum::<usize>() < 2 * MAX_GROUP_BYTES {
            self.salvage.push(wire::State { records: restore.records, ..wire::State::default() });
        }
    }

    pub(super) fn drop_abandoned(&mut self, now: Time) {
        self.requests.retain(|_, asked| now < asked.arrived + ABANDONED);
    }

    /// Passes everything on to the key's new owner.
    pub(super) fn forward(self, cx: &mut Context) {
        for asked in self.requests.into_values() {
            cx.tell_root(Body::Request(asked.request));
        }
        for (_, sync) in self.syncs.into_values() {
            cx.tell_root(Body::Sync(sync));
        }
    }
}
