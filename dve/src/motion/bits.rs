//! Numbers packed into as few bits as their size needs.

use bitstream_io::{BigEndian, BitRead, BitReader, BitWrite, BitWriter};
use bytes::Bytes;
use palmier_overlay::Malformed;

const SHORT: Malformed = Malformed("packed numbers are cut short, or too large");

pub(crate) struct Writer(BitWriter<Vec<u8>, BigEndian>);

pub(crate) struct Reader<'a>(BitReader<&'a [u8], BigEndian>);

impl Writer {
    pub(crate) fn new() -> Self {
        Self(BitWriter::new(Vec::with_capacity(32)))
    }

    pub(crate) fn finish(mut self) -> Bytes {
        // Writing to memory cannot fail.
        _ = self.0.byte_align();
        self.0.into_writer().into()
    }

    /// The lowest `count` bits of a value.
    pub(crate) fn bits(&mut self, count: u32, value: u64) {
        if count > 0 {
            _ = self.0.write_var(count, value & (u64::MAX >> (u64::BITS - count)));
        }
    }

    pub(crate) fn flag(&mut self, flag: bool) {
        self.bits(1, flag.into());
    }

    /// The exponential Golomb code. `usual` is how many bits a usual value has.
    pub(crate) fn number(&mut self, usual: u32, value: u64) {
        let high = u128::from(value >> usual) + 1;
        self.bits(high.ilog2(), 0);
        self.flag(true);
        self.bits(high.ilog2(), high as u64);
        self.bits(usual, value);
    }

    /// The same with a sign. Zero takes one bit, since a flat world has one axis that never changes.
    pub(crate) fn signed(&mut self, usual: u32, value: i64) {
        self.flag(value != 0);
        if value != 0 {
            self.flag(value < 0);
            self.number(usual, value.unsigned_abs() - 1);
        }
    }
}

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(BitReader::new(bytes))
    }

    pub(crate) fn bits(&mut self, count: u32) -> Result<u64, Malformed> {
        if count == 0 { Ok(0) } else { self.0.read_var(count).map_err(|_| SHORT) }
    }

    /// What is left, from the next whole byte on.
    pub(crate) fn rest(self) -> &'a [u8] {
        self.0.into_reader()
    }

    pub(crate) fn flag(&mut self) -> Result<bool, Malformed> {
        self.0.read_bit().map_err(|_| SHORT)
    }

    pub(crate) fn number(&mut self, usual: u32) -> Result<u64, Malformed> {
        let length = self.0.read_unary::<1>().ok().filter(|&it| it <= u64::BITS).ok_or(SHORT)?;
        let high = (1u128 << length | u128::from(self.bits(length)?)) - 1;
        (high << usual | u128::from(self.bits(usual)?)).try_into().map_err(|_| SHORT)
    }

    pub(crate) fn signed(&mut self, usual: u32) -> Result<i64, Malformed> {
        if !self.flag()? {
            return Ok(0);
        }
        let (negative, size) = (self.flag()?, i128::from(self.number(usual)?) + 1);
        (if negative { -size } else { size }).try_into().map_err(|_| SHORT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_size_come_back() {
        let sizes = (0..64).flat_map(|bit| [(1u64 << bit) - 1, 1 << bit]).chain([u64::MAX]);
        for (value, usual) in sizes.flat_map(|value| [0, 1, 7].map(|usual| (value, usual))) {
            let mut writer = Writer::new();
            writer.number(usual, value);
            writer.signed(usual, value as i64);
            writer.signed(usual, (value as i64).wrapping_neg());
            let bytes = writer.finish();
            let reader = &mut Reader::new(&bytes);
            assert_eq!(reader.number(usual).unwrap(), value);
            assert_eq!(reader.signed(usual).unwrap(), value as i64);
            assert_eq!(reader.signed(usual).unwrap(), (value as i64).wrapping_neg());
        }
    }
}
