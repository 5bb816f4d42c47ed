//! What many listeners want, merged into one value of bounded size. It may want more than they do,
//! and never wants less.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use palmier_overlay::{Malformed, SharedTime};
use palmier_proto::{events as wire, events::demand::Topic};

use super::{
    condition::{MAX_DEPTH, Term},
    value::{Fields, Value},
};

/// Past the first size a topic's conditions give way to the whole topic. Past the second all do,
/// and if the names alone are too long, all topics are wanted.
const MAX_FILTER: usize = 8 * 1024;
const MAX_DEMAND: usize = 32 * 1024;

/// The alternatives for one topic. Equal conditions count once, and tests of one field share a set.
#[derive(Debug, Clone, Default, PartialEq)]
struct Filter {
    open: bool,
    sets: BTreeMap<Arc<str>, BTreeSet<Value>>,
    others: BTreeSet<Term>,
    size: usize,
}

impl Filter {
    fn open() -> Self {
        Self { open: true, ..Self::default() }
    }

    fn add(&mut self, term: &Term) {
        match term {
            _ if self.open => {}
            Term::All(parts) if parts.is_empty() => *self = Self::open(),
            Term::All(parts) if parts.len() > 1 => self.add_other(term),
            Term::All(parts) | Term::Any(parts) => parts.iter().for_each(|part| self.add(part)),
            Term::Among(field, values) => self.add_set(field, values),
            Term::Not(_) | Term::Beyond(..) => self.add_other(term),
        }
    }

    fn merge(&mut self, other: &Self) {
        if other.open {
            *self = Self::open();
        }
        other.sets.iter().for_each(|(field, values)| self.add_set(field, values));
        other.others.iter().for_each(|term| self.add_other(term));
    }

    fn add_set(&mut self, field: &Arc<str>, values: &BTreeSet<Value>) {
        let name = if self.sets.contains_key(field) { 0 } else { 8 + field.len() };
        let set = self.sets.entry(field.clone()).or_default();
        let new = values.iter().filter(|&value| set.insert(value.clone()));
        let growth = name + new.map(Value::size).sum::<usize>();
        self.grow(growth);
    }

    fn add_other(&mut self, term: &Term) {
        if self.others.insert(term.clone()) {
            self.grow(term.size());
        }
    }

    fn grow(&mut self, by: usize) {
        self.size += by;
        if self.open || self.size > MAX_FILTER {
            *self = Self::open();
        }
    }

    fn passes(&self, fields: &Fields) -> bool {
        self.open
            || self.sets.iter().any(|(it, set)| fields.get(it).is_some_and(|it| set.contains(&it)))
            || self.others.iter().any(|term| term.holds(fields))
    }

    fn covers(&self, other: &Self) -> bool {
        let has = |(field, set): (_, &BTreeSet<_>)| {
            self.sets.get(field).is_some_and(|own| set.is_subset(own))
        };
        self.open
            || !other.open && other.sets.iter().all(has) && other.others.is_subset(&self.others)
    }

    fn term(&self) -> Term {
        let sets = self.sets.iter().map(|(field, set)| Term::Among(field.clone(), set.clone()));
        let alternatives = sets.chain(self.others.iter().cloned()).collect();
        if self.open { Term::ALWAYS } else { Term::Any(alternatives) }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Demand {
    topics: BTreeMap<Arc<str>, Filter>,
    everything: bool,
    size: usize,
    /// Events from before this time are of no use.
    pub(super) since: SharedTime,
}

impl Default for Demand {
    fn default() -> Self {
        Self { topics: BTreeMap::new(), everything: false, size: 0, since: SharedTime::NEVER }
    }
}

impl Demand {
    pub(super) fn merged<'a>(demands: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        for demand in demands {
            all.since = all.since.min(demand.since);
            if demand.everything {
                all.want_everything();
            }
            for (topic, filter) in &demand.topics {
                all.change(topic, |own| own.merge(filter));
            }
        }
        all
    }

    pub(super) fn add(&mut self, topic: &Arc<str>, term: &Term) {
        self.change(topic, |filter| filter.add(term));
    }

    /// The same topics without their conditions, which is short and seldom needs to grow.
    pub(super) fn opened(&self) -> Self {
        let topics = self.topics.keys().map(|topic| (topic.clone(), Filter::open())).collect();
        let size = self.topics.keys().map(|topic| name_size(topic)).sum();
        Self { topics, size, ..*self }
    }

    pub(super) fn has_topic(&self, topic: &str) -> bool {
        self.everything || self.topics.contains_key(topic)
    }

    pub(super) fn wants(&self, topic: &str, fields: &Fields) -> bool {
        self.everything || self.topics.get(topic).is_some_and(|filter| filter.passes(fields))
    }

    /// Whether they want the same events, though perhaps since different times.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self.everything == other.everything && self.topics == other.topics
    }

    /// Whether it plainly wants all that `other` does.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let has = |(topic, filter)| self.topics.get(topic).is_some_and(|own| own.covers(filter));
        self.since <= other.since
            && (self.everything || !other.everything && other.topics.iter().all(has))
    }

    /// A condition that this release cannot read, or that is too deep, wants its whole topic.
    pub(super) fn decode(demand: Option<wire::Demand>) -> Result<Self, Malformed> {
        let wire = demand.ok_or(Malformed("a demand is missing"))?;
        let since = SharedTime::from_micros(wire.since);
        let mut demand = Self { everything: wire.everything, since, ..Self::default() };
        for Topic { name, condition } in wire.topics {
            let term = condition.and_then(|condition| Term::decode(condition).ok());
            let term = term.filter(|term| term.depth() <= MAX_DEPTH + 1);
            demand.add(&name.into(), &term.unwrap_or(Term::ALWAYS));
        }
        Ok(demand)
    }

    pub(super) fn encode(&self) -> Option<wire::Demand> {
        let topic = |(name, filter): (&Arc<str>, &Filter)| Topic {
            name: name.to_string(),
            condition: Some(filter.term().encode()),
        };
        let topics = self.topics.iter().map(topic).collect();
        Some(wire::Demand { topics, everything: self.everything, since: self.since.as_micros() })
    }

    fn change(&mut self, topic: &Arc<str>, change: impl FnOnce(&mut Filter)) {
        if self.everything {
            return;
        }
        self.size += if self.topics.contains_key(topic) { 0 } else { name_size(topic) };
        let filter = self.topics.entry(topic.clone()).or_default();
        self.size -= filter.size;
        change(filter);
        self.size += filter.size;
        if self.size > MAX_DEMAND {
            *self = self.opened();
            // With room to spare, or each further condition would open them all again.
            if self.size > MAX_DEMAND / 2 {
                self.want_everything();
            }
        }
    }

    fn want_everything(&mut self) {
        *self = Self { everything: true, since: self.since, ..Self::default() };
    }
}

fn name_size(topic: &str) -> usize {
    8 + topic.len()
}
