//! Opening a link to a peer that cannot be dialled.
//!
//! A *call* is routed to the peer's id and asks it to dial the caller: straight if that is a member,
//! and otherwise through a relay that the call names. So a guest's contact need not say where it is
//! lodged, and a member is found even after its address has changed.

use std::time::Duration;

use super::{Links, MAX_LINKS, News, connection::Stage};
use crate::{Contact, Id, Target, Time};

/// The time between calls, and from a dial to the call that backs it up.
const SPACING: Duration = Duration::from_secs(2);
/// How long a link may take to open. A connection that comes later is still welcome.
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(8);
/// The most relays that are being dialled for one caller.
const MAX_RELAYS: usize = 2;
/// With this many links unopened, no more are begun at another peer's word. Keys are free, so a
/// limit for each caller would not do.
const MAX_UNOPENED: usize = MAX_LINKS / 4;

/// What this side has done to open a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    /// Nothing, because the other side has dialled.
    None,
    /// It has dialled, and will call if that takes long.
    Dial,
    /// It has dialled, and does no more.
    LastDial,
    /// It has called, this often.
    Calls(u8),
}

impl Links {
    pub(crate) fn connect(&mut self, contact: &Contact) {
        self.reach_for(contact, Effort::Dial);
    }

    /// Dials a peer that is probably dead, and so not worth a call.
    pub(crate) fn try_address(&mut self, contact: &Contact) {
        self.reach_for(contact, Effort::LastDial);
    }

    /// Dials a peer at its own addresses, even if it is a guest or has a relayed link.
    pub(crate) fn dial(&mut self, contact: &Contact) {
        let link = self.entry(contact.id());
        if let Some(link) =
            link.filter(|it| it.connection.is_some() || it.effort != Effort::LastDial)
        {
            link.contact.get_or_insert_with(|| contact.clone());
            link.effort = Effort::LastDial;
            let session = link.session;
            self.start_dial(contact.clone(), session);
        }
    }

    /// The session that a call to `peer` names, while the link to it is still being opened.
    pub(crate) fn calling(&self, peer: Id) -> Option<u32> {
        self.links.get(&peer).filter(|link| link.connection.is_none()).map(|link| link.session)
    }

    /// Whether there is room for a link that another peer asks for. A refusal is counted.
    pub(crate) fn obliges(&mut self) -> bool {
        let room = self.links.len().saturating_sub(self.connected) < MAX_UNOPENED;
        self.counters.refused_connections += u64::from(!room);
        room
    }

    /// Dials a peer that has called.
    pub(crate) fn answer(&mut self, caller: Contact, session: u32, relay: Option<Contact>) {
        let (peer, guests) = (caller.id(), caller.is_guest() && self.me.is_guest());
        let needless = self.links.get(&peer).is_some_and(|link| match link.effort {
            _ if link.connection.is_some() => link.their_session == session,
            // Of two guests that call each other, the lower id dials.
            Effort::Calls(_) => guests && peer < self.me.id(),
            // The caller's address may be newer than the one that is being dialled.
            Effort::Dial | Effort::LastDial => link.contact.as_ref() == Some(&caller),
            Effort::None => true,
        });
        if needless || self.circuits.relays_awaited_by(peer) >= MAX_RELAYS || !self.obliges() {
            return;
        }
        let Some(link) = self.entry(peer) else { return };
        if link.connection.is_none() {
            (link.contact, link.effort) = (Some(caller.clone()), Effort::LastDial);
        }
        let session = link.session;
        match relay.filter(|relay| caller.is_guest() && !relay.is_guest()) {
            Some(relay) if relay.id() != self.me.id() => {
                self.connect(&relay);
                self.circuits.await_relay(relay.id(), caller);
                self.dial_through(relay.id());
            }
            _ => self.start_dial(caller, session),
        }
    }

    /// Gives up the link that a dial was for. Were a later link given up instead, its dial would
    /// end the next in turn, and none might last until a call is answered.
    pub(super) fn on_dial_failed(&mut self, peer: Id, session: u32) {
        let connected = self.connections.iter().flatten().any(|other| other.peer == peer);
        if !connected && self.calling(peer) == Some(session) {
            self.lose(peer, true);
        }
    }

    /// Calls a peer whose link is not open yet, or gives it up, if the time has come.
    pub(super) fn tend_opening(&mut self, peer: Id) {
        let Some(link) = self.links.get_mut(&peer) else { return };
        let since = link.liveness.last_heard;
        let guest = link.contact.as_ref().is_some_and(Contact::is_guest);
        let end = since + if guest { CALL_TIMEOUT } else { DIAL_TIMEOUT };
        let (call, made) = match link.effort {
            Effort::Dial => (since + SPACING, 1),
            Effort::Calls(made) if guest => (since + SPACING * made.into(), made),
            _ => (Time::NEVER, 0),
        };
        if end <= self.now {
            // The link knows the round trip, without which a far peer's first ping would condemn it.
            let mut connections = self.connections.iter().flatten();
            if connections.any(|it| it.peer == peer && it.stage == Stage::Greeting) {
                return self.doubt(peer, self.now + SPACING);
            }
            return self.lose(peer, true);
        }
        if call <= self.now {
            link.effort = Effort::Calls(made + 1);
            self.news.push_back(News::Call(peer));
        }
        self.doubt(peer, if call <= self.now { self.now + SPACING } else { call }.min(end));
    }

    fn start_dial(&mut self, peer: Contact, session: u32) {
        let scope = self.vicinity.scope_of(peer.id());
        self.dials.push(Target::Peer { peer, session, scope });
    }

    fn reach_for(&mut self, contact: &Contact, effort: Effort) {
        let peer = contact.id();
        // A peer that has moved would never be found while its old address is tried again and again.
        let link = self.links.get(&peer);
        let outdated = link.is_some_and(|link| {
            let is_last_try = link.connection.is_none() && link.effort == Effort::LastDial;
            is_last_try && effort == Effort::Dial && link.contact.as_ref() != Some(contact)
        });
        if peer == self.me.id() || self.contact(peer).is_some() && !outdated {
            return;
        }
        let dialled_by_it = link.is_some() && !outdated;
        // Only a dial relies on the addresses, and it costs far more than this check.
        let dials = !dialled_by_it && !contact.is_guest();
        let forged = dials && !contact.is_signed(&*self.keys);
        self.counters.forged += u64::from(forged);
        let Some(link) = self.entry(peer) else { return };
        link.contact = Some(contact.clone());
        if dials && !forged {
            link.effort = effort;
            let session = link.session;
            self.start_dial(contact.clone(), session);
            self.tend_opening(peer);
        } else if !dialled_by_it {
            link.effort = Effort::Calls(1);
            self.news.push_back(News::Call(peer));
            self.tend_opening(peer);
        }
    }
}
