//! The three ways to ask a home router for a port: PCP, NAT-PMP and UPnP.

use std::{
    error::Error,
    net::{IpAddr, SocketAddr},
    num::NonZeroU16,
    time::Duration,
};

use crab_nat::{InternetProtocol, PortMappingOptions, PortMappingType, TimeoutConfig, natpmp, pcp};
use futures::future::select_ok;
use igd_next::{
    AddPortError, PortMappingProtocol, SearchOptions,
    aio::tokio::{Tokio, search_gateway},
};
use tokio::time::sleep;

use crate::net::{
    address::TransportKind,
    ip::{primary, source_towards},
};

/// How long a port stays open after a crash.
const LEASE_SECONDS: u32 = 600;
/// The router is one hop away, and most know only one of the protocols.
const PATIENCE: Option<TimeoutConfig> = Some(TimeoutConfig {
    initial_timeout: Duration::from_millis(250),
    max_retries: 1,
    max_retry_timeout: None,
});
/// A router may wait 3 s before it answers a search, and two downloads follow.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(4);
const SEARCH_SPACING: Duration = Duration::from_millis(400);
/// How many ports after a taken one are tried, so that a host mostly gets the same one again.
const NEXT_PORTS: u16 = 16;
/// What the router's own page shows.
const LABEL: &str = "Palmier";

pub(super) type Failure = Box<dyn Error + Send + Sync>;

/// The way out of this machine's network.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Uplink {
    router: IpAddr,
    /// This machine's address towards it.
    pub(super) local: IpAddr,
}

impl Uplink {
    pub(super) fn find() -> Result<Self, Failure> {
        let routes = netroute::list_routes()?;
        let defaults = routes.iter().filter(|route| route.destination.prefix_len == 0);
        let uplinks = defaults.filter_map(|route| {
            let router = route.gateway.filter(|ip| ip.is_ipv4() && !ip.is_unspecified())?;
            Some((route.metric, Self { router, local: source_towards(router)? }))
        });
        // Only Linux lists metrics that tell which route is in use.
        let primary = primary();
        let best = uplinks.min_by_key(|&(metric, it)| (!primary.contains(&it.local), metric));
        Ok(best.ok_or("this machine has no router")?.1)
    }

    /// Asks the router itself first, which spares the other devices, and each way twice, for Wi-Fi.
    async fn search(self) -> Result<igd_next::aio::Gateway<Tokio>, Failure> {
        let all = SearchOptions::default().broadcast_address;
        let only = SocketAddr::new(self.router, all.port());
        let search = |(turn, broadcast_address)| async move {
            sleep(SEARCH_SPACING * turn).await;
            let (bind_addr, timeout) = (SocketAddr::new(self.local, 0), Some(SEARCH_TIMEOUT));
            let options =
                SearchOptions { bind_addr, broadcast_address, timeout, ..SearchOptions::default() };
            match search_gateway(options).await? {
                found if found.addr.ip() == self.router => Ok(found),
                _ => Err(Failure::from("another device answers")),
            }
        };
        Ok(select_ok((0..).zip([only, only, all, all]).map(search).map(Box::pin)).await?.0)
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Protocol {
    Pcp,
    NatPmp,
    Upnp,
}

impl Protocol {
    /// The quickest first.
    pub(super) const ALL: [Self; 3] = [Self::Pcp, Self::NatPmp, Self::Upnp];
}

/// A router, as one protocol speaks to it.
pub(super) struct Gateway {
    pub(super) uplink: Uplink,
    session: Session,
}

enum Session {
    /// Only who knows the nonce can renew or remove a mapping.
    Pcp(pcp::Nonce),
    NatPmp,
    Upnp(Box<igd_next::aio::Gateway<Tokio>>),
}

impl Gateway {
    #[allow(clippy::disallowed_methods, reason = "the nonce must not be guessed")]
    pub(super) async fn open(uplink: Uplink, protocol: Protocol) -> Result<Self, Failure> {
        let session = match protocol {
            Protocol::Pcp => Session::Pcp(rand::random()),
            Protocol::NatPmp => Session::NatPmp,
            Protocol::Upnp => Session::Upnp(Box::new(uplink.search().await?)),
        };
        Ok(Self { uplink, session })
    }

    /// Makes or renews a mapping, from the `wanted` outer port if that is free. Returns where it begins.
    pub(super) async fn map(
        &self,
        (kind, inner): (TransportKind, NonZeroU16),
        wanted: u16,
    ) -> Result<SocketAddr, Failure> {
        let (router, local) = (self.uplink.router.into(), self.uplink.local);
        let options = PortMappingOptions {
            external_port: NonZeroU16::new(wanted),
            lifetime_seconds: Some(LEASE_SECONDS),
            timeout_config: PATIENCE,
        };
        match &self.session {
            Session::Pcp(nonce) => {
                let request = pcp::BaseMapRequest::new(router, local, for_pcp(kind), inner);
                let mapping = pcp::port_mapping(request, Some(*nonce), None, options).await?;
                let PortMappingType::Pcp { external_ip, .. } = mapping.mapping_type() else {
                    return Err("the answer names no address".into());
                };
                Ok(SocketAddr::new(external_ip.to_canonical(), mapping.external_port().get()))
            }
            Session::NatPmp => {
                let ip = natpmp::external_address(router, PATIENCE).await?;
                let mapping = natpmp::port_mapping(router, for_pcp(kind), inner, options).await?;
                Ok(SocketAddr::new(ip.into(), mapping.external_port().get()))
            }
            Session::Upnp(upnp) => {
                let (kind, to) = (for_upnp(kind), SocketAddr::new(local, inner.get()));
                let ip = upnp.get_external_ip().await?;
                let (mut port, mut lease) = (wanted, LEASE_SECONDS);
                loop {
                    match upnp.add_port(kind, port, to, lease, LABEL).await {
                        Err(AddPortError::OnlyPermanentLeasesSupported) if lease > 0 => lease = 0,
                        Err(AddPortError::PortInUse)
                            if port < wanted.saturating_add(NEXT_PORTS) =>
                        {
                            port += 1
                        }
                        added => break added?,
                    }
                }
                Ok(SocketAddr::new(ip, port))
            }
        }
    }

    pub(super) async fn unmap(
        &self,
        (kind, inner): (TransportKind, NonZeroU16),
        outer: u16,
    ) -> Result<(), Failure> {
        let (router, protocol) = (self.uplink.router.into(), for_pcp(kind));
        match &self.session {
            Session::Pcp(nonce) => {
                let range = pcp::DropMappingRange::Single { protocol, internal_port: inner };
                pcp::try_drop_mapping(router, self.uplink.local, *nonce, range, PATIENCE).await?;
            }
            Session::NatPmp => {
                natpmp::try_drop_mapping(router, protocol, Some(inner), PATIENCE).await?;
            }
            Session::Upnp(upnp) => upnp.remove_port(for_upnp(kind), outer).await?,
        }
        Ok(())
    }
}

fn for_pcp(kind: TransportKind) -> InternetProtocol {
    match kind {
        TransportKind::Quic => InternetProtocol::Udp,
        TransportKind::Tcp => InternetProtocol::Tcp,
    }
}

fn for_upnp(kind: TransportKind) -> PortMappingProtocol {
    match kind {
        TransportKind::Quic => PortMappingProtocol::UDP,
        TransportKind::Tcp => PortMappingProtocol::TCP,
    }
}
