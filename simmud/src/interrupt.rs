//! SIGINT, SIGTERM and the closing of the terminal.

use std::io;

use tokio::{signal, sync::watch};

/// Whether the user has asked to stop. A second SIGINT or SIGTERM ends the process at once.
#[derive(Clone)]
pub(crate) struct Interrupt(watch::Receiver<bool>);

impl Interrupt {
    /// Takes over the signals before it returns. It needs a tokio runtime.
    pub(crate) fn listen() -> io::Result<Self> {
        #[cfg(unix)]
        let (mut interrupt, mut terminate, hangup) = (
            signal::unix::signal(signal::unix::SignalKind::interrupt())?,
            signal::unix::signal(signal::unix::SignalKind::terminate())?,
            (!is_under_nohup())
                .then(|| signal::unix::signal(signal::unix::SignalKind::hangup()))
                .transpose()?,
        );
        #[cfg(windows)]
        let (mut interrupt, mut terminate, hangup) = (
            signal::windows::ctrl_c()?,
            signal::windows::ctrl_break()?,
            Some(signal::windows::ctrl_close()?),
        );

        let (raise, raised) = watch::channel(false);
        // A closing terminal may signal twice, and beside a SIGTERM. That is no impatience.
        if let Some(mut hangup) = hangup {
            let raise = raise.clone();
            tokio::spawn(async move {
                while hangup.recv().await.is_some() {
                    raise.send_replace(true);
                }
            });
        }
        tokio::spawn(async move {
            let mut asked = false;
            loop {
                tokio::select! {
                    Some(()) = interrupt.recv() => {}
                    Some(()) = terminate.recv() => {}
                    else => return,
                }
                if std::mem::replace(&mut asked, true) {
                    crate::console::note("error: stopped by a second signal, without leaving");
                    std::process::exit(1);
                }
                raise.send_replace(true);
            }
        });
        Ok(Self(raised))
    }

    pub(crate) fn is_raised(&self) -> bool {
        *self.0.borrow()
    }

    pub(crate) async fn raised(&mut self) {
        let _ = self.0.wait_for(|&raised| raised).await;
    }
}

/// Whether this process was started to outlive its terminal. Listening for SIGHUP would undo that.
#[cfg(unix)]
fn is_under_nohup() -> bool {
    use io::IsTerminal;

    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    match status.lines().find_map(|line| line.strip_prefix("SigIgn:")) {
        // SIGHUP is the lowest bit.
        Some(ignored) => u128::from_str_radix(ignored.trim(), 16).is_ok_and(|it| it & 1 == 1),
        // Only Linux tells. But `nohup` always takes the output off the terminal.
        None => !io::stdout().is_terminal() && !io::stderr().is_terminal(),
    }
}
