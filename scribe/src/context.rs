//! What the groups of one peer share, and their way to the overlay.

use palmier_overlay::{Class, Contact, Id, Overlay, Parcel, Time};
use palmier_proto::scribe::{Message, Update, Way, message::Body};

use crate::{
    Config, Counters, Event, PROTOCOL, Publication,
    backlog::Backlog,
    company::Company,
    limits::Accounts,
    seal::Verified,
    updates::{Aliases, author, class},
};

type Vet = Box<dyn Fn(&Publication) -> bool + Send>;

#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(crate) events: Backlog,
    pub(crate) counters: Counters,
    /// Rises with all that this peer numbers, so a group that is forgotten and made again never
    /// repeats a number.
    pub(crate) serial: u64,
    /// The sum of the groups' loads, by which they share the upload budget.
    pub(crate) load: u64,
    pub(crate) vet: Option<Vet>,
    /// The channels that a ban does not silence.
    pub(crate) exempt: &'static [u8],
    pub(crate) accounts: Accounts,
    pub(crate) aliases: Aliases,
    pub(crate) verified: Verified,
    pub(crate) company: Company,
    /// What this peer's secret numbers are made from.
    pub(crate) seed: Option<Id>,
}

/// The surroundings of the group that is being handled.
pub(crate) struct Context<'a> {
    pub(crate) key: Id,
    pub(crate) overlay: &'a mut Overlay,
    pub(crate) shared: &'a mut Shared,
}

impl Context<'_> {
    pub(crate) fn me(&self) -> Id {
        self.overlay.id()
    }

    pub(crate) fn now(&self) -> Time {
        self.overlay.now()
    }

    pub(crate) fn config(&self) -> &Config {
        &self.shared.config
    }

    pub(crate) fn next_serial(&mut self) -> u64 {
        self.shared.serial += 1;
        self.shared.serial
    }

    pub(crate) fn emit(&mut self, event: Event) {
        let room = self.shared.events.push(event, self.overlay.now());
        self.within_limit(room);
    }

    /// Whether a ban silences an author on a channel.
    pub(crate) fn silences(&self, author: Id, channel: u32) -> bool {
        self.overlay.is_banned(author) && !self.shared.exempt.contains(&(channel as u8))
    }

    /// Whether an update is this peer's own, or neither a ban nor the vet is against it.
    pub(crate) fn approves(&mut self, author: Id, update: &Update) -> bool {
        let (group, channel, data) = (self.key, update.channel as u8, &update.data);
        let passes = |vet: &Vet| vet(&Publication { group, from: author, channel, data });
        let approved = author == self.me() || self.shared.vet.as_ref().is_none_or(passes);
        let approved = approved && !self.silences(author, update.channel);
        self.shared.counters.vetoed += u64::from(!approved);
        approved
    }

    pub(crate) fn message(&self, body: Body) -> Message {
        Message { group: Some(self.key.into()), body: Some(body) }
    }

    pub(crate) fn parcel(&self, body: Body) -> Parcel {
        Parcel::new(PROTOCOL, &self.message(body))
    }

    /// Counts a message as refused unless it is `within` a limit, and returns that.
    pub(crate) fn within_limit(&mut self, within: bool) -> bool {
        self.shared.counters.refused += u64::from(!within);
        within
    }

    /// Counts a message as a stray unless its sender is `entitled`, and returns that.
    pub(crate) fn is_in_order(&mut self, entitled: bool) -> bool {
        self.shared.counters.strays += u64::from(!entitled);
        entitled
    }

    /// Whether `peer` may have one more copy of an update sent for it.
    pub(crate) fn grants(&mut self, peer: Id, update: &Update) -> bool {
        let now = self.now();
        let granted = peer == self.me() || self.shared.accounts.grant(peer, update.data.len(), now);
        self.within_limit(granted)
    }

    /// Sends an update on links that exist, without what its receivers can tell for themselves.
    pub(crate) fn send_update(&mut self, to: impl IntoIterator<Item = Id>, mut update: Update) {
        let (to, class) = (Vec::from_iter(to), class(self, &update));
        if to.is_empty() {
            return;
        }
        // An update that enters may reach a peer without the group, which needs the whole key.
        if update.run == 0 && update.way() != Way::Enter {
            return self.send_compact(&to, &update, class);
        }
        let own = author(self, &update) == self.me();
        update.seal.iter_mut().filter(|_| own).for_each(|seal| seal.key.clear());
        self.send_all(to, Body::Update(Update { author: None, ..update }), class);
    }

    /// Opens a link to a child. Returns false at the overlay's limit, where no loss of a link would
    /// ever end the adoption.
    pub(crate) fn link(&mut self, child: &Contact) -> bool {
        self.overlay.connect(child);
        self.overlay.contact_of(child.id()).is_some()
    }

    /// Sends upkeep on a link that exists.
    pub(crate) fn send(&mut self, to: Id, body: Body) {
        self.overlay.send(to, &self.parcel(body), Class::Upkeep);
    }

    /// Sends upkeep, and dials first if need be.
    pub(crate) fn send_to(&mut self, to: &Contact, body: Body) {
        self.overlay.send_to(to, &self.parcel(body), Class::Upkeep);
    }

    /// Sends one encoding of a message to each of some peers, if there are any.
    pub(crate) fn send_all(&mut self, to: impl IntoIterator<Item = Id>, body: Body, class: Class) {
        let mut to = to.into_iter().peekable();
        if to.peek().is_some() {
            let parcel = self.parcel(body);
            to.for_each(|peer| _ = self.overlay.send(peer, &parcel, class));
        }
    }

    pub(crate) fn route_to(&mut self, peer: Id, body: Body, class: Class) {
        let refused = self.overlay.route_to(peer, PROTOCOL, &self.message(body), class).is_err();
        self.shared.counters.refused += u64::from(refused);
    }

    pub(crate) fn route(&mut self, key: Id, body: Body, class: Class) {
        let refused = self.overlay.route(key, PROTOCOL, &self.message(body), class).is_err();
        self.shared.counters.refused += u64::from(refused);
    }
}
