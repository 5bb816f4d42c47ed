//! One word that takes a friend into a world.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use bech32::{Bech32m, Hrp, primitives::decode::CheckedHrpstring};
use bytes::Bytes;
use palmier_proto::invitation as wire;
use prost::Message;

use super::ip::is_private;
use crate::driver::Secret;

const PREFIX: &str = "palmier";
/// With the separator of bech32.
const BEGINNING: &str = "palmier1";
/// The most addresses in one.
pub(super) const MAX_PEERS: usize = 6;
/// The longest text that is read, blanks included. A real one has under 700 letters.
const MAX_TEXT: usize = 4096;

/// A world's name, its secret and the addresses of some of its members, as one word of text that
/// begins with `palmier1`. That text is an [`Address`](super::Address) to bootstrap from.
///
/// Whoever has it can enter the world, so `Debug` leaves the secret out.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Invitation {
    pub(super) world: String,
    pub(super) secret: Option<Secret>,
    /// At least one.
    pub(super) peers: Vec<SocketAddr>,
}

/// The text was not an [`Invitation`]. The message does not repeat it, since it may hold a secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvitationError {
    /// It is something else.
    #[error("an invitation begins with {BEGINNING}")]
    Other,
    /// Its checksum is wrong.
    #[error("the invitation is cut short or has a wrong letter; copy all of it again")]
    Damaged,
    /// It is whole, but this version cannot read it.
    #[error("the invitation is from another version of the game")]
    Unreadable,
}

impl Invitation {
    /// The name of the world.
    pub fn world(&self) -> &str {
        &self.world
    }

    /// The secret, if the world is private.
    pub fn secret(&self) -> Option<&Secret> {
        self.secret.as_ref()
    }

    /// Where it leads, for both QUIC and TCP.
    pub fn peers(&self) -> &[SocketAddr] {
        &self.peers
    }

    /// Whether it names an address on the Internet. If not, it serves only on this LAN.
    pub fn is_public(&self) -> bool {
        self.peers.iter().any(|peer| !is_private(peer.ip()))
    }

    fn from_wire(wire::Invitation { world, secret, peers }: wire::Invitation) -> Option<Self> {
        let secret = match secret[..] {
            [] => None,
            ref key => Some(Secret::from_key(key.try_into().ok()?)),
        };
        let peers: Vec<_> = peers.iter().map(|peer| read_socket(peer)).collect::<Option<_>>()?;
        (1..=MAX_PEERS).contains(&peers.len()).then_some(Self { world, secret, peers })
    }
}

fn read_socket(bytes: &[u8]) -> Option<SocketAddr> {
    let (ip, &port) = bytes.split_last_chunk()?;
    let ip = match <[u8; 4]>::try_from(ip) {
        Ok(ip) => IpAddr::from(ip),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(ip).ok()?),
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes(port)))
}

fn write_socket(socket: &SocketAddr) -> Bytes {
    let port = socket.port().to_be_bytes();
    match socket.ip() {
        IpAddr::V4(ip) => [&ip.octets()[..], &port].concat().into(),
        IpAddr::V6(ip) => [&ip.octets()[..], &port].concat().into(),
    }
}

impl FromStr for Invitation {
    type Err = InvitationError;

    fn from_str(text: &str) -> Result<Self, InvitationError> {
        // It may stand in a sentence, and mail breaks it into lines. The checksum tells where it ends.
        let text = String::from_iter(text.chars().take(MAX_TEXT)).to_ascii_lowercase();
        let start = text.find(BEGINNING).ok_or(InvitationError::Other)?;
        let (mut pieces, mut word) =
            (text[start..].split(|it: char| !it.is_ascii_alphanumeric()), String::new());
        let payload = pieces.find_map(|piece| {
            word += piece;
            Some(Bytes::from_iter(CheckedHrpstring::new::<Bech32m>(&word).ok()?.byte_iter()))
        });
        let wire = wire::Invitation::decode(payload.ok_or(InvitationError::Damaged)?).ok();
        wire.and_then(Self::from_wire).ok_or(InvitationError::Unreadable)
    }
}

impl fmt::Display for Invitation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let wire = wire::Invitation {
            world: self.world.clone(),
            secret: self.secret.iter().flat_map(|it| *it.material()).collect(),
            peers: self.peers.iter().map(write_socket).collect(),
        };
        let prefix = Hrp::parse_unchecked(PREFIX);
        bech32::encode_lower_to_fmt::<Bech32m, _>(f, prefix, &wire.encode_to_vec())
            .map_err(|_| fmt::Error)
    }
}
