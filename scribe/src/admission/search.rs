//! One search for a parent.
//!
//! It begins with a join through the key. After a redirect it probes some ring neighbours, since in
//! a crowd they are in the tree too, and a link to them costs no handshake. Only then does it dial
//! the redirect's candidates. Whenever an answer fails to come, it goes on through the key.

use std::time::Duration;

use palmier_overlay::{Contact, Id, Time};
use palmier_proto::scribe::{Offer, Redirect};

use crate::context::{Context, Handled};

/// How long a join or a candidate may take to answer.
pub(crate) const RETRY: Duration = Duration::from_millis(1500);
/// The most candidates that are taken from a redirect.
const MAX_CANDIDATES: usize = 4;
/// A round probes this many peers of the routing table, and as many leaves.
const SAMPLE: usize = 4;
/// How long a round lasts, and how long it goes on after its first offer of room.
const ROUND: Duration = Duration::from_millis(250);
const BETTER_OFFER: Duration = Duration::from_millis(100);
/// The most rounds. One in which all who answer are full counts double.
const ROUNDS: u8 = 8;
const FULL_ROUND: u8 = 2;
/// What each level above a parent is taken to add to the round trip from the root.
const LEVEL: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// It has given up on whom it has asked so far, unless an answer comes.
    Joining,
    Islanders,
    Neighbours,
    Candidates,
}

/// What a search sends next.
pub(crate) enum Step {
    /// A probe to each of these, who are dialled if need be.
    Probe(Vec<Contact>),
    /// A join to this peer, or else through the key.
    Join(Option<Id>),
}

pub(crate) struct Search {
    pub(crate) attempt: u64,
    /// The time of its next step.
    pub(crate) due: Time,
    /// A peer whose offers it does not take.
    pub(crate) shunned: Option<Id>,
    stage: Stage,
    probed: Vec<Id>,
    /// Who gets the next join, and how far the root is that way.
    best: Option<(Duration, Id)>,
    candidates: Vec<Contact>,
    /// The rounds that are left, and that were left before the present one.
    rounds: u8,
    rounds_before: u8,
}

impl Search {
    /// Its first step is a join to `target`, or through the key.
    pub(crate) fn new(cx: &mut Context, target: Option<Id>) -> Self {
        Self {
            attempt: cx.next_attempt(),
            due: cx.now(),
            shunned: None,
            stage: Stage::Joining,
            probed: Vec::new(),
            best: target.map(|target| (Duration::ZERO, target)),
            candidates: Vec::new(),
            rounds: ROUNDS,
            rounds_before: 0,
        }
    }

    /// Waits for the offers of some peers on the LAN before it joins. The caller probes them.
    pub(crate) fn listen(&mut self, islanders: Vec<Id>, until: Time) {
        (self.stage, self.probed, self.due) = (Stage::Islanders, islanders, until);
    }

    pub(crate) fn is_listening(&self) -> bool {
        self.stage == Stage::Islanders
    }

    /// Whether its neighbours have no room, so that a redirect to them cannot help.
    pub(crate) fn has_tried_neighbours(&self) -> bool {
        self.rounds == 0
    }

    pub(crate) fn on_redirect(&mut self, now: Time, order: &Redirect) -> Handled {
        let candidates = order.candidates.iter().take(MAX_CANDIDATES).map(Contact::decode);
        self.candidates = candidates.collect::<Result<_, _>>()?;
        self.stage = if order.full { Stage::Neighbours } else { Stage::Joining };
        (self.due, self.best, self.probed) = (now, None, Vec::new());
        Ok(())
    }

    pub(crate) fn on_offer(&mut self, cx: &Context, from: Id, offer: Offer) {
        if offer.attempt != self.attempt
            || !self.probed.contains(&from)
            || self.shunned == Some(from)
        {
            return;
        }
        if self.stage == Stage::Candidates {
            // The first to answer is the nearest. If it is full, it knows where else to go.
            (self.due, self.best, self.probed) = (cx.now(), Some((LEVEL, from)), Vec::new());
            return;
        }
        if self.stage == Stage::Neighbours {
            let spent = if offer.room || offer.depth == 0 { 1 } else { FULL_ROUND };
            self.rounds = self.rounds.max(self.rounds_before.saturating_sub(spent));
            if offer.depth == 0 && self.best.is_none() {
                // It answers again once it has a parent.
                self.due = cx.now() + RETRY;
            }
        }
        if offer.room {
            let way = cx.overlay.round_trip(from).filter(|_| offer.depth > 0);
            let way = way.map_or(Duration::MAX, |way| way + LEVEL * offer.depth);
            let offers = self.best.into_iter().chain([(way, from)]);
            self.best = offers.min_by_key(|&(way, peer)| (way, peer.rank(cx.key)));
            self.due = self.due.min(cx.now() + BETTER_OFFER);
        }
    }

    /// The step that is due, if one is.
    pub(crate) fn step(&mut self, cx: &Context) -> Option<Step> {
        if cx.now() < self.due {
            return None;
        }
        if self.best.is_none() && self.stage == Stage::Neighbours {
            let neighbours = self.sample(cx);
            self.rounds_before = std::mem::take(&mut self.rounds);
            if self.rounds_before > 0 && !neighbours.is_empty() {
                return Some(self.probe(neighbours, cx.now() + ROUND));
            } else if !self.candidates.is_empty() {
                let candidates = std::mem::take(&mut self.candidates);
                (self.stage, self.probed) = (Stage::Candidates, Vec::new());
                return Some(self.probe(candidates, cx.now() + RETRY));
            }
        }
        (self.stage, self.probed, self.due) = (Stage::Joining, Vec::new(), cx.now() + RETRY);
        Some(Step::Join(self.best.take().map(|(_, peer)| peer)))
    }

    fn probe(&mut self, peers: Vec<Contact>, until: Time) -> Step {
        self.probed.extend(peers.iter().map(Contact::id));
        self.due = until;
        Step::Probe(peers)
    }

    /// Some linked peers. The attempt's random bits spread the searches, and each round moves on.
    fn sample(&self, cx: &Context) -> Vec<Contact> {
        let skipped = usize::from(self.attempt as u16) + usize::from(self.rounds) * SAMPLE;
        let overlay = &cx.overlay;
        let lists = [overlay.table().chain(overlay.hosts()).collect(), overlay.leaf_set().to_vec()];
        let mut sample = Vec::new();
        for mut peers in lists {
            peers.retain(|&peer| overlay.is_linked(peer) && !sample.contains(&peer));
            let first = skipped.checked_rem(peers.len()).unwrap_or(0);
            peers.rotate_left(first);
            sample.extend(peers.into_iter().take(SAMPLE));
        }
        sample.into_iter().filter_map(|peer| overlay.contact_of(peer).cloned()).collect()
    }
}
