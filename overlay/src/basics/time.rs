//! Time as an input. Each of the two clocks has a type, so that they cannot be mixed up.

use std::{
    ops::{Add, Sub},
    time::Duration,
};

macro_rules! moment {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u64);

        impl $name {
            /// The start of the clock.
            pub const ZERO: Self = Self(0);
            /// Later than every other moment.
            pub const NEVER: Self = Self(u64::MAX);

            /// The moment that many microseconds after the start.
            pub const fn from_micros(micros: u64) -> Self {
                Self(micros)
            }

            /// The microseconds since the start.
            pub const fn as_micros(self) -> u64 {
                self.0
            }
        }

        impl Add<Duration> for $name {
            type Output = Self;

            fn add(self, span: Duration) -> Self {
                Self(self.0.saturating_add(u64::try_from(span.as_micros()).unwrap_or(u64::MAX)))
            }
        }

        impl Sub<Duration> for $name {
            type Output = Self;

            fn sub(self, span: Duration) -> Self {
                Self(self.0.saturating_sub(u64::try_from(span.as_micros()).unwrap_or(u64::MAX)))
            }
        }

        impl Sub for $name {
            type Output = Duration;

            fn sub(self, earlier: Self) -> Duration {
                Duration::from_micros(self.0.saturating_sub(earlier.0))
            }
        }
    };
}

moment! {
    /// A moment on one peer's monotonic clock, which means nothing to another peer. Its arithmetic
    /// saturates.
    Time
}

moment! {
    /// A moment on the clock that all peers of a world share. Its arithmetic saturates.
    ///
    /// It cannot be compared with a [`Time`], or passed for one:
    ///
    /// ```compile_fail,E0308
    /// # use palmier_overlay::{SharedTime, Time};
    /// let early = SharedTime::ZERO < Time::NEVER;
    /// ```
    SharedTime
}
