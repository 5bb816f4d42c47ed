//! Parsers for the values of options. Their errors say what is expected.

use std::{ffi::OsStr, num::NonZeroU64, time::Duration};

use bytesize::ByteSize;
use clap::{Arg, Command, builder::TypedValueParser, error::ErrorKind};
use palmier::{
    Address,
    limits::{MAX_COORDINATE, MIN_QUOTA},
};

use crate::run::{Crash, Links, Partition};

/// The longest time that an option takes.
const MAX_SPAN: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Clap's own error would repeat a damaged invitation, secret and all.
#[derive(Clone)]
pub(super) struct Bootstrap;

impl TypedValueParser for Bootstrap {
    type Value = Address;

    fn parse_ref(
        &self,
        command: &Command,
        _: Option<&Arg>,
        text: &OsStr,
    ) -> Result<Address, clap::Error> {
        text.to_string_lossy().parse().map_err(|error| {
            command.clone().error(ErrorKind::ValueValidation, format!("--bootstrap: {error}"))
        })
    }
}

pub(super) fn span(text: &str) -> Result<Duration, String> {
    let span = humantime::parse_duration(text)
        .map_err(|error| format!("{error}; write a time as in 150ms, 30s or 10m"))?;
    if span > MAX_SPAN { Err("it must be at most 365 days".into()) } else { Ok(span) }
}

fn at_least(text: &str, least: Duration) -> Result<Duration, String> {
    let too_short = || format!("it must be at least {}", humantime::format_duration(least));
    Some(span(text)?).filter(|&span| span >= least).ok_or_else(too_short)
}

pub(super) fn long_span(text: &str) -> Result<Duration, String> {
    at_least(text, Duration::from_secs(1))
}

pub(super) fn tick(text: &str) -> Result<Duration, String> {
    at_least(text, Duration::from_millis(1))
}

pub(super) fn loss(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|share| (0.0..1.0).contains(share));
    share.ok_or("it must be a share from 0 to below 1, as in 0.05")
}

pub(super) fn share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let share = number.trim().parse().ok().map(|number: f64| number / whole);
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or("it must be a share, as in 70% or 0.7")
}

/// Bits a second as `--upload` takes them, in bytes.
pub(super) fn rate(text: &str) -> Result<NonZeroU64, &'static str> {
    let bytes = palmier::bytes_per_second(&text.trim().to_ascii_lowercase());
    bytes
        .filter(|&bytes| bytes >= 1000 / 8)
        .and_then(NonZeroU64::new)
        .ok_or("it must be a rate from 1kbit to 10000gbit, as in 10mbit")
}

pub(super) fn links(text: &str) -> Result<Links, &'static str> {
    let equal = || rate(text).ok().map(|rate| Links::Equal(rate.get()));
    let links = (text == "home").then_some(Links::Home).or_else(equal);
    links.ok_or("it must be `home`, or a rate from 1kbit to 10000gbit, as in 1mbit")
}

pub(super) fn quota(text: &str) -> Result<u64, &'static str> {
    let bytes = text.parse().ok().map(|ByteSize(bytes)| bytes).filter(|&bytes| bytes >= MIN_QUOTA);
    bytes.ok_or("it must be a size of at least 1MiB, as in 500MB or 4GiB")
}

pub(super) fn size(text: &str) -> Result<f64, String> {
    metres(text, 1.0, 2.0 * MAX_COORDINATE)
}

pub(super) fn radius(text: &str) -> Result<f64, String> {
    metres(text, 0.001, MAX_COORDINATE)
}

fn metres(text: &str, least: f64, most: f64) -> Result<f64, String> {
    let length = text.parse().ok().filter(|length| (least..=most).contains(length));
    length.ok_or_else(|| format!("it must be a number of metres from {least} to {most}"))
}

pub(super) fn crash(text: &str) -> Result<Crash, String> {
    let (percent, at) = text.split_once("%@").ok_or("write a share and a time, as in 50%@60s")?;
    let percent = percent.parse().ok().filter(|&percent| 0.0 < percent && percent < 100.0);
    Ok(Crash { percent: percent.ok_or("the share must be between 0% and 100%")?, at: span(at)? })
}

pub(super) fn partition(text: &str) -> Result<Partition, String> {
    let (from, until) = text.split_once("..").ok_or("write two times, as in 60s..120s")?;
    let (from, until) = (span(from)?, span(until)?);
    if from < until {
        Ok(Partition { from, until })
    } else {
        Err("it must end after it begins".into())
    }
}

pub(super) fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE, as in leaf-set=16")?;
    Ok((name.into(), value.into()))
}

pub(super) fn world(text: &str) -> Result<String, &'static str> {
    (1..=256).contains(&text.len()).then(|| text.into()).ok_or("it must be 1 to 256 bytes long")
}
