//! How far apart simulated peers are.

use std::{sync::Arc, time::Duration};

use super::Peer;

/// The range of [`Delays::uniform`], in microseconds.
const NEAREST: u64 = 3_000;
const FARTHEST: u64 = 100_000;
/// The most rows in a matrix.
const MAX_SITES: usize = 8192;
/// The longest round trip in a matrix, in milliseconds.
const MAX_ROUND_TRIP: f64 = 600_000.0;
/// The most characters of a bad cell that an error repeats.
const MAX_QUOTE: usize = 32;

/// The one-way delay between each pair of peers. It is the same both ways and never changes.
#[derive(Debug, Clone)]
pub struct Delays(Model);

#[derive(Debug, Clone)]
enum Model {
    Uniform,
    Fixed(Duration),
    Matrix { sites: usize, micros: Arc<[u32]> },
}

/// The text is not a square matrix of round trips. Correct the line that it names.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum MatrixError {
    /// A cell is not a number, or is out of range.
    #[error("line {line}: {cell:?} is not a round trip of 0 to {MAX_ROUND_TRIP} milliseconds")]
    Cell { line: usize, cell: String },
    /// A row differs in length from the first.
    #[error("line {line} has {found} numbers, but the rows above it have {expected}")]
    Ragged { line: usize, found: usize, expected: usize },
    /// There are more or fewer rows than columns.
    #[error("line {line}: the matrix has {columns} columns, so it cannot have {rows} rows")]
    NotSquare { line: usize, rows: usize, columns: usize },
    /// A row is too long.
    #[error("line {line} has more than {MAX_SITES} numbers")]
    TooLarge { line: usize },
    /// No cell is above zero.
    #[error("there is no row of numbers with a round trip above zero")]
    Empty,
}

impl Delays {
    /// For each pair, a delay drawn evenly from 3 to 100 ms.
    pub fn uniform() -> Self {
        Self(Model::Uniform)
    }

    /// The same delay for every pair, of five minutes at most.
    pub fn fixed(one_way: Duration) -> Self {
        Self(Model::Fixed(one_way.min(Duration::from_secs_f64(MAX_ROUND_TRIP / 2000.0))))
    }

    /// Reads a square matrix of round trips in milliseconds, and places peers on its rows at
    /// random. The two directions are averaged. A zero was not measured, and a pair with only
    /// zeros takes the median, as do two peers on one row unless the diagonal says otherwise.
    ///
    /// Cells are split by blanks or commas, or by semicolons, which allow a decimal comma. Empty
    /// rows and titles above the numbers are skipped.
    pub fn matrix(text: &str) -> Result<Self, MatrixError> {
        let (sites, cells) = read_square(text)?;
        let one_way = |index: usize| {
            let (there, back) = (cells[index], cells[index % sites * sites + index / sites]);
            let both = there > 0.0 && back > 0.0;
            let round_trip = if both { (there + back) / 2.0 } else { there + back };
            (round_trip * 500.0).ceil() as u32
        };
        let micros: Vec<u32> = (0..cells.len()).map(one_way).collect();
        let mut measured: Vec<u32> = micros.iter().copied().filter(|&delay| delay > 0).collect();
        measured.sort_unstable();
        let median = *measured.get(measured.len() / 2).ok_or(MatrixError::Empty)?;
        let micros = micros.into_iter().map(|delay| if delay > 0 { delay } else { median });
        Ok(Self(Model::Matrix { sites, micros: micros.collect() }))
    }

    /// A hash of the pair stands in for a table, which would not fit for a large world.
    pub(super) fn between(&self, seed: u64, a: Peer, b: Peer) -> Duration {
        let (low, high) = (u64::from(a.0.min(b.0)), u64::from(a.0.max(b.0)));
        match &self.0 {
            _ if a == b => Duration::ZERO,
            Model::Uniform => {
                let draw = mix(seed, high << 32 | low) % (FARTHEST - NEAREST + 1);
                Duration::from_micros(NEAREST + draw)
            }
            Model::Fixed(delay) => *delay,
            Model::Matrix { sites, micros } => {
                let site = |peer| (mix(seed, peer) % *sites as u64) as usize;
                Duration::from_micros(micros[site(low) * sites + site(high)].into())
            }
        }
    }
}

/// Returns the length of a side, and the cells row by row.
fn read_square(text: &str) -> Result<(usize, Vec<f64>), MatrixError> {
    let (mut cells, mut rows, mut columns, mut last) = (Vec::new(), 0, 0, 0);
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    for (line, text) in (1..).zip(lines) {
        let text = if text.contains(';') { &text.replace(',', ".") } else { text };
        let row = text.split(|c: char| c.is_whitespace() || matches!(c, ',' | ';' | '"'));
        let row: Vec<&str> = row.filter(|cell| !cell.is_empty()).take(MAX_SITES + 1).collect();
        let numbers = || row.iter().filter(|cell| cell.parse::<f64>().is_ok()).count();
        if row.is_empty() || (rows == 0 && 2 * numbers() <= row.len()) {
            continue;
        }
        if row.len() > MAX_SITES {
            return Err(MatrixError::TooLarge { line });
        }
        for cell in &row {
            let value = cell.parse().ok().filter(|value| (0.0..=MAX_ROUND_TRIP).contains(value));
            let quote = || cell.chars().take(MAX_QUOTE).collect();
            cells.push(value.ok_or_else(|| MatrixError::Cell { line, cell: quote() })?);
        }
        if rows > 0 && row.len() != columns {
            return Err(MatrixError::Ragged { line, found: row.len(), expected: columns });
        }
        (rows, columns, last) = (rows + 1, row.len(), line);
        if rows > columns {
            break;
        }
    }
    if rows != columns {
        return Err(MatrixError::NotSquare { line: last, rows, columns });
    }
    Ok((rows, cells))
}

/// The output of SplitMix64 at position `index`.
fn mix(seed: u64, index: u64) -> u64 {
    let mut x = seed.wrapping_add(index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}
