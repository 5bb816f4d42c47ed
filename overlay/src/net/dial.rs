//! Reaching a peer by whichever of its addresses answers first.

use std::{error::Error, io, net::IpAddr, time::Duration};

use futures::{StreamExt, channel::oneshot, stream::FuturesUnordered};
use libp2p::{
    PeerId,
    core::{Endpoint, transport::PortUse},
};
use tokio::time::{sleep, timeout};

use super::{
    Address,
    address::{Route, TransportKind},
    transport::{Secured, Transports},
};
use crate::{Contact, DialError, driver::Scope};

/// How long QUIC has to itself before TCP is tried as well.
pub(super) const HEAD_START: Duration = Duration::from_millis(500);
/// The time between attempts with one protocol.
const SPACING: Duration = Duration::from_millis(200);
/// The most attempts with one protocol.
const MAX_ATTEMPTS: usize = 8;
pub(super) const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(4);
/// How often a relay is asked for one circuit, and for how long in all.
const CIRCUIT_ATTEMPTS: usize = 3;
const CIRCUIT_TIMEOUT: Duration = Duration::from_secs(8);
/// How many times the listener of a punch opens its NAT, a head start apart, before it dials too.
const NAT_OPENINGS: usize = 4;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) type Dialled = Result<Secured, DialError>;

#[derive(Clone)]
pub(super) struct Dialler {
    pub(super) transports: Transports,
    pub(super) me: PeerId,
}

impl Dialler {
    /// Reaches whoever is at a bootstrap address. If that has this peer's key, only the greeting
    /// tells whether it is this peer or a twin.
    pub(super) async fn bootstrap(self, address: Address) -> Dialled {
        let dialled = match resolve(&address).await {
            Ok(routes) => self.race(&routes, PortUse::Reuse, |_| true).await,
            Err(error) => Err(unreachable(&error)),
        };
        if address.peer() == Some(self.me) {
            return dialled.ok().filter(|it| it.peer == self.me).ok_or(DialError::OwnAddress);
        }
        let secured = dialled?;
        match (secured.peer, address.peer()) {
            (found, _) if found == self.me => Ok(secured),
            (found, Some(named)) if found != named => Err(DialError::WrongPeer(format!(
                "the peer there is {found}, but the address names {named}"
            ))),
            _ => Ok(secured),
        }
    }

    /// Reaches one peer. A private address may well lead to another, which does not end the race.
    pub(super) async fn peer(self, contact: Contact, routes: Vec<Route>) -> Dialled {
        let wanted = contact.key().peer_id();
        self.race(&routes, PortUse::Reuse, |found| found.to_bytes() == wanted).await
    }

    /// Tells whether a peer answers dials from new sockets, for which no NAT has a mapping.
    pub(super) async fn back(
        self,
        peer: PeerId,
        routes: Vec<Route>,
        mut result: oneshot::Sender<bool>,
    ) {
        tokio::select! {
            dialled = self.race(&routes, PortUse::New, |found| found == peer) => {
                _ = result.send(dialled.is_ok());
            }
            () = result.cancellation() => {}
        }
    }

    /// Reaches a guest through a relay, whose reservation may be a moment late.
    pub(super) async fn through(self, relay: Option<PeerId>, guest: Contact) -> Dialled {
        let Some((relay, guest)) = relay.zip(PeerId::from_bytes(&guest.key().peer_id()).ok())
        else {
            return Err(DialError::Unreachable("there is no connection to its relay".into()));
        };
        let attempts = async {
            for _ in 1..CIRCUIT_ATTEMPTS {
                match self.transports.circuit(relay, guest).await {
                    Err(error) => tracing::debug!(error = %unreachable(&error), "no circuit yet"),
                    secured => return secured,
                }
                sleep(HEAD_START).await;
            }
            self.transports.circuit(relay, guest).await
        };
        match timeout(CIRCUIT_TIMEOUT, attempts).await {
            Ok(Ok(secured)) if secured.peer == guest => Ok(secured),
            Ok(Ok(_)) => Err(DialError::Unreachable("its relay leads to another peer".into())),
            Ok(Err(error)) => Err(unreachable(&error)),
            Err(_) => Err(DialError::Unreachable("no answer through its relay".into())),
        }
    }

    /// Plays one side of a punch. The listener opens its NAT to the other's dial, and dials itself
    /// if that has not come, for the other side may be the only one that can be reached.
    pub(super) async fn punch(self, peer: PeerId, routes: Vec<Route>, role: Endpoint) -> Dialled {
        if role.is_listener() {
            for _ in 0..NAT_OPENINGS {
                let quic = routes.iter().filter(|route| route.kind == TransportKind::Quic);
                quic.for_each(|route| self.transports.open_nat(route.socket));
                sleep(HEAD_START).await;
            }
        }
        self.race(&routes, PortUse::Reuse, |found| found == peer).await
    }

    async fn race(
        &self,
        routes: &[Route],
        port: PortUse,
        is_wanted: impl Fn(PeerId) -> bool,
    ) -> Dialled {
        let attempt = |(delay, route): (Duration, Route)| async move {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            (route, timeout(ATTEMPT_TIMEOUT, self.transports.connect(route, port)).await)
        };
        let mut attempts: FuturesUnordered<_> = schedule(routes).map(attempt).collect();
        let mut failure = None;
        while let Some((route, outcome)) = attempts.next().await {
            let error = match outcome {
                Ok(Ok(secured)) if is_wanted(secured.peer) => return Ok(secured),
                Ok(Ok(_)) => DialError::Unreachable("another peer answers there".into()),
                Ok(Err(error)) => unreachable(&error),
                Err(_) => DialError::Unreachable("no answer".into()),
            };
            tracing::debug!(address = %route.multiaddr(), %error, "an attempt failed");
            // The first error is kept, since timeouts come last and say least.
            failure.get_or_insert(error);
        }
        Err(failure.unwrap_or_else(|| DialError::Unreachable("it has no usable address".into())))
    }
}

/// The addresses of a contact that are worth trying from a machine with these interfaces, if its
/// peer is known to be within `scope`.
pub(super) fn routes(contact: &Contact, scope: Scope, interfaces: &[IpAddr]) -> Vec<Route> {
    let mut routes: Vec<_> = contact.addresses().iter().filter_map(Route::decode).collect();
    routes.retain(|route| scope <= route.scope());
    let is_loopback = |route: &Route| route.socket.ip().is_loopback();
    if routes.iter().all(|route| is_loopback(route) || interfaces.contains(&route.socket.ip())) {
        routes.sort_by_key(|route| !is_loopback(route));
    } else {
        routes.retain(|route| !is_loopback(route));
    }
    routes
}

/// When to try each route.
fn schedule(routes: &[Route]) -> impl Iterator<Item = (Duration, Route)> {
    let has_quic = routes.iter().any(|route| route.kind == TransportKind::Quic);
    TransportKind::ALL.into_iter().flat_map(move |kind| {
        let start =
            if kind == TransportKind::Tcp && has_quic { HEAD_START } else { Duration::ZERO };
        let routes = routes.iter().filter(move |route| route.kind == kind);
        (0..).zip(routes.take(MAX_ATTEMPTS)).map(move |(n, &route)| (start + SPACING * n, route))
    })
}

async fn resolve(address: &Address) -> io::Result<Vec<Route>> {
    let sockets = match address.socket() {
        Some(socket) => vec![socket],
        None => {
            let address = address.clone();
            let lookup = tokio::task::spawn_blocking(move || address.resolve());
            let late = |_| io::Error::other("the name server does not answer");
            timeout(LOOKUP_TIMEOUT, lookup).await.map_err(late)???
        }
    };
    let routes = |socket| address.kinds().map(move |kind| kind.at(socket));
    Ok(sockets.into_iter().flat_map(routes).collect())
}

/// Describes a failure by its root cause, which may hold text from the other side.
pub(super) fn unreachable(mut cause: &dyn Error) -> DialError {
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    DialError::Unreachable(printable(&cause.to_string()))
}

/// Makes another machine's text fit for a log or a terminal.
pub(super) fn printable(text: &str) -> String {
    text.chars().filter(|letter| !letter.is_control()).take(400).collect()
}

#[cfg(test)]
mod tests {
    use libp2p::Multiaddr;

    use super::*;

    fn dialled(scope: Scope, advertised: &[&str]) -> Vec<String> {
        let bytes = |text: &&str| text.parse::<Multiaddr>().unwrap().to_vec().into();
        let keys = crate::driver::Identity::generate();
        let contact = Contact::new(&keys, 1, &Vec::from_iter(advertised.iter().map(bytes)));
        let routes = routes(&contact, scope, &["192.0.2.1".parse().unwrap()]);
        routes.iter().map(|route| route.socket.to_string()).collect()
    }

    #[test]
    fn loopback_is_dialled_only_on_the_same_machine() {
        let here = dialled(Scope::Machine, &["/ip4/192.0.2.1/tcp/9", "/ip4/127.0.0.1/tcp/9"]);
        assert_eq!(here, ["127.0.0.1:9", "192.0.2.1:9"]);
        let elsewhere = dialled(
            Scope::Machine,
            &["/ip4/192.0.2.2/tcp/9", "/ip4/127.0.0.1/tcp/9", "/ip6/::1/tcp/9"],
        );
        assert_eq!(elsewhere, ["192.0.2.2:9"]);
    }

    #[test]
    fn local_addresses_are_dialled_only_for_a_peer_that_is_that_near() {
        for (host, widest) in [
            ("ip4/127.0.0.1", Scope::Machine),
            ("ip4/127.9.9.9", Scope::Machine),
            ("ip6/::1", Scope::Machine),
            ("ip6/::ffff:127.0.0.1", Scope::Machine),
            ("ip4/169.254.7.7", Scope::Link),
            ("ip6/::ffff:169.254.7.7", Scope::Link),
            ("ip6/fe80::7", Scope::Link),
            ("ip4/10.0.0.7", Scope::Global),
        ] {
            for scope in [Scope::Machine, Scope::Link, Scope::Global] {
                let routes = dialled(scope, &[&format!("/{host}/tcp/9")]);
                assert_eq!(routes.len(), usize::from(scope <= widest), "{host} from {scope:?}");
            }
        }
        // To name this machine's own address as well proves nothing.
        let posing = dialled(Scope::Global, &["/ip4/192.0.2.1/tcp/9", "/ip4/127.0.0.1/tcp/9"]);
        assert_eq!(posing, ["192.0.2.1:9"]);
    }

    #[test]
    fn useless_addresses_are_not_dialled() {
        let useless = [
            "/ip4/0.0.0.0/tcp/9",
            "/ip4/192.0.2.2/tcp/0",
            "/ip4/224.0.0.1/udp/9/quic-v1",
            "/ip4/0.0.0.1/tcp/9",
            "/ip4/255.255.255.255/udp/9/quic-v1",
            "/ip6/::/tcp/9",
            "/ip6/::ffff:0.0.0.0/tcp/9",
            "/ip6/::ffff:224.0.0.1/udp/9/quic-v1",
            "/ip6/ff02::1/udp/9/quic-v1",
            "/dns/localhost/tcp/9",
            "/tcp/9",
        ];
        assert_eq!(dialled(Scope::Machine, &useless), [""; 0]);
    }
}
