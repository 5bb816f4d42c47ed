//! The dial back, on a stream of its own.
//!
//! The asker sends its UDP and its TCP port, two big-endian bytes each and 0 for none. The judge
//! answers with one byte of length and the multiaddr that it sees the asker at. It then dials those
//! ports at that IP address, and sends 1 if it got through or else 0. A busy judge sends neither.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use futures::{
    AsyncReadExt, AsyncWriteExt,
    future::{BoxFuture, join},
};
use libp2p::{Multiaddr, PeerId, Stream, StreamProtocol};
use tokio::time::{sleep, timeout};

use crate::net::address::{Carrier, Route};

pub(in crate::net) const PROTOCOL: StreamProtocol = StreamProtocol::new("/palmier/judge");
/// How long either side waits for the other.
const PATIENCE: Duration = Duration::from_secs(10);
/// A case counts against the limits for at least this long, which makes them limits of rate too.
const SHORTEST_CASE: Duration = Duration::from_secs(1);

/// A port for each of [`Carrier::ALL`], or 0.
pub(in crate::net) type Ports = [u16; 2];

/// Finds out from new sockets whether a peer answers at any of the routes, unless it cannot.
pub(in crate::net) type DialBack =
    Arc<dyn Fn(PeerId, Vec<Route>) -> BoxFuture<'static, Option<bool>> + Send + Sync>;

/// Asks to be dialled back, and returns where the judge sees this peer.
pub(in crate::net) async fn ask(stream: &mut Stream, ports: Ports) -> io::Result<Route> {
    let exchange = async {
        stream.write_all(ports.map(u16::to_be_bytes).as_flattened()).await?;
        stream.flush().await?;
        let mut address = vec![0; read_byte(stream).await?.into()];
        stream.read_exact(&mut address).await?;
        let route = Multiaddr::try_from(address).ok().as_ref().and_then(Route::from_multiaddr);
        route.ok_or_else(|| io::Error::other("the judge names no address"))
    };
    timeout(PATIENCE, exchange).await?
}

/// Whether the judge got through.
pub(in crate::net) async fn verdict(mut stream: Stream) -> io::Result<bool> {
    Ok(timeout(PATIENCE, read_byte(&mut stream)).await?? == 1)
}

/// Judges the peer that is `seen` there. Without a way to dial it only tells it that.
pub(in crate::net) async fn serve(
    mut stream: Stream,
    (asker, seen): (PeerId, Route),
    dial_back: Option<&DialBack>,
) {
    let case = async move {
        let mut ports = [[0; 2]; 2];
        stream.read_exact(ports.as_flattened_mut()).await?;
        let address = seen.multiaddr().to_vec();
        stream.write_all(&[&[address.len() as u8], &address[..]].concat()).await?;
        stream.flush().await?;
        if let Some(dial_back) = dial_back {
            let named = Carrier::ALL.into_iter().zip(ports.map(u16::from_be_bytes));
            let route = |(carrier, port): (Carrier, u16)| {
                (port != 0).then(|| carrier.at(SocketAddr::new(seen.socket.ip(), port)))
            };
            if let Some(reached) = dial_back(asker, named.filter_map(route).collect()).await {
                stream.write_all(&[reached.into()]).await?;
            }
        }
        stream.close().await
    };
    if let (Ok(Err(error)), ()) = join(timeout(PATIENCE, case), sleep(SHORTEST_CASE)).await {
        tracing::debug!(%asker, %error, "cannot judge a peer");
    }
}

async fn read_byte(stream: &mut Stream) -> io::Result<u8> {
    let mut byte = [0];
    stream.read_exact(&mut byte).await?;
    Ok(byte[0])
}
