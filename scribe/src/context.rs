//! What the groups of one peer share, and their way to the overlay.

use std::collections::VecDeque;

use palmier_overlay::{Class, Contact, Id, Overlay, Parcel, Time};
use palmier_proto::scribe::{Message, message::Body};

use crate::{Config, Counters, Event, PROTOCOL};

#[derive(Default)]
pub(crate) struct Shared {
    pub(crate) config: Config,
    pub(crate) events: VecDeque<Event>,
    pub(crate) counters: Counters,
    /// Rises with all that this peer numbers, so a group that is forgotten and made again never
    /// repeats a number.
    pub(crate) serial: u64,
    /// The sum of the groups' loads, by which they share the upload budget.
    pub(crate) load: u64,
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
        self.shared.events.push_back(event);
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

    pub(crate) fn route(&mut self, key: Id, body: Body, class: Class) {
        let refused = self.overlay.route(key, PROTOCOL, &self.message(body), class).is_err();
        self.shared.counters.refused += u64::from(refused);
    }
}
