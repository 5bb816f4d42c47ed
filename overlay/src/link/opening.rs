//! Opening a link: the dial or the connect request, the connection that follows, and the greetings.
//!
//! A *connect request* is routed to the id of a peer that cannot be dialled, and asks it to dial
//! the requester: directly if that is a member, and otherwise through a relay that the request
//! names. So a guest's contact need not name its hosts, and a member is found at a new address.

use std::time::Duration;

use palmier_proto::overlay::{self as wire, Hello, Signal, frame::Body};

use super::{
    Event, Links, Outcome, Refusal, Request,
    connections::{Connection, Stage},
    greeting,
    state::{Attempt, Link},
};
use crate::basics::Games;
use crate::{
    Block, Contact, DialError, Id, Malformed, Time,
    basics::{
        ConnectionId, NewConnection, Target,
        quic_model::{ACCEPT_BYTES, GREETING_BYTES, HANDSHAKE_BYTES, INITIAL_BYTES},
    },
};

/// The most links, and the most connections, that a peer holds.
const MAX_LINKS: usize = 4096;
/// The most connections to one peer. Dials from both sides, a relay and a hole punch make five.
const MAX_CONNECTIONS: usize = 8;
/// The time between connect requests, and from a dial to the request that backs it up.
const SPACING: Duration = Duration::from_secs(2);
/// How long a link may take to open. A connection that comes later is still welcome.
const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
/// How long a dial may wait for its turn, so that a flood of them holds up others only briefly.
const TURN_TIMEOUT: Duration = Duration::from_secs(8);
/// The most relays that are being dialled for one requester.
const MAX_RELAYS: usize = 2;
/// With this many links unopened, no more are begun at another peer's word. Keys are free, so a
/// limit for each requester would not do.
const MAX_UNOPENED: usize = MAX_LINKS / 4;

impl Links {
    pub(crate) fn connect(&mut self, contact: &Contact) {
        self.start_opening(contact, Attempt::Dial);
    }

    /// Dials a peer that is probably dead, and so not worth a connect request.
    pub(crate) fn try_address(&mut self, contact: &Contact) {
        self.start_opening(contact, Attempt::DialOnly);
    }

    /// Dials a peer at its own addresses, even if it is a guest or has a relayed link.
    pub(crate) fn dial(&mut self, contact: &Contact) {
        let link = self.entry(contact.id());
        if let Some(link) = link.filter(|it| it.is_open() || it.attempt != Attempt::DialOnly) {
            link.contact.get_or_insert_with(|| contact.clone());
            link.attempt = Attempt::DialOnly;
            self.start_dial(contact.clone(), None);
        }
    }

    pub(crate) fn dial_bootstrap(&mut self, index: usize) {
        self.uplink.dials.push(Target::Bootstrap(index), None);
    }

    /// Dials a peer that speaks under another incarnation than the linked one.
    pub(crate) fn check_incarnation(&mut self, contact: &Contact) {
        if self.is_contested(contact) && self.holds.of(contact.id()).is_empty() {
            self.dial(contact);
        }
    }

    /// The session of the link to `peer`, while that is still being opened.
    pub(crate) fn opening_session(&self, peer: Id) -> Option<u32> {
        self.links.get(&peer).filter(|link| !link.is_open()).map(|link| link.session)
    }

    /// Whether there is room for a link that another peer asks for. A refusal is counted.
    pub(crate) fn has_room(&mut self) -> bool {
        let room = self.links.len().saturating_sub(self.connections.len()) < MAX_UNOPENED;
        self.counters.refused_connections += u64::from(!room);
        room
    }

    /// Dials a peer that has sent a connect request.
    pub(crate) fn on_connect(&mut self, requester: Contact, session: u32, relay: Option<Contact>) {
        let (peer, guests) = (requester.id(), requester.is_guest() && self.me.is_guest());
        let needless = self.links.get(&peer).is_some_and(|link| match link.attempt {
            _ if link.is_open() => link.their_session == session,
            // Of two guests that ask each other, the lower id dials.
            Attempt::Requested(_) => guests && peer < self.me.id(),
            // The requester's address may be newer than the one that is being dialled.
            Attempt::Dial | Attempt::DialOnly => link.contact.as_ref() == Some(&requester),
            Attempt::None => true,
        });
        if needless || self.circuits.relays_awaited_by(peer) >= MAX_RELAYS || !self.has_room() {
            return;
        }
        if let Some(link) = self.entry(peer).filter(|link| !link.is_open()) {
            (link.contact, link.attempt) = (Some(requester.clone()), Attempt::DialOnly);
        }
        match relay.filter(|relay| requester.is_guest() && !relay.is_guest()) {
            Some(relay) if relay.id() != self.me.id() && self.links.contains_key(&peer) => {
                self.connect(&relay);
                self.circuits.await_relay(relay.id(), requester);
                self.dial_through(relay.id());
            }
            _ => self.start_dial(requester, None),
        }
    }

    /// Sends a connect request for an unopened link, or gives the link up, if the time has come.
    pub(super) fn tend_opening(&mut self, peer: Id) {
        let Some(link) = self.links.get_mut(&peer) else { return };
        if link.awaits_dial && link.liveness.last_heard + TURN_TIMEOUT <= self.now {
            return self.lose(peer, true);
        } else if link.awaits_dial {
            return self.watchlist.check_at(peer, self.now + SPACING);
        }
        let (now, since) = (self.now, link.liveness.last_heard);
        let guest = link.contact.as_ref().is_some_and(Contact::is_guest);
        let end = since + if guest { REQUEST_TIMEOUT } else { DIAL_TIMEOUT };
        let (next_request, made) = match link.attempt {
            Attempt::Dial => (since + SPACING, 1),
            Attempt::Requested(made) if guest => (since + SPACING * made.into(), made),
            _ => (Time::NEVER, 0),
        };
        if end <= now {
            // The link has the round trip, without which a far peer's first ping would time out.
            if self.connections.values().any(|it| it.peer == peer && it.stage == Stage::Greeting) {
                return self.watchlist.check_at(peer, now + SPACING);
            }
            return self.lose(peer, true);
        }
        if next_request <= now {
            link.attempt = Attempt::Requested(made + 1);
            self.events.push_back(Event::RequestConnect(peer));
        }
        let next = if next_request <= now { now + SPACING } else { next_request };
        self.watchlist.check_at(peer, next.min(end));
    }

    pub(super) fn on_dial_failed(&mut self, target: &Target, error: DialError) {
        match *target {
            Target::Bootstrap(index) => {
                self.events.push_back(Event::Bootstrap(index, Outcome::Failed(error)));
            }
            // Only the link that the dial was for is given up. Were a later one given up instead,
            // its dial would end the next in turn, and none might last until a request is answered.
            Target::Peer { ref peer, session, .. } => {
                let connected = self.connections.values().any(|it| it.peer == peer.id());
                if !connected && self.opening_session(peer.id()) == Some(session) {
                    self.lose(peer.id(), true);
                }
            }
        }
    }

    pub(super) fn on_up(&mut self, new: &NewConnection) {
        let NewConnection { id, peer, dialled, relay, scope, .. } = *new;
        let bootstrap = new.bootstrap.and_then(|index| index.try_into().ok());
        let Some(session) = self.session_for(peer) else {
            let error = DialError::Unreachable("this peer takes no connection to it".into());
            self.report(bootstrap, Outcome::Failed(error));
            return self.connections.request(id, Request::Close);
        };
        let (since, stage) = (self.now, if dialled { Stage::Greeting } else { Stage::Accepted });
        let datagram_size = new.datagram_size.try_into().unwrap_or(u16::MAX);
        let block = if relay.is_some() { Some(Block::HIDDEN) } else { new.block };
        let connection =
            Connection { peer, stage, since, bootstrap, datagram_size, scope, block, session };
        self.connections.insert(id, connection);
        let handshake = if dialled { HANDSHAKE_BYTES - INITIAL_BYTES } else { ACCEPT_BYTES };
        self.uplink.budget.charge_unasked(self.now, handshake + GREETING_BYTES);
        match relay {
            Some(relay) => self.circuits.add(id, peer, relay),
            None if !dialled && peer != self.me.id() => self.events.push_back(Event::Dialled),
            None => {}
        }
        if let Some((link, sample)) = self.links.get_mut(&peer).zip(new.round_trip) {
            link.liveness.measure(sample);
        }
        // In a private world the side that was dialled says nothing until it has seen the other's
        // proof, and to a banned peer until it knows that it lets that in.
        if dialled || self.keys.prove_secret(peer).is_none() && !self.bans.contains(peer) {
            self.greet(id);
        }
    }

    pub(super) fn on_hello(&mut self, id: ConnectionId, hello: &Hello) -> Result<(), Malformed> {
        let Some(&Connection { peer, stage, .. }) = self.connections.get(id) else { return Ok(()) };
        let accepted = stage == Stage::Accepted;
        if let Err(refusal) = greeting::check_secret(&*self.keys, peer, hello) {
            if hello.refusal == 0 && self.keys.prove_secret(peer).is_some() {
                self.refuse(id, wire::Refusal::Secret);
            }
            self.end_greeting(id, Stage::Refused, Outcome::Refused(refusal));
            return Ok(());
        }
        // A peer that is alone itself may need the banned one to get back in.
        if hello.alone && self.bans.contains(peer) && (accepted || !self.is_alone()) {
            if accepted {
                self.refuse(id, wire::Refusal::Banned);
            } else {
                self.close(id);
            }
            return Ok(());
        }
        if accepted {
            self.greet(id);
        }
        let agreed = greeting::check_agreement(&self.hello, hello)
            .and_then(|()| greeting::check_versions(self.games(), self.is_alone(), hello));
        if let Err(mismatch) = agreed {
            tracing::info!(%peer, %mismatch, "refused a peer");
            self.end_greeting(id, Stage::Refused, Outcome::Refused(Refusal::Mismatch(mismatch)));
            return Ok(());
        }
        let contact = Contact::decode_of(peer, &hello.contact)?;
        if peer != self.me.id() && !self.is_contested(&contact) {
            self.admit(id, hello, contact);
        } else if peer != self.me.id() || contact.incarnation() != self.me.incarnation() {
            self.hold(id, hello, contact);
        } else if self.connections.get(id).is_some_and(|it| it.bootstrap.is_some()) {
            // Both ends of the connection are this peer's. The one that has dialled closes it.
            self.end_greeting(id, Stage::Refused, Outcome::Failed(DialError::OwnAddress));
            self.close(id);
        }
        Ok(())
    }

    /// Adds a greeted connection to its peer's link, or starts a new link with it.
    pub(super) fn admit(&mut self, id: ConnectionId, hello: &Hello, contact: Contact) {
        let Some(&Connection { peer, session, bootstrap, scope, .. }) = self.connections.get(id)
        else {
            return;
        };
        if self.open(peer).is_some_and(|link| link.their_session != hello.session) {
            self.lose(peer, false);
        }
        let (now, capacity) = (self.now, hello.capacity);
        let Some(link) = self.entry(peer) else { return self.close(id) };
        link.contact = Some(contact.clone());
        link.liveness.hear(now, false);
        link.game = Games::from_wire(hello.game);
        if !link.is_open() {
            (link.connection, link.last_sent, link.scope) = (Some(id), now, scope);
            (link.session, link.their_session) = (session, hello.session);
            let member = hello.member && !contact.is_guest() && bootstrap.is_none();
            self.events.push_back(Event::Opened { peer, member, capacity });
            let news = self.locality.on_opened(&contact, scope);
            self.spread_locality(news);
            if let Some(all) = self.locality.message(scope, &self.locality.on_this_machine()) {
                self.send_frame(peer, Body::Locality(all));
            }
            if self.bans.contains(peer) {
                self.signal(peer, Signal::Ban);
            }
        }
        self.heard = now;
        self.end_greeting(id, Stage::Open, Outcome::Reached { peer, capacity });
        self.connections.request(id, Request::Admit);
        self.pong(peer, hello.ping);
        self.dial_through(peer);
        if let Some(link) = self.links.get_mut(&peer) {
            self.circuits.on_greeted(id, link, &mut self.connections);
        }
    }

    /// Tells the near peers what is new, before they can get any of those contacts from this peer.
    pub(super) fn spread_locality(&mut self, news: Option<Vec<Id>>) {
        let Some(news) = news else { return };
        let told =
            |(&peer, link): (_, &Link)| Some((peer, self.locality.message(link.scope, &news)?));
        for (peer, message) in Vec::from_iter(self.links.iter().filter_map(told)) {
            self.send_frame(peer, Body::Locality(message));
        }
    }

    /// Whether another incarnation of this peer has the link, and is not known to be silent.
    pub(super) fn is_contested(&self, contact: &Contact) -> bool {
        let linked = self.contact(contact.id()).filter(|_| self.is_healthy(contact.id()));
        linked.is_some_and(|linked| linked.incarnation() != contact.incarnation())
    }

    /// Tells the ring what came of a connection, if it was dialled for a bootstrap address.
    pub(super) fn report(&mut self, bootstrap: Option<u16>, outcome: Outcome) {
        self.events.extend(bootstrap.map(|index| Event::Bootstrap(index.into(), outcome)));
    }

    fn start_opening(&mut self, contact: &Contact, attempt: Attempt) {
        let peer = contact.id();
        // A peer that has moved would never be found if only its old address were tried.
        let outdated = self.links.get(&peer).is_some_and(|link| {
            let is_last_try = link.connection.is_none() && link.attempt == Attempt::DialOnly;
            is_last_try && attempt == Attempt::Dial && link.contact.as_ref() != Some(contact)
        });
        if self.contact(peer).is_some() && !outdated {
            return;
        }
        let dialled_by_it = self.links.contains_key(&peer) && !outdated;
        // Only a dial relies on the addresses, and it costs far more than this check.
        let dials = !dialled_by_it && !contact.is_guest() && self.is_genuine(contact);
        let Some(link) = self.entry(peer) else { return };
        link.contact = Some(contact.clone());
        if dialled_by_it {
            return;
        } else if dials {
            link.attempt = attempt;
            self.start_dial(contact.clone(), None);
        } else {
            link.attempt = Attempt::Requested(1);
            self.events.push_back(Event::RequestConnect(peer));
        }
        self.tend_opening(peer);
    }

    fn dial_through(&mut self, relay: Id) {
        if self.open(relay).is_some() {
            for peer in self.circuits.take_waiting(relay) {
                self.start_dial(peer, Some(relay));
            }
        }
    }

    fn start_dial(&mut self, peer: Contact, relay: Option<Id>) {
        let Some(link) = self.links.get_mut(&peer.id()) else { return };
        let (session, scope) = (link.session, self.locality.scope_of(peer.id()));
        self.uplink.dials.push(Target::Peer { peer, session, scope, relay }, Some(link));
    }

    /// The link to `peer`, made now if there is none and the limit allows.
    fn entry(&mut self, peer: Id) -> Option<&mut Link> {
        if self.links.get(&peer).is_none() {
            if self.links.len() >= MAX_LINKS {
                self.counters.refused_connections += 1;
                return None;
            }
            self.session = self.session.wrapping_add(1);
            self.links.get_or_insert_with(peer, || Link::new(self.session, self.now));
            self.tend_opening(peer);
        }
        self.links.get_mut(&peer)
    }

    /// The session for a new connection to `peer`, unless there is no room for one.
    fn session_for(&mut self, peer: Id) -> Option<u32> {
        let theirs = || self.connections.values().filter(|it| it.peer == peer).count();
        let first = self.open(peer).is_none() && !self.bans.contains(peer);
        let full = self.connections.len() >= MAX_LINKS || !first && theirs() >= MAX_CONNECTIONS;
        if full || self.bans.is_shunned(peer) {
            self.counters.refused_connections += 1;
            return None;
        }
        // Neither a twin nor this peer itself gets a link.
        if peer == self.me.id() { Some(0) } else { self.entry(peer).map(|link| link.session) }
    }

    fn is_alone(&self) -> bool {
        !self.links.values().any(Link::is_open)
    }

    /// This peer's game, and those at the ends of its links.
    fn games(&self) -> Games {
        let linked = self.links.values().filter(|link| link.is_open()).map(|link| link.game);
        linked.fold(Games::from_wire(self.hello.game), Games::and)
    }

    fn greet(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(id) else { return };
        connection.stage = Stage::Greeting;
        let Connection { peer, session, bootstrap, .. } = *connection;
        let measured = self.links.get(&peer).and_then(|link| link.liveness.round_trip());
        let hello = Hello {
            contact: self.me.encode(),
            session,
            // Opening the stream would inflate a sample, so the transport's own is preferred.
            ping: if measured.is_some() { 0 } else { self.now.as_micros() },
            // Whoever is at a bootstrap address may be of another ring.
            member: self.member && bootstrap.is_none(),
            alone: self.is_alone(),
            games: self.games().to_wire(),
            secret_proof: self.keys.prove_secret(peer).unwrap_or_default(),
            ..self.hello.clone()
        };
        self.connections.send(id, Body::Hello(hello));
    }

    /// The connection stays open until the sweep, so that the other side learns why.
    fn refuse(&mut self, id: ConnectionId, refusal: wire::Refusal) {
        let Some(connection) = self.connections.get_mut(id) else { return };
        tracing::info!(peer = %connection.peer, ?refusal, "refused a peer");
        connection.stage = Stage::Refused;
        let (version, refusal) = (self.hello.version, refusal.into());
        self.connections.send(id, Body::Hello(Hello { version, refusal, ..Hello::default() }));
    }

    fn end_greeting(&mut self, id: ConnectionId, stage: Stage, outcome: Outcome) {
        let Some(connection) = self.connections.get_mut(id) else { return };
        connection.stage = stage;
        let bootstrap = connection.bootstrap.take();
        self.report(bootstrap, outcome);
    }
}
