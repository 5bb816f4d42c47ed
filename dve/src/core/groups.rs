//! The groups that the game is in: their names, their events, and its avatars there.

use std::sync::Arc;

use bytes::Bytes;
use palmier_overlay::{Contact, Id, Malformed, Overlay};
use palmier_proto::world::Avatars;
use palmier_scribe::Event as GroupEvent;
use prost::Message;

use super::Core;
use crate::{
    Error, Event, Outcome, Ticket,
    region::Visitor,
    wire::{AVATAR_CHANNEL, GAME_CHANNEL, OBJECT_CHANNEL},
};

/// The note of a root that knows of no objects. Newcomers then need not ask it, which the root of
/// a large group could not afford.
const NO_OBJECTS: u32 = 1;
/// The most requests that wait for one subscription.
const MAX_TICKETS: usize = 4096;

pub(super) struct Subscription {
    pub(super) name: Arc<str>,
    /// The requests that wait for the confirmation.
    pub(super) tickets: Vec<Ticket>,
    confirmed: bool,
    visitor: Option<Visitor>,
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
        if waiting >= MAX_TICKETS || !self.scribe.subscribe(overlay, group) {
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
            let new = || Visitor::new(group, subscription.name.clone(), Bytes::new());
            subscription.visitor.get_or_insert_with(new).avatar = avatar;
            self.enter_again(overlay, group);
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
        self.objects.unfollow(overlay, group);
    }

    pub(super) fn leave_all(&mut self, overlay: &mut Overlay) {
        while let Some((&group, _)) = self.subscriptions.last() {
            self.leave(overlay, group);
        }
    }

    pub(crate) fn avatars(&self, region: Id) -> Vec<(Id, Bytes)> {
        let visitor = self.subscriptions.get(&region).and_then(|group| group.visitor.as_ref());
        visitor.map(Visitor::avatars).unwrap_or_default()
    }

    /// The contact of a peer whose avatar shares a region with this one's.
    pub(super) fn contact_of(&self, peer: Id) -> Option<&Contact> {
        self.subscriptions.values().find_map(|group| group.visitor.as_ref()?.contact_of(peer))
    }

    pub(super) fn on_group_event(&mut self, overlay: &mut Overlay, event: GroupEvent) {
        match event {
            GroupEvent::Subscribed { group } => {
                let Some(subscription) = self.subscriptions.get_mut(&group) else { return };
                subscription.confirmed = true;
                for ticket in subscription.tickets.drain(..) {
                    self.inbox.push(Event::Done { ticket, result: Ok(Outcome::Subscribed) });
                }
                self.catch_up(overlay, group);
            }
            GroupEvent::RootChanged { group } => self.catch_up(overlay, group),
            GroupEvent::Noted { group } if self.scribe.note(group) != NO_OBJECTS => {
                self.objects.expect(overlay, group);
            }
            GroupEvent::Rooted { group } if self.objects.copy(group).is_empty() => {
                self.scribe.set_note(overlay, group, NO_OBJECTS);
            }
            GroupEvent::Gap { group, from } => {
                let Some(name) = self.name_of(group) else { return };
                self.inbox.push(Event::Gap { group: name, from });
                self.catch_up(overlay, group);
            }
            GroupEvent::Message { group, from, channel: GAME_CHANNEL, data, hops, reliable } => {
                let Some(group) = self.name_of(group) else { return };
                if reliable && self.inbox.is_full() {
                    self.inbox.push(Event::Gap { group: group.clone(), from });
                }
                self.inbox.push(Event::Message { group, from, data, hops });
            }
            GroupEvent::Message { group, channel, data, .. } => {
                let handled = match channel {
                    OBJECT_CHANNEL => self.objects.on_published(overlay, group, data),
                    AVATAR_CHANNEL => self.on_avatars(overlay, group, data),
                    _ => Ok(()),
                };
                handled.unwrap_or_else(|error| tracing::debug!(%error, "dropped a group's news"));
            }
            _ => {}
        }
    }

    pub(super) fn on_avatars(
        &mut self,
        overlay: &Overlay,
        region: Id,
        news: Bytes,
    ) -> Result<(), Malformed> {
        if let Some(visitor) = self.subscriptions.get_mut(&region).and_then(|g| g.visitor.as_mut())
        {
            visitor.on_news(overlay, &mut self.inbox, Avatars::decode(news)?)?;
            self.visitors.set(visitor.deadline);
        }
        Ok(())
    }

    /// The coordinators of the regions that this peer has entered.
    pub(super) fn coordinators(&self) -> impl Iterator<Item = Id> {
        self.subscriptions.values().filter_map(|group| group.visitor.as_ref()?.coordinator())
    }

    pub(super) fn on_crowd(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        crowd: Avatars,
    ) -> Result<(), Malformed> {
        let region = Id::required(crowd.region)?;
        let subscription = self.subscriptions.get_mut(&region).filter(|group| group.confirmed);
        match subscription.and_then(|group| group.visitor.as_mut()) {
            Some(visitor) => {
                visitor.on_crowd(overlay, &mut self.inbox, from, crowd)?;
                self.visitors.set(visitor.deadline);
            }
            None => Visitor::decline(overlay, from, region, &crowd),
        }
        Ok(())
    }

    pub(super) fn enter_again(&mut self, overlay: &mut Overlay, region: Id) {
        let subscription = self.subscriptions.get_mut(&region).filter(|group| group.confirmed);
        if let Some(visitor) = subscription.and_then(|group| group.visitor.as_mut()) {
            self.serial += 1;
            visitor.enter(overlay, self.serial);
            self.visitors.set(visitor.deadline);
        }
    }

    pub(super) fn lose_coordinator(&mut self, overlay: &mut Overlay, peer: Id) {
        let served = |group: &Subscription| group.visitor.as_ref()?.coordinator();
        let regions = self.subscriptions.iter().filter(|(_, group)| served(group) == Some(peer));
        for region in regions.map(|(region, _)| *region).collect::<Vec<_>>() {
            self.enter_again(overlay, region);
        }
    }

    pub(super) fn tend_visitors(&mut self, overlay: &mut Overlay) {
        if self.visitors.ring(overlay.now()) {
            for visitor in self.subscriptions.values_mut().filter_map(|g| g.visitor.as_mut()) {
                visitor.on_deadline(overlay, &mut self.inbox, &mut self.serial);
                self.visitors.set(visitor.deadline);
            }
        }
    }

    /// Fetches a group's objects and avatars, because news of them may have been missed.
    fn catch_up(&mut self, overlay: &mut Overlay, group: Id) {
        self.follow_objects(overlay, group);
        self.enter_again(overlay, group);
    }

    fn follow_objects(&mut self, overlay: &mut Overlay, group: Id) {
        if !self.subscriptions.get(&group).is_some_and(|subscription| subscription.confirmed) {
            return;
        }
        if self.scribe.note(group) == NO_OBJECTS {
            self.objects.follow_empty(overlay, group);
        } else {
            self.objects.follow(overlay, group);
        }
    }
}
