//! Lines for stdout, written on a thread of their own so that a slow reader holds up nothing else.

use std::{
    fmt::Display,
    io::{self, Write},
    sync::mpsc,
    thread,
    time::Duration,
};

use tokio::{sync::watch, time::timeout};

use crate::console::note;

/// What a queued line costs beside its text.
const LINE_OVERHEAD: usize = 64;
/// How long the last lines wait for a reader that takes none of them.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Output {
    lines: mpsc::Sender<Box<str>>,
    queued: u64,
    written: watch::Receiver<u64>,
}

fn cost(line: &str) -> u64 {
    (line.len() + LINE_OVERHEAD) as u64
}

impl Output {
    pub(super) fn stdout() -> io::Result<Self> {
        let (lines, queue) = mpsc::channel::<Box<str>>();
        let (progress, written) = watch::channel(0);
        thread::Builder::new().name("stdout".into()).spawn(move || {
            for line in queue {
                if let Err(error) = io::stdout().write_all(line.as_bytes()) {
                    return note(format!("leaving, since stdout cannot be written: {error}"));
                }
                progress.send_modify(|written| *written += cost(&line));
            }
        })?;
        Ok(Self { lines, queued: 0, written })
    }

    /// Never waits. The caller keeps the [`backlog`](Self::backlog) within its bounds.
    pub(super) fn print(&mut self, object: &impl Display) {
        let line = format!("{object}\n").into_boxed_str();
        self.queued += cost(&line);
        // A closed stdout shows in `is_closed`.
        let _ = self.lines.send(line);
    }

    /// The bytes that wait for the reader.
    pub(super) fn backlog(&self) -> u64 {
        self.queued - *self.written.borrow()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.written.has_changed().is_err()
    }

    /// Waits until the reader has taken a line, and says whether it is still there.
    pub(super) async fn progress(&mut self) -> bool {
        self.written.changed().await.is_ok()
    }

    /// Waits for as long as the reader goes on taking lines.
    pub(super) async fn flush(mut self) {
        while self.backlog() > 0 {
            match timeout(PATIENCE, self.progress()).await {
                Ok(true) => {}
                Ok(false) => return,
                Err(_) => return note("nobody reads stdout, so the last lines were not printed"),
            }
        }
    }
}
