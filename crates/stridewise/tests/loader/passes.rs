//! One pass over a plain table: its order, its interruption and its batches.

use stridewise::{
    Batch, Collator, Column, ErrorKind, Field, Loader, LoaderOptions, Output, Result, Table, Tensor,
};
use stridewise_core::interrupt::interruptible;

const ROWS: i64 = 5000;

fn loader(options: LoaderOptions) -> Result<Loader> {
    let ids = Column::from_tensor(Tensor::from_vec((0..ROWS).collect(), &[ROWS as usize])?)?;
    let table = Table::from_columns([("id", ids)])?;
    Loader::new(&table, Collator::new([("id", Field::new())])?, options.batch_size(1))
}

fn id(batch: Result<Batch>) -> i64 {
    batch.unwrap().tensor("id").unwrap().as_slice().unwrap()[0]
}

#[test]
fn batches_come_in_order_whichever_thread_made_them() -> Result<()> {
    for depth in [0, 1, 2, 64] {
        assert!(loader(LoaderOptions::new().prefetch(depth))?.iter().map(id).eq(0..ROWS));
    }
    Ok(())
}

#[test]
fn a_state_resumes_another_loader() -> Result<()> {
    let (first, second) = (loader(LoaderOptions::new())?, loader(LoaderOptions::new())?);
    assert_eq!(first.iter().take(10).count(), 10);
    second.load_state(&first.state())?;
    assert!(second.iter().map(id).eq(10..ROWS));
    assert_eq!((first.epoch(), second.epoch()), (0, 1));
    Ok(())
}

#[test]
fn an_interrupted_wait_loses_no_batch() -> Result<()> {
    let mut batches = loader(LoaderOptions::new().prefetch(0))?.iter();
    assert_eq!(batches.next().map(id), Some(0));
    let stopped = interruptible(|| true, || batches.prepare());
    assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Interrupted);
    assert!(batches.map(id).eq(1..ROWS));
    Ok(())
}

#[test]
fn a_batch_can_be_written_in_place() -> Result<()> {
    let batch = loader(LoaderOptions::new())?.iter().next().unwrap()?;
    assert_eq!(batch.get("label").unwrap_err().kind(), ErrorKind::Key);
    let Some(Output::Tensor(mut ids)) = batch.into_outputs().pop() else { panic!("no tensor") };
    assert_eq!(ids.to_mut()?.as_mut_slice::<i64>()?, [0]);
    Ok(())
}
