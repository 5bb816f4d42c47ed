//! Lines for stdout, written on a thread of their own so that a slow reader holds up nothing else.

use std::{
    collections::VecDeque,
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
    /// The lines that must not be lost, each with what has been `written` once it is out.
    undroppable: VecDeque<(u64, String)>,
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
        Ok(Self { lines, queued: 0, written, undroppable: VecDeque::new() })
    }

    /// Never waits. The caller keeps the [`backlog`](Self::backlog) within its bounds.
    pub(super) fn print(&mut self, object: &impl Display) {
        let line = format!("{object}\n").into_boxed_str();
        self.queued += cost(&line);
        // A closed stdout shows in `is_closed`.
        let _ = self.lines.send(line);
    }

    /// Prints what exists nowhere else. It is waited for without limit, and goes to stderr if stdout
    /// is closed.
    pub(super) fn print_undroppable(&mut self, object: &impl Display) {
        self.print(object);
        self.undroppable.push_back((self.queued, object.to_string()));
        self.forget_written();
    }

    fn forget_written(&mut self) {
        let written = *self.written.borrow();
        while self.undroppable.pop_front_if(|(end, _)| *end <= written).is_some() {}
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
            let progress = timeout(PATIENCE, self.progress()).await;
            self.forget_written();
            match progress {
                Ok(true) => {}
                Ok(false) => break,
                Err(_) if self.undroppable.is_empty() => {
                    return note("nobody reads stdout, so the last lines were not printed");
                }
                Err(_) => note("waiting for the reader of stdout, which has conflicts to take"),
            }
        }
        self.forget_written();
        self.undroppable.iter().for_each(|(_, line)| note(format!("not printed: {line}")));
    }
}
