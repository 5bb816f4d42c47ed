//! A study as one HTML page that needs nothing else.

mod chart;
mod plots;

use std::fmt::Write;

use anyhow::Result;
use html_escape::encode_text;
use plotters::style::RGBColor;

use self::chart::{Chart, Stroke};
use super::{
    Study,
    study::{Groups, MARGINS},
};

const HEAD: &str = include_str!("head.html");

pub(crate) fn to_html(study: &Study) -> Result<String> {
    let (groups, mut page) = (study.groups(), String::from(HEAD));
    summary(&mut page, &groups)?;
    for (title, charts) in [
        ("Beside Chen et al.", plots::chen(&groups)),
        ("Trends", plots::trends(&groups)),
        ("Distributions", plots::distributions(&groups)),
    ] {
        if !charts.is_empty() {
            writeln!(page, "<h2>{title}</h2>\n<section>")?;
            charts.iter().try_for_each(|chart| figure(&mut page, chart))?;
            writeln!(page, "</section>")?;
        }
    }
    Ok(page)
}

fn summary(page: &mut String, groups: &Groups) -> Result<()> {
    writeln!(page, "<table>")?;
    for (index, row) in groups.rows().iter().enumerate() {
        let tag = if index == 0 { "th" } else { "td" };
        let cells: String =
            row.iter().map(|cell| format!("<{tag}>{}</{tag}>", encode_text(cell))).collect();
        writeln!(page, "<tr>{cells}</tr>")?;
    }
    writeln!(page, "</table>")?;
    if groups.0.iter().any(|group| group.runs.len() > 1) {
        writeln!(page, "<p>{MARGINS} So are the upright lines in the charts.</p>")?;
    }
    let first = groups.0.iter().take(1).flat_map(|group| &group.settings);
    let shared = first.filter(|(name, value)| groups.0.iter().all(|it| it.setting(name) == *value));
    let shared: Vec<_> = shared.map(|(name, value)| format!("{name} {value}")).collect();
    Ok(writeln!(page, "<p>In every run: {}.</p>", encode_text(&shared.join(", ")))?)
}

fn figure(page: &mut String, chart: &Chart) -> Result<()> {
    let (title, svg) = (encode_text(&chart.title), chart.to_svg()?);
    writeln!(page, "<figure><figcaption>{title}</figcaption>\n{svg}<ul>")?;
    for (series, RGBColor(red, green, blue)) in chart.legend() {
        let sign = match series.stroke {
            Stroke::Measured => '●',
            Stroke::Theory => '╌',
            Stroke::Cited => '✕',
        };
        let label = encode_text(&series.label);
        writeln!(
            page,
            r#"<li><b style="color: rgb({red} {green} {blue})">{sign}</b> {label}</li>"#
        )?;
    }
    Ok(writeln!(page, "</ul></figure>")?)
}
