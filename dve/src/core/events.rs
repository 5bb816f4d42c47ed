//! Where events meet the other parts. They are made on first use, since many worlds have none.

use bytes::Bytes;
use palmier_overlay::{Id, Malformed, Overlay};
use palmier_proto::{
    events::Message,
    store::{self, message::Body},
};
use prost::Message as _;

use super::Core;
use crate::{
    Entity, Error, Event,
    events::{self, Context, Events, Shared},
};

/// A message about objects without its body, which costs far more to read.
#[derive(prost::Message)]
struct Label {
    #[prost(message, optional, tag = "1")]
    group: Option<palmier_proto::overlay::Id>,
}

/// The messages received that carry or manage events, and their bytes.
#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
}

impl Traffic {
    /// Reads a message of the events' own protocol, which is counted if it has `travelled`.
    pub(super) fn read(&mut self, payload: Bytes, travelled: bool) -> Result<Message, Malformed> {
        let (size, message) = (payload.len(), Message::decode(payload)?);
        self.add(travelled && message.body.as_ref().is_some_and(events::is_counted), size);
        Ok(message)
    }

    /// Counts a message about objects if it replicates a ledger.
    pub(super) fn note_objects(&mut self, payload: &Bytes, travelled: bool) {
        let group = Label::decode(&payload[..]).ok().and_then(|label| label.group);
        if travelled && group.is_some_and(|group| events::is_ledger(group.into())) {
            let body = store::Message::decode(payload.clone()).ok().and_then(|it| it.body);
            self.add(!matches!(body, Some(Body::Answer(_) | Body::Reply(_))), payload.len());
        }
    }

    fn add(&mut self, counts: bool, size: usize) {
        self.messages += u64::from(counts);
        self.bytes += if counts { size as u64 } else { 0 };
    }
}

impl Core {
    pub(crate) fn events(&self) -> Option<&Events> {
        self.events.as_deref().map(|(events, _)| events)
    }

    /// The next event for the game.
    pub(crate) fn poll(&mut self) -> Option<Event> {
        let Some((events, _)) = self.events.as_deref_mut() else { return self.inbox.pop() };
        let now = events.ticked;
        let is_late = |it: &Event| matches!(it, Event::Heard { occurrence: event, .. } if event.is_overdue(now));
        events.poll().or_else(|| std::iter::from_fn(|| self.inbox.pop()).find(|it| !is_late(it)))
    }

    pub(crate) fn ask_events<R>(
        &mut self,
        overlay: &mut Overlay,
        action: impl FnOnce(&mut Events, &mut Context) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.check_playing(overlay)?;
        let result = self.with_events(overlay, action);
        self.settle(overlay);
        result
    }

    /// Puts an entity that has come from elsewhere in the zones that it brings.
    pub(super) fn restore_zones(&mut self, overlay: &mut Overlay, entity: Entity) {
        if self.events.is_some() || self.tiers.own(entity).is_some_and(|it| !it.zones.is_empty()) {
            self.with_events(overlay, |events, cx| events.restore_zones(cx, entity));
        }
    }

    pub(super) fn on_event_message(
        &mut self,
        overlay: &mut Overlay,
        (from, routed): (Id, bool),
        payload: Bytes,
    ) -> Result<(), Malformed> {
        let Some(body) = self.traffic.read(payload, from != overlay.id())?.body else {
            return Ok(());
        };
        self.with_events(overlay, |events, cx| events.on_message(cx, (from, routed), body))
    }

    pub(super) fn with_events<R>(
        &mut self,
        overlay: &mut Overlay,
        action: impl FnOnce(&mut Events, &mut Context) -> R,
    ) -> R {
        let Self {
            events,
            scribe,
            store,
            vet,
            inbox,
            tiers,
            tier_settings,
            serial,
            deliveries,
            ..
        } = self;
        let (events, shared): &mut (Events, Shared) = events.get_or_insert_default();
        let crowd = tier_settings.listeners;
        let cx = &mut Context {
            overlay,
            scribe,
            store,
            vet,
            inbox,
            tiers,
            shared,
            serial,
            deliveries,
            crowd,
        };
        let result = action(events, cx);
        events.stay_awake(cx);
        result
    }
}
