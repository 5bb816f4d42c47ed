//! Requests that are sent again until they are answered or given up.

use std::{hash::Hash, time::Duration};

use palmier_overlay::{Map, Time, Timers, backoff};

/// How a request is repeated.
#[derive(Clone, Copy)]
pub(crate) struct Retry {
    first: Duration,
    longest: Duration,
    patience: Duration,
}

impl Retry {
    /// Sends it again at this interval, until it has gone unanswered for as long as `patience`.
    pub(crate) const fn every(interval: Duration, patience: Duration) -> Self {
        Self { first: interval, longest: interval, patience }
    }

    /// Doubles the interval after every fourth attempt, up to this.
    pub(crate) const fn slowing_to(self, longest: Duration) -> Self {
        Self { longest, ..self }
    }
}

/// How often a request has been sent before, and how long ago at first.
#[derive(Clone, Copy, Default)]
pub(crate) struct Attempt {
    pub(crate) number: u32,
    pub(crate) age: Duration,
}

pub(crate) enum Due<'a, K, V> {
    Again(K, &'a mut V, Attempt),
    /// It has left the table.
    Expired(K, V),
}

struct Open<V> {
    value: V,
    retry: Retry,
    began: Time,
    sent: u32,
}

pub(crate) struct Requests<K, V> {
    open: Map<K, Open<V>>,
    timers: Timers<K>,
}

impl<K, V> Default for Requests<K, V> {
    fn default() -> Self {
        Self { open: Map::default(), timers: Timers::default() }
    }
}

impl<K: Copy + Ord + Hash, V> Requests<K, V> {
    pub(crate) fn len(&self) -> usize {
        self.open.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(crate) fn get(&self, key: K) -> Option<&V> {
        self.open.get(&key).map(|open| &open.value)
    }

    pub(crate) fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.open.get_mut(&key).map(|open| &mut open.value)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (K, &V)> {
        self.open.iter().map(|(&key, open)| (key, &open.value))
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.open.values_mut().map(|open| &mut open.value)
    }

    /// Adds a request, whose first attempt the caller makes now.
    pub(crate) fn start(&mut self, now: Time, key: K, value: V, retry: Retry) {
        self.open.insert(key, Open { value, retry, began: now, sent: 1 });
        self.restart(now, key, retry);
    }

    /// Begins its wait anew, because it has made progress.
    pub(crate) fn restart(&mut self, now: Time, key: K, retry: Retry) {
        let Some(open) = self.open.get_mut(&key) else { return };
        (open.retry, open.began, open.sent) = (retry, now, 1);
        self.timers.reset(key, now + retry.first.min(retry.patience));
    }

    /// Has it sent again by this time.
    pub(crate) fn hasten(&mut self, key: K, time: Time) {
        self.timers.set(key, time);
    }

    /// Takes back the attempt that is due, which the caller has not made.
    pub(crate) fn skip(&mut self, key: K) {
        self.open.entry(key).and_modify(|open| open.sent -= 1);
    }

    pub(crate) fn remove(&mut self, key: K) -> Option<V> {
        self.timers.cancel(key);
        self.open.swap_remove(&key).map(|open| open.value)
    }

    pub(crate) fn deadline(&self) -> Time {
        self.timers.next()
    }

    pub(crate) fn next_due(&mut self, now: Time) -> Option<Due<'_, K, V>> {
        let key =
            std::iter::from_fn(|| self.timers.pop(now)).find(|it| self.open.contains_key(it))?;
        let Open { retry, began, sent, .. } = self.open[&key];
        if began + retry.patience <= now {
            return Some(Due::Expired(key, self.remove(key)?));
        }
        let wait = backoff(retry.first, sent / 4, retry.longest);
        self.timers.set(key, (now + wait).min(began + retry.patience));
        let open = self.open.get_mut(&key)?;
        open.sent = sent.saturating_add(1);
        Some(Due::Again(key, &mut open.value, Attempt { number: sent, age: now - began }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_repeated_ever_more_slowly_until_it_is_answered_or_expires() {
        let (mut table, seconds) = (Requests::default(), Duration::from_secs);
        let retry = Retry::every(seconds(1), seconds(9)).slowing_to(seconds(2));
        table.start(Time::ZERO, 'a', (), retry);
        table.start(Time::ZERO, 'b', (), retry);
        table.remove('b');
        let mut log = Vec::new();
        while !table.is_empty() {
            let now = table.deadline();
            let due = table.next_due(now).unwrap();
            log.push((now.as_micros() / 1_000_000, matches!(due, Due::Again('a', ..))));
        }
        assert_eq!(log, [1, 2, 3, 4, 6, 8, 9].map(|time| (time, time < 9)));
    }
}
