//! A report as a table for people.

use std::fmt::{self, Display, Formatter};

use palmier::Profile;

use super::{
    Report,
    figures::{Figures, Recovery},
    paper,
};
use crate::{
    console::printable,
    measure::{Count, Histogram, Metric, Tally},
};

/// The most rows in a drawn histogram, and the length of its longest bar.
const ROWS: u64 = 12;
const BAR: u64 = 40;

pub(crate) struct Table<'a> {
    report: &'a Report,
    figures: Figures,
}

impl Display for Table<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.heading(f)?;
        self.spreads(f)?;
        self.counts(f)?;
        for metric in [Metric::RouteHops, Metric::TreeHops, Metric::Messages] {
            draw(metric, &self.figures.tally().spreads[metric], f)?;
        }
        self.footnote(f)
    }
}

impl<'a> Table<'a> {
    pub(crate) fn new(report: &'a Report) -> Self {
        Self { report, figures: report.figures() }
    }

    fn heading(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (setup, seconds) = (self.report.setup(), self.report.seconds());
        let (peers, players) = (self.report.peers(), self.report.players());
        let kind = if setup.is_simulated() { "simulated " } else { "" };
        let mut parts = vec![format!("{peers} {kind}peer{}", if peers == 1 { "" } else { "s" })];
        parts.extend((players != peers).then(|| format!("{players} playing")));
        parts.extend(setup.scenario().map(|name| format!("scenario {name}")));
        parts.extend([format!("profile {}", setup.profile()), format!("{seconds} s")]);
        parts.extend(setup.seed().map(|seed| format!("seed {seed}")));
        let faults = ["link", "loss", "churn", "crash", "partition", "guests", "rogues"];
        for name in ["filter", "action", "send", "area"].into_iter().chain(faults) {
            parts.extend(setup.get(name).map(|value| format!("{name} {value}")));
        }
        parts.extend(setup.get("skew").map(|_| "skewed clocks".into()));
        writeln!(f, "{}\n", printable(parts.join(", ")))
    }

    fn spreads(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:30}{:>11}{:>11}{:>11}{:>11}", "", "mean", "p50", "p99", "max")?;
        let compared = paper::mean_for(self.report, Metric::RouteHops).is_some();
        writeln!(f, "{}", if compared { "  Chen et al." } else { "" })?;
        for (metric, spread) in self.figures.spreads() {
            write!(f, "{:30}", metric.label())?;
            for (column, value) in spread.into_iter().enumerate() {
                let whole = value >= 1000.0 || (column > 0 && metric.scale() == 1);
                write!(f, "{value:>11.0$}", if whole { 0 } else { 2 })?;
            }
            match paper::mean_for(self.report, metric) {
                Some(figure) => writeln!(f, "{figure:>13}")?,
                None => writeln!(f)?,
            }
        }
        writeln!(f)
    }

    fn counts(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let tally = self.figures.tally();
        let list = |counts: &[(Count, &str)]| {
            let known = counts.iter().filter_map(|&(count, what)| Some((tally.get(count)?, what)));
            known.map(|(total, what)| format!("{total} {what}")).collect::<Vec<_>>()
        };
        let mut updates = list(&[
            (Count::Duplicates, "duplicates"),
            (Count::Gaps, "gaps"),
            (Count::Refused, "refused by a busy peer"),
        ]);
        match tally.get(Count::Delivered).zip(tally.get(Count::Expected)) {
            Some((_, 0)) => updates.insert(0, "none expected among these players".into()),
            Some((delivered, expected)) => {
                let percent = percent(delivered as f64 / expected as f64);
                updates.insert(0, format!("{percent}% delivered ({delivered} of {expected})"));
            }
            None => {}
        }
        let mut lookups = list(&[
            (Count::Lookups, "made"),
            (Count::LookupsLost, "lost"),
            (Count::Misdelivered, "misdelivered"),
        ]);
        lookups
            .extend(self.figures.route_stretch().map(|s| format!("{s:.2} times the direct delay")));
        let writes = list(&[
            (Count::Acknowledged, "confirmed"),
            (Count::Provisional, "provisional"),
            (Count::WritesLost, "lost"),
            (Count::LostWithSurvivor, "lost though a survivor held them"),
            (Count::Conflicts, "overruled"),
        ]);
        let events = list(&[
            (Count::EventDeliveries, "deliveries"),
            (Count::EventMessages, "messages"),
            (Count::EventBytes, "bytes"),
            (Count::EventsRefused, "refused"),
        ]);
        let steps = list(&[
            (Count::Steps, "touched a peer"),
            (Count::StepsMissed, "missed"),
            (Count::StepsRepeated, "duplicates"),
        ]);
        let dropped = list(&[
            (Count::Dropped, "messages unsent"),
            (Count::EventsDropped, "events unread"),
            (Count::Malformed, "malformed"),
            (Count::DroppedByRogues, "by rogues"),
        ]);
        let mut network = list(&[(Count::Members, "members"), (Count::Guests, "guests")]);
        network.extend(self.figures.relayed_links().map(|links| format!("{links} relayed links")));
        let uplink = self.figures.uplink_kbit().map(|[mean, busiest]| {
            format!("{mean:.0} kbit/s on average, {busiest:.0} at the busiest peer")
        });
        let recovery = self.figures.recovery().map(|recovery| match recovery {
            Recovery::After(seconds) => format!("{seconds:.1} s"),
            Recovery::Never => "not before the run was over".into(),
        });
        for (label, parts) in [
            ("Interest", interest(tally)),
            ("View", view(tally)),
            ("Updates", updates),
            ("Events", events),
            ("Steps", steps),
            ("Lookups", lookups),
            ("Writes", writes),
            ("Network", network),
            ("Uplink", Vec::from_iter(uplink)),
            ("Dropped", dropped),
            ("Recovery", Vec::from_iter(recovery)),
        ] {
            if !parts.is_empty() {
                writeln!(f, "{label:10}{}", parts.join(", "))?;
            }
        }
        Ok(())
    }

    /// Keeps the hops of a tuned profile from being taken for Scribe's.
    fn footnote(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (profile, hops) =
            (self.report.setup().profile(), &self.figures.tally().spreads[Metric::TreeHops]);
        if profile == Profile::Paper.to_string() || hops.count() == 0 {
            return Ok(());
        }
        let direct = hops.buckets().filter(|&(hops, _)| hops <= 1).map(|(_, n)| n as f64);
        writeln!(
            f,
            "\nUnder the profile {}, {:.1}% of updates took at most one hop: it shortens their way\n\
             past the Scribe tree. To check the figures of Chen et al., run `simmud sim --profile paper`.",
            printable(profile),
            direct.fold(0.0, |sum, count| sum + count) * 100.0 / hops.count() as f64,
        )
    }
}

fn interest(tally: &Tally) -> Vec<String> {
    let each = |count| tally.ratio(count, Count::Observations);
    let parts = [
        each(Count::Matching).map(|mean| format!("{mean:.2} entities of interest to an observer")),
        tally.ratio(Count::Seen, Count::Due).map(|share| format!("{}% seen", percent(share))),
        each(Count::Ghosts).map(|mean| format!("{mean:.4} ghosts")),
        each(Count::LastingGhosts).map(|mean| format!("{mean:.4} of them lasting")),
    ];
    parts.into_iter().flatten().collect()
}

fn view(tally: &Tally) -> Vec<String> {
    let share =
        |count, over, what| Some(format!("{:.3}% {what}", tally.ratio(count, over)? * 100.0));
    let parts = [
        share(Count::NearMissing, Count::Near, "of near entities missing"),
        share(Count::ShotsUnseen, Count::ShotsDue, "of shots never seen"),
        tally.get(Count::WronglyAdopted).map(|count| format!("{count} wrongly adopted")),
    ];
    parts.into_iter().flatten().collect()
}

/// Rounded down, so that 100% means all.
fn percent(share: f64) -> f64 {
    (share * 1e5).floor() / 1e3
}

fn draw(metric: Metric, histogram: &Histogram, f: &mut Formatter<'_>) -> fmt::Result {
    if histogram.count() == 0 {
        return Ok(());
    }
    let top = histogram.max() / metric.scale();
    let mut round_widths = (0..16).flat_map(|power| [1, 2, 5].map(|n| n * 10_u64.pow(power)));
    let width = round_widths.find(|width| top / width < ROWS).unwrap_or(u64::MAX);
    let mut rows = vec![0.0; (top / width) as usize + 1];
    for (value, count) in histogram.buckets() {
        rows[(value / metric.scale() / width) as usize] += count as f64 / histogram.count() as f64;
    }
    let tallest = rows.iter().copied().fold(0.0, f64::max);
    writeln!(f, "\n{}", metric.label())?;
    for (row, share) in (0..).zip(rows).skip_while(|&(_, share)| share == 0.0) {
        let (low, high) = (row * width, (row + 1) * width - 1);
        let range = if width == 1 { low.to_string() } else { format!("{low}-{high}") };
        let bar = "#".repeat((share / tallest * BAR as f64).ceil() as usize);
        writeln!(f, "{}", format!("{range:>11} {:5.1}% {bar}", share * 100.0).trim_end())?;
    }
    Ok(())
}
