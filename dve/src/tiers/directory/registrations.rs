//! The owner's side of the directory: when each of its names is next registered.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use palmier_overlay::{Id, Malformed, Map, Time};
use palmier_proto::interest::{Postponement, errand::Body};
use rand::RngExt;

use super::{LONGEST_WAIT, RENEWAL, name_key};
use crate::tiers::{Context, entities::Entities};

/// At most this many names are registered in this long, so that a mass spawn floods no link.
const BURST: usize = 64;
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(in crate::tiers) struct Registrations {
    names: Map<Id, (Arc<str>, Time)>,
    queue: BTreeSet<(Time, Id)>,
    resumes: Time,
}

impl Registrations {
    pub(in crate::tiers) fn add(&mut self, cx: &Context, name: Arc<str>) {
        self.schedule(name_key(cx, &name), name, cx.now());
    }

    pub(super) fn postpone(
        &mut self,
        cx: &Context,
        postponement: Postponement,
    ) -> Result<(), Malformed> {
        let Postponement { key, wait_seconds } = postponement;
        let (key, wait) = (Id::required(key)?, Duration::from_secs(wait_seconds.into()));
        if let Some((name, _)) = self.names.get(&key) {
            self.schedule(key, name.clone(), cx.now() + wait.clamp(RENEWAL, LONGEST_WAIT));
        }
        Ok(())
    }

    pub(super) fn deadline(&self) -> Time {
        self.queue.first().map_or(Time::NEVER, |&(due, _)| due.max(self.resumes))
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context, entities: &Entities) {
        let (now, mut sent) = (cx.now(), 0);
        while self.deadline() <= now
            && let Some((_, key)) = self.queue.pop_first()
        {
            let name = self.names.swap_remove(&key).map(|(name, _)| name);
            let Some(name) = name.filter(|name| entities.named(name).is_some()) else { continue };
            let wait = if cx.route_errand(key, 0, Body::Register(true)) { RENEWAL } else { PAUSE };
            let wait = wait.mul_f64(cx.overlay.random().random_range(0.9..1.1));
            self.schedule(key, name, now + wait);
            sent += 1;
            if sent == BURST {
                break;
            }
        }
        if sent > 0 {
            self.resumes = now + PAUSE;
        }
    }

    fn schedule(&mut self, key: Id, name: Arc<str>, due: Time) {
        if let Some((_, old)) = self.names.insert(key, (name, due)) {
            self.queue.remove(&(old, key));
        }
        self.queue.insert((due, key));
    }
}
