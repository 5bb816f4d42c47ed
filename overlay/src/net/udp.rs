//! The UDP socket under quinn. It counts exactly, and costs one system call for each packet.

use std::{
    fmt,
    io::{self, IoSliceMut},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{Stream, stream::unfold};
use quinn::{
    AsyncUdpSocket, UdpPoller,
    udp::{BATCH_SIZE, RecvMeta, Transmit, UdpSocketState},
};
use tokio::{io::Interest, net::UdpSocket};

use crate::driver::Meter;

pub(super) const UDP_HEADER: usize = 8;

pub(super) fn ip_header(remote: SocketAddr) -> usize {
    if remote.is_ipv4() { 20 } else { 40 }
}

#[derive(Debug)]
pub(super) struct Udp {
    socket: UdpSocket,
    /// `None` under Wine and Proton, which lack some of its socket options. Packets then go one by one.
    state: Option<UdpSocketState>,
    meter: Arc<Meter>,
}

impl Udp {
    pub(super) fn new(socket: std::net::UdpSocket, meter: Arc<Meter>) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let state = UdpSocketState::new((&socket).into())
            .inspect_err(|error| tracing::debug!(%error, "using a plain UDP socket"));
        Ok(Self { socket: UdpSocket::from_std(socket)?, state: state.ok(), meter })
    }

    fn send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        let Some(state) = &self.state else {
            return match self.socket.try_send_to(transmit.contents, transmit.destination) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(error),
                // To QUIC any other error is a lost packet.
                _ => Ok(()),
            };
        };
        self.socket.try_io(Interest::WRITABLE, || state.send((&self.socket).into(), transmit))
    }

    /// Returns how many buffers it has filled. An error reports on an earlier packet, and QUIC has its
    /// own timeouts for that.
    fn receive(&self, buffers: &mut [IoSliceMut<'_>], meta: &mut [RecvMeta]) -> usize {
        let Some(state) = &self.state else {
            let Ok((len, addr)) = self.socket.try_recv_from(&mut buffers[0]) else { return 0 };
            meta[0] = RecvMeta { addr, len, stride: len, ..RecvMeta::default() };
            return 1;
        };
        let (mut count, batch) = (0, buffers.len().min(BATCH_SIZE));
        _ = self.socket.try_io(Interest::READABLE, || {
            count = state.recv((&self.socket).into(), buffers, meta)?;
            // A short batch has emptied the socket. To say so saves the call that finds out.
            if count < batch { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
        });
        count
    }
}

/// The packets in a buffer that the kernel splits or has joined.
fn segments(length: usize, stride: usize) -> usize {
    length.div_ceil(stride.max(1)).max(1)
}

impl AsyncUdpSocket for Udp {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        let wait = |udp: Arc<Self>| async move { Some((udp.socket.writable().await, udp)) };
        Box::pin(Writable(Box::pin(unfold(self, wait))))
    }

    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        // ECN would add three counters to every acknowledgement, and so to nearly every update.
        self.send(&Transmit { ecn: None, ..*transmit })?;
        let length = transmit.contents.len();
        let packets = segments(length, transmit.segment_size.unwrap_or(length));
        let headers = ip_header(transmit.destination) + UDP_HEADER;
        self.meter.count_out(packets, packets * headers + length);
        Ok(())
    }

    fn poll_recv(
        &self,
        cx: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let mut count = 0;
        while count == 0 {
            ready!(self.socket.poll_recv_ready(cx))?;
            count = self.receive(buffers, meta);
        }
        self.meter.count_in(meta[..count].iter().map(|one| segments(one.len, one.stride)).sum());
        Poll::Ready(Ok(count))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.state.as_ref().map_or(1, UdpSocketState::max_gso_segments)
    }

    fn max_receive_segments(&self) -> usize {
        self.state.as_ref().map_or(1, UdpSocketState::gro_segments)
    }

    fn may_fragment(&self) -> bool {
        self.state.as_ref().is_none_or(UdpSocketState::may_fragment)
    }
}

/// One connection's wait for room. The socket's own `poll_send_ready` would wake only the last.
struct Writable(Pin<Box<dyn Stream<Item = io::Result<()>> + Send + Sync>>);

impl UdpPoller for Writable {
    fn poll_writable(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.as_mut().poll_next(cx).map(|room| room.unwrap_or(Ok(())))
    }
}

impl fmt::Debug for Writable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Writable")
    }
}
