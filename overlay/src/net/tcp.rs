//! TCP, for where UDP does not pass.
//!
//! The stock transport binds in the background and shares its port with whoever else asks for it.
//! This one takes sockets that are already bound.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{AsyncRead, AsyncWrite};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    time::sleep,
};

use super::udp::ip_header;
use crate::driver::{Meter, quic_model::KEEP_ALIVE};

/// How long to rest after a failed accept. Out of file descriptors, it would fail again at once.
const REST: Duration = Duration::from_millis(100);
/// With the timestamp option.
const TCP_HEADER: usize = 32;
const ETHERNET_MTU: usize = 1500;

pub(super) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        sleep(REST).await;
    }
}

/// A TCP stream that estimates, since only the kernel sees its packets: each read or write is as
/// few Ethernet-sized segments as hold it, and every second one, rounding up, is acknowledged.
pub(super) struct MeteredTcp {
    stream: libp2p::tcp::tokio::TcpStream,
    meter: Arc<Meter>,
    headers: usize,
}

impl MeteredTcp {
    pub(super) fn new(stream: TcpStream, meter: Arc<Meter>) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE))?;
        let headers = ip_header(stream.peer_addr()?) + TCP_HEADER;
        // This side's share of opening and closing.
        meter.count_out(3, 3 * headers);
        meter.count_in(3);
        Ok(Self { stream: libp2p::tcp::tokio::TcpStream(stream), meter, headers })
    }

    /// Counts a read and a write of these sizes.
    fn count(&self, read: usize, written: usize) {
        let [ins, outs] = [read, written].map(|bytes| bytes.div_ceil(ETHERNET_MTU - self.headers));
        let sent = outs + ins.div_ceil(2);
        self.meter.count_in(ins + outs.div_ceil(2));
        self.meter.count_out(sent, sent * self.headers + written);
    }
}

impl AsyncRead for MeteredTcp {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let read = ready!(Pin::new(&mut self.stream).poll_read(cx, buffer));
        Poll::Ready(read.inspect(|&length| self.count(length, 0)))
    }
}

impl AsyncWrite for MeteredTcp {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(cx, buffer));
        Poll::Ready(written.inspect(|&length| self.count(0, length)))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_close(cx)
    }
}
