//! Tier three at the owner: one [`stream`] to each observing peer, with all that this one wants.
//!
//! Each entity has a [`slot`] in it, which knows when the observer's prediction no longer serves.
//! What is due goes out in order of urgency, for as long as the uplink has room. The rest waits
//! here, and so is up to date when its turn comes. The peers on one LAN are one [`audience`].

pub(super) mod audience;
pub(super) mod packet;
mod slot;
mod stream;

use std::{collections::BinaryHeap, time::Duration};

use ordered_float::OrderedFloat;
use palmier_overlay::{Alarm, Contact, Id, Malformed, Map, Time, Watch};
use palmier_proto::streams::{Sight, Subscription, message::Body};

pub(super) use self::slot::{MAX_LEVEL, STATE_ONLY};
use self::{
    audience::{MAX_ISLANDERS, Member},
    packet::Acknowledgement,
    slot::Need,
    stream::Stream,
};
use super::own::OwnEntities;
use crate::{Entity, context::Context};

/// The most streams, the most entities in one, and the most in all together.
const MAX_STREAMS: usize = 2048;
const MAX_SLOTS: usize = 131_072;
const MAX_ALL_SLOTS: usize = 1 << 20;
/// The least time between two passes that no change has asked for.
const GRAIN: Duration = Duration::from_millis(8);
/// A stream that has had no link for this long is given up.
const UNLINKED: Duration = Duration::from_secs(10);
const GATEWAY_SILENCE: Duration = Duration::from_secs(1);
/// An update is sent while the uplink has less than this to do. An urgent one bears more.
const BACKLOG: Duration = Duration::from_millis(15);
const URGENT_BACKLOG: Duration = Duration::from_millis(30);
const NEAR_BACKLOG: Duration = Duration::from_millis(100);
/// A packet takes the uplink for this long at most, and has between these many bytes of room.
const PACKET_TIME: f64 = 0.01;
const ROOM: (usize, usize) = (200, 1000);

#[derive(Default)]
pub(super) struct Streams {
    /// By the peer that each is sent to.
    all: Map<Id, Stream>,
    /// The gateway of each rider.
    gateways: Map<Id, Id>,
    pub(super) alarm: Alarm,
}

impl Streams {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        list.extend(
            self.all.keys().chain(self.gateways.keys()).map(|&observer| (observer, Watch::Hold)),
        );
    }

    /// The peers that would take an entity, each with its distance and its load.
    pub(super) fn takers(&self, entity: Entity) -> impl Iterator<Item = (Id, u8, u32)> {
        self.all.values().flat_map(move |stream| stream.takers(entity))
    }

    /// `crossed` says that this peer has just asked the observer for a stream too, without a link.
    pub(super) fn on_subscription(
        &mut self,
        cx: &mut Context,
        owned: &OwnEntities,
        (from, crossed): (Id, bool),
        Subscription { epoch, opens, contact, wants, drops, sight, islanders, load }: Subscription,
    ) -> Result<(), Malformed> {
        let current = self.epoch_of(from);
        let repeated = opens && current == Some(epoch);
        if !contact.is_empty() {
            let contact = Some(Contact::decode(&contact)?).filter(|it| it.id() == from && opens);
            let contact = contact.ok_or(Malformed("a subscription speaks for another peer"))?;
            // What is routed may be overtaken.
            if current > Some(epoch) {
                return Ok(());
            }
            // Two dials would cost two handshakes.
            if repeated || !crossed || cx.me() < from {
                cx.overlay.connect(&contact);
            }
        }
        let islanders = islanders.map(|islanders| islanders.tags);
        if islanders.as_ref().is_some_and(|tags| tags.len() > MAX_ISLANDERS) {
            return Err(Malformed("a subscription names too many islanders"));
        } else if repeated || from == cx.me() {
            return Ok(());
        } else if opens {
            self.open(cx, (from, epoch), islanders.as_deref().unwrap_or_default());
        }
        let mut room = MAX_ALL_SLOTS.saturating_sub(self.all.values().map(Stream::len).sum());
        let current = self.epoch_of(from) == Some(epoch);
        let Some(stream) = self.stream_of(from).filter(|_| current) else {
            if !opens {
                // What waits for a link is lost if that fails to open.
                cx.reach(from, Body::Reset(epoch));
            }
            return Ok(());
        };
        if let Some(member) = stream.audience.member_mut(from) {
            (member.sight, member.load) =
                (sight.unwrap_or(member.sight), load.unwrap_or(member.load));
        }
        drops.into_iter().for_each(|entity| stream.drop(from, Entity(entity)));
        for want in wants {
            if stream.has(Entity(want.entity)) || cx.admits(room > 0 && stream.len() < MAX_SLOTS) {
                room = room.saturating_sub(1);
                stream.want(from, want);
            }
        }
        if opens {
            owned.news.young(cx.now()).for_each(|entity| stream.offer(owned, entity));
        }
        islanders.into_iter().for_each(|islanders| self.on_islanders(cx, from, islanders));
        self.alarm.set(cx.now());
        Ok(())
    }

    pub(super) fn on_close(&mut self, cx: &mut Context, from: Id, epoch: u64) {
        if self.epoch_of(from) == Some(epoch) {
            self.remove(cx, from);
        }
    }

    pub(super) fn on_acknowledgement(&mut self, from: Id, acknowledgement: Acknowledgement) {
        self.all.entry(from).and_modify(|stream| stream.on_acknowledgement(acknowledgement));
    }

    pub(super) fn on_lost(&mut self, cx: &mut Context, peer: Id) {
        // It may have been opened on a new link, since the news of a loss waits its turn.
        self.reset(cx, peer);
    }

    /// Sends what is due. `acknowledge` gives what is owed to a peer for the opposite stream.
    pub(super) fn on_deadline(
        &mut self,
        cx: &mut Context,
        owned: &mut OwnEntities,
        acknowledge: impl FnMut(Id) -> Option<Acknowledgement>,
    ) {
        if self.alarm.ring(cx.now()) | owned.news.alarm.ring(cx.now()) {
            self.send(cx, owned, acknowledge, false);
        }
    }

    /// Sends all that is due at once, since this peer is about to go.
    pub(super) fn finish(&mut self, cx: &mut Context, owned: &mut OwnEntities) {
        self.send(cx, owned, |_| None, true);
    }

    fn send(
        &mut self,
        cx: &mut Context,
        owned: &mut OwnEntities,
        mut acknowledge: impl FnMut(Id) -> Option<Acknowledgement>,
        hurried: bool,
    ) {
        let (now, (changed, born)) = (cx.now(), owned.news.take());
        let urgency = |stream: &Stream| stream.next().map(|need| OrderedFloat(need.urgency));
        let mut queue = BinaryHeap::new();
        let mut unlinked = Vec::new();
        for (&observer, stream) in &mut self.all {
            born.iter().for_each(|&entity| stream.offer(owned, entity));
            stream.on_changes(&changed);
            if stream.due <= now {
                stream.prepare(cx, owned, hurried);
                queue.extend(urgency(stream).map(|urgency| (urgency, observer)));
                let late = stream.opened + UNLINKED <= now;
                unlinked.extend(
                    (late && cx.overlay.contact_of(observer).is_none()).then_some(observer),
                );
            }
        }
        unlinked.into_iter().for_each(|observer| self.remove(cx, observer));
        let room = cx.overlay.uplink().map_or(ROOM.1, |it| (it as f64 * PACKET_TIME) as usize);
        while let Some((_, observer)) = queue.pop() {
            let Some(stream) = self.all.get_mut(&observer) else { continue };
            if !hurried {
                let backlog = cx.overlay.backlog();
                stream.defer(|need| bearable(need) < backlog);
            }
            if stream.next().is_some() {
                stream.send(cx, acknowledge(observer), owned, room.clamp(ROOM.0, ROOM.1));
                queue.extend(urgency(stream).map(|urgency| (urgency, observer)));
            }
        }
        let due = self.all.values().map(|stream| stream.due).min().unwrap_or(Time::NEVER);
        self.alarm.set(due.max(now + GRAIN));
    }

    fn stream_of(&mut self, peer: Id) -> Option<&mut Stream> {
        self.all.get_mut(self.gateways.get(&peer).unwrap_or(&peer))
    }

    /// The epoch of a peer's subscription.
    fn epoch_of(&mut self, peer: Id) -> Option<u64> {
        Some(self.stream_of(peer)?.audience.member_mut(peer)?.epoch)
    }

    /// Gives a peer a stream, which is that of an islander if one has any.
    fn open(&mut self, cx: &mut Context, (id, epoch): (Id, u64), islanders: &[u64]) {
        // A rider that asks anew may have lost its gateway.
        self.gateways.get(&id).inspect(|&&gateway| cx.overlay.probe(gateway, GATEWAY_SILENCE));
        self.remove(cx, id);
        if !cx.admits(self.all.len() + self.gateways.len() < MAX_STREAMS) {
            return;
        }
        let member = Member { id, epoch, sight: Sight::default(), load: 0 };
        match self.all.iter_mut().find(|(_, it)| it.audience.is_open_to(id, islanders)) {
            Some((&gateway, stream)) => {
                stream.audience.add(member);
                self.gateways.insert(id, gateway);
            }
            None => _ = self.all.insert(id, Stream::new(member, cx.now())),
        }
    }

    /// If two streams turn out to go to one LAN, those who get the smaller ask anew.
    fn on_islanders(&mut self, cx: &mut Context, gateway: Id, islanders: Vec<u64>) {
        let size = |(&gateway, it): (&Id, &Stream)| (it.audience.riders.len(), gateway);
        let mut others = self.all.iter().filter(|(other, _)| **other != gateway);
        let other = others.find(|(_, it)| it.audience.is_open_to(gateway, &islanders)).map(size);
        let Some(stream) = self.all.get_mut(&gateway) else { return };
        stream.audience.islanders = islanders;
        if let Some((_, smaller)) = other.map(|other| other.min(size((&gateway, stream)))) {
            self.reset(cx, smaller);
        }
    }

    /// Ends a peer's subscription. If it is a gateway, its riders ask anew.
    fn remove(&mut self, cx: &mut Context, peer: Id) {
        if let Some(gateway) = self.gateways.swap_remove(&peer) {
            self.all.entry(gateway).and_modify(|stream| stream.remove_rider(peer));
        }
        for rider in self.all.swap_remove(&peer).into_iter().flat_map(|it| it.audience.riders) {
            self.gateways.swap_remove(&rider.id);
            cx.reach(rider.id, Body::Reset(rider.epoch));
        }
    }

    /// The same, and has the peer itself ask anew if it is there.
    fn reset(&mut self, cx: &mut Context, peer: Id) {
        let (epoch, is_rider) = (self.epoch_of(peer), self.gateways.contains_key(&peer));
        self.remove(cx, peer);
        match epoch.map(Body::Reset) {
            Some(reset) if cx.overlay.contact_of(peer).is_some() => cx.send(peer, reset),
            // It watches only its gateway, and may not know that this link is gone.
            Some(reset) if is_rider => cx.reach(peer, reset),
            _ => {}
        }
    }
}

/// The backlog behind which an update is still sent.
fn bearable(need: &Need) -> Duration {
    let most = if need.near { NEAR_BACKLOG } else { URGENT_BACKLOG };
    (BACKLOG + Duration::from_secs_f64(need.urgency.min(1.0))).min(most)
}
