//! Compact and multicast updates as they arrive: finding their group, by its tag or by an alias.

use bytes::Bytes;
use palmier_overlay::{Class, Id, Malformed, Overlay, Parcel, PublicKey};
use palmier_proto::{
    compact::{self, Form},
    scribe::{Alias, Message, Update, Way, message::Body},
};

use crate::{
    PROTOCOL, Scribe,
    updates::{Meaning, Name},
};

fn decode(payload: Bytes) -> Result<(Form, Update), Malformed> {
    let decoded = compact::decode(payload).filter(|(_, update)| update.way() != Way::Enter);
    decoded.ok_or(Malformed("it is not a valid compact update"))
}

fn send(overlay: &mut Overlay, to: Id, group: Option<Id>, body: Body) {
    let message = Message { group: group.map(Into::into), body: Some(body) };
    overlay.send(to, &Parcel::new(PROTOCOL, &message), Class::Upkeep);
}

impl Scribe {
    pub(crate) fn on_compact(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        payload: &Bytes,
    ) -> Result<(), Malformed> {
        let ((form, mut update), now) = (decode(payload.clone())?, overlay.now());
        self.shared.counters.updates += u64::from(update.channel == 0);
        let Some(sender) = overlay.contact_of(from) else { return Ok(()) };
        let group = match form {
            Form::Whole { tag } | Form::Introducing { tag, .. } => self.tags.get(&tag).copied(),
            Form::Aliased { alias, .. } => {
                let name = Name::new(sender, alias);
                let Some(meaning) = self.shared.aliases.resolve(name, now) else {
                    match self.shared.aliases.hold(name, payload, now) {
                        Some(true) => send(overlay, from, None, Body::Unknown(alias)),
                        Some(false) => {}
                        None => self.shared.counters.refused += 1,
                    }
                    return Ok(());
                };
                meaning.complete(&mut update);
                Some(meaning.group)
            }
        };
        let Some(group) = group else { return Ok(()) };
        match (form, &update.seal) {
            (_, None) => update.incarnation = sender.incarnation(),
            (Form::Introducing { alias, base, .. }, Some(seal)) => {
                let (key, incarnation) = (PublicKey::decode(&seal.key)?, update.incarnation);
                let meaning = Meaning { group, key, incarnation, base };
                self.shared.aliases.learn(Name::new(sender, alias), meaning, now);
            }
            _ => {}
        }
        self.with(overlay, group, |group, cx| group.on_update(cx, from, update)).unwrap_or(Ok(()))
    }

    /// Takes an update that claims to be the multicast of `from`. Only a parent's is of use.
    pub(crate) fn on_shared(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        payload: Bytes,
    ) -> Result<(), Malformed> {
        let (group, update) = if compact::is_compact(&payload) {
            let (Form::Whole { tag }, update) = decode(payload)? else { return Ok(()) };
            (self.tags.get(&tag).copied(), update)
        } else {
            let Message { group, body } = prost::Message::decode(payload)?;
            let Some(Body::Update(update)) = body else { return Ok(()) };
            (group.map(Id::from), update)
        };
        // No other way is sure to have its signature checked.
        let Some(group) = group.filter(|_| update.way() == Way::Tree) else { return Ok(()) };
        self.shared.counters.updates += u64::from(update.channel == 0);
        let taken = self.with(overlay, group, |group, cx| {
            let from_parent = group.place.parents().any(|parent| parent == from);
            if from_parent { group.on_update(cx, from, update) } else { Ok(()) }
        });
        taken.unwrap_or(Ok(()))
    }

    pub(crate) fn on_unknown(&self, overlay: &mut Overlay, from: Id, number: u32) {
        if let Some(meaning) = self.shared.aliases.explain(number, from) {
            let Meaning { group, key, incarnation, base } = meaning;
            let alias = Alias { number, key: key.encode(), incarnation, base };
            send(overlay, from, Some(group), Body::Alias(alias));
        }
    }

    pub(crate) fn on_alias(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        group: Id,
        alias: &Alias,
    ) -> Result<(), Malformed> {
        let Some(sender) = overlay.contact_of(from) else { return Ok(()) };
        let (name, key) = (Name::new(sender, alias.number), PublicKey::decode(&alias.key)?);
        let meaning = Meaning { group, key, incarnation: alias.incarnation, base: alias.base };
        let held = self.shared.aliases.release(name);
        self.with(overlay, group, |group, cx| {
            cx.shared.aliases.learn(name, meaning, cx.overlay.now());
            held.into_iter().try_for_each(|payload| {
                let (_, mut update) = decode(payload)?;
                meaning.complete(&mut update);
                group.on_update(cx, from, update)
            })
        })
        .unwrap_or(Ok(()))
    }
}
