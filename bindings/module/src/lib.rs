//! Write a module for a Palmier world: rules, formulas and kinds of entity that every peer runs,
//! whatever game it was built as.
//!
//! ```
//! use palmier_module::{Module, export};
//!
//! export!(Module::new().messages("chat", |message| message.data.len() <= 200));
//! ```
//!
//! Build it as a `cdylib` for `wasm32-unknown-unknown`, and publish it with `simmud module publish`. It
//! cannot reach the machine, and keeps nothing from one call to the next. A panic, or running out of
//! fuel or memory, refuses the act, skips the step, or shows the entity coarsely.

mod calls;

use std::cell::RefCell;

use serde::{Serialize, de::DeserializeOwned};

pub use self::calls::*;

type Function = Box<dyn Fn(&[u8]) -> Option<Vec<u8>>>;

/// All that a module brings. [`export!`] hands it to the peers.
#[derive(Default)]
#[must_use]
pub struct Module {
    parts: Vec<Part>,
    functions: Vec<Function>,
}

/// Reads MessagePack, as in a state, an event's data or an object that was `set`.
pub fn decode<T: DeserializeOwned>(data: &[u8]) -> Option<T> {
    rmp_serde::from_slice(data).ok()
}

impl Module {
    /// One that brings nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a rule for writes to objects.
    pub fn writes(self, allows: impl Fn(&[Edit]) -> bool + 'static) -> Self {
        self.add(Part::Writes, move |writes: Writes| allows(&writes))
    }

    /// Adds a rule for the messages of a group.
    pub fn messages(self, group: &str, allows: impl Fn(Message) -> bool + 'static) -> Self {
        self.add(Part::Messages { group: group.into() }, allows)
    }

    /// Adds a rule for the single events of a topic.
    pub fn events(self, topic: &str, allows: impl Fn(Message) -> bool + 'static) -> Self {
        self.add(Part::Events { topic: topic.into() }, allows)
    }

    /// Adds a rule for continuous events.
    pub fn courses(self, allows: impl Fn(Course) -> bool + 'static) -> Self {
        self.add(Part::Courses, allows)
    }

    /// Adds a rule for handovers.
    pub fn handovers(self, allows: impl Fn(Handover) -> bool + 'static) -> Self {
        self.add(Part::Handovers, allows)
    }

    /// Adds a formula. `step` gives the area and the effect of the step with a number, from 0, and
    /// listeners get that as an event of `topic`.
    pub fn formula<P: DeserializeOwned, T: Serialize>(
        self,
        name: &str,
        topic: &str,
        step: impl Fn(P, u64) -> (Vec<Shape>, T) + 'static,
    ) -> Self {
        self.add(
            Part::Formula { name: name.into(), topic: topic.into() },
            move |Step(parameters, number)| {
                let (area, effect) = step(decode(&parameters)?, number);
                Some(Effect(area, rmp_serde::to_vec_named(&effect).ok()?))
            },
        )
    }

    /// Adds a kind of entity, by its name or as a [`Kind`], with the filter that says how much to take of each.
    pub fn protocol(
        self,
        kind: impl Into<Kind>,
        filter: impl Fn(Glimpse) -> Detail + 'static,
    ) -> Self {
        self.add(Part::Protocol(kind.into()), filter)
    }

    fn add<I: DeserializeOwned, O: Serialize>(
        mut self,
        part: Part,
        function: impl Fn(I) -> O + 'static,
    ) -> Self {
        self.parts.push(part);
        self.functions
            .push(Box::new(move |input| rmp_serde::to_vec(&function(decode(input)?)).ok()));
        self
    }
}

thread_local! {
    /// The input of a call, and then its output.
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Makes room for an input, and returns its address.
#[doc(hidden)]
pub fn input(length: u32) -> u32 {
    BUFFER.set(vec![0; length as usize]);
    BUFFER.with_borrow_mut(|buffer| buffer.as_mut_ptr().expose_provenance() as u32)
}

/// Runs the part with an index, or lists the parts if there is none. It returns the address of the
/// output in the high half, and its length in the low.
#[doc(hidden)]
pub fn call(module: &Module, part: u32) -> u64 {
    BUFFER.with_borrow_mut(|buffer| {
        let output = module
            .functions
            .get(part as usize)
            .map_or_else(|| rmp_serde::to_vec(&module.parts).ok(), |it| it(buffer));
        *buffer = output.unwrap_or_default();
        (buffer.as_ptr().expose_provenance() as u64) << 32 | buffer.len() as u64
    })
}

/// Makes a crate the [`Module`] that an expression gives.
#[macro_export]
macro_rules! export {
    ($module:expr) => {
        const _: () = {
            #[unsafe(no_mangle)]
            extern "C" fn palmier_input(length: u32) -> u32 {
                $crate::input(length)
            }

            #[unsafe(no_mangle)]
            extern "C" fn palmier_call(part: u32) -> u64 {
                $crate::call(&$module, part)
            }
        };
    };
}
