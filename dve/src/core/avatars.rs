//! Where the avatars of regions meet the game's subscriptions and Scribe.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Contact, Id, Malformed, Overlay};
use palmier_proto::world::Avatars;
use palmier_scribe::could_own;

use super::{Core, groups::Subscription};
use crate::{Delivery, region::Visitor, wire::AVATAR_CHANNEL};

/// The least time between two searches for the avatars of banned peers.
const SCREENING: Duration = Duration::from_secs(1);

impl Core {
    /// Gives this peer an avatar in a group that it has subscribed to, or changes it.
    pub(super) fn show_avatar(&mut self, overlay: &mut Overlay, region: Id, avatar: Bytes) {
        let Some(subscription) = self.subscriptions.get_mut(&region) else { return };
        if let Some(visitor) = &mut subscription.visitor {
            self.serial += 1;
            visitor.change(overlay, avatar, self.serial);
            self.visitors.set(visitor.deadline());
        } else {
            subscription.visitor = Some(Visitor::new(region, subscription.name.clone(), avatar));
            self.enter_again(overlay, region);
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

    pub(super) fn on_recall(&mut self, overlay: &mut Overlay, from: Id, region: Id) {
        let visitor = self.subscriptions.get(&region).and_then(|group| group.visitor.as_ref());
        if visitor.is_some_and(|visitor| visitor.is_registered_at(from)) {
            self.enter_again(overlay, region);
        }
    }

    pub(super) fn on_avatars(
        &mut self,
        overlay: &Overlay,
        from: Id,
        region: Id,
        news: Bytes,
    ) -> Result<(), Malformed> {
        if let Some(visitor) = self.subscriptions.get_mut(&region).and_then(|g| g.visitor.as_mut())
        {
            visitor.on_news(overlay, &mut self.inbox, from, Avatars::decode(news)?)?;
            self.visitors.set(visitor.deadline());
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
            Some(_) if !could_own(overlay, from, region) => {}
            Some(visitor) => {
                visitor.on_crowd(overlay, &mut self.inbox, from, crowd)?;
                self.visitors.set(visitor.deadline());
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
            self.visitors.set(visitor.deadline());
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
        if self.screened + SCREENING <= overlay.now() {
            self.screened = overlay.now();
            for visitor in self.subscriptions.values_mut().filter_map(|g| g.visitor.as_mut()) {
                visitor.screen(overlay, &mut self.inbox);
            }
        }
        if self.visitors.ring(overlay.now()) {
            for visitor in self.subscriptions.values_mut().filter_map(|g| g.visitor.as_mut()) {
                visitor.on_deadline(overlay, &mut self.inbox, &mut self.serial);
                self.visitors.set(visitor.deadline());
            }
        }
    }

    pub(super) fn publish_avatars(&mut self, overlay: &mut Overlay) {
        let mut published = Vec::new();
        self.coordinator.tell(overlay, |overlay, region, news| {
            let data = news.clone();
            let sent =
                self.scribe.publish(overlay, region, AVATAR_CHANNEL, data, Delivery::Reliable);
            sent.map(|()| published.push((region, news))).is_ok()
        });
        // Scribe does not deliver to the publisher, which may be a visitor itself.
        for (region, news) in published {
            _ = self.on_avatars(overlay, overlay.id(), region, news);
        }
    }
}
