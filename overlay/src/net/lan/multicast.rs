//! The multicast lane. A datagram is a random nonce, then the packet sealed by AES-256-GCM-SIV.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddrV4},
    sync::Arc,
    task::{Context, Poll},
};

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use bytes::Bytes;
use sha2::{Digest, Sha256};
use socket2::{Domain, Socket, Type};
use tokio::{io::ReadBuf, net::UdpSocket};

use crate::{
    driver::Meter,
    net::{
        Secret,
        listen::UDP_BUFFER,
        udp::{UDP_HEADER, ip_header},
    },
};

/// The ports of all worlds, below those that systems hand out by themselves.
const FIRST_PORT: u16 = 20_000;
const PORTS: u16 = 12_000;
/// More than any datagram that a peer sends.
const MAX_DATAGRAM: usize = 2048;
/// The most datagrams read in one turn.
const BATCH: usize = 64;

/// What seals and opens a world's datagrams.
struct Cipher(LessSafeKey);

impl Cipher {
    fn new(world: &str, secret: Option<&Secret>) -> io::Result<Self> {
        let purpose = format!("palmier multicast key {world}");
        let key = secret.map_or_else(
            || Sha256::digest(&purpose).to_vec(),
            |it| crate::net::keys::derive(it, &purpose),
        );
        let key = UnboundKey::new(&AES_256_GCM_SIV, &key).map_err(io::Error::other)?;
        Ok(Self(LessSafeKey::new(key)))
    }

    #[allow(clippy::disallowed_methods, reason = "all peers share the key, so no seed will do")]
    fn seal(&self, packet: &[u8]) -> Option<Vec<u8>> {
        let (nonce, mut body) = (rand::random::<[u8; NONCE_LEN]>(), packet.to_vec());
        let once = Nonce::assume_unique_for_key(nonce);
        self.0.seal_in_place_append_tag(once, Aad::empty(), &mut body).ok()?;
        Some([&nonce[..], &body].concat())
    }

    fn open<'a>(&self, datagram: &'a mut [u8]) -> Option<&'a mut [u8]> {
        let (nonce, body) = datagram.split_first_chunk_mut()?;
        self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), body).ok()
    }
}

pub(in crate::net) struct Multicast {
    group: SocketAddrV4,
    cipher: Cipher,
    meter: Arc<Meter>,
    receiver: Option<UdpSocket>,
    /// One for each interface.
    senders: Vec<Socket>,
}

impl Multicast {
    /// It carries nothing until it has joined.
    pub(in crate::net) fn new(
        world: &str,
        secret: Option<&Secret>,
        meter: Arc<Meter>,
    ) -> io::Result<Self> {
        let hash = Sha256::digest(format!("palmier multicast group {world}"));
        // The last 256 groups of the local scope belong to other protocols.
        let ip = Ipv4Addr::new(239, 255, hash[0] % 255, hash[1]);
        let port = FIRST_PORT + u16::from_be_bytes([hash[2], hash[3]]) % PORTS;
        let (group, cipher) = (SocketAddrV4::new(ip, port), Cipher::new(world, secret)?);
        Ok(Self { group, cipher, meter, receiver: None, senders: Vec::new() })
    }

    /// Joins the group afresh, on whichever of the interfaces it can.
    pub(in crate::net) fn join(&mut self, interfaces: &[IpAddr]) {
        self.senders.clear();
        self.receiver = receiver(self.group)
            .inspect_err(|error| tracing::warn!(%error, "going without multicast"))
            .ok();
        let Some(receiver) = &self.receiver else { return };
        for &ip in interfaces.iter().filter(|ip| !ip.is_loopback()) {
            let IpAddr::V4(ip) = ip else { continue };
            // This fails for an interface's second address, so nothing is sent twice.
            match receiver.join_multicast_v4(*self.group.ip(), ip).and_then(|()| sender(ip)) {
                Ok(sender) => self.senders.push(sender),
                Err(error) => tracing::debug!(%ip, %error, "no multicast from this address"),
            }
        }
    }

    pub(in crate::net) fn send(&self, packet: &[u8]) {
        let Some(datagram) = self.cipher.seal(packet) else { return };
        for sender in &self.senders {
            match sender.send_to(&datagram, &self.group.into()) {
                Ok(sent) => {
                    self.meter.count_out(1, ip_header(self.group.into()) + UDP_HEADER + sent)
                }
                Err(error) => tracing::debug!(%error, "a multicast was not sent"),
            }
        }
    }

    pub(in crate::net) fn poll(&self, cx: &mut Context<'_>, mut deliver: impl FnMut(Bytes)) {
        let Some(receiver) = &self.receiver else { return };
        let mut buffer = [const { std::mem::MaybeUninit::uninit() }; MAX_DATAGRAM];
        for _ in 0..BATCH {
            let mut datagram = ReadBuf::uninit(&mut buffer);
            let Poll::Ready(read) = receiver.poll_recv(cx, &mut datagram) else { return };
            self.meter.count_in(read.is_ok().into());
            if let Some(packet) = self.cipher.open(datagram.filled_mut()) {
                deliver(Bytes::copy_from_slice(packet));
            }
        }
        cx.waker().wake_by_ref();
    }
}

fn receiver(group: SocketAddrV4) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    // The system's own size will do too.
    let _ = socket.set_recv_buffer_size(UDP_BUFFER);
    // Bound to the group, it hears nothing else. Windows does not allow that.
    let ip = if cfg!(windows) { Ipv4Addr::UNSPECIFIED } else { *group.ip() };
    socket.bind(&SocketAddrV4::new(ip, group.port()).into())?;
    UdpSocket::from_std(socket.into())
}

fn sender(interface: Ipv4Addr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_multicast_if_v4(&interface)?;
    socket.set_multicast_ttl_v4(1)?;
    socket.set_multicast_loop_v4(true)?;
    socket.bind(&SocketAddrV4::new(interface, 0).into())?;
    Ok(socket)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_world_with_the_same_secret_opens_a_datagram() {
        let (right, wrong) = (Secret::new("right"), Secret::new("wrong"));
        let cipher = |world, secret| Cipher::new(world, secret).unwrap();
        let datagram = cipher("a", Some(&right)).seal(b"a packet").unwrap();
        let opened =
            |cipher: Cipher| cipher.open(&mut datagram.clone()).map(|packet| packet.to_vec());
        assert_eq!(opened(cipher("a", Some(&right))).unwrap(), b"a packet");
        for other in [cipher("b", Some(&right)), cipher("a", Some(&wrong)), cipher("a", None)] {
            assert_eq!(opened(other), None);
        }
        assert!(!datagram.windows(6).any(|bytes| bytes == b"packet"));
    }

    #[test]
    fn a_datagram_that_is_changed_or_cut_is_dropped() {
        let cipher = Cipher::new("a", None).unwrap();
        let datagram = cipher.seal(b"a packet").unwrap();
        assert_ne!(cipher.seal(b"a packet").unwrap(), datagram);
        for place in 0..datagram.len() {
            let mut changed = datagram.clone();
            changed[place] ^= 1;
            assert_eq!(cipher.open(&mut changed), None);
            assert_eq!(cipher.open(&mut datagram.clone()[..place]), None);
        }
    }
}
