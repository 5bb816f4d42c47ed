//! A few linked peers, on the first of which a test runs one part by itself.

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{
    Application, Contact, Handle, Id, Malformed, Overlay, Routed,
    sim::{Delays, Simulator},
};
use palmier_proto::scribe::{Message, message::Body};

use crate::{
    Config, Event,
    context::{Context, Shared},
};

#[derive(Default)]
struct Inbox(Vec<Bytes>);

impl Application for Inbox {
    fn on_direct(&mut self, _: &mut Overlay, _: Id, _: u32, it: Bytes) -> Result<(), Malformed> {
        self.0.push(it);
        Ok(())
    }

    fn on_deliver(&mut self, _: &mut Overlay, routed: Routed) -> Result<(), Malformed> {
        self.0.push(routed.payload);
        Ok(())
    }
}

/// The peer that owns the group's key.
pub(crate) const ROOT: usize = 1;

pub(crate) struct Bench {
    sim: Simulator<Inbox>,
    handles: Vec<Handle<Inbox>>,
    shared: Shared,
}

impl Bench {
    pub(crate) fn new() -> Self {
        let gather = Duration::from_millis(50);
        let shared = Shared::new(Config { forwarders: false, mesh: 3, fan_out: 2, gather });
        let mut sim = Simulator::new(1, Delays::uniform());
        let (first, handle) = sim.spawn(<_>::default(), &[], Inbox::default());
        let mut bench = Self { sim, handles: vec![handle], shared };
        for _ in 0..4 {
            bench.handles.push(bench.sim.spawn(<_>::default(), &[first], Inbox::default()).1);
            bench.pass(1000);
        }
        bench
    }

    pub(crate) fn contact(&self, peer: usize) -> Contact {
        self.handles[peer].read(|_, overlay| overlay.contact().clone())
    }

    pub(crate) fn id(&self, peer: usize) -> Id {
        self.contact(peer).id()
    }

    pub(crate) fn with<R>(&mut self, act: impl FnOnce(&mut Context) -> R) -> R {
        let key = self.id(ROOT);
        self.handles[0].with(|_, overlay| act(&mut self.shared.on(overlay).context(key)))
    }

    pub(crate) fn pass(&mut self, millis: u64) {
        let end = self.sim.now() + Duration::from_millis(millis);
        while self.sim.step(end).is_some() {}
    }

    /// Takes the messages that have reached a peer.
    pub(crate) fn received(&self, peer: usize) -> Vec<Body> {
        let payloads = self.handles[peer].take(|inbox| std::mem::take(&mut inbox.0));
        payloads.into_iter().filter_map(|it| Message::decode(it).ok()?.body).collect()
    }

    pub(crate) fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.shared.events.pop()).collect()
    }
}
