//! Files that are shared by hash. `docs/internals/files.md` describes the protocol.
//!
//! A peer [`scan`]s a file for its [`manifest`], and announces it to a [`tracker`]. A [`download`]
//! learns there who has any of it, and takes pieces from each such [`source`], whose [`uploads`] send
//! them when play leaves room.

mod blob;
mod download;
mod manifest;
mod scan;
mod source;
mod tracker;
mod uploads;

use std::{
    collections::VecDeque,
    ops::Range,
    path::{Path, PathBuf},
    time::Duration,
};

use bytes::Bytes;
use palmier_overlay::{Alarm, Id, Malformed, Map, Notice, Time, Timers, Watch};
use palmier_proto::files::{Have, Message, message::Body};

use self::{
    blob::{Blob, Draft},
    download::Download,
    manifest::{Manifest, check_size},
    scan::Scan,
    tracker::{RENEWAL, Tracker},
    uploads::Uploads,
};
use crate::{
    Error, FileHash, Outcome, Ticket,
    context::{Arrival, Context},
    limits::{MAX_FILE, MAX_FILES},
};

/// How often downloads are looked at, and the pause between two steps of reading a whole file.
const TICK: Duration = Duration::from_millis(100);
const BREATH: Duration = Duration::from_millis(1);
/// The most files that are fetched at once. Further ones wait their turns.
const MAX_DOWNLOADS: usize = 16;
/// The most downloads into memory that are kept after they have failed, to be resumed.
const MAX_STALLED: usize = 8;

/// The game's request for a file.
struct Fetch {
    ticket: Ticket,
    hash: FileHash,
    /// Where it goes, unless that is memory, and the largest size that is taken.
    path: Option<PathBuf>,
    most: u64,
}

/// Why a file is being read.
enum Purpose {
    Share(Ticket),
    /// It is at the path already, and may be the right one.
    Compare(Fetch),
    Copy(Fetch),
}

#[derive(Default)]
pub(crate) struct Files {
    whole: Map<FileHash, (Manifest, Blob)>,
    announcements: Timers<FileHash>,
    scans: VecDeque<(Scan, Purpose)>,
    /// The requests that wait for a download, in their order.
    fetches: Vec<Fetch>,
    downloads: Map<FileHash, Download>,
    stalled: Map<FileHash, Download>,
    uploads: Uploads,
    tracker: Tracker,
    alarm: Alarm,
}

/// The game's calls.
impl Files {
    pub(crate) fn share(&mut self, cx: &Context, ticket: Ticket, data: Bytes) -> Result<(), Error> {
        let size = data.len() as u64;
        self.check_room()?;
        self.scan(cx, (Blob::Memory(data), size), Purpose::Share(ticket))
    }

    pub(crate) fn share_file(
        &mut self,
        cx: &Context,
        ticket: Ticket,
        path: &Path,
    ) -> Result<(), Error> {
        self.check_room()?;
        self.scan(cx, Blob::open(path)?, Purpose::Share(ticket))
    }

    /// Without a path, it is fetched into memory.
    pub(crate) fn fetch(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        hash: FileHash,
        (path, most): (Option<&Path>, u64),
    ) -> Result<(), Error> {
        self.check_room()?;
        let fetch = Fetch { ticket, hash, path: path.map(blob::absolute).transpose()?, most };
        match path.filter(|path| path.exists()).map(Blob::open).transpose()? {
            Some(old @ (_, ..=MAX_FILE)) => return self.scan(cx, old, Purpose::Compare(fetch)),
            _ => self.obtain(cx, fetch),
        }
        Ok(())
    }

    /// A file that another part needs, once it has come. Until then it is fetched, again if need be, and
    /// it takes from `holders` the peers that it asks before those of the trackers.
    pub(crate) fn want(
        &mut self,
        cx: &mut Context,
        (hash, most): (FileHash, u64),
        holders: &mut Vec<Id>,
    ) -> Option<Bytes> {
        if let Some((manifest, blob)) = self.whole.get(&hash) {
            return blob.read(0..manifest.layout.size.min(most)).ok();
        } else if self.fetches.iter().all(|fetch| fetch.hash != hash) {
            _ = self.fetch(cx, Ticket::NONE, hash, (None, most));
            self.begin_downloads(cx.now());
            self.downloads.entry(hash).and_modify(|download| download.defer_trackers(cx.now()));
        }
        if let Some(download) = self.downloads.get_mut(&hash) {
            holders.drain(..).for_each(|holder| _ = download.try_source(cx, holder));
        }
        None
    }

    pub(crate) fn unshare(&mut self, cx: &mut Context, hash: FileHash) {
        self.whole.swap_remove(&hash);
        self.stalled.shift_remove(&hash);
        self.downloads.swap_remove(&hash).iter_mut().for_each(|download| download.close(cx));
        self.scans.retain(|(_, purpose)| match purpose {
            Purpose::Compare(fetch) | Purpose::Copy(fetch) if fetch.hash == hash => {
                cx.inbox.finish(fetch.ticket, Err(Error::Cancelled));
                false
            }
            _ => true,
        });
        self.fetches
            .extract_if(.., |it| it.hash == hash)
            .for_each(|it| cx.inbox.finish(it.ticket, Err(Error::Cancelled)));
    }

    fn check_room(&self) -> Result<(), Error> {
        let count = self.whole.len() + self.scans.len() + self.fetches.len();
        Error::check_size("the number of files", count + 1, MAX_FILES)
    }

    fn scan(
        &mut self,
        cx: &Context,
        (blob, size): (Blob, u64),
        purpose: Purpose,
    ) -> Result<(), Error> {
        check_size(size, MAX_FILE)?;
        self.scans.push_back((Scan::new(blob, size, None), purpose));
        self.alarm.set(cx.now());
        Ok(())
    }

    /// Serves a request from what this peer has, or has it wait for a download.
    fn obtain(&mut self, cx: &mut Context, fetch: Fetch) {
        self.alarm.set(cx.now());
        let Some((manifest, blob)) =
            self.whole.get(&fetch.hash).filter(|(_, it)| it.read(0..0).is_ok())
        else {
            self.whole.swap_remove(&fetch.hash);
            return self.fetches.push(fetch);
        };
        let size = manifest.layout.size;
        if let Err(error) = check_size(size, fetch.most) {
            cx.inbox.finish(fetch.ticket, Err(error));
        } else if blob.path() == fetch.path.as_deref() {
            fetch.finish(cx, blob);
        } else {
            match Draft::open(fetch.hash, fetch.path.as_deref(), size) {
                Ok((copy, _)) => self
                    .scans
                    .push_back((Scan::new(blob.clone(), size, Some(copy)), Purpose::Copy(fetch))),
                Err(error) => cx.inbox.finish(fetch.ticket, Err(error)),
            }
        }
    }
}

/// What comes from the network and the clock.
impl Files {
    pub(crate) fn on_message(
        &mut self,
        cx: &mut Context,
        arrival: Arrival,
    ) -> Result<(), Malformed> {
        let Arrival { from, key, keyed, payload } = arrival;
        let Message { hash, body: Some(body) } = Message::decode(payload)? else { return Ok(()) };
        let hash = FileHash(hash[..].try_into().map_err(|_| Malformed("it is no file's hash"))?);
        match (body, self.downloads.get_mut(&hash)) {
            _ if cx.overlay.is_banned(from) => {}
            (Body::Announcement(it), _) if keyed => {
                self.tracker.on_announcement(cx, (from, key, hash), it)?
            }
            (Body::Entrusted(it), _) if keyed => {
                self.tracker.on_entrusted(cx, (from, key, hash), it.peers)?
            }
            // It is for a peer that is gone.
            _ if key != cx.me() => {}
            (Body::Peers(it), Some(download)) => download.on_peers(cx, it.peers)?,
            (Body::Greeting(have), Some(download)) => download.on_greeting(cx, from, have),
            (Body::Greeting(_), None) => {
                let size = self.whole.get(&hash).map(|(manifest, _)| manifest.layout.size);
                let have = Have { size, whole: true, pieces: Vec::new() };
                cx.send(
                    from,
                    (hash, if size.is_some() { Body::Have(have) } else { Body::Lacking(true) }),
                );
            }
            (Body::Have(have), Some(download)) => download.on_have(cx, from, have),
            (Body::Lacking(_), Some(download)) => download.on_lacking(cx, from),
            (Body::Block(block), Some(download)) => {
                let result = download.on_block(cx, from, block);
                self.settle(cx, hash, result);
            }
            (Body::Want(want), _) => self.uploads.on_want(cx, from, hash, want),
            (Body::Cancel(part), _) => self.uploads.cancel(from, hash, Some(part)),
            (Body::Satisfied(_), download) => {
                download.into_iter().for_each(|download| download.on_satisfied(from));
                self.uploads.cancel(from, hash, None);
            }
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn on_notice(&mut self, cx: &mut Context, notice: &Notice) {
        match *notice {
            Notice::Joined | Notice::Online => {
                self.whole.keys().for_each(|&hash| self.announcements.set(hash, cx.now()))
            }
            Notice::RingChanged | Notice::Resigned => self.tracker.on_ring_changed(cx),
            Notice::Lost(peer) => {
                self.uploads.on_lost(peer);
                for download in self.downloads.values_mut() {
                    download.on_satisfied(peer);
                    download.on_lacking(cx, peer);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn neighbours(&self, list: &mut Vec<(Id, Watch)>) {
        list.extend(
            self.downloads.values().flat_map(Download::peers).map(|peer| (peer, Watch::Hold)),
        );
    }

    pub(crate) fn deadline(&self) -> Time {
        let alarms = [self.alarm, self.uploads.alarm, self.tracker.alarm];
        alarms.into_iter().map(Alarm::time).fold(self.announcements.next(), Time::min)
    }

    /// `plays` says that others watch this peer's entities.
    pub(crate) fn on_deadline(&mut self, cx: &mut Context, plays: bool) {
        let now = cx.now();
        self.tracker.on_deadline(now);
        let Self { uploads, whole, downloads, .. } = self;
        uploads.on_deadline(cx, plays, |hash, part, range| {
            read(whole, downloads, (hash, part), range)
        });
        while let Some(hash) = self.announcements.pop(now) {
            if self.whole.contains_key(&hash) && cx.has_joined() {
                tracker::announce(cx, hash, true);
                self.announcements.set(hash, now + RENEWAL);
            }
        }
        if !self.alarm.ring(now) {
            return;
        }
        self.advance_scan(cx);
        self.begin_downloads(now);
        for hash in Vec::from_iter(self.downloads.keys().copied()) {
            let result = self.downloads[&hash].tend(cx);
            self.settle(cx, hash, result);
        }
        if !self.scans.is_empty() || self.downloads.values().any(Download::is_checking) {
            self.alarm.set(now + BREATH);
        } else if !self.fetches.is_empty() {
            self.alarm.set(now + TICK);
        }
    }

    fn begin_downloads(&mut self, now: Time) {
        for Fetch { hash, path, most, .. } in &self.fetches {
            if self.downloads.len() < MAX_DOWNLOADS && !self.downloads.contains_key(hash) {
                let stalled = self.stalled.shift_remove(hash).filter(|it| it.path == *path);
                let mut download =
                    stalled.unwrap_or_else(|| Download::new(now, *hash, path.clone(), *most));
                download.most = *most;
                download.revive(now);
                self.downloads.insert(*hash, download);
            }
        }
    }

    fn advance_scan(&mut self, cx: &mut Context) {
        let result = self.scans.front_mut().map_or(Ok(false), |(scan, _)| scan.advance());
        let Some((scan, purpose)) = self.scans.pop_front_if(|_| result != Ok(false)) else {
            return;
        };
        let wanted = if let Purpose::Copy(fetch) = &purpose { Some(fetch.hash) } else { None };
        match (purpose, result.and_then(|_| scan.finish(wanted))) {
            (Purpose::Share(ticket), Ok((manifest, blob))) => {
                cx.inbox.finish(
                    ticket,
                    Ok(Outcome::Shared { hash: manifest.hash(), size: manifest.layout.size }),
                );
                self.add(cx, manifest, blob);
            }
            (Purpose::Share(ticket), Err(error)) => cx.inbox.finish(ticket, Err(error)),
            (Purpose::Compare(fetch) | Purpose::Copy(fetch), Ok((manifest, blob)))
                if manifest.hash() == fetch.hash =>
            {
                fetch.finish(cx, &blob);
                if self.whole.get(&fetch.hash).is_none_or(|(_, old)| old.read(0..0).is_err()) {
                    self.add(cx, manifest, blob);
                }
            }
            (Purpose::Compare(fetch), _) => {
                if self
                    .whole
                    .get(&fetch.hash)
                    .is_some_and(|(_, it)| it.path() == fetch.path.as_deref())
                {
                    self.whole.swap_remove(&fetch.hash);
                }
                self.obtain(cx, fetch);
            }
            (Purpose::Copy(fetch), Err(error)) => cx.inbox.finish(fetch.ticket, Err(error)),
            // The original has changed.
            (Purpose::Copy(fetch), Ok(_)) => {
                self.whole.swap_remove(&fetch.hash);
                self.obtain(cx, fetch);
            }
        }
    }

    /// Ends a download that is whole or has failed.
    fn settle(&mut self, cx: &mut Context, hash: FileHash, result: Result<(), Error>) {
        let is_over = result.is_err() || self.downloads.get(&hash).is_some_and(Download::is_whole);
        let Some(mut download) = is_over.then(|| self.downloads.swap_remove(&hash)).flatten()
        else {
            return;
        };
        let (path, most) = (download.path.clone(), download.most);
        let error = match result {
            Ok(()) => match download.finish(cx) {
                Ok((manifest, blob)) => return self.add(cx, manifest, blob),
                Err(error) => error,
            },
            Err(error) => {
                download.close(cx);
                self.stalled.extend(
                    (path.is_none() && download.manifest().is_some()).then_some((hash, download)),
                );
                self.stalled.drain(..self.stalled.len().saturating_sub(MAX_STALLED));
                error
            }
        };
        // A request with another path or limit may yet succeed.
        let fails = |it: &mut Fetch| {
            it.hash == hash
                && (matches!(error, Error::Unavailable { .. })
                    || (&it.path, it.most) == (&path, most))
        };
        self.fetches
            .extract_if(.., fails)
            .for_each(|it| cx.inbox.finish(it.ticket, Err(error.clone())));
    }

    /// Shares a file from now on, and serves the requests that have waited for it.
    fn add(&mut self, cx: &mut Context, manifest: Manifest, blob: Blob) {
        let hash = manifest.hash();
        self.downloads.swap_remove(&hash).iter_mut().for_each(|download| download.close(cx));
        self.whole.insert(hash, (manifest, blob));
        self.announcements.set(hash, cx.now());
        for fetch in Vec::from_iter(self.fetches.extract_if(.., |fetch| fetch.hash == hash)) {
            self.obtain(cx, fetch);
        }
    }
}

impl Fetch {
    fn finish(&self, cx: &mut Context, blob: &Blob) {
        let data = if let Blob::Memory(data) = blob { Some(data.clone()) } else { None };
        cx.inbox.finish(self.ticket, Ok(Outcome::Fetched { hash: self.hash, data }));
    }
}

/// Some bytes of a file's part, if this peer has them.
fn read(
    whole: &mut Map<FileHash, (Manifest, Blob)>,
    downloads: &Map<FileHash, Download>,
    (hash, part): (FileHash, u32),
    range: Range<usize>,
) -> Option<Bytes> {
    let (file, download) = (whole.get(&hash), downloads.get(&hash));
    let manifest = file.map(|(manifest, _)| manifest).or_else(|| download?.manifest())?;
    let (layout, piece) = (manifest.layout, (part as usize).checked_sub(1));
    let values = if piece.is_none() { manifest.bytes() } else { &[] };
    let piece = Some(piece.unwrap_or(layout.pieces() - 1)).filter(|&it| it < layout.pieces())?;
    (range.end <= values.len() + layout.length(piece)).then_some(())?;
    let head = values[range.start.min(values.len())..range.end.min(values.len())].to_vec();
    let [start, end] = [range.start, range.end]
        .map(|at| layout.range(piece).start + at.saturating_sub(values.len()) as u64);
    let Some(data) =
        file.map_or_else(|| download?.read(piece, start..end), |(_, it)| it.read(start..end).ok())
    else {
        // It has been changed or removed.
        whole.swap_remove(&hash);
        return None;
    };
    Some(if head.is_empty() { data } else { [&head[..], &data].concat().into() })
}
