//! Avatars. The owner of a region's key coordinates it: it keeps the avatars in a feed's table,
//! which the visitors follow.
//!
//! Avatars are not replicated. A visitor enters again whenever the table lacks its own.

mod coordinator;
mod feed;
mod visitor;

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Alarm, Contact, Id, Malformed, Map, Notice, Time, TokenBucket, Watch};
use palmier_proto::regions::{Message, Visit, message::Body};
use palmier_scribe::FeedEvent;

use self::{coordinator::Coordinator, visitor::Visitor};
use crate::{
    context::{Arrival, Context},
    keys::key_of,
};

/// The least time between two searches for unused feeds and for the avatars of banned peers.
const SWEEP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Regions {
    coordinator: Coordinator,
    /// By the keys of their feeds.
    visitors: Map<Id, Visitor>,
    alarm: Alarm,
    sweeps: TokenBucket,
}

impl Regions {
    /// Gives this peer an avatar in a group that it is subscribing to, or changes it.
    pub(crate) fn enter(&mut self, cx: &mut Context, name: &str, avatar: Bytes, subscribed: bool) {
        let region = key_of(cx.overlay, name);
        let new = || Visitor::new(region, name.into());
        let visitor = self.visitors.entry(feed::key(region)).or_insert_with(new);
        visitor.set_avatar(avatar);
        if subscribed || visitor.has_entered() {
            visitor.enter(cx);
            self.alarm.set(visitor.deadline());
        }
    }

    pub(crate) fn on_subscribed(&mut self, cx: &mut Context, region: Id) {
        if let Some(visitor) =
            self.visitors.get_mut(&feed::key(region)).filter(|it| !it.has_entered())
        {
            visitor.enter(cx);
            self.alarm.set(visitor.deadline());
        }
    }

    pub(crate) fn exit(&mut self, cx: &mut Context, region: Id) {
        self.visitors.swap_remove(&feed::key(region)).inspect(|visitor| visitor.exit(cx));
    }

    /// How many feeds this peer is in for regions, as a visitor or for visitors.
    pub(crate) fn feeds(&self) -> usize {
        let visited = |key: &Id| self.visitors.get(key).is_some_and(Visitor::has_entered);
        let others = self.coordinator.in_use().filter(|key| !visited(key));
        self.visitors.values().filter(|visitor| visitor.has_entered()).count() + others.count()
    }

    /// In the order of their peers' ids.
    pub(crate) fn avatars(&self, region: Id) -> Vec<(Id, Bytes)> {
        let others =
            self.visitors.get(&feed::key(region)).into_iter().flat_map(|it| it.others.values());
        let mut avatars = Vec::from_iter(others.map(|it| (it.contact.id(), it.avatar.clone())));
        avatars.sort_unstable_by_key(|&(peer, _)| peer);
        avatars
    }

    /// The contact of a peer whose avatar shares a region with this one's.
    pub(crate) fn contact_of(&self, peer: Id) -> Option<&Contact> {
        let others = self.visitors.values().filter_map(|it| it.others.get(&feed::item(peer)));
        others.map(|other| &other.contact).find(|contact| contact.id() == peer)
    }

    pub(crate) fn on_message(
        &mut self,
        cx: &mut Context,
        arrival: Arrival,
    ) -> Result<(), Malformed> {
        let Arrival { from, key, keyed, payload } = arrival;
        match Message::decode(payload)?.body {
            Some(Body::Enter(it)) if keyed => self.coordinator.on_enter(cx, from, key, it)?,
            _ if key != cx.me() => {}
            Some(Body::Enter(_)) => return Err(Malformed("an entry is not routed to its region")),
            Some(Body::Entered(Visit { region, visit })) => {
                let region = Id::required(region)?;
                match self.visitors.get_mut(&feed::key(region)).filter(|it| it.has_entered()) {
                    Some(visitor) if cx.could_own(from, region) => visitor.on_entered(from),
                    Some(_) => {}
                    // This peer has left the region, or entered it before a restart.
                    None => visitor::send_exit(cx.overlay, from, region, visit),
                }
            }
            Some(Body::Exit(Visit { region, visit })) => {
                self.coordinator.on_exit(cx, Id::required(region)?, from, visit);
            }
            None => {}
        }
        Ok(())
    }

    /// Whether an event is that of a region's feed.
    pub(crate) fn owns_feed(&self, key: Id, event: &FeedEvent) -> bool {
        matches!(event, FeedEvent::Wanted { name, .. } if feed::is_named(key, name))
            || self.visitors.contains_key(&key)
            || self.coordinator.feeds.contains_key(&key)
    }

    pub(crate) fn on_feed(
        &mut self,
        cx: &mut Context,
        key: Id,
        event: FeedEvent,
    ) -> Result<(), Malformed> {
        match event {
            FeedEvent::Wanted { .. } => _ = self.coordinator.feeds.entry(key).or_default(),
            FeedEvent::Moved => _ = self.coordinator.feeds.remove(&key),
            _ => {}
        }
        let Some(visitor) = self.visitors.get_mut(&key).filter(|it| it.has_entered()) else {
            return Ok(());
        };
        let handled = visitor.on_feed(cx, event);
        self.alarm.set(visitor.deadline());
        handled
    }

    pub(crate) fn on_notice(&mut self, cx: &mut Context, notice: &Notice) {
        if let Notice::Lost(peer) = *notice {
            self.coordinator.on_lost(cx, peer);
        }
    }

    pub(crate) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.coordinator.neighbours(list);
    }

    pub(crate) fn deadline(&self) -> Time {
        self.alarm.time()
    }

    pub(crate) fn on_deadline(&mut self, cx: &mut Context) {
        if self.sweeps.admit(cx.now(), SWEEP, Duration::ZERO) {
            self.visitors.values_mut().for_each(|visitor| visitor.drop_banned(cx));
            self.coordinator.close_unused(cx);
        }
        if self.alarm.ring(cx.now()) {
            for visitor in self.visitors.values_mut() {
                visitor.on_deadline(cx);
                self.alarm.set(visitor.deadline());
            }
        }
    }
}
