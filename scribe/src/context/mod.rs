//! What the groups and feeds of one peer share, and their way to the overlay.

pub(crate) mod aliases;
mod event_queue;
pub(crate) mod isolation;
pub(crate) mod limits;
pub(crate) mod signing;

use palmier_overlay::{Class, Contact, Id, Malformed, Overlay, Parcel, Time, Timers};
use palmier_proto::scribe::{Message, Update, Way, message::Body};

use self::{
    aliases::Aliases,
    event_queue::EventQueue,
    isolation::Isolation,
    limits::{Accounts, Rate},
    signing::{Signer, SignerCache},
};
use crate::{Config, Counters, Event, PROTOCOL, Publication, admission::Load};

/// So many bits of a join's attempt are secret, so only a peer that got the join can answer it.
const SECRET_BITS: u32 = 24;

/// The outcome of a message from another peer, which may be malformed.
pub(crate) type Handled<T = ()> = Result<T, Malformed>;

type Vet = Box<dyn Fn(&Publication) -> bool + Send>;

#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(crate) events: EventQueue,
    pub(crate) counters: Counters,
    /// When each group next has something to do.
    pub(crate) timers: Timers<Id>,
    /// The sum of the trees' loads, by which they share the uplink.
    pub(crate) load: Load,
    pub(crate) vet: Option<Vet>,
    /// The channels that a ban does not silence.
    pub(crate) exempt: &'static [u8],
    pub(crate) accounts: Accounts,
    pub(crate) aliases: Aliases,
    pub(crate) isolation: Isolation,
    /// The last stamp that this peer has put on a change to a feed.
    pub(crate) feed_stamp: u64,
    signer: SignerCache,
    serial: u64,
}

/// What all groups and feeds work with.
pub(crate) struct Env<'a> {
    pub(crate) overlay: &'a mut Overlay,
    pub(crate) shared: &'a mut Shared,
}

/// The same, with the key of the group or feed that is being handled.
pub(crate) struct Context<'a> {
    pub(crate) key: Id,
    pub(crate) overlay: &'a mut Overlay,
    pub(crate) shared: &'a mut Shared,
}

/// How a link carries an ordinary update. Slots with different `scope` never replace each other.
pub(crate) fn ordinary(scope: Id, slot: u32) -> Class {
    let scoped = (u128::from(scope) as u64).wrapping_add(slot.into()).max(1);
    Class::Ordinary { slot: if slot == 0 { 0 } else { scoped } }
}

impl Shared {
    pub(crate) fn new(config: Config) -> Self {
        Self { config: config.clamped(), ..Self::default() }
    }

    pub(crate) fn on<'a>(&'a mut self, overlay: &'a mut Overlay) -> Env<'a> {
        Env { overlay, shared: self }
    }
}

impl Env<'_> {
    pub(crate) fn context(&mut self, key: Id) -> Context<'_> {
        Context { key, overlay: self.overlay, shared: self.shared }
    }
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

    pub(crate) fn signer(&mut self) -> Signer<'_> {
        let key = u128::from(self.key).to_be_bytes();
        Signer { overlay: self.overlay, key, cache: &mut self.shared.signer }
    }

    /// Has the group's deadline come at `time` or sooner.
    pub(crate) fn wake_at(&mut self, time: Time) {
        self.shared.timers.set(self.key, time);
    }

    /// Whether `time` has come. If not, the group is woken when it does.
    pub(crate) fn is_due(&mut self, time: Time) -> bool {
        if self.now() < time {
            self.wake_at(time);
        }
        time <= self.now()
    }

    /// Rises across all groups, so one that is forgotten and made again never repeats a number.
    pub(crate) fn next_serial(&mut self) -> u64 {
        self.shared.serial += 1;
        self.shared.serial
    }

    /// Numbers a search for a parent: higher than the last, and not to be guessed.
    pub(crate) fn next_attempt(&mut self) -> u64 {
        let serial = self.next_serial();
        serial << SECRET_BITS | self.signer().secret(serial) >> (u64::BITS - SECRET_BITS)
    }

    pub(crate) fn emit(&mut self, event: Event) {
        let room = self.shared.events.push(event, self.overlay.now());
        self.within_limit(room);
    }

    /// Hands another peer's update to the program.
    pub(crate) fn deliver(&mut self, from: Id, update: &Update) {
        let (channel, data, hops) = (update.channel as u8, update.data.clone(), update.hops);
        let reliable = update.run != 0;
        self.emit(Event::Message { group: self.key, from, channel, data, hops, reliable });
    }

    /// The author of an update, which is this peer while the field is empty.
    pub(crate) fn author(&self, update: &Update) -> Id {
        update.author.map_or(self.me(), Id::from)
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

    /// Counts a message as refused unless it is `within` a limit, and returns that.
    pub(crate) fn within_limit(&mut self, within: bool) -> bool {
        self.shared.counters.refused += u64::from(!within);
        within
    }

    /// Counts a message as a stray unless its sender is `entitled`, and returns that.
    pub(crate) fn is_entitled(&mut self, entitled: bool) -> bool {
        self.shared.counters.strays += u64::from(!entitled);
        entitled
    }

    /// Whether `peer` may have one more copy of an update sent for it.
    pub(crate) fn grants(&mut self, peer: Id, update: &Update) -> bool {
        let (me, now, buckets) = (self.me(), self.now(), &mut self.shared.accounts.relayed);
        let granted = peer == me
            || Rate::RELAYING.admit(buckets.entry(peer).or_default(), update.data.len(), now);
        self.within_limit(granted)
    }

    /// Whether this peer will take an update further for `from`, without remembering it.
    pub(crate) fn carries(&mut self, from: Id, update: &Update) -> Handled<bool> {
        if !self.grants(from, update) {
            return Ok(false);
        }
        self.signer().verify_update(from, update)?;
        Ok(self.approves(self.author(update), update))
    }

    /// Opens a link to a child. Returns false at the overlay's limit, where no loss of a link would
    /// ever end the adoption.
    pub(crate) fn link(&mut self, child: &Contact) -> bool {
        self.overlay.connect(child);
        self.overlay.contact_of(child.id()).is_some()
    }

    pub(crate) fn message(&self, body: Body) -> Message {
        Message { group: Some(self.key.into()), body: Some(body) }
    }

    pub(crate) fn parcel(&self, body: Body) -> Parcel {
        Parcel::new(PROTOCOL, &self.message(body))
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

    /// Routes a message to the group's root.
    pub(crate) fn route(&mut self, body: Body, class: Class) {
        let routed = self.overlay.route(self.key, PROTOCOL, &self.message(body), class);
        self.within_limit(routed.is_ok());
    }

    pub(crate) fn route_update(&mut self, update: Update) {
        let class = self.class(&update);
        self.route(Body::Update(Update { author: None, ..update }), class);
    }

    /// Sends an update on links that exist, without what its receivers can tell for themselves.
    pub(crate) fn send_update(&mut self, to: &[Id], mut update: Update) {
        if to.is_empty() || self.author(&update) != self.me() && self.overlay.withholds() {
            return;
        }
        let (author, class) = (self.author(&update), self.class(&update));
        // An update that enters may reach a peer without the group, which needs the whole key.
        if update.run == 0 && update.way() != Way::Enter {
            return self.shared.aliases.send(self.overlay, (self.key, author), to, &update, class);
        }
        update.proof.iter_mut().filter(|_| author == self.me()).for_each(|proof| proof.key.clear());
        self.send_all(to.iter().copied(), Body::Update(Update { author: None, ..update }), class);
    }

    fn class(&self, update: &Update) -> Class {
        let scope = u128::from(self.key) ^ u128::from(self.author(update));
        if update.run == 0 { ordinary(scope.into(), update.slot) } else { Class::Reliable }
    }
}
