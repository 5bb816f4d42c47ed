//! One peer without IO, for engines and for drivers of your own.
//!
//! A [`Peer`] is the application of a [`Node`](driver::Node). Calls, bytes and the time go into that
//! node; bytes, events and one deadline come out. It reads no clock, socket or ambient randomness.
//! Payloads are bytes, and those that peers read, such as states, are MessagePack.
//!
//! Each call here does what the one with its name on [`World`](crate::World) does, and is explained there.
//! To get that typed API on your own driver, share the node through a [`Handle`] and give that to
//! [`World::new`](crate::World::new). `dve/examples/driver.rs` is a whole driver.

mod asks;
mod calls;
mod entities;
mod events;
mod files;
mod modules;
mod objects;
mod rules;
mod status;

use bytes::Bytes;
use palmier_overlay::{
    Application, Forwarding, Id, Malformed, Notice, Routed, Standing, Time, Watch,
};
pub use palmier_overlay::{Contact, Handle, Overlay, driver};

use palmier_scribe::{Event as GroupEvent, Publication, Scribe};

pub use self::{
    objects::Write,
    status::{Counters, Role, Status},
};
use crate::{
    Act, Event, Settings,
    context::{Arrival, Services},
    entities::{Entities, question},
    events::{Common, Events, Traffic},
    files::Files,
    groups,
    groups::Groups,
    inbox::{Cause, Inbox},
    keys::key_of,
    messages::Messages,
    modules::Modules,
    privacy::Privacy,
    regions::Regions,
    store::{Client, Conflict, Output, Store, Unsaved},
    trades::Trades,
    vetting::Vet,
    wire::{
        ASKS, EVENTS, FILES, GAME_CHANNEL, INDEX, MESSAGES, MODULES, NAMES, OBJECT_CHANNEL,
        OWNERSHIP, REGIONS, STORE, STREAMS,
    },
};
pub use crate::{
    entities::{Change, NewEntity},
    events::{NewCourse, NewEvent},
    store::{
        Batch, DiskUse, Saved,
        disk::{Disk, refresh},
    },
};

/// All the parts of one peer. It hands each what comes for it, and passes on what they have for one
/// another.
pub struct Peer {
    pub(crate) services: Services,
    messages: Messages,
    groups: Groups,
    regions: Regions,
    entities: Entities,
    /// These two are made on first use, since many worlds have none.
    events: Option<Box<(Events, Common)>>,
    files: Option<Box<Files>>,
    /// Only a world with an author has any.
    modules: Option<Box<Modules>>,
    privacy: Privacy,
    trades: Trades,
    traffic: Traffic,
    disk: Option<Box<dyn Disk>>,
    /// Whether the game lets a branch grant its claims.
    provisional_claims: bool,
    /// Whether it has begun to leave gracefully.
    leaving: bool,
    pub(crate) stopped: bool,
}

impl Peer {
    /// A peer that saves nothing. Its node takes [`Settings::overlay`] of the same settings.
    pub fn new(settings: &Settings) -> Self {
        Self::with(settings, Store::default(), Vec::new(), None)
    }

    /// A peer that starts from what a disk holds, and saves to it.
    pub fn on_disk(
        settings: &Settings,
        mut saved: Saved,
        uses: DiskUse,
        disk: impl Disk + 'static,
    ) -> Self {
        let decrees = std::mem::take(&mut saved.annex);
        Self::with(settings, Store::on_disk(saved, uses), decrees, Some(Box::new(disk)))
    }

    /// A [save](Disk::save) has ended.
    pub fn on_saved(&mut self, overlay: &mut Overlay, ok: bool) {
        self.services.store.on_saved(overlay, ok);
        self.settle(overlay);
    }

    /// Has a rule judge what others want to spread.
    pub fn vet(&mut self, allows: impl Fn(&Act) -> bool + Send + Sync + 'static) {
        self.set_vet(Vet { modules: self.services.vet.modules.clone(), ..Vet::new(allows) });
    }

    fn set_vet(&mut self, vet: Vet) {
        let (Services { scribe, store, .. }, writes, messages) =
            (&mut self.services, vet.clone(), vet.clone());
        store.set_judge(Box::new(move |overlay, case| rules::judge(overlay, &writes, case)));
        scribe.set_vet(move |&Publication { group, from, channel, data, .. }| {
            let (_, data) = Cause::unwrap(data);
            channel != GAME_CHANNEL || messages.allows(Act::Message { from, group, data })
        });
        self.services.vet = vet;
    }

    fn with(
        settings: &Settings,
        store: Store,
        decrees: Vec<Bytes>,
        disk: Option<Box<dyn Disk>>,
    ) -> Self {
        let scribe = Scribe::new(settings.scribe.clone()).exempt_from_bans(&[OBJECT_CHANNEL]);
        let (inbox, vet, config) = (Inbox::default(), Vet::default(), settings.cells.clone());
        let mut peer = Self {
            services: Services { scribe, store, inbox, vet, config },
            messages: Messages::default(),
            groups: Groups::default(),
            regions: Regions::default(),
            entities: Entities::default(),
            events: None,
            files: None,
            modules: settings.trust.author.map(|author| Modules::new(author, decrees).into()),
            privacy: Privacy::default(),
            trades: Trades::default(),
            traffic: Traffic::default(),
            disk,
            provisional_claims: false,
            leaving: false,
            stopped: false,
        };
        peer.set_vet(Vet::default());
        peer
    }

    fn events(&self) -> Option<&Events> {
        self.events.as_deref().map(|(events, _)| events)
    }

    fn with_events<R>(
        &mut self,
        overlay: &mut Overlay,
        action: impl FnOnce(&mut Events, &mut crate::events::Context) -> R,
    ) -> R {
        let (events, common) = &mut **self.events.get_or_insert_default();
        let cx = &mut self.services.with(overlay, common.share(&self.entities, &mut self.traffic));
        let result = action(events, cx);
        events.settle(cx);
        result
    }

    /// Passes on what each part has for the others, until none has more.
    fn settle(&mut self, overlay: &mut Overlay) {
        while !self.stopped {
            if let Some(event) = self.services.scribe.poll() {
                let handled = self.on_group_event(overlay, event);
                handled.unwrap_or_else(
                    |error| tracing::debug!(%error, "dropped news of a group or feed"),
                );
            } else if let Some(output) = self.services.store.poll() {
                self.on_store_output(overlay, output);
            } else if let Some(entity) =
                self.entities.next_installed(&mut self.services.on(overlay))
            {
                if self.events.is_some()
                    || self.entities.own(entity).is_some_and(|it| !it.zones.is_empty())
                {
                    self.with_events(overlay, |events, cx| events.restore_zones(cx, entity));
                }
            } else {
                break;
            }
        }
        if self.services.inbox.is_holding() {
            let unheard = |event: &_| match *event {
                Event::Heard { listener, entity, ref occurrence } => {
                    !self.events.iter().any(|it| it.0.listeners.is_open_to(listener, occurrence))
                        || self.entities.own(entity).is_none()
                }
                _ => false,
            };
            self.services.inbox.drop_held(unheard);
            let (view, clock) = (&mut self.entities.view, (overlay.now(), overlay.clock()));
            self.services
                .inbox
                .release(clock.0, |from, cause, new| view.expects(clock, from, cause, new));
        }
    }

    /// Hands a message to its part. `way` is how it has come, unless that was on a link.
    fn on_message(
        &mut self,
        overlay: &mut Overlay,
        protocol: u32,
        arrival: Arrival,
        way: Option<Routed>,
    ) -> Result<(), Malformed> {
        if way.as_ref().map_or(arrival.from != overlay.id(), |way| way.hops > 0) {
            self.traffic.note(protocol, &arrival.payload);
        }
        let (cx, entities) = (&mut self.services.on(overlay), &mut self.entities);
        let handled = match (protocol, way) {
            (MESSAGES, way) => {
                self.messages.on_message(cx, entities.homes(), (arrival, way.as_ref()))
            }
            (REGIONS, _) => self.regions.on_message(cx, arrival),
            (ASKS | INDEX | NAMES | OWNERSHIP | STREAMS, _) => {
                entities.on_message(cx, protocol, arrival)
            }
            (EVENTS, _) => self.with_events(overlay, |events, cx| events.on_message(cx, arrival)),
            (FILES, _) => self.files.get_or_insert_default().on_message(cx, arrival),
            (MODULES, _) => self.modules.as_mut().map_or(Ok(()), |it| it.on_message(cx, arrival)),
            (STORE, Some(way)) => cx.store.on_deliver(cx.overlay, way),
            (STORE, None) => cx.store.on_direct(cx.overlay, arrival.from, arrival.payload),
            (_, Some(way)) => cx.scribe.on_deliver(cx.overlay, way),
            (_, None) => cx.scribe.on_direct(cx.overlay, arrival.from, protocol, arrival.payload),
        };
        self.settle(overlay);
        handled
    }

    fn on_group_event(
        &mut self,
        overlay: &mut Overlay,
        event: GroupEvent,
    ) -> Result<(), Malformed> {
        let cx = &mut self.services.on(overlay);
        match event {
            GroupEvent::Feed { feed, event, .. } if self.regions.owns_feed(feed, &event) => {
                self.regions.on_feed(cx, feed, event)?;
            }
            GroupEvent::Feed { feed, event, .. } => self.entities.on_feed(cx, feed, event)?,
            event => {
                _ = self.groups.on_event(cx, event).map(|it| self.regions.on_subscribed(cx, it))
            }
        }
        Ok(())
    }

    fn on_store_output(&mut self, overlay: &mut Overlay, output: Output) {
        let cx = &mut self.services.on(overlay);
        match output {
            Output::Done(Client::Game | Client::Trades, done) => {
                self.trades
                    .on_done(cx, done)
                    .into_iter()
                    .for_each(|done| self.privacy.finish(cx, done));
            }
            Output::Done(Client::Cells, done) => self.entities.index.on_object(cx, done),
            Output::Done(Client::Ledgers, done) => {
                self.with_events(overlay, |it, cx| it.ledgers.on_object(cx, done))
            }
            Output::Done(
                client @ (Client::Saves
                | Client::Claims
                | Client::Handovers
                | Client::Asks
                | Client::Disputes),
                done,
            ) => {
                self.entities.on_record(cx, client, done);
            }
            Output::Tagged { client: Client::Ledgers, group, whole, objects } => {
                self.with_events(overlay, |it, cx| it.ledgers.on_tagged(cx, group, whole, objects));
            }
            Output::Tagged { group, whole, objects, .. } => {
                self.trades.on_tagged(cx, group, &objects);
                self.entities.on_tagged(cx, group, whole, objects)
            }
            Output::Deposed(group) => {
                self.entities.on_deposed(cx, group);
                self.trades.on_deposed(cx, group);
                self.events.iter_mut().for_each(|events| events.0.ledgers.on_deposed(group));
            }
            Output::Changed(group, object) => {
                if let Some(group) = self.groups.name_of(group) {
                    cx.inbox.push(Event::Object { group, object });
                }
            }
            Output::Conflict(Conflict { group, name, winner, lost, cut }) => {
                if key_of(cx.overlay, &name) == group {
                    cx.inbox.push(Event::Conflict {
                        group: name,
                        object: winner,
                        lost,
                        truncated: cut,
                    });
                }
            }
            Output::Publish(group, changes) => groups::announce(cx, group, Some(changes)),
            Output::NoteChanged(group) => groups::announce(cx, group, None),
            Output::Question(tenure) => question(cx, tenure),
            Output::Refused => cx.scribe.count_refusal(),
            Output::Save(batch) => _ = self.disk.as_mut().map(|disk| disk.save(cx.overlay, batch)),
        }
    }

    /// Hands the game back all that is under way, and says what is lost with this peer.
    fn stop(&mut self, overlay: &mut Overlay) {
        self.messages.abandon(&mut self.services.inbox);
        self.entities.abandon(&mut self.services.on(overlay));
        self.services.scribe.on_notice(overlay, &Notice::Stopped);
        if self.events.is_some() {
            self.with_events(overlay, |events, cx| events.on_notice(cx, &Notice::Stopped));
        }
        self.settle(overlay);
        let (Services { store, inbox, .. }, mut disk) = (&mut self.services, self.disk.take());
        disk.iter_mut().for_each(|disk| disk.remember(overlay));
        inbox.release(overlay.now(), |_, _, _| false);
        inbox.finish_all();
        let Unsaved { writes, groups, last } = store.unsaved(overlay);
        // An ownership record may be between two attempts.
        let writes = writes.max(self.entities.unsaved());
        if self.leaving && writes + groups > 0 {
            inbox.push(Event::Unsaved { writes, groups, last });
            if inbox.is_closed() && (writes > 0 || !last) {
                tracing::warn!(writes, groups, "a dropped world has not handed everything over");
            }
        }
        inbox.push(Event::Stopped);
        (self.stopped, self.events, self.files, self.regions) =
            (true, None, None, Regions::default());
        (self.modules, self.trades) = (None, Trades::default());
    }
}

impl Application for Peer {
    fn on_direct(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        protocol: u32,
        payload: Bytes,
    ) -> Result<(), Malformed> {
        let arrival = Arrival { from, key: overlay.id(), keyed: false, payload };
        self.on_message(overlay, protocol, arrival, None)
    }

    fn on_deliver(&mut self, overlay: &mut Overlay, routed: Routed) -> Result<(), Malformed> {
        let Routed { origin: from, key, personal, protocol, .. } = routed;
        let arrival = Arrival { from, key, keyed: !personal, payload: routed.payload.clone() };
        self.on_message(overlay, protocol, arrival, Some(routed))
    }

    fn on_multicast(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        protocol: u32,
        payload: Bytes,
    ) -> Result<(), Malformed> {
        let handled = self.services.scribe.on_multicast(overlay, from, protocol, payload);
        self.settle(overlay);
        handled
    }

    fn on_forward(
        &mut self,
        overlay: &mut Overlay,
        routed: &Routed,
    ) -> Result<Forwarding, Malformed> {
        self.traffic.note(routed.protocol, &routed.payload);
        let forwarding = self.services.scribe.on_forward(overlay, routed);
        self.settle(overlay);
        forwarding
    }

    fn on_notice(&mut self, overlay: &mut Overlay, notice: &Notice) {
        // The folder's rules hold before anybody is served.
        self.install_modules(overlay);
        let inbox = &mut self.services.inbox;
        match notice {
            Notice::Joined => {
                let saved = self.disk.as_ref().and_then(|disk| disk.clock(overlay.now()));
                saved.into_iter().for_each(|time| overlay.resume_clock(time));
                inbox.push(Event::Joined);
            }
            Notice::ClockStepped | Notice::RingChanged => {
                self.disk.iter_mut().for_each(|disk| disk.remember(overlay))
            }
            Notice::Waiting(why) => inbox.push(Event::Waiting { reason: why.to_string() }),
            Notice::Refused(why) => inbox.push(Event::Refused { reason: why.to_string() }),
            Notice::Offline => inbox.push(Event::Offline),
            Notice::Online => inbox.push(Event::Online),
            Notice::Resigned => {
                while let Some(group) = self.groups.last() {
                    self.leave_group(overlay, group);
                }
            }
            Notice::Stopped => return self.stop(overlay),
            Notice::Located(_) => {
                self.services.store.on_notice(overlay, notice);
                return self.settle(overlay);
            }
            _ => {}
        }
        self.regions.on_notice(&mut self.services.on(overlay), notice);
        self.entities.on_notice(&mut self.services.on(overlay), notice);
        if self.events.is_some() {
            self.with_events(overlay, |events, cx| events.on_notice(cx, notice));
        }
        self.files.iter_mut().for_each(|it| it.on_notice(&mut self.services.on(overlay), notice));
        self.modules.iter_mut().for_each(|it| it.on_notice(&self.services.on(overlay), notice));
        self.services.scribe.on_notice(overlay, notice);
        self.services.store.on_notice(overlay, notice);
        self.settle(overlay);
    }

    fn deadline(&self) -> Time {
        let Self { services, messages, regions, entities, disk, .. } = self;
        let disk = disk.as_ref().map_or(Time::NEVER, |disk| disk.deadline());
        let events = self.events().map_or(Time::NEVER, Events::deadline);
        let events = events.min(self.files.as_ref().map_or(Time::NEVER, |files| files.deadline()));
        let events = events
            .min(self.trades.deadline())
            .min(self.modules.as_ref().map_or(Time::NEVER, |it| it.deadline()));
        let below = services.scribe.deadline().min(services.store.deadline()).min(disk);
        below.min(messages.deadline()).min(regions.deadline()).min(entities.deadline()).min(events)
    }

    fn on_deadline(&mut self, overlay: &mut Overlay) {
        let (now, cx) = (overlay.now(), &mut self.services.on(overlay));
        self.messages.on_deadline(cx);
        cx.scribe.on_deadline(cx.overlay);
        let due = self.disk.as_mut().filter(|disk| disk.deadline() <= now);
        due.and_then(|disk| disk.finish(now)).inspect(|&ok| cx.store.on_saved(cx.overlay, ok));
        cx.store.on_deadline(cx.overlay);
        self.regions.on_deadline(cx);
        self.trades.on_deadline(cx);
        if let Some(modules) = self.modules.as_mut().filter(|it| it.deadline() <= now) {
            modules.on_deadline(cx, self.files.get_or_insert_default());
            self.install_modules(overlay);
        }
        self.settle(overlay);
        self.entities.on_deadline(&mut self.services.on(overlay));
        if self.events().is_some_and(|events| events.deadline() <= now) {
            self.with_events(overlay, Events::on_deadline);
        }
        // Last, since it takes what the others leave of the uplink.
        if let Some(files) = &mut self.files {
            let is_urgent = self.modules.as_ref().is_some_and(|it| it.is_spreading());
            files.on_deadline(
                &mut self.services.on(overlay),
                self.entities.is_watched() && !is_urgent,
            );
        }
        self.settle(overlay);
    }

    fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.services.scribe.neighbours(list);
        self.services.store.neighbours(list);
        self.entities.neighbours(list);
        self.regions.neighbours(list);
        self.files.iter().for_each(|files| files.neighbours(list));
        self.events().inspect(|events| events.watches(list));
    }

    fn is_busy(&self, overlay: &Overlay) -> bool {
        let (Services { scribe, store, .. }, unsaved) =
            (&self.services, self.entities.unsaved() > 0);
        if overlay.standing() == Standing::Waiting {
            // Only a write is worth waiting for a world that may never come.
            return store.unsaved(overlay).writes > 0 || unsaved;
        }
        let resigned = overlay.standing() == Standing::Leaving;
        let raising = self.events().is_some_and(|events| events.is_busy(overlay.clock()));
        !resigned && (self.messages.is_busy() || raising || unsaved)
            || !overlay.is_alone() && self.entities.is_busy(overlay.now(), resigned)
            || scribe.is_busy(overlay)
            || store.is_busy(overlay)
    }

    fn has_events(&self) -> bool {
        let inbox = &self.services.inbox;
        !inbox.is_empty() || !inbox.is_holding() && self.events().is_some_and(Events::is_ready)
    }
}
