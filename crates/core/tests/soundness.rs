//! Safe calls that could reach undefined behaviour. Each checks its result in any build, and
//! `make sanitize` also watches it for races and stray reads.

use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use stridewise_core::convert::Convert;
use stridewise_core::error::Result;
use stridewise_core::tensor::{TensorMut, TensorRef};
use stridewise_core::threads::set_num_threads;

/// Waits until `count` threads have come here, or until it is plain that they will not.
fn meet(arrived: &AtomicUsize, count: usize) {
    arrived.fetch_add(1, Ordering::Relaxed);
    let start = Instant::now();
    while arrived.load(Ordering::Relaxed) < count && start.elapsed() < Duration::from_secs(1) {
        std::thread::yield_now();
    }
}

/// One thread copies the even bytes of a block, by `order`, while another overwrites the odd ones.
fn copy_beside_a_writer(order: &[isize]) -> Result<()> {
    const SIDE: usize = 64;
    let mut values: Vec<u8> = (0..SIDE * SIDE * 2).map(|at| (at % 251) as u8).collect();
    let (before, arrived) = (values.clone(), AtomicUsize::new(0));
    let mut block = TensorMut::from_slice(&mut values, &[SIDE, SIDE, 2])?;
    block.for_each_along(&[0, 1], |number, mut part| {
        meet(&arrived, 2);
        if number == 1 {
            let sevens = TensorRef::from_slice(&[7u8; SIDE * SIDE], &[SIDE, SIDE])?;
            return Convert::new().run_into(sevens, &mut part);
        }
        let copy = part.to_ref().permute(order)?.to_tensor()?.permute(order)?;
        assert!(copy.to_vec::<u8>()?.iter().eq(before.iter().step_by(2)));
        Ok(())
    })?;
    assert!(values.chunks(2).zip(before.chunks(2)).all(|(new, old)| new == [old[0], 7]));
    Ok(())
}

#[test]
fn a_sub_tensor_is_copied_without_touching_its_neighbours() -> Result<()> {
    set_num_threads(8)?;
    copy_beside_a_writer(&[0, 1])
}

#[test]
fn a_sub_tensor_is_transposed_without_touching_its_neighbours() -> Result<()> {
    set_num_threads(8)?;
    copy_beside_a_writer(&[1, 0])
}

/// A panic's payload that panics when it is dropped.
#[derive(Debug)]
struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        // The pool has to forget this payload. One of no size is no leak to a sanitizer.
        panic_any(Bomb);
    }
}

#[test]
fn payloads_that_panic_when_dropped_leave_the_pool_working() -> Result<()> {
    set_num_threads(8)?;
    let mut values = [0u8; 2];
    let mut tensor = TensorMut::from_slice(&mut values, &[2, 1])?;
    for _ in 0..8 {
        let arrived = AtomicUsize::new(0);
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            tensor.for_each_along(&[1], |_, _| {
                meet(&arrived, 2);
                panic_any(Bomb)
            })
        }));
        let payload = outcome.expect_err("the panic reaches the caller");
        assert!(payload.is::<Bomb>());
        std::mem::forget(payload);
    }
    tensor.for_each_along(&[1], |number, mut row| {
        row.as_mut_slice::<u8>()?[0] = 1 + number as u8;
        Ok(())
    })?;
    assert_eq!(values, [1, 2]);
    Ok(())
}
