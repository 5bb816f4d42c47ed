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
    udp::{EcnCodepoint, RecvMeta, Transmit},
};
// The version that quinn brings needs a socket option that Wine and Proton lack.
use quinn_udp::{BATCH_SIZE, UdpSocketState};
use tokio::{io::Interest, net::UdpSocket};

use crate::driver::Meter;

pub(super) const UDP_HEADER: usize = 8;

pub(super) fn ip_header(remote: SocketAddr) -> usize {
    if remote.is_ipv4() { 20 } else { 40 }
}

#[derive(Debug)]
pub(super) struct Udp {
    socket: UdpSocket,
    state: UdpSocketState,
    meter: Arc<Meter>,
}

impl Udp {
    pub(super) fn new(socket: std::net::UdpSocket, meter: Arc<Meter>) -> io::Result<Self> {
        let state = UdpSocketState::new((&socket).into())?;
        Ok(Self { socket: UdpSocket::from_std(socket)?, state, meter })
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
        let Transmit { destination, contents, segment_size, src_ip, .. } = *transmit;
        let plain = quinn_udp::Transmit { destination, ecn: None, contents, segment_size, src_ip };
        let send = || self.state.try_send((&self.socket).into(), &plain);
        match self.socket.try_io(Interest::WRITABLE, send) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
            // To QUIC it is a lost packet. An error would end the connection's task.
            Err(error) => tracing::trace!(%error, %destination, "cannot send a packet"),
            Ok(()) => {}
        }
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
        let (mut count, batch) = (0, buffers.len().min(BATCH_SIZE));
        let mut received = [quinn_udp::RecvMeta::default(); BATCH_SIZE];
        while count == 0 {
            ready!(self.socket.poll_recv_ready(cx))?;
            // Any other error reports on an earlier packet, and QUIC has its own timeouts for that.
            let _ = self.socket.try_io(Interest::READABLE, || {
                count = self.state.recv((&self.socket).into(), buffers, &mut received)?;
                // A short batch has emptied the socket. To say so saves the call that finds out.
                if count < batch { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
            });
        }
        for (meta, one) in meta.iter_mut().zip(&received[..count]) {
            let quinn_udp::RecvMeta { addr, len, stride, ecn, dst_ip, .. } = *one;
            let ecn = ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
            *meta = RecvMeta { addr, len, stride, ecn, dst_ip };
        }
        self.meter.count_in(meta[..count].iter().map(|one| segments(one.len, one.stride)).sum());
        Poll::Ready(Ok(count))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.state.max_gso_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.state.gro_segments()
    }

    fn may_fragment(&self) -> bool {
        self.state.may_fragment()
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
