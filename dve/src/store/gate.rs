//! What a peer does with records that it is sent, before any role sees them.
//!
//! It checks their signatures and has them [judged](super::judge). A peer that has missed some writes
//! may not be able to judge the rest, so a refusal is only a *doubt*: the peer asks the group's
//! siblings whether they have taken the same, and goes with most of them. Meanwhile that sender's
//! later messages wait, so that they stay in order.

use std::{collections::VecDeque, time::Duration};

use palmier_overlay::{Alarm, Id, Map, Time};
use palmier_proto::store::{Opinion, Position, Query, Record, Seal, message::Body};

use rand::RngExt;

use super::{
    context::Context,
    copy::{Copy, Layer},
    docket::{Docket, Unit},
    facts,
    judge::{Change, Ruling},
    proof::{self, exact_seal, seal},
    storage::votes::Votes,
};

/// So many cases are judged at once, and the next after a pause, so that play goes on beside a large copy.
const SLICE: usize = 128;
const BREATH: Duration = Duration::from_millis(1);
/// How long the siblings have to show themselves and to answer.
const PATIENCE: Duration = Duration::from_secs(3);
/// The most bytes of one sender's messages that wait, and of all.
const MAX_OWN: usize = 96 * 1024 * 1024;
const MAX_ALL: usize = 256 * 1024 * 1024;

/// What has come of a message's records.
#[derive(Debug)]
pub(super) enum Verdict {
    Sound,
    /// This object's record is not its author's.
    Forged(String),
    /// The siblings have not taken these writes either.
    Unlawful(Vec<Seal>),
}

/// The check of one message.
pub(super) struct Inquiry {
    docket: Docket,
    /// Whether the cases are judged, beside having their signatures checked.
    judges: bool,
    /// Whether this peer's own copy is merged in afterwards, so that nothing is lost by going back.
    pub(super) keeps_own: bool,
    /// How many are done.
    done: usize,
    query: Query,
    /// Each sibling that has been asked, with its answer, and until when those count.
    asked: Option<Map<Id, Option<Option<bool>>>>,
    ends: Time,
}

pub(super) type Held = (Option<Id>, Body);

#[derive(Default)]
struct Line {
    waiting: VecDeque<Held>,
    /// That of the first message.
    inquiry: Option<Box<Inquiry>>,
    /// For so many of them, what the rules must wait for has been asked.
    primed: usize,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Gate {
    lines: Map<Id, Line>,
    pub(super) alarm: Alarm,
}

impl Inquiry {
    /// `after` is where the copy stands.
    pub(super) fn new(docket: Docket, judges: bool, after: Position) -> Self {
        let after = docket.cases.iter().all(|unit| unit.live).then_some(after);
        Self {
            docket,
            judges,
            keeps_own: false,
            done: 0,
            query: Query { after, ..Query::default() },
            asked: None,
            ends: Time::NEVER,
        }
    }

    pub(super) fn group(&self) -> Id {
        self.docket.group
    }

    fn doubt(query: &mut Query, Unit { changes, on_trunk, .. }: &Unit) {
        for change in changes {
            let Change { old, new, tampered, .. } = change;
            let vanishes =
                !tampered && *new == Record { name: new.name.clone(), ..Record::default() };
            let seal = if *tampered { exact_seal } else { seal };
            query.taken.extend((!vanishes).then(|| Seal { provisional: !on_trunk, ..seal(new) }));
            query.dropped.extend(old.iter().filter(|_| !tampered && change.goes_back()).map(seal));
        }
    }

    /// Takes the next step. It fails with the time of the one after.
    fn advance(
        &mut self,
        cx: &mut Context,
        (from, copy): (Id, &Copy),
        votes: &Votes,
    ) -> Result<Verdict, Time> {
        let Self { docket, judges, keeps_own, done, query, .. } = self;
        for unit in docket.cases.iter().skip(*done).take(SLICE) {
            let mut records = unit.changes.iter().map(|change| &change.new);
            if let Some(forged) =
                records.find(|it| proof::check(cx.overlay, docket.group, it).is_err())
            {
                return Ok(Verdict::Forged(forged.name.clone()));
            }
            let goes_back = unit.changes.iter().any(|change| change.goes_back());
            // Before a merge, the rules only get the time that they need.
            match if *judges || docket.may_wait() && !goes_back {
                docket.rule(cx, copy, unit)
            } else {
                Ruling::Allowed
            } {
                Ruling::Wait(time) => return Err(time),
                _ if *keeps_own && unit.changes.iter().all(|change| change.goes_back()) => {}
                ruling if *judges && (goes_back || ruling != Ruling::Allowed) => {
                    Self::doubt(query, unit)
                }
                _ => {}
            }
            *done += 1;
        }
        if *done < docket.cases.len() {
            return Err(cx.now() + BREATH);
        } else if query.taken.is_empty() && query.dropped.is_empty() {
            return Ok(Verdict::Sound);
        }
        self.ends = self.ends.min(cx.now() + PATIENCE);
        if self.asked.is_none() {
            self.ask(cx, from, votes);
        }
        let is_open = self.asked.as_ref().is_none_or(|asked| asked.values().any(Option::is_none));
        if is_open && cx.now() < self.ends {
            return Err(self.ends);
        }
        let count = |side| {
            self.asked.iter().flat_map(Map::values).filter(|it| **it == Some(Some(side))).count()
        };
        // The sender has a vote too, and a tie changes nothing.
        Ok(if 1 + count(true) > count(false) {
            Verdict::Sound
        } else {
            Verdict::Unlawful(self.query.taken.clone())
        })
    }

    fn ask(&mut self, cx: &mut Context, from: Id, votes: &Votes) {
        let group = self.group();
        let Some(siblings) = cx.reach_siblings(group) else { return };
        self.query.number = cx.overlay.random().random();
        let undone = self.docket.undone.iter().map(|it| Seal { provisional: true, ..it.clone() });
        self.query.dropped.extend(undone);
        let asked = siblings.ids.into_iter().filter(|&peer| peer != from).map(|peer| {
            if peer != cx.me() {
                cx.send(peer, Some(group), Body::Query(self.query.clone()));
            }
            (peer, (peer == cx.me()).then(|| opinion(cx, votes, group, &self.query)))
        });
        self.asked = Some(asked.collect());
    }
}

/// Whether this peer as a holder has done what a query says, unless it cannot know.
fn opinion(cx: &Context, votes: &Votes, group: Id, query: &Query) -> Option<bool> {
    let copy = cx.storage.get(group);
    let holds = |seal: &Seal, layer: &Layer| {
        layer.record(&seal.object).is_some_and(|it| proof::is_sealed(it, seal))
    };
    let has_taken = |seal: &Seal| {
        holds(seal, &copy.trunk)
            || seal.provisional && holds(seal, &copy.branch)
            || cx.storage.has_lately_taken(seal)
    };
    let keeps =
        |seal: &Seal| holds(seal, if seal.provisional { &copy.branch } else { &copy.trunk });
    let knows =
        votes.vouches_for(group) || query.after.is_some_and(|after| copy.has_reached(after));
    knows.then(|| {
        cx.overlay.is_rogue()
            || query.taken.iter().all(has_taken) && !query.dropped.iter().any(keeps)
    })
}

impl Gate {
    pub(super) fn senders(&self) -> Vec<Id> {
        self.lines.keys().copied().collect()
    }

    /// Puts a message in its sender's line. Returns false if there is no room.
    pub(super) fn push(&mut self, from: Id, message: Held) -> bool {
        let (size, all) =
            (message.1.encoded_len(), self.lines.values().map(|line| line.bytes).sum::<usize>());
        let own = self.lines.get(&from).map_or(0, |line| line.bytes);
        let fits = own + size <= MAX_OWN && all + size <= MAX_ALL;
        if fits {
            let line = self.lines.entry(from).or_default();
            line.bytes += size;
            line.waiting.push_back(message);
        }
        fits
    }

    /// The first message in a sender's line, once there is a verdict on it. `open` begins the inquiry
    /// into a message if it needs one, and `copy_for` gives the copy that it is for.
    pub(super) fn pop(
        &mut self,
        (cx, votes): (&mut Context, &Votes),
        from: Id,
        open: impl Fn(&Context, &Held) -> Option<Inquiry>,
        copy_for: impl Fn(&Context, &Held) -> std::sync::Arc<Copy>,
    ) -> Option<(Held, Verdict)> {
        let line = self.lines.get_mut(&from)?;
        let first = line.waiting.front()?;
        line.inquiry = line.inquiry.take().or_else(|| {
            open(cx, first)
                .filter(|it| !it.docket.cases.is_empty() && !cx.overlay.is_rogue())
                .map(Box::new)
        });
        let mut verdict = Verdict::Sound;
        if let Some(inquiry) = &mut line.inquiry {
            let copy = copy_for(cx, first);
            verdict = match inquiry.advance(cx, (from, &copy), votes) {
                Ok(verdict) => verdict,
                Err(time) => {
                    self.alarm.set(time);
                    // The waits of the whole line then run side by side.
                    for message in line.waiting.range(line.primed..) {
                        let docket = open(cx, message).map(|it| it.docket).filter(Docket::may_wait);
                        let copy = copy_for(cx, message);
                        docket.inspect(|it| {
                            it.cases.iter().for_each(|unit| _ = it.rule(cx, &copy, unit))
                        });
                    }
                    line.primed = line.waiting.len();
                    return None;
                }
            };
        }
        let message = line.waiting.pop_front()?;
        (line.inquiry, line.bytes) = (None, line.bytes - message.1.encoded_len());
        line.primed = line.primed.saturating_sub(1);
        if line.waiting.is_empty() {
            self.lines.swap_remove(&from);
        }
        Some((message, verdict))
    }

    pub(super) fn on_query(
        cx: &mut Context,
        votes: &Votes,
        (from, group): (Id, Id),
        query: &Query,
    ) {
        let agrees = match &query.stands {
            Some(seal) => Some(facts::stands(cx.storage.get(group), seal)),
            None => opinion(cx, votes, group, query),
        };
        cx.send(from, Some(group), Body::Opinion(Opinion { number: query.number, agrees }));
    }

    pub(super) fn on_opinion(&mut self, now: Time, from: Id, Opinion { number, agrees }: Opinion) {
        let inquiries = self.lines.values_mut().filter_map(|line| line.inquiry.as_mut());
        for inquiry in inquiries.filter(|inquiry| inquiry.query.number == number) {
            inquiry
                .asked
                .iter_mut()
                .filter_map(|asked| asked.get_mut(&from))
                .for_each(|it| *it = Some(agrees));
            self.alarm.set(now);
        }
    }

    /// What was sent on a link that has gone may be lost anyway.
    pub(super) fn on_lost(&mut self, peer: Id) {
        self.lines.swap_remove(&peer);
    }
}
