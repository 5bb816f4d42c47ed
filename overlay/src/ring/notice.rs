//! What the ring tells the layer above.

use crate::{ConfigError, DialError, Id, Refusal};

/// How far a peer is in the ring.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Standing {
    /// No bootstrap address has led to a world yet.
    Waiting,
    /// It is introducing itself to its ring neighbours.
    Joining,
    /// It owns the keys nearest to it.
    Member,
    /// Others cannot dial it, so it plays through members and owns no keys.
    Guest,
    /// It has given up its keys.
    Leaving,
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
    /// can turn out at any time. Or a setting is invalid. So it stops.
    Refused(Obstacle),
    /// This peer has lost all others, guests included. It plays on, and keeps looking for them. A
    /// peer that has had no company yet, or is leaving, is not told this.
    Offline,
    /// It has found one again. This follows [`Notice::Offline`], and the two take turns.
    Online,
    /// The [shared clock](crate::Overlay::clock) has stepped forwards, to an older world's time.
    ClockStepped,
    /// The leaf set or this peer's standing has changed, so keys may have moved.
    RingChanged,
    /// A peer has turned out to be on this one's LAN, until it is lost.
    Islander(Id),
    /// The [siblings](crate::Overlay::locate) of a key have shown themselves.
    #[doc(hidden)]
    Located(Id),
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

/// Why a peer is not in a world.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// The dial to this address failed.
    #[error("cannot reach {0}: {1}")]
    Dial(String, DialError),
    /// The peer at this address will not let this one in.
    #[error("{0} refuses this peer: {1}")]
    Refusal(String, Refusal),
    /// The peer at this address is waiting too. Look at its own bootstrap addresses.
    #[error("{0} has not joined a world yet")]
    Waiting(String),
    /// Nothing has failed, but the way in through this address takes long, as on a bad line.
    #[error("joining through {0} is slow: {1}")]
    Slow(String, &'static str),
    /// A peer with the same key was there first, as when a data folder is copied and both play.
    #[error(
        "another running peer has this identity; stop that one, or give this one a new identity"
    )]
    IdentityInUse,
    /// A setting cannot work. The real driver says so before it starts.
    #[error(transparent)]
    Config(ConfigError),
}
