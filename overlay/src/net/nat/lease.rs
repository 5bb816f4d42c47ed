//! The ports that the router forwards to this peer, from getting them to giving them back.

use std::{net::SocketAddr, num::NonZeroU16, time::Duration};

use futures::future::join_all;
use tokio::time::timeout;

use super::gateway::{Failure, Gateway, Protocol, Uplink};
use crate::net::{
    address::{Route, TransportKind},
    ip::is_private,
};

/// UPnP speaks HTTP, where a router may take a connection and never answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
/// So many renewals in a row may fail before the ports count as lost. Wi-Fi drops a few.
const MAX_MISSES: u32 = 2;

pub(super) struct Lease {
    /// This peer's sockets.
    bound: Vec<Route>,
    gateway: Option<Gateway>,
    /// Each inner port, and the outer address that leads to it.
    mappings: Vec<(NonZeroU16, Route)>,
    /// The outer port that it had last, which invitations name.
    familiar: Option<u16>,
    misses: u32,
}

impl Lease {
    pub(super) fn new(bound: Vec<Route>) -> Self {
        Self { bound, gateway: None, mappings: Vec::new(), familiar: None, misses: 0 }
    }

    /// Renews the mappings, or makes them. That also brings them back after the router has restarted,
    /// and learns of a new outer address.
    pub(super) async fn renew(&mut self) -> Result<Vec<Route>, Failure> {
        let uplink = Uplink::find()?;
        if self.gateway.as_ref().is_some_and(|it| it.uplink == uplink) {
            match self.map_all().await {
                Ok(()) => return self.outer(),
                Err(error) => tracing::debug!(%error, "cannot renew the port mapping"),
            }
            self.misses += 1;
            if self.misses <= MAX_MISSES {
                return self.outer();
            }
        }
        if self.ports(uplink).is_empty() {
            return Err("this peer listens on no address that faces the router".into());
        }
        let mut failures = Vec::new();
        for protocol in Protocol::ALL {
            self.release().await;
            match self.try_with(uplink, protocol).await {
                Ok(()) => return self.outer(),
                Err(error) => failures.push(format!("{protocol:?}: {error}")),
            }
        }
        self.release().await;
        Err(format!("the router forwards no port ({})", failures.join("; ")).into())
    }

    /// Removes the mappings. What the router does not hear of expires.
    pub(super) async fn release(&mut self) {
        if let Some(gateway) = &self.gateway {
            let unmap = |&(inner, outer): &(_, Route)| {
                in_time(gateway.unmap((outer.kind, inner), outer.socket.port()))
            };
            for error in
                join_all(self.mappings.iter().map(unmap)).await.into_iter().flat_map(Result::err)
            {
                tracing::debug!(%error, "cannot remove a port mapping");
            }
        }
        (self.gateway, self.mappings) = (None, Vec::new());
    }

    async fn try_with(&mut self, uplink: Uplink, protocol: Protocol) -> Result<(), Failure> {
        self.gateway = Some(Gateway::open(uplink, protocol).await?);
        self.map_all().await
    }

    /// Each mapping is noted as soon as it is made, so that a stop in between removes it.
    async fn map_all(&mut self) -> Result<(), Failure> {
        let gateway = self.gateway.as_ref().ok_or("there is no router")?;
        for (index, (kind, inner)) in self.ports(gateway.uplink).into_iter().enumerate() {
            // An invitation is shorter with one port for both transports.
            let own = self.mappings.get(index).map(|(_, outer)| outer.socket.port());
            let wanted = own.or(self.familiar).unwrap_or(inner.get());
            let outer = match in_time(gateway.map((kind, inner), wanted)).await {
                Ok(outer) => outer,
                // Most players need no TCP.
                Err(_) if index > 0 => break,
                Err(error) => return Err(error),
            };
            if index == 0 {
                self.familiar = Some(outer.port());
            }
            match self.mappings.get_mut(index) {
                Some(old) => *old = (inner, kind.at(outer)),
                None => self.mappings.push((inner, kind.at(outer))),
            }
        }
        self.misses = 0;
        Ok(())
    }

    /// The outer addresses, if they are of use to others. If not, the mappings stay all the same: a
    /// modem in front may pass everything on, which a dial back then shows.
    fn outer(&self) -> Result<Vec<Route>, Failure> {
        let outer = Vec::from_iter(self.mappings.iter().map(|&(_, outer)| outer));
        let mut ips = outer.iter().map(|route| route.socket.ip());
        match ips.find(|&ip| is_private(ip) || ip.is_unspecified()) {
            Some(ip) => {
                Err(format!("the Internet cannot reach the router's outer address {ip}").into())
            }
            None => Ok(outer),
        }
    }

    /// For each transport, the first port that the router can reach.
    fn ports(&self, uplink: Uplink) -> Vec<(TransportKind, NonZeroU16)> {
        let faces =
            |it: SocketAddr| it.ip() == uplink.local || it.is_ipv4() && it.ip().is_unspecified();
        let first = |kind| {
            let route = self.bound.iter().find(|it| it.kind == kind && faces(it.socket))?;
            Some((kind, NonZeroU16::new(route.socket.port())?))
        };
        TransportKind::ALL.into_iter().filter_map(first).collect()
    }
}

async fn in_time<T>(request: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    timeout(REQUEST_TIMEOUT, request).await.map_err(|_| "no answer")?
}
