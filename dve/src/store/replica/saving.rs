//! A holder's answers, which wait until the disk has what they vouch for.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    time::Duration,
};

use bytes::Bytes;
use palmier_overlay::{Alarm, Id};
use palmier_proto::store::{Answer, answer::Kind, message::Body};

use crate::store::{
    Output,
    context::Context,
    storage::{Dirty, layout, votes::Votes},
};

/// How soon a disk that has failed is tried again.
const RETRY: Duration = Duration::from_secs(2);

/// The root, the group if the order was about one, and the answer.
type Answers = Vec<(Id, Option<Id>, Answer)>;

#[derive(Default)]
pub(in crate::store) struct Saving {
    /// The answers that wait for the next save.
    pub(super) waiting: Answers,
    pub(super) retry: Alarm,
    /// What the layer above wants kept, and the disk lacks.
    annex: BTreeMap<Id, Bytes>,
    under_way: Option<Save>,
    failing: bool,
    /// The power of two of the room that roots were last told of.
    announced: Option<u32>,
}

struct Save {
    has_votes: bool,
    annex: BTreeMap<Id, Bytes>,
    changes: Dirty,
    answers: Answers,
}

impl Saving {
    pub(in crate::store) fn is_busy(&self) -> bool {
        self.under_way.is_some()
    }

    /// How many groups are on their way to the disk.
    pub(in crate::store) fn groups(&self) -> usize {
        self.under_way.as_ref().map_or(0, |save| save.changes.len())
    }

    pub(in crate::store) fn keep(
        &mut self,
        cx: &mut Context,
        votes: &mut Votes,
        (key, value): (Id, Bytes),
    ) {
        self.annex.insert(key, value);
        self.flush(cx, votes);
    }

    /// Saves all that has changed together, unless a save is under way.
    pub(super) fn flush(&mut self, cx: &mut Context, votes: &mut Votes) {
        if self.is_busy() {
            return;
        }
        let mut batch = Vec::new();
        let has_votes = take(&mut votes.dirty) && cx.storage.is_durable() && votes.incarnation != 0;
        if has_votes {
            layout::save_votes(votes, &mut batch);
        }
        let (changes, annex) = (cx.storage.save(&mut batch), take(&mut self.annex));
        layout::save_annex(&annex, &mut batch);
        let mut answers = take(&mut self.waiting);
        mark_unsaved(&mut answers, false, &cx.storage.unsaved);
        if batch.is_empty() {
            self.answer(cx, votes, answers);
        } else {
            self.under_way = Some(Save { has_votes, annex, changes, answers });
            cx.emit(Output::Save(batch));
        }
    }

    pub(in crate::store) fn on_saved(&mut self, cx: &mut Context, votes: &mut Votes, ok: bool) {
        let Some(Save { has_votes, annex, changes, mut answers }) = self.under_way.take() else {
            return;
        };
        self.failing = !ok;
        if !ok {
            mark_unsaved(&mut answers, has_votes, &changes);
            votes.dirty |= has_votes;
            self.annex = annex.into_iter().chain(take(&mut self.annex)).collect();
            cx.storage.unsave(changes);
            self.retry.set(cx.now() + RETRY);
        }
        self.answer(cx, votes, answers);
        if ok || !self.waiting.is_empty() {
            self.flush(cx, votes);
        }
    }

    fn answer(&mut self, cx: &mut Context, votes: &Votes, mut answers: Answers) {
        let failing = self.failing;
        let room = if failing { 0 } else { cx.storage.room() };
        // So no root counts on more than twice the room that there is.
        let size = room.checked_ilog2().unwrap_or(0);
        if self.announced.replace(size).is_some_and(|old| old != size) {
            let roots = votes.iter().filter_map(|(_, it)| Some((it.root?, it.promised)));
            for (root, epoch) in roots.collect::<BTreeSet<_>>() {
                answers.push((root, None, Answer { epoch, ..Answer::default() }));
            }
        }
        let mut answers = answers.into_iter().peekable();
        while let Some((root, group, answer)) = answers.next() {
            let implied = answers.peek().is_some_and(|(next, _, later)| {
                (*next, later.epoch) == (root, answer.epoch) && later.serial > answer.serial
            });
            if answer.kind.is_some() || !answer.attestations.is_empty() || !implied {
                cx.send(root, group, Body::Answer(Answer { room, failing, ..answer }));
            }
        }
    }
}

/// Corrects the answers that vouch for what the disk lacks: the `votes`, or these groups.
fn mark_unsaved(answers: &mut Answers, votes: bool, groups: &Dirty) {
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
