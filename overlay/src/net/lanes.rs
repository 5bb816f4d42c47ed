//! One connection's two lanes. On the stream, each packet follows its length as a varint.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use futures::{
    AsyncRead, AsyncWrite, StreamExt,
    stream::{self, BoxStream},
};
use libp2p::Stream;

use super::tasks::Signal;
use crate::driver::{Lane, MAX_PACKET};

/// The bytes of the varint for [`MAX_PACKET`].
const MAX_PREFIX: usize = 3;
/// A buffer that is empty gives back what it has beyond this.
const KEPT_CAPACITY: usize = 1024;

pub(super) struct Lanes {
    stream: Stream,
    datagrams: Option<Datagrams>,
    /// The start of a packet that has not fully arrived.
    inbox: Vec<u8>,
    /// What the stream has not taken yet. The core adds to it only when it is empty.
    outbox: Vec<u8>,
    /// Why a write failed. A stream must not be touched after that.
    failure: Option<io::Error>,
    /// Raised when the stream may have more to read, so that a datagram does not cost a read.
    readable: Arc<Signal>,
    waker: Waker,
}

struct Datagrams {
    connection: quinn::Connection,
    size: usize,
    incoming: BoxStream<'static, Bytes>,
}

impl Datagrams {
    fn new(connection: quinn::Connection) -> Option<Self> {
        let size = connection.max_datagram_size()?;
        let read = |connection: quinn::Connection| async move {
            Some((connection.read_datagram().await.ok()?, connection))
        };
        let incoming = stream::unfold(connection.clone(), read).fuse().boxed();
        Some(Self { connection, size, incoming })
    }
}

impl Lanes {
    /// `waker` is woken whenever [`Lanes::poll`] has something to do.
    pub(super) fn new(stream: Stream, quic: Option<quinn::Connection>, waker: Waker) -> Self {
        waker.wake_by_ref();
        let datagrams = quic.and_then(Datagrams::new);
        let (inbox, outbox, readable) = (Vec::new(), Vec::new(), Signal::raised());
        Self { stream, datagrams, inbox, outbox, failure: None, readable, waker }
    }

    pub(super) fn datagram_size(&self) -> usize {
        self.datagrams.as_ref().map_or(0, |lane| lane.size)
    }

    pub(super) fn is_writable(&self, lane: Lane) -> bool {
        match (lane, &self.datagrams) {
            // Without room, quinn would drop an older datagram and not say so.
            (Lane::Datagram, Some(lane)) => {
                lane.connection.datagram_send_buffer_space() >= lane.size
            }
            _ => self.outbox.is_empty(),
        }
    }

    pub(super) fn send(&mut self, lane: Lane, packet: Bytes) {
        if let (Lane::Datagram, Some(lane)) = (lane, &self.datagrams) {
            if let Err(error) = lane.connection.send_datagram(packet) {
                tracing::debug!(%error, "a datagram was not sent");
            }
            return;
        }
        prost::encoding::encode_varint(packet.len() as u64, &mut self.outbox);
        self.outbox.extend_from_slice(&packet);
        self.write();
    }

    /// Makes the next [`Lanes::poll`] fail.
    pub(super) fn end(&mut self) {
        self.failure.get_or_insert(io::ErrorKind::ConnectionAborted.into());
        self.waker.wake_by_ref();
    }

    /// Writes what waits and delivers what has come, or an empty packet for a piece of one. After
    /// an error the lanes must be dropped.
    pub(super) fn poll(
        &mut self,
        scratch: &mut [u8],
        mut deliver: impl FnMut(Bytes),
    ) -> io::Result<()> {
        if !self.outbox.is_empty() {
            self.write();
        }
        let cx = &mut Context::from_waker(&self.waker);
        if let Some(lane) = &mut self.datagrams {
            while let Poll::Ready(Some(packet)) = lane.incoming.poll_next_unpin(cx) {
                deliver(packet);
            }
        }
        self.failure.take().map_or(Ok(()), Err)?;
        if !self.readable.take(&self.waker) {
            return Ok(());
        }
        // The next turn must come, to ask the signal again.
        self.waker.wake_by_ref();
        let readable = Waker::from(self.readable.clone());
        let cx = &mut Context::from_waker(&readable);
        let Poll::Ready(read) = Pin::new(&mut self.stream).poll_read(cx, scratch)? else {
            return Ok(());
        };
        if read == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        // One read a turn, so that a flood on this connection cannot starve the others.
        readable.wake();
        self.inbox.extend_from_slice(&scratch[..read]);
        let mut rest = &self.inbox[..];
        while let Some((packet, after)) = split_packet(rest)? {
            deliver(Bytes::copy_from_slice(packet));
            rest = after;
        }
        let used = self.inbox.len() - rest.len();
        if used == 0 {
            deliver(Bytes::new());
        }
        consume(&mut self.inbox, used);
        Ok(())
    }

    fn write(&mut self) {
        if self.failure.is_none()
            && let Poll::Ready(Err(error)) = self.poll_write()
        {
            self.failure = Some(error);
            self.waker.wake_by_ref();
        }
    }

    fn poll_write(&mut self) -> Poll<io::Result<()>> {
        let cx = &mut Context::from_waker(&self.waker);
        while !self.outbox.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, &self.outbox))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => consume(&mut self.outbox, written),
            }
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }
}

fn consume(buffer: &mut Vec<u8>, count: usize) {
    buffer.drain(..count);
    if buffer.is_empty() {
        buffer.shrink_to(KEPT_CAPACITY);
    }
}

/// The first packet and what follows it, if it is complete.
fn split_packet(mut bytes: &[u8]) -> io::Result<Option<(&[u8], &[u8])>> {
    let has_prefix = bytes.len() >= MAX_PREFIX;
    match prost::decode_length_delimiter(&mut bytes) {
        Ok(length) if length <= MAX_PACKET => Ok(bytes.split_at_checked(length)),
        Err(_) if !has_prefix => Ok(None),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "a packet is too large")),
    }
}

const _: () = assert!(MAX_PACKET < 1 << (7 * MAX_PREFIX));
