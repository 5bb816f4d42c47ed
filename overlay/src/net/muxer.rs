//! A QUIC connection's streams, as libp2p expects them.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures::{
    AsyncRead, AsyncWrite, StreamExt,
    stream::{BoxStream, unfold},
};
use libp2p::core::muxing::{StreamMuxer, StreamMuxerEvent};
use quinn::{Connection, ConnectionError, RecvStream, SendStream};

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
    Poll::Ready(Ok(Stream { send, receive }))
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

pub(super) struct Stream {
    send: SendStream,
    receive: RecvStream,
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        AsyncRead::poll_read(Pin::new(&mut self.receive), cx, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        AsyncWrite::poll_write(Pin::new(&mut self.send), cx, buffer)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.send).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.send).poll_close(cx)
    }
}
