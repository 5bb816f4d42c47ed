//! The highest number of each run, by which a member learns of what it lacks.

use std::time::Duration;

use palmier_overlay::{Class, Id, Malformed, PublicKey, Time};
use palmier_proto::scribe::{Head, Heads, message::Body};

use super::{
    RunId, check_number,
    history::{ADVERTISED, rank},
};
use crate::{
    context::Context,
    group::Group,
    seal::{check_form, time_of},
};

/// This many heads fit in a routed message.
const HEADS_AT_ONCE: usize = 512;
/// Stamps are rounded down to this.
const TICK: Duration = Duration::from_secs(1);

/// The head of a run of this peer, whose update was published so long ago.
pub(super) fn own_head(cx: &Context, id: RunId, sequence: u64, age: Duration) -> Body {
    let digest = Id::from(0);
    let seal = Some(cx.seal_one(id.claim(sequence, digest), cx.stamp(age)));
    let (age_seconds, digest) = (age.as_secs() as u32, Some(digest.into()));
    Body::Heads(Heads {
        heads: vec![Head { run: id.encode(), sequence, age_seconds, seal, digest }],
    })
}

impl Group {
    /// Tells a new parent of the runs known here or, without one, the new root.
    pub(crate) fn offer_heads(&self, cx: &mut Context, parent: Option<Id>) {
        for heads in self.history.heads(cx.now()).chunks(HEADS_AT_ONCE) {
            let heads = Body::Heads(Heads { heads: heads.to_vec() });
            match parent {
                Some(parent) => cx.send(parent, heads),
                None => cx.route(cx.key, heads, Class::Upkeep),
            }
        }
    }

    /// Takes note of heads from `from`, and passes on those that are news, but not to `skip`.
    pub(crate) fn on_heads(
        &mut self,
        cx: &mut Context,
        from: Id,
        skip: Option<Id>,
        heads: Vec<Head>,
    ) -> Result<(), Malformed> {
        let mut news = Vec::new();
        let outcome = heads.into_iter().try_for_each(|head| {
            let is_news = self.on_head(cx, from, &head)?;
            news.extend(is_news.then_some(head));
            Ok(())
        });
        if !news.is_empty() {
            // On the same lane as the updates, or the news would outrun them.
            let others = self.neighbours().filter(|&peer| Some(peer) != skip);
            cx.send_all(others, Body::Heads(Heads { heads: news }), Class::Reliable);
        }
        outcome
    }

    /// Returns whether it is news.
    fn on_head(&mut self, cx: &mut Context, from: Id, head: &Head) -> Result<bool, Malformed> {
        let (id, now) = (RunId::decode(head.run)?, cx.now());
        let seal = head.seal.as_ref().ok_or(Malformed("a head is not signed"))?;
        check_form(seal)?;
        check_number(head.sequence)?;
        // The sender's word holds whatever the clocks do, and the stamp keeps it from lying.
        let said = Duration::from_secs(head.age_seconds.into());
        let age = said.max(cx.age(seal).saturating_sub(2 * TICK));
        let history = &mut self.history;
        // An islander can place a peer that has not joined the world, and so has no clock yet.
        let since_shared = match history.since_shared {
            Time::ZERO => cx.overlay.clock() - (now - history.since),
            known => known,
        };
        let stamped_before = time_of(seal) + TICK <= since_shared || !cx.overlay.has_joined();
        let before_joining = now - history.since < age && stamped_before;
        // It takes both to skip an update. The stamp alone is either a replay, or from a clock that
        // was behind. If so, the author will sign its head again.
        let disputed = before_joining && said <= now - history.since;
        let run = history.runs.get(&id);
        let (known, done) = run.map_or((0, 0), |run| (run.head, run.done));
        let news =
            run.is_none_or(|run| run.named < rank(head)) || !disputed && head.sequence > known;
        let skips = before_joining && !disputed && head.sequence > done;
        if !(news || skips) || age >= ADVERTISED || !history.has_room_for(cx, from, id) {
            return Ok(false);
        }
        if PublicKey::decode(&seal.key)?.id() != id.author {
            return Err(Malformed("a head is not its author's"));
        }
        cx.verify(id.claim(head.sequence, Id::required(head.digest)?), seal)?;
        let run = history.run(cx, from, id);
        // Not by the stamp, or its error would be passed on as this peer's word.
        let heard = Time::from_micros(now.as_micros().saturating_sub(said.as_micros() as u64));
        // Older members further along the tree may be due what this peer is not.
        run.name(head, heard);
        if !disputed {
            run.head = run.head.max(head.sequence);
        }
        // A new root or branch starts without heads, and learns only now what it is not due.
        if skips {
            run.done = head.sequence;
        }
        self.deliver_keys(cx, id, 0);
        Ok(news)
    }
}
