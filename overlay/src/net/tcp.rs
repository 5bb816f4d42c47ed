//! TCP, for where UDP does not pass.
//!
//! The stock transport binds in the background and shares its port with whoever else asks for it.
//! This one takes sockets that are already bound.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use futures::{AsyncRead, AsyncWrite};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    time::sleep,
};
use tokio_util::{
    compat::TokioAsyncReadCompatExt,
    io::{InspectReader, InspectWriter},
};

use super::udp::ip_header;
use crate::driver::{Meter, quic_model::KEEP_ALIVE};

/// How long to wait after a failed accept. Out of file descriptors, it would fail again at once.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
/// With the timestamp option.
const TCP_HEADER: usize = 32;
const ETHERNET_MTU: usize = 1500;

pub(super) async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        sleep(ACCEPT_BACKOFF).await;
    }
}

/// Sets a stream up, and counts its traffic. Only the kernel sees the packets, so that is a guess:
/// each read or write is as few Ethernet-sized segments as hold it, and every second one, rounding
/// up, is acknowledged.
pub(super) fn metered(
    stream: TcpStream,
    meter: Arc<Meter>,
) -> io::Result<impl AsyncRead + AsyncWrite> {
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE))?;
    let headers = ip_header(stream.peer_addr()?) + TCP_HEADER;
    // This side's share of opening and closing.
    meter.count_out(3, 3 * headers);
    meter.count_in(3);
    let count = move |read: usize, written: usize| {
        let [ins, outs] = [read, written].map(|bytes| bytes.div_ceil(ETHERNET_MTU - headers));
        let sent = outs + ins.div_ceil(2);
        meter.count_in(ins + outs.div_ceil(2));
        meter.count_out(sent, sent * headers + written);
    };
    let count_read = count.clone();
    let stream = InspectReader::new(stream, move |read| count_read(read.len(), 0));
    Ok(InspectWriter::new(stream, move |written| count(0, written.len())).compat())
}
