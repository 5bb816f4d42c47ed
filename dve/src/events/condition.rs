//! O'Connell's notify constraints: conditions on an event's data, which any peer can judge.

use std::{cmp::Ordering, collections::BTreeSet, ops::Not, sync::Arc};

use palmier_overlay::Malformed;
use palmier_proto::{events as wire, events::condition::Kind};

use super::value::{Fields, Value};
use crate::{Error, limits::MAX_CONDITION_BYTES};

/// The deepest nesting of `and`, `or` and `!`.
pub(super) const MAX_DEPTH: usize = 16;

/// Names a part of an event's data, to make a [`Condition`] on it.
///
/// A comparison fails if the event lacks the field, or has a value of another type there.
#[derive(Debug, Clone)]
pub struct Field(Arc<str>);

impl Field {
    /// A field by its name, such as `"victim"`. Dots lead into structs and lists, as in
    /// `"hit.at.0"`, and `""` is the whole of data that is a plain value.
    pub fn new(path: &str) -> Self {
        Self(path.into())
    }

    /// It is this value.
    pub fn is(&self, value: impl Into<Value>) -> Condition {
        self.among([value])
    }

    /// It is one of these values.
    pub fn among(&self, values: impl IntoIterator<Item = impl Into<Value>>) -> Condition {
        Condition(Term::Among(self.0.clone(), values.into_iter().map(Into::into).collect()))
    }

    /// It is less than this value.
    pub fn below(&self, value: impl Into<Value>) -> Condition {
        Condition(Term::Beyond(self.0.clone(), Ordering::Less, value.into()))
    }

    /// It is greater than this value.
    pub fn above(&self, value: impl Into<Value>) -> Condition {
        Condition(Term::Beyond(self.0.clone(), Ordering::Greater, value.into()))
    }

    /// It is this value or less.
    pub fn at_most(&self, value: impl Into<Value>) -> Condition {
        let value = value.into();
        self.below(value.clone()).or(self.is(value))
    }

    /// It is this value or greater.
    pub fn at_least(&self, value: impl Into<Value>) -> Condition {
        let value = value.into();
        self.above(value.clone()).or(self.is(value))
    }
}

/// Which events of a topic a listener wants. It is data, so it can travel towards those who raise
/// them. `!` turns it round.
///
/// ```
/// # use palmier::{Entity, Field};
/// # fn mine(me: Entity) -> palmier::Condition {
/// let involved = Field::new("a").is(me).or(Field::new("b").is(me));
/// involved.and(!Field::new("force").below(2.5))
/// # }
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Condition(pub(super) Term);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Term {
    All(Vec<Term>),
    Any(Vec<Term>),
    Not(Box<Term>),
    Among(Arc<str>, BTreeSet<Value>),
    Beyond(Arc<str>, Ordering, Value),
}

impl Condition {
    /// Holds for every event.
    pub const fn always() -> Self {
        Self(Term::ALWAYS)
    }

    /// Holds if both do.
    pub fn and(self, other: Self) -> Self {
        let parts = |term| if let Term::All(parts) = term { parts } else { vec![term] };
        let mut all = parts(self.0);
        all.extend(parts(other.0));
        Self(Term::All(all))
    }

    /// Holds if either does.
    pub fn or(self, other: Self) -> Self {
        let parts = |term| if let Term::Any(parts) = term { parts } else { vec![term] };
        let mut any = parts(self.0);
        any.extend(parts(other.0));
        Self(Term::Any(any))
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        Error::check_size("the nesting of a condition", self.0.depth(), MAX_DEPTH)?;
        Error::check_size("a condition", self.0.size(), MAX_CONDITION_BYTES)
    }
}

impl Not for Condition {
    type Output = Self;

    fn not(self) -> Self {
        Self(if let Term::Not(term) = self.0 { *term } else { Term::Not(self.0.into()) })
    }
}

impl Term {
    pub(super) const ALWAYS: Self = Self::All(Vec::new());

    pub(super) fn holds(&self, fields: &Fields) -> bool {
        match self {
            Self::All(parts) => parts.iter().all(|part| part.holds(fields)),
            Self::Any(parts) => parts.iter().any(|part| part.holds(fields)),
            Self::Not(part) => !part.holds(fields),
            Self::Among(field, values) => fields.get(field).is_some_and(|it| values.contains(&it)),
            Self::Beyond(field, side, bound) => {
                fields.get(field).and_then(|value| value.compare(bound)) == Some(*side)
            }
        }
    }

    pub(super) fn size(&self) -> usize {
        8 + match self {
            Self::Among(field, set) => field.len() + set.iter().map(Value::size).sum::<usize>(),
            Self::Beyond(field, _, bound) => field.len() + bound.size(),
            _ => self.parts().iter().map(Self::size).sum(),
        }
    }

    pub(super) fn depth(&self) -> usize {
        self.parts().iter().map(|part| part.depth() + 1).max().unwrap_or(0)
    }

    /// Protobuf's own limit on nesting bounds the recursion.
    pub(super) fn decode(term: wire::Condition) -> Result<Self, Malformed> {
        let unknown = Malformed("a condition is of no known form");
        let kind = Kind::try_from(term.kind).map_err(|_| unknown)?;
        let (field, mut values) = (term.field.into(), term.values.into_iter().map(Value::decode));
        let mut parts = term.parts.into_iter().map(Self::decode);
        Ok(match kind {
            Kind::All => Self::All(parts.collect::<Result<_, _>>()?),
            Kind::Any => Self::Any(parts.collect::<Result<_, _>>()?),
            Kind::Not => Self::Not(parts.next().ok_or(unknown)??.into()),
            Kind::Among => Self::Among(field, values.collect::<Result<_, _>>()?),
            Kind::Below => Self::Beyond(field, Ordering::Less, values.next().ok_or(unknown)??),
            Kind::Above => Self::Beyond(field, Ordering::Greater, values.next().ok_or(unknown)??),
        })
    }

    pub(super) fn encode(&self) -> wire::Condition {
        let (kind, field, values) = match self {
            Self::All(_) => (Kind::All, "", Vec::new()),
            Self::Any(_) => (Kind::Any, "", Vec::new()),
            Self::Not(_) => (Kind::Not, "", Vec::new()),
            Self::Among(field, set) => (Kind::Among, &**field, set.iter().collect()),
            Self::Beyond(field, Ordering::Less, bound) => (Kind::Below, &**field, vec![bound]),
            Self::Beyond(field, _, bound) => (Kind::Above, &**field, vec![bound]),
        };
        wire::Condition {
            kind: kind.into(),
            parts: self.parts().iter().map(Self::encode).collect(),
            field: field.into(),
            values: values.into_iter().map(Value::encode).collect(),
        }
    }

    fn parts(&self) -> &[Self] {
        match self {
            Self::All(parts) | Self::Any(parts) => parts,
            Self::Not(part) => std::slice::from_ref(part),
            Self::Among(..) | Self::Beyond(..) => &[],
        }
    }
}
