//! One peer's part in one feed, where its table, its parent and its children meet.

use std::time::Duration;

use palmier_overlay::{Contact, Id, PublicKey, Time, TokenBucket, Watch};
use palmier_proto::feeds::{Adopt, Change, Join, Probe, message::Body};

use super::{
    Item, Sieve, Source,
    children::{Children, Supply},
    emit,
    joins::{Joins, Waiting},
    send,
    signing::{is_genuine, next_stamp, sign_change, verify_change},
    table::{Applied, Table, Term, keep},
    upstream::{Parent, Upstream},
};
use crate::{
    Error, FeedEvent, Keep, Tree,
    admission::Meter,
    context::{Context, Handled},
    could_own,
};

/// How long a peer that has stopped following goes on forwarding. Its children have mostly left by
/// then, and each that must move costs a connection.
const LINGER: Duration = Duration::from_secs(20);
/// How often the traffic is measured against the uplink.
const METERING: Duration = Duration::from_secs(2);
/// Until then, a feed is taken to bring these bytes a second, or its table once in so many seconds.
const FIRST_RATE: u64 = 5000;
const TURNOVER: u64 = 5;

#[derive(Default)]
pub(crate) struct Feed {
    pub(super) key: Id,
    is_root: bool,
    pub(crate) table: Table,
    upstream: Upstream,
    children: Children,
    /// The joins and probes that have come before it could forward.
    waiting: Vec<Waiting>,
    probes: Vec<(Id, Probe)>,
    strangers: TokenBucket,
    meter: Meter,
    /// How many calls of the layer above follow it, and when one last ended.
    follows: u32,
    unfollowed: Time,
    /// The peer whose join has made this one the root.
    pub(crate) opener: Option<Id>,
    /// A join has just opened it, and the layer above fills the table before that is sent.
    pub(super) fresh: bool,
}

impl Feed {
    pub(super) fn new(key: Id, now: Time) -> Self {
        Self { key, meter: Meter::new(now, FIRST_RATE), unfollowed: now, ..Self::default() }
    }

    pub(super) fn is_root(&self) -> bool {
        self.is_root
    }

    pub(crate) fn is_followed(&self) -> bool {
        self.follows > 0 || !self.children.is_empty() || !self.waiting.is_empty()
    }

    /// When its search next has something to do.
    pub(super) fn deadline(&self) -> Time {
        self.upstream.deadline()
    }

    pub(crate) fn tree(&self) -> Tree {
        let (parent, children) = (self.upstream.parent_id(), self.children.ids().collect());
        let placed = self.table.term.filter(|_| self.is_root() || parent.is_some());
        let root = placed.map(|term| term.root);
        Tree { member: self.follows > 0, root, parent, children }
    }

    pub(super) fn watches(&self, list: &mut Vec<(Id, Watch)>) {
        // What a root sends comes in bursts, and its pauses mean nothing.
        list.extend(self.upstream.parent_id().map(|parent| (parent, Watch::Steady)));
        // A dead child costs only what is sent to it, and is probed before it is relied on.
        list.extend(self.children.ids().map(|child| (child, Watch::Hold)));
    }

    pub(crate) fn follow(&mut self, cx: &mut Context, source: Source) {
        self.follows += 1;
        let old = self.upstream.source.as_ref().map_or(source.filter, |old| old.filter);
        let filter = old.or(source.filter);
        let served = self.is_root() || self.upstream.filter().is_some_and(|it| it.covers(filter));
        self.upstream.source = Some(source.through(filter));
        // A search under way has asked for less.
        if !served || old != filter && self.upstream.deadline() != Time::NEVER {
            self.leave(cx);
        }
    }

    pub(crate) fn unfollow(&mut self, cx: &mut Context) {
        self.follows = self.follows.saturating_sub(1);
        self.unfollowed = cx.now();
        if self.follows == 0 && !self.children.is_empty() {
            self.upstream.tell_parent(cx, Body::Retire);
        }
    }

    pub(crate) fn root(&mut self, cx: &mut Context) {
        if !self.is_root() {
            self.upstream.leave(cx);
            self.dismiss_all(cx);
            self.is_root = true;
            // Stamps alone repeat among peers and restarts whose clocks have not started.
            let own = u128::from(cx.me()) as u32 ^ cx.overlay.contact().incarnation();
            let number = next_stamp(cx) ^ u64::from(own) << u32::BITS;
            let table = Table::new(Term { root: cx.me(), number });
            self.replace_table(cx, table);
        }
    }

    pub(crate) fn close(&mut self, cx: &mut Context) {
        if self.is_root {
            self.waiting.clear();
            self.leave(cx);
        }
    }

    pub(crate) fn set_item(&mut self, cx: &mut Context, item: Item) -> Result<(), Error> {
        if !self.is_root() {
            return Ok(());
        }
        let Item { number: item, value, keep, marks } = item;
        let lifetime_ms = match keep {
            Keep::For(span) => span.as_millis().clamp(1, u32::MAX.into()) as u32,
            _ => 0,
        };
        let (last, lossy, stamp) = (keep == Keep::Not, keep == Keep::Latest, next_stamp(cx));
        let mut change =
            Change { item, value, lifetime_ms, last, lossy, marks, stamp, ..Change::default() };
        if self.children.need_signatures() {
            sign_change(cx, &mut change);
        }
        if self.apply(cx, &change) == Applied::NoRoom { Err(Error::TableFull) } else { Ok(()) }
    }

    pub(super) fn check_root(&mut self, cx: &mut Context) {
        if self.is_root && !cx.overlay.owns(self.key) {
            emit(cx, FeedEvent::Moved);
            self.leave(cx);
        }
    }

    pub(super) fn dismiss_all(&mut self, cx: &mut Context) {
        self.children.dismiss_all(cx);
    }

    pub(super) fn joins(&mut self, cx: &Context) -> Joins<'_> {
        let (supply, is_root, follows) = (self.supply(cx), self.is_root(), self.follows > 0);
        let Self { children, waiting, probes, strangers, table, upstream, meter, .. } = self;
        Joins {
            children,
            waiting,
            probes,
            strangers,
            table,
            upstream,
            meter,
            supply,
            is_root,
            follows,
        }
    }

    pub(super) fn on_message(&mut self, cx: &mut Context, from: Id, body: Body) -> Handled {
        let from_parent = self.upstream.parent_id() == Some(from);
        match body {
            Body::Change(change) if from_parent => {
                self.upstream.heard = cx.now();
                self.on_change(cx, &change);
            }
            Body::Join(join) if join.passed && from_parent => self.on_passed(cx, join)?,
            Body::Join(join) if !join.passed => {
                if let Some(joiner) = cx.overlay.contact_of(from).cloned() {
                    self.joins(cx).on_join(cx, joiner, join);
                }
            }
            Body::Change(_) | Body::Join(_) => {}
            Body::Adopt(adopt) => self.on_adopt(cx, from, adopt)?,
            Body::Dismiss(attempt) if self.upstream.is_adopted_by(from, attempt) => {
                self.on_orphaned(cx, from);
            }
            Body::Dismiss(_) => {}
            Body::Redirect(order) => self.upstream.on_redirect(cx, from, &order)?,
            Body::Probe(probe) => self.joins(cx).on_probe(cx, from, probe),
            Body::Offer(offer) => self.upstream.on_offer(cx, from, offer),
            Body::Leave(attempt) => self.children.table.on_leave(from, attempt),
            Body::Retire(attempt) => self.children.on_retire(from, attempt),
            Body::Forwards(attempt) => {
                if let (true, Some(it)) =
                    (self.children.on_forwards(from, attempt), self.supply(cx))
                {
                    self.children.sign_for(cx, from, (it, &mut self.table));
                }
            }
        }
        Ok(())
    }

    pub(super) fn on_lost(&mut self, cx: &mut Context, peer: Id) {
        self.children.on_lost(cx, peer);
        self.upstream.on_lost(cx.now(), peer);
        self.on_orphaned(cx, peer);
    }

    pub(super) fn housekeep(&mut self, cx: &mut Context) {
        let (now, followed) = (cx.now(), self.follows > 0);
        self.table.lapse(now, |item| _ = followed.then(|| emit(cx, FeedEvent::Lapsed { item })));
        if self.meter.since + METERING <= now {
            self.meter.read_mean(now);
            self.meter.book(cx, self.children.table.counted().count());
            self.joins(cx).shed(cx);
            self.check_root(cx);
            self.upstream.check_lan(cx);
            self.upstream.check_parent(cx, self.table.term.map(|term| term.root));
        }
        if !self.is_root() && !followed && self.unfollowed + LINGER <= now {
            self.dismiss_all(cx);
        }
    }

    /// Brings the parts into line with what has changed. Returns whether the feed is still of use,
    /// and otherwise leaves its tree.
    pub(super) fn settle(&mut self, cx: &mut Context) -> bool {
        if !self.waiting.is_empty() {
            self.joins(cx).answer_waiting(cx);
        }
        if !self.probes.is_empty() && self.upstream.parent.is_some() {
            self.joins(cx).renew_offers(cx);
        }
        if !self.is_root() && !self.is_followed() {
            self.upstream.leave(cx);
            self.meter.close(cx);
            return false;
        }
        let forwards = !self.waiting.is_empty() || !self.children.is_empty();
        self.upstream.step(cx, &self.table, forwards);
        if forwards {
            self.upstream.report_joiners(cx);
        }
        self.meter.book(cx, self.children.table.counted().count());
        true
    }

    fn supply(&self, cx: &Context) -> Option<Supply> {
        if self.is_root() {
            let (filter, signer) = (Sieve::default(), cx.overlay.key());
            return (!self.fresh).then_some(Supply { depth: 0, filter, signer });
        }
        let Parent { depth, filter, signer, .. } = self.upstream.parent.as_ref()?;
        Some(Supply { depth: *depth, filter: *filter, signer: **signer.as_ref()? })
    }

    /// Takes a change into the table and passes it on.
    fn apply(&mut self, cx: &mut Context, change: &Change) -> Applied {
        let old = self.table.marks(change.item);
        let applied = self.table.apply(change, cx.now());
        if applied == Applied::New {
            self.report(cx, change);
        }
        // The children may have missed what has overtaken it, and must not miss both.
        if applied != Applied::NoRoom && (applied != Applied::Overtaken || !change.lossy) {
            self.meter.add(change.value.len() + change.signature.len());
            if self.is_root || self.children.is_empty() || !cx.overlay.withholds() {
                self.children.pass_on(cx, change, old);
            }
        }
        applied
    }

    fn report(&self, cx: &mut Context, change: &Change) {
        if self.follows > 0 {
            let (item, value) = (change.item, change.value.clone());
            emit(cx, FeedEvent::Changed { item, value, keep: keep(change) });
        }
    }

    /// Gives up the place in the tree. The subtree goes too, so that no loop can last.
    fn leave(&mut self, cx: &mut Context) {
        self.dismiss_all(cx);
        self.upstream.leave(cx);
        self.is_root = false;
        if self.follows > 0 {
            self.upstream.search(cx);
        }
    }

    /// Joins again, if this peer was the parent.
    fn on_orphaned(&mut self, cx: &mut Context, peer: Id) {
        if self.upstream.parent.take_if(|parent| parent.id == peer).is_some() {
            self.leave(cx);
        }
    }

    fn on_change(&mut self, cx: &mut Context, change: &Change) {
        let parent = self.upstream.parent.as_ref().filter(|parent| parent.depth > 1);
        match parent.and_then(|parent| parent.signer.as_deref()) {
            Some(_) if self.table.has_had(change) => {}
            // It may be a late one under an earlier root, so the parent is not blamed.
            Some(root) if verify_change(cx, root, change).is_err() => {}
            _ => _ = self.apply(cx, change),
        }
    }

    fn on_passed(&mut self, cx: &mut Context, join: Join) -> Handled {
        let joiner = Contact::decode(&join.contact)?;
        if is_genuine(cx, &joiner, &join) {
            self.joins(cx).on_join(cx, joiner, join);
        }
        Ok(())
    }

    fn on_adopt(&mut self, cx: &mut Context, from: Id, adopt: Adopt) -> Handled {
        let Adopt { attempt, depth, items, filter, root, term } = adopt;
        let signer = (!root.is_empty()).then(|| PublicKey::decode(&root)).transpose()?;
        let term = Term { root: signer.map_or(from, |key| key.id()), number: term };
        let direct = term.root == from;
        if self.upstream.is_adopted_by(from, attempt) {
            // The root sends the table again, with its signatures.
            if direct && self.table.term == Some(term) {
                let table = self.table.succeed(cx, term, None, items)?;
                self.replace_table(cx, table);
                self.upstream.parent.iter_mut().for_each(|it| it.signer = signer.map(Box::new));
            }
        } else if self.upstream.seeks(attempt) && could_own(cx.overlay, term.root, cx.key) {
            let table = self.table.succeed(cx, term, signer.as_ref().filter(|_| !direct), items)?;
            let (depth, filter) = (if direct { 1 } else { depth.max(2) }, Sieve::decode(filter));
            let signer = signer.map(Box::new);
            let has_missed =
                table.snapshot(cx.now()).any(|it| self.table.get(it.item) != Some(&it.value));
            self.upstream.on_table(cx.now(), has_missed);
            self.dismiss_all(cx);
            self.upstream
                .attach(cx, Parent { id: from, attempt, depth, filter, signer, told: false });
            self.replace_table(cx, table);
            self.meter.expect(self.table.bytes() as u64 / TURNOVER);
            emit(cx, FeedEvent::Attached);
        } else {
            send(cx, from, Body::Leave(attempt));
            // A late join of this peer's former self has taken its place at the parent.
            self.on_orphaned(cx, from);
        }
        Ok(())
    }

    /// Takes a whole table, and reports how it differs from the old one.
    fn replace_table(&mut self, cx: &mut Context, table: Table) {
        let old = std::mem::replace(&mut self.table, table);
        for change in self.table.snapshot(cx.now()).filter(|it| old.get(it.item) != Some(&it.value))
        {
            self.report(cx, &change);
        }
        for item in old.keys().filter(|&item| self.follows > 0 && self.table.get(item).is_none()) {
            emit(cx, FeedEvent::Lapsed { item });
        }
    }
}
