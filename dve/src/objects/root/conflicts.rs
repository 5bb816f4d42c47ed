//! Telling authors of their lost writes, until each has acknowledged.

use std::{collections::BTreeMap, time::Duration};

use palmier_overlay::Time;
use palmier_proto::objects::{Conflict, Entry, Record, message::Body};

use crate::objects::{
    context::{Context, backoff},
    record::{History, is_same_write},
    state::State,
};

/// The first and the longest wait between notices. An author may be away for long.
const TELL_SOON: Duration = Duration::from_secs(1);
const TELL_LATE: Duration = Duration::from_secs(120);
/// The most notices that go out at once, and the pause before the next ones.
const BURST: usize = 64;
const PAUSE: Duration = Duration::from_millis(200);
/// The most acknowledgements that wait for a round.
const MAX_TOLD: usize = 4096;

#[derive(Default)]
pub(super) struct Conflicts {
    next: Time,
    passes: u32,
    /// How many notices of this pass have gone.
    sent: usize,
    told: Vec<Conflict>,
}

impl Conflicts {
    pub(super) fn hurry(&mut self) {
        (self.next, self.passes, self.sent) = (Time::ZERO, 0, 0);
    }

    pub(super) fn on_told(&mut self, told: Conflict) {
        if self.told.len() < MAX_TOLD {
            self.told.push(told);
        }
    }

    /// Sends the notices that are due. All of `state` must be confirmed.
    pub(super) fn tend(&mut self, cx: &mut Context, state: &State) {
        if state.disputed().next().is_none() || !cx.is_due(self.next) {
            return;
        }
        let untold =
            state.disputed().flat_map(|record| record.untold().map(move |it| (record, it)));
        let mut untold = untold.skip(self.sent);
        for (record, &lost) in untold.by_ref().take(BURST) {
            let conflict = Conflict {
                object: record.name.clone(),
                lost: Some(lost),
                name: state.head.name.clone(),
                value: record.value.clone(),
                version: record.version,
            };
            cx.route_to(lost.author.unwrap_or_default().into(), Body::Conflict(conflict));
        }
        if untold.next().is_some() {
            (self.next, self.sent) = (cx.after(PAUSE), self.sent + BURST);
        } else {
            (self.next, self.sent) = (cx.after(backoff(TELL_SOON, self.passes, TELL_LATE)), 0);
            self.passes = self.passes.saturating_add(1);
        }
    }

    /// The entry that notes the acknowledgements so far, if any is new.
    pub(super) fn acknowledgements(&mut self, state: &State) -> Option<Entry> {
        let mut records = BTreeMap::<String, Record>::new();
        for Conflict { object, lost, .. } in self.told.drain(..) {
            let (Some(record), Some(lost)) = (state.record(&object), lost) else { continue };
            let mut marks = record.overruled.iter();
            if let Some(at) = marks.position(|mark| !mark.told && is_same_write(mark, &lost)) {
                records.entry(object).or_insert_with(|| record.clone()).overruled[at].told = true;
                // It leaves the list, and those behind it move up.
                self.sent = self.sent.saturating_sub(1);
                self.passes = 0;
            }
        }
        (!records.is_empty())
            .then(|| Entry { records: records.into_values().collect(), ..Entry::default() })
    }
}
