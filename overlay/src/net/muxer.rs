//! A QUIC connection's streams, as libp2p expects them.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::{
    StreamExt,
    stream::{BoxStream, unfold},
};
use libp2p::core::muxing::{StreamMuxer, StreamMuxerEvent};
use quinn::{Connection, ConnectionError, RecvStream, SendStream};
use tokio::io::{Join, join};
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};

type Stream = Compat<Join<RecvStream, SendStream>>;
/// Opens or accepts a stream only while it is polled.
type Streams = BoxStream<'static, Result<(SendStream, RecvStream), ConnectionError>>;

pub(super) struct Muxer {
    connection: Connection,
    inbound: Streams,
    outbound: Streams,
}

impl Muxer {
    pub(super) fn new(connection: Connection) -> Self {
        let inbound = unfold(connection.clone(), |it| async { Some((it.accept_bi().await, it)) });
        let outbound = unfold(connection.clone(), |it| async { Some((it.open_bi().await, it)) });
        Self { connection, inbound: inbound.boxed(), outbound: outbound.boxed() }
    }
}

fn poll_stream(streams: &mut Streams, cx: &mut Context<'_>) -> Poll<io::Result<Stream>> {
    let next = ready!(streams.poll_next_unpin(cx));
    let (send, receive) = next.unwrap_or(Err(ConnectionError::LocallyClosed))?;
    Poll::Ready(Ok(join(receive, send).compat()))
}

impl StreamMuxer for Muxer {
    type Substream = Stream;
    type Error = io::Error;

    fn poll_inbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<Stream>> {
        poll_stream(&mut self.inbound, cx)
    }

    fn poll_outbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<Stream>> {
        poll_stream(&mut self.outbound, cx)
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.connection.close(0u32.into(), &[]);
        Poll::Ready(Ok(()))
    }

    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<StreamMuxerEvent>> {
        Poll::Pending
    }
}
