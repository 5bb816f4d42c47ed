//! What the holders of the locks and of the decision allow, so that neither player can cheat.

use palmier_overlay::{Id, Overlay};
use palmier_proto::{
    store::{Operation, Record, outcome::Status},
    trades::Decision,
};
use prost::Message;

use super::terms::{self, KEPT, LOCK, Trade, read_lock};
use crate::{
    Edit,
    limits::MAX_TRADE_TIME,
    store::{
        Case, Change, Condition, Request,
        proof::{self, Custody, trade_of},
    },
    vetting::Vet,
};

/// Whether it may be one of the two writes that end a trade.
pub(crate) fn is_ending(change: &Change) -> bool {
    trade_of(&change.new.signature).is_some() && change.living().is_some()
}

/// The conditions of a game's write, or `None` if no trade has to do with it.
pub(crate) fn judge_write(
    overlay: &mut Overlay,
    vet: &Vet,
    case: &Case,
    change: &Change,
) -> Result<Option<Vec<Condition>>, Status> {
    let (new, trade) = (&change.new, trade_of(&change.new.signature));
    let Custody::Player(player) = Custody::of(case.name) else {
        return if trade.is_some() { Err(Status::Forbidden) } else { Ok(None) };
    };
    let lock = |record: Option<&Record>| read_lock(record?.value.as_ref()?);
    let decided = |terms: &Trade, concluded| {
        Ok(Some(vec![Condition::Stands(terms.decided(overlay, concluded))]))
    };
    let Some(object) = new.name.strip_prefix(LOCK) else {
        // A holder that has missed the trade itself gets its write like any other.
        let ends = trade.is_some()
            && change.old.as_ref().map_or(0, |old| old.version) >= new.replaced.unwrap_or(0);
        return match lock((case.find)(&format!("{LOCK}{}", new.name)).as_ref()) {
            Some((terms, lock))
                if case.on_trunk && lock.write.as_ref().is_some_and(|it| is_write(it, new)) =>
            {
                decided(&terms, true)
            }
            Some(_) => Err(Status::Locked),
            None if ends => Err(Status::Forbidden),
            None => Ok(None),
        };
    };
    match (lock(change.old.as_ref()), lock(Some(new))) {
        _ if !case.on_trunk => Err(Status::NotFinal),
        (None, _) if new.value.is_none() => Ok(Some(Vec::new())),
        (Some((terms, lock)), _) if new.value.is_none() => {
            let is_written = lock
                .write
                .zip((case.find)(object))
                .is_some_and(|(write, it)| is_write(&write, &it));
            if is_written { Ok(Some(Vec::new())) } else { decided(&terms, false) }
        }
        (None, Some((terms, lock))) if case.live && case.changes.len() == 1 => {
            let stake = &terms.stakes()[terms.side_of(player).ok_or(Status::Forbidden)?];
            let mut is_signed = |write: &Option<Operation>, name: &str, value, expect| {
                let (write, signature) = (write.as_ref()?, write.as_ref()?.signature.clone()?);
                let is_bare =
                    signature.others == 0 && !signature.tagged && signature.grant.is_none();
                // What no signature covers could keep others from handing it in.
                let plain = Request::write(name, value, expect).operation;
                let is_right = *write == Operation { signature: Some(signature), ..plain };
                let write = proof::written(write);
                let is_own = (write.author, trade_of(&write.signature)) == (new.author, trade);
                (is_bare && is_right && is_own && proof::check(overlay, case.group, &write).is_ok())
                    .then_some(())
            };
            let is_whole =
                is_signed(&lock.write, object, Some(stake.new.clone()), Some(stake.version))
                    .and(is_signed(&lock.unlock, &new.name, None, None));
            let is_own = (trade, &*stake.object, &new.tag, new.expires)
                == (Some(terms.id()), object, &stake.tag(), 0);
            // Its decision is kept from the deadline on.
            let timely = overlay.clock() - MAX_TRADE_TIME..=overlay.clock() + 2 * MAX_TRADE_TIME;
            if is_whole.is_none() || !is_own || !timely.contains(&terms.deadline) {
                return Err(Status::Forbidden);
            }
            let old = (case.find)(object)
                .filter(|it| (it.version, it.value.as_ref()) == (stake.version, Some(&stake.old)));
            let old = old.ok_or(Status::Stale)?;
            if old.expires != 0 || old.owner.is_some_and(|it| it != player.into()) {
                return Err(Status::Forbidden);
            }
            is_allowed(vet, &terms, (player, old.author.map(Id::from)))
                .then_some(Some(Vec::new()))
                .ok_or(Status::Vetoed)
        }
        _ => Err(Status::Locked),
    }
}

fn is_write(write: &Operation, record: &Record) -> bool {
    let signed = |it: &Option<palmier_proto::store::Signature>| {
        it.as_ref().map(|it| (it.key.clone(), it.signature.clone()))
    };
    signed(&write.signature) == signed(&record.signature)
}

/// The game's rules see a trade as one transaction. Only one side's old author is known here.
fn is_allowed(vet: &Vet, terms: &Trade, (player, old_author): (Id, Option<Id>)) -> bool {
    let groups = terms.stakes().each_ref().map(|stake| stake.group());
    let edits = terms.stakes().iter().zip(&groups).map(|(stake, group)| Edit {
        from: stake.player,
        group,
        object: &stake.object,
        value: Some(&stake.new),
        old: Some(&stake.old),
        old_author: old_author.filter(|_| stake.player == player),
    });
    vet.allows_all(&Vec::from_iter(edits))
}

/// The conditions of a decision, or `None` if it is refused. It is written once.
pub(crate) fn judge_decision(
    overlay: &Overlay,
    case: &Case,
    change: &Change,
) -> Option<Vec<Condition>> {
    let value = change.new.value.as_ref()?;
    let decision =
        Decision::decode(value.clone()).ok().filter(|it| it.encode_to_vec() == *value)?;
    let (id, outline) = (terms::id_of(&decision), Trade::decode(decision.outline?).ok()?);
    let lasts = change.new.expires >= (outline.deadline + KEPT / 2).as_micros()
        && change.new.tag.is_empty();
    let fits = terms::address(overlay, id) == (case.group, change.new.name.clone()) && lasts;
    let may_end = outline.side_of(change.author).is_some() || outline.deadline <= overlay.clock();
    (fits && change.living().is_none() && case.on_trunk && (case.live || case.inherited))
        .then_some(())?;
    match decision.concluded {
        _ if case.inherited => Some(Vec::new()),
        true => Some(outline.locked(overlay, id).map(Condition::Stands).into()),
        false => may_end.then(Vec::new),
    }
}
