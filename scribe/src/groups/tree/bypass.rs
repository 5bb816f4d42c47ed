//! Ways around a peer that drops what it should pass on.
//!
//! A wary member compares what it hears with other members. If one hears an author that it does not,
//! the two pass each other all updates, beside the tree. A cycle does no harm, since every peer passes
//! an update on only once.

use std::time::Duration;

use palmier_overlay::{Contact, Id, Map, Time};
use palmier_proto::scribe::{Audit, message::Body};
use rand::seq::IteratorRandom;

use crate::{
    context::{Context, Handled},
    groups::seen::SeenCache,
};

/// How many other members it knows, names in one message, and has bypasses with.
const KNOWN: usize = 6;
const NAMED: usize = 3;
const MAX_BYPASSES: usize = 4;
/// How many authors it names.
const AUTHORS: usize = 8;
/// How long a bypass lasts after the last word about it.
const LEASE: Duration = Duration::from_secs(7);

#[derive(Default)]
pub(crate) struct Bypasses {
    known: Vec<Contact>,
    /// Each with when it ends, and whether this peer has asked for it.
    open: Map<Id, (Time, bool)>,
}

impl Bypasses {
    pub(crate) fn peers(&self) -> impl Iterator<Item = Id> {
        self.open.keys().copied()
    }

    pub(super) fn remove(&mut self, peer: Id) {
        self.open.swap_remove(&peer);
        self.known.retain(|it| it.id() != peer);
    }

    /// Asks the parent for other members, and some of those what they hear.
    pub(crate) fn audit(&mut self, cx: &mut Context, parent: Option<Id>) {
        let (now, is_wary) = (cx.now(), cx.overlay.is_wary());
        self.open.retain(|_, (until, _)| now < *until);
        if !is_wary {
            return;
        }
        let ask = |bypass| Body::Audit(Audit { ask: true, bypass, ..Audit::default() });
        self.open.iter().filter(|(_, it)| it.1).for_each(|(&peer, _)| cx.send(peer, ask(true)));
        parent
            .filter(|_| self.known.len() < KNOWN)
            .into_iter()
            .for_each(|it| cx.send(it, ask(false)));
        let others = self.known.iter().filter(|it| !self.open.contains_key(&it.id()));
        others.sample(cx.overlay.random(), 2).into_iter().for_each(|it| cx.send_to(it, ask(false)));
    }

    /// `neighbours` are those in the tree.
    pub(crate) fn on_audit(
        &mut self,
        cx: &mut Context,
        (from, audit): (Id, Audit),
        neighbours: &[Id],
        seen: &SeenCache,
    ) -> Handled {
        let (now, is_new) = (cx.now(), self.known.is_empty());
        let is_missing = |&author: &palmier_proto::overlay::Id| {
            Id::from(author) != cx.me() && !seen.hears(now, author.into())
        };
        let misses = !audit.ask
            && cx.overlay.is_wary()
            && audit.authors.iter().take(AUTHORS).any(is_missing);
        // Half of the places are kept for its own need.
        let room = self.open.len()
            < if misses {
                MAX_BYPASSES
            } else {
                MAX_BYPASSES / 2
                    + self.open.values().filter(|it| it.1).count().min(MAX_BYPASSES / 2)
            };
        match self.open.get_mut(&from) {
            Some((until, _)) if audit.bypass => *until = now + LEASE,
            Some(_) => {}
            None if !room || neighbours.contains(&from) => {}
            None if misses => {
                self.open.insert(from, (now + LEASE, true));
                cx.send(from, Body::Audit(Audit { ask: true, bypass: true, ..Audit::default() }));
            }
            None if audit.ask && audit.bypass => _ = self.open.insert(from, (now + LEASE, false)),
            None => {}
        }
        for contact in audit.contacts.iter().take(NAMED).filter(|_| !audit.ask) {
            let contact = Contact::decode(contact)?;
            if contact.id() != cx.me()
                && self.known.len() < KNOWN
                && self.known.iter().all(|it| it.id() != contact.id())
                && !neighbours.contains(&contact.id())
            {
                if is_new {
                    cx.send_to(&contact, Body::Audit(Audit { ask: true, ..Audit::default() }));
                }
                self.known.push(contact);
            }
        }
        if audit.ask {
            let near = neighbours.iter().filter_map(|&it| cx.overlay.contact_of(it));
            let contacts = Vec::from_iter(
                near.chain(&self.known).filter(|it| it.id() != from).map(Contact::encode),
            );
            let contacts = contacts.into_iter().sample(cx.overlay.random(), NAMED);
            let authors = seen.steady(now).map(Into::into).sample(cx.overlay.random(), AUTHORS);
            cx.send(
                from,
                Body::Audit(Audit {
                    contacts,
                    authors,
                    ask: false,
                    bypass: self.open.contains_key(&from),
                }),
            );
        }
        Ok(())
    }
}
