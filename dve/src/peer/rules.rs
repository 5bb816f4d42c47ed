//! What may be written to the store, beyond its own rules: by the game, and by each of the parts.

use palmier_overlay::{Id, Overlay};
use palmier_proto::{interest::Place, store::outcome::Status};

use crate::{
    Act, Edit,
    entities::{record, split_state},
    events::may_follow,
    keys::key_of,
    store::{Case, Change, Client, Tenure},
    vetting::Vet,
};

/// Refuses a case, or names the tenures that must have ended for it.
pub(super) fn judge(overlay: &mut Overlay, vet: &Vet, case: &Case) -> Result<Vec<Tenure>, Status> {
    let &Case { group, client, name, changes, live, .. } = case;
    let is_root = |overlay: &Overlay, author: Id| {
        !live || author == overlay.id() || palmier_scribe::could_own(overlay, author, group)
    };
    let mut ended = Vec::new();
    for change in changes {
        let allowed = match client {
            _ if live && overlay.is_banned(change.author) => false,
            Client::Game => {
                !name.is_empty() && key_of(overlay, name) == group && is_plain(name, change)
            }
            _ if !name.is_empty() || change.new.owned => false,
            Client::Asks => false,
            Client::Cells => {
                split_state::is_of(overlay, group, &change.new) && is_root(overlay, change.author)
            }
            Client::Ledgers => {
                is_root(overlay, change.author) && may_follow(overlay, vet, group, change)
            }
            Client::Saves | Client::Claims | Client::Handovers => {
                ended.extend(
                    record::ends(&overlay.config().world, group, change).ok_or(Status::Vetoed)?,
                );
                true
            }
        };
        allowed.then_some(()).ok_or(Status::Vetoed)?;
    }
    (client != Client::Game || is_allowed(vet, case)).then_some(ended).ok_or(Status::Vetoed)
}

/// Whether a write uses nothing that is kept for the parts.
fn is_plain(group: &str, Change { new, .. }: &Change) -> bool {
    let placed =
        || Place::decode(new.tag.clone()).is_ok_and(|it| !it.ownership && it.group == group);
    (new.yields, new.restates) == (0, None) && (new.tag.is_empty() || placed())
}

fn is_allowed(vet: &Vet, &Case { name: group, changes, .. }: &Case) -> bool {
    let transaction = &Vec::from_iter(changes.iter().map(|change| Edit {
        from: change.author,
        object: &change.new.name,
        value: change.new.value.as_deref(),
        old: change.living().and_then(|old| old.value.as_deref()),
        old_author: change.living().and_then(|old| old.author).map(Id::from),
    }));
    transaction.iter().all(|&Edit { from, object, value, old, old_author }| {
        vet.allows(Act::Write { from, group, object, value, old, old_author, transaction })
    })
}
