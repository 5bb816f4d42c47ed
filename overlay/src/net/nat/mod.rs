//! The ways through a NAT: being judged, being relayed, and punching a hole.

pub(super) mod cases;
pub(super) mod gate;
pub(super) mod judge;
pub(super) mod pacing;
pub(super) mod punch;
pub(super) mod relay;
pub(super) mod router;
