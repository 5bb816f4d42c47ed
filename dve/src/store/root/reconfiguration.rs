//! Moving a trunk to the peers that should hold it, one agreed configuration at a time.
//!
//! This is Vertical Paxos. Voters agree on a configuration, and every replica that it names has
//! every confirmed write. So a majority of the voters and any one replica carry a trunk on.

use std::sync::Arc;

use palmier_overlay::Id;
use palmier_proto::store::{Configuration, Voter};

use super::holders::{Holder, Holders};
use crate::store::{
    context::Context,
    ranges::{ballot, id_of},
};

/// The voters in reach are too few, or no replica is, so the epoch is over.
pub(super) struct NoQuorum;

/// The trunk of some keys, as their root holds it.
#[derive(Clone, PartialEq)]
pub(super) struct Trunk {
    /// The latest, which is only proposed while there are `outgoing` replicas.
    pub(super) configuration: Arc<Configuration>,
    /// The replicas of the last one that was agreed on.
    pub(super) outgoing: Option<Vec<Voter>>,
    /// Whether any has been agreed on in this epoch.
    pub(super) serving: bool,
}

impl Trunk {
    /// Starts a new line. Nothing has been confirmed on it, so any peer can be its replica.
    pub(super) fn start(holders: &Holders, line: u64, step: u64) -> Option<Self> {
        let present = |ids: &[Id]| -> Vec<_> {
            let present = holders.promised().filter(|(id, _)| ids.contains(id));
            present.map(|(_, holder)| holder.voter).collect()
        };
        let (voters, replicas) = (present(&holders.voters), present(&holders.replicas));
        let epoch = holders.epoch;
        let first = Configuration { line, epoch, step, voters, former: Vec::new(), replicas };
        (!first.replicas.is_empty()).then(|| Self {
            configuration: first.into(),
            outgoing: Some(Vec::new()),
            serving: false,
        })
    }

    /// Counts the votes on a proposal, and makes the next. Voters change as in Raft: both sets must
    /// agree before the new one stands alone.
    pub(super) fn step(
        &mut self,
        cx: &Context,
        holders: &Holders,
        step: u64,
    ) -> Result<(), NoQuorum> {
        let last = &*self.configuration;
        let mut next = Configuration { epoch: holders.epoch, step, ..last.clone() };
        if self.outgoing.is_some() {
            let voted = |it: &Voter| holders.present(it).is_some_and(|it| it.accepted >= last.step);
            if !is_quorum(last, voted) {
                let may_pass = is_quorum(last, |it| holders.present(it).is_some());
                return if may_pass { Ok(()) } else { Err(NoQuorum) };
            }
            self.outgoing = None;
            self.serving = true;
            next.former.clear();
        }
        next.replicas = next_replicas(cx, holders, &last.replicas, self.serving);
        if next.replicas.is_empty() {
            return Err(NoQuorum);
        }
        let urgent = !self.serving || next.replicas != last.replicas;
        let awaited = |id| holders.all.get(id).is_some_and(|it: &Holder| it.is_expected(cx.now()));
        if next.former.is_empty() && (urgent || !holders.voters.iter().any(awaited)) {
            // A voter that is only slow to answer stays one.
            let voter_of = |&id: &Id| match holders.all.get(&id) {
                Some(holder) if holder.has_promised() => Some(holder.voter),
                _ => next.voters.iter().find(|voter| id_of(voter) == id).copied(),
            };
            let voters: Vec<_> = holders.voters.iter().filter_map(voter_of).collect();
            let present = voters.iter().filter(|voter| holders.present(voter).is_some()).count();
            if voters != next.voters && 2 * present > voters.len() {
                next.former = std::mem::replace(&mut next.voters, voters);
            }
        }
        if urgent || !next.former.is_empty() {
            self.outgoing = Some(if self.serving { last.replicas.clone() } else { Vec::new() });
        } else if last.former.is_empty() {
            return Ok(());
        }
        self.configuration = next.into();
        Ok(())
    }
}

/// Replicas go when they are lost, and when they hold up writes that enough others could confirm.
/// They come once they have every copy, and then those that are no longer near go.
fn next_replicas(cx: &Context, holders: &Holders, old: &[Voter], serving: bool) -> Vec<Voter> {
    let mut replicas: Vec<_> =
        old.iter().filter(|it| holders.present(it).is_some()).copied().collect();
    let has_room = |id: Id| holders.all.get(&id).is_some_and(|holder| !holder.full);
    let is_fit = |id: Id| has_room(id) && holders.is_prompt(cx, id);
    if 2 * replicas.iter().filter(|it| is_fit(id_of(it))).count() > replicas.len() {
        replicas.retain(|replica| is_fit(id_of(replica)));
    }
    let mut complete = serving;
    for (id, holder) in holders.replicas.iter().filter_map(|id| holders.all.get_key_value(id)) {
        if replicas.contains(&holder.voter) {
            continue;
        } else if serving && holder.synced.is_some_and(|serial| serial <= holder.answered) {
            replicas.push(holder.voter);
        } else {
            complete &= !is_fit(*id) && !holder.is_expected(cx.now());
        }
    }
    if replicas.iter().any(|replica| has_room(id_of(replica))) {
        replicas.retain(|replica| has_room(id_of(replica)));
    }
    let is_near = |replica: &Voter| holders.replicas.contains(&id_of(replica));
    if complete && replicas.iter().any(is_near) {
        replicas.retain(is_near);
    }
    replicas.sort_by_key(id_of);
    replicas
}

/// Whether enough of a configuration's peers have promised, each as `holder_of` finds it. One that
/// has since gone over to another line has forgotten how this one went on.
pub(super) fn is_viable<'a>(
    key: u128,
    configuration: &Configuration,
    holder_of: impl Fn(&Voter) -> Option<&'a Holder>,
) -> bool {
    let counts = |voter: &Voter| {
        holder_of(voter).is_some_and(|holder| {
            let known = holder.range(key).and_then(|range| range.configuration.as_ref());
            known.is_none_or(|known| {
                known.line == configuration.line || ballot(known) < ballot(configuration)
            })
        })
    };
    is_quorum(configuration, counts) && configuration.replicas.iter().any(counts)
}

pub(super) fn is_quorum(configuration: &Configuration, counts: impl Fn(&Voter) -> bool) -> bool {
    let Configuration { voters, former, .. } = configuration;
    let is_majority = |set: &[Voter]| 2 * set.iter().filter(|it| counts(it)).count() > set.len();
    is_majority(voters) && (former.is_empty() || is_majority(former))
}
