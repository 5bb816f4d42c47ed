//! The single ways to a bootstrap address: one for each transport and IP version.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use palmier::Address;
use tokio::{sync::oneshot, time::timeout};

const LOOKUP_PATIENCE: Duration = Duration::from_secs(3);
/// The most addresses of one IP version that are tried for a name.
const MAX_SOCKETS: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transport {
    Quic,
    Tcp,
}

impl Transport {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Quic => "quic",
            Self::Tcp => "tcp",
        }
    }
}

pub(super) struct Route {
    pub(super) transport: Transport,
    pub(super) socket: SocketAddr,
    /// The address that allows only this route.
    pub(super) address: Address,
}

pub(super) async fn to(address: &Address) -> Result<Vec<Route>> {
    let (text, port) = (address.to_string(), address.port());
    let parts: Vec<_> = text.split('/').collect();
    let (kind, host, transports) = match parts[..] {
        ["", kind, host, "udp", ..] => (kind, host, vec![Transport::Quic]),
        ["", kind, host, ..] => (kind, host, vec![Transport::Tcp]),
        _ => {
            let host = text.rsplit_once(':').map_or("", |(host, _)| host);
            ("", host.trim_matches(['[', ']']), vec![Transport::Quic, Transport::Tcp])
        }
    };
    let peer = text.find("/p2p/").map_or("", |start| &text[start..]);
    let found = look_up(host, port).await.with_context(|| format!("cannot look up {host}"))?;
    let mut routes = Vec::new();
    for (family, ipv4, excluded) in [("ip4", true, "dns6"), ("ip6", false, "dns4")] {
        let sockets = found.iter().filter(|socket| socket.is_ipv4() == ipv4 && kind != excluded);
        for &socket in sockets.take(MAX_SOCKETS) {
            for &transport in &transports {
                let rest = match transport {
                    Transport::Quic => format!("udp/{port}/quic-v1"),
                    Transport::Tcp => format!("tcp/{port}"),
                };
                let address = format!("/{family}/{}/{rest}{peer}", socket.ip()).parse()?;
                routes.push(Route { transport, socket, address });
            }
        }
    }
    ensure!(!routes.is_empty(), "{host} has no address of that IP version");
    Ok(routes)
}

/// The runtime would wait for a blocking task at the exit, so this takes a thread of its own.
async fn look_up(host: &str, port: u16) -> Result<Vec<SocketAddr>> {
    let (host, (sender, answer)) = (host.to_owned(), oneshot::channel());
    thread::Builder::new().spawn(move || drop(sender.send((host, port).to_socket_addrs())))?;
    let answer = timeout(LOOKUP_PATIENCE, answer).await.ok();
    let mut sockets: Vec<_> = answer.context("the name server does not answer")???.collect();
    sockets.sort();
    sockets.dedup();
    Ok(sockets)
}
