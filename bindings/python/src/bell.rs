//! How a peer's thread tells Python that there is news, without taking the GIL.

use std::{
    collections::BTreeSet,
    mem,
    sync::Arc,
    task::{Wake, Waker},
};

use parking_lot::{Condvar, Mutex};
use pyo3::prelude::*;

/// What there is news of: a ticket, or with `None` the events.
type Key = Option<u64>;

#[pyclass(frozen, module = "palmier._native")]
#[derive(Clone, Default)]
pub(crate) struct Bell(Arc<(Mutex<News>, Condvar)>);

#[derive(Default)]
struct News {
    keys: BTreeSet<Key>,
    closed: bool,
}

#[pymethods]
impl Bell {
    /// Blocks until there is news. It gives none only once the bell is closed.
    fn wait(&self, py: Python<'_>) -> Vec<Key> {
        let (news, changed) = &*self.0;
        py.detach(|| {
            let mut news = news.lock();
            changed.wait_while(&mut news, |it| it.keys.is_empty() && !it.closed);
            Vec::from_iter(mem::take(&mut news.keys))
        })
    }
}

impl Bell {
    pub(crate) fn waker(&self, key: Key) -> Waker {
        Arc::new(Rope(self.clone(), key)).into()
    }

    pub(crate) fn close(&self) {
        self.change(|news| news.closed = true);
    }

    fn change(&self, change: impl FnOnce(&mut News)) {
        let (news, changed) = &*self.0;
        change(&mut news.lock());
        changed.notify_one();
    }
}

struct Rope(Bell, Key);

impl Wake for Rope {
    fn wake(self: Arc<Self>) {
        self.0.change(|news| _ = news.keys.insert(self.1));
    }
}
