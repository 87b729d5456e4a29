//! Finds where a record's strings end, 64 bytes at a time. Windows logs are mostly long strings, full of escapes.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

const EVEN_BITS: u64 = 0x5555_5555_5555_5555;

/// A bit for each byte of a record, set on the quotes that are not escaped.
#[derive(Default)]
pub(crate) struct Quotes(Vec<u64>);

impl Quotes {
    /// Returns whether the record's strings need no further check: it has no control character, and only the
    /// commonest escapes.
    pub(super) fn mark(&mut self, record: &[u8]) -> bool {
        self.0.resize(record.len() / 64 + 1, 0);
        dispatch!(Level::new(), simd => mark(simd, record, &mut self.0))
    }

    /// The first quote at or after `start`.
    #[inline(always)]
    pub(super) fn next(&self, start: usize) -> Option<usize> {
        let mut block = start / 64;
        let near = self.0.get(block)? >> (start % 64);
        if near != 0 {
            return Some(start + near.trailing_zeros() as usize);
        }
        loop {
            block += 1;
            let bits = *self.0.get(block)?;
            if bits != 0 {
                return Some(block * 64 + bits.trailing_zeros() as usize);
            }
        }
    }
}

#[inline(always)]
fn mark<S: Simd>(simd: S, record: &[u8], marks: &mut [u64]) -> bool {
    let (blocks, rest) = record.as_chunks::<64>();
    let mut last = [b' '; 64];
    last[..rest.len()].copy_from_slice(rest);
    let (mut carry, mut unusual) = (0, 0);
    for (number, mark) in marks.iter_mut().enumerate() {
        let bytes = u8x64::load_array_ref(simd, blocks.get(number).unwrap_or(&last));
        let (quotes, backslashes) = (bytes.simd_eq(b'"').to_bitmask(), bytes.simd_eq(b'\\').to_bitmask());
        let letters = bytes.simd_eq(b'n') | bytes.simd_eq(b'r') | bytes.simd_eq(b't') | bytes.simd_eq(b'/');
        let escaped = escaped(backslashes, &mut carry);
        unusual |= bytes.simd_lt(b' ').to_bitmask() | (escaped & !(quotes | backslashes | letters.to_bitmask()));
        *mark = quotes & !escaped;
    }
    unusual == 0
}

/// The bytes that follow a backslash which is not itself escaped. `carry` is 1 if that is so of the next block's first.
#[inline(always)]
fn escaped(backslashes: u64, carry: &mut u64) -> u64 {
    let backslashes = backslashes & !*carry;
    let starts = backslashes & !(backslashes << 1);
    // Adding its first bit clears a run. In a run every second backslash escapes, counted from where it starts.
    let even_runs = backslashes & !backslashes.wrapping_add(starts & EVEN_BITS);
    let escaping = (even_runs & EVEN_BITS) | (backslashes & !even_runs & !EVEN_BITS);
    escaping << 1 | std::mem::replace(carry, escaping >> 63)
}
