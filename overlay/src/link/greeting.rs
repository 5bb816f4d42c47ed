//! The greetings that open a connection, and the reasons to refuse one.

use palmier_proto::overlay::{self as wire, Hello, frame::Body};

use super::{
    Links, News, Outcome,
    connection::{Connection, Stage},
};
use crate::{ConnectionId, Contact, Id, Malformed, Mismatch, Parcel, Request};

/// Why a peer will have nothing to do with this one.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// It belongs to another world, or to another version. Match what differs.
    #[error(transparent)]
    Mismatch(Mismatch),
    /// Its world is private. Give this peer the secret.
    #[error("its world is private, and this peer has no secret")]
    NoSecret,
    /// Its world has another secret. Give this peer the same.
    #[error("its world is private, and this peer has the wrong secret")]
    WrongSecret,
    /// Its world has no secret. Start without one to play in the open.
    #[error("this peer has a secret, but the world there is open to all")]
    NotPrivate,
    /// Its game has banned this peer. Try another bootstrap address.
    #[error("it has banned this peer")]
    Banned,
    /// Its world has as many players as it takes. Try again later.
    #[error("the world is full, with {0} players")]
    Full(u32),
    /// It runs a later release, and gives a reason that this one does not know. Upgrade to see it.
    #[error("it gives a reason that this release does not know")]
    Unknown,
}

impl Links {
    /// Sends this side's greeting. In a private world the side that was dialled says nothing until
    /// it has seen the other's pass, and to a banned peer until it knows that it lets that in.
    pub(super) fn greet(&mut self, id: ConnectionId) {
        let alone = self.is_alone();
        let Some(Some(connection)) = self.connections.get_mut(id.0 as usize) else { return };
        let pass = self.keys.pass(connection.peer);
        let wary = pass.is_some() || self.banned.contains_key(&connection.peer);
        if wary && connection.stage == Stage::Called {
            return;
        }
        connection.stage = connection.stage.max(Stage::Greeting);
        let measured = self.links.get(&connection.peer).and_then(|link| link.liveness.round_trip());
        let hello = Hello {
            contact: self.me.encode(),
            session: connection.session,
            // Opening the stream would inflate a sample, so the transport's own is preferred.
            ping: if measured.is_some() { 0 } else { self.now.as_micros() },
            // Whoever is at a bootstrap address may be of another ring.
            member: self.member && connection.bootstrap.is_none(),
            alone,
            pass: pass.unwrap_or_default(),
            ..self.hello.clone()
        };
        self.unqueued.push((id, Parcel::frame(Body::Hello(hello))));
    }

    /// The connection stays open until the sweep, so that the other side learns why.
    fn refuse(&mut self, id: ConnectionId, refusal: wire::Refusal) {
        let Some(Some(connection)) = self.connections.get_mut(id.0 as usize) else { return };
        tracing::info!(peer = %connection.peer, ?refusal, "refused a peer");
        connection.stage = Stage::Refused;
        let version = self.hello.version;
        let hello = Hello { version, refusal: refusal.into(), ..Hello::default() };
        self.unqueued.push((id, Parcel::frame(Body::Hello(hello))));
    }

    pub(super) fn on_hello(&mut self, id: ConnectionId, hello: Hello) -> Result<(), Malformed> {
        let index = id.0 as usize;
        let Some(connection) = &mut self.connections[index] else { return Ok(()) };
        let (peer, bootstrap) = (connection.peer, connection.bootstrap);
        let report = |outcome| bootstrap.map(|index| News::Bootstrap(index.into(), outcome));
        let (called, refusal) =
            (connection.stage == Stage::Called, self.check_pass(id, peer, &hello));
        // A peer that is alone itself may need the banned one to get back in.
        let barred = hello.alone && self.is_banned(peer) && (called || !self.is_alone());
        match refusal {
            Ok(()) if barred && called => {
                self.refuse(id, wire::Refusal::Banned);
                return Ok(());
            }
            Ok(()) if barred => {
                self.close(id);
                return Ok(());
            }
            Ok(()) if called => {
                self.connections[index].iter_mut().for_each(|it| it.stage = Stage::Greeting);
                self.greet(id);
            }
            _ => {}
        }
        let refusal = refusal.err().or_else(|| {
            let mismatch = Mismatch::between(&self.hello, &hello)?;
            tracing::info!(%peer, %mismatch, "refused a peer");
            Some(Refusal::Mismatch(mismatch))
        });
        if let Some(refusal) = refusal {
            self.settle(id, Stage::Refused);
            self.news.extend(report(Outcome::Refused(refusal)));
            return Ok(());
        }
        let contact = Contact::decode(&hello.contact).ok().filter(|contact| contact.id() == peer);
        let contact = contact.ok_or(Malformed("a greeting does not describe its sender"))?;
        if peer == self.me.id() || self.is_contested(&contact) {
            self.hold(id, &hello, contact);
        } else {
            self.admit(id, &hello, contact);
        }
        Ok(())
    }

    /// Adds a greeted connection to its peer's link, or starts a new link with it.
    pub(super) fn admit(&mut self, id: ConnectionId, hello: &Hello, contact: Contact) {
        let Some(Connection { peer, session, bootstrap, scope, .. }) =
            self.connections[id.0 as usize]
        else {
            return;
        };
        if self.open(peer).is_some_and(|link| link.their_session != hello.session) {
            self.lose(peer, false);
        }
        let now = self.now;
        let Some(link) = self.entry(peer) else { return self.close(id) };
        let member = hello.member && !contact.is_guest() && bootstrap.is_none();
        link.contact = Some(contact.clone());
        link.liveness.hear(now, false);
        if link.connection.is_none() {
            (link.connection, link.last_sent, link.scope) = (Some(id), now, scope);
            (link.session, link.their_session) = (session, hello.session);
            self.news.push_back(News::Opened { peer, member, capacity: hello.capacity });
            self.locate(&contact, scope);
            self.tell_of_ban(peer);
        }
        self.heard = now;
        self.settle(id, Stage::Open);
        self.requests.push(Request::Admit(id));
        self.pong(peer, hello.ping);
        self.tend_circuits(peer, id);
        let reached = Outcome::Reached { peer, capacity: hello.capacity };
        self.news.extend(bootstrap.map(|index| News::Bootstrap(index.into(), reached)));
    }

    fn check_pass(&mut self, id: ConnectionId, peer: Id, hello: &Hello) -> Result<(), Refusal> {
        let private = self.keys.pass(peer).is_some();
        let wrong = if private { Refusal::WrongSecret } else { Refusal::NoSecret };
        match wire::Refusal::try_from(hello.refusal).map_err(|_| Refusal::Unknown)? {
            wire::Refusal::Secret => return Err(wrong),
            wire::Refusal::Banned => return Err(Refusal::Banned),
            wire::Refusal::None if !private && hello.pass.is_empty() => return Ok(()),
            wire::Refusal::None if !private => return Err(Refusal::NoSecret),
            wire::Refusal::None => {}
        }
        if !self.keys.accepts(peer, &hello.pass) {
            self.refuse(id, wire::Refusal::Secret);
            return Err(if hello.pass.is_empty() { Refusal::NotPrivate } else { wrong });
        }
        Ok(())
    }

    /// Ends the greeting. From now on the end of the connection is no news of a bootstrap address.
    fn settle(&mut self, id: ConnectionId, stage: Stage) {
        if let Some(connection) = &mut self.connections[id.0 as usize] {
            (connection.stage, connection.bootstrap) = (stage, None);
        }
    }
}
