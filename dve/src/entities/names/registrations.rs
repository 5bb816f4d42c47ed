//! The owner's side of the directory: when each of its names is next registered.

use std::{sync::Arc, time::Duration};

use palmier_overlay::{Id, Malformed, Map, Time, Timers};
use palmier_proto::names::{Postponement, message::Body};
use rand::RngExt;

use super::{LONGEST_WAIT, RENEWAL, name_key};
use crate::{context::Context, entities::own::Owned};

/// At most this many names are registered in this long, so that a mass spawn floods no link.
const BURST: usize = 64;
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(in crate::entities) struct Registrations {
    names: Map<Id, Arc<str>>,
    timers: Timers<Id>,
    resumes: Time,
}

impl Registrations {
    pub(in crate::entities) fn add(&mut self, cx: &Context, name: Arc<str>) {
        let key = name_key(cx, &name);
        self.names.insert(key, name);
        self.timers.reset(key, cx.now());
    }

    pub(super) fn postpone(
        &mut self,
        cx: &Context,
        postponement: Postponement,
    ) -> Result<(), Malformed> {
        let Postponement { key, wait_seconds } = postponement;
        let (key, wait) = (Id::required(key)?, Duration::from_secs(wait_seconds.into()));
        if self.names.contains_key(&key) {
            self.timers.reset(key, cx.now() + wait.clamp(RENEWAL, LONGEST_WAIT));
        }
        Ok(())
    }

    pub(super) fn deadline(&self) -> Time {
        self.timers.next().max(self.resumes)
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context, owned: &Owned) {
        let (now, mut sent) = (cx.now(), 0);
        while sent < BURST
            && self.resumes <= now
            && let Some(key) = self.timers.pop(now)
        {
            if self.names.get(&key).is_none_or(|name| owned.named(name).is_none()) {
                self.names.swap_remove(&key);
                continue;
            }
            let wait = if cx.route(key, (0, Body::Register(true))) { RENEWAL } else { PAUSE };
            self.timers.set(key, now + wait.mul_f64(cx.overlay.random().random_range(0.9..1.1)));
            sent += 1;
        }
        if sent > 0 {
            self.resumes = now + PAUSE;
        }
    }
}
