//! What people see on stderr.

use std::{
    fmt::Display,
    io::{self, Write},
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressFinish};

/// How often a line of progress or of rates is printed.
pub(crate) const LINE_EVERY: Duration = Duration::from_secs(5);

/// Escapes control characters, so that text from files and peers cannot steer a terminal.
pub(crate) fn printable(text: impl Display) -> String {
    let mut shown = String::new();
    for character in text.to_string().chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Prints a line. A closed stderr is no reason to stop playing.
pub(crate) fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

/// Whether writing to stdout has failed only because its pipe or its terminal was closed.
pub(crate) fn is_reader_gone(error: &io::Error) -> bool {
    #[cfg(unix)]
    {
        use std::os::{fd::AsFd, unix::fs::FileTypeExt};

        /// A failing disk gives this too, and a closed terminal no longer passes for a terminal.
        const EIO: i32 = 5;
        if error.raw_os_error() == Some(EIO) {
            let stdout = io::stdout().as_fd().try_clone_to_owned().map(std::fs::File::from);
            let metadata = stdout.and_then(|file| file.metadata());
            return metadata.is_ok_and(|it| it.file_type().is_char_device());
        }
    }
    error.kind() == io::ErrorKind::BrokenPipe
}

/// A line that is redrawn on a terminal, and printed now and then anywhere else.
pub(crate) struct Progress {
    spinner: ProgressBar,
    printed: Instant,
    shown: bool,
}

#[allow(clippy::disallowed_methods, reason = "progress is paced for people, by the real clock")]
impl Progress {
    pub(crate) fn new(shown: bool) -> Self {
        let spinner = if shown { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
        Self {
            spinner: spinner.with_finish(ProgressFinish::AndClear),
            printed: Instant::now(),
            shown,
        }
    }

    pub(crate) fn show(&mut self, text: String) {
        if !self.spinner.is_hidden() {
            self.spinner.set_message(text);
            self.spinner.tick();
        } else if self.shown && self.printed.elapsed() >= LINE_EVERY {
            self.printed = Instant::now();
            note(text);
        }
    }
}
