//! Files, which are known by their hash.

use std::mem::MaybeUninit;

use crate::{
    handles::{begin, call},
    status::PalmierStatus,
    types::{PalmierBytes, PalmierTicket, PalmierWorld, Str},
};

/// Lets others fetch these bytes while this peer runs. It ends in `PALMIER_OUTCOME_SHARED`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_share(
    world: PalmierWorld,
    data: PalmierBytes,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| Ok(peer.share(data.copy("data")?)?))
}

/// The same for the file at a path, which is read as others ask for it.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_share_file(
    world: PalmierWorld,
    path: Str,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| Ok(peer.share_file(path.get("path")?)?))
}

/// Fetches a file of at most `most` bytes into memory. `hash` is 64 hex digits. It ends in
/// `PALMIER_OUTCOME_FETCHED`.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_fetch(
    world: PalmierWorld,
    hash: Str,
    most: u64,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| Ok(peer.fetch(hash.parse("hash")?, most)?))
}

/// The same to a path, which gets the file once that is whole.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_fetch_file(
    world: PalmierWorld,
    hash: Str,
    path: Str,
    ticket: Option<&mut MaybeUninit<PalmierTicket>>,
) -> PalmierStatus {
    begin(world, ticket, |peer| Ok(peer.fetch_file(hash.parse("hash")?, path.get("path")?)?))
}

/// Stops sharing and fetching a file. What is on the disk stays.
#[unsafe(no_mangle)]
pub extern "C" fn palmier_unshare(world: PalmierWorld, hash: Str) -> PalmierStatus {
    call(world, |peer| Ok(peer.unshare(hash.parse("hash")?)))
}
