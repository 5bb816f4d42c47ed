//! What may be written to the store, beyond its own rules: by the game, and by each of the parts.

use palmier_overlay::{Id, Overlay};
use palmier_proto::{
    interest::Place,
    store::{Record, outcome::Status},
};

use crate::{
    Edit,
    entities::{record, split_state},
    events::may_follow,
    keys::key_of,
    store::{Case, Change, Client, Condition, proof::trade_of},
    trades,
    vetting::Vet,
};

/// Refuses a case, or names its conditions.
pub(super) fn judge(
    overlay: &mut Overlay,
    vet: &Vet,
    case: &Case,
) -> Result<Vec<Condition>, Status> {
    let &Case { group, client, name, changes, live, inherited, .. } = case;
    let is_root =
        |overlay: &Overlay, author| !live || palmier_scribe::could_own(overlay, author, group);
    let (mut conditions, mut edits, mut ends) = (Vec::new(), Vec::new(), Vec::new());
    for change in changes {
        let allowed = match client {
            // A trade that has been concluded must end, whoever is banned.
            _ if live && overlay.is_banned(change.author) && !trades::is_ending(change) => false,
            Client::Game
                if name.is_empty() || key_of(overlay, name) != group || !is_plain(name, change) =>
            {
                false
            }
            Client::Game => {
                match if inherited {
                    Some(Vec::new())
                } else {
                    trades::judge_write(overlay, vet, case, change)?
                } {
                    Some(own) => conditions.extend(own),
                    None => {
                        edits.push(edit(name, change));
                        ends.extend(is_doomed(change).then(|| expiry(name, change)));
                    }
                }
                true
            }
            _ if !name.is_empty()
                || change.new.owned
                || trade_of(&change.new.signature).is_some() =>
            {
                false
            }
            Client::Asks | Client::Disputes => false,
            Client::Cells => {
                split_state::is_of(overlay, group, &change.new) && is_root(overlay, change.author)
            }
            Client::Ledgers => {
                is_root(overlay, change.author) && may_follow(overlay, vet, group, change)
            }
            Client::Saves | Client::Claims | Client::Handovers => {
                let ended = record::ends(&overlay.config().world, group, change);
                ended.map(|it| conditions.extend(it.into_iter().map(Condition::Ended))).is_some()
            }
            Client::Trades => trades::judge_decision(overlay, case, change)
                .map(|it| conditions.extend(it))
                .is_some(),
        };
        allowed.then_some(()).ok_or(Status::Vetoed)?;
    }
    (vet.allows_all(&edits) && vet.allows_all(&ends)).then_some(conditions).ok_or(Status::Vetoed)
}

/// Whether a write uses nothing that is kept for the parts.
fn is_plain(group: &str, Change { new, .. }: &Change) -> bool {
    let placed =
        || Place::decode(new.tag.clone()).is_ok_and(|it| !it.ownership && it.group == group);
    (new.yields, new.restates) == (0, None) && (new.tag.is_empty() || placed())
}

fn edit<'a>(group: &'a str, change: &'a Change) -> Edit<'a> {
    Edit {
        from: change.author,
        group,
        object: &change.new.name,
        value: change.new.value.as_deref(),
        old: change.living().and_then(|old| old.value.as_deref()),
        old_author: change.living().and_then(|old| old.author).map(Id::from),
    }
}

/// Whether a write gives an object a lifetime that it did not have, or cuts that short. No rule is asked
/// when it ends, so they are asked about that delete now.
fn is_doomed(change: &Change) -> bool {
    let end = |it: &Record| Some(it.expires).filter(|&it| it > 0).unwrap_or(u64::MAX);
    change.new.value.is_some() && change.living().is_some_and(|old| end(&change.new) < end(old))
}

fn expiry<'a>(group: &'a str, change: &'a Change) -> Edit<'a> {
    let write = edit(group, change);
    Edit { value: None, old: write.value, ..write }
}
