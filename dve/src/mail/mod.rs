//! Messages from one peer to another, or to one of its entities.
//!
//! A reliable one stays with its sender, `outgoing`, until a peer acknowledges that its game has it.
//! Nobody passes one on: a peer that lacks the entity refuses it, and may say where to try instead.
//! `incoming` lets each message through once.

mod incoming;
mod outgoing;

use std::time::Duration;

use palmier_overlay::{Class, Id, Overlay, Time};
use palmier_proto::world::{Letter, message::Body};

use self::{incoming::Incoming, outgoing::Outgoing};
use crate::{Delivery, Error, inbox::Inbox, wire};

/// The most reliable letters under way to one peer.
const WINDOW: u64 = 1024;
/// The most peers with reliable letters under way, in either direction.
const MAX_RUNS: usize = 4096;
/// A reliable letter is given up after this long without progress.
const GIVE_UP: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Mail {
    pub(crate) outgoing: Outgoing,
    pub(crate) incoming: Incoming,
    /// Numbers the ordinary letters to all peers, so that the order holds when an entity moves.
    serial: u64,
}

/// What a letter replaces, or 0. Each entity has slots of its own, and so has each author whose
/// letters are passed on.
fn slot(letter: &Letter, author: Option<Id>) -> u64 {
    let scope = letter.entity ^ author.map_or(0, |author| u128::from(author) as u64);
    if letter.slot == 0 { 0 } else { scope.wrapping_add(letter.slot).max(1) }
}

impl Mail {
    pub(crate) fn send(
        &mut self,
        overlay: &mut Overlay,
        to: Id,
        letter: Letter,
        delivery: Delivery,
    ) -> Result<(), Error> {
        let slot = match delivery {
            Delivery::Reliable => return self.outgoing.send(overlay, to, letter),
            Delivery::Latest(slot) => u64::from(slot) + 1,
            _ => 0,
        };
        self.send_once(overlay, to, Letter { slot, ..letter })
    }

    /// Passes an ordinary letter on to the next owner of its entity.
    pub(crate) fn forward(&mut self, overlay: &mut Overlay, to: Id, author: Id, letter: Letter) {
        let (author_incarnation, author_sequence) = match letter.author {
            Some(_) => (letter.author_incarnation, letter.author_sequence),
            None => (letter.incarnation, letter.sequence),
        };
        let author = Some(author.into());
        let letter = Letter { author, author_incarnation, author_sequence, ..letter };
        _ = self.send_once(overlay, to, letter);
    }

    pub(crate) fn deadline(&self) -> Time {
        self.outgoing.alarm.time().min(self.incoming.deadline())
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.outgoing.is_busy()
    }

    pub(crate) fn on_deadline(&mut self, overlay: &mut Overlay, inbox: &mut Inbox) {
        self.incoming.on_deadline(overlay.now());
        self.outgoing.on_deadline(overlay, inbox);
    }

    fn send_once(&mut self, overlay: &mut Overlay, to: Id, letter: Letter) -> Result<(), Error> {
        self.serial += 1;
        let class = Class::Ordinary { slot: slot(&letter, letter.author.map(Id::from)) };
        let incarnation = overlay.contact().incarnation();
        let letter = Letter { incarnation, sequence: self.serial, ..letter };
        wire::send(overlay, to, Body::Letter(letter), class).then_some(()).ok_or(Error::Busy)
    }
}
