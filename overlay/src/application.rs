//! Where the overlay meets the layer above.

use bytes::Bytes;

use crate::{Id, Malformed, Obstacle, Overlay, Time};

/// A protocol that runs on the overlay. Like the overlay, it must be free of IO, clocks and
/// ambient randomness: [`Overlay::now`] and [`Overlay::random`] stand in for those.
///
/// Its methods run while the node is locked, so they must be quick and must not use the node's
/// [`Handle`](crate::Handle). A direct message that is [`Malformed`] counts against its sender,
/// which is cut off for a minute after about 200 of them in a burst.
pub trait Application: Send + 'static {
    /// A message has come straight from `from`, whom the connection authenticates.
    fn on_direct(
        &mut self,
        _: &mut Overlay,
        _from: Id,
        _protocol: u32,
        _payload: Bytes,
    ) -> Result<(), Malformed> {
        Ok(())
    }

    /// A message has come by multicast. Nothing proves that the islander `from` has sent it.
    fn on_multicast(
        &mut self,
        _: &mut Overlay,
        _from: Id,
        _protocol: u32,
        _payload: Bytes,
    ) -> Result<(), Malformed> {
        Ok(())
    }

    /// Another peer's routed message is passing through.
    fn on_forward(&mut self, _: &mut Overlay, _: &Routed) -> Result<Verdict, Malformed> {
        Ok(Verdict::Forward)
    }

    /// A routed message has arrived, because this peer owns its key or it is
    /// [personal](Routed::personal).
    fn on_deliver(&mut self, overlay: &mut Overlay, message: Routed) -> Result<(), Malformed>;

    /// Something has happened to this peer, the ring or a link.
    fn on_notice(&mut self, _: &mut Overlay, _: &Notice) {}

    /// When [`Application::on_deadline`] is next due.
    fn deadline(&self) -> Time {
        Time::NEVER
    }

    /// The deadline has come.
    fn on_deadline(&mut self, _: &mut Overlay) {}

    /// Lists the peers whose links must stay open. Asked once a second.
    fn neighbours(&self, _: &mut Vec<(Id, Watch)>) {}

    /// Whether a graceful leave should wait a little longer.
    fn is_busy(&self, _: &Overlay) -> bool {
        false
    }

    /// Whether there is something for the program to read, so that it should be woken. An
    /// application that keeps events for the program must say so here.
    fn has_events(&self) -> bool {
        false
    }
}

/// A message that travels to the owner of a key.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Routed {
    /// Where it is going.
    pub key: Id,
    /// Who sent it.
    pub origin: Id,
    /// Whether it was [routed to a peer](Overlay::route_to). Its sender can have such a message
    /// delivered anywhere, so it must never be taken as one for the owner of `key`.
    pub personal: bool,
    /// The hops that it has taken.
    pub hops: u32,
    /// Whether a hop went unacknowledged on its way, so that another peer may have got it too.
    pub rerouted: bool,
    /// If it is [traced](Overlay::trace), the peers before this one by their own word, its origin
    /// first.
    pub path: Option<Vec<Id>>,
    /// Which protocol above the overlay it belongs to.
    pub protocol: u32,
    /// The message itself.
    pub payload: Bytes,
}

/// What becomes of a routed message that is passing through.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It goes on.
    Forward,
    /// This payload goes on in its place, as a message from this peer. One that exceeds
    /// [`MAX_ROUTED`](crate::MAX_ROUTED) is dropped, and counted as unroutable.
    Replace(Bytes),
    /// It ends here.
    Stop,
}

/// How soon the death of a neighbour must be noticed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Watch {
    /// As soon as its traffic stops, or within a heartbeat if it sends none.
    Close,
    /// Within a heartbeat, however its traffic comes and goes.
    Steady,
    /// Within four heartbeats.
    Loose,
    /// Whenever the transport does. The link is only kept open.
    Hold,
}

/// What the overlay tells the layer above.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// This peer is in the world, and its ring neighbours or its hosts know it.
    Joined,
    /// A bootstrap address does not work yet, or joining takes over 6 s. The peer keeps trying.
    Waiting(Obstacle),
    /// Every bootstrap address refuses this peer, or another running peer has its identity, which
    /// can turn out at any time. Or, in the simulator, a setting is invalid. So it stops.
    Refused(Obstacle),
    /// This peer has lost all others, guests included. It plays on, and keeps looking for them. A
    /// peer that has had no company yet, or is leaving, is not told this.
    Offline,
    /// It has found one again. This follows [`Notice::Offline`], and the two take turns.
    Online,
    /// The [shared clock](Overlay::clock) has stepped forwards, to the time of an older world.
    ClockStepped,
    /// The leaf set or this peer's standing has changed, so keys may have moved.
    RingChanged,
    /// A peer has turned out to be on this one's LAN, until it is lost.
    Islander(Id),
    /// A peer is late to answer. Routes avoid it until it is heard or lost.
    Suspected(Id),
    /// The link to a peer is gone, and what was sent on it may be lost.
    Lost(Id),
    /// A peer is leaving gracefully. Its link stays for a moment, to hand things over.
    Leaving(Id),
    /// This peer has given up its keys and is about to go.
    Resigned,
    /// This peer has stopped for good.
    Stopped,
}
