//! Columns against a plain list of rows.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use stridewise::{Column, ColumnBuilder, DType, Dialect, Row, Table, Tensor};

type Plain = Option<(Vec<usize>, Vec<i32>)>;

fn plain_rows(rank: usize) -> impl Strategy<Value = Vec<Plain>> {
    let row = prop::collection::vec(1..4usize, rank).prop_flat_map(|shape| {
        let size: usize = shape.iter().product();
        (Just(shape), prop::collection::vec(any::<i32>(), size))
    });
    prop::collection::vec(prop::option::weighted(0.8, row), 1..12)
}

fn tensors(rows: &[Plain]) -> Vec<Option<Tensor>> {
    let tensor = |(shape, values): (Vec<_>, _)| Tensor::from_vec(values, &shape).unwrap();
    rows.iter().map(|row| row.clone().map(tensor)).collect()
}

fn copied(rows: &[Plain]) -> Column {
    let tensors = tensors(rows);
    let rows: Vec<_> =
        tensors.iter().map(|row| row.as_ref().map_or(Row::Null, Row::from)).collect();
    Column::from_rows(&rows, Some(DType::Int32)).unwrap()
}

fn built(rows: &[Plain]) -> Column {
    let mut builder = ColumnBuilder::new(DType::Int32);
    for row in tensors(rows) {
        match row {
            Some(row) => builder.append(&row).unwrap(),
            None => builder.append_null().unwrap(),
        }
    }
    builder.finish().unwrap()
}

fn plain(column: &Column) -> Vec<Plain> {
    let parts = |row: Tensor| (row.shape().to_vec(), row.to_vec().unwrap());
    (0..column.len()).map(|row| column.get(row).unwrap().map(parts)).collect()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn views_of_views_hold_the_rows_of_the_list(
        rows in (0..4usize).prop_flat_map(plain_rows),
        cuts in any::<[prop::sample::Index; 3]>(),
        picks in prop::collection::vec(any::<prop::sample::Index>(), 0..20),
    ) {
        let [seam, a, b] = cuts.map(|cut| cut.index(rows.len()));
        let joined = Column::concat(&[copied(&rows[..seam]), built(&rows[seam..])]).unwrap();
        let (start, end) = (a.min(b), a.max(b) + 1);
        let (column, rows) = (joined.slice(start..end).unwrap(), &rows[start..end]);
        prop_assert_eq!(&plain(&column), rows);

        let indices: Vec<_> = picks.iter().map(|pick| pick.index(rows.len()) as i64).collect();
        let expected: Vec<_> = indices.iter().map(|&row| rows[row as usize].clone()).collect();
        prop_assert_eq!(&plain(&column.take(&indices).unwrap()), &expected);

        let table = Table::from_columns([("x", column)]).unwrap().take(&indices).unwrap();
        let picked = table.column("x").unwrap();
        let restored = Column::from_portable(picked.to_portable().unwrap()).unwrap();
        prop_assert_eq!(&plain(&restored), &expected);
        for dialect in [Dialect::Arrow, Dialect::Ray, Dialect::List, Dialect::Numbuf] {
            let crossed = Table::from_arrow_data(&table.to_arrow_data(dialect).unwrap()).unwrap();
            prop_assert_eq!(&plain(&crossed.column("x").unwrap()), &expected);
        }
    }
}

#[test]
fn arrow_rs_arrays_are_viewed_and_given_back() {
    use std::sync::Arc;

    use arrow_array::types::Int32Type;
    use arrow_array::{Array, ArrayRef, ListArray};

    let lists = [Some(vec![Some(1), Some(2)]), None, Some(vec![])];
    let array: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists));
    let field = arrow_schema::Field::new("x", array.data_type().clone(), true);
    let column = Column::from_arrow60(&field, std::slice::from_ref(&array)).unwrap();
    assert_eq!(plain(&column), [Some((vec![2], vec![1, 2])), None, Some((vec![0], vec![]))]);
    assert_eq!(column.to_arrow60(Dialect::List).unwrap().1, [array]);
}
