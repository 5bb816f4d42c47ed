//! The world's state machine: the parts of one peer, and where they meet Scribe and the overlay.

mod avatars;
mod events;
mod groups;
mod letters;
mod requests;
mod store;

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use palmier_overlay::{
    Alarm, Application, Forwarding, Id, IdMap, Malformed, Notice, Overlay, Routed, Standing, Time,
    Watch,
};
use palmier_proto::world::{Message, message::Body};
use palmier_scribe::Scribe;

use self::{
    events::Traffic,
    groups::{Published, Subscription},
};
use crate::{
    Error, Event, Settings, Ticket,
    disk::Disk,
    events::{Events, PROTOCOL as EVENTS, Shared},
    inbox::Inbox,
    lookups::Lookups,
    mail::Mail,
    region::Coordinator,
    store::{PROTOCOL as OBJECTS, Store},
    tiers::{self, Tiers},
    vetting::Vet,
    wire,
};

pub(crate) struct Core {
    pub(crate) inbox: Inbox,
    pub(crate) scribe: Scribe,
    pub(crate) store: Store,
    vet: Vet,
    /// Whether the game lets a branch grant its claims.
    pub(crate) provisional_claims: bool,
    pub(crate) tiers: Tiers,
    tier_settings: tiers::Config,
    events: Option<Box<(Events, Shared)>>,
    pub(crate) traffic: Traffic,
    pub(crate) deliveries: u64,
    subscriptions: IdMap<Subscription>,
    published: Published,
    coordinator: Coordinator,
    lookups: Lookups,
    mail: Mail,
    /// When a visitor is next due.
    visitors: Alarm,
    /// When banned peers' avatars were last looked for.
    screened: Time,
    /// The tickets of object requests that are under way.
    requests: BTreeSet<Ticket>,
    disk: Option<Box<dyn Disk>>,
    /// Numbers tickets and visits.
    serial: u64,
    /// Whether it has begun to leave gracefully.
    leaving: bool,
    pub(crate) stopped: bool,
}

impl Core {
    pub(crate) fn new(settings: &Settings) -> Self {
        let mut core = Self {
            inbox: Inbox::default(),
            scribe: Scribe::new(settings.scribe())
                .exempt_from_bans(&[wire::OBJECT_CHANNEL, wire::AVATAR_CHANNEL]),
            store: Store::default(),
            vet: Vet::default(),
            provisional_claims: false,
            tiers: Tiers::default(),
            tier_settings: settings.tiers(),
            events: None,
            traffic: Traffic::default(),
            deliveries: 0,
            subscriptions: IdMap::default(),
            published: Published::default(),
            coordinator: Coordinator::default(),
            lookups: Lookups::default(),
            mail: Mail::default(),
            visitors: Alarm::default(),
            screened: Time::ZERO,
            requests: BTreeSet::new(),
            disk: None,
            serial: 0,
            leaving: false,
            stopped: false,
        };
        core.set_vet(Vet::default());
        core
    }

    /// Starts from what a disk holds, and saves to it from now on.
    pub(crate) fn with_disk(self, store: Store, disk: impl Disk + 'static) -> Self {
        let mut core = Self { store, disk: Some(Box::new(disk)), ..self };
        core.set_vet(core.vet.clone());
        core
    }

    /// Saves what should outlive this peer, while it is still a part of the ring.
    pub(crate) fn begin_leaving(&mut self, overlay: &mut Overlay) {
        if !self.stopped && !std::mem::replace(&mut self.leaving, true) {
            self.store.hurry(overlay);
            self.with_tiers(overlay, Tiers::bequeath);
            self.settle(overlay);
        }
    }

    fn with_tiers<R>(
        &mut self,
        overlay: &mut Overlay,
        action: impl FnOnce(&mut Tiers, &mut tiers::Context) -> R,
    ) -> R {
        let Self { tiers, tier_settings: config, scribe, store, vet, inbox, serial, .. } = self;
        action(tiers, &mut tiers::Context { overlay, scribe, store, vet, inbox, config, serial })
    }

    /// Passes on what each part has for the others, until none has more.
    fn settle(&mut self, overlay: &mut Overlay) {
        if self.coordinator.has_news() {
            self.publish_avatars(overlay);
        }
        while !self.stopped {
            if let Some(event) = self.scribe.poll() {
                self.on_group_event(overlay, event);
            } else if let Some(output) = self.store.poll() {
                self.on_object_output(overlay, output);
            } else if let Some(entity) = self.tiers.next_installed() {
                self.restore_zones(overlay, entity);
            } else {
                break;
            }
        }
    }

    fn name_of(&self, group: Id) -> Option<Arc<str>> {
        self.subscriptions.get(&group).map(|subscription| subscription.name.clone())
    }

    /// Handles a message that is meant for this very peer, whichever way it came.
    fn on_message(&mut self, overlay: &mut Overlay, from: Id, body: Body) -> Result<(), Malformed> {
        let inbox = &mut self.inbox;
        match body {
            Body::Found(found) => self.lookups.on_found(inbox, from, found),
            Body::Letter(letter) => return self.on_letter(overlay, from, letter),
            Body::Acknowledgement(ack) => {
                self.mail.outgoing.on_acknowledgement(overlay.now(), inbox, from, ack)
            }
            Body::Challenge(it) => self.mail.outgoing.on_challenge(overlay, inbox, from, it),
            Body::Crowd(crowd) => return self.on_crowd(overlay, from, crowd),
            Body::Exit(exit) => return self.coordinator.on_exit(from, exit),
            Body::Recall(region) => self.on_recall(overlay, from, region.into()),
            Body::Lookup(_) | Body::Enter(_) => {
                return Err(Malformed("it should have been routed"));
            }
        }
        Ok(())
    }

    fn on_routed(&mut self, overlay: &mut Overlay, routed: &Routed) -> Result<(), Malformed> {
        match Message::decode(routed.payload.clone())?.body {
            Some(Body::Lookup(lookup)) => {
                Lookups::on_lookup(overlay, &mut self.inbox, routed, lookup)
            }
            Some(Body::Enter(entry)) => {
                let room = self.coordinator.on_enter(overlay, routed.origin, routed.key, entry)?;
                if !room {
                    self.scribe.count_refusal();
                }
            }
            Some(body) if routed.key == overlay.id() => {
                return self.on_message(overlay, routed.origin, body);
            }
            // For a peer that is gone, or of a kind from a later release.
            _ => {}
        }
        Ok(())
    }

    fn stop(&mut self, overlay: &mut Overlay) {
        self.hand_back(overlay);
        self.settle(overlay);
        let unsaved = self.leaving.then(|| self.unsaved(overlay)).flatten();
        self.lookups.expire(&mut self.inbox, Time::NEVER, &Error::Stopped);
        let subscriptions = std::mem::take(&mut self.subscriptions);
        let subscribing = subscriptions.values().flat_map(|group| group.tickets.clone());
        let events = self.events.take().into_iter().flat_map(|events| events.0.into_tickets());
        let requests = std::mem::take(&mut self.requests).into_iter().chain(self.tiers.abandon());
        for ticket in subscribing.chain(requests).chain(events) {
            self.inbox.push(Event::Done { ticket, result: Err(Error::Stopped) });
        }
        self.disk.iter_mut().for_each(|disk| disk.remember(overlay));
        (self.stopped, self.disk) = (true, None);
        unsaved.into_iter().for_each(|unsaved| self.inbox.push(unsaved));
        self.inbox.push(Event::Stopped);
    }
}

impl Application for Core {
    fn on_direct(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        protocol: u32,
        payload: Bytes,
    ) -> Result<(), Malformed> {
        let handled = match protocol {
            wire::PROTOCOL => {
                let body = Message::decode(payload)?.body;
                body.map_or(Ok(()), |body| self.on_message(overlay, from, body))
            }
            OBJECTS => {
                self.traffic.note_objects(&payload, from != overlay.id());
                self.store.on_direct(overlay, from, payload)
            }
            EVENTS => self.on_event_message(overlay, (from, false), payload),
            tiers::PROTOCOL => {
                self.with_tiers(overlay, |tiers, cx| tiers.on_direct(cx, from, payload))
            }
            _ => self.scribe.on_direct(overlay, from, protocol, payload),
        };
        self.settle(overlay);
        handled
    }

    fn on_multicast(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        protocol: u32,
        payload: Bytes,
    ) -> Result<(), Malformed> {
        let handled = self.scribe.on_multicast(overlay, from, protocol, payload);
        self.settle(overlay);
        handled
    }

    fn on_forward(
        &mut self,
        overlay: &mut Overlay,
        routed: &Routed,
    ) -> Result<Forwarding, Malformed> {
        match routed.protocol {
            OBJECTS => self.traffic.note_objects(&routed.payload, true),
            EVENTS => _ = self.traffic.read(routed.payload.clone(), true),
            _ => {}
        }
        let verdict = self.scribe.on_forward(overlay, routed);
        self.settle(overlay);
        verdict
    }

    fn on_deliver(&mut self, overlay: &mut Overlay, routed: Routed) -> Result<(), Malformed> {
        let handled = match routed.protocol {
            wire::PROTOCOL => self.on_routed(overlay, &routed),
            OBJECTS => {
                self.traffic.note_objects(&routed.payload, routed.hops > 0);
                self.store.on_deliver(overlay, routed)
            }
            // For a peer that is gone.
            EVENTS if routed.personal && routed.key != overlay.id() => Ok(()),
            EVENTS => {
                self.on_event_message(overlay, (routed.origin, !routed.personal), routed.payload)
            }
            tiers::PROTOCOL => self.with_tiers(overlay, |tiers, cx| tiers.on_deliver(cx, routed)),
            _ => self.scribe.on_deliver(overlay, routed),
        };
        self.settle(overlay);
        handled
    }

    fn on_notice(&mut self, overlay: &mut Overlay, notice: &Notice) {
        match notice {
            Notice::Joined => {
                let saved = self.disk.as_ref().and_then(|disk| disk.clock(overlay.now()));
                saved.into_iter().for_each(|time| overlay.resume_clock(time));
                self.inbox.push(Event::Joined);
            }
            Notice::ClockStepped => self.disk.iter_mut().for_each(|disk| disk.remember(overlay)),
            Notice::Waiting(why) => self.inbox.push(Event::Waiting { reason: why.to_string() }),
            Notice::Refused(why) => self.inbox.push(Event::Refused { reason: why.to_string() }),
            Notice::Offline => self.inbox.push(Event::Offline),
            Notice::Online => self.inbox.push(Event::Online),
            Notice::RingChanged => {
                self.disk.iter_mut().for_each(|disk| disk.remember(overlay));
                self.coordinator.on_ring_changed(overlay);
            }
            Notice::Lost(peer) => {
                self.coordinator.on_lost(*peer);
                self.lose_coordinator(overlay, *peer);
            }
            Notice::Resigned => self.leave_all(overlay),
            Notice::Stopped => return self.stop(overlay),
            _ => {}
        }
        self.with_tiers(overlay, |tiers, cx| tiers.on_notice(cx, notice));
        if self.events.is_some() {
            self.with_events(overlay, |events, cx| events.on_notice(cx, notice));
        }
        self.scribe.on_notice(overlay, notice);
        self.store.on_notice(overlay, notice);
        self.settle(overlay);
    }

    fn deadline(&self) -> Time {
        let alarms = self.visitors.time().min(self.mail.deadline()).min(self.tiers.deadline());
        let disk = self.disk.as_ref().map_or(Time::NEVER, |disk| disk.deadline());
        let events = self.events().map_or(Time::NEVER, Events::deadline);
        let parts = self.scribe.deadline().min(self.store.deadline()).min(disk).min(events);
        alarms.min(self.coordinator.alarm.time()).min(parts).min(self.lookups.deadline())
    }

    fn on_deadline(&mut self, overlay: &mut Overlay) {
        let silence = Error::Unavailable { reason: "the key's owner did not answer" };
        self.lookups.expire(&mut self.inbox, overlay.now(), &silence);
        self.mail.on_deadline(overlay, &mut self.inbox);
        self.scribe.on_deadline(overlay);
        let due = self.disk.as_mut().filter(|disk| disk.deadline() <= overlay.now());
        if let Some(saved) = due.and_then(|disk| disk.finish(overlay.now())) {
            self.store.on_saved(overlay, saved);
        }
        self.store.on_deadline(overlay);
        self.tend_visitors(overlay);
        self.settle(overlay);
        self.with_tiers(overlay, Tiers::on_deadline);
        if self.events().is_some_and(|events| events.deadline() <= overlay.now()) {
            self.with_events(overlay, Events::on_deadline);
        }
        self.settle(overlay);
    }

    fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.scribe.neighbours(list);
        self.store.neighbours(list);
        self.tiers.neighbours(list);
        self.coordinator.neighbours(list);
        self.events().inspect(|events| events.watches(list));
        list.extend(self.coordinators().map(|coordinator| (coordinator, Watch::Hold)));
    }

    fn is_busy(&self, overlay: &Overlay) -> bool {
        if overlay.standing() == Standing::Waiting {
            // Only a write is worth waiting for a world that may never come.
            return self.store.unsaved(overlay).writes > 0 || self.tiers.unsaved() > 0;
        }
        let leaving = overlay.standing() == Standing::Leaving;
        let raising = self.events().is_some_and(|events| events.is_busy(overlay.clock()));
        let asking = !leaving && (self.mail.is_busy() || self.lookups.is_busy() || raising);
        let tiers = !overlay.is_alone() && self.tiers.is_busy(leaving)
            || !leaving && self.tiers.unsaved() > 0;
        asking || tiers || self.scribe.is_busy(overlay) || self.store.is_busy(overlay)
    }

    fn has_events(&self) -> bool {
        !self.inbox.is_empty() || self.events().is_some_and(Events::is_ready)
    }
}
