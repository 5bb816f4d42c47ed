//! Taking the messages that come on links through the [gate](crate::store::gate).

use std::sync::Arc;

use palmier_overlay::{Id, Malformed, Overlay};
use palmier_proto::store::{Answer, Entry, Objection, Order, answer, message::Body, order};

use super::Store;
use crate::store::{
    Output,
    context::Context,
    copy::Copy,
    docket::Docket,
    gate::{Held, Inquiry, Verdict},
    jury,
};

impl Store {
    /// Takes a message that has come on a link. One with records goes through the gate.
    pub(super) fn admit(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        message: Held,
    ) -> Result<(), Malformed> {
        let is_urgent = matches!(
            message.1,
            Body::Query(_)
                | Body::Opinion(_)
                | Body::Appeal(_)
                | Body::Reply(_)
                | Body::Request(_)
                | Body::Testimony(_)
        );
        if from == overlay.id() || is_urgent {
            self.dispatch_direct(overlay, from, message)
        } else if self.gate.push(from, message) {
            self.release(overlay, from)
        } else {
            self.shared.outputs.push_back(Output::Refused);
            Ok(())
        }
    }

    /// Hands on those of a peer's messages that the gate is done with.
    pub(super) fn release(&mut self, overlay: &mut Overlay, from: Id) -> Result<(), Malformed> {
        let mut handled = Ok(());
        loop {
            let Self { gate, shared, replica, root, members, .. } = self;
            let cx = &mut shared.on(overlay);
            let member = |group: &Option<Id>| members.get(&(*group)?);
            let copy_for = |cx: &Context, (group, body): &Held| match (body, member(group)) {
                (Body::Snapshot(_), Some(member)) => Arc::new(member.copy.clone()),
                _ => cx.storage.get(group.unwrap_or_default()).clone(),
            };
            let open = |cx: &Context, (group, body): &Held| match body {
                Body::Order(order) if replica.obeys((from, (*group)?), order) => {
                    of_order(cx, (*group)?, order)
                }
                Body::Answer(Answer { kind: Some(answer::Kind::Copy(whole)), .. }) => {
                    Some(of_copy(cx, (*group)?, whole, root.awaits_copy((*group)?, from)))
                }
                Body::Restore(whole) => Some(of_copy(cx, (*group)?, whole, false)),
                Body::Snapshot(snapshot) if cx.could_be_root(from, (*group)?) => {
                    let (member, group) = (member(group)?, (*group)?);
                    let docket = Docket::of_member(
                        cx,
                        group,
                        &member.copy,
                        &member.change_by(from, snapshot)?,
                    );
                    Some(Inquiry::new(docket, true, member.copy.position()))
                }
                _ => None,
            };
            let Some((message, verdict)) = gate.pop((cx, &replica.votes), from, open, copy_for)
            else {
                return handled;
            };
            handled = handled.and(match verdict {
                Verdict::Sound => self.dispatch_direct(overlay, from, message),
                verdict => self.refuse(overlay, from, message, verdict),
            });
        }
    }

    /// Acts on a message whose records are forged or unlawful.
    fn refuse(
        &mut self,
        overlay: &mut Overlay,
        from: Id,
        (group, body): Held,
        verdict: Verdict,
    ) -> Result<(), Malformed> {
        let (cx, key) = (&mut self.shared.on(overlay), group.unwrap_or_default());
        tracing::debug!(me = %cx.me(), %from, group = %key, ?verdict, "refused records");
        match (body, &verdict) {
            (Body::Order(order), Verdict::Unlawful(taken)) => {
                let objection = Objection {
                    taken: taken.clone(),
                    summary: Some(cx.storage.get(key).summary(key)),
                };
                self.replica.refuse(cx, (from, group), &order, answer::Kind::Objection(objection));
            }
            (Body::Order(order), Verdict::Forged(object)) => {
                self.replica.refuse(cx, (from, group), &order, answer::Kind::Refused(0));
                jury::accuse(cx, (from, key), object, true);
            }
            // It may be an honest one of another trunk. A merge leaves out what is unlawful here.
            (Body::Answer(answer), Verdict::Unlawful(_)) => {
                self.root.keep_copy(key);
                return self.dispatch_direct(overlay, from, (group, Body::Answer(answer)));
            }
            (Body::Answer(answer), _) => {
                cx.overlay.accuse(from, true);
                let refusal = Answer { kind: Some(answer::Kind::Refused(0)), ..answer };
                self.root.on_answer(cx, &self.replica.votes, (from, group), refusal)?;
            }
            _ => {}
        }
        if let Verdict::Forged(_) = verdict {
            Err(Malformed("a record is not its author's"))
        } else {
            Ok(())
        }
    }
}

/// The inquiry into an order, if it brings records.
fn of_order(cx: &Context, group: Id, order: &Order) -> Option<Inquiry> {
    let own = cx.storage.get(group);
    let docket = match order.kind.as_ref()? {
        order::Kind::Append(append) => Docket::new(cx, group, own, &append.entries),
        order::Kind::Install(whole) => {
            Docket::new(cx, group, own, &[own.diff(&Some(Copy::from(whole)).filter(Copy::exists)?)])
        }
        _ => return None,
    };
    Some(Inquiry::new(docket, true, own.position()))
}

/// The inquiry into a copy that a root is sent. One that `replaces` its own is judged now, and any other as
/// it is merged.
fn of_copy(cx: &Context, group: Id, whole: &Entry, replaces: bool) -> Inquiry {
    let (own, other) = (cx.storage.get(group), Copy::from(whole));
    let mut inquiry =
        Inquiry::new(Docket::new(cx, group, own, &[own.diff(&other)]), replaces, own.position());
    inquiry.keeps_own = replaces && !other.subsumes(&own.summary(group), None);
    inquiry
}
