//! CUBIC, with a window that never shrinks below its first.
//!
//! Play is many small packets, so a little loss on Wi-Fi keeps the stock window at two full ones.
//! That is too few for a game, and too few to draw an [acknowledgement](super::acks) at once. The
//! node itself paces all connections to the uplink.

use std::{any::Any, sync::Arc, time::Instant};

use quinn::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn_proto::RttEstimator;

use crate::driver::quic_model::MIN_WINDOW;

pub(super) struct FlooredCubic;

struct Window {
    cubic: Box<dyn Controller>,
    mtu: u16,
}

impl ControllerFactory for FlooredCubic {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        Box::new(Window { cubic: Arc::new(CubicConfig::default()).build(now, mtu), mtu })
    }
}

impl Controller for Window {
    fn window(&self) -> u64 {
        self.cubic.window().max(MIN_WINDOW as u64 * u64::from(self.mtu))
    }

    fn on_sent(&mut self, now: Instant, bytes: u64, packet: u64) {
        self.cubic.on_sent(now, bytes, packet);
    }

    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, idle: bool, rtt: &RttEstimator) {
        self.cubic.on_ack(now, sent, bytes, idle, rtt);
    }

    fn on_end_acks(&mut self, now: Instant, in_flight: u64, idle: bool, largest: Option<u64>) {
        self.cubic.on_end_acks(now, in_flight, idle, largest);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, lost: u64) {
        self.cubic.on_congestion_event(now, sent, persistent, lost);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.mtu = mtu;
        self.cubic.on_mtu_update(mtu);
    }

    fn initial_window(&self) -> u64 {
        self.cubic.initial_window()
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self { cubic: self.cubic.clone_box(), mtu: self.mtu })
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
