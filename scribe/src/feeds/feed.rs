//! One peer's place in one feed, and the way of a change through it.

use std::time::Duration;

use palmier_overlay::{Class, Contact, Id, PublicKey, SharedTime, Standing, Time, Watch};
use palmier_proto::feeds::{Adopt, Change, Dismiss, Join, Reason, message::Body};
use prost::Message;

use super::{
    Item, Sieve, Source,
    children::Child,
    emit, message, parcel,
    table::{Table, keep, sign_change, verify_change},
};
use crate::{
    Error, FEED_PROTOCOL, FeedEvent, Keep, Tree,
    context::{Context, Handled},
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

#[derive(Default, Clone, Copy, PartialEq)]
pub(super) enum Place {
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

#[derive(Default)]
pub(crate) struct Feed {
    pub(super) key: Id,
    pub(super) place: Place,
    pub(crate) table: Table,
    pub(super) children: Vec<Child>,
    pub(super) meter: Meter,
    /// How many calls of the layer above follow it.
    pub(super) follows: u32,
    /// The peer whose join has made this one the root.
    pub(crate) opener: Option<Id>,
    /// The root's key, if this peer is a child whose items are signed. Only then can it pass them on.
    pub(super) signer: Option<Box<PublicKey>>,
    /// The last stamp that this peer has given out as the root.
    pub(super) stamp: u64,
    source: Option<Source>,
    attempt: u64,
    unfollowed: Time,
    next_metering: Time,
}

fn join_text(join: &Join) -> Vec<u8> {
    let Join { attempt, filter, time_ms, .. } = *join;
    Join { attempt, filter, time_ms, ..Join::default() }.encode_to_vec()
}

/// Whether a join that was passed down is the joiner's own, and recent.
pub(super) fn is_genuine(cx: &mut Context, joiner: &Contact, join: &Join) -> bool {
    cx.overlay.age(SharedTime::ZERO + Duration::from_millis(join.time_ms)) <= JOIN_LIFETIME
        && cx.signer().verify(&joiner.key(), JOIN, &join_text(join), &join.signature).is_ok()
}

impl Feed {
    pub(super) fn new(key: Id, now: Time) -> Self {
        let (meter, next_metering) = (Meter::new(now), now + METERING);
        Self { key, meter, next_metering, unfollowed: now, ..Self::default() }
    }

    pub(super) fn is_root(&self) -> bool {
        matches!(self.place, Place::Root { .. })
    }

    pub(crate) fn is_followed(&self) -> bool {
        self.follows > 0 || !self.children.is_empty()
    }

    pub(crate) fn tree(&self, me: Id) -> Tree {
        let owner = self.source.as_ref().and_then(|source| source.owner.as_ref());
        let root = match self.place {
            Place::Root { .. } => Some(me),
            Place::Child { parent, depth: 1, .. } => Some(parent),
            _ => owner.map(Contact::id),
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
                self.close_all(cx, &signature.unwrap_or_default());
                self.detach(cx, Reason::Closed);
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
            sign_change(cx, &mut change, &mut self.stamp);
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
            Body::Leave(attempt) => self.on_leave(from, attempt),
            Body::Retire(attempt) => self.on_retire(from, attempt),
            Body::Change(_) | Body::Join(_) => {}
        }
        Ok(())
    }

    pub(super) fn on_lost(&mut self, cx: &mut Context, peer: Id) {
        self.remove_child(peer);
        match self.place {
            Place::Child { parent, depth, .. } if parent == peer => {
                self.detach(cx, if depth == 1 { Reason::Broken } else { Reason::Move });
            }
            Place::Searching { .. } if self.owner() == Some(peer) => emit(cx, FeedEvent::Broken),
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
        if self.next_metering <= now {
            self.next_metering = now + METERING;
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
            cx.shared.load -= self.meter.load();
        }
        spent
    }

    pub(super) fn parent(&self) -> Option<Id> {
        if let Place::Child { parent, .. } = self.place { Some(parent) } else { None }
    }

    pub(super) fn owner(&self) -> Option<Id> {
        self.source.as_ref()?.owner.as_ref().map(Contact::id)
    }

    fn tell_parent(&self, cx: &mut Context, body: Body) {
        if let Some(parent) = self.parent() {
            cx.overlay.send(parent, &parcel(cx.key, body), Class::Upkeep);
        }
    }

    pub(super) fn report(&self, cx: &mut Context, change: &Change) {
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
            let refused = cx.overlay.route(cx.key, FEED_PROTOCOL, &join, Class::Upkeep).is_err();
            cx.shared.counters.refused += u64::from(refused);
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
        let rightful =
            || self.owner().map_or_else(|| could_own(cx.overlay, root, cx.key), |it| it == root);
        if awaited && rightful() {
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
        let refused = matches!(self.place, Place::Searching { .. }) && self.owner() == Some(from);
        if dismiss.attempt != self.attempt || self.parent() != Some(from) && !refused {
            return;
        }
        // Only an owner can close a feed for good.
        let owner = self.source.as_ref().and_then(|source| source.owner.as_ref());
        let mut closes = |it: &Contact| {
            it.id() == from
                || cx.signer().verify(&it.key(), CLOSING, &[], &dismiss.signature).is_ok()
        };
        match dismiss.reason() {
            Reason::Closed if owner.is_some_and(&mut closes) => {
                self.close_all(cx, &dismiss.signature);
                self.detach(cx, Reason::Closed);
            }
            Reason::Closed => self.detach(cx, Reason::Move),
            reason => self.detach(cx, reason),
        }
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
