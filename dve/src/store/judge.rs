//! Whether an object may change from what it was to what it is to be. The root asks before it
//! writes or merges, and every holder and member asks again of what it is sent.
//!
//! The store's own rules are here. The layer above adds its own, as the [`Judge`].

use std::time::Duration;

use palmier_overlay::{Id, Overlay, SharedTime, Time};
use palmier_proto::store::{Record, outcome::Status};

use super::{
    Client,
    context::Context,
    copy::marks_of,
    facts::{self, Fact},
    proof::{self, Custody, own_name, serial, settles_trade, signer},
    witness::{self, Tenure},
};

/// How far another peer's clock may be ahead when it lets an object expire.
const SKEW: Duration = Duration::from_secs(2);
/// No clock is further ahead of another, in microseconds. A serial beyond it counts only if it is signed.
pub(super) const MAX_LEAD: u64 = 1 << 54;

/// One object before and after.
#[derive(Clone)]
pub(crate) struct Change {
    pub(crate) old: Option<Record>,
    pub(crate) new: Record,
    /// Whose act it is. An unsigned one is nobody's, which is the id 0.
    pub(crate) author: Id,
    /// Whether it takes back a transaction, another of whose writes has lost to a later one.
    pub(super) undoes: bool,
    /// Whether what no signature covers is as no root would have made it.
    pub(super) tampered: bool,
}

/// The changes that stand or fall together.
pub(crate) struct Case<'a> {
    pub(crate) group: Id,
    pub(crate) client: Client,
    /// The name that the sender gives the group. Nothing has shown yet that it is the key's.
    pub(crate) name: &'a str,
    pub(crate) changes: &'a [Change],
    /// Whether they are being written now. If not, each may stand for many writes in a row.
    pub(crate) live: bool,
    /// Whether they are to be final.
    pub(crate) on_trunk: bool,
    /// Whether they were final on a trunk that is out of reach, so that there is nothing to judge them by.
    pub(crate) inherited: bool,
    /// The group's objects as they are.
    pub(crate) find: &'a dyn Fn(&str) -> Option<Record>,
}

/// Of several, the greatest holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ruling {
    Allowed,
    /// It is to be asked again then.
    Wait(Time),
    Refused(Status),
}

/// What a holder must find out before it takes a change.
pub(crate) enum Condition {
    Ended(Tenure),
    Stands(Fact),
}

/// Refuses a case, or allows it on some conditions.
pub(crate) type Judge = Box<dyn Fn(&mut Overlay, &Case) -> Result<Vec<Condition>, Status> + Send>;

impl Change {
    /// `takes_unsigned` says that the world began with records whose authors are only named.
    pub(super) fn new(old: Option<&Record>, new: Record, takes_unsigned: bool) -> Self {
        let named = new.author.filter(|_| takes_unsigned).map(Id::from);
        Self {
            old: old.cloned(),
            author: signer(&new).or(named).unwrap_or_default(),
            new,
            undoes: false,
            tampered: false,
        }
    }

    /// Stands for something in an entry that must be refused, and is no object's.
    pub(super) fn absurd() -> Self {
        Self { tampered: true, ..Self::new(None, Record::default(), false) }
    }

    /// The old record, unless that is a delete.
    pub(crate) fn living(&self) -> Option<&Record> {
        self.old.as_ref().filter(|old| old.value.is_some())
    }

    /// The serial of a write by the same author that this one does not come after. The save of an
    /// earlier run does follow what was written in a world that has never had a folder.
    pub(super) fn outdated_by(&self) -> Option<u64> {
        let (old, new) = (self.old.as_ref()?, self.new.signature.as_ref()?);
        // A trade's write is signed before its lock.
        let apart = settles_trade(&self.new)
            || old.volatile
                && !self.new.volatile
                && old
                    .signature
                    .as_ref()
                    .is_some_and(|old| !old.durable && new.durable && old.run != new.run);
        let marks =
            marks_of(old).filter(|mark| mark.author == self.new.author && !apart && !self.undoes);
        let serials = marks.map(|mark| mark.serial);
        serials
            .filter(|&last| last < MAX_LEAD || last == serial(old))
            .find(|&last| last >= new.serial)
    }

    /// Whether it takes the object back to something earlier, or to nothing.
    pub(super) fn goes_back(&self) -> bool {
        self.old.as_ref().is_some_and(|old| self.new.version < old.version)
            || self.outdated_by().is_some()
    }

    /// Whether it only deletes what has had its time, or was deleted already.
    fn is_expiry(&self, now: SharedTime) -> bool {
        let is_due = |old: &Record| (1..=(now + SKEW).as_micros()).contains(&old.expires);
        self.new.value.is_none()
            && self.new.signature.is_none()
            && self.living().is_none_or(is_due)
            && !self.tampered
    }

    fn refusal(&self, case: &Case) -> Option<Status> {
        let (Self { old, new, author, .. }, living) = (self, self.living());
        let version = old.as_ref().map_or(0, |old| old.version);
        let is_others =
            living.is_some_and(|old| old.owner.map_or(new.owned, |it| it != (*author).into()));
        let (owner, tag) = proof::inherited(new, living);
        let is_signed = |it: &Record| it.signature.is_some();
        let in_custody = match Custody::of(case.name) {
            Custody::Player(owner) if owner != *author => {
                // The names of grants and locks are not a guest's to use.
                !new.name.starts_with('@')
                    && (case.find)(&own_name(*author)).is_some_and(|it| it.value.is_some())
            }
            Custody::Private(_) => is_signed(new) || !case.live && *author != Id::default(),
            _ => true,
        };
        if is_others
            || !in_custody
            || new.imported && !is_signed(new) && old.as_ref().is_some_and(is_signed)
        {
            Some(Status::Forbidden)
        } else if self.outdated_by().is_some() {
            Some(Status::Behind)
        } else if self.tampered || new.version < version && new.value.is_some() {
            Some(Status::Stale)
        } else if case.live {
            let is_whole = new
                .signature
                .as_ref()
                .is_some_and(|it| it.others as usize + 1 == case.changes.len());
            let follows = new.version > version && proof::may_replace(new, version);
            (!is_whole || !follows || (new.owner, &new.tag) != (owner, &tag))
                .then_some(Status::Stale)
        } else {
            None
        }
    }
}

/// Applies the store's rules, and then those of the layer above. The signatures must have been checked.
pub(super) fn rule(cx: &mut Context, case: &Case) -> Ruling {
    let now = cx.overlay.clock();
    if cx.overlay.is_rogue() || case.changes.iter().all(|change| change.is_expiry(now)) {
        return Ruling::Allowed;
    }
    for change in case.changes.iter().filter(|change| !change.is_expiry(now)) {
        let signed = change.new.signature.is_some();
        if let Some(status) = change.refusal(case) {
            return Ruling::Refused(status);
        } else if signed && !proof::is_entitled(cx.overlay, (case.group, case.name), &change.new) {
            return Ruling::Refused(Status::Forbidden);
        }
    }
    let changes = &Vec::from_iter(case.changes.iter().filter(|it| !it.is_expiry(now)).cloned());
    match cx.judge.as_ref().map(|judge| judge(cx.overlay, &Case { changes, ..*case })) {
        Some(Err(status)) => Ruling::Refused(status),
        // The few holders that every peer can find decide this, and any other goes with them.
        Some(Ok(conditions)) if !conditions.is_empty() && cx.is_sibling(case.group) => {
            let rulings = conditions.into_iter().map(|condition| match condition {
                Condition::Ended(tenure) => witness::rule(cx, tenure),
                Condition::Stands(fact) => facts::rule(cx, fact),
            });
            rulings.max().unwrap_or(Ruling::Allowed)
        }
        _ => Ruling::Allowed,
    }
}
