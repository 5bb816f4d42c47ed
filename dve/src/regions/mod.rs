//! Avatars. The owner of a region's key coordinates it: it gives a newcomer the avatars, and
//! publishes arrivals and departures.
//!
//! Avatars are not replicated. When the coordinator changes, every visitor enters again.

mod coordinator;
mod visitor;

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{Alarm, Contact, Id, Malformed, Map, Notice, Time, TokenBucket, Watch};
use palmier_proto::regions::{Avatars, Message, message::Body};
use prost::Message as _;

use self::{coordinator::Coordinator, visitor::Visitor};
use crate::{
    Delivery,
    context::{Arrival, Context},
    keys::key_of,
    wire::AVATAR_CHANNEL,
};

/// The least time between two searches for the avatars of banned peers.
const BAN_CHECK: Duration = Duration::from_secs(1);
/// How soon a change is published again after the group was too busy for it.
const RETRY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Regions {
    coordinator: Coordinator,
    visitors: Map<Id, Visitor>,
    alarm: Alarm,
    ban_checks: TokenBucket,
}

impl Regions {
    /// Gives this peer an avatar in a group that it is subscribing to, or changes it.
    pub(crate) fn enter(&mut self, cx: &mut Context, name: &str, avatar: Bytes, subscribed: bool) {
        let region = key_of(cx.overlay, name);
        if let Some(visitor) = self.visitors.get_mut(&region) {
            visitor.set_avatar(cx, avatar);
            return self.alarm.set(visitor.deadline());
        }
        self.visitors.insert(region, Visitor::new(region, name.into(), avatar));
        if subscribed {
            self.enter_again(cx, region);
        }
    }

    /// The subscription is confirmed, and changes may have been missed.
    pub(crate) fn enter_again(&mut self, cx: &mut Context, region: Id) {
        let Some(visitor) = self.visitors.get_mut(&region) else { return };
        visitor.enter(cx);
        self.alarm.set(visitor.deadline());
    }

    pub(crate) fn exit(&mut self, cx: &mut Context, region: Id) {
        self.visitors.swap_remove(&region).inspect(|visitor| visitor.exit(cx.overlay));
    }

    pub(crate) fn avatars(&self, region: Id) -> Vec<(Id, Bytes)> {
        let others = self.visitors.get(&region).into_iter().flat_map(|visitor| &visitor.others);
        others.map(|(&peer, other)| (peer, other.avatar.clone())).collect()
    }

    /// The contact of a peer whose avatar shares a region with this one's.
    pub(crate) fn contact_of(&self, peer: Id) -> Option<&Contact> {
        self.visitors.values().find_map(|visitor| Some(&visitor.others.get(&peer)?.contact))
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
            Some(Body::Snapshot(snapshot)) => self.on_snapshot(cx, from, snapshot)?,
            Some(Body::Exit(it)) => {
                self.coordinator.depart(Id::required(it.region)?, from, it.visit)
            }
            Some(Body::Recall(region)) => {
                let region = Id::from(region);
                if self.visitors.get(&region).is_some_and(|it| it.holders.contains(&from)) {
                    self.enter_again(cx, region);
                }
            }
            None => {}
        }
        Ok(())
    }

    /// Takes an arrival or a departure that was published to a region.
    pub(crate) fn on_news(
        &mut self,
        cx: &mut Context,
        from: Id,
        region: Id,
        news: Bytes,
    ) -> Result<(), Malformed> {
        let Some(visitor) = self.visitors.get_mut(&region) else { return Ok(()) };
        visitor.on_change(cx, from, Avatars::decode(news)?)?;
        self.alarm.set(visitor.deadline());
        Ok(())
    }

    pub(crate) fn on_notice(&mut self, cx: &mut Context, notice: &Notice) {
        match *notice {
            Notice::RingChanged => self.coordinator.on_ring_changed(cx.overlay),
            Notice::Lost(peer) => {
                self.coordinator.on_lost(peer);
                let served = self.visitors.iter().filter(|(_, it)| it.coordinator == Some(peer));
                for region in Vec::from_iter(served.map(|(&region, _)| region)) {
                    self.enter_again(cx, region);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.coordinator.neighbours(list);
        list.extend(self.visitors.values().filter_map(|it| Some((it.coordinator?, Watch::Hold))));
    }

    pub(crate) fn deadline(&self) -> Time {
        self.alarm.time()
    }

    pub(crate) fn on_deadline(&mut self, cx: &mut Context) {
        if self.ban_checks.admit(cx.now(), BAN_CHECK, Duration::ZERO) {
            self.visitors.values_mut().for_each(|visitor| visitor.drop_banned(cx));
        }
        if self.alarm.ring(cx.now()) {
            for visitor in self.visitors.values_mut() {
                visitor.on_deadline(cx);
                self.alarm.set(visitor.deadline());
            }
        }
    }

    /// Publishes the arrivals and departures in the regions that this peer coordinates.
    pub(crate) fn flush(&mut self, cx: &mut Context) {
        for ((region, peer), change) in std::mem::take(&mut self.coordinator.changes) {
            let data = Bytes::from(change.encode_to_vec());
            let (channel, reliable) = (AVATAR_CHANNEL, Delivery::Reliable);
            if cx.scribe.publish(cx.overlay, region, channel, data.clone(), reliable).is_ok() {
                // Scribe does not deliver to the publisher, which may be a visitor itself.
                _ = self.on_news(cx, cx.me(), region, data);
            } else {
                self.coordinator.changes.insert((region, peer), change);
                self.alarm.set(cx.now() + RETRY);
            }
        }
    }

    fn on_snapshot(&mut self, cx: &mut Context, from: Id, it: Avatars) -> Result<(), Malformed> {
        let region = Id::required(it.region)?;
        match self.visitors.get_mut(&region).filter(|visitor| visitor.has_entered()) {
            Some(_) if !cx.could_own(from, region) => {}
            Some(visitor) => {
                visitor.on_snapshot(cx, from, it)?;
                self.alarm.set(visitor.deadline());
            }
            // This peer has left the region, or entered it before a restart.
            None => {
                let is_me = |contact| Contact::decode(contact).is_ok_and(|it| it.id() == cx.me());
                if let Some(own) = it.avatars.iter().find(|avatar| is_me(&avatar.contact)) {
                    visitor::send_exit(cx.overlay, from, region, own.visit);
                }
            }
        }
        Ok(())
    }
}
