//! Trying a root that has failed somebody.
//!
//! A peer that gets no sound reply appeals to the root's siblings. Nobody is taken at its word: each
//! reads the object itself. One that the root fails too accuses it, and appeals to its own leaves. If
//! most of those accuse it, [the ring](palmier_overlay::Overlay::accuse) gives its keys to the next.

use std::time::Duration;

use palmier_overlay::{Id, Map, Time};
use palmier_proto::store::{Operation, Patience, Reply, Request, message::Body};
use rand::RngExt;

use super::{
    attest::{self, Credit},
    context::Context,
};
use crate::{
    limits::MAX_NAME,
    requests::{Due, Requests, Retry},
};

/// How long a root has for a reply that holds.
const TRIAL: Retry = Retry::every(Duration::from_millis(1500), Duration::from_secs(6));
/// A root that has passed is not tried again for this long.
const ACQUITTAL: Duration = Duration::from_secs(3);

struct Trial {
    group: Id,
    request: Request,
    /// Whether the ring has changed since it began. That may hold up any root, and gets it one retrial.
    disturbed: bool,
    is_retrial: bool,
}

#[derive(Default)]
pub(super) struct Jury {
    /// By the root, which is a leaf.
    trials: Requests<Id, Trial>,
    acquitted: Map<Id, Time>,
}

/// The leaf that owns a group's key.
fn root_of(cx: &Context, group: Id) -> Option<Id> {
    let root = *cx.overlay.siblings(group)?.ids.first()?;
    cx.overlay.leaf_set().contains(&root).then_some(root)
}

/// Accuses a root, and has the other leaves look for themselves.
pub(super) fn accuse(cx: &mut Context, (root, group): (Id, Id), object: &str, proven: bool) {
    if !cx.overlay.accuses(root) && cx.overlay.leaf_set().contains(&root) {
        cx.overlay.accuse(root, proven);
        for leaf in cx.overlay.leaf_set().to_vec().into_iter().filter(|&leaf| leaf != root) {
            cx.send(leaf, Some(group), Body::Appeal(object.into()));
        }
    }
}

impl Jury {
    pub(super) fn on_appeal(&mut self, cx: &mut Context, group: Id, object: String) {
        self.acquitted.retain(|_, until| cx.now() < *until);
        let is_open = |root: &Id| {
            self.trials.get(*root).is_none()
                && !self.acquitted.contains_key(root)
                && !cx.overlay.accuses(*root)
        };
        let Some(root) = root_of(cx, group)
            .filter(is_open)
            .filter(|_| object.len() <= MAX_NAME && !cx.overlay.is_rogue())
        else {
            return;
        };
        let request = Request {
            asker: cx.overlay.contact().encode(),
            session: Some(Id::from(cx.overlay.random().random::<u128>()).into()),
            operations: vec![Operation { object, ..Operation::default() }],
            patience: Patience::Hurried.into(),
            attested: true,
            ..Request::default()
        };
        cx.tell_root(group, Body::Request(request.clone()));
        self.trials.start(
            cx.now(),
            root,
            Trial { group, request, disturbed: false, is_retrial: false },
            TRIAL,
        );
    }

    /// Returns whether the reply is to one of its own reads.
    pub(super) fn on_reply(&mut self, cx: &mut Context, root: Id, reply: &Reply) -> bool {
        let trial = self.trials.get(root).filter(|trial| trial.request.session == reply.session);
        let Some(&Trial { group, ref request, .. }) = trial else { return false };
        let (question, siblings) = (attest::question(cx.me(), request), cx.overlay.siblings(group));
        if !attest::is_genuine(cx.overlay, (group, ""), request, reply) {
            accuse(cx, (root, group), &question.objects[0], true);
            self.trials.remove(root);
        } else if siblings.is_some_and(|it| {
            attest::credit(cx.overlay, (group, Some(root)), (&question, reply), (&it, false))
                != Credit::Short
        }) {
            self.acquitted.insert(root, cx.now() + ACQUITTAL);
            self.trials.remove(root);
        }
        true
    }

    pub(super) fn on_ring_changed(&mut self) {
        self.trials.values_mut().for_each(|trial| trial.disturbed = true);
    }

    pub(super) fn deadline(&self) -> Time {
        self.trials.deadline()
    }

    pub(super) fn on_deadline(&mut self, cx: &mut Context) {
        while let Some(due) = self.trials.next_due(cx.now()) {
            match due {
                // One that is late or gone is the ring's own concern.
                Due::Again(root, trial, _)
                    if root_of(cx, trial.group) != Some(root) || !cx.overlay.is_linked(root) =>
                {
                    _ = self.trials.remove(root)
                }
                Due::Again(_, Trial { group, request, .. }, attempt) => {
                    cx.tell_root(
                        *group,
                        Body::Request(Request { attempt: attempt.number, ..request.clone() }),
                    );
                }
                Due::Expired(root, trial) if trial.disturbed && !trial.is_retrial => {
                    self.trials.start(cx.now(), root, Trial { is_retrial: true, ..trial }, TRIAL);
                }
                Due::Expired(root, Trial { group, request, .. }) => {
                    accuse(cx, (root, group), &request.operations[0].object, false)
                }
            }
        }
    }
}
