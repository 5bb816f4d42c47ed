//! Where the three tiers meet the `directory` of names and the `custody` of entities. Each is made
//! on first use, since most peers of a simulation need neither.

use palmier_overlay::{Id, Malformed, Notice, Standing, Time, Watch};
use palmier_proto::interest::{Errand, errand::Body};
use rand::RngExt;

use super::{
    Context, Own, Tiers,
    custody::{Custody, Estate},
    entities::Home,
    essence::Essence,
    sighting::Kind,
    title::{self, Title},
};
use crate::{Entity, Error, Outcome, Ticket, store::Tagged};

impl Tiers {
    /// Where an entity is that the game owns or has just given away.
    pub(crate) fn home(&self, entity: Entity) -> Option<Home> {
        self.entities.home(entity)
    }

    /// One of the game's own entities or observers.
    pub(crate) fn own(&self, entity: Entity) -> Option<&Own> {
        self.entities.get(entity).filter(|own| own.nature().is_none_or(|it| !it.kind.is_kept()))
    }

    /// Whether a peer has just handed an entity to this one.
    pub(crate) fn is_forwarder(&self, now: Time, entity: Entity, peer: Id) -> bool {
        self.entities.is_forwarder(now, entity, peer)
    }

    /// The owner of another peer's entity that is in view or was lately found.
    pub(crate) fn owner_of(&self, entity: Entity) -> Option<Id> {
        self.view.owner_of(entity).or_else(|| self.directory.as_ref()?.searches.owner_of(entity))
    }

    pub(crate) fn find(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        name: &str,
    ) -> Result<(), Error> {
        self.directory.get_or_insert_default().find(cx, &self.entities, ticket, name)
    }

    pub(crate) fn hand_over(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        entity: Entity,
        to: Id,
    ) -> Result<(), Error> {
        let (custody, mut estate) = self.custody(cx);
        custody.handovers.start((&mut estate, &mut custody.deeds), ticket, entity, to)
    }

    /// Takes the answer to a request about an object that was not the game's.
    pub(crate) fn on_object(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        result: Result<Outcome, Error>,
    ) {
        if self.custody.as_ref().is_some_and(|custody| custody.awaits(ticket)) {
            let (custody, mut estate) = self.custody(cx);
            custody.on_object(&mut estate, ticket, result);
        } else {
            self.octree.on_object(cx, ticket, result);
        }
    }

    /// Takes the news of a group whose root this peer is. If `whole`, it has no other placed objects.
    pub(crate) fn on_placed(
        &mut self,
        cx: &mut Context,
        group: Id,
        whole: bool,
        objects: Vec<Tagged>,
    ) {
        // The last peer to leave is a root again, but only to save.
        let resigned = cx.overlay.standing() == Standing::Leaving;
        if !resigned && (self.custody.is_some() || !objects.is_empty()) {
            let (custody, mut estate) = self.custody(cx);
            custody.steward.on_placed((&mut estate, &mut custody.deeds), group, whole, objects);
        }
    }

    /// This peer is no longer the root of a group.
    pub(crate) fn on_deposed(&mut self, cx: &mut Context, group: Id) {
        if self.custody.is_some() {
            let (custody, mut estate) = self.custody(cx);
            custody.steward.give_up(&mut estate, group);
        }
    }

    pub(crate) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        self.custody.iter().for_each(|custody| custody.steward.neighbours(list));
    }

    /// How many deeds have yet to say what has become of their entities.
    pub(crate) fn unsaved(&self) -> usize {
        self.custody.as_ref().map_or(0, |custody| custody.deeds.unsaved())
    }

    /// Spawns a persistent entity, unless the world has or had one under this key.
    pub(crate) fn spawn_once(
        &mut self,
        cx: &mut Context,
        (ticket, key): (Ticket, &str),
        own: Own,
        provisional: bool,
    ) -> Result<(), Error> {
        let entity = title::keyed(key);
        let (essence, rules) =
            own.essence(cx, entity).zip(own.nature()).ok_or(Error::NoSuchEntity)?;
        let (rules, tenure) = (rules.rules.clone(), cx.overlay.random().random::<u32>().into());
        self.entities.check_room(entity, &essence.name)?;
        if !self.view.has_protocol(&rules.name) {
            self.view.add_protocol(cx, rules.clone())?;
        }
        let essence = Essence { title: Title::of_tenure(tenure), ..essence };
        self.custody.get_or_insert_default().deeds.spawn_once(
            cx,
            ticket,
            (essence, rules),
            provisional,
        )
    }

    /// Changes what is saved of an entity beside its motion.
    pub(crate) fn revise(
        &mut self,
        cx: &mut Context,
        entity: Entity,
        change: impl FnOnce(&mut Own, &Context),
    ) -> Result<(), Error> {
        self.custody.iter_mut().for_each(|custody| custody.deeds.touch(cx, entity));
        self.change(cx, entity, change)
    }

    /// Whether a peer that is about to stop has something to finish.
    pub(crate) fn is_busy(&self, resigned: bool) -> bool {
        self.custody.as_ref().is_some_and(|custody| custody.is_busy())
            || !resigned && self.directory.as_ref().is_some_and(|it| it.searches.is_busy())
    }

    /// Drops the game's requests, and returns their tickets.
    pub(crate) fn abandon(&mut self) -> impl Iterator<Item = Ticket> + use<> {
        let searches = self.directory.take().map(|directory| directory.searches.into_tickets());
        let custody = self
            .custody
            .take()
            .map(|it| it.handovers.into_tickets().chain(it.deeds.into_tickets()));
        searches.into_iter().flatten().chain(custody.into_iter().flatten())
    }

    /// `key` is where the errand was sent, which may be the id of a peer that is gone.
    pub(super) fn on_errand(
        &mut self,
        cx: &mut Context,
        (from, key): (Id, Id),
        Errand { number, body }: Errand,
    ) -> Result<(), Malformed> {
        match body {
            Some(
                body @ (Body::Register(_)
                | Body::Copy(_)
                | Body::Postponement(_)
                | Body::Inquiry(_)
                | Body::Owners(_)
                | Body::Question(_)
                | Body::Whereabouts(_)),
            ) => {
                let directory = self.directory.get_or_insert_default();
                directory.on_errand(cx, &self.entities, (from, key), number, body)
            }
            // A doubt may be for the root of a deed. One for an owner that is gone ends here.
            Some(body)
                if key == cx.overlay.id()
                    || matches!(&body, Body::Doubt(doubt) if doubt.owner != Some(key.into())) =>
            {
                let (custody, mut estate) = self.custody(cx);
                custody.on_errand(&mut estate, from, number, body)
            }
            _ => Ok(()),
        }
    }

    /// The game has no say over what this peer lists as the root of a group.
    pub(super) fn check_not_kept(&self, entity: Entity) -> Result<(), Error> {
        if self.entities.kind(entity).is_some_and(Kind::is_kept) {
            Err(Error::NoSuchEntity)
        } else {
            Ok(())
        }
    }

    /// Makes sure that an entity which the game despawns never comes back.
    pub(super) fn before_despawn(&mut self, cx: &mut Context, entity: Entity) {
        if let Some(essence) =
            self.entities.essence(cx, entity).filter(|it| it.kind == Kind::Persistent)
        {
            self.custody.get_or_insert_default().deeds.end(cx, &essence);
        }
    }

    /// Leaves to others the entities that outlive this peer.
    pub(crate) fn bequeath(&mut self, cx: &mut Context) {
        let persistent = self.entities.persistent();
        let (custody, mut estate) = self.custody(cx);
        persistent.into_iter().for_each(|entity| custody.deeds.hold(estate.cx, entity));
        custody.bequeath(&mut estate);
    }

    pub(super) fn notify_custody(&mut self, cx: &mut Context, notice: &Notice) {
        if self.custody.is_none() {
            return;
        }
        let (custody, mut estate) = self.custody(cx);
        match *notice {
            Notice::Lost(peer) => custody.on_lost(estate.cx, peer),
            Notice::Online => custody.deeds.touch_all(estate.cx),
            Notice::Resigned => custody.steward.give_up_all(&mut estate),
            _ => {}
        }
    }

    pub(super) fn things_deadline(&self) -> Time {
        let directory = self.directory.as_ref().map_or(Time::NEVER, |it| it.deadline());
        directory.min(self.custody.as_ref().map_or(Time::NEVER, |it| it.deadline()))
    }

    pub(super) fn tend_things(&mut self, cx: &mut Context) {
        self.take_arrivals(cx);
        let orphans = self.view.take_orphans();
        if self.custody.is_some() || !orphans.is_empty() {
            let (custody, mut estate) = self.custody(cx);
            custody.on_deadline(&mut estate, orphans);
        }
        if let Some(directory) = &mut self.directory {
            directory.on_deadline(cx, &self.entities);
        }
    }

    /// Registers the game's new entities, and writes the deeds of those that are persistent.
    fn take_arrivals(&mut self, cx: &mut Context) {
        for (entity, name) in self.entities.take_arrivals(cx) {
            self.directory.get_or_insert_default().registrations.add(cx, name);
            if self.entities.kind(entity) == Some(&Kind::Persistent) {
                self.custody.get_or_insert_default().deeds.hold(cx, entity);
            }
        }
    }

    fn custody<'a, 'b>(&'a mut self, cx: &'a mut Context<'b>) -> (&'a mut Custody, Estate<'a, 'b>) {
        let Self { custody, entities, view, .. } = self;
        (custody.get_or_insert_default(), Estate { cx, entities, view })
    }
}
