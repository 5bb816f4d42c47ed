//! Finding out whether routes lose messages, which makes this peer *wary*.
//!
//! Some time after a message has left, the peer may ask its key's owner by another route whether it
//! has come. No hop can tell which messages will be asked about.

use std::time::Duration;

use palmier_proto::overlay::{self as wire, Checked, Content, content::Body};
use rand::RngExt;

use super::{context::Context, envelope::upkeep};
use crate::{Id, Time, TokenBucket};

/// The time from one check to the next, and how many of them a quiet peer saves up.
const SPACING: Duration = Duration::from_secs(15);
const BURST: Duration = Duration::from_secs(4 * 15);
/// How long a message has to arrive, and then the answer about it.
const DELAY: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(4);
/// Churn fails a check now and then. This many of the last twelve make a peer wary, for so long.
const FAILURES: u32 = 4;
const WARY: Duration = Duration::from_secs(90);
/// The empty messages that are checked after a failure, to be sure sooner.
const PROBES: usize = 11;

struct Check {
    key: Id,
    question: wire::Check,
    first_hop: Id,
    asked: bool,
    due: Time,
}

#[derive(Default)]
pub(super) struct Checks {
    open: Vec<Check>,
    budget: TokenBucket,
    /// A bit for each result, the latest lowest, that is set for a failure.
    results: u16,
    /// How many probes are to be sent.
    probes: usize,
    /// Until when its own results make it wary.
    until: Time,
}

impl Checks {
    pub(super) fn is_wary(&self, now: Time) -> bool {
        now < self.until
    }

    /// One of this peer's own messages is leaving on a route of several hops.
    pub(super) fn note(&mut self, cx: &mut Context, (key, first_hop): (Id, Id), content: &Content) {
        let is_due = match content.body {
            None => true,
            // A peer on the way may rightly keep the upkeep of a tree.
            Some(Body::Payload(_)) if content.upkeep => false,
            Some(Body::Payload(_) | Body::Seek(_)) => {
                !content.personal
                    && cx.config.route_checks
                    && self.budget.admit(cx.now(), SPACING, BURST)
            }
            _ => false,
        };
        if is_due {
            let question = wire::Check { serial: content.serial, number: cx.random.random() };
            let due = cx.now() + DELAY;
            self.open.push(Check { key, question, first_hop, asked: false, due });
            cx.alarm.set(due);
        }
    }

    pub(super) fn on_checked(&mut self, cx: &mut Context, Checked { number, came }: Checked) {
        if self.open.extract_if(.., |it| it.asked && it.question.number == number).count() > 0 {
            self.record(cx, came);
        }
    }

    /// Takes the result of a check, or of a search along several routes.
    pub(super) fn record(&mut self, cx: &mut Context, sound: bool) {
        self.results = self.results << 1 & 0xfff | u16::from(!sound);
        if !sound && self.results.count_ones() >= FAILURES {
            if !self.is_wary(cx.now()) {
                tracing::debug!(me = %cx.id(), at = ?cx.now(), "has become wary");
            }
            self.until = cx.now() + WARY;
        } else if !sound && self.open.is_empty() && !self.is_wary(cx.now()) {
            self.probes = PROBES;
        }
        cx.alarm.set(cx.now());
    }

    /// The messages that are due, each with the first hop that it is to avoid.
    pub(super) fn tend(&mut self, cx: &mut Context, online: bool) -> Vec<(Content, Option<Id>)> {
        let now = cx.now();
        self.open.retain(|_| online && cx.has_joined());
        for _ in 0..self.open.extract_if(.., |it| it.asked && it.due <= now).count() {
            self.record(cx, false);
        }
        let mut due = Vec::new();
        for check in &mut self.open {
            if check.due <= now {
                (check.asked, check.due) = (true, now + PATIENCE);
                due.push((upkeep(check.key, Body::Check(check.question)), Some(check.first_hop)));
            }
            cx.alarm.set(check.due);
        }
        for _ in 0..std::mem::take(&mut self.probes) {
            let key = Some(Id::from(cx.random.random::<u128>()).into());
            due.push((Content { key, ..Content::default() }, None));
        }
        cx.alarm.set(if self.is_wary(now) { self.until } else { Time::NEVER });
        due
    }
}
