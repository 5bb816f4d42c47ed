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

use futures::{
    FutureExt,
    future::{self, BoxFuture, Ready},
};
use libp2p::{
    Multiaddr, Transport, TransportError,
    core::transport::{DialOpts, ListenerId, TransportEvent},
};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{Sleep, sleep},
};

use super::{
    address::{Carrier, Route},
    meter::{Meter, MeteredTcp},
};
use crate::quic_model::KEEP_ALIVE;

/// How long to rest after a failed accept. Out of file descriptors, it would fail again at once.
const REST: Duration = Duration::from_millis(100);

pub(super) struct Tcp {
    listeners: Vec<(SocketAddr, TcpListener)>,
    listener: ListenerId,
    rest: Option<Pin<Box<Sleep>>>,
    meter: Arc<Meter>,
}

impl Tcp {
    pub(super) fn new(
        listeners: Vec<std::net::TcpListener>,
        meter: Arc<Meter>,
    ) -> io::Result<Self> {
        let listeners = listeners
            .into_iter()
            .map(|listener| Ok((listener.local_addr()?, TcpListener::from_std(listener)?)))
            .collect::<io::Result<_>>()?;
        Ok(Self { listeners, listener: ListenerId::next(), rest: None, meter })
    }
}

fn prepare(stream: TcpStream, remote: SocketAddr, meter: Arc<Meter>) -> io::Result<MeteredTcp> {
    stream.set_nodelay(true)?;
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE))?;
    Ok(MeteredTcp::new(libp2p::tcp::tokio::TcpStream(stream), remote, meter))
}

impl Transport for Tcp {
    type Output = MeteredTcp;
    type Error = io::Error;
    type ListenerUpgrade = Ready<io::Result<MeteredTcp>>;
    type Dial = BoxFuture<'static, io::Result<MeteredTcp>>;

    fn listen_on(&mut self, _: ListenerId, on: Multiaddr) -> Result<(), TransportError<io::Error>> {
        Err(TransportError::MultiaddrNotSupported(on))
    }

    fn remove_listener(&mut self, _: ListenerId) -> bool {
        false
    }

    fn dial(
        &mut self,
        to: Multiaddr,
        _: DialOpts,
    ) -> Result<Self::Dial, TransportError<io::Error>> {
        let Some(Route { carrier: Carrier::Tcp, socket }) = Route::from_multiaddr(&to) else {
            return Err(TransportError::MultiaddrNotSupported(to));
        };
        let meter = self.meter.clone();
        Ok(async move { prepare(TcpStream::connect(socket).await?, socket, meter) }.boxed())
    }

    fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<TransportEvent<Self::ListenerUpgrade, io::Error>> {
        if let Some(rest) = &mut self.rest {
            ready!(rest.poll_unpin(cx));
            self.rest = None;
        }
        let listener_id = self.listener;
        let accepted = self.listeners.iter().find_map(|(local, listener)| {
            let Poll::Ready(accepted) = listener.poll_accept(cx) else { return None };
            Some((*local, accepted))
        });
        match accepted {
            None => Poll::Pending,
            Some((local, Ok((stream, remote)))) => Poll::Ready(TransportEvent::Incoming {
                listener_id,
                local_addr: Carrier::Tcp.at(local).multiaddr(),
                send_back_addr: Carrier::Tcp.at(remote).multiaddr(),
                upgrade: future::ready(prepare(stream, remote, self.meter.clone())),
            }),
            Some((_, Err(error))) => {
                self.rest = Some(Box::pin(sleep(REST)));
                Poll::Ready(TransportEvent::ListenerError { listener_id, error })
            }
        }
    }
}
