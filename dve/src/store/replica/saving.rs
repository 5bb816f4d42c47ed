//! A holder's answers, which wait until the disk has what they vouch for.

use std::{collections::BTreeSet, time::Duration};

use palmier_overlay::{Alarm, Id};
use palmier_proto::{
    folder::SavedVotes,
    store::{Answer, answer::Kind, message::Body},
};

use super::{Replica, layout, storage::Changes};
use crate::store::{Output, context::Context};

/// How soon a disk that has failed is tried again.
const RETRY: Duration = Duration::from_secs(2);

/// The root, the group if the order was about one, and the answer.
type Answers = Vec<(Id, Option<Id>, Answer)>;

#[derive(Default)]
pub(super) struct Saving {
    pub(super) votes_changed: bool,
    pub(super) retry: Alarm,
    waiting: Answers,
    under_way: Option<Save>,
    failing: bool,
    /// The power of two of the room that roots were last told of.
    announced: Option<u32>,
}

struct Save {
    votes: bool,
    changes: Changes,
    answers: Answers,
}

impl Saving {
    pub(super) fn add(&mut self, root: Id, group: Option<Id>, answer: Answer) {
        self.waiting.push((root, group, answer));
    }
}

impl Replica {
    pub(in crate::store) fn is_saving(&self) -> bool {
        self.saving.under_way.is_some()
    }

    /// How many groups a peer with a disk has only in memory.
    pub(in crate::store) fn unsaved(&self) -> usize {
        let under_way = self.saving.under_way.as_ref().map_or(0, |save| save.changes.len());
        under_way + self.storage.unsaved().len()
    }

    /// Saves all that has changed together, unless a save is under way.
    pub(super) fn flush(&mut self, cx: &mut Context) {
        if self.is_saving() {
            return;
        }
        let mut batch = Vec::new();
        let votes = self.storage.is_durable() && self.life != 0 && self.saving.votes_changed;
        if votes {
            let (life, original, ranges) = (self.life, self.original, self.votes.save());
            let keepers = self.keepers.iter().map(|&id| id.into()).collect();
            layout::save_votes(&SavedVotes { life, original, ranges, keepers }, &mut batch);
        }
        self.saving.votes_changed = false;
        let changes = self.storage.save(&mut batch);
        let mut answers = std::mem::take(&mut self.saving.waiting);
        mark_unsaved(&mut answers, false, self.storage.unsaved());
        if batch.is_empty() {
            self.answer(cx, answers);
        } else {
            self.saving.under_way = Some(Save { votes, changes, answers });
            cx.emit(Output::Save(batch));
        }
    }

    pub(in crate::store) fn on_saved(&mut self, cx: &mut Context, ok: bool) {
        let Some(Save { votes, changes, mut answers }) = self.saving.under_way.take() else {
            return;
        };
        self.saving.failing = !ok;
        if !ok {
            mark_unsaved(&mut answers, votes, &changes);
            self.saving.votes_changed |= votes;
            self.storage.unsave(changes);
            self.saving.retry.set(cx.now() + RETRY);
        }
        self.answer(cx, answers);
        if ok || !self.saving.waiting.is_empty() {
            self.flush(cx);
        }
    }

    fn answer(&mut self, cx: &mut Context, mut answers: Answers) {
        let failing = self.saving.failing;
        let room = if failing { 0 } else { self.storage.room() };
        // So no root counts on more than twice the room that there is.
        let size = room.checked_ilog2().unwrap_or(0);
        if self.saving.announced.replace(size).is_some_and(|old| old != size) {
            let roots = self.votes.iter().filter_map(|(_, it)| Some((it.root?, it.promised)));
            for (root, epoch) in roots.collect::<BTreeSet<_>>() {
                answers.push((root, None, Answer { epoch, ..Answer::default() }));
            }
        }
        let mut answers = answers.into_iter().peekable();
        while let Some((root, group, answer)) = answers.next() {
            let implied = answers.peek().is_some_and(|(next, _, later)| {
                (*next, later.epoch) == (root, answer.epoch) && later.serial > answer.serial
            });
            if answer.kind.is_some() || !implied {
                cx.send(root, group, Body::Answer(Answer { room, failing, ..answer }));
            }
        }
    }
}

fn mark_unsaved(answers: &mut Answers, votes: bool, groups: &Changes) {
    for (_, group, answer) in answers {
        match &mut answer.kind {
            Some(Kind::Promise(_) | Kind::Accepted(_)) if votes => {}
            Some(Kind::Promise(promise)) => {
                promise.unsaved = !groups.is_empty();
                continue;
            }
            None if group.is_some_and(|group| groups.contains_key(&group)) => {}
            _ => continue,
        }
        answer.kind = Some(Kind::Unsaved(true));
    }
}
