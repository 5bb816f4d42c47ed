//! What Linux has counted.

use std::{fs, thread, time::Duration};

use anyhow::{Context, Result};

/// The unit of the times in `/proc`.
const TICK: Duration = Duration::from_millis(10);

pub(crate) struct Usage {
    /// Of all this process's threads, in user and kernel mode.
    pub(crate) cpu: Duration,
    /// IP bytes and packets on the loopback interface, each counted once.
    pub(crate) bytes: u64,
    pub(crate) packets: u64,
}

impl Usage {
    pub(crate) fn read() -> Result<Self> {
        let [user, kernel] = two_fields("/proc/self/stat", ")", 11)?;
        let [bytes, packets] = two_fields("/proc/net/dev", " lo:", 0)?;
        Ok(Self { cpu: TICK * u32::try_from(user + kernel)?, bytes, packets })
    }
}

pub(crate) fn warn_if_loopback_is_busy() -> Result<()> {
    let before = Usage::read()?;
    thread::sleep(Duration::from_secs(1));
    let others = Usage::read()?.bytes - before.bytes;
    if others > 0 {
        eprintln!("other programs send {others} bytes a second on loopback, which count here too");
    }
    Ok(())
}

/// The two numbers that come `skip` fields after `mark`.
fn two_fields(path: &str, mark: &str, skip: usize) -> Result<[u64; 2]> {
    let text = fs::read_to_string(path).with_context(|| format!("this needs Linux's {path}"))?;
    let mut fields = text.rsplit_once(mark).unwrap_or_default().1.split_whitespace().skip(skip);
    let mut next = || fields.next()?.parse().ok();
    next().zip(next()).map(Into::into).with_context(|| format!("{path} has an unknown layout"))
}
