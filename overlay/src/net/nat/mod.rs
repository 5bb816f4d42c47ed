//! The ways through a NAT: being dialled back, being relayed, and punching a hole.

pub(super) mod dial_back;
pub(super) mod gate;
mod gateway;
mod lease;
pub(super) mod pacing;
pub(super) mod punch;
pub(super) mod relay;
pub(super) mod router;
