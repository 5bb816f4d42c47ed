//! Why a reply is believed: most of the group's siblings have signed what their own copies say.
//!
//! The root passes each request's `Question` on with its round, and their signatures back with the
//! reply. That costs no message more.

use palmier_overlay::{Id, Overlay, PublicKey, Siblings};
use palmier_proto::store::{
    Attestation, Outcome, Question, Record, Reply, Request, outcome::Status,
};

use super::{
    copy::{Copy, marks_of},
    proof::{self, digest},
};

const PURPOSE: &str = "attestation";

/// How far a reply can be believed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Credit {
    /// By all siblings, or by most of them.
    Unanimous,
    Majority,
    /// Too few of those that this peer knows of have signed it.
    Short,
}

pub(super) fn question(asker: Id, request: &Request) -> Question {
    let session = u128::from(Id::from(request.session.unwrap_or_default()));
    let nonce = Id::hash(&[&session.to_be_bytes()[..], &request.sequence.to_be_bytes()].concat());
    Question {
        asker: Some(asker.into()),
        nonce: Some(nonce.into()),
        objects: request.operations.iter().map(|it| it.object.clone()).collect(),
        after: request.operations.first().and_then(|it| it.after.clone()),
        write: request.write,
    }
}

/// What a copy says to reads, or to a listing.
pub(super) fn read(copy: &Copy, question: &Question) -> Vec<Outcome> {
    let outcome = |object: &String| match (&question.after, copy.record(object)) {
        (Some(after), _) => copy.page(object, after),
        (None, None) => Outcome::default(),
        (None, Some(record)) => {
            Outcome { records: vec![proof::for_reader(record)], ..Outcome::default() }
        }
    };
    question.objects.iter().map(outcome).collect()
}

/// The serial of the asker's last write that each object remembers.
pub(super) fn serials(copy: &Copy, question: &Question) -> Vec<u64> {
    let last = |record| {
        marks_of(record).filter(|mark| mark.author == question.asker).map(|mark| mark.serial).max()
    };
    question.objects.iter().map(|object| copy.record(object).and_then(last).unwrap_or(0)).collect()
}

/// The hash of a question and its answer. Without an answer, it is that of an abstention.
fn text(group: Id, question: &Question, answer: Option<(&[Outcome], &[u64])>) -> [u8; 32] {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&u128::from(group).to_be_bytes());
    hasher.update(blake3::hash(&prost::Message::encode_to_vec(question)).as_bytes());
    let (outcomes, serials) = answer.unwrap_or_default();
    hasher.update(&[u8::from(answer.is_some())]);
    for outcome in outcomes.iter().filter(|_| !question.write) {
        hasher.update(&(outcome.records.len() as u32).to_be_bytes()).update(&[outcome.more.into()]);
        for record in &outcome.records {
            hasher
                .update(&u128::from(digest(record)).to_be_bytes())
                .update(&record.version.to_be_bytes());
        }
    }
    serials.iter().for_each(|serial| _ = hasher.update(&serial.to_be_bytes()));
    hasher.finalize().into()
}

/// Signs what a copy says. A sibling without a copy that it could keep up to date abstains.
pub(super) fn attest(
    overlay: &Overlay,
    group: Id,
    copy: Option<&Copy>,
    question: &Question,
) -> Attestation {
    let answer = copy.map(|copy| match question.write {
        true => (Vec::new(), serials(copy, question)),
        false => (read(copy, question), Vec::new()),
    });
    let text = text(
        group,
        question,
        answer.as_ref().map(|(outcomes, serials)| (&outcomes[..], &serials[..])),
    );
    let signature = overlay.sign(PURPOSE, &[&text]).to_vec().into();
    Attestation { key: overlay.key().encode(), signature, abstains: copy.is_none() }
}

/// Whether a reply says anything that others could attest. A refusal is only its root's word.
pub(super) fn needs_attesting(outcomes: &[Outcome]) -> bool {
    outcomes.iter().any(|it| it.status() == Status::Done)
}

/// Whether an object remembers a write that is said to be done. A delete may be forgotten at once.
pub(super) fn is_remembered(write: &palmier_proto::store::Operation, last: u64) -> bool {
    write.signature.as_ref().is_some_and(|it| it.serial <= last)
        || write.value.is_none() && last == 0
}

/// Whether the records of a reply are those that were asked for, and their authors'. `name` is the
/// group's, if that is known.
pub(super) fn is_genuine(
    overlay: &mut Overlay,
    (group, name): (Id, &str),
    request: &Request,
    reply: &Reply,
) -> bool {
    let mut is_sound = |record: &Record| proof::is_sound(overlay, (group, name), record);
    reply.outcomes.len() == request.operations.len()
        && request.operations.iter().zip(&reply.outcomes).all(|(operation, outcome)| {
            let is_asked = |it: &Record| match &operation.after {
                Some(after) => it.name.starts_with(&operation.object) && it.name > *after,
                None => it.name == operation.object && outcome.records.len() == 1,
            };
            outcome.records.iter().all(|record| is_asked(record) && is_sound(record))
        })
}

/// Whether a peer has signed the answer that it gives itself.
pub(super) fn is_attested_by(
    overlay: &Overlay,
    (group, peer): (Id, Id),
    question: &Question,
    reply: &Reply,
) -> bool {
    let text = text(group, question, Some((&reply.outcomes, &reply.serials)));
    reply.attestations.first().is_some_and(|it| {
        PublicKey::decode(&it.key).is_ok_and(|key| {
            key.id() == peer && overlay.is_signed_by(&key, PURPOSE, &[&text], &it.signature)
        })
    })
}

/// Counts the siblings that stand behind a reply from `root`. Unless it is to be `exact`, those beyond a
/// majority are not checked.
pub(super) fn credit(
    overlay: &Overlay,
    (group, root): (Id, Id),
    (question, reply): (&Question, &Reply),
    (siblings, exact): (&Siblings, bool),
) -> Credit {
    let texts =
        [Some((&reply.outcomes[..], &reply.serials[..])), None].map(|it| text(group, question, it));
    let mut unheard = siblings.ids.clone();
    unheard.retain(|&peer| peer != root);
    let (mut agree, mut abstain) = (siblings.ids.len() - unheard.len(), 0);
    let needed =
        |abstain: usize| siblings.majority - abstain.div_ceil(2).min(siblings.majority - 1);
    for Attestation { key, signature, abstains } in
        reply.attestations.iter().take(2 * siblings.ids.len())
    {
        let Ok(key) = PublicKey::decode(key) else { continue };
        let Some(place) = unheard.iter().position(|&peer| peer == key.id()) else { continue };
        let is_enough = agree >= needed(abstain) && !exact;
        if is_enough
            || overlay.is_signed_by(&key, PURPOSE, &[&texts[usize::from(*abstains)]], signature)
        {
            unheard.swap_remove(place);
            *if *abstains { &mut abstain } else { &mut agree } += 1;
        }
    }
    match unheard.is_empty() {
        _ if agree < needed(abstain) => Credit::Short,
        true => Credit::Unanimous,
        false => Credit::Majority,
    }
}
