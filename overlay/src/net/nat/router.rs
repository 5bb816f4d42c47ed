//! Keeping this peer's ports open at the home router, for as long as the peer runs.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, mpsc},
    task::Waker,
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::Instrument;

use super::lease::Lease;
use crate::{
    backoff,
    net::{address::Route, dial::printable, own_runtime::OwnRuntime},
};

/// Far more often than the lease needs, since it is also how a new outer address is noticed.
const RENEW_EVERY: Duration = Duration::from_secs(20);
/// After a failure it asks again this soon, and then ever less often.
const RETRY: Duration = Duration::from_secs(2);
/// How long a request that is under way may take after a stop, so that its mapping is removed too.
const GRACE: Duration = Duration::from_millis(500);
/// The longest that a stop waits for the router.
const FAREWELL: Duration = Duration::from_secs(2);

/// What has come of asking the router for a port.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortMapping {
    /// It was not asked for.
    #[default]
    Off,
    /// The router has not answered yet, which takes up to 7 s.
    Asking,
    /// Others can reach this peer at this outer address.
    Forwarded(SocketAddr),
    /// There is none, for this reason. The peer keeps asking.
    Failed(String),
}

/// The router's last word.
#[derive(Clone, Default, PartialEq)]
pub(in crate::net) struct Mapped {
    pub(in crate::net) state: PortMapping,
    pub(in crate::net) routes: Vec<Route>,
}

/// It has a thread of its own, so that a drop can remove the mappings whatever has become of the
/// peer's runtime.
pub(in crate::net) struct Router {
    /// A change has it renew at once, and closing ends it.
    nudge: Option<watch::Sender<()>>,
    /// It closes with the thread.
    ended: mpsc::Receiver<()>,
}

impl Router {
    /// Asks for the ports that are `bound`, and wakes `waker` whenever it has changed `mapped`.
    pub(in crate::net) fn start(
        bound: Vec<Route>,
        mapped: Arc<Mutex<Mapped>>,
        waker: Waker,
    ) -> io::Result<Self> {
        let ((nudge, nudges), (ending, ended)) = (watch::channel(()), mpsc::channel::<()>());
        mapped.lock().state = PortMapping::Asking;
        let task = keep(Lease::new(bound), nudges, mapped, waker).in_current_span();
        let runtime = OwnRuntime::new()?;
        thread::Builder::new().name("palmier router".into()).spawn(move || {
            runtime.block_on(task);
            drop((runtime, ending));
        })?;
        Ok(Self { nudge: Some(nudge), ended })
    }

    /// This machine may be behind another router now.
    pub(in crate::net) fn on_new_interfaces(&self) {
        self.nudge.iter().for_each(|nudge| nudge.send_replace(()));
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        self.nudge = None;
        _ = self.ended.recv_timeout(FAREWELL);
    }
}

async fn keep(
    mut lease: Lease,
    mut nudges: watch::Receiver<()>,
    mapped: Arc<Mutex<Mapped>>,
    waker: Waker,
) {
    let mut failures = 0;
    loop {
        let mut stop = nudges.clone();
        let stopped = async {
            while stop.changed().await.is_ok() {}
            sleep(GRACE).await;
        };
        let renewed = tokio::select! {
            renewed = lease.renew() => renewed,
            () = stopped => break,
        };
        let pause =
            if renewed.is_ok() { RENEW_EVERY } else { backoff(RETRY, failures, RENEW_EVERY) };
        failures = if renewed.is_ok() { 0 } else { failures + 1 };
        let news = match renewed {
            Ok(routes) => {
                let first = routes.first().map(|it| PortMapping::Forwarded(it.socket));
                Mapped { state: first.unwrap_or_default(), routes }
            }
            Err(error) => Mapped {
                state: PortMapping::Failed(printable(&error.to_string())),
                routes: Vec::new(),
            },
        };
        if std::mem::replace(&mut *mapped.lock(), news.clone()) != news {
            match news.state {
                PortMapping::Failed(reason) => tracing::warn!("no port is mapped: {reason}"),
                state => tracing::info!(?state, "the router has answered"),
            }
            waker.wake_by_ref();
        }
        if let Ok(Err(_)) = timeout(pause, nudges.changed()).await {
            break;
        }
    }
    _ = timeout(FAREWELL, lease.release()).await;
}
