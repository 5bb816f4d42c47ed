//! The surroundings of the three tiers, and the names of their feeds.

use palmier_overlay::{Class, Contact, Id, Overlay, Parcel, Standing, Time};
use palmier_proto::interest::{Errand, Listing, Message, Post, Stream, errand, message::Body};
use palmier_scribe::{Scribe, Sieve, Source};
use prost::Message as _;

use super::{Config, PROTOCOL};
use crate::{
    Ticket,
    inbox::Inbox,
    reserved::Reserved,
    space::Cell,
    store::{Request, Store},
    vetting::Vet,
};

/// A post takes further listings while it stays within this many bytes.
const POST_BYTES: usize = 32 * 1024;

pub(crate) struct Context<'a> {
    pub(crate) overlay: &'a mut Overlay,
    pub(crate) scribe: &'a mut Scribe,
    pub(crate) store: &'a mut Store,
    pub(crate) vet: &'a Vet,
    pub(crate) inbox: &'a mut Inbox,
    pub(crate) config: &'a Config,
    pub(crate) serial: &'a mut u64,
}

impl Context<'_> {
    /// The peer's own time, which deadlines go by.
    pub(super) fn now(&self) -> Time {
        self.overlay.now()
    }

    /// The shared time, which tracks go by.
    pub(crate) fn clock(&self) -> Time {
        self.overlay.clock()
    }

    /// A shared time on the peer's own clock.
    pub(super) fn local(&self, time: Time) -> Time {
        if time == Time::NEVER { time } else { self.now() + (time - self.clock()) }
    }

    /// Whether the peer has been let into the world, so that its shared time is right.
    pub(super) fn has_joined(&self) -> bool {
        !matches!(self.overlay.standing(), Standing::Waiting | Standing::Joining)
    }

    /// The generation of an entity that changes owners now. The time tells it from an older entity
    /// with its name.
    pub(super) fn generation_after(&self, last: u64) -> u64 {
        (self.clock().as_micros() / 1000).max(last.saturating_add(1))
    }

    /// Sends an errand on the link to a peer or, without one, routes it to the peer's id.
    pub(super) fn send(&mut self, to: Id, number: u64, body: errand::Body) {
        if self.overlay.is_linked(to) {
            self.overlay.send(to, &Parcel::new(PROTOCOL, &errand(number, body)), Class::Reliable);
        } else {
            self.route_errand_to(to, number, body);
        }
    }

    /// Routes an errand to a peer. If that is gone, a member near its id gets it.
    pub(super) fn route_errand_to(&mut self, peer: Id, number: u64, body: errand::Body) {
        _ = self.overlay.route_to(peer, PROTOCOL, &errand(number, body), Class::Reliable);
    }

    /// Returns false if too many routed messages are under way.
    pub(super) fn route_errand(&mut self, key: Id, number: u64, body: errand::Body) -> bool {
        self.overlay.route(key, PROTOCOL, &errand(number, body), Class::Reliable).is_ok()
    }

    /// Reads or writes an object of the tiers' own, unless too many requests are under way.
    pub(super) fn request(&mut self, group: Id, request: Request) -> Option<Ticket> {
        *self.serial += 1;
        let ticket = Ticket(*self.serial);
        let made = self.store.request(self.overlay, (group, &"".into()), ticket, request);
        made.is_ok().then_some(ticket)
    }

    /// Counts a refusal unless there is `room`.
    pub(super) fn admits(&mut self, room: bool) -> bool {
        if !room {
            self.scribe.count_refusal();
        }
        room
    }

    /// The depth at which to look first for a cell in use, where `deepest` would do. A small ring
    /// mostly has sparse cells, and starting at the top spares it the climb.
    pub(super) fn first_guess(&self, deepest: u8) -> u8 {
        if self.overlay.is_small() { deepest.min(Cell::DISTRICT) } else { deepest }
    }

    pub(super) fn cell_key(&self, cell: Cell) -> Id {
        Reserved::Cell(cell).key(self.overlay)
    }

    /// Follows a cell's feed, and returns its key unless this peer has too many.
    pub(super) fn follow_cell(&mut self, cell: Cell, sieve: Sieve) -> Option<Id> {
        let (key, name) = (self.cell_key(cell), cell.path().to_be_bytes().to_vec());
        self.scribe
            .follow(self.overlay, key, Source::key(name.into()).through(sieve))
            .is_ok()
            .then_some(key)
    }

    /// The same for one of an entity's feeds.
    pub(super) fn follow_stream(&mut self, owner: &Contact, stream: Stream) -> Option<Id> {
        let name = stream.encode_to_vec();
        let (key, source) =
            (stream_key(owner.id(), &name), Source::owner(owner.clone(), name.into()));
        self.scribe.follow(self.overlay, key, source).is_ok().then_some(key)
    }

    pub(super) fn unfollow(&mut self, feed: Id) {
        self.scribe.unfollow(self.overlay, feed);
    }

    /// Sends listings to a cell's root. What is refused or lost is made good by the next renewal.
    pub(super) fn post(&mut self, cell: Cell, listings: impl IntoIterator<Item = Listing>) {
        let (key, mut listings) = (self.cell_key(cell), listings.into_iter().peekable());
        while listings.peek().is_some() {
            let (mut post, mut bytes) = (Post::default(), 0);
            while let Some(listing) = listings.next_if(|_| bytes < POST_BYTES) {
                bytes += listing.encoded_len();
                post.listings.push(listing);
            }
            let message = Message { cell: cell.path(), body: Some(Body::Post(post)) };
            _ = self.overlay.route(key, PROTOCOL, &message, Class::Reliable);
        }
    }

    /// Tells an owner the depth that its entities in a cell should have. Its renewals ask again.
    pub(super) fn redirect(&mut self, owner: Id, cell: Cell, depth: u32) {
        let message = Message { cell: cell.path(), body: Some(Body::Redirect(depth)) };
        _ = self.overlay.route_to(owner, PROTOCOL, &message, Class::Reliable);
    }
}

fn errand(number: u64, body: errand::Body) -> Message {
    Message { cell: 0, body: Some(Body::Errand(Errand { number, body: Some(body) })) }
}

/// The key of a feed that `owner` has under a name.
pub(super) fn stream_key(owner: Id, name: &[u8]) -> Id {
    Id::hash(&[&u128::from(owner).to_be_bytes(), name].concat())
}

/// The cell that a feed's name stands for.
pub(super) fn named_cell(name: &[u8]) -> Option<Cell> {
    Cell::from_path(u64::from_be_bytes(name.try_into().ok()?)).ok()
}
