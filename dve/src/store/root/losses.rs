//! Telling authors of their lost writes, until each has acknowledged.

use std::{collections::BTreeMap, time::Duration};

use palmier_overlay::{Id, Time, backoff};
use palmier_proto::store::{Conflict, Loss, message::Body};

use crate::store::{context::Context, copy::Copy};

/// The first and the longest wait between notices. An author may be away for long.
const TELL_SOON: Duration = Duration::from_secs(1);
const TELL_LATE: Duration = Duration::from_secs(120);
/// The most notices that an author is sent at once. One that has let so many passes go unanswered
/// is sent only one.
const BURST: usize = 32;
const SILENT: u32 = 3;

#[derive(Default)]
pub(super) struct Losses {
    /// When each author is told next, and how often it has been since it last answered.
    authors: BTreeMap<Id, (Time, u32)>,
}

impl Losses {
    /// An author has shown that it is there. Returns whether it has anything to hear.
    pub(super) fn hurry(&mut self, author: Id) -> bool {
        self.authors.remove(&author).is_some()
    }

    /// Sends the notices that are due. All of `copy` must be confirmed.
    pub(super) fn tend(&mut self, cx: &mut Context, (group, copy): (Id, &Copy), provisional: bool) {
        let mut due = BTreeMap::<Id, Vec<&Loss>>::new();
        for loss in copy.losses() {
            loss.authors
                .iter()
                .for_each(|&author| due.entry(author.into()).or_default().push(loss));
        }
        self.authors.retain(|author, _| due.contains_key(author));
        for (author, losses) in due {
            let (next, passes) = self.authors.entry(author).or_default();
            if !cx.is_due(group, *next) {
                continue;
            }
            for loss in losses.into_iter().take(if *passes < SILENT { BURST } else { 1 }) {
                let winner = copy.object(&loss.object, provisional);
                let conflict = Conflict {
                    name: copy.name.clone(),
                    loss: Some(Loss { authors: Vec::new(), ..loss.clone() }),
                    value: winner.value,
                    version: winner.version,
                    provisional: winner.provisional,
                };
                cx.route_to(author, Some(group), Body::Conflict(conflict));
            }
            *next = cx.after(group, backoff(TELL_SOON, *passes, TELL_LATE));
            *passes = passes.saturating_add(1);
        }
    }
}
