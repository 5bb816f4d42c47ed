//! Whether a peer still holds what an object stands for. Each holder of the object asks for itself,
//! so that no claimant and no root can take it on its own word.

use std::time::Duration;

use palmier_overlay::{Id, Map, Time};
use palmier_proto::store::outcome::Status;

use super::{Output, context::Context, judge::Ruling};

/// How long the peer has to answer, and how long its answer or its silence counts.
const PATIENCE: Duration = Duration::from_millis(750);
const VALIDITY: Duration = Duration::from_secs(4);
/// The most questions that are open or count.
const MAX_QUESTIONS: usize = 16_384;

/// A peer, and the number by which the layer above knows what it holds.
pub(crate) type Tenure = (Id, u64);

/// When each was asked about, the oldest first, and whether its peer has affirmed it.
#[derive(Default)]
pub(super) struct Witness(Map<Tenure, (Time, bool)>);

impl Witness {
    pub(super) fn on_affirmed(&mut self, tenure: Tenure) {
        self.0.get_mut(&tenure).into_iter().for_each(|(_, affirmed)| *affirmed = true);
    }

    /// It waits until they are many, since the rest must move up.
    fn forget_lapsed(&mut self, now: Time) {
        let lapsed = self.0.values().take_while(|it| it.0 + VALIDITY <= now).count();
        if 2 * lapsed >= self.0.len() {
            self.0.drain(..lapsed);
        }
    }
}

/// Has a tenure asked about, unless that has been done since `since`.
fn ask(cx: &mut Context, tenure: Tenure, since: Duration) -> Option<(Time, bool)> {
    cx.witness.forget_lapsed(cx.overlay.now());
    let (now, asked) = (cx.now(), &mut cx.witness.0);
    match asked.get(&tenure) {
        // Silence so far is not forgotten, or a second claimant would make the first wait anew.
        Some(&(time, affirmed)) if now < time + if affirmed { since } else { VALIDITY } => {
            return Some((time, affirmed));
        }
        None if asked.len() >= MAX_QUESTIONS => return None,
        _ => _ = asked.shift_remove(&tenure),
    }
    asked.insert(tenure, (now, false));
    cx.emit(Output::Question(tenure));
    Some((now, false))
}

/// Allows a change once a tenure has not been affirmed in time.
pub(super) fn rule(cx: &mut Context, tenure: Tenure) -> Ruling {
    match ask(cx, tenure, VALIDITY) {
        None | Some((_, true)) => Ruling::Refused(Status::Forbidden),
        Some((asked, _)) if cx.now() < asked + PATIENCE => Ruling::Wait(asked + PATIENCE),
        _ => Ruling::Allowed,
    }
}

/// A claim is about to come. Asking now saves it the wait.
pub(super) fn anticipate(cx: &mut Context, tenure: Tenure) {
    // Anybody can say so, which must leave room for the claims that do come.
    cx.witness.forget_lapsed(cx.overlay.now());
    if cx.witness.0.len() < MAX_QUESTIONS / 4 {
        ask(cx, tenure, PATIENCE);
    }
}
