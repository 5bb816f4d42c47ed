//! One chart, as SVG.

use anyhow::Result;
use plotters::prelude::*;

use crate::report::study::Estimate;

const SIZE: (u32, u32) = (560, 340);
/// Okabe and Ito's colours, which people with any kind of colour vision can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(60, 60, 60),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stroke {
    /// Dots on a line, with their intervals.
    Measured,
    Theory,
    /// Crosses, for figures from elsewhere.
    Cited,
}

pub(super) struct Series {
    pub(super) label: String,
    pub(super) stroke: Stroke,
    pub(super) points: Vec<(f64, Estimate)>,
}

impl Series {
    pub(super) fn exact(
        label: &str,
        stroke: Stroke,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        let points =
            points.into_iter().map(|(x, mean)| (x, Estimate { mean, margin: None })).collect();
        Self { label: label.into(), stroke, points }
    }
}

pub(super) struct Chart {
    pub(super) title: String,
    /// The labels of the two axes.
    pub(super) axes: [String; 2],
    /// Whether the first is logarithmic.
    pub(super) log: bool,
    pub(super) series: Vec<Series>,
}

impl Chart {
    /// Each series' label and colour.
    pub(super) fn legend(&self) -> impl Iterator<Item = (&Series, RGBColor)> {
        self.series.iter().zip(COLOURS.into_iter().cycle())
    }

    pub(super) fn to_svg(&self) -> Result<String> {
        let points = || self.series.iter().flat_map(|series| &series.points);
        // A logarithmic axis counts doublings of the first value, so that its labels are round.
        let first = points().map(|(x, _)| *x).fold(f64::MAX, f64::min);
        let place = |x: f64| if self.log { (x / first).log2() } else { x };
        let left = points().map(|(x, _)| place(*x)).fold(f64::MAX, f64::min);
        let right = points().map(|(x, _)| place(*x)).fold(left, f64::max);
        let top = points()
            .map(|(_, y)| y.mean + y.margin.unwrap_or(0.0).min(y.mean))
            .fold(1e-9, f64::max);
        let pad = if right > left { (right - left) / 30.0 } else { 0.5 };

        let mut svg = String::new();
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(14)
            .x_label_area_size(40)
            .y_label_area_size(58)
            .build_cartesian_2d(left - pad..right + pad, 0.0..top * 1.06)?;
        let number = |value: f64| {
            // Three digits, without zeros at the end.
            format!("{value:.2e}").parse::<f64>().unwrap_or(value).to_string()
        };
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .label_style(("sans-serif", 15))
            .x_labels(8)
            .y_labels(7)
            .x_label_formatter(&|&x| match self.log {
                true if (x - x.round()).abs() > 1e-6 => String::new(),
                true => number(first * x.exp2()),
                false => number(x),
            })
            .y_label_formatter(&|&y| number(y))
            .x_desc(&self.axes[0])
            .y_desc(&self.axes[1])
            .draw()?;
        for (series, colour) in self.legend() {
            let means = || series.points.iter().map(|(x, y)| (place(*x), y.mean));
            let pen = colour.stroke_width(2);
            match series.stroke {
                Stroke::Cited => _ = chart.draw_series(means().map(|at| Cross::new(at, 6, pen)))?,
                Stroke::Theory => {
                    _ = chart.draw_series(DashedLineSeries::new(means(), 6, 4, pen))?
                }
                Stroke::Measured => {
                    chart.draw_series(LineSeries::new(means(), pen))?;
                    chart.draw_series(means().map(|at| Circle::new(at, 2, colour.filled())))?;
                    chart.draw_series(series.points.iter().filter_map(
                        |(x, Estimate { mean, margin })| {
                            let (x, margin) = (place(*x), (*margin)?);
                            Some(PathElement::new(
                                [(x, (mean - margin).max(0.0)), (x, mean + margin)],
                                colour,
                            ))
                        },
                    ))?;
                }
            }
        }
        area.present()?;
        drop((chart, area));
        Ok(svg)
    }
}
