//! Counting what is on the wire.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use futures::{AsyncRead, AsyncWrite};
use libp2p::tcp::tokio::TcpStream;
use parking_lot::Mutex;

use crate::{ConnectionId, Loss, Traffic};

pub(super) const UDP_HEADER: usize = 8;
/// With the timestamp option.
const TCP_HEADER: usize = 32;
const ETHERNET_MTU: usize = 1500;

#[derive(Debug, Default)]
pub(super) struct Meter {
    packets_in: AtomicU64,
    packets_out: AtomicU64,
    bytes_out: AtomicU64,
    /// By [`ConnectionId`]. They are weak, so that no socket outlives the driver.
    quic: Mutex<Vec<Weak<quinn::Connection>>>,
}

impl Meter {
    pub(super) fn read(&self) -> Traffic {
        Traffic {
            packets_in: self.packets_in.load(Relaxed),
            packets_out: self.packets_out.load(Relaxed),
            bytes_out: self.bytes_out.load(Relaxed),
        }
    }

    /// Tells of a connection's losses for as long as the caller keeps it.
    pub(super) fn follow(&self, index: usize, connection: &Arc<quinn::Connection>) {
        let mut all = self.quic.lock();
        if all.len() <= index {
            all.resize_with(index + 1, Weak::new);
        }
        all[index] = Arc::downgrade(connection);
    }

    pub(super) fn loss(&self, id: ConnectionId) -> Option<Loss> {
        let connection = self.quic.lock().get(id.0 as usize)?.upgrade()?;
        let path = connection.stats().path;
        Some(Loss { sent: path.sent_packets, lost: path.lost_packets })
    }

    pub(super) fn received(&self, packets: usize) {
        self.packets_in.fetch_add(packets as u64, Relaxed);
    }

    pub(super) fn sent(&self, packets: usize, headers: usize, payload: usize) {
        self.packets_out.fetch_add(packets as u64, Relaxed);
        self.bytes_out.fetch_add((packets * headers + payload) as u64, Relaxed);
    }
}

pub(super) fn ip_header(remote: SocketAddr) -> usize {
    if remote.is_ipv4() { 20 } else { 40 }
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
