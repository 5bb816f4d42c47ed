//! Numbers as spreadsheets write them, in any country.

use anyhow::{Context, Result, bail, ensure};

const MARKS: [char; 2] = ['.', ','];
/// These separate thousands, and never anything else.
const GAPS: [char; 4] = [' ', '\u{a0}', '\u{202f}', '\''];
const SIGNS: [char; 3] = ['+', '-', '\u{2212}'];

/// What the numbers of one file show each mark to do. `1,234` alone may be one or a thousand.
#[derive(Default)]
pub(super) struct Notation {
    decimal: [bool; 2],
    grouping: [bool; 2],
}

impl Notation {
    /// Those who separate columns by commas write decimal points.
    pub(super) fn new(separator: u8) -> Self {
        Self { decimal: [separator == b',', false], ..Self::default() }
    }

    pub(super) fn learn(&mut self, text: &str) {
        for (index, mark) in MARKS.into_iter().enumerate().filter(|&(_, mark)| text.contains(mark))
        {
            match [mark, MARKS[1 - index]].map(|decimal| parse(text, decimal).is_some()) {
                [true, false] => self.decimal[index] = true,
                [false, true] => self.grouping[index] = true,
                _ => {}
            }
        }
    }

    /// An error completes a sentence that begins with the column's name.
    pub(super) fn read(&self, text: &str) -> Result<f64> {
        ensure!(!text.is_empty(), "is empty");
        let readings = MARKS.map(|decimal| parse(text, decimal));
        let mark = MARKS.iter().position(|&mark| text.contains(mark));
        let (Some(index), [Some(_), Some(_)]) = (mark, readings) else {
            let only = readings[0].or(readings[1]);
            return only.with_context(|| format!("is {}, which is not a number", quote(text)));
        };
        match (self.decimal[index], self.grouping[index], readings[index], readings[1 - index]) {
            (true, false, Some(number), _) | (false, true, _, Some(number)) => Ok(number),
            _ => bail!(
                "is {text}, which may have decimals or a thousands separator, and the other numbers \
                 do not tell which; remove the separator, or add a zero to the decimals"
            ),
        }
    }
}

/// The number, if `text` is one with this `decimal` mark.
fn parse(text: &str, decimal: char) -> Option<f64> {
    let digits = text.strip_prefix(SIGNS).unwrap_or(text);
    let (whole, fraction) =
        digits.split_once(decimal).map_or((digits, None), |(a, b)| (a, Some(b)));
    let groups: Vec<&str> = whole.split(|c| MARKS.contains(&c) || GAPS.contains(&c)).collect();
    let in_threes = match groups.as_slice() {
        [first, rest @ ..] if !rest.is_empty() => {
            let is_three =
                |group: &&str| group.len() == 3 && group.bytes().all(|b| b.is_ascii_digit());
            (1..=3).contains(&first.len()) && !first.starts_with('0') && rest.iter().all(is_three)
        }
        _ => true,
    };
    let sign = if text.starts_with(&SIGNS[1..]) { "-" } else { "+" };
    let point = if fraction.is_some() { "." } else { "" };
    let plain = [sign, &groups.concat(), point, fraction.unwrap_or_default()].concat();
    plain.parse().ok().filter(|number: &f64| in_threes && number.is_finite())
}

/// The beginning of a cell, fit for a terminal.
pub(super) fn quote(text: &str) -> String {
    const SHOWN: usize = 60;
    let cut = if text.chars().nth(SHOWN).is_some() { "..." } else { "" };
    format!("{:?}{cut}", text.chars().take(SHOWN).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_means_what_its_neighbours_show() {
        for (text, neighbours, meaning) in [
            ("-1.5e2", &[][..], Some(-150.0)),
            ("\u{2212}0,125", &[], Some(-0.125)),
            ("1\u{a0}493,5", &[], Some(1493.5)),
            ("1.234.567", &[], Some(1_234_567.0)),
            ("1,234", &["2,5"], Some(1.234)),
            ("1,234", &["1,480.5"], Some(1234.0)),
            ("1.234", &["1.480,5"], Some(1234.0)),
            ("1,234", &["2.5"], None),
            ("1,234", &["2,5", "1,480.5"], None),
            ("1 5", &[], None),
            ("1,2,3", &[], None),
            ("--1", &[], None),
            ("inf", &[], None),
        ] {
            let mut notation = Notation::new(b';');
            neighbours.iter().for_each(|other| notation.learn(other));
            assert_eq!(notation.read(text).ok(), meaning, "{text} beside {neighbours:?}");
        }
    }
}
