//! Tier three at the owner: one [`stream`] to each observing peer, with all that this one wants.
//!
//! Each entity has a [`slot`] in it, which knows when the observer's prediction no longer serves.
//! What is due goes out in order of urgency, for as long as the uplink has room. The rest waits
//! here, and so is up to date when its turn comes.

pub(super) mod packet;
mod slot;
mod stream;

use std::{collections::BinaryHeap, time::Duration};

use ordered_float::OrderedFloat;
use palmier_overlay::{Alarm, Contact, Id, Malformed, Map, Time, Watch};
use palmier_proto::streams::{Subscription, message::Body};

pub(super) use self::slot::MAX_LEVEL;
use self::{packet::Acknowledgement, slot::Need, stream::Stream};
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
/// An update is sent while the uplink has less than this to do. An urgent one bears more.
const BACKLOG: Duration = Duration::from_millis(15);
const URGENT_BACKLOG: Duration = Duration::from_millis(30);
const NEAR_BACKLOG: Duration = Duration::from_millis(100);
/// A packet takes the uplink for this long at most, and has between these many bytes of room.
const PACKET_TIME: f64 = 0.01;
const ROOM: (usize, usize) = (200, 1000);

#[derive(Default)]
pub(super) struct Streams {
    all: Map<Id, Stream>,
    pub(super) alarm: Alarm,
}

impl Streams {
    pub(super) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        list.extend(self.all.keys().map(|&observer| (observer, Watch::Hold)));
    }

    /// `crossed` says that this peer has just asked the observer for a stream too, without a link.
    pub(super) fn on_subscription(
        &mut self,
        cx: &mut Context,
        owned: &OwnEntities,
        (from, crossed): (Id, bool),
        Subscription { epoch, opens, contact, wants, drops, sight }: Subscription,
    ) -> Result<(), Malformed> {
        let current = self.all.get(&from).map(|stream| stream.epoch);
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
        if repeated || from == cx.me() {
            return Ok(());
        } else if opens && cx.admits(current.is_some() || self.all.len() < MAX_STREAMS) {
            self.all.insert(from, Stream::new(epoch, cx.now()));
        }
        let mut room = MAX_ALL_SLOTS.saturating_sub(self.all.values().map(Stream::len).sum());
        let Some(stream) = self.all.get_mut(&from).filter(|stream| stream.epoch == epoch) else {
            if !opens {
                cx.send(from, Body::Reset(epoch));
            }
            return Ok(());
        };
        stream.sight = sight.unwrap_or(stream.sight);
        drops.into_iter().for_each(|entity| stream.drop(Entity(entity)));
        for want in wants {
            if stream.has(Entity(want.entity)) || cx.admits(room > 0 && stream.len() < MAX_SLOTS) {
                room = room.saturating_sub(1);
                stream.want(want);
            }
        }
        if opens {
            owned.news.young(cx.now()).for_each(|entity| stream.offer(owned, entity));
        }
        self.alarm.set(cx.now());
        Ok(())
    }

    pub(super) fn on_close(&mut self, from: Id, epoch: u64) {
        if self.all.get(&from).is_some_and(|stream| stream.epoch == epoch) {
            self.all.swap_remove(&from);
        }
    }

    pub(super) fn on_acknowledgement(&mut self, from: Id, acknowledgement: Acknowledgement) {
        self.all.entry(from).and_modify(|stream| stream.on_acknowledgement(acknowledgement));
    }

    pub(super) fn on_lost(&mut self, cx: &mut Context, peer: Id) {
        // It may have been opened on a new link, since the news of a loss waits its turn.
        if let Some(stream) = self.all.swap_remove(&peer)
            && cx.overlay.contact_of(peer).is_some()
        {
            cx.send(peer, Body::Reset(stream.epoch));
        }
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
        self.all.retain(|&observer, stream| {
            born.iter().for_each(|&entity| stream.offer(owned, entity));
            stream.on_changes(&changed);
            if stream.due <= now {
                stream.prepare(cx, observer, owned, hurried);
                queue.extend(urgency(stream).map(|urgency| (urgency, observer)));
                return now < stream.opened + UNLINKED || cx.overlay.contact_of(observer).is_some();
            }
            true
        });
        let room = cx.overlay.uplink().map_or(ROOM.1, |it| (it as f64 * PACKET_TIME) as usize);
        while let Some((_, observer)) = queue.pop() {
            let Some(stream) = self.all.get_mut(&observer) else { continue };
            if hurried || stream.next().is_some_and(|need| cx.overlay.backlog() <= bearable(need)) {
                stream.send(
                    cx,
                    (observer, acknowledge(observer)),
                    owned,
                    room.clamp(ROOM.0, ROOM.1),
                );
                queue.extend(urgency(stream).map(|urgency| (urgency, observer)));
            }
        }
        let due = self.all.values().map(|stream| stream.due).min().unwrap_or(Time::NEVER);
        self.alarm.set(due.max(now + GRAIN));
    }
}

/// The backlog behind which an update is still sent.
fn bearable(need: &Need) -> Duration {
    let most = if need.near { NEAR_BACKLOG } else { URGENT_BACKLOG };
    (BACKLOG + Duration::from_secs_f64(need.urgency.min(1.0))).min(most)
}
