//! Counting what is on the wire.

use std::{
    io::{self, IoSliceMut},
    net::SocketAddr,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use futures::{AsyncRead, AsyncWrite};
use libp2p::tcp::tokio::TcpStream;
use quinn::{
    AsyncUdpSocket, UdpPoller,
    udp::{RecvMeta, Transmit},
};

use crate::Traffic;

const UDP_HEADER: usize = 8;
/// With the timestamp option.
const TCP_HEADER: usize = 32;
const ETHERNET_MTU: usize = 1500;

#[derive(Debug, Default)]
pub(super) struct Meter {
    packets_in: AtomicU64,
    packets_out: AtomicU64,
    bytes_out: AtomicU64,
}

impl Meter {
    pub(super) fn read(&self) -> Traffic {
        Traffic {
            packets_in: self.packets_in.load(Relaxed),
            packets_out: self.packets_out.load(Relaxed),
            bytes_out: self.bytes_out.load(Relaxed),
        }
    }

    fn received(&self, packets: usize) {
        self.packets_in.fetch_add(packets as u64, Relaxed);
    }

    fn sent(&self, packets: usize, headers: usize, payload: usize) {
        self.packets_out.fetch_add(packets as u64, Relaxed);
        self.bytes_out.fetch_add((packets * headers + payload) as u64, Relaxed);
    }
}

fn ip_header(remote: SocketAddr) -> usize {
    if remote.is_ipv4() { 20 } else { 40 }
}

/// The packets in a buffer that the kernel splits or has joined.
fn segments(length: usize, stride: usize) -> usize {
    length.div_ceil(stride.max(1)).max(1)
}

/// A UDP socket that counts exactly.
#[derive(Debug)]
pub(super) struct MeteredUdp {
    pub(super) socket: Arc<dyn AsyncUdpSocket>,
    pub(super) meter: Arc<Meter>,
}

impl AsyncUdpSocket for MeteredUdp {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.socket.clone().create_io_poller()
    }

    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        self.socket.try_send(transmit)?;
        let length = transmit.contents.len();
        let packets = segments(length, transmit.segment_size.unwrap_or(length));
        self.meter.sent(packets, ip_header(transmit.destination) + UDP_HEADER, length);
        Ok(())
    }

    fn poll_recv(
        &self,
        cx: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(self.socket.poll_recv(cx, buffers, meta))?;
        self.meter.received(meta[..count].iter().map(|one| segments(one.len, one.stride)).sum());
        Poll::Ready(Ok(count))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.socket.max_transmit_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.socket.max_receive_segments()
    }

    fn may_fragment(&self) -> bool {
        self.socket.may_fragment()
    }
}

/// A TCP stream that estimates, since only the kernel sees its packets: each read or write is as
/// few Ethernet-sized segments as hold it, and every second one, rounding up, is acknowledged.
pub(super) struct MeteredTcp {
    stream: TcpStream,
    meter: Arc<Meter>,
    headers: usize,
}

impl MeteredTcp {
    pub(super) fn new(stream: TcpStream, remote: SocketAddr, meter: Arc<Meter>) -> Self {
        let headers = ip_header(remote) + TCP_HEADER;
        // This side's share of opening and closing.
        meter.sent(3, headers, 0);
        meter.received(3);
        Self { stream, meter, headers }
    }

    fn segments(&self, length: usize) -> usize {
        length.div_ceil(ETHERNET_MTU - self.headers)
    }
}

impl AsyncRead for MeteredTcp {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let length = ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.meter.received(self.segments(length));
        self.meter.sent(self.segments(length).div_ceil(2), self.headers, 0);
        Poll::Ready(Ok(length))
    }
}

impl AsyncWrite for MeteredTcp {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        let length = ready!(Pin::new(&mut self.stream).poll_write(cx, buffer))?;
        self.meter.sent(self.segments(length), self.headers, length);
        self.meter.received(self.segments(length).div_ceil(2));
        Poll::Ready(Ok(length))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_close(cx)
    }
}
