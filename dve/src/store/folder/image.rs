//! Reading a folder. That is done on a copy in memory, since redb writes to any file that it opens.

use std::{collections::BTreeMap, fs, io::Read, panic::catch_unwind, path::Path, time::Duration};

use bytes::Bytes;
use palmier_overlay::{Contact, SharedTime};
use palmier_proto::folder::SavedPeer;
use redb::{ReadableDatabase, ReadableTable, StorageBackend, backends::InMemoryBackend};

use super::{
    DATABASE_FILE, FORMAT, FORMAT_FILE, FORMAT_PREFIX, FolderProblem, PEER_KEY, TABLE, builder,
    stamp, wall_clock,
};
use crate::store::{Batch, Saved, import::migrate};

/// As much of the format file as is read.
const FORMAT_BYTES: u64 = 256;
/// How often the database of a running peer is read, since it may change meanwhile.
const ATTEMPTS: usize = 20;

/// What a folder held when it was read. A new one holds nothing.
pub(crate) struct Contents {
    pub(crate) secret: Option<[u8; 32]>,
    pub(crate) port: Option<u16>,
    pub(crate) known: Vec<Contact>,
    /// What the shared clock shows now, if it has run on since it was saved.
    pub(crate) clock: Option<SharedTime>,
    /// Whether it has been copied, moved or restored since a peer last saved to it.
    pub(crate) copied: bool,
    pub(crate) saved: Saved,
    pub(super) peer: SavedPeer,
    /// What brings the database to the present format.
    pub(super) migration: Batch,
}

/// The number in a format file, or `None` if that is empty.
pub(super) fn read_format(file: &fs::File) -> Result<Option<u64>, FolderProblem> {
    let mut line = Vec::new();
    file.take(FORMAT_BYTES).read_to_end(&mut line)?;
    let text = String::from_utf8_lossy(&line);
    match text.trim().strip_prefix(FORMAT_PREFIX).and_then(|number| number.parse().ok()) {
        _ if line.is_empty() => Ok(None),
        Some(known @ 1..=FORMAT) => Ok(Some(known)),
        Some(newer) if newer > FORMAT => Err(FolderProblem::Newer(newer)),
        _ => Err(FolderProblem::damaged(format!("the file {FORMAT_FILE} names no format"))),
    }
}

/// Reads a folder without taking it.
pub(crate) fn peek(path: &Path) -> Result<Contents, FolderProblem> {
    fs::read_dir(path)?;
    if let Some(file) = [FORMAT_FILE, DATABASE_FILE].iter().find(|it| !path.join(it).exists()) {
        return Err(FolderProblem::missing(file));
    }
    let format = fs::File::open(path.join(FORMAT_FILE))?;
    // Windows lets nobody read a locked file.
    let running = format.try_lock_shared().is_err();
    if !running || cfg!(unix) {
        read_format(&format)?;
    }
    drop(format);
    let earlier = (1..ATTEMPTS).filter(|_| running).find_map(|_| read(path).ok());
    earlier.map_or_else(|| read(path), Ok)
}

pub(super) fn read(path: &Path) -> Result<Contents, FolderProblem> {
    let image = fs::read(path.join(DATABASE_FILE))?;
    let damaged = |how: &dyn ToString| {
        FolderProblem::damaged(format!("{DATABASE_FILE}: {}", how.to_string()))
    };
    let read = catch_unwind(move || entries(image)).map_err(|_| damaged(&"it is unreadable"))?;
    let mut entries = read.map_err(|error| damaged(&error))?;

    let peer = entries.remove(PEER_KEY).ok_or_else(|| damaged(&"it names no world"))?;
    let mut peer = SavedPeer::decode(peer).map_err(|error| damaged(&error))?;
    let migration = match peer.format {
        0 => migrate(&entries).map_err(|error| damaged(&error.0))?,
        FORMAT => Vec::new(),
        newer => return Err(FolderProblem::Newer(newer)),
    };
    for (key, value) in &migration {
        entries.remove(key);
        entries.extend(value.clone().map(|value| (key.clone(), value)));
    }
    let secret = (!peer.secret.is_empty()).then(|| peer.secret[..].try_into()).transpose();
    let known = peer.known.iter().map(Contact::decode).collect::<Result<_, _>>();
    if peer.commits < stamp::commits(path) {
        // The next commit hides that, and may come before the store has dealt with it.
        peer.stamp.clear();
    }
    let downtime = Duration::from_micros(wall_clock().saturating_sub(peer.wall_clock));
    Ok(Contents {
        secret: secret.map_err(|_| damaged(&"the private key is not 32 bytes long"))?,
        known: known.map_err(|error| damaged(&error.0))?,
        port: u16::try_from(peer.port).ok().filter(|&port| port != 0),
        clock: (peer.clock > 0).then(|| SharedTime::from_micros(peer.clock) + downtime),
        copied: peer.stamp != stamp::of(path)?,
        saved: Saved::load(entries).map_err(|error| damaged(&error.0))?,
        peer,
        migration,
    })
}

fn entries(image: Vec<u8>) -> Result<BTreeMap<Bytes, Bytes>, Box<dyn std::error::Error>> {
    let memory = InMemoryBackend::new();
    memory.set_len(image.len() as u64)?;
    memory.write(0, &image)?;
    drop(image);
    let database = builder().set_check_integrity_on_open(true).create_with_backend(memory)?;
    let mut entries = BTreeMap::new();
    for entry in database.begin_read()?.open_table(TABLE)?.iter()? {
        let (key, value) = entry?;
        entries.insert(Bytes::copy_from_slice(key.value()), Bytes::copy_from_slice(value.value()));
    }
    Ok(entries)
}
