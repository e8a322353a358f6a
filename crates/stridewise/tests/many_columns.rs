//! The work of making a Loader grows only as its columns do. It is counted in allocations.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

use stridewise::{Collator, Column, Field, Loader, LoaderOptions, Mix, Result, Table, Tensor};

static ALLOCATED_BYTES: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED_BYTES.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

fn bytes_allocated_for(columns: usize) -> Result<usize> {
    let names: Vec<_> = (0..columns).map(|number| format!("c{number}")).collect();
    let column = Column::from_tensor(Tensor::from_vec(vec![0_i32; 4], &[4])?)?;
    let table = Table::from_columns(names.iter().map(|name| (name, column.clone())))?;
    let mix = Mix::new([("a", table.clone()), ("b", table)])?;

    let before = ALLOCATED_BYTES.load(Ordering::Relaxed);
    let collator = Collator::new(names.iter().map(|name| (name, Field::new())))?;
    Loader::new(mix, collator, LoaderOptions::new().batch_size(8))?;
    Ok(ALLOCATED_BYTES.load(Ordering::Relaxed) - before)
}

#[test]
fn making_a_loader_of_a_mix_is_linear_in_its_columns() -> Result<()> {
    let few = bytes_allocated_for(50)?;
    let many = bytes_allocated_for(500)?;
    assert!(many < 20 * few, "{few} bytes for 50 columns, and {many} for 500");
    Ok(())
}
