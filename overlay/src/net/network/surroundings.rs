//! What surrounds a peer and can change under it: its interfaces, its router and its LAN.

use std::{
    net::SocketAddr,
    sync::Arc,
    task::{Context, Wake},
};

use libp2p::PeerId;

use super::Network;
use crate::{
    Application, Config, Node,
    net::{
        Address, Options,
        lan::{discovery::Discovery, multicast::Multicast},
        meter::Meter,
        nat::router::Router,
    },
};

/// Each part is there only if it is asked for and the system allows it.
pub(super) struct Surroundings {
    upnp: bool,
    router: Option<Router>,
    discovery: Option<Discovery>,
    /// Where peers have turned up, of which the node has not been told yet.
    found: Vec<SocketAddr>,
    multicast: Option<Multicast>,
}

impl Surroundings {
    pub(super) fn new(config: &Config, options: &Options, me: PeerId, meter: Arc<Meter>) -> Self {
        let discovery = config.lan.then(|| Discovery::new(me)).and_then(|made| {
            made.inspect_err(|error| tracing::warn!(%error, "going without mDNS")).ok()
        });
        let multicast =
            config.lan.then(|| Multicast::new(&config.world, options.secret.as_ref(), meter));
        let multicast = multicast.and_then(|made| {
            made.inspect_err(|error| tracing::warn!(%error, "going without multicast")).ok()
        });
        Self { upnp: options.upnp, router: None, discovery, found: Vec::new(), multicast }
    }

    pub(super) fn multicast(&self, packet: &[u8]) {
        self.multicast.iter().for_each(|lane| lane.send(packet));
    }
}

impl Network {
    /// Looks whether the machine's addresses have changed.
    pub(super) fn check_surroundings(&mut self) {
        if self.whereabouts.refresh() {
            tracing::debug!(interfaces = ?self.whereabouts.interfaces(), "has moved");
            self.settle_in();
        } else if self.surroundings.upnp {
            // After some of the router's answers, libp2p does not ask to be woken for the next.
            self.swarm_signal.wake_by_ref();
        }
    }

    /// Starts over with all that depends on the interfaces.
    pub(super) fn settle_in(&mut self) {
        let (around, local) = (&mut self.surroundings, self.whereabouts.local());
        around.discovery.iter_mut().for_each(|discovery| discovery.announce(&local));
        around.multicast.iter_mut().for_each(|lane| lane.join(self.whereabouts.interfaces()));
        around.router = around.upnp.then(|| Router::ask(&local));
        self.whereabouts.mapped.clear();
        self.note_move();
        self.swarm_signal.wake_by_ref();
    }

    pub(super) fn note_move(&mut self) {
        self.swarm.behaviour_mut().punches.candidates = self.whereabouts.candidates();
        self.moved = true;
    }

    pub(super) fn poll_surroundings(&mut self, cx: &mut Context<'_>) {
        let Surroundings { router, discovery, found, .. } = &mut self.surroundings;
        discovery.iter_mut().for_each(|discovery| discovery.poll(cx, found));
        if router.as_mut().is_some_and(|router| router.poll(cx, &mut self.whereabouts.mapped)) {
            self.note_move();
        }
    }

    pub(super) fn report_surroundings(&mut self, node: &mut Node<impl Application>) {
        for address in self.surroundings.found.drain(..).map(Address::from) {
            match node.discover(&address.to_string()) {
                Some(index) if index < self.bootstrap.len() => self.bootstrap[index] = address,
                Some(_) => self.bootstrap.push(address),
                None => {}
            }
        }
        if let Some(lane) = &self.surroundings.multicast {
            lane.poll(&mut Context::from_waker(&self.driver), |packet| node.on_multicast(packet));
        }
    }
}
