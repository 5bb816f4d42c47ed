//! Entities, by Abrams' three tiers of interest. `docs/internals/entities.md` has the protocols.
//!
//! A position goes through four parts:
//!
//! 1. [`own`]: the owner posts it coarsely to a cell of the octree.
//! 2. [`index`]: the cell's root puts it in the cell's [`roster`], for those who follow the cell.
//! 3. [`view`]: an observer's peer matches that against its interest, and asks the owner for detail.
//!    The entity enters the view in `view/observer.rs`.
//! 4. [`streams`]: the owner sends each such peer all that it wants.
//!
//! [`ownership`] moves entities between peers, [`names`] finds them, and [`asks`] carries requests to
//! them. Those three are made on first use, since most peers of a simulation need none.

mod aggregate;
mod asks;
mod attachment;
mod calls;
mod coarse;
mod disputes;
mod feeds;
mod grants;
mod index;
mod interest;
mod log;
mod names;
mod own;
mod ownership;
mod placement;
mod protocol;
mod roster;
mod snapshot;
mod streams;
mod view;

use std::sync::Arc;

use palmier_overlay::{Alarm, Id, Malformed, Notice, SharedTime, Standing, Time, Watch};
use palmier_proto::{
    asks::answer,
    interest::{Message, message::Body},
    streams::{self as stream, Packet, message::Body as StreamBody},
};
use palmier_scribe::FeedEvent;

use self::{
    asks::Asks,
    attachment::Attachment,
    coarse::Kind,
    grants::GrantChain,
    index::Index,
    names::Names,
    own::{Description, Local, OwnEntities},
    ownership::Ownership,
    streams::{
        Streams,
        packet::{Acknowledgement, Packed},
    },
    view::View,
};
pub(crate) use self::{
    asks::NewRequest,
    calls::observer,
    index::split_state,
    own::OwnEntity,
    ownership::{question, record},
    protocol::Rules,
};
pub use self::{
    asks::Question,
    calls::{Change, NewEntity},
    interest::Interest,
    placement::Placement,
    protocol::{Detail, Glimpse, Protocol},
};
use crate::{
    Addressee, Entity, Error, Request, Seen, Ticket,
    context::{Arrival, Context},
    inbox::Cause,
    messages::Homes,
    space::Cell,
    store::{Client, Done, Tagged},
    wire::{ASKS, NAMES, OWNERSHIP, STREAMS},
};

#[derive(Default)]
pub(crate) struct Entities {
    owned: OwnEntities,
    streams: Streams,
    pub(crate) view: View,
    pub(crate) index: Index,
    names: Option<Box<Names>>,
    ownership: Option<Box<Ownership>>,
    asks: Option<Box<Asks>>,
    /// When this peer came into the world.
    joined: SharedTime,
}

/// The game's calls.
impl Entities {
    pub(crate) fn spawn(&mut self, cx: &mut Context, own: OwnEntity) -> Result<Entity, Error> {
        self.local(cx).spawn(own)
    }

    /// Spawns a persistent entity, unless the world has or had one under this key.
    pub(crate) fn spawn_once(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        key: &str,
        mut own: OwnEntity,
        provisional: bool,
    ) -> Result<(), Error> {
        Error::check_name(key)?;
        (own.entity, own.chain) = GrantChain::keyed(cx.overlay, key);
        let (ownership, mut local) = self.ownership(cx);
        ownership.saves.spawn_once(&mut local, ticket, own, provisional)
    }

    pub(crate) fn despawn(&mut self, cx: &mut Context, entity: Entity) -> Result<(), Error> {
        let own =
            self.owned.get(entity).filter(|own| !own.is_unowned()).ok_or(Error::NoSuchEntity)?;
        let waits = self.asks.as_mut().is_some_and(|it| it.answerer.on_despawn(cx.now(), own));
        if self.owned.is(entity, Kind::Persistent) && !waits {
            let (tenure, log) = (own.chain.tenure(), own.answers.clone());
            self.ownership.get_or_insert_default().saves.end(cx, entity, tenure, log);
        }
        self.local(cx).despawn(entity);
        Ok(())
    }

    pub(crate) fn change(
        &mut self,
        cx: &mut Context,
        entity: Entity,
        change: Change,
    ) -> Result<(), Error> {
        let save = !change.is_motion();
        match change {
            _ if !save && self.owned.has_migrated(entity) => return Ok(()),
            Change::Attach(parent, offset) => {
                self.local(cx).attach(entity, Attachment::new(parent, offset)?)?
            }
            Change::Detach => self.local(cx).detach(entity)?,
            change => change.apply(self.own_mut(entity)?, cx)?,
        }
        self.publish(cx, entity, save);
        Ok(())
    }

    /// Notes the zones that an entity takes along to its next owner.
    pub(crate) fn set_zones(
        &mut self,
        cx: &mut Context,
        entity: Entity,
        zones: Vec<Arc<str>>,
    ) -> Result<(), Error> {
        self.own_mut(entity)?.zones = zones;
        self.publish(cx, entity, true);
        Ok(())
    }

    pub(crate) fn find(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        name: &str,
    ) -> Result<(), Error> {
        self.names.get_or_insert_default().find(cx, &self.owned, ticket, name)
    }

    pub(crate) fn hand_over(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        entity: Entity,
        to: Id,
    ) -> Result<(), Error> {
        let (Ownership { handovers, saves, .. }, mut local) = self.ownership(cx);
        handovers.start(&mut local, saves, Some(ticket), (entity, to))
    }

    pub(crate) fn ask(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        request: NewRequest,
    ) -> Result<(), Error> {
        let found =
            if let Addressee::Entity(entity) = request.to { self.owner_of(entity) } else { None };
        let cause = self.cause(cx.now());
        let (asks, _, mut local) = self.asks(cx);
        asks.asker.start(&mut local, ticket, request, (found, cause))
    }

    pub(crate) fn ask_again(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        old: Ticket,
    ) -> Result<(), Error> {
        let (asks, _, mut local) = self.asks(cx);
        asks.asker.repeat(&mut local, ticket, old)
    }

    pub(crate) fn answer(
        &mut self,
        cx: &mut Context,
        request: &Request,
        answer: answer::Kind,
    ) -> Result<(), Error> {
        let (asks, ownership, mut local) = self.asks(cx);
        asks.answerer.answer(&mut local, ownership, request, answer)
    }

    pub(crate) fn unlock(&mut self, entity: Entity) -> Result<(), Error> {
        self.own_mut(entity).map(|own| own.locked = false)
    }

    /// Ends the game's requests, since this peer stops.
    pub(crate) fn abandon(&mut self, cx: &mut Context) {
        self.asks.iter_mut().for_each(|asks| asks.asker.abandon(cx));
    }

    /// Leaves to others the entities that outlive this peer.
    pub(crate) fn hand_off(&mut self, cx: &mut Context) {
        let (asks, ownership, mut local) = self.asks(cx);
        asks.answerer.finish(&mut local, ownership);
        ownership.hand_off(&mut local);
    }

    fn own_mut(&mut self, entity: Entity) -> Result<&mut OwnEntity, Error> {
        self.owned.get_mut(entity).filter(|own| !own.is_unowned()).ok_or(Error::NoSuchEntity)
    }

    fn publish(&mut self, cx: &mut Context, entity: Entity, save: bool) {
        if save && let Some(ownership) = &mut self.ownership {
            ownership.saves.touch(cx, entity);
        }
        self.local(cx).publish(entity);
    }
}

/// What the other parts ask.
impl Entities {
    /// One of the game's own entities or observers.
    pub(crate) fn own(&self, entity: Entity) -> Option<&OwnEntity> {
        self.owned.get(entity).filter(|own| !own.is_unowned())
    }

    /// One of the game's entities, exactly as the game has left it.
    pub(crate) fn seen(&self, cx: &Context, entity: Entity) -> Option<Seen> {
        Some(self.view.mounted(cx.clock(), self.own(entity)?.seen(cx)?))
    }

    pub(crate) fn all_seen(&self, cx: &Context) -> Vec<Seen> {
        self.owned.all().filter_map(|own| self.seen(cx, own.entity)).collect()
    }

    /// Whether an entity is the game's, or may be again when its handover is declined.
    pub(crate) fn may_keep(&self, entity: Entity) -> bool {
        self.own(entity).is_some() || self.owned.giving.contains_key(&entity)
    }

    /// An entity that has come to the game from elsewhere since the last call.
    pub(crate) fn next_installed(&mut self, cx: &mut Context) -> Option<Entity> {
        let entity = self.owned.installed.pop()?;
        if let Self { asks: Some(asks), owned, view, .. } = self {
            asks.asker.on_arrival(&mut Local { cx, owned, view }, entity);
        }
        Some(entity)
    }

    /// The newest of the game's entities, while observers may not have it yet.
    pub(crate) fn cause(&self, now: Time) -> Option<Cause> {
        let own = self.owned.subject(self.owned.news.newest(now)?)?.own;
        Some(Cause {
            entity: own.entity,
            generation: own.generation(),
            position: own.mover.position(),
            layer: own.layer,
        })
    }

    /// Whether another peer follows any of this one's entities.
    pub(crate) fn is_watched(&self) -> bool {
        !self.streams.is_empty()
    }

    pub(crate) fn homes(&self) -> &impl Homes {
        &self.owned
    }

    /// The owner of another peer's entity that is in view or was lately found.
    pub(crate) fn owner_of(&self, entity: Entity) -> Option<Id> {
        self.view.owner_of(entity).or_else(|| self.names.as_ref()?.found.get(&entity).copied())
    }

    /// How many ownership records have yet to say what has become of their entities.
    pub(crate) fn unsaved(&self) -> usize {
        self.ownership.as_ref().map_or(0, |ownership| ownership.saves.unsaved())
    }

    /// Whether a peer that is about to stop has something to finish.
    pub(crate) fn is_busy(&self, now: Time, resigned: bool) -> bool {
        self.ownership.as_ref().is_some_and(|it| it.handovers.is_busy() || it.saves.unsaved() > 0)
            || !resigned && self.asks.as_ref().is_some_and(|asks| asks.asker.is_busy(now))
            || !resigned && self.names.as_ref().is_some_and(|names| names.is_searching())
    }

    pub(crate) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.ownership.iter().for_each(|ownership| ownership.stand_in.neighbours(list));
        self.streams.neighbours(list);
        self.view.neighbours(list);
    }
}

/// What comes from the network, the store and the clock.
impl Entities {
    pub(crate) fn on_feed(
        &mut self,
        cx: &mut Context,
        feed: Id,
        event: FeedEvent,
    ) -> Result<(), Malformed> {
        match &event {
            FeedEvent::Wanted { name, .. } => self.index.on_wanted(cx, feed, name),
            FeedEvent::Moved => self.index.on_moved(cx, feed),
            event => {
                let inherited = self.index.on_parent_event(cx, feed, event);
                for entity in self.view.on_feed(cx, feed, event)? {
                    self.owned.on_lapsed(cx, feed, entity);
                }
                return inherited;
            }
        }
        Ok(())
    }

    /// Takes a message for a stream, for the names, for asks, for ownership, or else about a cell.
    pub(crate) fn on_message(
        &mut self,
        cx: &mut Context,
        protocol: u32,
        arrival: Arrival,
    ) -> Result<(), Malformed> {
        if protocol == STREAMS {
            return self.on_stream_message(cx, arrival);
        } else if protocol == NAMES {
            return self.names.get_or_insert_default().on_message(cx, &self.owned, arrival);
        } else if protocol == ASKS {
            let (asks, ownership, mut local) = self.asks(cx);
            return asks.on_message(&mut local, ownership, arrival);
        } else if protocol == OWNERSHIP {
            let (ownership, mut local) = self.ownership(cx);
            return ownership.on_message(&mut local, arrival);
        }
        let Arrival { from, key, keyed, payload } = arrival;
        let Message { cell, layer, body } = Message::decode(payload)?;
        let cell = Cell::from_path(layer, cell)?;
        match body {
            Some(Body::Post(post)) if keyed => self.index.on_post(cx, from, key, cell, post)?,
            Some(Body::Post(_)) => return Err(Malformed("a post is not routed to its cell")),
            Some(Body::Redirect(depth))
                if key == cx.me() && cx.could_own(from, cx.cell_key(cell)) =>
            {
                self.owned.on_redirect(cx, cell, Cell::depth_from_wire(depth));
            }
            // For a peer that is gone, or of a kind from a later release.
            _ => {}
        }
        Ok(())
    }

    fn on_stream_message(&mut self, cx: &mut Context, arrival: Arrival) -> Result<(), Malformed> {
        let Self { streams, view, owned, .. } = self;
        let (from, key, bytes) = (arrival.from, arrival.key, arrival.payload.len());
        let Some(body) = stream::Message::decode(arrival.payload)?.body else { return Ok(()) };
        let mut packet = None;
        match body {
            // It is for a peer that is gone.
            StreamBody::Subscription(_) if key != cx.me() => {
                cx.reach(from, StreamBody::Absent(key.into()))
            }
            _ if key != cx.me() => {}
            StreamBody::Packet(whole) => packet = Some((from, whole)),
            StreamBody::Motion(packed) => {
                packet = Some((from, Packet { packed, ..<_>::default() }))
            }
            StreamBody::Shared(shared) => packet = view.on_shared(cx, from, shared)?,
            StreamBody::Unshared(owner) => view.on_unshared(cx, from, owner.into()),
            StreamBody::Subscription(subscription) => {
                streams.on_subscription(cx, owned, (from, view.awaits(from)), subscription)?;
            }
            StreamBody::Acknowledgement(packed) => {
                streams.on_acknowledgement(from, Acknowledgement::decode(&packed)?);
            }
            StreamBody::Close(epoch) => streams.on_close(cx, from, epoch),
            StreamBody::Reset(epoch) => view.on_reset(cx, from, epoch),
            StreamBody::Absent(owner) => {
                if view.awaits(owner.into()) && cx.could_own(from, owner.into()) {
                    view.on_lost(cx, owner.into());
                }
            }
        }
        let Some((owner, packet)) = packet else { return Ok(()) };
        let packed = Packed::decode(&packet.packed)?;
        // One that a gateway has passed on is for that gateway's stream.
        let acknowledgement = packed.acknowledgement.filter(|_| owner == from);
        acknowledgement.inspect(|&it| streams.on_acknowledgement(from, it));
        view.on_packet(cx, (owner, bytes), (packet, &packed))
    }

    /// Takes the store's answer to a request about an ownership record.
    pub(crate) fn on_record(&mut self, cx: &mut Context, client: Client, done: Done) {
        if client == Client::Asks {
            return self.asks.get_or_insert_default().asker.on_record(cx, done);
        } else if client == Client::Disputes {
            self.index.on_record(cx, &done);
            return self.view.on_record(cx, &done);
        }
        let (ownership, mut local) = self.ownership(cx);
        ownership.on_record(&mut local, client, done);
    }

    /// Takes the `news` of a group whose root this peer is. If `whole`, it has no other tagged
    /// objects.
    pub(crate) fn on_tagged(
        &mut self,
        cx: &mut Context,
        group: Id,
        whole: bool,
        news: Vec<Tagged>,
    ) {
        // The last peer to leave is a root again, but only to save.
        if cx.overlay.standing() != Standing::Leaving {
            let (Ownership { stand_in, saves, .. }, mut local) = self.ownership(cx);
            stand_in.on_tagged(&mut local, saves, group, whole, news);
        }
    }

    /// This peer is no longer the root of a group.
    pub(crate) fn on_deposed(&mut self, cx: &mut Context, group: Id) {
        if let Self { ownership: Some(ownership), owned, view, .. } = self {
            ownership.stand_in.give_up(&mut Local { cx, owned, view }, group);
        }
    }

    pub(crate) fn on_notice(&mut self, cx: &mut Context, notice: &Notice) {
        self.names.iter_mut().for_each(|names| names.directory.on_notice(cx, notice));
        if let Self { ownership: Some(ownership), owned, view, .. } = self {
            ownership.on_notice(&mut Local { cx, owned, view }, notice);
        }
        match notice {
            Notice::Joined | Notice::ClockStepped => {
                self.joined = cx.clock();
                self.local(cx).on_joined();
            }
            Notice::Resigned => {
                self.hand_off(cx);
                self.local(cx).despawn_all();
                self.streams.finish(cx, &mut self.owned);
                self.view.close(cx);
            }
            &Notice::Lost(peer) => {
                self.streams.on_lost(cx, peer);
                self.view.on_lost(cx, peer);
            }
            _ => {}
        }
    }

    pub(crate) fn deadline(&self) -> Time {
        let Self { owned, streams, view, index, names, ownership, asks, .. } = self;
        let asks = asks.as_ref().map_or(Time::NEVER, |it| it.deadline());
        let names = names.as_ref().map_or(Time::NEVER, |it| it.deadline());
        let ownership = ownership.as_ref().map_or(Time::NEVER, |it| it.deadline());
        let alarms = [streams.alarm, view.alarm, index.alarm];
        alarms
            .into_iter()
            .map(Alarm::time)
            .fold(names.min(ownership).min(asks).min(owned.deadline()), Time::min)
    }

    pub(crate) fn on_deadline(&mut self, cx: &mut Context) {
        self.local(cx).on_deadline();
        self.streams.on_deadline(cx, &mut self.owned, |peer| self.view.acknowledge(peer));
        self.view.on_deadline(cx);
        self.index.on_deadline(cx);
        if cx.has_joined() {
            for (entity, name) in std::mem::take(&mut self.owned.arrivals) {
                self.names.get_or_insert_default().register(cx, name);
                if self.owned.is(entity, Kind::Persistent) {
                    let Ownership { saves, migration, .. } =
                        &mut **self.ownership.get_or_insert_default();
                    saves.hold(cx, entity);
                    if self.owned.get(entity).is_some_and(|own| own.migrates) {
                        migration.add(cx.now(), entity);
                    }
                }
            }
        }
        let orphans = self.view.take_orphans();
        if self.ownership.is_some() || !orphans.is_empty() {
            let Self { ownership, owned, view, streams, .. } = self;
            ownership.get_or_insert_default().on_deadline(
                &mut Local { cx, owned, view },
                streams,
                orphans,
            );
        }
        if self.asks.is_some() {
            let (asks, ownership, mut local) = self.asks(cx);
            asks.answerer.on_deadline(&mut local, ownership);
            asks.asker.on_deadline(&mut local);
        }
        self.names.iter_mut().for_each(|names| names.on_deadline(cx, &self.owned));
    }

    fn local<'a, 'b>(&'a mut self, cx: &'a mut Context<'b>) -> Local<'a, 'b> {
        Local { cx, owned: &mut self.owned, view: &mut self.view }
    }

    fn asks<'a, 'b>(
        &'a mut self,
        cx: &'a mut Context<'b>,
    ) -> (&'a mut Asks, &'a mut Ownership, Local<'a, 'b>) {
        let Self { asks, ownership, owned, view, joined, .. } = self;
        let asks = asks.get_or_insert_default();
        asks.answerer.joined = *joined;
        (asks, ownership.get_or_insert_default(), Local { cx, owned, view })
    }

    fn ownership<'a, 'b>(
        &'a mut self,
        cx: &'a mut Context<'b>,
    ) -> (&'a mut Ownership, Local<'a, 'b>) {
        let Self { ownership, owned, view, .. } = self;
        (ownership.get_or_insert_default(), Local { cx, owned, view })
    }
}
