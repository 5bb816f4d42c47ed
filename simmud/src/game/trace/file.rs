//! Reads a trace as people save it. A *place* is a byte offset, which errors turn into a line.

use std::{collections::BTreeMap, sync::Once, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::{Reader, ReaderBuilder, StringRecord, Trim};
use glam::DVec3;
use palmier::limits::MAX_COORDINATE;

use super::{
    number::{Notation, quote},
    track::{Point, Track},
};
use crate::console::note;

const COLUMNS: [&str; 5] = ["time", "id", "x", "y", "z"];
/// All but `z`.
const REQUIRED: usize = 4;
const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header is within this many lines that are not empty.
const MAX_TITLE_LINES: usize = 100;
/// The longest time from the first row to the last, in seconds.
const MAX_LENGTH: f64 = 365.0 * 24.0 * 60.0 * 60.0;

struct Row {
    place: usize,
    time: f64,
    position: DVec3,
}

/// The tracks of all ids, in an order that depends neither on their names nor on that of the rows.
pub(super) fn parse(text: &str) -> Result<Vec<Track>> {
    let ids = read_rows(text, &Header::find(text)?)?;
    let first = ids.values().flatten().map(|row| row.time).reduce(f64::min);
    let first = first.context("it has a header but no rows")?;
    mention_single_rows(text, &ids);
    let tracks = ids.into_iter().map(|(id, rows)| track(text, &id, rows, first));
    let mut tracks = tracks.collect::<Result<Vec<_>>>()?;
    let moves_on = tracks.iter().any(|track| !track.life().end.is_zero());
    ensure!(moves_on, "all its rows have the same time, so there is nothing to replay");
    // Adding zero makes -0 and 0 one.
    let key = |&(time, position): &Point| (time, (position + 0.0).to_array().map(f64::to_bits));
    tracks.sort_by(|a, b| a.0.iter().map(key).cmp(b.0.iter().map(key)));
    Ok(tracks)
}

/// Ids are compared exactly, so one that is misspelt in a row would silently become a peer.
fn mention_single_rows(text: &str, ids: &BTreeMap<String, Vec<Row>>) {
    // A sweep reads its file for every run.
    static MENTIONED: Once = Once::new();
    let single = ids.iter().filter(|(_, rows)| rows.len() == 1);
    if let Some((place, id)) = single.clone().map(|(id, rows)| (rows[0].place, id)).min() {
        let (count, id, line) = (single.count(), quote(id), line(text, place));
        MENTIONED.call_once(|| {
            note(format!(
                "ids with a single row, which leave as they start: {count}, such as {id} in line \
                 {line}. Check their spelling"
            ));
        });
    }
}

struct Header {
    place: usize,
    separator: u8,
    names: StringRecord,
}

impl Header {
    fn find(text: &str) -> Result<Self> {
        let mut end = 0;
        let lines = text.split_inclusive(['\n', '\r']).map(|line| {
            end += line.len();
            (end - line.len(), line)
        });
        let lines = lines.filter(|(_, line)| !line.trim().is_empty()).take(MAX_TITLE_LINES);
        let readings = lines.flat_map(|(place, line)| {
            SEPARATORS.into_iter().filter_map(move |separator| {
                let names = reader(line, separator).records().next()?.ok()?;
                Some(Self { place, separator, names })
            })
        });
        let best = readings.min_by_key(|header| header.missing().len()).context("it is empty")?;
        let (missing, line) = (best.missing(), line(text, best.place));
        ensure!(
            missing.len() < REQUIRED,
            "none of its first {MAX_TITLE_LINES} lines is a header with the columns time, id, x and y"
        );
        ensure!(
            missing.is_empty(),
            "line {line}: the header has no column {}",
            missing.join(" or ")
        );
        match COLUMNS.into_iter().find(|name| best.columns(name).count() > 1) {
            Some(name) => bail!("line {line}: the header has two columns {name}"),
            None => Ok(best),
        }
    }

    fn columns(&self, name: &str) -> impl Iterator<Item = usize> {
        (0..self.names.len()).filter(move |&column| self.names[column].eq_ignore_ascii_case(name))
    }

    fn missing(&self) -> Vec<&'static str> {
        let required = COLUMNS.into_iter().take(REQUIRED);
        required.filter(|name| self.columns(name).next().is_none()).collect()
    }
}

fn reader(text: &str, separator: u8) -> Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    builder.from_reader(text.as_bytes())
}

fn read_rows(text: &str, header: &Header) -> Result<BTreeMap<String, Vec<Row>>> {
    let columns = COLUMNS.map(|name| header.columns(name).next());
    let records = || reader(&text[header.place..], header.separator).into_records();
    let mut notation = Notation::new(header.separator);
    for record in records() {
        let (record, [time, _, x, y, z]) = (record?, columns);
        let numbers = [time, x, y, z].into_iter().filter_map(|column| record.get(column?));
        numbers.for_each(|number| notation.learn(number));
    }
    let mut ids: BTreeMap<String, Vec<Row>> = BTreeMap::new();
    for record in records() {
        let record = record?;
        // Files that were joined end to end repeat the header.
        if record.iter().all(str::is_empty) || record == header.names {
            continue;
        }
        let cells = columns.map(|column| Some(record.get(column?).unwrap_or_default()));
        let place = header.place + record.position().map_or(0, |at| at.byte() as usize);
        let row = check_width(&record, header).and_then(|()| read_row(cells, place, &notation));
        let (id, row) = row.with_context(|| format!("line {}", line(text, place)))?;
        ids.entry(id.into()).or_default().push(row);
    }
    Ok(ids)
}

fn check_width(record: &StringRecord, header: &Header) -> Result<()> {
    let (cells, columns) = (record.len(), header.names.len());
    let advice = if header.separator == b',' { "; a decimal comma needs quotes here" } else { "" };
    let fits = record.iter().skip(columns).all(str::is_empty);
    ensure!(fits, "it has {cells} cells, and the header has {columns}{advice}");
    // Such a quote swallows the rows after it.
    let swallows = |cell: &str| {
        let separators = |line: &str| line.bytes().filter(|&byte| byte == header.separator).count();
        cell.split(['\n', '\r']).skip(1).any(|line| separators(line) + 1 >= columns)
    };
    ensure!(!record.iter().any(swallows), "it opens a quote that runs on into the next rows");
    Ok(())
}

fn read_row<'a>(
    [time, id, x, y, z]: [Option<&'a str>; 5],
    place: usize,
    notation: &Notation,
) -> Result<(&'a str, Row)> {
    let number = |name: &str, cell: Option<&str>| {
        cell.map_or(Ok(0.0), |cell| notation.read(cell)).map_err(|cause| anyhow!("{name} {cause}"))
    };
    let time = number("time", time)?;
    let position = DVec3::new(number("x", x)?, number("y", y)?, number("z", z)?);
    let id = id.filter(|id| !id.is_empty()).context("id is empty")?;
    let inside = position.abs().max_element() <= MAX_COORDINATE;
    ensure!(inside, "a coordinate is beyond the limit of {MAX_COORDINATE} either way");
    Ok((id, Row { place, time, position }))
}

fn track(text: &str, id: &str, mut rows: Vec<Row>, first: f64) -> Result<Track> {
    rows.sort_by(|a, b| a.time.total_cmp(&b.time));
    let (mut points, mut last_place) = (Vec::<Point>::new(), 0);
    for Row { place, time, position } in rows {
        ensure!(
            time - first <= MAX_LENGTH,
            "line {}: its time is over 365 days after the first, which is {first}; times are seconds",
            line(text, place)
        );
        let point = (Duration::from_micros(((time - first) * 1e6).round() as u64), position);
        match points.last() {
            Some(last) if last.0 == point.0 => ensure!(
                last.1 == position,
                "line {}: id {} is somewhere else at the same time in line {}",
                line(text, place),
                quote(id),
                line(text, last_place)
            ),
            _ => points.push(point),
        }
        last_place = place;
    }
    Ok(Track(points))
}

/// The number of the first line at or after `place` that is not empty.
fn line(text: &str, place: usize) -> usize {
    let rest = text.get(place..).unwrap_or_default().trim_start_matches(['\n', '\r']);
    let before = &text[..text.len() - rest.len()];
    1 + before.matches(['\n', '\r']).count() - before.matches("\r\n").count()
}
