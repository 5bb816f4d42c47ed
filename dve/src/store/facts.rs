//! Whether an object of another group has a value. Each holder asks that group's siblings for itself.
//! That takes no round, so two groups with one root cannot wait for each other.

use std::time::Duration;

use palmier_overlay::{Id, Map, Time};
use palmier_proto::store::{Opinion, Query, Seal, message::Body, outcome::Status};
use rand::RngExt;

use super::{context::Context, copy::Copy, judge::Ruling, proof};

/// How long the siblings have to answer, how often that is looked at, and how long a result counts.
const PATIENCE: Duration = Duration::from_secs(2);
const GLANCE: Duration = Duration::from_millis(20);
const VALIDITY: Duration = Duration::from_millis(250);
const MAX_POLLS: usize = 4096;

/// An object lives, and `mark` is the hash of its value, or the trade that it was written for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Fact {
    pub(crate) group: Id,
    pub(crate) object: String,
    pub(crate) mark: Id,
}

#[derive(Default)]
struct Poll {
    number: u64,
    ends: Time,
    /// The siblings that have been asked, each with its answer.
    answers: Map<Id, Option<bool>>,
    majority: usize,
    result: Option<bool>,
}

#[derive(Default)]
pub(super) struct Polls(Map<Fact, Poll>);

impl Polls {
    pub(super) fn on_opinion(&mut self, from: Id, Opinion { number, agrees }: Opinion) {
        let polls = self.0.values_mut().filter(|poll| poll.number == number);
        polls.filter_map(|poll| poll.answers.get_mut(&from)).for_each(|it| *it = agrees);
    }
}

pub(super) fn stands(copy: &Copy, Seal { object, digest, .. }: &Seal) -> bool {
    copy.trunk.record(object).is_some_and(|record| {
        let trade = proof::trade_of(&record.signature).map(Into::into);
        record.value.as_ref().is_some_and(|it| {
            digest.is_some() && [Some(Id::hash(it).into()), trade].contains(digest)
        })
    })
}

/// Allows a change once most siblings have confirmed a fact.
pub(super) fn rule(cx: &mut Context, fact: Fact) -> Ruling {
    let now = cx.now();
    cx.polls.0.retain(|_, poll| now < poll.ends + VALIDITY);
    if cx.polls.0.len() >= MAX_POLLS {
        return Ruling::Refused(Status::Locked);
    }
    let new =
        Poll { number: cx.overlay.random().random(), ends: now + PATIENCE, ..Poll::default() };
    let mut poll = cx.polls.0.swap_remove(&fact).unwrap_or(new);
    if poll.answers.is_empty()
        && let Some(siblings) = cx.reach_siblings(fact.group)
    {
        let seal = Seal {
            object: fact.object.clone(),
            digest: Some(fact.mark.into()),
            provisional: false,
        };
        let query = Query { number: poll.number, stands: Some(seal), ..Query::default() };
        siblings
            .ids
            .iter()
            .for_each(|&peer| cx.send(peer, Some(fact.group), Body::Query(query.clone())));
        (poll.answers, poll.majority) =
            (siblings.ids.iter().map(|&peer| (peer, None)).collect(), siblings.majority);
    }
    let count = |answer| poll.answers.values().filter(|it| **it == answer).count();
    let (is_asked, yes, open) = (!poll.answers.is_empty(), count(Some(true)), count(None));
    if poll.result.is_none()
        && (is_asked && !(yes + 1..=yes + open).contains(&poll.majority) || poll.ends <= now)
    {
        (poll.result, poll.ends) = (Some(is_asked && yes >= poll.majority), now);
    }
    let result = poll.result;
    cx.polls.0.insert(fact, poll);
    result.map_or(Ruling::Wait(now + GLANCE), |stands| {
        if stands { Ruling::Allowed } else { Ruling::Refused(Status::Locked) }
    })
}
