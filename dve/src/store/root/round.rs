//! One round: the entries that a root sends out together, and the replies that wait for them.
//!
//! **This is where a write becomes final:** its round is on the trunk, and [`Round::is_confirmed`].
//! On a branch the same test makes it provisional.

use palmier_overlay::{Id, Time};
use palmier_proto::store::{Entry, Outcome, Position, Session, outcome::Status};

use super::{
    holders::Holders,
    inbox::{Incoming, is_claim},
    transfers::{Awaited, Placement},
};
use crate::store::{
    context::Context,
    copy::{Batch, Copy, Stamp},
};

/// A write is confirmed on at least this many peers, where there are so many.
const LEAST_COPIES: usize = 3;

#[derive(Default)]
pub(super) struct Round {
    /// The line of its trunk, if it is on one.
    pub(super) trunk: Option<u64>,
    /// Where it leaves the copy.
    pub(super) position: Position,
    /// Each with the trunk on which it is final, or 0.
    pub(super) replies: Vec<(Incoming, Vec<Outcome>, u64)>,
    pub(super) awaited: Awaited,
    /// The holders that could not save it, and when it is given up unless the others will do.
    pub(super) denied: Vec<Id>,
    pub(super) expires: Option<Time>,
}

/// What a root goes by when it executes a request.
pub(super) struct Conditions {
    pub(super) stamp: Stamp,
    /// By how much the group may grow, and the answer to a write that needs more.
    pub(super) room: (usize, Status),
    /// Whether the trunk has been out of reach for as long as the request has existed.
    pub(super) never_on_trunk: bool,
}

impl Round {
    /// Whether enough holders have answered: every replica that the trunk names, `LEAST_COPIES`
    /// peers in all, each host that keeps all, and one disk if a keeper is in reach. A round that
    /// changes nothing needs only the replicas, who show that no later epoch has begun.
    pub(super) fn is_confirmed(
        &self,
        cx: &Context,
        holders: &Holders,
        placement: Placement,
    ) -> bool {
        let Awaited { changes, serials } = &self.awaited;
        let has = |id: &Id| {
            let serial = serials.get(id).filter(|_| !self.denied.contains(id));
            serial.zip(holders.all.get(id)).is_some_and(|(&serial, it)| it.has_answered(serial))
        };
        let is_full = |id: &Id| holders.all.get(id).is_some_and(|holder| holder.full);
        let replicas =
            holders.replicas.iter().filter(|&id| holders.is_prompt(cx, *id) && !is_full(id));
        let copies = || serials.keys().filter(|id| has(id));
        let is_durable = |id: &Id| holders.all.get(id).is_some_and(|holder| holder.voter.durable);
        let mut keepers = placement.keepers.into_iter().filter(|&id| holders.is_in_reach(cx, id));
        let keeps = |id: Id| {
            // One that has no room for the group is not asked.
            let excused = is_full(&id) && !serials.contains_key(&id);
            let suffices = holders.keepers.get(&id) != Some(&true) && copies().any(is_durable);
            excused || suffices || has(&id)
        };
        placement.required.iter().all(has)
            && (!changes
                || copies().count() >= replicas.count().clamp(1, LEAST_COPIES)
                    && keepers.all(keeps))
    }

    /// Returns the entry that a request makes, if it makes any.
    pub(super) fn execute(
        &mut self,
        copy: &Copy,
        incoming: Incoming,
        conditions: &mut Conditions,
    ) -> Option<Entry> {
        let (request, stamp, mut entry) = (&incoming.request, conditions.stamp, None);
        let trunk = stamp.trunk.unwrap_or(0);
        let (outcomes, trunk) = match copy.session(incoming.session) {
            _ if !request.write => (read(copy, &incoming, stamp), trunk),
            Some(last) if last.sequence > request.sequence => return None,
            Some(last) if last.sequence == request.sequence && [0, trunk].contains(&last.trunk) => {
                (last.outcomes.clone(), last.trunk)
            }
            // The clock only moves with entries, and sessions expire by it.
            _ if !copy.admits_session(stamp, incoming.session) => return Some(copy.tick(stamp)),
            _ => {
                let outcomes;
                (outcomes, entry) = write(copy, &incoming, conditions);
                (outcomes, trunk)
            }
        };
        self.replies.push((incoming, outcomes, trunk));
        entry
    }
}

pub(super) fn read(copy: &Copy, incoming: &Incoming, stamp: Stamp) -> Vec<Outcome> {
    let batch = Batch::new(copy, stamp, incoming.client.id());
    let outcomes = incoming.request.operations.iter().map(|read| match &read.after {
        Some(after) => copy.page(&read.object, after),
        None => Outcome {
            value: copy.record(&read.object).and_then(|record| record.value.clone()),
            ..batch.outcome(&read.object, Status::Done)
        },
    });
    outcomes.collect()
}

fn write(
    copy: &Copy,
    incoming: &Incoming,
    conditions: &mut Conditions,
) -> (Vec<Outcome>, Option<Entry>) {
    let (request, stamp) = (&incoming.request, conditions.stamp);
    let mut batch = Batch::new(copy, stamp, incoming.client.id());
    let mut refused = false;
    // What another trunk has made of it.
    let first = copy.session(incoming.session).filter(|last| last.sequence == request.sequence);
    let outcomes = incoming.writes().enumerate().map(|(index, (write, refusal))| match refusal {
        Some(refusal) => batch.outcome(&write.object, refusal),
        None if stamp.trunk.is_none() && is_claim(write) => {
            refused = true;
            let sure = incoming.exclusive && conditions.never_on_trunk && first.is_none();
            batch.outcome(&write.object, if sure { Status::NotFinal } else { Status::InDoubt })
        }
        None => match first.and_then(|first| first.outcomes.get(index)) {
            Some(first) if first.status() == Status::Done => batch.repeat(write, first),
            _ => batch.write(write, conditions.room),
        },
    });
    let mut outcomes: Vec<_> = outcomes.collect();
    if request.atomic && outcomes.iter().any(|it| it.status() != Status::Done) {
        batch = Batch::new(copy, stamp, incoming.client.id());
        outcomes
            .iter_mut()
            .filter(|it| it.status() == Status::Done)
            .for_each(|it| *it = Outcome { status: Status::Aborted.into(), ..Outcome::default() });
    } else if request.atomic {
        batch.bind();
    }
    conditions.room.0 = conditions.room.0.saturating_sub(batch.growth);
    // A request that fails founds no group, unless a retry could reach the trunk and succeed.
    let entry = (copy.exists() || refused || !batch.is_empty()).then(|| {
        let (id, sequence) = (Some(incoming.session.into()), request.sequence);
        batch.finish(
            (request.client(), &request.name),
            Some(Session { id, sequence, outcomes: outcomes.clone(), ..<_>::default() }),
        )
    });
    (outcomes, entry)
}
