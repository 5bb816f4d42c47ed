//! Trying the holders of a group that has failed somebody.
//!
//! A peer that gets no sound reply appeals to the root's siblings. Nobody is taken at its word: each
//! reads the object itself, from the root and, if that fails, from the other siblings. One that is
//! failed too accuses whoever is to blame, and appeals to its own leaves. If most of those accuse a
//! peer, [the ring](palmier_overlay::Overlay::accuse) gives its place to the next.

use std::time::Duration;

use palmier_overlay::{Id, Malformed, Map, Siblings, Time};
use palmier_proto::store::{Appeal, Operation, Patience, Reply, Request, message::Body};
use rand::RngExt;

use super::{
    attest::{self, Credit},
    context::Context,
};
use crate::{
    limits::MAX_NAME,
    requests::{Due, Requests, Retry},
};

/// How long a holder has for an answer that holds.
const TRIAL: Retry = Retry::every(Duration::from_millis(1500), Duration::from_secs(6));
/// It is not tried again for this long.
const RECESS: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Root,
    /// A sibling that somebody accuses.
    Suspect,
    /// A sibling that is asked because the root has failed.
    Witness,
}

struct Trial {
    role: Role,
    group: Id,
    object: String,
    request: Request,
    /// Whether the ring has changed since it began. That may hold up any root, and gets it one retrial.
    disturbed: bool,
    is_retrial: bool,
}

#[derive(Default)]
pub(super) struct Jury {
    /// By the leaf that is tried.
    trials: Requests<Id, Trial>,
    recessed: Map<Id, Time>,
}

fn root_of(cx: &Context, group: Id) -> Option<Id> {
    cx.overlay.siblings(group)?.ids.first().copied()
}

/// Accuses a holder of a group, and has the other leaves look for themselves.
pub(super) fn accuse(cx: &mut Context, (peer, group): (Id, Id), object: &str, proven: bool) {
    if !cx.overlay.accuses(peer) && cx.overlay.leaf_set().contains(&peer) {
        cx.overlay.accuse(peer, proven);
        pass_on(cx, (peer, group), object);
    }
}

fn pass_on(cx: &mut Context, (accused, group): (Id, Id), object: &str) {
    let appeal = Body::Appeal(Appeal { object: object.into(), accused: Some(accused.into()) });
    for leaf in cx.overlay.leaf_set().to_vec().into_iter().filter(|&leaf| leaf != accused) {
        cx.send(leaf, Some(group), appeal.clone());
    }
}

/// Shows a juror this peer's own copy of an object.
pub(super) fn testify(
    cx: &mut Context,
    (juror, group): (Id, Id),
    request: &Request,
) -> Result<(), Malformed> {
    if request.write || !matches!(request.operations[..], [Operation { after: None, .. }]) {
        return Err(Malformed("a request should have been routed"));
    }
    let (question, copy) = (attest::question(juror, request), cx.storage.get(group));
    let reply = Reply {
        session: request.session,
        outcomes: attest::read(copy, &question),
        attestations: vec![attest::attest(cx.overlay, group, Some(copy), &question)],
        ..Reply::default()
    };
    cx.send(juror, Some(group), Body::Testimony(reply));
    Ok(())
}

impl Trial {
    fn ask(&self, cx: &mut Context, peer: Id, attempt: u32) {
        let request = Body::Request(Request { attempt, ..self.request.clone() });
        match self.role {
            Role::Root => cx.tell_root(self.group, request),
            _ => cx.send(peer, Some(self.group), request),
        }
    }
}

impl Jury {
    pub(super) fn on_appeal(
        &mut self,
        cx: &mut Context,
        group: Id,
        Appeal { object, accused }: Appeal,
    ) {
        if object.len() > MAX_NAME || cx.overlay.is_rogue() {
            return;
        }
        let (root, accused) = (root_of(cx, group), accused.map(Id::from));
        match accused.or(root) {
            Some(peer) if Some(peer) != root => {
                self.open(cx, (peer, Role::Suspect), (group, &object))
            }
            // The other leaves have let it off so far.
            Some(root)
                if accused.is_none() && cx.overlay.accuses(root) && !self.is_recessed(cx, root) =>
            {
                self.recessed.insert(root, cx.now() + RECESS);
                pass_on(cx, (root, group), &object);
            }
            Some(root) => self.open(cx, (root, Role::Root), (group, &object)),
            None => {}
        }
    }

    /// Returns whether the reply is to one of its own reads.
    pub(super) fn on_reply(&mut self, cx: &mut Context, from: Id, reply: &Reply) -> bool {
        let trial = self.trials.get(from).filter(|trial| trial.request.session == reply.session);
        let Some(&Trial { role, group, ref object, ref request, .. }) = trial else { return false };
        let question = attest::question(cx.me(), request);
        let is_sound = attest::is_genuine(cx.overlay, (group, ""), request, reply)
            && (role == Role::Root
                || attest::is_attested_by(cx.overlay, (group, from), &question, reply));
        let is_backed = |it| {
            attest::credit(cx.overlay, (group, from), (&question, reply), (&it, false))
                != Credit::Short
        };
        if !is_sound {
            accuse(cx, (from, group), object, true);
        } else if role == Role::Root && !cx.overlay.siblings(group).is_some_and(is_backed) {
            return true;
        }
        self.recessed.insert(from, cx.now() + RECESS);
        self.trials.remove(from);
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
                Due::Again(peer, trial, _)
                    if !cx.overlay.is_linked(peer)
                        || trial.role == Role::Root && root_of(cx, trial.group) != Some(peer) =>
                {
                    _ = self.trials.remove(peer)
                }
                Due::Again(peer, trial, attempt) => {
                    trial.ask(cx, peer, attempt.number);
                    let (group, object) = (trial.group, trial.object.clone());
                    let siblings = cx
                        .overlay
                        .siblings(group)
                        .filter(|_| trial.role == Role::Root && attempt.number == 1);
                    for witness in siblings.into_iter().flat_map(|it| it.ids).skip(1) {
                        self.open(cx, (witness, Role::Witness), (group, &object));
                    }
                }
                Due::Expired(peer, trial) if trial.disturbed && !trial.is_retrial => {
                    self.trials.start(cx.now(), peer, Trial { is_retrial: true, ..trial }, TRIAL);
                }
                Due::Expired(peer, trial) => self.conclude(cx, peer, &trial),
            }
        }
    }

    fn is_recessed(&mut self, cx: &Context, peer: Id) -> bool {
        self.recessed.retain(|_, until| cx.now() < *until);
        self.recessed.contains_key(&peer)
    }

    fn open(&mut self, cx: &mut Context, (peer, role): (Id, Role), (group, object): (Id, &str)) {
        let is_leaf = cx.overlay.leaf_set().contains(&peer);
        if !is_leaf
            || cx.overlay.accuses(peer)
            || self.trials.get(peer).is_some()
            || self.is_recessed(cx, peer)
        {
            return;
        }
        let request = Request {
            asker: cx.overlay.contact().encode(),
            session: Some(Id::from(cx.overlay.random().random::<u128>()).into()),
            operations: vec![Operation { object: object.into(), ..Operation::default() }],
            patience: Patience::Hurried.into(),
            attested: true,
            ..Request::default()
        };
        let trial = Trial {
            role,
            group,
            object: object.into(),
            request,
            disturbed: false,
            is_retrial: false,
        };
        trial.ask(cx, peer, 0);
        self.trials.start(cx.now(), peer, trial, TRIAL);
    }

    /// A root is not to blame if too many of its siblings have failed for any root to be believed.
    fn conclude(
        &mut self,
        cx: &mut Context,
        peer: Id,
        &Trial { role, group, ref object, .. }: &Trial,
    ) {
        let has_failed = |it: &Id| {
            cx.overlay.accuses(*it) || self.trials.get(*it).is_some_and(|it| it.role != Role::Root)
        };
        let culprits = match (role, cx.overlay.siblings(group)) {
            (Role::Suspect, _) => vec![peer],
            (Role::Root, Some(Siblings { ids, majority })) => {
                let failed = Vec::from_iter(ids.iter().copied().filter(has_failed));
                if ids.len() - failed.len() < majority { failed } else { vec![peer] }
            }
            _ => Vec::new(),
        };
        culprits.into_iter().for_each(|it| accuse(cx, (it, group), object, false));
    }
}
