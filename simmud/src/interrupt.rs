//! SIGINT and SIGTERM.

use std::io;

use tokio::{signal, sync::watch};

/// Whether the user has asked to stop. A second signal ends the process at once.
#[derive(Clone)]
pub(crate) struct Interrupt(watch::Receiver<bool>);

impl Interrupt {
    /// Takes over the signals before it returns. It needs a tokio runtime.
    pub(crate) fn listen() -> io::Result<Self> {
        #[cfg(unix)]
        let (mut interrupt, mut terminate) = (
            signal::unix::signal(signal::unix::SignalKind::interrupt())?,
            signal::unix::signal(signal::unix::SignalKind::terminate())?,
        );
        #[cfg(windows)]
        let (mut interrupt, mut terminate) =
            (signal::windows::ctrl_c()?, signal::windows::ctrl_break()?);

        let (raise, raised) = watch::channel(false);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    Some(()) = interrupt.recv() => {}
                    Some(()) = terminate.recv() => {}
                    else => return,
                }
                if raise.send_replace(true) {
                    crate::console::note("error: stopped by a second signal, without leaving");
                    std::process::exit(1);
                }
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
