//! A follower's way towards the root: its parent, and its search for one.

use std::time::Duration;

use palmier_overlay::{Class, Id, PublicKey, Standing, Time, backoff};
use palmier_proto::{
    feeds::{Join, Probe, message::Body},
    scribe::{Offer, Redirect},
};

use super::{Sieve, Source, message, parcel, send, signing::sign_join, table::Table};
use crate::{
    FEED_PROTOCOL,
    admission::{RETRY, Search, Step},
    context::{Context, Handled},
    ownership::is_impostor,
};

/// How long a join waits at a peer that cannot forward yet. A table can take as long on a thin link.
pub(super) const WAIT: Duration = Duration::from_secs(5);
/// How long the peers on the LAN have to answer, and how often a gateway looks for a better one.
const LISTENING: Duration = Duration::from_millis(30);
const LAN_CHECK: Duration = Duration::from_secs(10);

/// The least and the most silence after which a wary peer tries another forwarder.
const SILENCE: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(30));

pub(super) struct Parent {
    pub(super) id: Id,
    pub(super) attempt: u64,
    /// This peer's hops from the root.
    pub(super) depth: u32,
    /// The items that come from it.
    pub(super) filter: Sieve,
    /// The root's key, if they come signed. Only then can this peer pass them on.
    pub(super) signer: Option<Box<PublicKey>>,
    /// Whether it knows that this peer has joiners of its own.
    pub(super) told: bool,
}

struct Searching {
    search: Search,
    /// The peer that got the last join, unless that went through the key.
    asked: Option<Id>,
    /// It only looks for a gateway on the LAN, and otherwise stays with its parent.
    optional: bool,
}

#[derive(Default)]
pub(super) struct Upstream {
    pub(super) source: Option<Source>,
    /// It goes on serving while this peer searches for a better one.
    pub(super) parent: Option<Parent>,
    searching: Option<Box<Searching>>,
    /// When it last began to search.
    searched: Time,
    /// When the parent last sent anything, and how often a new table has since brought no news.
    pub(super) heard: Time,
    quiet: u32,
}

impl Upstream {
    pub(super) fn parent_id(&self) -> Option<Id> {
        self.parent.as_ref().map(|parent| parent.id)
    }

    /// The items that come to this peer, or that it has asked for.
    pub(super) fn filter(&self) -> Option<Sieve> {
        let asked = self.source.as_ref().filter(|_| self.searching.is_some());
        self.parent.as_ref().map(|parent| parent.filter).or(asked.map(|source| source.filter))
    }

    pub(super) fn deadline(&self) -> Time {
        self.searching.as_ref().map_or(Time::NEVER, |it| it.search.due)
    }

    pub(super) fn seeks(&self, attempt: u64) -> bool {
        self.searching.as_ref().is_some_and(|it| it.search.attempt == attempt)
    }

    pub(super) fn is_adopted_by(&self, peer: Id, attempt: u64) -> bool {
        self.parent.as_ref().is_some_and(|parent| (parent.id, parent.attempt) == (peer, attempt))
    }

    /// Whether it has a parent, or has not searched for so long that others should do without it.
    pub(super) fn is_hopeful(&self, now: Time) -> bool {
        self.parent.is_some() || self.searching.is_some() && now < self.searched + WAIT
    }

    /// Whether its parent, or the peer that it has asked to be that, is on its LAN.
    pub(super) fn is_behind_gateway(&self, cx: &Context) -> bool {
        let asked = self.searching.as_ref().and_then(|it| it.asked);
        asked.or(self.parent_id()).is_some_and(|peer| cx.overlay.is_islander(peer))
    }

    /// Whether a peer on its LAN should follow through it. Of two that start together, the one
    /// nearer to the key is the gateway.
    pub(super) fn is_gateway_for(&self, cx: &Context, peer: Id) -> bool {
        let listens = self.searching.as_ref().is_some_and(|it| it.search.is_listening());
        let first = self.parent.is_some() || !listens || cx.me().rank(cx.key) < peer.rank(cx.key);
        first && !self.is_behind_gateway(cx)
    }

    /// Starts a search, among the peers on the LAN first.
    pub(super) fn search(&mut self, cx: &mut Context) {
        let islanders = cx.overlay.islanders().collect();
        self.start(cx, islanders, false);
    }

    /// Now and then, looks for a gateway of its LAN that is nearer to the key than itself.
    pub(super) fn check_lan(&mut self, cx: &mut Context) {
        let idle = self.searching.is_none() && self.parent.is_some();
        if idle && self.searched + LAN_CHECK <= cx.now() && !self.is_behind_gateway(cx) {
            let nearer = |peer: &Id| peer.rank(cx.key) < cx.me().rank(cx.key);
            let islanders = Vec::from_iter(cx.overlay.islanders().filter(nearer));
            if !islanders.is_empty() {
                self.start(cx, islanders, true);
            }
        }
    }

    /// A wary peer leaves a root that only poses as one, and a forwarder that is silent.
    pub(super) fn check_parent(&mut self, cx: &mut Context, root: Option<Id>) {
        let Some(parent) =
            self.parent.as_ref().filter(|_| self.searching.is_none() && cx.overlay.is_wary())
        else {
            return;
        };
        let is_silent =
            parent.depth > 1 && self.heard + backoff(SILENCE.0, self.quiet, SILENCE.1) <= cx.now();
        if is_silent || root.is_some_and(|root| is_impostor(cx, root)) {
            let suspect = is_silent.then_some(parent.id);
            self.start(cx, Vec::new(), false);
            self.searching.iter_mut().for_each(|it| it.search.shunned = suspect);
        }
    }

    /// A new parent has sent the table, which may have `news`.
    pub(super) fn on_table(&mut self, now: Time, news: bool) {
        (self.heard, self.quiet) = (now, if news { 0 } else { self.quiet.saturating_add(1) });
    }

    /// Takes a parent in place of any other, and ends the search.
    pub(super) fn attach(&mut self, cx: &mut Context, parent: Parent) {
        self.leave(cx);
        self.parent = Some(parent);
    }

    /// Leaves the parent, and ends the search.
    pub(super) fn leave(&mut self, cx: &mut Context) {
        self.tell_parent(cx, Body::Leave);
        (self.parent, self.searching) = (None, None);
    }

    /// Sends the parent a message about this adoption.
    pub(super) fn tell_parent(&self, cx: &mut Context, body: fn(u64) -> Body) {
        self.parent.iter().for_each(|parent| send(cx, parent.id, body(parent.attempt)));
    }

    /// Tells the parent, once, that this peer has joiners of its own.
    pub(super) fn report_joiners(&mut self, cx: &mut Context) {
        if self.parent.as_mut().is_some_and(|it| !std::mem::replace(&mut it.told, true)) {
            self.tell_parent(cx, Body::Forwards);
        }
    }

    pub(super) fn on_redirect(&mut self, cx: &mut Context, from: Id, order: &Redirect) -> Handled {
        if self.searching.is_none() && self.is_adopted_by(from, order.attempt) {
            self.start(cx, Vec::new(), false);
        } else if !self.seeks(order.attempt) {
            return Ok(());
        }
        self.searching.take_if(|it| it.optional);
        let Some(searching) = &mut self.searching else { return Ok(()) };
        searching.asked = None;
        searching.search.on_redirect(cx.now(), order)
    }

    pub(super) fn on_offer(&mut self, cx: &Context, from: Id, offer: Offer) {
        self.searching.iter_mut().for_each(|it| it.search.on_offer(cx, from, offer));
    }

    /// The answer of a peer that was asked will not come.
    pub(super) fn on_lost(&mut self, now: Time, peer: Id) {
        if let Some(searching) = self.searching.as_mut().filter(|it| it.asked == Some(peer)) {
            searching.search.due = now;
        }
    }

    /// Sends the probes or the join that are due. `forwards` says that joiners wait at this peer.
    pub(super) fn step(&mut self, cx: &mut Context, table: &Table, forwards: bool) {
        let (Some(searching), Some(source)) = (&mut self.searching, &self.source) else { return };
        let (attempt, filter) = (searching.search.attempt, source.filter.encode());
        let target = match searching.search.step(cx) {
            Some(Step::Join(None)) if searching.optional => return self.searching = None,
            Some(Step::Join(target)) if cx.overlay.standing() != Standing::Leaving => target,
            Some(Step::Probe(peers)) => {
                let probe = parcel(cx.key, Body::Probe(Probe { attempt, filter }));
                return peers.iter().for_each(|it| cx.overlay.send_to(it, &probe, Class::Upkeep));
            }
            _ => return,
        };
        let mut join = Join {
            key: Some(cx.key.into()),
            name: source.name.clone(),
            attempt,
            filter,
            held: table.held(),
            invited: target.is_some(),
            insists: searching.search.has_tried_neighbours()
                || self.searched + 2 * RETRY <= cx.now(),
            forwards,
            ..Join::default()
        };
        sign_join(cx, &mut join);
        searching.asked = target;
        if let Some(target) = target {
            searching.search.due = cx.now() + WAIT;
            send(cx, target, Body::Join(join));
        } else {
            let join = Join { contact: cx.overlay.contact().encode(), ..join };
            let join = message(cx.key, Body::Join(join));
            let routed = cx.overlay.route(cx.key, FEED_PROTOCOL, &join, Class::Upkeep);
            cx.within_limit(routed.is_ok());
        }
    }

    fn start(&mut self, cx: &mut Context, islanders: Vec<Id>, optional: bool) {
        let mut search = Search::new(cx, None);
        let filter = self.source.as_ref().and_then(|source| source.filter.encode());
        let probe = Probe { attempt: search.attempt, filter };
        islanders.iter().for_each(|&peer| send(cx, peer, Body::Probe(probe)));
        if !islanders.is_empty() {
            search.listen(islanders, cx.now() + LISTENING);
        }
        self.searched = cx.now();
        self.searching = Some(Box::new(Searching { search, asked: None, optional }));
    }
}
