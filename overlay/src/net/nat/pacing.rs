//! What libp2p's relay lacks, added beneath it to a connection's streams: a rate over all circuits,
//! and a queue for circuits that are being opened.

use std::{
    io,
    num::NonZeroU64,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::{AsyncRead, AsyncWrite, FutureExt};
use libp2p::core::muxing::{
    StreamMuxer, StreamMuxerBox, StreamMuxerEvent, StreamMuxerExt, SubstreamBox,
};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, Sleep, sleep},
};
use tokio_util::sync::PollSemaphore;

use crate::{Time, TokenBucket};

/// The most streams that one side of a connection has open.
pub(in crate::net) const MAX_STREAMS: usize = 528;
/// The most of them that are still being negotiated. libp2p's relay loses the eleventh.
pub(in crate::net) const MAX_NEGOTIATING: usize = 8;
/// The budget of this long may be spent at once.
const BURST: Duration = Duration::from_millis(250);

/// The bytes a second that a peer relays.
///
/// A circuit that reads beyond the rate waits for its turn before it reads again. So the circuits
/// share the rate, and one that sends little waits for at most one read of each other.
pub(in crate::net) struct Budget {
    rate: NonZeroU64,
    /// What the uplink leaves it, if that is less.
    share: AtomicU64,
    /// Whether the relay is what is reading now. All of a peer runs in one task.
    charging: AtomicBool,
    started: Instant,
    bucket: Mutex<TokenBucket>,
}

impl Budget {
    pub(in crate::net) fn new(rate: NonZeroU64) -> Arc<Self> {
        let (charging, bucket) = Default::default();
        Arc::new(Self { rate, share: u64::MAX.into(), charging, started: Instant::now(), bucket })
    }

    /// Takes a rate with headers, which are about a quarter of a game's packets.
    pub(in crate::net) fn set_share(&self, rate: u64) {
        self.share.store((rate / 4 * 3).max(1), Relaxed);
    }

    /// Charges for all that `work` reads.
    pub(super) fn charging<T>(&self, work: impl FnOnce() -> T) -> T {
        self.charging.store(true, Relaxed);
        let result = work();
        self.charging.store(false, Relaxed);
        result
    }

    /// Returns the pause that a read has earned, if any.
    fn charge(&self, bytes: usize) -> Option<Pin<Box<Sleep>>> {
        if !self.charging.load(Relaxed) {
            return None;
        }
        let (now, mut bucket) = (Time::ZERO + self.started.elapsed(), self.bucket.lock());
        let micros =
            (bytes as u64 * 1_000_000).div_ceil(self.rate.get().min(self.share.load(Relaxed)));
        bucket.charge(now, Duration::from_micros(micros));
        (!bucket.allows(now, BURST)).then(|| Box::pin(sleep(bucket.opens(BURST) - now)))
    }
}

pub(in crate::net) struct Paced {
    muxer: StreamMuxerBox,
    budget: Arc<Budget>,
    /// These two limit the streams that this side opens.
    open: PollSemaphore,
    negotiating: PollSemaphore,
}

impl Paced {
    pub(in crate::net) fn new(muxer: StreamMuxerBox, budget: Arc<Budget>) -> Self {
        let limit = |permits| PollSemaphore::new(Arc::new(Semaphore::new(permits)));
        Self { muxer, budget, open: limit(MAX_STREAMS), negotiating: limit(MAX_NEGOTIATING) }
    }

    fn wrap(&self, inner: SubstreamBox) -> Stream {
        let budget = self.budget.clone();
        Stream { inner, budget, pause: None, answered: false, negotiating: None, _open: None }
    }
}

impl StreamMuxer for Paced {
    type Substream = Stream;
    type Error = io::Error;

    fn poll_inbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<Stream>> {
        self.muxer.poll_inbound_unpin(cx).map_ok(|stream| self.wrap(stream))
    }

    fn poll_outbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<Stream>> {
        let open = ready!(self.open.poll_acquire(cx));
        let negotiating = ready!(self.negotiating.poll_acquire(cx));
        let stream = ready!(self.muxer.poll_outbound_unpin(cx))?;
        Poll::Ready(Ok(Stream { negotiating, _open: open, ..self.wrap(stream) }))
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.muxer.poll_close_unpin(cx)
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<StreamMuxerEvent>> {
        self.muxer.poll_unpin(cx)
    }
}

pub(in crate::net) struct Stream {
    inner: SubstreamBox,
    budget: Arc<Budget>,
    pause: Option<Pin<Box<Sleep>>>,
    /// The first write after an answer ends the negotiation.
    answered: bool,
    negotiating: Option<OwnedSemaphorePermit>,
    _open: Option<OwnedSemaphorePermit>,
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if let Some(pause) = &mut self.pause {
            ready!(pause.poll_unpin(cx));
        }
        let read = ready!(Pin::new(&mut self.inner).poll_read(cx, buffer))?;
        self.pause = self.budget.charge(read);
        self.answered = true;
        Poll::Ready(Ok(read))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.answered {
            self.negotiating = None;
        }
        Pin::new(&mut self.inner).poll_write(cx, buffer)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_close(cx)
    }
}
