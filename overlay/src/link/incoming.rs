//! What the driver reports, and the frames that concern a link itself or a held connection.

use std::time::Duration;

use bytes::Bytes;
use palmier_proto::overlay::{Claim, Echo, Frame, Hello, Run, Signal, frame::Body};
use prost::Message;

use super::{
    Event, Links, Request,
    connections::{Connection, Stage},
    queue::Priority,
    state::{FRAME_COST, MALFORMED_COST, Usage},
    twins::Reply,
};
use crate::{
    Contact, Id, Malformed, Parcel, Signature, Time,
    basics::{
        ConnectionId, LinkEvent,
        quic_model::{ACK_EVERY, PACKET_OVERHEAD},
    },
    clock::Reading,
};

/// A packet's share of the acknowledgement that answers it on a busy link.
const ACKNOWLEDGEMENT: usize = PACKET_OVERHEAD / ACK_EVERY;
/// The least time that a linked incarnation has to answer, for it may be busy.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(150);
const CLAIM: &str = "claim";

impl Links {
    pub(crate) fn on_event(&mut self, event: LinkEvent) {
        match event {
            _ if self.connections.is_shut_down() => {}
            LinkEvent::Up(new) => self.on_up(&new),
            LinkEvent::Down(connection) => self.on_down(connection),
            LinkEvent::DialFailed(target, error) => self.on_dial_failed(&target, error),
            LinkEvent::DialledBack(by, yes) => self.events.push_back(Event::DialledBack(by, yes)),
        }
    }

    pub(crate) fn count_packet(&mut self) {
        self.counters.packets += 1;
        self.uplink.budget.charge_unasked(self.now, ACKNOWLEDGEMENT);
    }

    /// Some bytes of a packet have come, which shows as well as a frame that their peer lives.
    pub(crate) fn on_progress(&mut self, id: ConnectionId) {
        let connection = self.connections.get(id).filter(|it| it.stage == Stage::Open);
        let Some(&Connection { peer, .. }) = connection else { return };
        let Some(link) = self.links.get_mut(&peer) else { return };
        self.heard = self.now;
        self.events.extend(link.liveness.hear(self.now, false).then_some(Event::Recovered));
        link.receipts.on_progress(self.now);
        self.uplink.schedule(peer, link, Priority::Probe, 0);
    }

    /// Handles a frame that concerns the link. Returns any other, with its sender.
    pub(crate) fn on_frame(
        &mut self,
        id: ConnectionId,
        frame: Frame,
        size: usize,
    ) -> Result<Option<(Id, Frame)>, Malformed> {
        let connection = self.connections.get(id).filter(|_| !self.connections.is_shut_down());
        let Some(&Connection { peer, stage, datagram_size, since, scope, .. }) = connection else {
            return Ok(None);
        };
        if stage == Stage::Held {
            self.on_held_frame(id, peer, frame, size);
            return Ok(None);
        }
        // Whether a routed message is upkeep shows only once it is opened.
        let traffic = matches!(frame.body, Some(Body::Direct(_) | Body::Part(_) | Body::Routed(_)));
        self.counters.messages += 1;
        self.counters.upkeep_messages += u64::from(!traffic);
        if stage != Stage::Open {
            match frame.body {
                Some(Body::Hello(hello)) if stage != Stage::Refused => self.on_hello(id, &hello)?,
                _ => self.blame_connection(id),
            }
            return Ok(None);
        }
        let Some(link) = self.links.get_mut(&peer) else { return Ok(None) };
        link.bytes_in += size as u64;
        self.heard = self.now;
        if !link.charge(self.now, FRAME_COST) {
            self.shun(peer);
            return Ok(None);
        }
        if link.liveness.hear(self.now, matches!(frame.body, Some(Body::Direct(_)))) {
            self.events.push_back(Event::Recovered);
        }
        if frame.clock != 0 {
            let asked = match frame.body {
                // It answers the greeting, which left as the connection came up.
                Some(Body::Pong(0)) => Some(since),
                Some(Body::Pong(stamp)) => Some(Time::from_micros(stamp)),
                _ => None,
            };
            let reading =
                Reading::new(peer, frame.clock, asked, self.now, link.liveness.quickest());
            self.events.extend(reading.map(Event::Time));
        }
        match frame.body {
            Some(Body::Ping(stamp)) => self.pong(peer, stamp),
            Some(Body::Pong(stamp)) => {
                if stamp != 0 {
                    link.liveness.measure(self.now - Time::from_micros(stamp));
                }
                // The first pong answers our greeting, so no datagram can overtake that now.
                if link.connection == Some(id) {
                    link.datagram_size = datagram_size;
                    self.consider_witness(peer);
                }
            }
            Some(Body::Stamp(stamp)) => {
                let echo = Echo { stamp, time: self.now.as_micros() as u32 };
                self.send_probe(peer, Parcel::frame(Body::Echo(echo)));
            }
            Some(Body::Echo(echo)) => self.uplink.budget.capacity.on_echo(self.now, peer, echo),
            Some(Body::Mark(mark)) => {
                link.receipts.on_mark(self.now, mark);
                self.uplink.schedule(peer, link, Priority::Probe, 0);
            }
            Some(Body::Receipt(mark)) => {
                link.window.on_receipt(self.now, mark, link.liveness.quickest());
            }
            Some(Body::Signal(signal)) => match Signal::try_from(signal) {
                Ok(Signal::Keep) if link.usage == Usage::Releasing => link.usage = Usage::Kept,
                Ok(Signal::Goodbye) => self.lose(peer, true),
                Ok(Signal::Switch) => self.circuits.on_switch(id, &mut self.connections),
                Ok(Signal::Switched) => self.circuits.on_switched(id, peer, link),
                Ok(Signal::Contested) => self.claim(id, None),
                Ok(signal @ (Signal::Ban | Signal::Pardon)) => {
                    link.bans_us = signal == Signal::Ban;
                    self.leave_if_banned();
                }
                _ => return Ok(Some((peer, frame))),
            },
            Some(Body::Contact(contact)) => {
                let contact = Contact::decode_of(peer, &contact)?;
                self.events.extend(contact.is_guest().then_some(Event::BecameGuest(peer)));
                link.contact = Some(contact);
            }
            Some(Body::Locality(message)) => {
                let news = self.locality.on_message(scope, &message);
                self.spread_locality(news);
            }
            Some(Body::Part(part)) => {
                let whole =
                    self.reassembly.add(peer, &part).inspect_err(|_| self.lose(peer, false));
                let whole = whole?.map(Frame::decode_length_delimited).transpose()?;
                return Ok(whole.map(|frame| (peer, frame)));
            }
            Some(Body::Claim(claim)) => self.pass_claim(&claim, self.holds.of(peer)),
            Some(Body::RivalClaim(claim)) => self.on_claim(id, claim),
            _ => return Ok(Some((peer, frame))),
        }
        Ok(None)
    }

    /// Holds a malformed or forged frame against the peer that sent it.
    pub(crate) fn blame(&mut self, peer: Id) {
        if self.links.get_mut(&peer).is_some_and(|link| !link.charge(self.now, MALFORMED_COST)) {
            self.shun(peer);
        }
    }

    /// The same for the peer on a connection, which is closed if that has no link.
    pub(crate) fn blame_connection(&mut self, id: ConnectionId) {
        match self.connections.get(id) {
            Some(&Connection { peer, .. }) if self.links.contains_key(&peer) => self.blame(peer),
            Some(_) => self.close(id),
            None => {}
        }
    }

    /// Holds a connection that a twin of this peer, or another incarnation of a linked one, greets.
    pub(super) fn hold(&mut self, id: ConnectionId, hello: &Hello, contact: Contact) {
        let peer = contact.id();
        self.connections.get_mut(id).into_iter().for_each(|it| it.stage = Stage::Held);
        self.holds.add(id, hello, contact);
        if peer == self.me.id() { self.claim(id, None) } else { self.ask_both(id, peer) }
    }

    /// Gives the link to each held connection whose linked incarnation has not answered in time.
    pub(super) fn tend_holds(&mut self) {
        while let Some(hold) = self.holds.next().filter(|hold| hold.due <= self.now) {
            let (id, peer) = (hold.connection, hold.contact.id());
            let waits = self.open(peer).is_some_and(|link| hold.can_wait(link.liveness.last_heard));
            if waits && self.is_contested(&hold.contact) {
                self.ask_both(id, peer);
            } else if let Some(hold) = self.holds.remove(id) {
                self.admit(id, &hold.hello, hold.contact);
                let held = |(frame, size)| Event::Held(id, Box::new(frame), size);
                self.events.extend(hold.frames.into_iter().map(held));
            }
        }
    }

    fn shun(&mut self, peer: Id) {
        tracing::warn!(%peer, "a peer sends too much, or too much nonsense");
        self.counters.shunned += 1;
        self.exclude(peer);
    }

    fn on_held_frame(&mut self, id: ConnectionId, peer: Id, frame: Frame, size: usize) {
        let twin = peer == self.me.id();
        match frame.body {
            Some(Body::Ping(_)) => {}
            Some(Body::Signal(signal)) if signal == Signal::Goodbye as i32 => self.close(id),
            Some(Body::Signal(signal)) if signal == Signal::Contested as i32 => {
                self.claim(id, None)
            }
            Some(Body::Claim(claim)) if !twin => self.pass_claim(&claim, self.connection(peer)),
            Some(Body::Claim(claim) | Body::RivalClaim(claim)) => self.on_claim(id, claim),
            _ if twin => self.close(id),
            _ => {
                let Some(hold) = self.holds.get_mut(id) else { return };
                hold.frames.push((frame, size));
                if !hold.charge(size + size_of::<Frame>()) {
                    hold.due = self.now;
                    self.tend_holds();
                }
            }
        }
    }

    fn ask_both(&mut self, held: ConnectionId, peer: Id) {
        let (now, due) = (self.now, self.now + self.timeout(peer).max(ANSWER_TIMEOUT));
        self.holds.get_mut(held).into_iter().for_each(|hold| (hold.asked, hold.due) = (now, due));
        self.send_on(held, Body::Signal(Signal::Contested.into()));
        // On the stream and as a datagram, so that one lost packet costs nobody its link.
        self.signal(peer, Signal::Contested);
        self.ask_time(peer);
    }

    fn pass_claim(&mut self, claim: &Claim, rivals: impl IntoIterator<Item = ConnectionId>) {
        // A signature of any other length proves nothing, and could make the frame large.
        if claim.signature.len() == size_of::<Signature>() {
            rivals.into_iter().for_each(|to| self.send_on(to, Body::RivalClaim(claim.clone())));
        }
    }

    /// Answers a claim to this peer's key.
    fn on_claim(&mut self, id: ConnectionId, claim: Claim) {
        let text = Claim { signature: Bytes::new(), ..claim }.encode_to_vec();
        if self.verify(&self.me.key(), CLAIM, &[&text], &claim.signature).is_err() {
            self.blame_connection(id);
        } else if !self.leaving {
            match self.twins.on_claim(self.now, &claim) {
                Some(Reply::Claim(outlasts)) => self.claim(id, outlasts),
                Some(Reply::Stop) => self.connections.shut_down(),
                None => {}
            }
        }
    }

    /// A peer that is leaving claims nothing, so its successor waits for it to go.
    fn claim(&mut self, id: ConnectionId, outlasts: Option<Run>) {
        if !self.leaving {
            let mut claim = self.twins.claim(self.now, outlasts);
            claim.signature = self.sign(CLAIM, &[&claim.encode_to_vec()]).to_vec().into();
            self.send_on(id, Body::Claim(claim));
        }
    }

    /// Sends a small frame that may be lost, on a connection that is open or held.
    fn send_on(&mut self, id: ConnectionId, body: Body) {
        let parcel = Parcel::frame(body);
        let held_with_room = self.holds.get_mut(id).map(|hold| hold.charge(parcel.size()));
        match (held_with_room, self.connections.get(id)) {
            (Some(true), _) => self.connections.request(id, Request::Send(parcel)),
            (None, Some(connection)) => self.send_probe(connection.peer, parcel),
            _ => {}
        }
    }
}
