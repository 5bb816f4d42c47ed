//! What the page plots: distributions, trends, and the figures of Chen et al.

use indexmap::IndexMap;

use super::chart::{Chart, Series, Stroke};
use crate::{
    measure::{Metric, Tally},
    report::{
        figures::Figures,
        paper,
        study::{Estimate, Group, Groups},
    },
};

const PLOTTED: [Metric; 6] = [
    Metric::RouteHops,
    Metric::TreeHops,
    Metric::Latency,
    Metric::Messages,
    Metric::SubscriberPositions,
    Metric::BytesOut,
];
/// The most bins of a distribution, whose last thousandth may lie beyond them.
const BINS: f64 = 40.0;
const SHOWN: f64 = 0.999;

pub(super) fn distributions(groups: &Groups) -> Vec<Chart> {
    let names = groups.varying();
    let chart = |metric: Metric| {
        let scale = metric.scale() as f64;
        let tallies = groups.0.iter().flat_map(|group| &group.of_runs).map(Figures::tally);
        let top = tallies.map(|it| it.spreads[metric].quantile(SHOWN)).max()? as f64 / scale;
        let mut widths =
            (-3..16).flat_map(|power| [1.0, 2.0, 5.0].map(|it| it * 10_f64.powi(power)));
        let width = widths.find(|width| width * scale >= 1.0 && top / width < BINS)?;
        let bins = (width, (top / width).round() as usize + 1);
        let series =
            groups.0.iter().filter_map(|it| distribution(it, metric, bins, it.label(&names)));
        let axes = [metric.label().into(), "Share, %".into()];
        let chart =
            Chart { title: metric.label().into(), axes, log: false, series: series.collect() };
        (!chart.series.is_empty()).then_some(chart)
    };
    PLOTTED.into_iter().filter_map(chart).collect()
}

/// The share of the samples nearest to each multiple of a width.
fn distribution(
    group: &Group,
    metric: Metric,
    (width, count): (f64, usize),
    label: String,
) -> Option<Series> {
    let shares = |tally: &Tally| {
        let (histogram, mut shares) = (&tally.spreads[metric], vec![0.0; count]);
        for (value, samples) in histogram.buckets() {
            let bin = (value as f64 / metric.scale() as f64 / width).round() as usize;
            shares
                .get_mut(bin)
                .into_iter()
                .for_each(|it| *it += 100.0 * samples as f64 / histogram.count() as f64);
        }
        (histogram.count() > 0).then_some(shares)
    };
    let runs: Vec<_> =
        group.of_runs.iter().map(Figures::tally).map(shares).collect::<Option<_>>()?;
    let bin = |bin: usize| {
        (bin as f64 * width, Estimate::of(&runs.iter().map(|run| run[bin]).collect::<Vec<_>>()))
    };
    Some(Series { label, stroke: Stroke::Measured, points: (0..count).map(bin).collect() })
}

/// The means over the first setting that varies and is a number.
pub(super) fn trends(groups: &Groups) -> Vec<Chart> {
    let mut names = groups.varying();
    let values =
        |name: &str| groups.0.iter().map(|it| number(it, name)).collect::<Option<Vec<_>>>();
    let Some((index, values)) = names.iter().enumerate().find_map(|(i, it)| Some((i, values(it)?)))
    else {
        return Vec::new();
    };
    let along = names.remove(index);
    let (least, most) =
        (values.iter().copied().fold(f64::MAX, f64::min), values.into_iter().fold(0.0, f64::max));
    let chart = |metric: Metric| Chart {
        title: format!("{}, by {along}", metric.label()),
        axes: [along.into(), "Mean".into()],
        log: least > 0.0 && most >= 8.0 * least,
        series: trend(groups.0.iter(), metric, along, |group| group.label(&names)),
    };
    PLOTTED.into_iter().map(chart).filter(|chart| !chart.series.is_empty()).collect()
}

fn trend<'a>(
    groups: impl Iterator<Item = &'a Group<'a>>,
    metric: Metric,
    along: &str,
    label: impl Fn(&Group) -> String,
) -> Vec<Series> {
    let mut lines = IndexMap::<_, Vec<_>>::new();
    for group in groups {
        let mean = group.figures.get(&format!("{}.mean", metric.field())).copied();
        number(group, along)
            .zip(mean)
            .into_iter()
            .for_each(|it| lines.entry(label(group)).or_default().push(it));
    }
    let series = |(label, mut points): (String, Vec<(f64, _)>)| {
        points.sort_by(|a, b| a.0.total_cmp(&b.0));
        Series { label, stroke: Stroke::Measured, points }
    };
    lines.into_iter().map(series).collect()
}

/// A setting as a number, and a time in seconds.
fn number(group: &Group, name: &str) -> Option<f64> {
    let text = group.setting(name);
    let span = || Some(humantime::parse_duration(text).ok()?.as_secs_f64());
    text.parse().ok().or_else(span).filter(|number: &f64| (0.0..1e15).contains(number))
}

/// Figures 6.1, 6.9 and 6.11, as far as there are runs that were set up as theirs.
pub(super) fn chen(groups: &Groups) -> Vec<Chart> {
    let theirs: Vec<_> = groups.0.iter().filter(|group| paper::applies_to(group.runs[0])).collect();
    let (still, playing): (Vec<&Group>, Vec<_>) =
        theirs.iter().partition(|it| it.setting("activities") == "positions");
    let mut charts = Vec::new();
    if let Some(group) = still.iter().min_by_key(|group| group.runs[0].peers().abs_diff(1000)) {
        charts.extend(own_region(group));
    }
    let sizes = || playing.iter().map(|group| group.runs[0].peers() as f64).chain([1000.0, 4000.0]);
    let span = [sizes().fold(f64::MAX, f64::min), sizes().fold(0.0, f64::max)];
    let scaling = |title: &str, metrics: &[Metric], theory: (&str, fn(f64) -> f64), axis: &str| {
        let mut series = Vec::new();
        for &metric in metrics {
            let what = metric.label().to_lowercase();
            series.extend(trend(playing.iter().copied(), metric, "peers", |_| {
                format!("Palmier: {what}")
            }));
            let cited = paper::means(metric).map(|(peers, mean)| (peers as f64, mean));
            series.push(Series::exact(&format!("Chen et al.: {what}"), Stroke::Cited, cited));
        }
        series.push(Series::exact(
            theory.0,
            Stroke::Theory,
            span.map(|peers| (peers, theory.1(peers))),
        ));
        Chart { title: title.into(), axes: ["Peers".into(), axis.into()], log: true, series }
    };
    if !playing.is_empty() {
        let most = (
            "Theory, if no members share a forwarder: 11 × hops / 0.15 s",
            paper::most_messages as _,
        );
        charts.push(scaling(
            "Figure 6.9: all messages",
            &[Metric::Messages],
            most,
            "Messages in/s",
        ));
        let hops = ("Theory: 15/16 × log₁₆ of the peers", paper::hops as _);
        charts.push(scaling(
            "Figure 6.11: hops",
            &[Metric::RouteHops, Metric::TreeHops],
            hops,
            "Hops",
        ));
    }
    charts
}

fn own_region(group: &Group) -> Option<Chart> {
    let (peers, metric) = (group.runs[0].peers(), Metric::SubscriberPositions);
    let theory: Vec<_> =
        paper::own_region(peers).map(|(rate, chance)| (rate, 100.0 * chance)).collect();
    let mean = group.figures.get(&format!("{}.mean", metric.field()))?;
    let bins = (theory.first()?.0, theory.len() + 1);
    let mut series = vec![distribution(group, metric, bins, format!("Palmier: a mean of {mean}"))?];
    let (rate, share) = paper::PEAK;
    let cited = |mean| {
        Series::exact(
            &format!("Chen et al.: their peak; a mean of {mean}"),
            Stroke::Cited,
            [(rate, share)],
        )
    };
    series.extend(paper::mean_for(group.runs[0], metric).map(cited));
    series.push(Series::exact("Theory: binomial", Stroke::Theory, theory));
    let title = format!("Figure 6.1: positions of a peer's own region, among {peers} peers");
    Some(Chart { title, axes: [metric.label().into(), "Peers, %".into()], log: false, series })
}
