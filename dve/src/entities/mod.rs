//! Entities, by Abrams' three tiers of interest. `docs/interest.md` describes them.
//!
//! A peer has its `own` entities and a `view` for its observers, and keeps the `index` of tier one for
//! some cells. `ownership` moves entities between peers, and `names` finds them. Those two are made on
//! first use, since most peers of a simulation need neither.

mod calls;
mod coarse;
mod feeds;
mod grants;
mod index;
mod interest;
mod names;
mod own;
mod ownership;
mod placement;
mod protocol;
mod snapshot;
mod view;

use std::sync::Arc;

use palmier_overlay::{Id, Malformed, Notice, Standing, Time, Watch};
use palmier_proto::interest::{Message, message::Body};
use palmier_scribe::FeedEvent;
use rand::RngExt;

use self::{
    calls::USUAL_SPEED,
    coarse::Kind,
    grants::GrantChain,
    index::Index,
    names::Names,
    own::Owned,
    ownership::{Holdings, Ownership},
    snapshot::Snapshot,
    view::View,
};
pub use self::{
    calls::{Change, NewEntity},
    interest::Interest,
    placement::Placement,
    protocol::{Detail, Glimpse, Protocol},
};
pub(crate) use self::{own::OwnEntity, ownership::record, protocol::Rules};
use crate::{
    Entity, Error, Position, Ticket,
    context::{Arrival, Context},
    messages::Homes,
    space::{Cell, locate},
    store::{Client, Done, Tagged},
};

#[derive(Default)]
pub(crate) struct Entities {
    owned: Owned,
    pub(crate) view: View,
    pub(crate) index: Index,
    names: Option<Box<Names>>,
    ownership: Option<Box<Ownership>>,
}

/// The game's calls.
impl Entities {
    pub(crate) fn spawn(
        &mut self,
        cx: &mut Context,
        new: NewEntity,
        position: impl Position,
    ) -> Result<Entity, Error> {
        let own = new.at(cx, position)?;
        self.owned.spawn(cx, &mut self.view, own)
    }

    pub(crate) fn watch(
        &mut self,
        cx: &mut Context,
        interest: Interest,
        position: impl Position,
    ) -> Result<Entity, Error> {
        let position = interest.check().and(locate(position))?;
        let own = OwnEntity::new(cx, position, USUAL_SPEED, None, Some(interest));
        self.owned.spawn(cx, &mut self.view, own)
    }

    /// Spawns a persistent entity, unless the world has or had one under this key.
    pub(crate) fn spawn_once(
        &mut self,
        cx: &mut Context,
        (ticket, key): (Ticket, &str),
        (mut new, position): (NewEntity, impl Position),
        provisional: bool,
    ) -> Result<(), Error> {
        Error::check_name(key)?;
        new.persistent = true;
        let (entity, own) = (grants::keyed(key), new.at(cx, position)?);
        let (snapshot, description) =
            own.snapshot(cx, entity).zip(own.description()).ok_or(Error::NoSuchEntity)?;
        let (rules, tenure) =
            (description.rules.clone(), cx.overlay.random().random::<u32>().into());
        self.owned.check_room(entity, &snapshot.name)?;
        self.view.know_protocol(cx, &rules)?;
        let snapshot = Snapshot { chain: GrantChain::of_tenure(tenure), ..snapshot };
        let saves = &mut self.ownership.get_or_insert_default().saves;
        saves.spawn_once(cx, ticket, (snapshot, rules), provisional)
    }

    pub(crate) fn despawn(&mut self, cx: &mut Context, entity: Entity) -> Result<(), Error> {
        self.own(entity).ok_or(Error::NoSuchEntity)?;
        if let Some(last) = self.owned.snapshot(cx, entity).filter(|it| it.kind == Kind::Persistent)
        {
            self.ownership.get_or_insert_default().saves.end(cx, &last);
        }
        self.owned.despawn(cx, &mut self.view, entity)
    }

    pub(crate) fn change(
        &mut self,
        cx: &mut Context,
        entity: Entity,
        change: Change,
    ) -> Result<(), Error> {
        change.check()?;
        self.revise(cx, entity, !change.is_motion(), |own, cx| change.apply(own, cx))
    }

    /// Notes the zones that an entity takes along to its next owner.
    pub(crate) fn set_zones(
        &mut self,
        cx: &mut Context,
        entity: Entity,
        zones: Vec<Arc<str>>,
    ) -> Result<(), Error> {
        self.revise(cx, entity, true, |own, _| own.zones = zones)
    }

    pub(crate) fn find(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        name: &str,
    ) -> Result<(), Error> {
        Error::check_name(name)?;
        self.names.get_or_insert_default().find(cx, &self.owned, ticket, name)
    }

    pub(crate) fn hand_over(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        entity: Entity,
        to: Id,
    ) -> Result<(), Error> {
        let (ownership, mut holdings) = self.ownership(cx);
        ownership.handovers.start(&mut holdings, &mut ownership.saves, ticket, entity, to)
    }

    /// Leaves to others the entities that outlive this peer.
    pub(crate) fn hand_off(&mut self, cx: &mut Context) {
        let (ownership, mut holdings) = self.ownership(cx);
        ownership.hand_off(&mut holdings);
    }

    fn revise(
        &mut self,
        cx: &mut Context,
        entity: Entity,
        save: bool,
        change: impl FnOnce(&mut OwnEntity, &Context),
    ) -> Result<(), Error> {
        self.own(entity).ok_or(Error::NoSuchEntity)?;
        self.ownership.iter_mut().filter(|_| save).for_each(|it| it.saves.touch(cx, entity));
        self.owned.change(cx, &mut self.view, entity, change)
    }
}

/// What the other parts ask.
impl Entities {
    /// One of the game's own entities or observers. It has no say over what this peer lists as a root.
    pub(crate) fn own(&self, entity: Entity) -> Option<&OwnEntity> {
        self.owned.get(entity).filter(|own| own.description().is_none_or(|it| !it.kind.is_kept()))
    }

    /// Whether an entity is the game's, or may be again when its handover is declined.
    pub(crate) fn may_keep(&self, entity: Entity) -> bool {
        self.own(entity).is_some() || self.owned.giving.contains_key(&entity)
    }

    /// An entity that has come to the game from elsewhere since the last call.
    pub(crate) fn next_installed(&mut self) -> Option<Entity> {
        self.owned.installed.pop()
    }

    pub(crate) fn homes(&self) -> &impl Homes {
        &self.owned
    }

    /// The owner of another peer's entity that is in view or was lately found.
    pub(crate) fn owner_of(&self, entity: Entity) -> Option<Id> {
        self.view.owner_of(entity).or_else(|| self.names.as_ref()?.searches.owner_of(entity))
    }

    /// How many ownership records have yet to say what has become of their entities.
    pub(crate) fn unsaved(&self) -> usize {
        self.ownership.as_ref().map_or(0, |ownership| ownership.saves.unsaved())
    }

    /// Whether a peer that is about to stop has something to finish.
    pub(crate) fn is_busy(&self, resigned: bool) -> bool {
        self.ownership.as_ref().is_some_and(|ownership| ownership.is_busy())
            || !resigned && self.names.as_ref().is_some_and(|it| it.searches.is_busy())
    }

    pub(crate) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.ownership.iter().for_each(|ownership| ownership.stand_in.neighbours(list));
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
            FeedEvent::Wanted { name, keyed: true, .. } => self.index.on_wanted(cx, feed, name),
            FeedEvent::Wanted { name, keyed: false, .. } => self.owned.on_wanted(cx, feed, name),
            FeedEvent::Moved => self.index.on_moved(cx, feed),
            event => {
                if let FeedEvent::Lapsed { item } = *event {
                    self.owned.on_lapsed(cx, feed, Entity(item));
                }
                let inherited = self.index.on_parent_event(cx, feed, event);
                return self.view.on_feed(cx, feed, event).and(inherited);
            }
        }
        Ok(())
    }

    pub(crate) fn on_index_message(
        &mut self,
        cx: &mut Context,
        arrival: Arrival,
    ) -> Result<(), Malformed> {
        let Arrival { from, key, keyed, payload } = arrival;
        let Message { cell, body } = Message::decode(payload)?;
        let cell = Cell::from_path(cell)?;
        match body {
            Some(Body::Post(post)) if keyed => {
                return self.index.on_post(cx, (from, key), cell, post);
            }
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

    pub(crate) fn on_names_message(
        &mut self,
        cx: &mut Context,
        arrival: Arrival,
    ) -> Result<(), Malformed> {
        self.names.get_or_insert_default().on_message(cx, &self.owned, arrival)
    }

    pub(crate) fn on_ownership_message(
        &mut self,
        cx: &mut Context,
        arrival: Arrival,
    ) -> Result<(), Malformed> {
        let (ownership, mut holdings) = self.ownership(cx);
        ownership.on_message(&mut holdings, arrival)
    }

    /// Takes the store's answer to a request about an ownership record.
    pub(crate) fn on_record(&mut self, cx: &mut Context, client: Client, done: Done) {
        let (ownership, mut holdings) = self.ownership(cx);
        ownership.on_object(&mut holdings, client, done);
    }

    /// Takes the news of a group whose root this peer is. If `whole`, it has no other tagged objects.
    pub(crate) fn on_tagged(
        &mut self,
        cx: &mut Context,
        group: Id,
        whole: bool,
        objects: Vec<Tagged>,
    ) {
        // The last peer to leave is a root again, but only to save.
        if cx.overlay.standing() != Standing::Leaving {
            let (Ownership { stand_in, saves, .. }, mut holdings) = self.ownership(cx);
            stand_in.on_placed((&mut holdings, saves), group, whole, objects);
        }
    }

    /// This peer is no longer the root of a group.
    pub(crate) fn on_deposed(&mut self, cx: &mut Context, group: Id) {
        if self.ownership.is_some() {
            let (ownership, mut holdings) = self.ownership(cx);
            ownership.stand_in.give_up(&mut holdings, group);
        }
    }

    pub(crate) fn on_notice(&mut self, cx: &mut Context, notice: &Notice) {
        self.names.iter_mut().for_each(|names| names.listings.on_notice(cx, notice));
        if self.ownership.is_some() {
            let (ownership, mut holdings) = self.ownership(cx);
            ownership.on_notice(&mut holdings, notice);
        }
        match notice {
            Notice::Joined | Notice::ClockStepped => self.owned.on_joined(cx, &mut self.view),
            Notice::Resigned => {
                self.hand_off(cx);
                self.owned.despawn_all(cx, &mut self.view);
                self.view.close(cx);
            }
            _ => {}
        }
    }

    pub(crate) fn deadline(&self) -> Time {
        let names = self.names.as_ref().map_or(Time::NEVER, |it| it.deadline());
        let ownership = self.ownership.as_ref().map_or(Time::NEVER, |it| it.deadline());
        let tiers =
            self.owned.alarm.time().min(self.view.alarm.time()).min(self.index.alarm.time());
        tiers.min(names).min(ownership)
    }

    pub(crate) fn on_deadline(&mut self, cx: &mut Context) {
        self.owned.on_deadline(cx, &mut self.view);
        // The view lets go of a cell by what its table holds, so it goes before a root changes that.
        self.view.on_deadline(cx);
        self.index.on_deadline(cx);
        for (entity, name) in self.owned.take_arrivals(cx) {
            self.names.get_or_insert_default().registrations.add(cx, name);
            if self.owned.kind(entity) == Some(&Kind::Persistent) {
                self.ownership.get_or_insert_default().saves.hold(cx, entity);
            }
        }
        let orphans = self.view.take_orphans();
        if self.ownership.is_some() || !orphans.is_empty() {
            let (ownership, mut holdings) = self.ownership(cx);
            ownership.on_deadline(&mut holdings, orphans);
        }
        self.names.iter_mut().for_each(|names| names.on_deadline(cx, &self.owned));
    }

    fn ownership<'a, 'b>(
        &'a mut self,
        cx: &'a mut Context<'b>,
    ) -> (&'a mut Ownership, Holdings<'a, 'b>) {
        let Self { ownership, owned, view, .. } = self;
        (ownership.get_or_insert_default(), Holdings { cx, owned, view })
    }
}
