//! Avatars. The owner of a region's key coordinates it: it gives a newcomer the avatars, and
//! publishes arrivals and departures.
//!
//! Avatars are not replicated. When the coordinator changes, every visitor enters again.

mod coordinator;
mod visitor;

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Alarm, Contact, Id, Malformed, Map, Notice, Time, Watch};
use palmier_proto::regions::{Avatars, Message, message::Body};

use self::{coordinator::Coordinator, visitor::Visitor};
use crate::{
    context::{Arrival, Context},
    keys::key_of,
};

/// The least time between two searches for the avatars of banned peers.
const SCREENING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Regions {
    coordinator: Coordinator,
    visitors: Map<Id, Visitor>,
    alarm: Alarm,
    screened: Time,
}

impl Regions {
    /// Gives this peer an avatar in a group that it is subscribing to, or changes it.
    pub(crate) fn enter(&mut self, cx: &mut Context, name: &str, avatar: Bytes, subscribed: bool) {
        let region = key_of(cx.overlay, name);
        if let Some(visitor) = self.visitors.get_mut(&region) {
            visitor.change(cx.overlay, avatar, cx.inbox.number().0);
            return self.alarm.set(visitor.deadline());
        }
        self.visitors.insert(region, Visitor::new(region, name.into(), avatar));
        if subscribed {
            self.enter_again(cx, region);
        }
    }

    /// The subscription is confirmed, and news may have been missed.
    pub(crate) fn enter_again(&mut self, cx: &mut Context, region: Id) {
        let Some(visitor) = self.visitors.get_mut(&region) else { return };
        visitor.subscribed = true;
        visitor.enter(cx.overlay, cx.inbox.number().0);
        self.alarm.set(visitor.deadline());
    }

    pub(crate) fn exit(&mut self, cx: &mut Context, region: Id) {
        self.visitors.swap_remove(&region).inspect(|visitor| visitor.exit(cx.overlay));
    }

    pub(crate) fn avatars(&self, region: Id) -> Vec<(Id, Bytes)> {
        self.visitors.get(&region).map(Visitor::avatars).unwrap_or_default()
    }

    /// The contact of a peer whose avatar shares a region with this one's.
    pub(crate) fn contact_of(&self, peer: Id) -> Option<&Contact> {
        self.visitors.values().find_map(|visitor| visitor.contact_of(peer))
    }

    pub(crate) fn on_message(
        &mut self,
        cx: &mut Context,
        arrival: Arrival,
    ) -> Result<(), Malformed> {
        let Arrival { from, key, keyed, payload } = arrival;
        match Message::decode(payload)?.body {
            Some(Body::Enter(entry)) if keyed => {
                let room = self.coordinator.on_enter(cx.overlay, from, key, entry)?;
                cx.admits(room);
            }
            _ if key != cx.me() => {}
            Some(Body::Enter(_)) => return Err(Malformed("an entry is not routed to its region")),
            Some(Body::Crowd(crowd)) => return self.on_crowd(cx, from, crowd),
            Some(Body::Exit(exit)) => return self.coordinator.on_exit(from, exit),
            Some(Body::Recall(region)) => {
                if self.visitors.get(&Id::from(region)).is_some_and(|it| it.is_registered_at(from))
                {
                    self.enter_again(cx, region.into());
                }
            }
            None => {}
        }
        Ok(())
    }

    pub(crate) fn on_news(
        &mut self,
        cx: &mut Context,
        from: Id,
        region: Id,
        news: Bytes,
    ) -> Result<(), Malformed> {
        let Some(visitor) = self.visitors.get_mut(&region) else { return Ok(()) };
        visitor.on_news(cx.overlay, cx.inbox, from, Avatars::decode(news)?)?;
        self.alarm.set(visitor.deadline());
        Ok(())
    }

    pub(crate) fn on_notice(&mut self, cx: &mut Context, notice: &Notice) {
        match *notice {
            Notice::RingChanged => self.coordinator.on_ring_changed(cx.overlay),
            Notice::Lost(peer) => {
                self.coordinator.on_lost(peer);
                let served = self.visitors.iter().filter(|(_, it)| it.coordinator() == Some(peer));
                for region in Vec::from_iter(served.map(|(&region, _)| region)) {
                    self.enter_again(cx, region);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.coordinator.neighbours(list);
        list.extend(self.visitors.values().filter_map(|it| Some((it.coordinator()?, Watch::Hold))));
    }

    pub(crate) fn deadline(&self) -> Time {
        self.alarm.time().min(self.coordinator.alarm.time())
    }

    pub(crate) fn on_deadline(&mut self, cx: &mut Context) {
        if self.screened + SCREENING <= cx.now() {
            self.screened = cx.now();
            self.visitors.values_mut().for_each(|visitor| visitor.screen(cx.overlay, cx.inbox));
        }
        if self.alarm.ring(cx.now()) {
            for visitor in self.visitors.values_mut() {
                visitor.on_deadline(cx.overlay, cx.inbox);
                self.alarm.set(visitor.deadline());
            }
        }
    }

    /// Publishes the arrivals and departures in the regions that this peer coordinates.
    pub(crate) fn flush(&mut self, cx: &mut Context) {
        // Scribe does not deliver to the publisher, which may be a visitor itself.
        for (region, news) in self.coordinator.publish(cx) {
            _ = self.on_news(cx, cx.me(), region, news);
        }
    }

    fn on_crowd(&mut self, cx: &mut Context, from: Id, crowd: Avatars) -> Result<(), Malformed> {
        let region = Id::required(crowd.region)?;
        match self.visitors.get_mut(&region).filter(|visitor| visitor.subscribed) {
            Some(_) if !cx.could_own(from, region) => {}
            Some(visitor) => {
                visitor.on_crowd(cx.overlay, cx.inbox, from, crowd)?;
                self.alarm.set(visitor.deadline());
            }
            None => Visitor::decline(cx.overlay, from, region, &crowd),
        }
        Ok(())
    }
}
