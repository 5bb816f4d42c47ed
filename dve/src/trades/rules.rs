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
        Case, Change, Condition,
        proof::{self, Custody},
    },
    vetting::Vet,
};

fn trade_of(record: &Record) -> Option<Id> {
    record.signature.as_ref()?.trade.map(Id::from)
}

/// Whether it may be one of the two writes that end a trade.
pub(crate) fn is_ending(change: &Change) -> bool {
    trade_of(&change.new).is_some() && change.living().is_some()
}

/// The conditions of a game's write, or `None` if no trade has to do with it.
pub(crate) fn judge_write(
    overlay: &mut Overlay,
    vet: &Vet,
    case: &Case,
    change: &Change,
) -> Result<Option<Vec<Condition>>, Status> {
    let (new, trade) = (&change.new, trade_of(&change.new));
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
        (Some((terms, _)), _) if new.value.is_none() => {
            let is_written =
                (case.find)(object).is_some_and(|it| trade_of(&it) == Some(terms.id()));
            if is_written { Ok(Some(Vec::new())) } else { decided(&terms, false) }
        }
        (None, Some((terms, lock))) if case.live && case.changes.len() == 1 => {
            let stake = &terms.stakes()[terms.side_of(player).ok_or(Status::Forbidden)?];
            let mut is_signed = |write: &Option<Operation>, name: &str, value, expect| {
                let write = proof::written(write.as_ref()?);
                let Record { signature: Some(signature), expires: 0, owned: false, .. } = &write
                else {
                    return None;
                };
                let is_right = (&*write.name, write.value.as_ref(), write.replaced)
                    == (name, value, expect)
                    && trade_of(&write) == trade;
                let is_own =
                    write.author == new.author && signature.others == 0 && !signature.tagged;
                (is_right && is_own && proof::check(overlay, case.group, &write).is_ok())
                    .then_some(())
            };
            let is_whole = is_signed(&lock.write, object, Some(&stake.new), Some(stake.version))
                .and(is_signed(&lock.unlock, &new.name, None, None));
            let is_own = (trade, &*stake.object, &new.tag, new.expires)
                == (Some(terms.id()), object, &stake.tag(), 0);
            if is_whole.is_none()
                || !is_own
                || terms.deadline > overlay.clock() + 2 * MAX_TRADE_TIME
            {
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
