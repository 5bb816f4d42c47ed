//! What this peer's observers see.
//!
//! [`cells`] follows the cells around them, which fill the [`catalogue`] with coarse updates. Each
//! [`observer`] is matched against the catalogue, and that is where an entity enters its view. The
//! peer's [`attention`] then picks the owners to whom it has [`subscriptions`] for detail. All
//! observers share those, the cells and the catalogue, so nothing is fetched twice.

mod attention;
mod budget;
mod catalogue;
mod cells;
mod inflow;
mod known;
mod mounting;
mod observer;
mod protocols;
mod sharing;

mod subscription;
mod subscriptions;

use self::protocols::Protocols;

use std::time::Duration;

use palmier_overlay::{Alarm, Id, Malformed, Map, SharedTime, Time, Watch};
use palmier_proto::streams::{Packet, Shared, Sight};
use palmier_scribe::FeedEvent;

use self::{
    attention::Attention,
    budget::Budget,
    catalogue::Catalogue,
    cells::{Cells, Changed},
    observer::{Observer, Terms},
    subscription::Grade,
    subscriptions::Subscriptions,
};
pub(super) use self::{
    known::{Detailed, Known},
    observer::{Viewpoint, distance_step},
};
use super::{
    Rules,
    attachment::Attachment,
    coarse::CoarseUpdate,
    streams::packet::{Acknowledgement, Packed},
};
use crate::{
    Crowd, Entity, Error, Layer, Seen,
    context::Context,
    inbox::Cause,
    limits::{MAX_ATTACHMENT_DEPTH, MAX_PRIORITY, MAX_REWIND},
    motion::ReplicatedState,
    store::Done,
};

/// Tier two runs this often, and up to once a frame when there is news.
const MATCHING: Duration = Duration::from_millis(100);
const FRAME: Duration = Duration::from_millis(10);
/// The cells are chosen anew this often, and at once when their shape changes.
const COVERING: Duration = Duration::from_millis(300);
/// How far off the position of a cause may be, in metres.
const ROUNDING: f64 = 1.0;
/// With more observers than this, it is quicker to search for each than to show each all news.
const FEW_OBSERVERS: usize = 8;

#[derive(Default)]
pub(crate) struct View {
    observers: Map<Entity, Observer>,
    pub(super) protocols: Protocols,
    cells: Cells,
    catalogue: Catalogue,
    subscriptions: Subscriptions,
    attention: Attention,
    budget: Budget,
    /// When the game was last told what is new, and when all was last searched.
    matched: Time,
    searched: Time,
    /// Whether something has changed since then that takes a search.
    news: bool,
    next_cover: Time,
    pub(super) alarm: Alarm,
}

impl View {
    pub(crate) fn add_protocol(&mut self, cx: &Context, rules: Rules) -> Result<(), Error> {
        self.protocols.add(rules)?;
        self.note_news(cx);
        Ok(())
    }

    pub(crate) fn remove_protocol(&mut self, cx: &Context, name: &str) {
        self.protocols.remove(name);
        self.note_news(cx);
    }

    pub(crate) fn lend_protocols(&mut self, cx: &Context, all: impl Iterator<Item = Rules>) {
        self.protocols.lend(all);
        self.note_news(cx);
    }

    pub(crate) fn visible(&mut self, cx: &mut Context, observer: Entity) -> Vec<Seen> {
        // With many observers a frame is many calls, and each must not start a pass of its own.
        if self.has_news() && (self.observers.len() == 1 || self.matched + FRAME <= cx.now()) {
            self.run_match(cx);
        }
        let shown = self.observers.get(&observer).into_iter().flat_map(|it| it.shown.keys());
        let draw = |&entity| {
            let seen = self.catalogue.get_mut(entity)?.draw(cx.clock());
            Some(mounting::drawn(&self.catalogue, seen, cx.clock()))
        };
        shown.filter_map(draw).collect()
    }

    pub(crate) fn drawn_at(&self, cx: &Context, entity: Entity, time: SharedTime) -> Option<Seen> {
        let recent = time <= cx.clock() && cx.clock() - time <= MAX_REWIND;
        let seen = self.known(entity).filter(|_| recent)?.drawn_at(time)?;
        Some(mounting::drawn(&self.catalogue, seen, time))
    }

    /// Puts an entity where its parent is drawn, if it has one.
    pub(super) fn mounted(&self, clock: SharedTime, seen: Seen) -> Seen {
        mounting::drawn(&self.catalogue, seen, clock)
    }

    pub(super) fn check_parent(
        &self,
        now: Time,
        child: Entity,
        parent: Entity,
    ) -> Result<(), Error> {
        self.known(parent).filter(|known| known.exists(now)).ok_or(Error::UnknownOwner)?;
        let chain = mounting::chain(&self.catalogue, parent).map(|it| it.parent);
        let mut chain = [parent].into_iter().chain(chain).enumerate();
        let fits = chain.all(|(depth, it)| it != child && depth < MAX_ATTACHMENT_DEPTH);
        fits.then_some(()).ok_or(Error::BadParent)
    }

    /// Where a place on a parent is predicted to be now.
    pub(super) fn seat(
        &self,
        clock: SharedTime,
        child: Entity,
        on: Attachment,
    ) -> Option<([f64; 3], Layer)> {
        let parent = self.known(on.parent).filter(|_| on.parent != child)?.reported(clock);
        let parent = mounting::mount(&self.catalogue, parent, &|it: &Known| {
            it.is_vouched().then(|| it.reported(clock))
        });
        let mut seat = parent.clone();
        on.mount(&mut seat, &parent);
        Some((seat.position, parent.layer))
    }

    /// Has a parent and its own parents followed for a while longer, in view or not. Returns how often
    /// it has teleported, unless it is gone.
    pub(super) fn keep_following(&mut self, cx: &Context, parent: Entity) -> Option<u64> {
        let known = self
            .catalogue
            .get(parent)
            .filter(|it| it.exists(cx.now()) && !it.is_silent(cx.now()))?;
        let above = mounting::chain(&self.catalogue, parent).take(MAX_ATTACHMENT_DEPTH);
        for Known { coarse, .. } in
            above.filter_map(|it| self.catalogue.get(it.parent)).chain([known])
        {
            if coarse.owner != cx.me() {
                self.subscriptions.want(
                    cx.now(),
                    coarse.owner,
                    (coarse.entity, coarse.generation),
                    Grade::default(),
                );
                self.alarm.set(cx.now() + MATCHING);
            }
        }
        Some(known.track().jumps)
    }

    /// Says how many entities that migrate this peer owns.
    pub(super) fn set_load(&mut self, load: u32) {
        self.subscriptions.outlook.load = load;
    }

    pub(crate) fn set_priority(
        &mut self,
        cx: &Context,
        entity: Entity,
        priority: f64,
    ) -> Result<(), Error> {
        Error::check_number("a priority", priority, MAX_PRIORITY.recip(), MAX_PRIORITY)?;
        self.catalogue.get_mut(entity).ok_or(Error::UnknownOwner)?.priority = priority as f32;
        self.note_news(cx);
        Ok(())
    }

    pub(crate) fn crowds(&self, observer: Entity) -> Vec<Crowd> {
        self.observers.get(&observer).map(|it| it.crowds.clone()).unwrap_or_default()
    }

    /// Whether it sees too many owners to have a stream from each.
    pub(super) fn is_crowded(&self) -> bool {
        self.attention.crowded
    }

    pub(super) fn known(&self, entity: Entity) -> Option<&Known> {
        self.catalogue.get(entity)
    }

    /// The other peer whose game moves an entity.
    pub(super) fn owner_of(&self, entity: Entity) -> Option<Id> {
        let known = self.known(entity).filter(|it| it.ended.is_none() && !it.own)?;
        (!known.coarse.kind.is_unowned()).then_some(known.coarse.owner)
    }

    /// The entities without an owner that observers have wanted since the last call.
    pub(super) fn take_orphans(&mut self) -> Vec<Entity> {
        std::mem::take(&mut self.catalogue.orphans)
    }

    /// How far an entity is from each player that sees it in detail, or would with this many times
    /// its reach. Each distance comes in metres, and as a share of the reach.
    pub(super) fn distances(
        &self,
        cx: &Context,
        to: &Known,
        reaches: f64,
    ) -> impl Iterator<Item = (f64, f64)> {
        let (CoarseUpdate { size, attributes, layer, .. }, clock) = (&to.coarse, cx.clock());
        self.observers.values().filter_map(move |Observer { viewpoint, .. }| {
            let Viewpoint { interest, track, .. } = viewpoint;
            let offset = to.position(clock) - track.position(clock);
            let sees =
                interest.admits(*size, *attributes) && interest.gap(offset / reaches) <= *size;
            let counts = viewpoint.is_player && viewpoint.layer == *layer && !interest.coarse;
            (sees && counts)
                .then(|| (offset.length(), (offset.length() / interest.reach()).min(1.0)))
        })
    }

    /// Adds a protocol unless one has its name.
    pub(super) fn know_protocol(&mut self, cx: &Context, rules: &Rules) -> Result<(), Error> {
        if self.protocols.of_game(&rules.name).is_some() {
            return Ok(());
        }
        self.add_protocol(cx, rules.clone())
    }

    /// Says where one of this peer's entities is and what it wants to see, if anything.
    pub(super) fn set_viewpoint(
        &mut self,
        cx: &mut Context,
        entity: Entity,
        viewpoint: Option<Viewpoint>,
    ) {
        let Some(viewpoint) = viewpoint else {
            if let Some(mut observer) = self.observers.swap_remove(&entity) {
                observer.show(cx, &mut self.catalogue, &[]);
            }
            return;
        };
        let old = self.observers.get(&entity).map(|observer| &observer.viewpoint);
        if old.is_none_or(|old| {
            (old.interest, old.track.jumps) != (viewpoint.interest, viewpoint.track.jumps)
        }) {
            self.next_cover = cx.now();
            self.note_news(cx);
        }
        match self.observers.get_mut(&entity) {
            Some(observer) => observer.viewpoint = viewpoint,
            None => _ = self.observers.insert(entity, Observer::new(entity, viewpoint)),
        }
    }

    /// Own entities are seen without the network, and exactly.
    pub(super) fn see_own(&mut self, cx: &mut Context, coarse: CoarseUpdate) {
        self.catalogue.see_own(cx, coarse);
        self.alarm.set(cx.now() + MATCHING);
    }

    /// Ends an entity that has left this peer, unless its next owner has been heard of.
    pub(super) fn disown(&mut self, cx: &mut Context, entity: Entity) {
        if let Some(known) = self.known(entity).filter(|known| known.own) {
            self.see_own(cx, known.coarse.tombstone());
        }
    }

    pub(super) fn on_handover(&mut self, cx: &Context, entity: Entity, receiver: Id) {
        self.catalogue.on_handover((cx.me(), entity), receiver);
    }

    /// Takes the answer to the read of a disputed entity's record.
    pub(super) fn on_record(&mut self, cx: &mut Context, done: &Done) {
        if let Some(entity) = self.catalogue.on_record(cx, done) {
            self.cells.recall(cx, &mut self.catalogue, entity);
            self.note_news(cx);
        }
    }

    pub(super) fn move_own(&mut self, cx: &Context, entity: Entity, truth: ReplicatedState) {
        let watched = self.observers.len() > usize::from(self.observers.contains_key(&entity));
        if self.catalogue.move_own(cx, entity, truth) && watched {
            self.catalogue.touched.insert(entity, ());
            self.wake(cx);
        }
    }

    /// Returns the entities that the cell has dropped.
    pub(super) fn on_feed(
        &mut self,
        cx: &mut Context,
        feed: Id,
        event: &FeedEvent,
    ) -> Result<Vec<Entity>, Malformed> {
        if let FeedEvent::Changed { value, .. } = event {
            self.budget.add(value.len());
        }
        let mut lapsed = Vec::new();
        match self.cells.on_event(cx, &mut self.catalogue, (feed, event), &mut lapsed)? {
            Some(Changed::Shape) => {
                self.next_cover = cx.now();
                self.wake(cx);
            }
            Some(Changed::Entities) => self.note_news(cx),
            None => {}
        }
        Ok(lapsed)
    }

    /// Takes a packet of an owner's stream, which took so many bytes.
    pub(super) fn on_packet(
        &mut self,
        cx: &mut Context,
        (owner, bytes): (Id, usize),
        packet: (Packet, &Packed),
    ) -> Result<(), Malformed> {
        self.budget.add(bytes);
        self.news |= packet.0.ends.iter().any(|end| end.receiver.is_some());
        self.wake(cx);
        self.subscriptions.on_packet(cx, &mut self.catalogue, owner, packet)
    }

    /// Returns the owner and the packet in it, if that is for this peer.
    pub(super) fn on_shared(
        &mut self,
        cx: &mut Context,
        from: Id,
        shared: Shared,
    ) -> Result<Option<(Id, Packet)>, Malformed> {
        self.subscriptions.on_shared(cx, from, shared)
    }

    pub(super) fn on_unshared(&mut self, cx: &mut Context, gateway: Id, owner: Id) {
        self.subscriptions.on_unshared(cx, gateway, Some(owner));
    }

    pub(super) fn on_reset(&mut self, cx: &mut Context, owner: Id, epoch: u64) {
        self.subscriptions.on_reset(cx, owner, epoch);
    }

    pub(super) fn on_lost(&mut self, cx: &mut Context, peer: Id) {
        self.subscriptions.on_unshared(cx, peer, None);
        self.subscriptions.on_lost(cx, &mut self.catalogue, peer);
    }

    /// Whether a peer's entity is yet to come into view. If that is `new` to ask, so is the owner.
    pub(crate) fn expects(
        &mut self,
        (now, clock): (Time, SharedTime),
        owner: Id,
        cause: Cause,
        new: bool,
    ) -> bool {
        let Cause { entity, generation, position, layer } = cause;
        let told = |it: &Known| it.detail.is_some() || it.is_shown(now) || it.broken.is_some();
        if self.known(entity).is_some_and(|it| told(it) || it.ended.is_some() && !it.is_overtaken())
        {
            return self.catalogue.touched.contains_key(&entity)
                && !self.known(entity).is_some_and(|it| it.is_shown(now));
        } else if !new {
            return self.subscriptions.expects(owner, entity);
        }
        let sees = |Observer { viewpoint: it, .. }: &Observer| {
            let gap = it.interest.gap(position - it.track.position(clock));
            !it.interest.coarse && it.layer == layer && gap <= ROUNDING
        };
        let asks =
            self.observers.values().any(sees) && self.attention.allows(&self.subscriptions, owner);
        if asks {
            self.subscriptions.want(now, owner, (entity, generation), Grade::default());
            self.news = true;
            self.alarm.set(now.max(self.matched + FRAME));
        }
        asks
    }

    /// Whether this peer has asked an owner for a stream, and has had no answer.
    pub(super) fn awaits(&self, owner: Id) -> bool {
        self.subscriptions.awaits(owner)
    }

    pub(super) fn acknowledge(&mut self, owner: Id) -> Option<Acknowledgement> {
        self.subscriptions.acknowledge(owner)
    }

    pub(super) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.subscriptions.neighbours(list);
    }

    /// Lets go of every feed and stream.
    pub(super) fn close(&mut self, cx: &mut Context) {
        self.cells.release(cx, &mut self.catalogue, Time::NEVER);
        self.subscriptions.flush(cx, &mut self.catalogue, Time::NEVER);
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context) {
        let now = cx.now();
        if !self.alarm.ring(now) {
            return;
        }
        if self.next_cover <= now && cx.has_joined() {
            self.next_cover = now + COVERING;
            self.budget.review(now, cx.config.download);
            self.cells.note_splits();
            let choose = |it| self.cells.choose(cx, &mut self.catalogue, it, self.budget.focus);
            self.attention.foresee(&Vec::from_iter(self.observers.values_mut().map(choose)));
            self.cells.release(cx, &mut self.catalogue, now);
        }
        if self.next_match() <= now {
            self.run_match(cx);
        }
        let idle =
            self.observers.is_empty() && self.cells.is_empty() && self.subscriptions.is_empty();
        let due = if idle { self.catalogue.due().max(now + MATCHING) } else { self.next_match() };
        self.alarm.set(due);
    }

    fn has_news(&self) -> bool {
        self.news || !self.catalogue.touched.is_empty()
    }

    fn next_match(&self) -> Time {
        if self.has_news() { self.matched + FRAME } else { self.searched + MATCHING }
    }

    fn note_news(&mut self, cx: &Context) {
        self.news = true;
        self.wake(cx);
    }

    fn wake(&mut self, cx: &Context) {
        self.alarm.set(cx.now().max(self.matched + FRAME));
    }

    fn run_match(&mut self, cx: &mut Context) {
        let (now, terms) =
            (cx.now(), Terms { protocols: &self.protocols, focus: self.budget.focus });
        let mut searches =
            self.news || self.searched + MATCHING <= now || self.observers.len() > FEW_OBSERVERS;
        for (entity, ()) in std::mem::take(&mut self.catalogue.touched) {
            let Some(known) = self.catalogue.get_mut(entity) else { continue };
            let more = known.advance(now);
            searches =
                searches || !self.observers.values_mut().all(|it| it.touch(cx, known, terms));
            self.catalogue.touched.extend(more.then_some((entity, ())));
        }
        self.matched = now;
        if searches {
            self.search(cx);
        }
    }

    /// Matches every observer against all that is known, and asks for the detail that they need.
    fn search(&mut self, cx: &mut Context) {
        let Self { observers, catalogue, subscriptions, .. } = self;
        let (now, terms) =
            (cx.now(), Terms { protocols: &self.protocols, focus: self.budget.focus });
        (self.searched, self.news) = (now, false);
        let found =
            Vec::from_iter(observers.values_mut().map(|it| it.search(cx, catalogue, terms)));
        self.attention.direct(cx, catalogue, subscriptions, found.iter().flatten());
        for (observer, candidates) in observers.values_mut().zip(&found) {
            observer.show(cx, catalogue, candidates);
        }
        // Its next owner's word replaces this peer's last, which else would stay for good.
        for entity in std::mem::take(&mut catalogue.departed) {
            if let Some(Known { coarse, .. }) =
                catalogue.get(entity).filter(|it| it.coarse.owner != cx.me())
            {
                subscriptions.want(
                    now,
                    coarse.owner,
                    (entity, coarse.generation),
                    Grade::default(),
                );
            }
        }
        // Only now, so that nothing is forgotten before it has left, however long the peer slept.
        for entity in catalogue.review(cx) {
            self.cells.recall(cx, catalogue, entity);
        }
        subscriptions.outlook.sight =
            sight(observers.values()).unwrap_or(subscriptions.outlook.sight);
        subscriptions.flush(cx, catalogue, now);
    }
}

/// What some observers see between them in detail, if anything.
fn sight<'a>(observers: impl Iterator<Item = &'a Observer>) -> Option<Sight> {
    let interests = observers.map(|it| it.viewpoint.interest).filter(|interest| !interest.coarse);
    let each = interests.map(|it| (it.furthest(), it.with, it.without));
    let (reach, with, without) = each.reduce(|a, b| (a.0.max(b.0), a.1 & b.1, a.2 & b.2))?;
    // In steps, so that a view that grows in every frame need not be told in each.
    Some(Sight { reach: ((2.0 * reach.log2()).ceil() / 2.0).exp2() as f32, with, without })
}
