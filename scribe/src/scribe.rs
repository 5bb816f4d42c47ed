//! All groups of one peer, and where they meet the overlay.

use std::{cmp::Reverse, collections::BinaryHeap};

use bytes::Bytes;
use palmier_overlay::{
    Alarm, Application, Contact, Id, IdMap, Malformed, Notice, Overlay, Routed, Standing, Time,
    Verdict, Watch,
};
use palmier_proto::scribe::{Message, Way, message::Body};
use prost::Message as _;

use crate::{
    Config, Counters, Delivery, Event, MAX_DATA, MAX_GROUPS, PROTOCOL, PublishError, Tree,
    context::{Context, Shared},
    group::Group,
};

/// The groups that one peer subscribes to, publishes to or forwards for.
#[derive(Default)]
pub struct Scribe {
    groups: IdMap<Box<Group>>,
    /// When each group's alarm rings. An entry that has been overtaken is skipped.
    alarms: BinaryHeap<Reverse<(Time, Id)>>,
    /// The first of them, kept at hand because it is asked for after every packet.
    next: Alarm,
    shared: Shared,
}

fn decode(payload: Bytes) -> Result<(Id, Option<Body>), Malformed> {
    let message = Message::decode(payload)?;
    Ok((Id::required(message.group)?, message.body))
}

impl Scribe {
    /// Starts without groups. The settings must have passed [`Config::validate`].
    pub fn new(config: Config) -> Self {
        Self { shared: Shared { config, ..Shared::default() }, ..Self::default() }
    }

    /// Joins a group, which [`Event::Subscribed`] confirms. Returns false at [`MAX_GROUPS`].
    pub fn subscribe(&mut self, overlay: &mut Overlay, group: Id) -> bool {
        self.open(overlay, group, Group::subscribe).is_some()
    }

    /// Leaves a group.
    pub fn unsubscribe(&mut self, overlay: &mut Overlay, group: Id) {
        self.with(overlay, group, Group::unsubscribe);
    }

    /// Sends `data` to all other members of a group. It needs no subscription.
    pub fn publish(
        &mut self,
        overlay: &mut Overlay,
        group: Id,
        channel: u8,
        data: Bytes,
        delivery: Delivery,
    ) -> Result<(), PublishError> {
        if data.len() > MAX_DATA {
            return Err(PublishError::TooLarge(data.len()));
        }
        self.open(overlay, group, |group, cx| group.publish(cx, channel, data, delivery))
            .unwrap_or(Err(PublishError::Busy))
    }

    /// Takes the next event. They are not bounded, so take them after every call.
    pub fn poll(&mut self) -> Option<Event> {
        self.shared.events.pop_front()
    }

    /// The number that a group's root hands to all members, or 0. It lets a layer above tell a
    /// newcomer something without a message to the root.
    pub fn note(&self, group: Id) -> u32 {
        self.groups.get(&group).map_or(0, |group| group.place.note)
    }

    /// Sets a group's note, if this peer is its root. A new root starts with 0.
    pub fn set_note(&mut self, overlay: &mut Overlay, group: Id, note: u32) {
        self.with(overlay, group, |group, cx| {
            if group.place.is_root && group.place.note != note {
                group.set_note(cx, note);
                group.settle(cx);
            }
        });
    }

    /// This peer's place in a group's tree, if it has one.
    pub fn tree(&self, group: Id) -> Option<Tree> {
        let group = self.groups.get(&group).filter(|group| group.is_needed())?;
        Some(Tree {
            member: group.is_member(),
            root: group.place.root.as_ref().map(Contact::id),
            parent: group.place.parent(),
            children: group.children.iter().map(|child| child.id).collect(),
        })
    }

    /// How many trees this peer is in, as a member or to forward.
    pub fn groups(&self) -> usize {
        self.groups.values().filter(|group| group.is_needed()).count()
    }

    /// What has been counted so far.
    pub fn counters(&self) -> Counters {
        self.shared.counters
    }

    /// Acts on a group that exists.
    fn with<R>(
        &mut self,
        overlay: &mut Overlay,
        key: Id,
        action: impl FnOnce(&mut Group, &mut Context) -> R,
    ) -> Option<R> {
        let group = self.groups.get_mut(&key)?;
        let before = group.alarm.time();
        let result = action(group, &mut Context { key, overlay, shared: &mut self.shared });
        if group.alarm.time() != before {
            self.alarms.push(Reverse((group.alarm.time(), key)));
            self.next.set(group.alarm.time());
        }
        Some(result)
    }

    /// Acts on a group, which is made if need be and the limit allows.
    fn open<R>(
        &mut self,
        overlay: &mut Overlay,
        key: Id,
        action: impl FnOnce(&mut Group, &mut Context) -> R,
    ) -> Option<R> {
        if self.groups.get(&key).is_none() {
            if self.groups.len() >= MAX_GROUPS {
                self.shared.counters.refused += 1;
                return None;
            }
            self.groups.get_or_insert_with(key, Box::default);
            self.with(overlay, key, |group, cx| {
                group.last_used = cx.now();
                group.on_deadline(cx);
            });
        }
        self.with(overlay, key, action)
    }

    fn count(&mut self, body: &Body) {
        let counters = &mut self.shared.counters;
        match body {
            Body::Update(update) => counters.updates += u64::from(update.channel == 0),
            Body::Receipt(_) => {}
            _ => counters.upkeep_messages += 1,
        }
    }
}

impl Application for Scribe {
    fn on_direct(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        protocol: u32,
        payload: Bytes,
    ) -> Result<(), Malformed> {
        let (PROTOCOL, (key, Some(body))) = (protocol, decode(payload)?) else { return Ok(()) };
        self.count(&body);
        // These need an answer even from a peer that has forgotten the group.
        let opens = match &body {
            Body::Update(update) => update.way() == Way::Enter,
            Body::Adopt(_) | Body::Join(_) | Body::Report(_) => true,
            _ => false,
        };
        let handle = |group: &mut Group, cx: &mut Context| group.on_direct(cx, from, body);
        let handled =
            if opens { self.open(overlay, key, handle) } else { self.with(overlay, key, handle) };
        handled.unwrap_or(Ok(()))
    }

    fn on_forward(&mut self, overlay: &mut Overlay, routed: &Routed) -> Result<Verdict, Malformed> {
        if routed.protocol != PROTOCOL {
            return Ok(Verdict::Forward);
        }
        let (key, Some(body)) = decode(routed.payload.clone())? else {
            return Ok(Verdict::Forward);
        };
        self.count(&body);
        let Body::Join(join) = body else { return Ok(Verdict::Forward) };
        let intercept = |group: &mut Group, cx: &mut Context| group.intercept(cx, &join);
        let verdict = if self.shared.config.forwarders {
            self.open(overlay, key, intercept)
        } else {
            self.with(overlay, key, intercept)
        };
        verdict.unwrap_or(Ok(Verdict::Forward))
    }

    fn on_deliver(&mut self, overlay: &mut Overlay, routed: Routed) -> Result<(), Malformed> {
        let (PROTOCOL, (key, Some(body))) = (routed.protocol, decode(routed.payload)?) else {
            return Ok(());
        };
        if routed.hops > 0 {
            self.count(&body);
        }
        let handled = match body {
            Body::Want(want) => self.with(overlay, key, |group, cx| group.replay(cx, &want)),
            _ if key != routed.key => return Err(Malformed("routed to another group's key")),
            body => self.open(overlay, key, |group, cx| group.on_deliver(cx, routed.origin, body)),
        };
        handled.unwrap_or(Ok(()))
    }

    fn on_notice(&mut self, overlay: &mut Overlay, notice: &Notice) {
        for key in self.groups.keys().copied().collect::<Vec<_>>() {
            self.with(overlay, key, |group, cx| group.on_notice(cx, notice));
        }
    }

    fn deadline(&self) -> Time {
        self.next.time()
    }

    fn on_deadline(&mut self, overlay: &mut Overlay) {
        let now = overlay.now();
        while self.next.ring(now)
            && let Some(Reverse((_, key))) = self.alarms.pop()
        {
            self.alarms.peek().inspect(|Reverse((time, _))| self.next.set(*time));
            if !self.groups.get_mut(&key).is_some_and(|group| group.alarm.ring(now)) {
                continue;
            }
            self.with(overlay, key, Group::on_deadline);
            if self.groups.get(&key).is_some_and(|group| group.is_spent(now)) {
                let spent = self.groups.remove(&key);
                self.shared.load -= spent.map_or(0, |group| group.meter.load());
            }
        }
    }

    fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.groups.values().for_each(|group| group.watches(list));
    }

    fn is_busy(&self, overlay: &Overlay) -> bool {
        let leaving = overlay.standing() == Standing::Leaving;
        let busy = |group: &Group| group.awaits_receipt() || leaving && group.is_needed();
        self.groups.values().any(|group| busy(group))
    }

    fn has_events(&self) -> bool {
        !self.shared.events.is_empty()
    }
}
