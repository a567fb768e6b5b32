//! Buffers that a loop lends to whichever connection is busy, so that idle ones hold none and a hit allocates nothing.

use std::cell::RefCell;

pub const SIZE: usize = 4 << 10;
const MAX_SIZE: usize = 128 << 10;
const MAX_KEPT: usize = 4;

/// Each direction has its own spares, because only buffers for writing grow.
#[derive(Clone, Copy)]
pub enum Use {
    Reading,
    Writing,
}

thread_local! {
    static SPARES: RefCell<[Vec<Vec<u8>>; 2]> = const { RefCell::new([Vec::new(), Vec::new()]) };
}

#[inline]
pub fn take(purpose: Use) -> Vec<u8> {
    SPARES
        .with_borrow_mut(|spares| spares[purpose as usize].pop())
        .unwrap_or_else(|| Vec::with_capacity(SIZE))
}

/// Leaves `buffer` empty and without memory.
#[inline]
pub fn give_back(purpose: Use, buffer: &mut Vec<u8>) {
    let mut buffer = std::mem::take(buffer);
    let largest = if matches!(purpose, Use::Reading) { SIZE } else { MAX_SIZE };
    if (SIZE..=largest).contains(&buffer.capacity()) {
        buffer.clear();
        SPARES.with_borrow_mut(|spares| {
            let spares = &mut spares[purpose as usize];
            if spares.len() < MAX_KEPT {
                spares.push(buffer);
            }
        });
    }
}
