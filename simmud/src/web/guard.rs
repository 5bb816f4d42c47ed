//! Where a server listens, and whose requests it takes.

use std::{net::IpAddr, str::FromStr};

use axum::http::{
    Method, Request,
    header::{HOST, ORIGIN},
    uri::Authority,
};

/// `HOST:PORT`, or a bare port on loopback.
#[derive(Debug, Clone)]
pub(crate) struct ListenAddress {
    pub(super) host: String,
    pub(super) port: u16,
}

impl FromStr for ListenAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(port) = text.parse() {
            return Ok(Self { host: "127.0.0.1".into(), port });
        }
        let address = text.parse::<Authority>().ok().and_then(|authority| {
            Some(Self { host: host_of(&authority)?.into(), port: authority.port_u16()? })
        });
        address.ok_or("write a port, or a host and a port, as in 8080 or 0.0.0.0:8080")
    }
}

/// The host, without the brackets of IPv6. There is none if a user's name comes with it.
fn host_of(authority: &Authority) -> Option<&str> {
    let host = authority.host().trim_start_matches('[').trim_end_matches(']');
    (!host.is_empty() && !authority.as_str().contains('@')).then_some(host)
}

/// Keeps other sites from using a server through the browser of someone who can reach it.
#[derive(Clone)]
pub(super) struct Guard {
    /// The name that the user gave the server, or `None` if it goes by any.
    pub(super) name: Option<String>,
}

impl Guard {
    pub(super) fn check<B>(&self, request: &Request<B>) -> Result<(), &'static str> {
        let host = request.headers().get(HOST).and_then(|host| host.to_str().ok());
        let host = host.filter(|host| self.is_own(host)).ok_or(
            "This server does not go by that Host. Use its IP address, or start it with that name.",
        )?;
        // Browsers send an Origin with all but a GET, whose answer another site cannot read.
        let allowed = match request.headers().get(ORIGIN) {
            Some(origin) => *origin == format!("http://{host}"),
            None => matches!(*request.method(), Method::GET | Method::HEAD),
        };
        allowed.then_some(()).ok_or("The Origin must be this server's own.")
    }

    /// Another site can point a name of its own at this machine, but not an address or `localhost`.
    /// The port is not compared, so that a tunnel works.
    fn is_own(&self, host: &str) -> bool {
        let Some(name) = &self.name else { return true };
        host.parse::<Authority>().ok().as_ref().and_then(host_of).is_some_and(|host| {
            host.parse::<IpAddr>().is_ok()
                || [name, "localhost"].iter().any(|own| host.eq_ignore_ascii_case(own))
        })
    }
}
