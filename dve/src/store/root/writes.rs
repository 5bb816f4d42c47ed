//! Executing one request's writes under the rules.

use std::collections::BTreeSet;

use palmier_overlay::{Id, Time};
use palmier_proto::store::{Entry, Outcome, Record, Session, outcome::Status};

use super::inbox::{Incoming, is_claim};
use crate::store::{
    context::Context,
    copy::{Batch, Copy, Stamp},
    judge::{self, Case, Change, Ruling},
    proof::digest,
};

/// What a root goes by when it executes a request.
pub(super) struct Conditions<'a> {
    pub(super) group: Id,
    pub(super) stamp: Stamp,
    /// By how much the group may grow, and the answer to a write that needs more.
    pub(super) room: (usize, Status),
    /// Whether the trunk has been out of reach for as long as the request has existed.
    pub(super) never_on_trunk: bool,
    /// The writes that most siblings have refused.
    pub(super) overruled: &'a BTreeSet<Id>,
}

/// The judging of one request.
struct Bench<'a, 'b> {
    cx: &'a mut Context<'b>,
    incoming: &'a Incoming,
    conditions: &'a Conditions<'a>,
    /// When the rules are to be asked again, and the serial that the author must pass.
    wait: Option<Time>,
    behind: Option<u64>,
}

impl Bench<'_, '_> {
    fn refusal<'a>(
        &mut self,
        batch: &Batch,
        writes: impl Iterator<Item = (Option<&'a Record>, &'a Record)>,
    ) -> Option<Status> {
        let (request, Conditions { group, stamp, overruled, .. }) =
            (&self.incoming.request, self.conditions);
        let changes =
            &Vec::from_iter(writes.map(|(old, new)| Change::new(old, new.clone(), false)));
        if !overruled.is_empty() && changes.iter().any(|it| overruled.contains(&digest(&it.new))) {
            return Some(Status::Vetoed);
        }
        let (client, name, on_trunk, find) =
            (request.client(), &request.name, stamp.trunk.is_some(), &|name: &str| {
                batch.record(name).cloned()
            });
        match judge::rule(
            self.cx,
            &Case {
                group: *group,
                client,
                name,
                changes,
                live: true,
                on_trunk,
                inherited: false,
                find,
            },
        ) {
            Ruling::Allowed => None,
            Ruling::Wait(time) => {
                self.wait = Some(time);
                Some(Status::Aborted)
            }
            Ruling::Refused(Status::Behind) => {
                // A write of this very request may have come by way of a merge.
                let own = || request.operations.iter().flat_map(|it| &it.signature);
                let last = changes.iter().filter_map(|change| {
                    let (last, old) =
                        (change.outdated_by()?, change.old.as_ref()?.signature.as_ref());
                    let is_own = own().any(|it| {
                        it.serial == last
                            && old.is_none_or(|old| old.serial != last || old.run == it.run)
                    });
                    (!is_own).then_some(last)
                });
                let last = last.max();
                self.behind = self.behind.max(last);
                Some(Status::InDoubt)
            }
            Ruling::Refused(status) => Some(status),
        }
    }
}

/// The outcomes and the entry, or when to try again.
pub(super) fn execute(
    cx: &mut Context,
    copy: &Copy,
    incoming: &Incoming,
    conditions: &mut Conditions,
) -> Result<(Vec<Outcome>, Option<Entry>), Time> {
    let (request, stamp) = (&incoming.request, conditions.stamp);
    let mut batch = Batch::new(copy, stamp, incoming.client.id());
    let mut bench = Bench { cx, incoming, conditions, wait: None, behind: None };
    let (mut refused, mut repeated) = (false, false);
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
            Some(first) if first.status() == Status::Done => {
                repeated = true;
                batch.repeat(write, first)
            }
            _ => batch.write(write, conditions.room, |batch, old, new| {
                (!request.atomic).then(|| bench.refusal(batch, [(old, new)].into_iter()))?
            }),
        },
    });
    let mut outcomes: Vec<_> = outcomes.collect();
    let is_done = |outcome: &Outcome| outcome.status() == Status::Done;
    if request.atomic && outcomes.iter().all(is_done) && !repeated && !batch.is_empty() {
        bench.refusal(&batch, batch.changes()).inspect(|&refusal| outcomes[0].set_status(refusal));
    }
    if let Some(time) = bench.wait {
        return Err(time);
    } else if let Some(version) = bench.behind {
        // Its author signs them all again, so that they stay in order.
        return Ok((
            vec![
                Outcome { status: Status::Behind.into(), version, ..Outcome::default() };
                outcomes.len()
            ],
            None,
        ));
    } else if request.atomic && !outcomes.iter().all(is_done) {
        batch = Batch::new(copy, stamp, incoming.client.id());
        outcomes
            .iter_mut()
            .filter(|it| is_done(it))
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
    Ok((outcomes, entry))
}
