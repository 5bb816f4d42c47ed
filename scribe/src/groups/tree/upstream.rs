//! The way towards the root: joining, reporting to the parent, leaving, and where updates enter.
//!
//! A peer changes its parent by joining the new one before it leaves the old. For a moment the
//! tree then has a cycle, which is harmless because every peer passes an update on only once.

use std::time::Duration;

use palmier_overlay::{Class, Contact, Id, Time};
use palmier_proto::scribe::{Ack, Join, Offer, Redirect, Report, Update, Way, message::Body};

use crate::{
    admission::{RETRY, Search, Step},
    context::{Context, Handled},
    ownership::is_impostor,
};

/// How long the old parent keeps sending, so that nothing slips between the two.
pub(super) const OVERLAP: Duration = Duration::from_millis(800);
/// The least time between two reports of a subtree's size.
const REPORT_SPACING: Duration = Duration::from_millis(500);
/// A child reports at least this often, in case its parent has forgotten it.
const REPORT_REFRESH: Duration = Duration::from_secs(45);
/// A publisher outside the tree hears nothing of the root, so it probes after this long.
const ROOT_PATIENCE: Duration = Duration::from_secs(1);
/// The purpose of a join's signature.
const JOIN: &str = "join";

#[derive(Clone, Copy)]
struct Parent {
    id: Id,
    attempt: u64,
    /// When it was taken or, for a former parent, when it is left.
    time: Time,
}

#[derive(Default)]
pub(crate) struct Upstream {
    parent: Option<Parent>,
    former: Vec<Parent>,
    search: Option<Search>,

    reported: Report,
    reported_at: Time,
    /// The root, as a publisher caches it. Until it is known, updates are routed to the key.
    pub(super) rendezvous: Option<Contact>,
}

fn join_text(join: &Join) -> Vec<u8> {
    [&join.attempt.to_be_bytes()[..], &join.contact].concat()
}

pub(super) fn verify_join(cx: &mut Context, joiner: &Contact, join: &Join) -> Handled {
    cx.signer().verify(&joiner.key(), JOIN, &join_text(join), &join.signature)
}

/// A reliable message is not held up by a trip to the root of a large group.
pub(super) fn enters_at_parent(cx: &Context, update: &Update) -> bool {
    update.run != 0 && !cx.config().forwarders
}

impl Upstream {
    pub(super) fn parent(&self) -> Option<Id> {
        self.parent.map(|parent| parent.id)
    }

    /// The parent, and those that are about to be left.
    pub(super) fn parents(&self) -> impl Iterator<Item = Id> {
        self.parent.iter().chain(&self.former).map(|parent| parent.id)
    }

    pub(crate) fn is_parent(&self, peer: Id) -> bool {
        self.parents().any(|parent| parent == peer)
    }

    pub(super) fn adopted_at(&self) -> Option<Time> {
        self.parent.map(|parent| parent.time)
    }

    pub(crate) fn is_searching(&self) -> bool {
        self.search.is_some()
    }

    /// Whether what was sent into the tree may still wait in this peer.
    pub(crate) fn is_backed_up(&self, cx: &Context) -> bool {
        let mut entries = self.parent().into_iter().chain(self.rendezvous.iter().map(Contact::id));
        entries.any(|peer| cx.overlay.is_backed_up(peer))
    }

    /// Starts a search for a parent, at `target` or through the key.
    pub(super) fn search(&mut self, cx: &mut Context, target: Option<Id>) {
        self.search = Some(Search::new(cx, target));
    }

    /// A wary peer keeps asking the ring for the key's owner, since its root may only pose as that.
    pub(super) fn check_root(&mut self, cx: &mut Context, root: Option<Id>) {
        if root.is_some_and(|root| is_impostor(cx, root)) {
            self.rendezvous = None;
            if self.parent.is_some() && !self.is_searching() {
                self.search(cx, None);
            }
        }
    }

    /// Ends the search, and leaves the parent at `time`.
    pub(super) fn detach(&mut self, time: Time) {
        self.former.extend(self.parent.take().map(|parent| Parent { time, ..parent }));
        self.search = None;
    }

    /// Stops relying on a peer that is suspected, leaving or lost.
    pub(super) fn doubt(&mut self, cx: &mut Context, peer: Id) {
        self.rendezvous.take_if(|root| root.id() == peer);
        if self.parent() == Some(peer) && !self.is_searching() {
            self.search(cx, None);
        }
    }

    pub(super) fn forget(&mut self, peer: Id) {
        self.parent.take_if(|parent| parent.id == peer);
        self.former.retain(|former| former.id != peer);
    }

    /// Takes or declines an adoption. If it is taken, returns whether it has ended a search.
    pub(super) fn on_adopt(
        &mut self,
        cx: &mut Context,
        id: Id,
        attempt: u64,
        looped: bool,
    ) -> Option<bool> {
        let sought = self.search.as_ref().is_some_and(|search| search.attempt == attempt);
        match &mut self.parent {
            _ if sought && !looped => {
                self.forget(id);
                self.detach(cx.now() + OVERLAP);
                self.parent = Some(Parent { id, attempt, time: cx.now() });
            }
            Some(parent) if parent.id == id && !looped => parent.attempt = attempt,
            _ => {
                if let Some(former) = self.former.iter_mut().find(|former| former.id == id) {
                    former.attempt = attempt;
                } else {
                    self.forget(id);
                    cx.send(id, Body::Leave(attempt));
                }
                // A second adoption may cross the leave, and must not be taken.
                if sought {
                    self.search(cx, None);
                    self.search.iter_mut().for_each(|search| search.due = cx.now() + RETRY);
                }
                return None;
            }
        }
        Some(sought)
    }

    pub(super) fn on_redirect(&mut self, cx: &mut Context, from: Id, order: &Redirect) -> Handled {
        let current = match &self.search {
            Some(search) => search.attempt == order.attempt,
            None => self.parent.is_some_and(|it| it.id == from && it.attempt <= order.attempt),
        };
        if current && order.full {
            self.search
                .get_or_insert_with(|| Search::new(cx, None))
                .on_redirect(cx.now(), order)?;
        } else if current {
            self.search(cx, None);
        }
        Ok(())
    }

    pub(super) fn on_offer(&mut self, cx: &Context, from: Id, offer: Offer) {
        self.search.iter_mut().for_each(|search| search.on_offer(cx, from, offer));
    }

    /// Learns whether the sender is the root. Returns whether it is to be believed.
    pub(crate) fn on_ack(&mut self, cx: &mut Context, from: Id, ack: Ack) -> bool {
        let known = self.is_parent(from) || self.rendezvous.iter().any(|root| root.id() == from);
        let asked = known || ack.nonce == cx.signer().secret(0);
        if asked && ack.root {
            self.rendezvous = cx.overlay.contact_of(from).cloned();
        } else {
            self.rendezvous.take_if(|root| root.id() == from);
        }
        cx.is_entitled(asked)
    }

    /// Sends an update to where it enters the tree. This peer is not the root.
    pub(crate) fn enter(&self, cx: &mut Context, mut update: Update) {
        update.set_way(Way::Enter);
        let parent = self.parent().filter(|_| enters_at_parent(cx, &update));
        if let Some(peer) = parent.or(self.linked_root(cx)) {
            return cx.send_update(&[peer], update);
        }
        let asks = self.rendezvous.is_none() && !self.is_searching() || update.run != 0;
        if asks && update.author.is_none() {
            (update.contact, update.nonce) = (cx.overlay.contact().encode(), cx.signer().secret(0));
        }
        cx.route_update(update);
    }

    /// Sends the probes that are due. Returns the join that is, and who should get it.
    pub(super) fn next_join(
        &mut self,
        cx: &mut Context,
        report: Report,
    ) -> Option<(Body, Option<Id>)> {
        let search = self.search.as_mut()?;
        let (step, attempt) = (search.step(cx), search.attempt);
        cx.wake_at(search.due);
        let target = match step? {
            Step::Join(target) => target,
            Step::Probe(peers) => {
                peers.iter().for_each(|peer| cx.send_to(peer, Body::Probe(attempt)));
                return None;
            }
        };
        // Whichever root answers, its version is acknowledged anew.
        (self.reported, self.reported_at) = (Report { version: 0, ..report }, cx.now());
        let contact = cx.overlay.contact().encode();
        let mut join = Join { contact, attempt, report: Some(report), ..Join::default() };
        if !cx.config().forwarders {
            join.signature = cx.signer().sign(JOIN, &join_text(&join));
        }
        Some((Body::Join(join), target))
    }

    /// Sends the leaves, joins and reports that are due. Unless it is `needed`, the peer leaves.
    pub(super) fn settle(&mut self, cx: &mut Context, needed: bool, report: Report) {
        if !needed {
            self.detach(cx.now());
        }
        match self.next_join(cx, report) {
            Some((join, Some(target))) => cx.send(target, join),
            Some((join, None)) => cx.route(join, Class::Upkeep),
            None => {}
        }
        let now = cx.now();
        for former in self.former.extract_if(.., |former| !needed || former.time <= now) {
            cx.send(former.id, Body::Leave(former.attempt));
        }
        self.former.iter().for_each(|former| cx.wake_at(former.time));
        let Some(parent) = self.parent() else { return };
        let role = |it: Report| (it.member, it.gateway, it.thin, it.version, it.size == 1);
        let wait = match self.reported {
            old if role(old) != role(report) && !cx.config().forwarders => Duration::ZERO,
            old if old.size != report.size => REPORT_SPACING,
            _ => REPORT_REFRESH,
        };
        if cx.is_due(self.reported_at + wait) {
            cx.send(parent, Body::Report(report));
            (self.reported, self.reported_at) = (report, cx.now());
        }
    }

    /// The root, if a link to it is open. If none is, one is opened for the next time.
    fn linked_root(&self, cx: &mut Context) -> Option<Id> {
        let root = self.rendezvous.as_ref()?;
        if !cx.overlay.is_linked(root.id()) {
            cx.overlay.connect(root);
            return None;
        }
        if self.parent.is_none() {
            cx.overlay.probe(root.id(), ROOT_PATIENCE);
        }
        Some(root.id())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{Bench, ROOT};

    fn settle(bench: &mut Bench, upstream: &mut Upstream, millis: u64) {
        bench.with(|cx| upstream.settle(cx, true, Report::default()));
        bench.pass(millis);
    }

    /// Searches at a peer, which adopts this one. Returns the attempt.
    fn join(bench: &mut Bench, upstream: &mut Upstream, peer: usize) -> u64 {
        let id = bench.id(peer);
        bench.with(|cx| upstream.search(cx, Some(id)));
        settle(bench, upstream, 300);
        let [Body::Join(join)] = &bench.received(peer)[..] else { panic!("no join") };
        assert_eq!(bench.with(|cx| upstream.on_adopt(cx, id, join.attempt, false)), Some(true));
        join.attempt
    }

    #[test]
    fn a_join_without_an_answer_is_repeated_through_the_key() {
        let (mut bench, mut upstream) = (Bench::new(), Upstream::default());
        let target = Some(bench.id(2));
        bench.with(|cx| upstream.search(cx, target));
        (0..4).for_each(|_| settle(&mut bench, &mut upstream, 600));
        assert_eq!([2, ROOT].map(|peer| bench.received(peer).len()), [1, 1]);
    }

    #[test]
    fn the_old_parent_is_left_after_the_overlap_and_a_stranger_at_once() {
        let (mut bench, mut upstream) = (Bench::new(), Upstream::default());
        let [old, _] = [2, 3].map(|peer| join(&mut bench, &mut upstream, peer));
        let stranger = bench.id(4);
        assert_eq!(bench.with(|cx| upstream.on_adopt(cx, stranger, old, false)), None);
        settle(&mut bench, &mut upstream, 800);
        assert_eq!((bench.received(2), bench.received(4)), (vec![], vec![Body::Leave(old)]));
        settle(&mut bench, &mut upstream, 300);
        assert_eq!(bench.received(2), [Body::Leave(old)]);
        assert!(upstream.parents().eq([bench.id(3)]));
    }
}
