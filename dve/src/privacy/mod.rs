//! Private groups. Below this part such a group has another name, and all in it is behind its `veil`.

mod veil;

use std::sync::Arc;

use palmier_overlay::{Map, Overlay, Secret};
use palmier_proto::store::Signature;

pub(crate) use self::veil::{Place, Veil};
use crate::{
    Act, Error, Event, Object, Outcome, Ticket,
    context::Context,
    keys::key_of,
    limits::MAX_SECRETS,
    store::{Amend, Done, Owner, Request, proof},
    vetting::Vet,
};

/// A request that is under way.
struct Pending {
    veil: Arc<Veil>,
    listing: Option<Listing>,
}

/// The root cannot sort or pick hidden names, so all are fetched.
#[derive(Default)]
struct Listing {
    prefix: String,
    after: String,
    objects: Vec<Object>,
    provisional: bool,
}

#[derive(Default)]
pub(crate) struct Privacy {
    by_name: Map<Arc<str>, Arc<Veil>>,
    by_alias: Map<Arc<str>, Arc<Veil>>,
    pending: Map<Ticket, Pending>,
}

impl Privacy {
    pub(crate) fn veil(&self, group: &str) -> Option<&Arc<Veil>> {
        self.by_name.get(group)
    }

    /// A group's name as other peers get it.
    pub(crate) fn alias<'a>(&'a self, group: &'a str) -> &'a str {
        self.veil(group).map_or(group, |veil| &veil.alias)
    }

    pub(crate) fn set(
        &mut self,
        overlay: &Overlay,
        group: &str,
        secret: Option<&Secret>,
    ) -> Result<(), Error> {
        Error::check_name(group)?;
        let others = self.by_name.len() - usize::from(self.by_name.contains_key(group));
        Error::check_size(
            "the number of secrets",
            others + usize::from(secret.is_some()),
            MAX_SECRETS,
        )?;
        self.by_name.swap_remove(group).and_then(|old| self.by_alias.swap_remove(&old.alias));
        if let Some(veil) = secret.map(|secret| Arc::new(Veil::new(overlay, group, secret))) {
            self.by_alias.insert(veil.alias.clone(), veil.clone());
            self.by_name.insert(group.into(), veil);
        }
        Ok(())
    }

    /// Hands the store the game's requests about a group.
    pub(crate) fn request(
        &mut self,
        cx: &mut Context,
        ticket: Ticket,
        group: &str,
        mut requests: Vec<Request>,
    ) -> Result<(), Error> {
        let Some(veil) = self.veil(group).cloned() else {
            return send(cx, ticket, group, requests);
        };
        let mut listing = None;
        for request in &mut requests {
            match request.operation.after.take() {
                Some(after) => {
                    listing = Some(Listing {
                        prefix: request.operation.object.clone(),
                        after,
                        ..Listing::default()
                    });
                    *request = Request::list("", "");
                }
                None => conceal(cx, &veil, request)?,
            }
        }
        send(cx, ticket, &veil.alias, requests)?;
        self.pending.insert(ticket, Pending { veil, listing });
        Ok(())
    }

    /// Tells the game the end of a request, unless that goes on.
    pub(crate) fn finish(&mut self, cx: &mut Context, Done { ticket, object, result, .. }: Done) {
        let result = match (self.pending.swap_remove(&ticket), result) {
            (
                Some(Pending { veil, .. }),
                Ok(Outcome::Read { value: Some(value), version, provisional, author, trunk }),
            ) => {
                let value = veil.open(Place::Value(&object), &value).ok_or_else(|| {
                    Error::unreadable::<Object>("the group's secret does not open it")
                });
                value.map(|value| Outcome::Read {
                    value: Some(value),
                    version,
                    provisional,
                    author,
                    trunk,
                })
            }
            (
                Some(Pending { veil, listing: Some(mut all) }),
                Ok(Outcome::Listed { objects, more, provisional }),
            ) => {
                let next =
                    objects.last().filter(|_| more).map(|last| Request::list("", &last.name));
                let objects = objects.into_iter().filter_map(|it| veil.reveal(it));
                let wanted = Vec::from_iter(
                    objects.filter(|it| it.name.starts_with(&all.prefix) && it.name > all.after),
                );
                all.objects.extend(wanted);
                all.provisional |= provisional;
                match next.map(|next| send(cx, ticket, &veil.alias, vec![next])) {
                    Some(Ok(())) => {
                        self.pending.insert(ticket, Pending { veil, listing: Some(all) });
                        return;
                    }
                    Some(Err(error)) => Err(error),
                    None => {
                        all.objects.sort_by(|a, b| a.name.cmp(&b.name));
                        Ok(Outcome::Listed {
                            objects: all.objects,
                            more: false,
                            provisional: all.provisional,
                        })
                    }
                }
            }
            (_, result) => result,
        };
        cx.inbox.finish(ticket, result);
    }

    /// An event as the game gets it, unless it is from a peer without the secret or the rules refuse it.
    pub(crate) fn reveal(&self, mut event: Event, vet: &Vet) -> Option<Event> {
        let Some(veil) = group_of(&mut event).and_then(|group| self.by_alias.get(group)) else {
            return Some(event);
        };
        *group_of(&mut event)? = veil.name.clone();
        match &mut event {
            Event::Message { from, data, .. } => {
                *data = veil.open(Place::Message(*from), data)?;
                vet.allows(Act::Message { from: *from, group: veil.key, data }).then_some(())?;
            }
            Event::Undelivered { data, .. } => *data = veil.open(Place::Message(veil.me), data)?,
            Event::Arrived { peer, avatar, .. } => {
                *avatar = veil.open(Place::Avatar(*peer), avatar)?
            }
            Event::Object { object, .. } => *object = veil.reveal(object.clone())?,
            Event::Conflict { object, lost, .. } => {
                *lost = lost.as_ref().and_then(|it| veil.open(Place::Value(&object.name), it));
                *object = veil.reveal(object.clone())?;
            }
            _ => {}
        }
        Some(event)
    }
}

/// The name of the group that an event is about.
pub(crate) fn group_of(event: &mut Event) -> Option<&mut Arc<str>> {
    match event {
        Event::Message { group, .. }
        | Event::Gap { group, .. }
        | Event::Arrived { group, .. }
        | Event::Departed { group, .. }
        | Event::Object { group, .. }
        | Event::Conflict { group, .. } => Some(group),
        Event::Undelivered { group, .. } => group.as_mut(),
        _ => None,
    }
}

fn send(
    cx: &mut Context,
    ticket: Ticket,
    group: &str,
    requests: Vec<Request>,
) -> Result<(), Error> {
    let group = (key_of(cx.overlay, group), Owner::Game(group.into()));
    cx.store.request(cx.overlay, group, ticket, requests)
}

fn conceal(
    cx: &mut Context,
    veil: &Arc<Veil>,
    Request { write, operation, amends, .. }: &mut Request,
) -> Result<(), Error> {
    if !operation.tag.is_empty() {
        return Err(Error::Unplaceable);
    }
    let (object, salt) = (veil.hide(&operation.object)?, cx.random());
    operation.value = operation
        .value
        .as_ref()
        .map(|it| veil.seal(Place::Value(&object), it, salt))
        .transpose()?;
    let grant =
        write.then(|| proof::grant_by(&veil.owner, key_of(cx.overlay, &veil.alias), cx.me()));
    (operation.object, operation.signature) =
        (object.clone(), grant.map(|it| Signature { grant: Some(it), ..<_>::default() }));
    let veil = veil.clone();
    *amends = amends.take().map(|amend| -> Amend {
        Arc::new(move |old, new| {
            let place = Place::Value(&object);
            let plain = veil.open(place, old).zip(veil.open(place, &new));
            plain
                .and_then(|(old, new)| veil.seal(place, &amend(&old, new), salt).ok())
                .unwrap_or(new)
        })
    });
    Ok(())
}
