//! The groups that the game is in: their names and their events.

use std::sync::Arc;

use bytes::Bytes;
use palmier_overlay::{Id, Map, Overlay};
use palmier_scribe::{Event as GroupEvent, Scribe, could_own};

use super::Core;
use crate::{
    Error, Event, Outcome, Ticket,
    region::Visitor,
    wire::{AVATAR_CHANNEL, GAME_CHANNEL, OBJECT_CHANNEL},
};

/// The most requests that wait for one subscription.
const MAX_TICKETS: usize = 4096;

pub(super) struct Subscription {
    pub(super) name: Arc<str>,
    /// The requests that wait for the confirmation.
    pub(super) tickets: Vec<Ticket>,
    pub(super) confirmed: bool,
    pub(super) visitor: Option<Visitor>,
}

/// The names of the groups that reliable messages have gone to, which need no subscription.
#[derive(Default)]
pub(super) struct Published(Map<Id, Arc<str>>);

impl Published {
    pub(super) fn note(&mut self, scribe: &Scribe, group: Id, name: &str) {
        if self.0.contains_key(&group) || !scribe.is_publishing(group) {
            return;
        }
        // Tidied up only before it would grow, so that the cost of a name stays constant.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|&group, _| scribe.is_publishing(group));
            self.0.reserve(self.0.len());
        }
        self.0.insert(group, name.into());
    }
}

impl Core {
    pub(super) fn join(
        &mut self,
        overlay: &mut Overlay,
        ticket: Ticket,
        (group, name): (Id, &str),
        avatar: Option<Bytes>,
    ) -> Result<(), Error> {
        let waiting = self.subscriptions.get(&group).map_or(0, |known| known.tickets.len());
        if waiting >= MAX_TICKETS || self.scribe.subscribe(overlay, group).is_err() {
            return Err(Error::Busy);
        }
        let subscription = self.subscriptions.get_or_insert_with(group, || Subscription {
            name: name.into(),
            tickets: Vec::new(),
            confirmed: false,
            visitor: None,
        });
        if subscription.confirmed {
            self.inbox.push(Event::Done { ticket, result: Ok(Outcome::Subscribed) });
        } else {
            subscription.tickets.push(ticket);
        }
        if let Some(avatar) = avatar {
            self.show_avatar(overlay, group, avatar);
        }
        Ok(())
    }

    pub(super) fn leave(&mut self, overlay: &mut Overlay, group: Id) {
        let Some(subscription) = self.subscriptions.remove(&group) else { return };
        for ticket in subscription.tickets {
            self.inbox.push(Event::Done { ticket, result: Err(Error::Cancelled) });
        }
        subscription.visitor.inspect(|visitor| visitor.exit(overlay));
        self.scribe.unsubscribe(overlay, group);
        self.store.unfollow(overlay, group);
    }

    pub(super) fn leave_all(&mut self, overlay: &mut Overlay) {
        while let Some((&group, _)) = self.subscriptions.last() {
            self.leave(overlay, group);
        }
    }

    pub(super) fn on_group_event(&mut self, overlay: &mut Overlay, event: GroupEvent) {
        match event {
            GroupEvent::Feed { feed, event, .. } => {
                let handled = self.with_tiers(overlay, |tiers, cx| tiers.on_feed(cx, feed, event));
                handled.unwrap_or_else(|error| tracing::debug!(%error, "dropped a feed's news"));
            }
            GroupEvent::Subscribed { group, .. } => {
                let Some(subscription) = self.subscriptions.get_mut(&group) else { return };
                subscription.confirmed = true;
                for ticket in subscription.tickets.drain(..) {
                    self.inbox.push(Event::Done { ticket, result: Ok(Outcome::Subscribed) });
                }
                self.catch_up(overlay, group);
            }
            GroupEvent::RootChanged { group, .. } => self.catch_up(overlay, group),
            GroupEvent::Noted { group } => {
                self.store.on_note(overlay, group, self.scribe.note(group));
            }
            GroupEvent::Rooted { group, .. } => self.renew_note(overlay, group),
            GroupEvent::Gap { group, from, .. } => {
                let Some(name) = self.name_of(group) else { return };
                self.inbox.push(Event::Gap { group: name, from });
                self.catch_up(overlay, group);
            }
            GroupEvent::Undelivered { group: to, channel: GAME_CHANNEL, data, .. } => {
                let group = self.published.0.get(&to).cloned();
                self.inbox.push(Event::Undelivered {
                    to,
                    entity: None,
                    group,
                    data,
                    refused: false,
                });
            }
            GroupEvent::Message {
                group,
                from,
                channel: GAME_CHANNEL,
                data,
                hops,
                reliable,
                ..
            } => {
                let Some(group) = self.name_of(group) else { return };
                if reliable && self.inbox.is_full() {
                    self.inbox.push(Event::Gap { group: group.clone(), from });
                }
                self.inbox.push(Event::Message { group, from, data, hops });
            }
            GroupEvent::Message { group, from, channel, data, .. }
                if could_own(overlay, from, group) =>
            {
                let handled = match channel {
                    OBJECT_CHANNEL => self.on_changes(overlay, from, group, data),
                    AVATAR_CHANNEL => self.on_avatars(overlay, from, group, data),
                    _ => Ok(()),
                };
                handled.unwrap_or_else(|error| tracing::debug!(%error, "dropped a group's news"));
            }
            _ => {}
        }
    }

    /// Fetches a group's objects and avatars, because news of them may have been missed.
    fn catch_up(&mut self, overlay: &mut Overlay, group: Id) {
        if let Some(subscription) = self.subscriptions.get(&group).filter(|it| it.confirmed) {
            self.store.follow(overlay, group, &subscription.name, self.scribe.note(group));
            self.enter_again(overlay, group);
        }
    }
}
