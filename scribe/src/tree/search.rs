//! The search for a parent: through the key, or among the candidates that a full peer names.

use std::time::Duration;

use palmier_overlay::{Class, Contact, Id, Malformed, Time};
use palmier_proto::scribe::{Join, Move, Report, message::Body};

use super::children::CANDIDATES;
use crate::{context::Context, group::Group, seal::raw};

/// How long a search waits before it starts again at the key.
const RETRY: Duration = Duration::from_millis(1500);

/// The purpose of a join's signature.
pub(super) const JOIN: &str = "join";
/// So many bits of an attempt are secret, so that only a peer that got the join can answer it.
const SECRET_BITS: u32 = 24;

pub(super) fn join_text(cx: &Context, join: &Join) -> Vec<u8> {
    [&raw(cx.key)[..], &join.attempt.to_be_bytes(), &join.contact].concat()
}

pub(crate) struct Search {
    pub(super) attempt: u64,
    retry: Time,
    /// The first candidate to answer is the nearest, and gets the join.
    knocked: Vec<Id>,
}

impl Group {
    pub(super) fn search(&mut self, cx: &mut Context) {
        let join = self.begin_search(cx);
        cx.route(cx.key, join, Class::Upkeep);
    }

    /// Asks one peer first. If that fails, the search goes on through the key.
    pub(super) fn search_at(&mut self, cx: &mut Context, peer: Id) {
        let join = self.begin_search(cx);
        cx.send(peer, join);
    }

    /// Starts a search, and returns the join that the caller must route.
    pub(super) fn begin_search(&mut self, cx: &mut Context) -> Body {
        let attempt = self.new_attempt(cx, Vec::new());
        self.join(cx, attempt)
    }

    pub(super) fn tend_search(&mut self, cx: &mut Context) {
        let Some(search) = &mut self.place.search else { return };
        let attempt = search.attempt;
        let due = search.retry <= cx.now();
        if due {
            search.retry = cx.now() + RETRY;
        }
        self.alarm.set(search.retry);
        if due {
            let join = self.join(cx, attempt);
            cx.route(cx.key, join, Class::Upkeep);
        }
    }

    pub(crate) fn on_move(
        &mut self,
        cx: &mut Context,
        from: Id,
        order: &Move,
    ) -> Result<(), Malformed> {
        let current = match &self.place.search {
            Some(search) => search.attempt == order.attempt,
            None => self.place.is_adopted_by(from, order.attempt),
        };
        if !current {
            return Ok(());
        }
        let candidates = order.candidates.iter().take(CANDIDATES).map(Contact::decode);
        let candidates = candidates.collect::<Result<Vec<_>, _>>()?;
        if candidates.is_empty() {
            self.search(cx);
            return Ok(());
        }
        let attempt = self.new_attempt(cx, candidates.iter().map(Contact::id).collect());
        candidates.iter().for_each(|candidate| cx.send_to(candidate, Body::Knock(attempt)));
        Ok(())
    }

    pub(crate) fn on_answer(&mut self, cx: &mut Context, from: Id, attempt: u64) {
        let Some(search) = &mut self.place.search else { return };
        if search.attempt == attempt && search.knocked.contains(&from) {
            search.knocked.clear();
            search.retry = cx.now() + RETRY;
            let join = self.join(cx, attempt);
            cx.send(from, join);
        }
    }

    pub(super) fn new_attempt(&mut self, cx: &mut Context, knocked: Vec<Id>) -> u64 {
        let serial = cx.next_serial();
        let attempt = serial << SECRET_BITS | cx.secret(serial) >> (u64::BITS - SECRET_BITS);
        self.place.search = Some(Search { attempt, retry: cx.now() + RETRY, knocked });
        attempt
    }

    fn join(&mut self, cx: &mut Context, attempt: u64) -> Body {
        let report = self.report(cx);
        // Whichever root answers, its version is acknowledged anew.
        self.note_reported(Report { version: 0, ..report }, cx.now());
        let contact = cx.overlay.contact().encode();
        let mut join = Join { contact, attempt, report: Some(report), ..Join::default() };
        if !cx.config().forwarders {
            join.signature = cx.overlay.sign(JOIN, &[&join_text(cx, &join)]).to_vec().into();
        }
        Body::Join(join)
    }
}
