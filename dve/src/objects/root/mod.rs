//! A peer as the owner of a group's key: it takes over, serves, and gives way.

mod audience;
mod conflicts;
mod holders;
mod inbox;
mod places;
mod reign;
mod round;
mod takeover;

use std::time::Duration;

use palmier_overlay::{Contact, Id, Malformed, Time, Watch};
use palmier_proto::objects::{Answer, Conflict, Restore, Sync, answer};
use rand::RngExt;

pub(super) use self::{
    audience::{answer_empty, reject},
    inbox::Asked,
};
use self::{
    holders::{Configuration, Fault, Holders, Stage},
    inbox::Inbox,
    reign::Reign,
    takeover::{Progress, Takeover},
};
use super::{
    Output,
    context::{Context, backoff},
    state::Position,
};

/// The first and the longest rest between epochs, so that two roots do not starve each other.
const REST_SOON: Duration = Duration::from_millis(200);
const REST_LATE: Duration = Duration::from_secs(2);
/// An epoch that has lasted this long is followed without a rest.
const STEADY: Duration = Duration::from_secs(5);

enum Phase {
    Resting(Time),
    Taking(Takeover),
    Serving(Box<Reign>),
    /// The group has no objects, so there is nothing to keep.
    Vacant,
}

pub(super) struct Root {
    phase: Phase,
    holders: Holders,
    inbox: Inbox,
    /// The latest epoch that anyone is known to have been promised.
    latest: u64,
    began: Time,
    /// How many epochs in a row were short.
    rests: u32,
    /// Until when the lack of a copy does not prove the lack of objects.
    doubt: Time,
}

impl Root {
    pub(super) fn new(promised: u64, doubt: Time) -> Self {
        Self {
            phase: Phase::Resting(Time::ZERO),
            holders: Holders::default(),
            inbox: Inbox::default(),
            latest: promised,
            began: Time::ZERO,
            rests: 0,
            doubt,
        }
    }

    pub(super) fn is_vacant(&self) -> bool {
        matches!(self.phase, Phase::Vacant)
    }

    pub(super) fn is_serving(&self) -> bool {
        matches!(self.phase, Phase::Serving(_))
    }

    pub(super) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        list.extend(self.holders.all.keys().map(|&holder| (holder, Watch::Loose)));
    }

    pub(super) fn on_request(&mut self, asked: Asked) {
        self.inbox.add_request(asked);
    }

    pub(super) fn on_sync(&mut self, member: Contact, sync: Sync) {
        self.inbox.add_sync(member, sync);
    }

    pub(super) fn on_restore(&mut self, member: Id, restore: Restore) {
        self.inbox.add_restore(member, restore);
    }

    pub(super) fn on_told(&mut self, told: Conflict) {
        if let Phase::Serving(reign) = &mut self.phase {
            reign.on_told(told);
        }
    }

    pub(super) fn on_offer(&mut self, cx: &mut Context, holder: &Contact, promised: u64) {
        self.outbid(cx, promised);
        self.begin_if_due(cx);
        if !matches!(self.phase, Phase::Resting(_)) {
            self.holders.welcome(cx, holder);
        }
    }

    pub(super) fn on_answer(
        &mut self,
        cx: &mut Context,
        from: Id,
        answer: Answer,
    ) -> Result<(), Malformed> {
        let current = answer.epoch == self.holders.epoch;
        let Some(holder) = self.holders.all.get_mut(&from).filter(|_| current) else {
            return Ok(());
        };
        holder.hear(cx.now());
        // Answers to the rounds of a holder that has since failed come before its next promise.
        let awaited = match holder.stage {
            Stage::Following { .. } => answer.round != 0,
            _ => holder.owes_answer() && answer.round == 0,
        };
        match (answer.kind, &mut holder.stage) {
            (Some(answer::Kind::Refused(promised)), _) if promised > answer.epoch => {
                self.outbid(cx, promised);
            }
            _ if !awaited => {}
            (Some(answer::Kind::Accepted(_)), Stage::Following { accepted, .. }) => {
                *accepted = Some(answer.round);
            }
            (Some(answer::Kind::Promise(head)), Stage::Asked) => {
                let (position, configuration) = ((&head).into(), Configuration::decode(&head)?);
                (holder.stage, holder.fault) = (Stage::Promised(position), None);
                if let Phase::Taking(takeover) = &mut self.phase {
                    takeover.on_promise(position, configuration);
                }
            }
            (Some(answer::Kind::Copy(copy)), &mut Stage::Fetching(position))
                if copy.head.as_ref().map(Position::from) == Some(position) =>
            {
                holder.stage = Stage::Promised(position);
                match &mut self.phase {
                    Phase::Taking(takeover) => takeover.on_copy(position, copy),
                    Phase::Serving(reign) => reign.absorb(&mut self.inbox, copy),
                    _ => {}
                }
            }
            (Some(answer::Kind::DiskFailed(_)), _) => {
                holder.fail(cx, Fault::Disk);
                if let Phase::Serving(reign) = &mut self.phase {
                    reign.on_disk_failed(answer.round);
                }
            }
            _ => holder.fail(cx, Fault::Link),
        }
        Ok(())
    }

    pub(super) fn on_lost(&mut self, cx: &mut Context, peer: Id) {
        if let Some(holder) = self.holders.all.get_mut(&peer) {
            holder.fail(cx, Fault::Link);
        }
        if let Phase::Serving(reign) = &mut self.phase {
            reign.on_lost(peer);
        }
    }

    /// Gives way to the key's new owner. Nobody speaks for another, so those who wait must ask again.
    pub(super) fn abdicate(&mut self, cx: &mut Context) {
        self.end_epoch(Phase::Vacant);
        cx.emit(Output::Deposed(cx.group));
    }

    /// Does whatever has become possible or due.
    pub(super) fn advance(&mut self, cx: &mut Context) {
        self.begin_if_due(cx);
        if matches!(self.phase, Phase::Resting(_) | Phase::Vacant) {
            return;
        }
        self.holders.retarget(cx);
        self.holders.probe(cx);
        if let Phase::Taking(takeover) = &mut self.phase {
            self.inbox.drop_abandoned(cx.now());
            let doubted = !cx.is_due(self.doubt);
            match takeover.advance(cx, &mut self.holders, &mut self.inbox, doubted) {
                Progress::Waiting => {}
                Progress::Vacant => self.phase = Phase::Vacant,
                Progress::Outdated => self.begin(cx),
                Progress::Open(reign) => self.phase = Phase::Serving(reign),
            }
        }
        if let Phase::Serving(reign) = &mut self.phase
            && reign.advance(cx, &mut self.holders, &mut self.inbox).is_err()
        {
            self.rest(cx);
        }
    }

    fn outbid(&mut self, cx: &mut Context, promised: u64) {
        self.latest = self.latest.max(promised);
        if promised > self.holders.epoch && !matches!(self.phase, Phase::Resting(_)) {
            self.rest(cx);
        }
    }

    fn rest(&mut self, cx: &mut Context) {
        if cx.now() >= self.began + STEADY {
            self.rests = 0;
        }
        self.rests = self.rests.saturating_add(1);
        if self.rests == 1 {
            return self.begin(cx);
        }
        let longest = backoff(REST_SOON, self.rests - 2, REST_LATE);
        let wait = longest.mul_f64(cx.overlay.random().random_range(0.5..1.0));
        self.end_epoch(Phase::Resting(cx.after(wait)));
    }

    fn begin_if_due(&mut self, cx: &mut Context) {
        if matches!(self.phase, Phase::Resting(until) if cx.is_due(until)) {
            self.begin(cx);
        }
    }

    fn begin(&mut self, cx: &mut Context) {
        self.end_epoch(Phase::Taking(Takeover::new(cx)));
        let counter = (self.latest | u64::from(u32::MAX)).saturating_add(1);
        self.latest = counter | u64::from(cx.overlay.random().random::<u32>());
        (self.holders.epoch, self.began) = (self.latest, cx.now());
        self.holders.retarget(cx);
    }

    fn end_epoch(&mut self, next: Phase) {
        if let Phase::Serving(mut reign) = std::mem::replace(&mut self.phase, next) {
            reign.end(&mut self.inbox);
        }
        self.holders = Holders::default();
        // Other branches are fetched again if they are still there; one of them may be chosen.
        self.inbox.salvage.retain(|salvage| salvage.member.is_some());
    }
}
