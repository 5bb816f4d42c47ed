//! The options and the output of `chaos`.

use std::io::{self, Write};

use anyhow::{Context, Result, bail};
use clap::{Args, value_parser};
use palmier::Profile;

use super::{misuse, values};
use crate::{
    chaos::{self, Overrides, Plan},
    console::note,
    interrupt::Interrupt,
};

/// The most seeds in one run.
const MAX_SEEDS: u64 = 1_000_000_000;

#[derive(Args)]
pub(super) struct Chaos {
    /// How many seeds to try; a single one also shows its schedule
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u64).range(1..=MAX_SEEDS))]
    seeds: u64,
    /// The first seed
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// paper, fast or lean [default: the seed picks]
    #[arg(long)]
    profile: Option<Profile>,
    /// The bits in a routing digit [default: the seed picks]
    #[arg(long, value_name = "N")]
    digit_bits: Option<String>,
    /// The size of the leaf set [default: the seed picks]
    #[arg(long, value_name = "N")]
    leaf_set: Option<String>,
    /// Any other setting; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::assignment)]
    set: Vec<(String, String)>,
    /// Play only the game `arena`, with every seed
    #[arg(long)]
    arena: bool,
    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,
}

impl Chaos {
    pub(super) fn run(self, interrupt: &Interrupt) -> Result<()> {
        let named = [("digit-bits", self.digit_bits), ("leaf-set", self.leaf_set)];
        let named = named.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
        let settings = named.chain(self.set).collect();
        let overrides = Overrides { profile: self.profile, settings, arena: self.arena };
        let plan = Plan::new(self.seed, &overrides).map_err(misuse)?;
        if self.seeds == 1 && !self.arena {
            plan.to_string().lines().for_each(note);
        }
        let summary = chaos::run(self.seed, self.seeds, &overrides, interrupt);
        let text = if self.json { serde_json::to_string(&summary)? } else { summary.to_string() };
        writeln!(io::stdout(), "{text}").context("cannot print the summary")?;
        if let Some((seed, violation)) = summary.violations.first_key_value() {
            let same = overrides.profile.is_some() || self.arena || !overrides.settings.is_empty();
            let same = if same { ", with the same settings," } else { "" };
            bail!("seed {seed} fails, and --seeds 1 --seed {seed}{same} replays it: {violation}");
        }
        Ok(())
    }
}
