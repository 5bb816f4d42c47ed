//! What libp2p's relay lacks, added beneath it to a connection's streams: a rate over all circuits,
//! and a queue for circuits that are being opened.

use std::{
    io,
    num::NonZeroU64,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use futures::{AsyncRead, AsyncWrite, FutureExt};
use libp2p::core::muxing::{
    StreamMuxer, StreamMuxerBox, StreamMuxerEvent, StreamMuxerExt, SubstreamBox,
};
use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep};

use crate::{Time, TokenBucket};

/// The most streams that one side of a connection has open.
pub(in crate::net) const MAX_STREAMS: usize = 528;
/// The most of them that are still being opened. libp2p's relay loses the eleventh.
pub(super) const MAX_UNSETTLED: usize = 8;
/// The budget of this long may be spent at once.
const BURST: Duration = Duration::from_millis(250);

/// The bytes a second that a peer relays.
///
/// A circuit that reads beyond the rate waits for its turn before it reads again. So the circuits
/// share the rate, and one that sends little waits for at most one read of each other.
pub(in crate::net) struct Budget {
    rate: NonZeroU64,
    /// Whether the relay is what is reading now. All of a peer runs in one task.
    charging: AtomicBool,
    started: Instant,
    bucket: Mutex<TokenBucket>,
}

impl Budget {
    pub(in crate::net) fn new(rate: NonZeroU64) -> Arc<Self> {
        let (charging, bucket) = Default::default();
        Arc::new(Self { rate, charging, started: Instant::now(), bucket })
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
        bucket.charge(
            now,
            Duration::from_micros((bytes as u64 * 1_000_000).div_ceil(self.rate.get())),
        );
        (!bucket.allows(now, BURST)).then(|| Box::pin(sleep(bucket.opens(BURST) - now)))
    }
}

/// The streams that this side of a connection has opened.
#[derive(Default)]
struct Count {
    open: usize,
    unsettled: usize,
    waiting: Option<Waker>,
}

impl Count {
    fn release(&mut self, open: bool, unsettled: bool) {
        self.open -= usize::from(open);
        self.unsettled -= usize::from(unsettled);
        self.waiting.take().into_iter().for_each(Waker::wake);
    }
}

pub(in crate::net) struct Paced {
    muxer: StreamMuxerBox,
    budget: Arc<Budget>,
    count: Arc<Mutex<Count>>,
}

impl Paced {
    pub(in crate::net) fn new(muxer: StreamMuxerBox, budget: Arc<Budget>) -> Self {
        Self { muxer, budget, count: Arc::default() }
    }

    fn wrap(&self, inner: SubstreamBox, stage: Stage) -> Stream {
        let count = (stage != Stage::Settled).then(|| self.count.clone());
        Stream { inner, budget: self.budget.clone(), pause: None, stage, count }
    }
}

impl StreamMuxer for Paced {
    type Substream = Stream;
    type Error = io::Error;

    fn poll_inbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<Stream>> {
        self.muxer.poll_inbound_unpin(cx).map_ok(|stream| self.wrap(stream, Stage::Settled))
    }

    fn poll_outbound(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<Stream>> {
        let mut count = self.count.lock();
        if count.open >= MAX_STREAMS || count.unsettled >= MAX_UNSETTLED {
            count.waiting = Some(cx.waker().clone());
            return Poll::Pending;
        }
        drop(count);
        let stream = ready!(self.muxer.poll_outbound_unpin(cx))?;
        let mut count = self.count.lock();
        (count.open, count.unsettled) = (count.open + 1, count.unsettled + 1);
        Poll::Ready(Ok(self.wrap(stream, Stage::Asking)))
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.muxer.poll_close_unpin(cx)
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<StreamMuxerEvent>> {
        self.muxer.poll_unpin(cx)
    }
}

/// A stream is settled by the first write after an answer.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Asking,
    Answered,
    Settled,
}

pub(in crate::net) struct Stream {
    inner: SubstreamBox,
    budget: Arc<Budget>,
    pause: Option<Pin<Box<Sleep>>>,
    stage: Stage,
    /// Only for a stream that this side opened.
    count: Option<Arc<Mutex<Count>>>,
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
        if self.stage == Stage::Asking {
            self.stage = Stage::Answered;
        }
        Poll::Ready(Ok(read))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.stage == Stage::Answered {
            self.stage = Stage::Settled;
            self.count.iter().for_each(|count| count.lock().release(false, true));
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

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(count) = &self.count {
            count.lock().release(true, self.stage != Stage::Settled);
        }
    }
}
