//! One peer: the overlay and the application above it, as a driver sees them.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use palmier_proto::overlay::{Frame, frame::Body};

use crate::{
    Application, Config, ConnectionId, Contact, Id, Keys, LinkEvent, Malformed, Notice, Overlay,
    Standing, Time, Transport, dispatch::Upcall, island,
};

/// How often the application is asked for its neighbours.
const SURVEY: Duration = Duration::from_secs(1);
/// The longest that each stage of a graceful leave takes.
const FINISH: Duration = Duration::from_secs(15);
const HAND_OVER: Duration = Duration::from_secs(12);
const CLOSE: Duration = Duration::from_secs(1);

/// Where a node comes from.
#[derive(Clone)]
pub struct Origin {
    /// Its identity, and the secret of its world.
    pub keys: Arc<dyn Keys>,
    /// A number that is drawn anew at every start.
    pub incarnation: u32,
    /// The binary multiaddrs that it listens at, the best first.
    pub addresses: Vec<Bytes>,
    /// The bootstrap addresses as the user wrote them. The driver dials them by index. With none,
    /// the node founds a world, or resumes the one that `known` belongs to.
    pub bootstrap: Vec<String>,
    /// Peers that it knew before a restart.
    pub known: Vec<Contact>,
    /// The seed of all its random choices.
    pub seed: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Running,
    /// The application completes what it has begun.
    Finishing,
    /// The keys are given up, and their state moves to the new owners.
    HandingOver,
    /// The last frames are on their way.
    Closing,
    Stopped,
}

/// The state machine that a driver runs. The driver sets the time, feeds in what has happened,
/// and then calls [`Node::flush`].
pub struct Node<A> {
    pub(crate) overlay: Overlay,
    pub(crate) application: A,
    next_survey: Time,
    stage: Stage,
    stage_ends: Time,
}

impl<A: Application> Node<A> {
    /// Starts a node. The settings must have passed [`Config::validate`].
    pub fn new(config: Config, origin: Origin, application: A, now: Time) -> Self {
        let overlay = Overlay::new(config, origin, now);
        let (stage, stage_ends) = (Stage::Running, Time::NEVER);
        let mut node = Self { overlay, application, next_survey: now, stage, stage_ends };
        node.settle();
        node
    }

    /// Moves the clock forward.
    pub fn set_time(&mut self, now: Time) {
        self.overlay.links.now = self.overlay.now().max(now);
    }

    /// Takes the node's new addresses.
    pub fn set_addresses(&mut self, addresses: &[Bytes]) {
        self.overlay.set_addresses(addresses);
        self.settle();
    }

    /// Takes the address of a peer that the driver has come across, such as one on the LAN. Returns
    /// the index by which it will be dialled like a bootstrap address, unless there are too many or
    /// [`Config::lan`] is off.
    pub fn discover(&mut self, address: &str) -> Option<usize> {
        self.overlay.discover(address).filter(|_| !self.is_stopped())
    }

    /// Acts on the application.
    pub fn with<R>(&mut self, action: impl FnOnce(&mut A, &mut Overlay) -> R) -> R {
        let result = action(&mut self.application, &mut self.overlay);
        self.settle();
        result
    }

    /// Takes news of a connection.
    pub fn on_link(&mut self, event: LinkEvent) {
        self.overlay.links.on_event(event);
        self.settle();
    }

    /// Takes a packet from either lane of a connection.
    pub fn on_packet(&mut self, connection: ConnectionId, mut packet: Bytes) {
        self.overlay.links.count_packet();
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
                self.overlay.links.blame_connection(connection);
            }
            self.note(handled);
            self.drain();
        }
        self.settle();
    }

    /// Takes a packet from the LAN's multicast.
    pub fn on_multicast(&mut self, mut packet: Bytes) {
        let sender = self.overlay.multicast_sender(&mut packet).filter(|_| !self.is_stopped());
        let Some(from) = sender else { return };
        self.overlay.links.counters.packets += 1;
        for frame in island::frames(packet) {
            let (application, overlay) = (&mut self.application, &mut self.overlay);
            overlay.links.counters.messages += 1;
            let handled = match frame.body {
                Some(Body::Beacon(beacon)) => {
                    overlay.links.counters.upkeep_messages += 1;
                    overlay.on_beacon(from, &beacon)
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
        let own = self.next_survey.min(self.stage_ends);
        own.min(self.overlay.deadline()).min(self.application.deadline())
    }

    /// Does whatever is due. A call that comes early does no harm.
    pub fn on_deadline(&mut self) {
        if self.is_stopped() {
            return;
        }
        let now = self.overlay.now();
        if self.next_survey <= now {
            self.next_survey = now + SURVEY;
            self.overlay.survey(|neighbours| self.application.neighbours(neighbours));
        }
        self.overlay.on_deadline();
        self.drain();
        if self.application.deadline() <= now {
            self.application.on_deadline(&mut self.overlay);
        }
        self.settle();
    }

    /// Hands the driver all that can be dialled, sent or closed now.
    pub fn flush(&mut self, transport: &mut impl Transport) {
        if !self.is_stopped() {
            self.overlay.links.flush(transport);
            let packets =
                self.overlay.island.iter_mut().flat_map(|island| island.packets.drain(..));
            packets.for_each(|packet| transport.multicast(packet.into()));
        }
    }

    /// Whether the node has stopped for good, so that the driver should close its sockets.
    pub fn is_stopped(&self) -> bool {
        self.stage == Stage::Stopped
    }

    /// Starts to leave gracefully.
    pub fn leave(&mut self) {
        if self.stage == Stage::Running {
            self.overlay.leaving = true;
            self.enter(Stage::Finishing, FINISH);
            self.settle();
        }
    }

    /// Stops without a word to anyone.
    pub fn halt(&mut self) {
        if !self.is_stopped() {
            self.stage = Stage::Stopped;
            self.application.on_notice(&mut self.overlay, &Notice::Stopped);
        }
    }

    pub(crate) fn has_output(&self) -> bool {
        let island = self.overlay.island.as_ref();
        self.overlay.links.has_output() || island.is_some_and(|island| !island.packets.is_empty())
    }

    fn on_frame(
        &mut self,
        connection: ConnectionId,
        frame: Frame,
        size: usize,
    ) -> Result<(), Malformed> {
        let Some((from, frame)) = self.overlay.links.on_frame(connection, frame, size)? else {
            return Ok(());
        };
        match frame.body {
            Some(Body::Direct(payload)) => self.on_direct(from, frame.protocol, payload),
            Some(body) => self.overlay.on_frame(from, body),
            // A kind of frame from a later release.
            None => Ok(()),
        }
    }

    fn on_direct(&mut self, from: Id, protocol: u32, payload: Bytes) -> Result<(), Malformed> {
        self.application.on_direct(&mut self.overlay, from, protocol, payload)
    }

    /// Lets the layers answer each other until neither has more to say.
    fn settle(&mut self) {
        self.drain();
        self.overlay.finish_joining();
        self.drain();
        while self.advance_leave() {
            self.drain();
        }
    }

    fn drain(&mut self) {
        while let Some(upcall) = self.overlay.next_upcall() {
            let (application, overlay) = (&mut self.application, &mut self.overlay);
            let handled = match upcall {
                _ if self.stage == Stage::Stopped => Ok(()),
                Upcall::Direct(protocol, payload) => {
                    let me = overlay.id();
                    self.on_direct(me, protocol, payload)
                }
                Upcall::Held(connection, frame, size) => self.on_frame(connection, *frame, size),
                Upcall::Deliver(message) => application.on_deliver(overlay, message),
                Upcall::Forward(message, envelope) => application
                    .on_forward(overlay, &message)
                    .map(|verdict| overlay.pass_on(envelope, verdict)),
                Upcall::Notice(notice) => {
                    if notice == Notice::RingChanged {
                        overlay.on_ring_changed();
                    }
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

    /// Goes on to the next stage of leaving if this one is over.
    fn advance_leave(&mut self) -> bool {
        let done = match self.stage {
            Stage::Running | Stage::Stopped => return false,
            Stage::Finishing if self.overlay.standing() == Standing::Waiting => {
                !self.application.is_busy(&self.overlay)
            }
            Stage::Finishing | Stage::HandingOver => {
                !self.application.is_busy(&self.overlay) && !self.overlay.is_busy()
            }
            Stage::Closing => self.overlay.connections() == 0,
        };
        if !done && self.overlay.now() < self.stage_ends {
            return false;
        }
        match self.stage {
            Stage::Finishing => {
                self.overlay.resign();
                self.enter(Stage::HandingOver, HAND_OVER);
            }
            Stage::HandingOver => {
                self.overlay.links.say_goodbye();
                self.enter(Stage::Closing, CLOSE);
            }
            _ => self.halt(),
        }
        true
    }

    fn enter(&mut self, stage: Stage, limit: Duration) {
        (self.stage, self.stage_ends) = (stage, self.overlay.now() + limit);
    }

    fn note(&mut self, handled: Result<(), Malformed>) {
        if let Err(error) = handled {
            self.overlay.links.counters.malformed += 1;
            tracing::debug!(%error, "dropped a message");
        }
    }
}
