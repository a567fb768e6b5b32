//! The encoders take no more than they are charged for.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use super::*;

thread_local! {
    /// What this thread holds, and the most that it has held.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

#[global_allocator]
static ALLOCATOR: Weighing = Weighing;

struct Weighing;

#[allow(unsafe_code)]
// SAFETY: every call goes to the system's allocator unchanged, and `HELD` allocates nothing.
unsafe impl GlobalAlloc for Weighing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(with_more(layout.size() as isize));
        // SAFETY: the caller's promise is the one that this call needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HELD.set(with_more(-(layout.size() as isize)));
        // SAFETY: the block came from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

fn with_more(bytes: isize) -> (isize, isize) {
    let (now, most) = HELD.get();
    (now + bytes, most.max(now + bytes))
}

fn peak(coding: Coding, effort: Effort, text: &[u8]) -> usize {
    HELD.set((0, 0));
    if coding == Coding::Zstd {
        // It allocates in C, and only a context that we hold tells how much.
        let mut context = zstd::zstd_safe::CCtx::create();
        let mut encoder = zstd::Encoder::with_context(Vec::new(), &mut context);
        encoder.set_parameter(zstd::zstd_safe::CParameter::CompressionLevel(effort.level as i32)).unwrap();
        encoder.window_log(effort.window).unwrap();
        encoder.set_pledged_src_size(Some(text.len() as u64)).unwrap();
        encoder.write_all(text).unwrap();
        encoder.finish().unwrap();
        return context.sizeof();
    }
    let mut encoder = Encoder::new(coding, effort, Some(text.len() as u64)).unwrap();
    for piece in text.chunks(32 << 10) {
        encoder.writer().write_all(piece).unwrap();
        encoder.take_output();
    }
    encoder.finish().unwrap();
    HELD.get().1 as usize
}

#[test]
fn an_encoder_takes_no_more_than_its_effort_says() {
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = (0..200_000).map(|_| format!("<{:x}>", random.u16(..))).collect();
    let mut excesses = Vec::new();
    for length in [300, 45_000, 130_000, 260_000, 1_100_000] {
        for coding in Coding::ALL {
            for effort in [Effort::stored(coding, length as u64), Effort::streaming(coding)] {
                let taken = peak(coding, effort, &text.as_bytes()[..length]);
                let Effort { level, memory, .. } = effort;
                assert!(taken > 10 << 10);
                if taken > memory {
                    excesses.push(format!("{coding:?} {level} of {length}: {taken} for {memory}"));
                }
            }
        }
    }
    assert!(excesses.is_empty(), "{excesses:#?}");
}
