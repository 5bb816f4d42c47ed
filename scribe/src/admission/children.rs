//! The children table: whom a parent adopts, and where it sends those that it has no room for.

use std::{cmp::Reverse, time::Duration};

use palmier_overlay::{Contact, Id, Time};
use palmier_proto::scribe::Redirect;

use crate::{Config, context::Context};

/// How long a child that was redirected may take before it is redirected again.
const REDIRECT_PATIENCE: Duration = Duration::from_secs(4);
/// The most children in one tree, whatever its shape.
const MAX_CHILDREN: usize = 4096;
/// A child that is given a joiner is probed unless it was heard within this long.
const PATIENCE: Duration = Duration::from_secs(2);

/// How well a child would do as a parent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fitness {
    Unable,
    /// Only if no other can.
    Reluctant,
    Able,
}

/// What a group or a feed knows of each child, and how it shares joiners among them.
pub(crate) trait Kind {
    /// How many children a redirect names. The joiner dials them all, and takes the nearest.
    const CANDIDATES: usize;

    /// How many joiners one child is given before the next gets any.
    fn batch(config: &Config) -> usize;

    fn fitness(&self) -> Fitness;
}

pub(crate) struct Child<T> {
    pub(crate) contact: Contact,
    pub(crate) attempt: u64,
    /// The peers in its subtree, as far as it has told.
    pub(crate) size: u32,
    pub(crate) state: T,
    /// It is on this peer's LAN, and so costs no uplink.
    local: bool,
    /// Peers sent its way since it told its size, each as `CANDIDATES` shares.
    referred: usize,
    redirected: Option<Time>,
}

/// What a full parent does with a joiner.
pub(crate) enum PushDown {
    Redirect(Redirect),
    /// The join goes to this child.
    Pass(Id),
}

pub(crate) struct Children<T>(Vec<Child<T>>);

impl<T> Child<T> {
    pub(crate) fn id(&self) -> Id {
        self.contact.id()
    }

    pub(crate) fn set_size(&mut self, size: u32) {
        (self.size, self.referred) = (size.max(1), 0);
    }

    /// Whether it counts against its parent's capacity.
    fn counts(&self) -> bool {
        self.redirected.is_none() && !self.local
    }
}

impl<T> Default for Children<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Kind> Children<T> {
    pub(crate) fn iter(&self) -> std::slice::Iter<'_, Child<T>> {
        self.0.iter()
    }

    pub(crate) fn iter_mut(&mut self) -> std::slice::IterMut<'_, Child<T>> {
        self.0.iter_mut()
    }

    pub(crate) fn get_mut(&mut self, peer: Id) -> Option<&mut Child<T>> {
        self.iter_mut().find(|child| child.id() == peer)
    }

    /// Those that count against the capacity.
    pub(crate) fn counted(&self) -> impl Iterator<Item = &Child<T>> {
        self.iter().filter(|child| child.counts())
    }

    pub(crate) fn local(&self) -> impl Iterator<Item = Id> {
        self.iter().filter(|child| child.local).map(Child::id)
    }

    /// Whether peers on this one's LAN hang from it.
    pub(crate) fn is_gateway(&self) -> bool {
        self.local().next().is_some()
    }

    /// How many peers are below this one.
    pub(crate) fn size(&self) -> u32 {
        self.iter().fold(0, |sum, child| sum.saturating_add(child.size))
    }

    pub(crate) fn mark_local(&mut self, is_local: impl Fn(Id) -> bool) {
        self.iter_mut().for_each(|child| child.local = is_local(child.id()));
    }

    /// The child that a joiner is, unless it has restarted since.
    pub(crate) fn find(&self, joiner: &Contact) -> Option<&Child<T>> {
        let same = |child: &&Child<T>| child.contact.incarnation() == joiner.incarnation();
        self.iter().find(|child| child.id() == joiner.id()).filter(same)
    }

    /// Whether this attempt or a later one of the joiner has been answered.
    pub(crate) fn has_adopted(&self, joiner: &Contact, attempt: u64) -> bool {
        self.find(joiner).is_some_and(|child| child.attempt >= attempt)
    }

    /// Returns the new child, unless the join is a repeat or a limit is reached.
    pub(crate) fn adopt(
        &mut self,
        cx: &mut Context,
        contact: Contact,
        attempt: u64,
        state: T,
    ) -> Option<&mut Child<T>> {
        // Reliable messages are queued for it from now on, even while the link opens.
        if self.has_adopted(&contact, attempt)
            || !cx.within_limit(self.find(&contact).is_some() || self.0.len() < MAX_CHILDREN)
            || !cx.link(&contact)
        {
            return None;
        }
        self.remove(contact.id());
        let (size, local, referred, redirected) = (1, false, 0, None);
        self.0.push(Child { contact, attempt, size, state, local, referred, redirected });
        self.0.last_mut()
    }

    pub(crate) fn remove(&mut self, peer: Id) -> Option<Child<T>> {
        self.0.extract_if(.., |child| child.id() == peer).next()
    }

    pub(crate) fn remove_all(&mut self) -> Vec<Child<T>> {
        std::mem::take(&mut self.0)
    }

    /// Ends that very adoption. A higher attempt may be from before the peer's restart.
    pub(crate) fn on_leave(&mut self, peer: Id, attempt: u64) {
        self.0.retain(|child| (child.id(), child.attempt) != (peer, attempt));
    }

    /// Tells a peer to look elsewhere, and names some children that `suit` it.
    pub(crate) fn redirect(
        &mut self,
        cx: &Context,
        (peer, attempt): (Id, u64),
        suits: impl Fn(&T) -> bool,
    ) -> Redirect {
        let candidates = self.refer(cx, peer, T::CANDIDATES, suits).map(|it| it.contact.encode());
        Redirect { attempt, candidates: candidates.collect(), full: true }
    }

    /// Sends on a joiner for whom there is no room, unless no child `suits` it. It gets a redirect
    /// if it `should_search`, and otherwise its join goes to a child.
    pub(crate) fn push_down(
        &mut self,
        cx: &mut Context,
        (joiner, attempt): (Id, u64),
        should_search: bool,
        suits: impl Fn(&T) -> bool,
    ) -> Option<PushDown> {
        if should_search {
            let redirect = self.redirect(cx, (joiner, attempt), suits);
            return (!redirect.candidates.is_empty()).then_some(PushDown::Redirect(redirect));
        }
        let child = self.refer(cx, joiner, 1, suits).next()?.id();
        cx.overlay.probe(child, PATIENCE);
        Some(PushDown::Pass(child))
    }

    /// Redirects the children beyond a capacity: the unfit, leaves and far ones first. They are
    /// served until they leave.
    pub(crate) fn offload(&mut self, cx: &Context, capacity: usize) -> Vec<(Id, Redirect)> {
        let excess = self.counted().count().saturating_sub(capacity);
        if excess == 0 {
            return Vec::new();
        }
        let mut order = Vec::from_iter(self.iter_mut().filter(|child| child.counts()));
        order.sort_by_key(|child| {
            let round_trip = cx.overlay.round_trip(child.id()).unwrap_or(Duration::MAX);
            (child.state.fitness(), child.size, Reverse(round_trip))
        });
        order.truncate(excess);
        order.iter_mut().for_each(|child| child.redirected = Some(cx.now()));
        let moving = Vec::from_iter(order.iter().map(|child| (child.id(), child.attempt)));
        moving.into_iter().map(|child| (child.0, self.redirect(cx, child, |_| true))).collect()
    }

    /// Counts those again that have not followed a redirect in time.
    pub(crate) fn expire_redirects(&mut self, now: Time) {
        for child in self.iter_mut() {
            child.redirected.take_if(|since| *since + REDIRECT_PATIENCE <= now);
        }
    }

    /// Picks among the fittest children those with the fewest full batches below them, which keeps
    /// the tree shallow. A batch that is begun is filled first, and the youngest child begins.
    fn refer(
        &mut self,
        cx: &Context,
        joiner: Id,
        count: usize,
        suits: impl Fn(&T) -> bool,
    ) -> impl Iterator<Item = &Child<T>> {
        let open = |it: &&mut Child<T>| it.counts() && it.id() != joiner && suits(&it.state);
        let mut children = Vec::from_iter(self.iter_mut().rev().filter(open));
        let best = children.iter().map(|child| child.state.fitness()).max();
        children.retain(|it| Some(it.state.fitness()) == best && best > Some(Fitness::Unable));
        let batch = T::batch(cx.config()).saturating_sub(1) * T::CANDIDATES + 1;
        children.sort_by_key(|child| {
            let below = (child.size as usize - 1).saturating_mul(T::CANDIDATES);
            let shares = below.saturating_add(child.referred);
            (!cx.overlay.is_linked(child.id()), shares / batch, Reverse(shares % batch))
        });
        children.into_iter().take(count).map(move |child| {
            child.referred = child.referred.saturating_add(T::CANDIDATES / count);
            &*child
        })
    }
}
