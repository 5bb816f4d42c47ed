//! Code that travels with the world. `docs/internals/modules.md` describes it.
//!
//! The world's author signs a `decree`, which `gossip` brings to every peer. That fetches the file which
//! it names, and runs it as a `program` in a `sandbox`. A ban of the author's goes the same way.

mod decree;
mod gossip;
mod program;
mod sandbox;

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use miniz_oxide::{deflate::compress_to_vec, inflate::decompress_to_vec_with_limit};
use palmier_overlay::{Id, Malformed, Notice, Time, driver::Identity};
use palmier_proto::modules::{self as wire, Decrees, Message, Saved, message::Body};
use prost::Message as _;

use self::{
    decree::{Decree, Subject},
    gossip::{BATCH, Gossip},
    program::Program,
};
use crate::{
    Error, Event, FileHash, Outcome, Ticket,
    context::{Arrival, Context},
    files::Files,
    limits::{MAX_DECREES, MAX_MODULE, MAX_MODULES},
};

/// How often it looks whether a file has come.
const GLANCE: Duration = Duration::from_millis(50);
/// The author's call ends once so many peers obey it, or this long after the first, or else in failure.
const WITNESSES: usize = 3;
const STRAGGLERS: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(120);

/// The level of compression, and the largest file, which is for code that has none to give.
const BEST: u8 = 9;
const MAX_FILE: u64 = 2 * MAX_MODULE as u64;

const UNHEARD: &str =
    "no other peer has taken it for 120 s; it spreads for as long as this one stays";

struct Entry {
    decree: Decree,
    /// Until it is in effect: the peers that have brought it, and are then told so.
    bearers: Option<Vec<Id>>,
    /// Those of them that have not been asked for its file.
    unasked: Vec<Id>,
}

/// A call of the author's.
struct Call {
    ticket: Ticket,
    version: u64,
    obeyed: Vec<Id>,
    ends: Time,
}

pub(crate) struct Modules {
    pub(crate) author: Id,
    decrees: BTreeMap<Subject, Entry>,
    /// A module runs on until its successor has come.
    running: BTreeMap<String, (FileHash, Program)>,
    /// Whether those have changed since the other parts were told.
    pub(crate) changed: bool,
    /// What the folder holds, until the peer starts.
    saved: Vec<Bytes>,
    gossip: Gossip,
    calls: Vec<Call>,
    has_had_company: bool,
    due: Time,
}

impl Modules {
    pub(crate) fn new(author: Id, saved: Vec<Bytes>) -> Self {
        let (decrees, running, changed, gossip, calls, has_had_company, due) = Default::default();
        Self { author, decrees, running, changed, saved, gossip, calls, has_had_company, due }
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = (&String, FileHash, &Program)> {
        self.running.iter().map(|(name, (_, program))| (name, program.hash, program))
    }

    pub(crate) fn has_file(&self, hash: FileHash) -> bool {
        self.decrees.values().any(|entry| entry.decree.file() == Some(hash))
    }

    /// Whether it is passing a module on, which is worth a moment's stutter.
    pub(crate) fn is_spreading(&self) -> bool {
        self.gossip.is_spreading()
    }

    /// Puts into effect what the folder holds, unless the world has another author now.
    pub(crate) fn resume(&mut self, cx: &mut Context, files: &mut Files) {
        for Saved { decree, code } in
            std::mem::take(&mut self.saved).into_iter().flat_map(Saved::decode)
        {
            let decree = Decree::read(&decree.unwrap_or_default()).ok();
            if let Some(decree) =
                decree.filter(|it| it.verify(&cx.overlay.config().world, self.author).is_ok())
            {
                self.enact(cx, files, decree, code);
            }
        }
    }

    /// Signs a decree, and obeys it first. `code` is that of its module.
    pub(crate) fn decree(
        &mut self,
        cx: &mut Context,
        files: &mut Files,
        (ticket, author): (Ticket, &Identity),
        mut text: wire::Decree,
        code: Option<Bytes>,
    ) -> Result<(), Error> {
        let mut file = Bytes::new();
        let (subject, world) = (Subject::of(&text), cx.overlay.config().world.clone());
        let count = self.decrees.len() + usize::from(!self.decrees.contains_key(&subject));
        Error::check_size("the number of modules and bans", count, MAX_DECREES)?;
        if let Some(code) = &code {
            let others = self
                .decrees
                .iter()
                .filter(|(it, entry)| **it != subject && entry.decree.file().is_some());
            Error::check_size("the number of modules", others.count() + 1, MAX_MODULES)?;
            Program::load(&world, code)?;
            file = compress_to_vec(code, BEST).into();
            text.hash = FileHash::of(&file).to_bytes().to_vec().into();
        }
        // By the clock, since this peer may not have heard of the last one yet.
        let last = self.decrees.values().map(|entry| entry.decree.text.version).max();
        text.version = last.unwrap_or(0).saturating_add(1).max(cx.clock().as_micros());
        self.calls.push(Call {
            ticket,
            version: text.version,
            obeyed: Vec::new(),
            ends: cx.now() + PATIENCE,
        });
        let decree = Decree::sign(&world, author, text);
        self.gossip.spread(cx, &decree, &[]);
        self.obey(cx, files, decree, file);
        self.due = cx.now();
        Ok(())
    }

    pub(crate) fn on_message(
        &mut self,
        cx: &mut Context,
        Arrival { from, key, keyed, payload }: Arrival,
    ) -> Result<(), Malformed> {
        match Message::decode(payload)?.body.filter(|_| key == cx.me() && !keyed) {
            Some(Body::Digest(theirs)) => {
                let all =
                    || self.decrees.values().map(|entry| entry.decree.signed.clone()).collect();
                self.gossip.on_digest(cx, (from, theirs.into()), digest(&self.decrees), all);
            }
            Some(Body::Decrees(Decrees { decrees })) => {
                decrees
                    .iter()
                    .take(BATCH)
                    .try_for_each(|it| self.hear(cx, from, Decree::read(it)?))?;
            }
            Some(Body::Obeyed(version)) => {
                self.gossip.on_obeyed(from, version);
                let calls = self
                    .calls
                    .iter_mut()
                    .filter(|it| it.version == version && !it.obeyed.contains(&from));
                for call in calls {
                    call.obeyed.push(from);
                    call.ends = call.ends.min(cx.now() + STRAGGLERS);
                }
                self.due = cx.now();
            }
            None => {}
        }
        Ok(())
    }

    pub(crate) fn on_notice(&mut self, cx: &Context, notice: &Notice) {
        match *notice {
            Notice::Joined | Notice::RingChanged | Notice::Online => self.gossip.round = cx.now(),
            Notice::Lost(peer) => self.gossip.on_lost(peer),
            _ => {}
        }
    }

    pub(crate) fn deadline(&self) -> Time {
        self.due.min(self.gossip.round)
    }

    pub(crate) fn on_deadline(&mut self, cx: &mut Context, files: &mut Files) {
        let now = cx.now();
        if self.gossip.round <= now {
            self.gossip.tend(cx, || digest(&self.decrees));
            self.has_had_company |= self.gossip.reach() > 0;
        }
        let waiting = self.decrees.values_mut().filter(|entry| entry.bearers.is_some());
        let ready = waiting.filter_map(|Entry { decree, bearers, unasked }| {
            let file = decree
                .file()
                .map_or(Some(Bytes::new()), |it| files.want(cx, (it, MAX_FILE), unasked))?;
            Some((decree.clone(), bearers.clone()?, file))
        });
        for (decree, bearers, file) in Vec::from_iter(ready) {
            self.gossip.spread(cx, &decree, &bearers);
            self.obey(cx, files, decree, file);
        }
        let wanted = if self.gossip.reach() == 0 && !self.has_had_company {
            0
        } else {
            self.gossip.reach().clamp(1, WITNESSES)
        };
        for call in
            self.calls.extract_if(.., |call| call.obeyed.len() >= wanted || call.ends <= now)
        {
            let is_heard = wanted == 0 || !call.obeyed.is_empty();
            cx.inbox.finish(
                call.ticket,
                is_heard.then_some(Outcome::Decreed).ok_or(Error::Unavailable { reason: UNHEARD }),
            );
        }
        let waits = self.decrees.values().any(|entry| entry.bearers.is_some());
        self.gossip.advance(cx);
        self.due = if waits || self.gossip.is_spreading() { now + GLANCE } else { Time::NEVER };
    }

    /// Takes a decree that a peer has sent.
    fn hear(&mut self, cx: &mut Context, from: Id, decree: Decree) -> Result<(), Malformed> {
        let (subject, is_full) = (Subject::of(&decree.text), self.decrees.len() >= MAX_DECREES);
        match self.decrees.get_mut(&subject) {
            Some(known) if known.decree.rank() >= decree.rank() => {
                match &mut known.bearers {
                    Some(all) if all.len() < BATCH && !all.contains(&from) => {
                        all.push(from);
                        known.unasked.push(from);
                    }
                    Some(_) => {}
                    None if decree.file().is_some() => {
                        cx.send(from, Body::Obeyed(decree.text.version))
                    }
                    None => {}
                }
                return Ok(());
            }
            None if is_full => return Ok(()),
            _ => decree.verify(&cx.overlay.config().world, self.author)?,
        }
        self.decrees
            .insert(subject, Entry { decree, bearers: Some(vec![from]), unasked: vec![from] });
        self.due = cx.now();
        Ok(())
    }

    /// Keeps a decree, and puts it into effect.
    fn obey(&mut self, cx: &mut Context, files: &mut Files, decree: Decree, code: Bytes) {
        let saved = Saved { decree: Some(decree.signed.clone()), code: code.clone() };
        cx.store.keep(cx.overlay, Subject::of(&decree.text).key(), saved.encode_to_vec().into());
        self.enact(cx, files, decree, code);
    }

    fn enact(&mut self, cx: &mut Context, files: &mut Files, decree: Decree, code: Bytes) {
        let subject = Subject::of(&decree.text);
        match &subject {
            Subject::Peer(peer) if decree.text.banned => cx.overlay.expel(*peer),
            Subject::Peer(peer) => cx.overlay.pardon(*peer),
            Subject::Module(name) => {
                let old = self.running.remove(name).map(|(hash, _)| hash);
                let file = decree.file().filter(|_| self.running.len() < MAX_MODULES);
                let warn = |error: &Error| tracing::warn!(?name, %error, "cannot run a module");
                let program = file.and_then(|_| {
                    unpack(&code)
                        .and_then(|code| Program::load(&cx.overlay.config().world, &code))
                        .inspect_err(warn)
                        .ok()
                });
                cx.inbox.push(Event::Module { name: name.clone(), running: program.is_some() });
                self.running.extend(file.zip(program).map(|it| (name.clone(), it)));
                self.changed = true;
                if let Some(old) = old.filter(|&old| self.running.values().all(|it| it.0 != old)) {
                    files.unshare(cx, old);
                }
                // It fails only at the limit of files, and then others have it to give.
                _ = file.map(|_| files.share(cx, Ticket::NONE, code));
            }
        }
        let version = decree.text.version;
        let old =
            self.decrees.insert(subject, Entry { decree, bearers: None, unasked: Vec::new() });
        old.and_then(|old| old.bearers)
            .into_iter()
            .flatten()
            .for_each(|it| cx.send(it, Body::Obeyed(version)));
    }
}

/// A module's file is its code, deflated.
fn unpack(file: &[u8]) -> Result<Vec<u8>, Error> {
    decompress_to_vec_with_limit(file, MAX_MODULE)
        .map_err(|error| Error::BadModule { reason: error.to_string() })
}

fn digest(decrees: &BTreeMap<Subject, Entry>) -> Id {
    Id::hash(&Vec::from_iter(
        decrees.values().flat_map(|entry| entry.decree.signed.signature.iter().copied()),
    ))
}
