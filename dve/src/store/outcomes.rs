//! A root's answers as the program gets them.

use palmier_proto::store::{self as wire, Record, outcome::Status};

use super::{Request, copy::object_of};
use crate::{Error, Object, Outcome};

const DISK_FAILED: &str = "the group's copies cannot be saved: a disk is full or failing";
const IN_DOUBT: &str = "the write may have reached the peers that this one is now cut off from";
const UNKNOWN: &str = "the group's root gave an answer that this release lacks";

/// `trunk` is the one on which it is final, or 0.
pub(super) fn of_one(
    request: &Request,
    outcome: wire::Outcome,
    trunk: u64,
) -> Result<Outcome, Error> {
    check(&outcome, 0, trunk)?;
    let (wire::Outcome { version, records, more, .. }, provisional) = (outcome, trunk == 0);
    let mut objects = records.iter().map(|record| object_of(record, provisional));
    Ok(if request.write {
        Outcome::Written { version, provisional, trunk }
    } else if request.operation.after.is_some() {
        Outcome::Listed { objects: objects.collect(), more, provisional }
    } else {
        let Object { value, version, author, .. } =
            objects.next().unwrap_or_else(|| object_of(&Record::default(), provisional));
        Outcome::Read { value, version, provisional, author, trunk }
    })
}

pub(super) fn of_transaction(outcomes: Vec<wire::Outcome>, trunk: u64) -> Result<Outcome, Error> {
    let mut writes = Vec::from_iter(outcomes.iter().enumerate());
    // No failure may pass for sure while another is in doubt.
    writes.sort_by_key(|(_, it)| (it.status() != Status::InDoubt, it.status() == Status::Aborted));
    writes.into_iter().try_for_each(|(write, outcome)| check(outcome, write, trunk))?;
    Ok(Outcome::Committed {
        versions: outcomes.iter().map(|it| it.version).collect(),
        provisional: trunk == 0,
    })
}

fn check(
    &wire::Outcome { status, version, .. }: &wire::Outcome,
    write: usize,
    trunk: u64,
) -> Result<(), Error> {
    Err(match Status::try_from(status) {
        Ok(Status::Done) => return Ok(()),
        Ok(Status::Stale) => Error::Stale { version, provisional: trunk == 0, write },
        Ok(Status::NotFinal) => Error::NotFinal,
        Ok(Status::GroupFull) => Error::GroupFull,
        Ok(Status::FolderFull) => Error::FolderFull,
        Ok(Status::Vetoed) => Error::Vetoed,
        Ok(Status::Forbidden) => Error::Forbidden,
        Ok(Status::Locked) => Error::Locked,
        Ok(Status::ShareFull) => Error::ShareFull,
        Ok(Status::DiskFailed) => Error::Unavailable { reason: DISK_FAILED },
        Ok(Status::InDoubt) => Error::Unavailable { reason: IN_DOUBT },
        Ok(Status::Aborted | Status::Behind) | Err(_) => Error::Unavailable { reason: UNKNOWN },
    })
}
