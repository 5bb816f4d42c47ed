//! What this peer's observers see.
//!
//! [`cells`] follows the cells around them, which fill the [`catalogue`] with coarse updates. Each
//! [`observer`] is matched against the catalogue, and that is where an entity enters its view. All
//! observers share the cells and the catalogue, so nothing is fetched twice.

mod budget;
mod catalogue;
mod cells;
mod known;
mod observer;

use std::{sync::Arc, time::Duration};

use palmier_overlay::{Alarm, Contact, Id, Malformed, Map, Time};
use palmier_scribe::FeedEvent;

use self::{budget::Budget, catalogue::Catalogue, cells::Cells, observer::Observer};
pub(super) use self::{known::Known, observer::Viewpoint};
use super::{Rules, coarse::CoarseUpdate};
use crate::{Crowd, Entity, Error, Seen, context::Context, motion::ReplicatedState};

/// Tier two runs this often, and up to once a frame when there is news.
const MATCHING: Duration = Duration::from_millis(100);
const FRAME: Duration = Duration::from_millis(10);
/// The cells are chosen anew this often, and at once when their shape changes.
const COVERING: Duration = Duration::from_millis(300);
/// The most protocols that a peer knows.
const MAX_PROTOCOLS: usize = 4096;

type Protocols = Map<Arc<str>, Rules>;

#[derive(Default)]
pub(crate) struct View {
    observers: Map<Entity, Observer>,
    pub(super) protocols: Protocols,
    cells: Cells,
    catalogue: Catalogue,
    budget: Budget,
    matched: Time,
    /// Whether something has changed since then that the game should hear of.
    news: bool,
    next_cover: Time,
    pub(super) alarm: Alarm,
}

impl View {
    pub(crate) fn add_protocol(&mut self, cx: &Context, rules: Rules) -> Result<(), Error> {
        rules.check()?;
        let count = self.protocols.len() + usize::from(!self.protocols.contains_key(&rules.name));
        Error::check_size("the number of protocols", count, MAX_PROTOCOLS)?;
        self.protocols.insert(rules.name.clone(), rules);
        self.note_news(cx);
        Ok(())
    }

    pub(crate) fn remove_protocol(&mut self, cx: &Context, name: &str) {
        self.protocols.swap_remove(name);
        self.note_news(cx);
    }

    pub(crate) fn visible(&mut self, cx: &mut Context, observer: Entity) -> Vec<Seen> {
        // With many observers a frame is many calls, and each must not start a pass of its own.
        if self.news && (self.observers.len() == 1 || self.matched + FRAME <= cx.now()) {
            self.run_match(cx);
        }
        let shown = self.observers.get(&observer).into_iter().flat_map(|it| it.shown.keys());
        shown.filter_map(|&entity| Some(self.known(entity)?.drawn(cx.clock()))).collect()
    }

    pub(crate) fn crowds(&self, observer: Entity) -> Vec<Crowd> {
        self.observers.get(&observer).map(|it| it.crowds.clone()).unwrap_or_default()
    }

    /// The contact of a peer that owns a known entity.
    pub(crate) fn contact_of(&self, peer: Id) -> Option<&Contact> {
        self.catalogue.all().map(|known| &known.coarse.owner).find(|owner| owner.id() == peer)
    }

    pub(super) fn known(&self, entity: Entity) -> Option<&Known> {
        self.catalogue.get(entity)
    }

    /// The other peer whose game moves an entity.
    pub(super) fn owner_of(&self, entity: Entity) -> Option<Id> {
        let known =
            self.known(entity).filter(|it| !it.ended && !it.own && it.unchecked.is_none())?;
        (!known.coarse.kind.is_unowned()).then(|| known.coarse.owner.id())
    }

    /// The entities without an owner that observers have wanted since the last call.
    pub(super) fn take_orphans(&mut self) -> Vec<Entity> {
        std::mem::take(&mut self.catalogue.orphans)
    }

    /// How far an entity is from each observer that sees it in detail, as a share of its reach.
    pub(super) fn distances(
        &self,
        cx: &Context,
        to: &Known,
    ) -> impl Iterator<Item = (Entity, f64)> {
        let (CoarseUpdate { size, attributes, .. }, clock) = (&to.coarse, cx.clock());
        self.observers.iter().filter_map(move |(&entity, observer)| {
            let Viewpoint { interest, track, .. } = &observer.viewpoint;
            let offset = to.track().position(clock) - track.position(clock);
            let sees = interest.admits(*size, *attributes) && interest.gap(offset) <= *size;
            let share = (offset.length() / interest.reach()).min(1.0);
            (sees && !interest.coarse).then_some((entity, share))
        })
    }

    /// Adds a protocol unless one has its name.
    pub(super) fn know_protocol(&mut self, cx: &Context, rules: &Rules) -> Result<(), Error> {
        if self.protocols.contains_key(&rules.name) {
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
                observer.show(cx, &mut self.catalogue, Map::default());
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

    pub(super) fn move_own(&mut self, cx: &Context, entity: Entity, truth: ReplicatedState) {
        let watched = self.observers.len() > usize::from(self.observers.contains_key(&entity));
        if self.catalogue.move_own(entity, truth) && watched {
            self.note_news(cx);
        }
    }

    pub(super) fn on_feed(
        &mut self,
        cx: &mut Context,
        feed: Id,
        event: &FeedEvent,
    ) -> Result<(), Malformed> {
        if let FeedEvent::Changed { value, .. } = event {
            self.budget.add(value.len());
        }
        if !self.cells.follows(feed) {
            if self.catalogue.on_stream_event(cx, feed, event)? {
                self.note_news(cx);
            }
        } else if self.cells.on_event(cx, &mut self.catalogue, feed, event)? {
            self.next_cover = cx.now();
            self.alarm.set(self.matched + FRAME);
        } else if matches!(event, FeedEvent::Attached) {
            self.note_news(cx);
        }
        Ok(())
    }

    /// Lets go of every feed.
    pub(super) fn close(&mut self, cx: &mut Context) {
        self.cells.release(cx, &mut self.catalogue, Time::NEVER);
        self.catalogue.release(cx, Time::NEVER);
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
            for observer in self.observers.values_mut() {
                self.cells.choose(cx, &mut self.catalogue, observer, self.budget.focus);
            }
            self.cells.release(cx, &mut self.catalogue, now);
        }
        if self.next_match() <= now {
            self.run_match(cx);
        }
        let idle = self.observers.is_empty() && self.cells.is_empty();
        let due = if idle { self.catalogue.due().max(now + MATCHING) } else { self.next_match() };
        self.alarm.set(due);
    }

    fn next_match(&self) -> Time {
        self.matched + if self.news { FRAME } else { MATCHING }
    }

    fn note_news(&mut self, cx: &Context) {
        self.news = true;
        self.alarm.set(cx.now().max(self.matched + FRAME));
    }

    fn run_match(&mut self, cx: &mut Context) {
        (self.matched, self.news) = (cx.now(), false);
        for observer in self.observers.values_mut() {
            observer.update(cx, &mut self.catalogue, &self.protocols, self.budget.focus);
        }
        // Only now, so that nothing is forgotten before it has left, however long the peer slept.
        for entity in self.catalogue.review(cx) {
            self.cells.recall(cx, &mut self.catalogue, entity);
        }
        self.catalogue.release(cx, cx.now());
    }
}
