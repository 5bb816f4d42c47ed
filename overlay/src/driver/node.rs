//! One peer: the overlay and the application above it, as a driver sees them.

use std::time::Duration;

use bytes::{Buf, Bytes};
use palmier_proto::overlay::{Frame, frame::Body};

use super::{ConnectionId, LinkEvent, Origin, Transport};
use crate::{
    Application, Config, Id, LinkStatus, Loss, Malformed, Notice, Overlay, Standing, Time,
    link::Links,
    ring::{Ring, Upcall},
};

/// How often the application is asked for its neighbours.
const SURVEY: Duration = Duration::from_secs(1);
/// The longest that each phase of a graceful leave takes.
const FINISH: Duration = Duration::from_secs(15);
const HAND_OVER: Duration = Duration::from_secs(12);
const CLOSE: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// The application completes what it has begun.
    Finishing,
    /// The keys are given up, and their state moves to the new owners.
    HandingOver,
    /// The last frames are on their way.
    Closing,
    Stopped,
}

/// One peer without IO. Its driver sets the time, feeds in what has happened, and then calls
/// [`Node::flush`].
pub struct Node<A> {
    overlay: Overlay,
    application: A,
    next_survey: Time,
    phase: Phase,
    phase_ends: Time,
}

impl<A: Application> Node<A> {
    /// Starts a node. With settings that fail [`Config::validate`], it stops at once with a
    /// [`Notice::Refused`].
    pub fn new(config: Config, origin: Origin, application: A, now: Time) -> Self {
        let overlay = Overlay { ring: Ring::new(config, origin, now) };
        let (phase, phase_ends) = (Phase::Running, Time::NEVER);
        let mut node = Self { overlay, application, next_survey: now, phase, phase_ends };
        node.settle();
        node
    }

    /// The overlay, to look at.
    pub fn overlay(&self) -> &Overlay {
        &self.overlay
    }

    /// The application, to look at.
    pub fn application(&self) -> &A {
        &self.application
    }

    /// The application, to take its events. To send something, use [`Node::with`].
    pub fn application_mut(&mut self) -> &mut A {
        &mut self.application
    }

    /// The open links, in the order of their peers' ids. `loss` tells what a connection has lost.
    pub fn links(&mut self, loss: impl Fn(ConnectionId) -> Option<Loss>) -> Vec<LinkStatus> {
        self.link_layer().statuses(loss)
    }

    /// The round trip to a linked peer, as [`Node::links`] gives it.
    pub fn round_trip(&mut self, peer: Id) -> Option<Duration> {
        self.link_layer().keep_measuring(peer)
    }

    /// Moves the clock forward.
    pub fn set_time(&mut self, now: Time) {
        self.link_layer().now = now.max(self.overlay.now());
    }

    /// Takes the node's addresses, which may have changed.
    pub fn set_addresses(&mut self, addresses: &[Bytes]) {
        if !self.overlay.contact().is_at(addresses) {
            self.overlay.ring.set_addresses(addresses);
            self.settle();
        }
    }

    /// Takes the address of a peer that the driver has come across, such as one on the LAN. Returns
    /// the index by which it will be dialled like a bootstrap address, unless there are too many or
    /// [`Config::lan`] is off.
    pub fn discover(&mut self, address: &str) -> Option<usize> {
        let wanted = self.overlay.config().lan && !self.is_stopped();
        let Ring { bootstrap, cx, .. } = &mut self.overlay.ring;
        if wanted { bootstrap.discover(cx, address) } else { None }
    }

    /// Acts on the application.
    pub fn with<R>(&mut self, action: impl FnOnce(&mut A, &mut Overlay) -> R) -> R {
        let result = action(&mut self.application, &mut self.overlay);
        self.settle();
        result
    }

    /// Takes what has happened to a connection.
    pub fn on_link(&mut self, event: LinkEvent) {
        self.link_layer().on_event(event);
        self.settle();
    }

    /// Takes a packet from either lane of a connection. An empty one says that some bytes of a
    /// large packet have come, so that its sender is not taken for dead on a thin link.
    pub fn on_packet(&mut self, connection: ConnectionId, mut packet: Bytes) {
        if packet.is_empty() {
            self.link_layer().on_progress(connection);
        } else {
            self.link_layer().count_packet();
        }
        while !packet.is_empty() && !self.is_stopped() {
            let unread = packet.len();
            let handled = match Frame::decode_length_delimited(&mut packet) {
                Ok(frame) => self.on_frame(connection, frame, unread - packet.len()),
                Err(error) => {
                    packet.clear();
                    Err(error.into())
                }
            };
            if handled.is_err() {
                self.link_layer().blame_connection(connection);
            }
            self.note(handled);
            self.drain();
        }
        self.settle();
    }

    /// Takes a packet from the LAN's multicast.
    pub fn on_multicast(&mut self, mut packet: Bytes) {
        // Its own come back to a peer.
        let sender = packet.try_get_u128().ok().map(Id::from).filter(|&it| it != self.overlay.id());
        let Some(from) = sender.filter(|_| self.overlay.config().lan && !self.is_stopped()) else {
            return;
        };
        self.link_layer().counters.packets += 1;
        while let Ok(frame) = Frame::decode_length_delimited(&mut packet) {
            let (application, overlay) = (&mut self.application, &mut self.overlay);
            overlay.ring.cx.links.counters.messages += 1;
            let handled = match frame.body {
                Some(Body::Beacon(beacon)) => {
                    overlay.ring.cx.links.counters.upkeep_messages += 1;
                    overlay.ring.on_beacon(from, &beacon)
                }
                Some(Body::Direct(payload)) if overlay.is_islander(from) => {
                    application.on_multicast(overlay, from, frame.protocol, payload)
                }
                _ => Ok(()),
            };
            self.note(handled);
            self.drain();
        }
        self.settle();
    }

    /// When [`Node::on_deadline`] is next due.
    pub fn deadline(&self) -> Time {
        if self.is_stopped() {
            return Time::NEVER;
        }
        let own = self.next_survey.min(self.phase_ends);
        own.min(self.overlay.ring.deadline()).min(self.application.deadline())
    }

    /// Does whatever is due. A call that comes early does no harm.
    pub fn on_deadline(&mut self) {
        if self.is_stopped() {
            return;
        }
        let now = self.overlay.now();
        if self.next_survey <= now {
            self.next_survey = now + SURVEY;
            self.overlay.ring.survey(|neighbours| self.application.neighbours(neighbours));
        }
        self.overlay.ring.on_deadline();
        self.drain();
        if self.application.deadline() <= now {
            self.application.on_deadline(&mut self.overlay);
        }
        self.settle();
    }

    /// Hands the driver all that can be dialled, sent or closed now.
    pub fn flush(&mut self, transport: &mut impl Transport) {
        while !self.is_stopped() {
            let ring = &mut self.overlay.ring;
            ring.cx.links.flush(transport);
            ring.island.packets.drain(..).for_each(|packet| transport.multicast(packet.into()));
            if ring.cx.links.events.is_empty() {
                return;
            }
            // The transport has answered something at once.
            self.settle();
        }
    }

    /// Whether [`Node::flush`] has anything to hand over.
    pub fn has_output(&self) -> bool {
        self.overlay.ring.cx.links.has_output() || !self.overlay.ring.island.packets.is_empty()
    }

    /// Whether the node has stopped for good, so that the driver should close its sockets.
    pub fn is_stopped(&self) -> bool {
        self.phase == Phase::Stopped
    }

    /// Starts to leave gracefully.
    pub fn leave(&mut self) {
        if self.phase == Phase::Running {
            self.link_layer().leaving = true;
            self.enter(Phase::Finishing, FINISH);
            self.settle();
        }
    }

    /// Stops without a word to anyone.
    pub fn halt(&mut self) {
        if !self.is_stopped() {
            self.phase = Phase::Stopped;
            self.application.on_notice(&mut self.overlay, &Notice::Stopped);
        }
    }

    fn link_layer(&mut self) -> &mut Links {
        &mut self.overlay.ring.cx.links
    }

    fn on_frame(
        &mut self,
        connection: ConnectionId,
        frame: Frame,
        size: usize,
    ) -> Result<(), Malformed> {
        let Some((from, frame)) = self.link_layer().on_frame(connection, frame, size)? else {
            return Ok(());
        };
        match frame.body {
            Some(Body::Direct(payload)) => {
                self.application.on_direct(&mut self.overlay, from, frame.protocol, payload)
            }
            Some(body) => self.overlay.ring.on_frame(from, body),
            // A kind of frame from a later release.
            None => Ok(()),
        }
    }

    /// Lets the layers answer each other until neither has more to say.
    fn settle(&mut self) {
        self.drain();
        self.overlay.ring.finish_joining();
        self.drain();
        while self.advance_leave() {
            self.drain();
        }
    }

    fn drain(&mut self) {
        let me = self.overlay.id();
        while let Some(upcall) = self.overlay.ring.next_upcall() {
            let (application, overlay) = (&mut self.application, &mut self.overlay);
            let handled = match upcall {
                _ if self.phase == Phase::Stopped => Ok(()),
                Upcall::Direct(number, data) => application.on_direct(overlay, me, number, data),
                Upcall::Held(connection, frame, size) => self.on_frame(connection, *frame, size),
                Upcall::Deliver(message) => application.on_deliver(overlay, message),
                Upcall::Forward(message, envelope) => application
                    .on_forward(overlay, &message)
                    .map(|forwarding| overlay.ring.pass_on(envelope, forwarding)),
                Upcall::Notice(notice) => {
                    application.on_notice(overlay, &notice);
                    if matches!(notice, Notice::Refused(_)) {
                        self.halt();
                    }
                    Ok(())
                }
            };
            self.note(handled);
        }
    }

    /// Goes on to the next phase of leaving if this one is over.
    fn advance_leave(&mut self) -> bool {
        let done = match self.phase {
            Phase::Running | Phase::Stopped => return false,
            Phase::Finishing if self.overlay.standing() == Standing::Waiting => {
                !self.application.is_busy(&self.overlay)
            }
            Phase::Finishing | Phase::HandingOver => {
                // Without another member, a message that waits here has nowhere to go.
                let routed = self.overlay.ring.router.is_empty() || self.overlay.is_alone();
                routed && !self.application.is_busy(&self.overlay)
            }
            Phase::Closing => self.overlay.connections() == 0,
        };
        if !done && self.overlay.now() < self.phase_ends {
            return false;
        }
        match self.phase {
            Phase::Finishing => {
                self.overlay.ring.resign();
                self.enter(Phase::HandingOver, HAND_OVER);
            }
            Phase::HandingOver => {
                self.link_layer().say_goodbye();
                self.enter(Phase::Closing, CLOSE);
            }
            _ => self.halt(),
        }
        true
    }

    fn enter(&mut self, phase: Phase, limit: Duration) {
        (self.phase, self.phase_ends) = (phase, self.overlay.now() + limit);
    }

    fn note(&mut self, handled: Result<(), Malformed>) {
        if let Err(error) = handled {
            self.link_layer().counters.malformed += 1;
            tracing::debug!(%error, "dropped a message");
        }
    }
}
