//! One peer's place in one feed, and the way of a change through it.

use std::{cmp::Reverse, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Class, Contact, Id, PublicKey, SharedTime, Standing, Time, Watch};
use palmier_proto::feeds::{Adopt, Change, Dismiss, Join, Reason, message::Body};
use prost::Message;

use super::{
    Item, Sieve, Source, emit, message, parcel,
    table::{Table, keep, sign_change, unsigned, verify_change},
};
use crate::{
    Error, FEED_PROTOCOL, FeedEvent, Keep, Tree,
    context::{Context, Handled, ordinary},
    could_own,
    meter::Meter,
};

/// The purposes of signatures.
const CLOSING: &str = "feed closing";
const JOIN: &str = "feed join";
/// A join that is older than this is not passed down. Its author has long asked again.
const JOIN_LIFETIME: Duration = Duration::from_secs(10);
/// How long a join waits for its answer.
const RETRY: Duration = Duration::from_millis(1500);
/// How long a peer that has stopped following goes on forwarding. Its children have mostly left by
/// then, and each that must move costs a connection.
const LINGER: Duration = Duration::from_secs(20);
/// How often the traffic is measured against the upload budget.
const METERING: Duration = Duration::from_secs(2);
/// A peer this deep adopts nobody who merely passes by, which keeps the tree shallow.
const INTERCEPT_DEPTH: u32 = 3;
/// A peer this deep adopts nobody at all.
const MAX_DEPTH: u32 = 32;
/// A child that is given a joiner is probed unless it was heard within this long.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default, Clone, Copy, PartialEq)]
enum Place {
    /// Outside the tree, and not looking for a way in.
    #[default]
    None,
    Searching {
        retry: Time,
    },
    Child {
        parent: Id,
        depth: u32,
        filter: Sieve,
    },
    Root {
        keyed: bool,
    },
}

struct Child {
    contact: Contact,
    attempt: u64,
    filter: Sieve,
    /// Whether it has been sent the table.
    told: bool,
    retired: bool,
    /// Whether it is sent the root's signatures, which it needs to check items or to pass them on.
    signed: bool,
    /// How many joiners it has been given.
    passed: usize,
}

#[derive(Default)]
pub(crate) struct Feed {
    pub(super) key: Id,
    place: Place,
    pub(crate) table: Table,
    children: Vec<Child>,
    meter: Meter,
    /// How many calls of the layer above follow it.
    follows: u32,
    /// The peer whose join has made this one the root.
    pub(crate) opener: Option<Id>,
    /// The root's key, if this peer is a child with signed items. Only then can it pass them on.
    signer: Option<Box<PublicKey>>,
    source: Option<Source>,
    attempt: u64,
    unfollowed: Time,
}

fn join_text(join: &Join) -> Vec<u8> {
    let Join { attempt, filter, time_ms, .. } = *join;
    Join { attempt, filter, time_ms, ..Join::default() }.encode_to_vec()
}

/// Whether a join that was passed down is the joiner's own, and recent.
fn is_genuine(cx: &mut Context, joiner: &Contact, join: &Join) -> bool {
    cx.overlay.age(SharedTime::ZERO + Duration::from_millis(join.time_ms)) <= JOIN_LIFETIME
        && cx.signer().verify(&joiner.key(), JOIN, &join_text(join), &join.signature).is_ok()
}

impl Child {
    fn id(&self) -> Id {
        self.contact.id()
    }

    /// The items that it should hold.
    fn items(&self, table: &Table, cx: &Context) -> Vec<Change> {
        let items = table.snapshot(cx.now()).filter(|item| self.filter.admits(item.marks));
        if self.signed {
            items.filter(|item| item.stamp != 0).collect()
        } else {
            items.map(|item| unsigned(&item)).collect()
        }
    }

    /// `signature` is the owner's, if it has closed the feed.
    fn dismiss(&self, cx: &mut Context, reason: Reason, signature: &[u8]) {
        let signature = if self.signed { Bytes::copy_from_slice(signature) } else { Bytes::new() };
        let dismiss = Dismiss { attempt: self.attempt, reason: reason.into(), signature };
        // In the order of the changes, so that the child gets them all.
        cx.overlay.send(self.id(), &parcel(cx.key, Body::Dismiss(dismiss)), Class::Reliable);
    }
}

/// This peer's own place, as the root or as a follower.
impl Feed {
    pub(super) fn new(key: Id, now: Time) -> Self {
        Self { key, meter: Meter::new(now), unfollowed: now, ..Self::default() }
    }

    pub(super) fn is_root(&self) -> bool {
        matches!(self.place, Place::Root { .. })
    }

    pub(crate) fn is_followed(&self) -> bool {
        self.follows > 0 || !self.children.is_empty()
    }

    pub(crate) fn tree(&self, me: Id) -> Tree {
        let root = match self.place {
            Place::Root { .. } => Some(me),
            Place::Child { parent, depth: 1, .. } => Some(parent),
            _ => self.owner().map(Contact::id),
        };
        let children = self.children.iter().map(Child::id).collect();
        Tree { member: self.follows > 0, root, parent: self.parent(), children }
    }

    pub(super) fn watches(&self, list: &mut Vec<(Id, Watch)>) {
        // What a key's root sends comes in bursts, and its pauses mean nothing.
        let watch = if self.owner().is_some() { Watch::Close } else { Watch::Steady };
        list.extend(self.parent().map(|parent| (parent, watch)));
        // A dead child costs only what is sent to it, and is probed before it is relied on.
        list.extend(self.children.iter().map(|child| (child.id(), Watch::Hold)));
    }

    pub(crate) fn follow(&mut self, cx: &mut Context, source: Source) {
        self.follows += 1;
        let old = self.source.as_ref().map_or(source.filter, |old| old.filter);
        let filter = old.or(source.filter);
        self.source = Some(source.through(filter));
        let served = match self.place {
            Place::None => false,
            Place::Searching { .. } => old == filter,
            Place::Child { filter: granted, .. } => granted.covers(filter),
            Place::Root { .. } => true,
        };
        if !served {
            self.tell_parent(cx, Body::Leave(self.attempt));
            self.detach(cx, Reason::Move);
        }
    }

    pub(crate) fn unfollow(&mut self, cx: &mut Context) {
        self.follows = self.follows.saturating_sub(1);
        self.unfollowed = cx.now();
        if self.follows == 0 && !self.children.is_empty() {
            self.tell_parent(cx, Body::Retire(self.attempt));
        }
    }

    pub(crate) fn root(&mut self, cx: &mut Context, keyed: bool) {
        if !self.is_root() {
            self.tell_parent(cx, Body::Leave(self.attempt));
            self.dismiss_all(cx, Reason::Move);
            (self.place, self.signer) = (Place::Root { keyed }, None);
            self.replace_table(cx, Vec::new());
        }
    }

    pub(crate) fn close(&mut self, cx: &mut Context) {
        match self.place {
            Place::Root { keyed: true } => self.detach(cx, Reason::Move),
            Place::Root { keyed: false } => {
                let signature = self.needs_signatures().then(|| cx.signer().sign(CLOSING, &[]));
                self.end(cx, &signature.unwrap_or_default());
            }
            _ => {}
        }
    }

    pub(crate) fn set_item(&mut self, cx: &mut Context, item: Item) -> Result<(), Error> {
        let Item { number: item, value, keep, marks } = item;
        let lifetime_ms = match keep {
            Keep::For(span) => span.as_millis().clamp(1, u32::MAX.into()) as u32,
            _ => 0,
        };
        let serial = if keep == Keep::Latest { self.table.next_serial() } else { 0 };
        let last = keep == Keep::Not;
        let mut change = Change { item, value, lifetime_ms, last, serial, marks, ..<_>::default() };
        if self.is_root() && self.needs_signatures() {
            sign_change(cx, &mut change);
        }
        if !self.is_root() || self.apply(cx, change) { Ok(()) } else { Err(Error::TableFull) }
    }

    pub(super) fn check_root(&mut self, cx: &mut Context) {
        if self.place == (Place::Root { keyed: true }) && !cx.overlay.owns(self.key) {
            emit(cx, FeedEvent::Moved);
            self.detach(cx, Reason::Move);
        }
    }

    pub(super) fn on_message(&mut self, cx: &mut Context, from: Id, body: Body) -> Handled {
        match body {
            Body::Change(change) if self.parent() == Some(from) => self.on_change(cx, change),
            Body::Adopt(adopt) => return self.on_adopt(cx, from, adopt),
            Body::Dismiss(dismiss) => self.on_dismiss(cx, from, dismiss),
            // Only this very attempt, since a restarted peer declines its former, higher ones.
            Body::Leave(ended) => self.children.retain(|it| it.id() != from || it.attempt != ended),
            Body::Retire(attempt) => {
                let child = self.children.iter_mut().find(|child| child.id() == from);
                child.into_iter().for_each(|child| child.retired |= child.attempt == attempt);
            }
            Body::Join(join) if self.parent() == Some(from) => {
                return self.on_passed(cx, from, join);
            }
            Body::Change(_) | Body::Join(_) => {}
        }
        Ok(())
    }

    pub(super) fn on_lost(&mut self, cx: &mut Context, peer: Id) {
        // Its adoption may have gone out on a new link, since the news of a loss waits its turn.
        for child in self.children.extract_if(.., |child| child.id() == peer) {
            child.dismiss(cx, Reason::Move, &[]);
        }
        match self.place {
            Place::Child { parent, depth, .. } if parent == peer => {
                self.detach(cx, if depth == 1 { Reason::Broken } else { Reason::Move });
            }
            _ if self.awaits_owner(peer) => emit(cx, FeedEvent::Broken),
            _ => {}
        }
    }

    /// Takes a change into the table and passes it on. Returns whether it was taken.
    fn apply(&mut self, cx: &mut Context, change: Change) -> bool {
        let old = self.table.marks(change.item);
        if !self.table.apply(&change, cx.now()) {
            return false;
        }
        self.report(cx, &change);
        self.meter.add(change.value.len());
        self.pass_on(cx, change, old);
        true
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context) {
        let (now, followed) = (cx.now(), self.follows > 0);
        self.table.lapse(now, |item| _ = followed.then(|| emit(cx, FeedEvent::Lapsed { item })));
        if self.meter.since + METERING <= now {
            self.meter.read(cx, self.children.len());
            self.shed(cx);
            self.check_root(cx);
        }
        match self.place {
            Place::Searching { retry } if retry <= now => self.join(cx),
            Place::Child { .. } if !followed && self.unfollowed + LINGER <= now => {
                self.dismiss_all(cx, Reason::Move);
            }
            _ => self.send_tables(cx),
        }
    }

    /// Leaves the tree if nobody has a use for this peer's place in it. Returns whether it has.
    pub(super) fn retire_if_spent(&mut self, cx: &mut Context) -> bool {
        let spent = !self.is_root() && !self.is_followed();
        if spent {
            self.tell_parent(cx, Body::Leave(self.attempt));
            cx.shared.load -= self.meter.load;
        }
        spent
    }

    fn parent(&self) -> Option<Id> {
        if let Place::Child { parent, .. } = self.place { Some(parent) } else { None }
    }

    pub(super) fn owner(&self) -> Option<&Contact> {
        self.source.as_ref()?.owner.as_ref()
    }

    /// Whether this peer has asked the feed's owner for a place, and that owner is `peer`.
    fn awaits_owner(&self, peer: Id) -> bool {
        matches!(self.place, Place::Searching { .. })
            && self.owner().is_some_and(|it| it.id() == peer)
    }

    fn tell_parent(&self, cx: &mut Context, body: Body) {
        if let Some(parent) = self.parent() {
            cx.overlay.send(parent, &parcel(cx.key, body), Class::Upkeep);
        }
    }

    fn report(&self, cx: &mut Context, change: &Change) {
        if self.follows > 0 {
            let (item, value) = (change.item, change.value.clone());
            emit(cx, FeedEvent::Changed { item, value, keep: keep(change) });
        }
    }

    /// Gives up the place in the tree. The subtree goes too, so whoever joins has no children, and
    /// no loop can last.
    fn detach(&mut self, cx: &mut Context, reason: Reason) {
        self.dismiss_all(cx, reason);
        (self.place, self.signer) = (Place::None, None);
        match reason {
            _ if self.follows == 0 => return,
            Reason::Closed => return emit(cx, FeedEvent::Closed),
            Reason::Broken => emit(cx, FeedEvent::Broken),
            Reason::Move => {}
        }
        self.search(cx);
    }

    fn search(&mut self, cx: &mut Context) {
        self.attempt = cx.next_attempt();
        self.join(cx);
    }

    fn join(&mut self, cx: &mut Context) {
        self.place = Place::Searching { retry: cx.now() + RETRY };
        let leaving = cx.overlay.standing() == Standing::Leaving;
        let Some(Source { name, owner, filter }) = self.source.as_ref().filter(|_| !leaving) else {
            return;
        };
        let (key, name, attempt) = (Some(cx.key.into()), name.clone(), self.attempt);
        let mut join = Join { key, name, attempt, filter: filter.encode(), ..Join::default() };
        join.time_ms = cx.overlay.clock().as_micros() / 1000;
        join.signature = cx.signer().sign(JOIN, &join_text(&join));
        if let Some(owner) = owner {
            cx.overlay.send_to(owner, &parcel(cx.key, Body::Join(join)), Class::Upkeep);
            // A link that has been idle may lead to a dead peer.
            cx.overlay.probe(owner.id(), RETRY);
        } else {
            let join = Join { contact: cx.overlay.contact().encode(), ..join };
            let join = message(cx.key, Body::Join(join));
            let routed = cx.overlay.route(cx.key, FEED_PROTOCOL, &join, Class::Upkeep);
            cx.within_limit(routed.is_ok());
        }
    }

    fn on_change(&mut self, cx: &mut Context, change: Change) {
        let direct = matches!(self.place, Place::Child { depth: 1, .. });
        match self.signer.as_deref().filter(|_| !direct) {
            Some(_) if self.table.has_had(&change) => {}
            // It may be a late one under an earlier root, so the parent is not blamed.
            Some(root) if verify_change(cx, root, &change).is_err() => {}
            _ => _ = self.apply(cx, change),
        }
    }

    fn on_adopt(&mut self, cx: &mut Context, from: Id, adopt: Adopt) -> Handled {
        let awaited =
            matches!(self.place, Place::Searching { .. }) && adopt.attempt == self.attempt;
        let signer =
            (!adopt.root.is_empty()).then(|| PublicKey::decode(&adopt.root)).transpose()?;
        let root = signer.map_or(from, |key| key.id());
        let owner = self.owner().map(Contact::id);
        if awaited && owner.map_or_else(|| could_own(cx.overlay, root, cx.key), |it| it == root) {
            if let Some(signer) = &signer {
                adopt.items.iter().try_for_each(|item| verify_change(cx, signer, item))?;
            }
            let depth = if signer.is_some() { adopt.depth.max(2) } else { 1 };
            self.place = Place::Child { parent: from, depth, filter: Sieve::decode(adopt.filter) };
            self.signer = signer.map(Box::new);
            self.replace_table(cx, adopt.items);
            emit(cx, FeedEvent::Attached);
        } else if self.parent() != Some(from) || adopt.attempt != self.attempt {
            cx.overlay.send(from, &parcel(cx.key, Body::Leave(adopt.attempt)), Class::Upkeep);
            // A late join of this peer's former self has taken its place at the parent.
            if self.parent() == Some(from) {
                self.detach(cx, Reason::Move);
            }
        }
        Ok(())
    }

    fn on_dismiss(&mut self, cx: &mut Context, from: Id, dismiss: Dismiss) {
        let entitled = self.parent() == Some(from) || self.awaits_owner(from);
        if dismiss.attempt != self.attempt || !entitled {
            return;
        }
        // Only an owner can close a feed for good.
        let mut closes = |it: &Contact| {
            it.id() == from
                || cx.signer().verify(&it.key(), CLOSING, &[], &dismiss.signature).is_ok()
        };
        match dismiss.reason() {
            Reason::Closed if self.owner().is_some_and(&mut closes) => {
                self.end(cx, &dismiss.signature)
            }
            Reason::Closed => self.detach(cx, Reason::Move),
            reason => self.detach(cx, reason),
        }
    }

    /// Passes on the owner's word that the feed is closed.
    fn end(&mut self, cx: &mut Context, signature: &[u8]) {
        self.children.drain(..).for_each(|child| child.dismiss(cx, Reason::Closed, signature));
        self.detach(cx, Reason::Closed);
    }

    /// Takes a whole table, and reports how it differs from the old one.
    fn replace_table(&mut self, cx: &mut Context, items: Vec<Change>) {
        let old = std::mem::take(&mut self.table);
        for change in items {
            if self.table.apply(&change, cx.now()) && old.get(change.item) != Some(&change.value) {
                self.report(cx, &change);
            }
        }
        for item in old.keys().filter(|&item| self.follows > 0 && self.table.get(item).is_none()) {
            emit(cx, FeedEvent::Lapsed { item });
        }
    }
}

/// Its children.
impl Feed {
    /// `fresh` says that the feed was opened for this join, so that its table is yet to be filled.
    pub(super) fn on_join(&mut self, cx: &mut Context, joiner: Contact, join: Join, fresh: bool) {
        let Some((depth, own)) = self.reach() else { return };
        let mut filter = Sieve::decode(join.filter);
        if joiner.id() == cx.me() || depth >= MAX_DEPTH || !own.covers(filter) {
            return;
        }
        let known = self.children.iter().any(|child| child.id() == joiner.id());
        if !known && self.children.len() >= self.capacity(cx) {
            if self.pass_down(cx, &joiner, &join) {
                return;
            }
            // One child too many, which gets everything and so can take whoever comes next.
            filter = own;
        }
        let (attempt, signed) = (join.attempt, !self.is_root());
        let same = |child: &Child| child.contact == joiner && child.attempt >= attempt;
        if !self.children.iter().any(same) && cx.link(&joiner) {
            self.children.retain(|child| child.id() != joiner.id());
            self.children.push(Child {
                contact: joiner,
                attempt,
                filter,
                told: false,
                retired: false,
                signed,
                passed: 0,
            });
        }
        if !fresh {
            self.send_tables(cx);
        }
    }

    /// Takes a join from the parent. The root's first one brings the signatures of the items.
    fn on_passed(&mut self, cx: &mut Context, from: Id, mut join: Join) -> Handled {
        let joiner = Contact::decode(&join.contact)?;
        let items = std::mem::take(&mut join.items);
        if let (None, Some(root)) = (&self.signer, cx.overlay.contact_of(from)) {
            self.signer = Some(Box::new(root.key()));
            for change in items {
                // Only a change that may be lost can be news.
                let news = change.serial != 0 && self.table.get(change.item) != Some(&change.value);
                if self.table.apply(&change, cx.now()) && news {
                    self.report(cx, &change);
                }
            }
        }
        if is_genuine(cx, &joiner, &join) {
            self.on_join(cx, joiner, join, false);
        }
        Ok(())
    }

    /// Returns whether it has adopted a joiner that was on its way to the root.
    pub(super) fn intercept(&mut self, cx: &mut Context, joiner: Contact, join: &Join) -> bool {
        let Place::Child { parent, depth, filter } = self.place else { return false };
        let adopts = self.follows > 0
            && self.signer.is_some()
            && depth < INTERCEPT_DEPTH
            && parent != joiner.id()
            && filter.covers(Sieve::decode(join.filter))
            && self.children.len() < self.capacity(cx);
        if adopts {
            self.on_join(cx, joiner, join.clone(), false);
        }
        adopts
    }

    /// Sends a change to the children that it concerns. `old` has the marks that the item had.
    fn pass_on(&self, cx: &mut Context, change: Change, old: Option<Option<u64>>) {
        let slot = (change.item as u32).wrapping_add(1);
        let class = if change.serial == 0 { Class::Reliable } else { ordinary(cx.key, slot) };
        let (mut encoded, last) = ([None, None], keep(&change) == Keep::Not);
        for child in self.children.iter().filter(|child| child.told) {
            let held = old.is_some_and(|marks| child.filter.admits(marks));
            let wanted = child.filter.admits(change.marks);
            let copy = || if child.signed { change.clone() } else { unsigned(&change) };
            if wanted && (held || !last || old.is_none()) {
                let new = || parcel(cx.key, Body::Change(copy()));
                let encoded = encoded[usize::from(child.signed)].get_or_insert_with(new);
                cx.overlay.send(child.id(), encoded, class);
            } else if held {
                let last = Body::Change(Change { filtered: true, ..copy() });
                cx.overlay.send(child.id(), &parcel(cx.key, last), Class::Reliable);
            }
        }
    }

    /// Sends the table to the children that lack it.
    pub(super) fn send_tables(&mut self, cx: &mut Context) {
        let depth = self.reach().map_or(1, |(depth, _)| depth.saturating_add(1));
        for child in self.children.iter_mut().filter(|child| !child.told) {
            child.told = true;
            let (attempt, filter) = (child.attempt, child.filter.encode());
            let root = self.signer.as_ref().map(|root| root.encode()).unwrap_or_default();
            let items = child.items(&self.table, cx);
            let adopt = Body::Adopt(Adopt { attempt, depth, items, filter, root });
            cx.overlay.send_to(&child.contact, &parcel(cx.key, adopt), Class::Reliable);
        }
    }

    pub(super) fn dismiss_all(&mut self, cx: &mut Context, reason: Reason) {
        self.children.drain(..).for_each(|child| child.dismiss(cx, reason, &[]));
    }

    /// Whether some child needs the root's signatures.
    fn needs_signatures(&self) -> bool {
        self.children.iter().any(|child| child.signed)
    }

    /// Sends away the children that the upload budget has no room for, those without any first.
    fn shed(&mut self, cx: &mut Context) {
        let capacity = self.capacity(cx);
        if self.children.len() > capacity + 1 {
            self.children.sort_by_key(|child| (child.retired, Reverse(child.passed)));
            for child in self.children.drain(capacity..) {
                child.dismiss(cx, Reason::Move, &[]);
            }
        }
    }

    /// This peer's depth in the tree and the items that come to it, if it can have children.
    fn reach(&self) -> Option<(u32, Sieve)> {
        match self.place {
            Place::Root { .. } => Some((0, Sieve::default())),
            Place::Child { depth, filter, .. } if self.signer.is_some() => Some((depth, filter)),
            _ => None,
        }
    }

    fn capacity(&self, cx: &Context) -> usize {
        let config = cx.config();
        let most = if self.is_root() { config.mesh.max(config.fan_out) } else { config.fan_out };
        most.min(self.meter.copies(cx)).max(2)
    }

    /// Gives a joiner to a child, unless none can take it. One child is filled before the next, the
    /// youngest first, so that few must stay on to forward after their own interest has ended.
    fn pass_down(&mut self, cx: &mut Context, joiner: &Contact, join: &Join) -> bool {
        let batch = cx.config().fan_out.min(self.capacity(cx));
        let filter = Sieve::decode(join.filter);
        let able = |child: &&mut Child| child.told && !child.retired && child.filter.covers(filter);
        let children = self.children.iter_mut().rev().filter(able);
        let rank = |child: &&mut Child| {
            let unready = !cx.overlay.is_linked(child.id());
            (unready, child.passed / batch, Reverse(child.passed % batch))
        };
        let Some(child) = children.min_by_key(rank) else { return false };
        child.passed += 1;
        let mut items = Vec::new();
        if !std::mem::replace(&mut child.signed, true) {
            self.table.sign(cx);
            items = child.items(&self.table, cx);
        }
        let join = Join { contact: joiner.encode(), passed: true, items, ..join.clone() };
        // Behind the child's own adoption, if that is still on its way.
        cx.overlay.send(child.id(), &parcel(cx.key, Body::Join(join)), Class::Reliable);
        cx.overlay.probe(child.id(), PATIENCE);
        true
    }
}
