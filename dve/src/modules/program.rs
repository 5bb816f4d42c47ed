//! What a module brings, in the forms that a game would give it.

use std::{sync::Arc, time::Duration};

use palmier_module::{self as guest, Kind, Part};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};

use super::sandbox::{Failure, Run, Sandbox};
use crate::{
    Act, Detail, Edit, Error, FileHash, Formula, Glimpse, Protocol, Rate, Shape,
    codec::decode,
    entities::Rules,
    keys::group_key,
    limits::{MAX_MODULE, MAX_NAME},
    vetting::Rule,
};

const MAX_PARTS: usize = 256;
/// A filter that has failed is not asked for so many of its next answers. It is asked very often, and a
/// failure may have used all its fuel.
const REST: u32 = 1000;

pub(crate) struct Program {
    /// That of its code.
    pub(super) hash: FileHash,
    pub(crate) rules: Vec<Arc<Rule>>,
    pub(crate) formulas: Vec<Formula<()>>,
    pub(crate) protocols: Vec<Rules>,
}

/// One part of a module.
#[derive(Clone)]
struct Function(Arc<Sandbox>, u32);

impl Function {
    /// Each call has a new memory, so that no earlier one can sway it.
    fn call<O: DeserializeOwned>(&self, input: &impl Serialize) -> Result<O, Failure> {
        self.call_in(&mut self.0.start()?, input)
    }

    fn call_in<O: DeserializeOwned>(
        &self,
        run: &mut Run,
        input: &impl Serialize,
    ) -> Result<O, Failure> {
        Ok(decode(&run.call(self.1, &rmp_serde::to_vec(input)?)?)?)
    }

    fn rule<I: Serialize>(
        self,
        input: impl Fn(&Act) -> Option<I> + Send + Sync + 'static,
    ) -> Arc<Rule> {
        let failed = |error: &Failure| tracing::debug!(%error, "a module's rule has failed");
        Arc::new(move |act| {
            input(act).is_none_or(|it| self.call(&it).inspect_err(failed).unwrap_or(false))
        })
    }

    fn formula(self, name: &str, topic: &str) -> Formula<()> {
        Formula::of_bytes(name, topic, move |parameters, step| {
            match self.call(&guest::Step(parameters.into(), step)) {
                Ok(effect) => Option::map(effect, |guest::Effect(area, data)| {
                    (area.into_iter().map(shape).collect(), Ok(data.into()))
                }),
                Err(error) => Some((Vec::new(), Err(unfit(&error)))),
            }
        })
    }

    /// A filter sways only its own peer, so it keeps its memory, which is quicker.
    fn protocol(self, Kind { name, rates, by_state }: Kind) -> Result<Rules, Error> {
        let kept = Mutex::new((None, 0));
        let filter = move |it: &Glimpse, state: Option<&[u8]>| {
            let (Glimpse { distance, size, attributes, observer_attributes, .. }, (run, rest)) =
                (*it, &mut *kept.lock());
            if *rest > 0 {
                *rest -= 1;
                return Detail::Coarse;
            }
            let glimpse = guest::Glimpse {
                distance,
                size,
                attributes,
                observer_attributes,
                state: state.map(Vec::from),
            };
            *run = run.take().or_else(|| self.0.start().ok());
            match run.as_mut().and_then(|run| self.call_in(run, &glimpse).ok()) {
                Some(guest::Detail::Rate(index)) => Detail::Rate(index.into()),
                Some(guest::Detail::Coarse) => Detail::Coarse,
                Some(guest::Detail::Hidden) => Detail::Hidden,
                None => {
                    (*run, *rest) = (None, REST);
                    Detail::Coarse
                }
            }
        };
        let mut rules = Protocol::<()>::new(&name).rules;
        if !rates.is_empty() {
            let rate = |(error, seconds)| {
                Ok(Rate::new(error, Duration::try_from_secs_f64(seconds).map_err(|it| unfit(&it))?))
            };
            rules.rates = rates.into_iter().map(rate).collect::<Result<_, Error>>()?;
        }
        match by_state {
            true => {
                rules.state_filter =
                    Some(Arc::new(move |glimpse, state| Some(filter(glimpse, Some(state)))))
            }
            false => rules.filter = Arc::new(move |glimpse| filter(glimpse, None)),
        }
        rules.check().map(|()| rules)
    }
}

impl Program {
    pub(super) fn load(world: &str, code: &[u8]) -> Result<Self, Error> {
        Error::check_size("a module", code.len(), MAX_MODULE)?;
        let sandbox = Arc::new(Sandbox::new(code).map_err(|it| unfit(&it))?);
        let parts: Vec<Part> =
            Function(sandbox.clone(), u32::MAX).call(&()).map_err(|it| unfit(&it))?;
        Error::check_size("the number of a module's parts", parts.len(), MAX_PARTS)?;
        let (rules, formulas, protocols) = Default::default();
        let (mut program, message) = (
            Self { hash: FileHash::of(code), rules, formulas, protocols },
            |from: &crate::Id, data: &[u8]| guest::Message {
                from: from.to_string(),
                data: data.into(),
            },
        );
        for (index, part) in (0..).zip(parts) {
            let function = Function(sandbox.clone(), index);
            program.rules.push(match part {
                Part::Writes => function.rule(writes),
                Part::Messages { group } => {
                    let key = group_key(world, group.as_bytes());
                    function.rule(move |act| match act {
                        Act::Message { from, group, data } if *group == key => {
                            Some(message(from, data))
                        }
                        _ => None,
                    })
                }
                Part::Events { topic: own } => function.rule(move |act| match act {
                    Act::Event { from, topic, data } if *topic == own => Some(message(from, data)),
                    _ => None,
                }),
                Part::Courses => function.rule(course),
                Part::Handovers => function.rule(handover),
                Part::Formula { name, topic } => {
                    Error::check_name(&name).and(Error::check_name(&topic))?;
                    program.formulas.push(function.formula(&name, &topic));
                    continue;
                }
                Part::Protocol(kind) => {
                    program.protocols.push(function.protocol(kind)?);
                    continue;
                }
            });
        }
        Ok(program)
    }
}

/// It may quote the module's own text.
fn unfit(error: &dyn std::fmt::Display) -> Error {
    Error::BadModule {
        reason: Vec::from_iter(error.to_string().split_whitespace())
            .join(" ")
            .chars()
            .filter(|it| !it.is_control())
            .take(MAX_NAME)
            .collect(),
    }
}

/// A module gets a whole transaction at once, so it is asked only with the first write.
fn writes(act: &Act) -> Option<guest::Writes> {
    let Act::Write { group, object, transaction, .. } = *act else { return None };
    let edit = |it: &Edit| guest::Edit {
        from: it.from.to_string(),
        group: it.group.into(),
        object: it.object.into(),
        value: it.value.map(Vec::from),
        old: it.old.map(Vec::from),
        old_author: it.old_author.map(|it| it.to_string()),
    };
    transaction.first().filter(|first| (first.group, first.object) == (group, object))?;
    Some(transaction.iter().map(edit).collect())
}

fn course(act: &Act) -> Option<guest::Course> {
    let Act::Course { from, formula, parameters, .. } = *act else { return None };
    Some(guest::Course {
        from: from.to_string(),
        formula: formula.into(),
        parameters: parameters.map(Vec::from),
    })
}

fn handover(act: &Act) -> Option<guest::Handover> {
    let Act::Handover { from, name, protocol } = *act else { return None };
    Some(guest::Handover { from: from.to_string(), name: name.into(), protocol: protocol.into() })
}

fn shape(shape: guest::Shape) -> Shape {
    match shape {
        guest::Shape::Point(at) => Shape::Point(at),
        guest::Shape::Segment(from, to) => Shape::Segment(from, to),
        guest::Shape::Sphere(centre, radius) => Shape::Sphere(centre, radius),
        guest::Shape::Cuboid(corner, opposite) => Shape::Cuboid(corner, opposite),
    }
}
