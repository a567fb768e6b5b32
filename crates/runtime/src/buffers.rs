//! A pool of buffers that a loop lends to its busy connections, so that idle connections hold none and a hit allocates
//! nothing.

use std::cell::RefCell;

pub const SIZE: usize = 4 << 10;
const MAX_SIZE: usize = 128 << 10;
const MAX_KEPT: usize = 4;

/// Each direction has its own buffers, because only those for writing grow.
#[derive(Clone, Copy)]
pub enum Direction {
    Reading,
    Writing,
}

thread_local! {
    static SPARES: RefCell<[Vec<Vec<u8>>; 2]> = const { RefCell::new([Vec::new(), Vec::new()]) };
}

#[inline]
pub fn take(direction: Direction) -> Vec<u8> {
    SPARES
        .with_borrow_mut(|spares| spares[direction as usize].pop())
        .unwrap_or_else(|| Vec::with_capacity(SIZE))
}

/// Returns the memory of `buffer` to the pool, and leaves `buffer` empty.
#[inline]
pub fn give_back(direction: Direction, buffer: &mut Vec<u8>) {
    let mut buffer = std::mem::take(buffer);
    let largest = if matches!(direction, Direction::Reading) { SIZE } else { MAX_SIZE };
    if (SIZE..=largest).contains(&buffer.capacity()) {
        buffer.clear();
        SPARES.with_borrow_mut(|spares| {
            let spares = &mut spares[direction as usize];
            if spares.len() < MAX_KEPT {
                spares.push(buffer);
            }
        });
    }
}
