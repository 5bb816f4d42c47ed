//! All groups of one peer: making and forgetting them, and finding the one that a message is for.

mod group;
mod ordinary;
mod reliable;
mod seen;
mod tree;

use std::time::Duration;

use bytes::Bytes;
use palmier_overlay::{
    Class, Forwarding, Id, IdMap, Malformed, Map, Notice, Parcel, PublicKey, Routed, Shares, Time,
};
use palmier_proto::{
    compact::{self, Form},
    scribe::{Alias, Message, Update, Way, message::Body},
};

pub(crate) use self::group::Group;
use crate::{
    Error, MAX_GROUPS, PROTOCOL,
    context::{
        Context, Env, Handled,
        aliases::{AliasId, Binding},
    },
};

/// The most groups that one other peer makes this one hold, and that all others do.
const MAX_INTRODUCED: usize = 4096;
const MAX_FOREIGN: usize = MAX_GROUPS / 4 * 3;
/// How often what all groups share is tidied up.
const SWEEP: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Groups {
    by_key: IdMap<Box<Group>>,
    /// The group that each tag of a compact update stands for. Tags are equal only by design, and
    /// then a group that this peer subscribes to goes before one that others have brought here.
    tags: Map<u64, Id>,
    shares: Shares<MAX_INTRODUCED>,
    next_sweep: Time,
}

fn tag(key: Id) -> u64 {
    compact::tag(key.into())
}

fn decode_compact(payload: Bytes) -> Result<(Form, Update), Malformed> {
    let decoded = compact::decode(payload).filter(|(_, update)| update.way() != Way::Enter);
    decoded.ok_or(Malformed("it is not a valid compact update"))
}

fn count(env: &mut Env, body: &Body) {
    match body {
        Body::Update(update) => env.shared.counters.updates += u64::from(update.channel == 0),
        Body::Ack(_) => {}
        _ => env.shared.counters.upkeep_messages += 1,
    }
}

impl Groups {
    pub(crate) fn get(&self, key: Id) -> Option<&Group> {
        self.by_key.get(&key).map(Box::as_ref)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Group> {
        self.by_key.values().map(Box::as_ref)
    }

    pub(crate) fn subscribe(&mut self, env: &mut Env, key: Id) -> Result<(), Error> {
        self.open(env, key, None, Group::subscribe)?;
        self.tags.insert(tag(key), key);
        Ok(())
    }

    /// Acts on a group that exists.
    pub(crate) fn with<R>(
        &mut self,
        env: &mut Env,
        key: Id,
        action: impl FnOnce(&mut Group, &mut Context) -> R,
    ) -> Option<R> {
        let result = action(self.by_key.get_mut(&key)?, &mut env.context(key));
        if let Some(author) = env.shared.accounts.overdrawn.take() {
            self.trim_share(env, author);
        }
        Some(result)
    }

    /// Acts on a group, which is made for `introducer` or this peer if the limits allow.
    pub(crate) fn open<R>(
        &mut self,
        env: &mut Env,
        key: Id,
        introducer: Option<Id>,
        action: impl FnOnce(&mut Group, &mut Context) -> R,
    ) -> Result<R, Error> {
        if self.get(key).is_none() {
            let (cx, held) = (&mut env.context(key), self.by_key.len());
            let introducer = introducer.filter(|&peer| peer != cx.me());
            let all = || self.by_key.values().filter_map(|group| Some((group.introducer?, 1)));
            let has_share = |peer| held < MAX_FOREIGN && self.shares.take(cx.now(), peer, 1, all);
            if cx.within_limit(held < MAX_GROUPS && introducer.is_none_or(has_share)) {
                self.by_key.get_or_insert_with(key, || Group::new(cx, introducer));
                self.tags.entry(tag(key)).or_insert(key);
            }
        }
        self.with(env, key, action).ok_or(Error::TooManyGroups)
    }

    pub(crate) fn on_direct(&mut self, env: &mut Env, from: Id, payload: Bytes) -> Handled {
        if compact::is_compact(&payload) {
            return self.on_compact(env, from, &payload);
        }
        let Message { group, body: Some(body) } = Message::decode(payload)? else { return Ok(()) };
        count(env, &body);
        // These need an answer even from a peer that has forgotten the group.
        let opens = match &body {
            Body::Update(update) => update.way() == Way::Enter,
            Body::Adopt(_) | Body::Join(_) | Body::Report(_) => true,
            Body::Alias(alias) => return self.on_alias(env, from, Id::required(group)?, alias),
            &Body::UnknownAlias(number) => {
                if let Some(binding) = env.shared.aliases.explain(number, from) {
                    let Binding { group, key, incarnation, base } = binding;
                    let alias = Alias { number, key: key.encode(), incarnation, base };
                    env.context(group).send(from, Body::Alias(alias));
                }
                return Ok(());
            }
            _ => false,
        };
        let key = Id::required(group)?;
        let handle = |group: &mut Group, cx: &mut Context| group.on_direct(cx, from, body);
        if opens {
            return self.open(env, key, Some(from), handle).unwrap_or(Ok(()));
        }
        self.with(env, key, handle).unwrap_or(Ok(()))
    }

    /// Takes an update that claims to be the multicast of `from`. Only a parent's is of use.
    pub(crate) fn on_multicast(&mut self, env: &mut Env, from: Id, payload: Bytes) -> Handled {
        let (group, update) = if compact::is_compact(&payload) {
            let (Form::Whole { tag }, update) = decode_compact(payload)? else { return Ok(()) };
            (self.tags.get(&tag).copied(), update)
        } else {
            let Message { group, body } = Message::decode(payload)?;
            let Some(Body::Update(update)) = body else { return Ok(()) };
            (group.map(Id::from), update)
        };
        // No other way is sure to have its signature checked.
        let Some(key) = group.filter(|_| update.way() == Way::Tree) else { return Ok(()) };
        env.shared.counters.updates += u64::from(update.channel == 0);
        if !self.get(key).is_some_and(|group| group.tree.upstream.is_parent(from)) {
            return Ok(());
        }
        self.with(env, key, |group, cx| group.on_update(cx, from, update)).unwrap_or(Ok(()))
    }

    /// The paper's `forward`: a routed message passes through.
    pub(crate) fn on_forward(&mut self, env: &mut Env, routed: &Routed) -> Handled<Forwarding> {
        let Message { group, body } = Message::decode(routed.payload.clone())?;
        let (key, origin, passes) = (Id::required(group)?, routed.origin, Forwarding::Forward);
        body.iter().for_each(|body| count(env, body));
        let Some(Body::Join(join)) = body else { return Ok(passes) };
        let intercept = |group: &mut Group, cx: &mut Context| group.intercept(cx, origin, &join);
        if env.shared.config.forwarders {
            return self.open(env, key, Some(origin), intercept).unwrap_or(Ok(passes));
        }
        self.with(env, key, intercept).unwrap_or(Ok(passes))
    }

    /// The paper's `deliver`: a routed message has arrived.
    pub(crate) fn on_deliver(&mut self, env: &mut Env, routed: Routed) -> Handled {
        let Message { group, body } = Message::decode(routed.payload)?;
        let (key, origin, Some(body)) = (Id::required(group)?, routed.origin, body) else {
            return Ok(());
        };
        if routed.hops > 0 {
            count(env, &body);
        }
        let handled = match body {
            Body::Nack(nack) => self.with(env, key, |it, cx| it.outbox.replay(cx, origin, &nack)),
            _ if key != routed.key || routed.personal => {
                return Err(Malformed("it is not routed to its group's key"));
            }
            _ => self.open(env, key, Some(origin), |it, cx| it.on_deliver(cx, origin, body)).ok(),
        };
        handled.unwrap_or(Ok(()))
    }

    pub(crate) fn on_notice(&mut self, env: &mut Env, notice: &Notice) {
        for key in Vec::from_iter(self.by_key.keys().copied()) {
            self.with(env, key, |group, cx| group.on_notice(cx, notice));
        }
    }

    pub(crate) fn on_deadline(&mut self, env: &mut Env) {
        let now = env.overlay.now();
        if self.next_sweep <= now {
            self.next_sweep = now + SWEEP;
            env.shared.accounts.relayed.retain(|_, bucket| !bucket.allows(now, Duration::ZERO));
            env.shared.aliases.sweep(now);
        }
        while let Some(key) = env.shared.timers.pop(now) {
            self.with(env, key, Group::on_deadline);
            // A group takes over a tag that another has left.
            let holder = *self.tags.entry(tag(key)).or_insert(key);
            if self.get(key).is_some_and(|group| group.is_spent(now)) {
                self.with(env, key, Group::close);
                self.by_key.remove(&key);
                env.shared.timers.cancel(key);
                if holder == key {
                    self.tags.swap_remove(&tag(key));
                }
            }
        }
    }

    fn on_compact(&mut self, env: &mut Env, from: Id, payload: &Bytes) -> Handled {
        let ((form, mut update), now) = (decode_compact(payload.clone())?, env.overlay.now());
        env.shared.counters.updates += u64::from(update.channel == 0);
        let Some(sender) = env.overlay.contact_of(from) else { return Ok(()) };
        let group = match form {
            Form::Whole { tag } | Form::Introducing { tag, .. } => self.tags.get(&tag).copied(),
            Form::Aliased { alias, .. } => {
                let id = AliasId::new(sender, alias);
                let Some(binding) = env.shared.aliases.resolve(id, now) else {
                    let asks = env.shared.aliases.hold(id, payload, now);
                    env.shared.counters.refused += u64::from(asks.is_none());
                    if asks == Some(true) {
                        let ask = Message { group: None, body: Some(Body::UnknownAlias(alias)) };
                        env.overlay.send(from, &Parcel::new(PROTOCOL, &ask), Class::Upkeep);
                    }
                    return Ok(());
                };
                binding.complete(&mut update);
                Some(binding.group)
            }
        };
        let Some(group) = group else { return Ok(()) };
        match (form, &update.proof) {
            (_, None) => update.incarnation = sender.incarnation(),
            (Form::Introducing { alias, base, .. }, Some(proof)) => {
                let (key, incarnation) = (PublicKey::decode(&proof.key)?, update.incarnation);
                let binding = Binding { group, key, incarnation, base };
                env.shared.aliases.learn(AliasId::new(sender, alias), binding, now);
            }
            _ => {}
        }
        self.with(env, group, |group, cx| group.on_update(cx, from, update)).unwrap_or(Ok(()))
    }

    fn on_alias(&mut self, env: &mut Env, from: Id, group: Id, alias: &Alias) -> Handled {
        let Some(sender) = env.overlay.contact_of(from) else { return Ok(()) };
        let (id, key) = (AliasId::new(sender, alias.number), PublicKey::decode(&alias.key)?);
        let binding = Binding { group, key, incarnation: alias.incarnation, base: alias.base };
        let held = env.shared.aliases.release(id);
        self.with(env, group, |group, cx| {
            cx.shared.aliases.learn(id, binding, cx.overlay.now());
            held.into_iter().try_for_each(|payload| {
                let (_, mut update) = decode_compact(payload)?;
                binding.complete(&mut update);
                group.on_update(cx, from, update)
            })
        })
        .unwrap_or(Ok(()))
    }

    /// Drops an author's oldest reliable messages, whichever groups they are in.
    fn trim_share(&mut self, env: &mut Env, author: Id) {
        let mut kept = Vec::new();
        for (&key, group) in self.by_key.iter() {
            kept.extend(group.reliable.history.kept_of(author).map(|entry| (key, entry)));
        }
        kept.sort_by_key(|(_, entry)| entry.since);
        for (key, entry) in kept {
            if env.shared.accounts.history.of(author) <= reliable::TRIMMED_SHARE {
                break;
            }
            self.with(env, key, |group, cx| group.reliable.evict(cx, &group.tree, entry));
        }
    }
}
