//! A steady loop with a workspace allocates no tensor memory. This is a program of its own, since
//! it replaces the allocator.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

use stridewise::{
    Collate, ColumnBuilder, Convert, DType, Reduce, Reduction, Result, Rows, TensorRef, Workspace,
};

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Blocks from 128 KiB up are mapped, where the allocator would not see them, so every tensor here
/// is smaller than that.
#[test]
fn a_steady_collate_loop_allocates_no_tensor_memory_after_its_first_cycle() -> Result<()> {
    const LONGEST: usize = 3000;
    const MASK_BYTES: usize = 4 * LONGEST;
    const VALUE_BYTES: usize = 8 * MASK_BYTES;
    let tokens: Vec<i32> = (1..=LONGEST as i32).collect();
    let mut builder = ColumnBuilder::new(DType::Int32);
    for len in (0..8).map(|row| LONGEST - 100 * row) {
        builder.append(TensorRef::from_slice(&tokens[..len], &[len])?)?;
    }
    let column = builder.finish()?;

    let workspace = Workspace::new(0)?;
    let widen = Convert::new().dtype(DType::Int64).workspace(&workspace);
    let collate = Collate::new().pad_to(LONGEST).convert(widen);
    for step in 0..5 {
        let cycle = workspace.cycle()?;
        let before = ALLOCATED.load(Ordering::Relaxed);
        let batch = collate.run(Rows::from(&column).select(&[7, step, 5, 6])?)?;
        let mask = batch.padding.mask(&[0], DType::Bool)?;
        let allocated = ALLOCATED.load(Ordering::Relaxed) - before;

        if step == 0 {
            assert!(allocated >= VALUE_BYTES + MASK_BYTES, "the allocator sees what spills");
        } else {
            // What is left is bookkeeping: the rows' shapes, and each buffer's reference count.
            assert!(allocated < 1024, "step {step} allocated {allocated} bytes");
            assert_eq!(workspace.spilled(), 0);
        }
        let lengths = Reduce::new(Reduction::Max).axes(&[1]).run(&batch.values)?;
        assert_eq!(lengths.as_slice::<i64>()?, [2300, 3000 - 100 * step, 2500, 2400]);
        assert_eq!(mask.layout().nbytes(), MASK_BYTES);
        drop((batch, mask, cycle));
    }
    Ok(())
}
