//! Two bytes pick an extension and a storage, and the rest is the extension's metadata.
#![no_main]

use std::sync::Arc;

use arrow_array::{ArrayRef, FixedSizeListArray, Float32Array, Int32Array, ListArray, StructArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::Field;
use stridewise::{Column, Dialect};

const EXTENSIONS: [&str; 8] = [
    "arrow.fixed_shape_tensor",
    "arrow.variable_shape_tensor",
    "ray.data.arrow_tensor",
    "ray.data.arrow_tensor_v2",
    "ray.data.arrow_variable_shaped_tensor",
    "datasets.features.features.Array2DExtensionType",
    "daft.super_extension",
    "stridewise.tensor",
];

fn item(items: &ArrayRef) -> Arc<Field> {
    Arc::new(Field::new("item", items.data_type().clone(), true))
}

fn lists(items: ArrayRef, len: usize) -> ArrayRef {
    let offsets = OffsetBuffer::from_lengths(vec![len; items.len() / len]);
    Arc::new(ListArray::new(item(&items), offsets, items, None))
}

/// Two rows of six values.
fn storage(kind: u8) -> ArrayRef {
    let values: ArrayRef = Arc::new(Float32Array::from(vec![1.0; 12]));
    let shapes = Arc::new(Int32Array::from(vec![1, 2, 3, 3, 1, 2]));
    match kind % 4 {
        0 => Arc::new(FixedSizeListArray::new(item(&values), 6, values, None)),
        1 => lists(values, 6),
        2 => lists(lists(values, 3), 2),
        _ => Arc::new(
            StructArray::try_from(vec![("data", lists(values, 6)), ("shape", lists(shapes, 3))])
                .unwrap(),
        ),
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [extension, kind, metadata @ ..] = input else { return };
    let array = storage(*kind);
    let field = Field::new("x", array.data_type().clone(), true).with_metadata([
        ("ARROW:extension:name", EXTENSIONS[usize::from(*extension) % EXTENSIONS.len()]),
        ("ARROW:extension:metadata", &String::from_utf8_lossy(metadata)),
    ]);
    for rows in [array.slice(0, 0), array] {
        let Ok(column) = Column::from_arrow60(&field, &[rows]) else { continue };
        stridewise_fuzz::read_column(&column);
        assert!(
            (0..column.len()).all(|row| column.get(row).unwrap().unwrap().layout().size() <= 6)
        );
        if let Ok((field, arrays)) = column.to_arrow60(Dialect::Arrow) {
            assert_eq!(Column::from_arrow60(&field, &arrays).unwrap().len(), column.len());
        }
    }
});
