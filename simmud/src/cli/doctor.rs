//! The `doctor` command.

use std::io::{self, Write};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use tokio::runtime::Runtime;

use super::{
    misuse,
    options::{Access, Protocol},
};
use crate::{doctor, interrupt::Interrupt};

#[derive(Args)]
pub(super) struct Doctor {
    /// Print the findings as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    protocol: Protocol,
}

impl Doctor {
    pub(super) fn run(self, runtime: &Runtime, mut interrupt: Interrupt) -> Result<()> {
        let Self { json, access, protocol } = self;
        if !(1..=doctor::MAX_BOOTSTRAPS).contains(&access.bootstrap.len()) {
            return Err(misuse(format!(
                "doctor needs --bootstrap ADDR, the address that `simmud peer` prints, at most {} \
                 times",
                doctor::MAX_BOOTSTRAPS
            )));
        }
        let mut settings = protocol.settings()?;
        // A member would take over keys, only to leave with them.
        settings.set("guest", "true")?;
        let prober = access.describe(&settings)?;
        let listener = access.place(prober.clone());
        let diagnosis = runtime.block_on(async {
            tokio::select! {
                diagnosis = doctor::examine(&access.bootstrap, prober, listener) => diagnosis,
                () = interrupt.raised() => bail!("stopped before the examination was over"),
            }
        })?;
        let text = if json { format!("{}\n", diagnosis.to_json()) } else { diagnosis.to_string() };
        io::stdout().write_all(text.as_bytes()).context("cannot print the findings")?;
        ensure!(diagnosis.can_take_part(), "this machine cannot take part");
        Ok(())
    }
}
