//! A data folder's objects as JSON lines.

mod line;

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use palmier::Backup;

use self::line::Line;

/// The longest line in bytes, which has room for the largest value with every byte escaped.
const MAX_LINE: usize = 1 << 20;

pub(crate) fn write(backup: &Backup, output: impl Write) -> io::Result<()> {
    let mut output = BufWriter::new(output);
    for object in &backup.objects {
        serde_json::to_writer(&mut output, &Line::from(object))?;
        output.write_all(b"\n")?;
    }
    output.flush()
}

/// Reads UTF-8, or UTF-16 with a byte order mark.
pub(crate) fn read(input: impl Read) -> Result<Backup> {
    let mut input =
        BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).build(input));
    let (mut backup, mut lines, mut bytes) = (Backup::default(), BTreeMap::new(), Vec::new());
    for number in 1u64.. {
        bytes.clear();
        if input.by_ref().take(MAX_LINE as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        ensure!(bytes.len() <= MAX_LINE, "line {number} is longer than the limit of 1 MiB");
        // JSON has no zero byte, and UTF-16 without its mark has many.
        let Some(text) = str::from_utf8(&bytes).ok().filter(|text| !text.contains('\0')) else {
            bail!("line {number} is not text in UTF-8; save the file as that");
        };
        // Files that were joined have a mark each.
        let text = text.trim_start_matches('\u{feff}').trim_end();
        if text.is_empty() {
            continue;
        }
        let object = line::parse(text).with_context(|| format!("line {number}"))?;
        if let Some(first) = lines.insert((object.group.clone(), object.name.clone()), number) {
            bail!("line {number}: {:?} is there twice, first in line {first}", object.name);
        }
        backup.objects.push(object);
    }
    ensure!(!backup.objects.is_empty(), "it is empty, as a failed export leaves it");
    Ok(backup)
}
