//! Shape info and sub-tensors against libnd4j's own values.

use std::collections::BTreeSet;

use serde_json::{Value, from_value, json};
use stridewise_core::dtype::DType;
use stridewise_core::error::{Error, ErrorKind, Result};
use stridewise_core::layout::{Layout, Order};
use stridewise_core::memory::Workspace;
use stridewise_core::shape_info::ShapeInfo;
use stridewise_core::tensor::{Tensor, TensorMut};

fn vectors(group: &str) -> Vec<Value> {
    let mut all: Value = serde_json::from_str(include_str!("nd4j_vectors.json")).unwrap();
    from_value(all[group].take()).unwrap()
}

fn build(input: &Value) -> Result<ShapeInfo> {
    let shape: Vec<usize> = from_value(input["shape"].clone()).unwrap();
    let dtype = input["dtype"].as_str().unwrap().parse()?;
    let order = if input["order"] == "f" { Order::F } else { Order::C };
    match from_value::<Vec<isize>>(input["strides"].clone()) {
        Ok(strides) => ShapeInfo::with_strides(&shape, &strides, dtype, order),
        Err(_) => ShapeInfo::new(&shape, dtype, order),
    }
}

#[test]
fn dense_arrays_have_libnd4js_words() -> Result<()> {
    for case in vectors("shape_info") {
        let info = build(&case["input"])?;
        assert_eq!(json!(info.to_words()), case["shape_info"]);
        assert_eq!(info.layout().shape_info()?, info);
    }
    Ok(())
}

#[test]
fn sub_tensors_match_libnd4js() -> Result<()> {
    for case in vectors("tad") {
        let input = &case["input"];
        let axes: Vec<isize> = from_value(input["axes"].clone()).unwrap();
        let (info, along) = build(input)?.along(&axes, input["keep_unities"] == true)?;
        let layout = along.layout();
        let elements = layout.along(&[], false)?;
        let found = json!({
            "shape": layout.shape(),
            "strides": layout.strides(),
            "rank": layout.ndim(),
            "length": layout.size(),
            "ews": info.ews(),
            "order": if info.order() == Order::F { "f" } else { "c" },
            "shape_info": info.to_words(),
            "count": along.len(),
            "offsets": Vec::from_iter(along.offsets()),
        });
        for (name, expected) in
            ["read", "derived"].iter().flat_map(|g| case[g].as_object().unwrap())
        {
            let Some(by_index) = expected.as_object() else {
                assert_eq!(&found[name], expected, "{name} of {}", case["id"]);
                continue;
            };
            for (index, expected) in by_index {
                let offset = along.offset(index.parse().unwrap()).unwrap();
                let found = match name.as_str() {
                    "offset_at" => json!(offset),
                    _ => elements.offsets().map(|within| offset + within).collect(),
                };
                assert_eq!(&found, expected, "{name} of {}", case["id"]);
            }
        }
    }
    Ok(())
}

#[test]
fn each_builder_writes_its_words() -> Result<()> {
    let strided = ShapeInfo::with_strides(&[2, 3, 4], &[2, 8, 24], DType::UInt8, Order::F)?;
    let (byte, float) = (32768 + 8388608, DType::Float32);
    let cases: [(ShapeInfo, &[i64]); 10] = [
        (ShapeInfo::scalar(DType::Bool)?, &[0, 0, 1, 524288, 1, 99]),
        (ShapeInfo::vector(5, DType::BFloat16)?, &[1, 5, 1, 2048, 1, 99]),
        (ShapeInfo::vector(0, float)?, &[1, 0, 1, 8200, 1, 99]),
        (ShapeInfo::empty(&[], float, Order::C)?, &[0, 0, 1, 8200, 1, 99]),
        (ShapeInfo::empty(&[2, 0], float, Order::F)?, &[2, 2, 0, 1, 2, 8200, 1, 102]),
        (strided.clone(), &[3, 2, 3, 4, 2, 8, 24, byte, 0, 102]),
        (strided.contiguous(), &[3, 2, 3, 4, 1, 2, 6, byte, 1, 102]),
        (strided.with_dtype(DType::Int64)?, &[3, 2, 3, 4, 2, 8, 24, 262144, 0, 102]),
        (strided.select(&[2, 1])?, &[2, 4, 3, 24, 8, byte, 8, 99]),
        (strided.view(), &[3, 2, 3, 4, 2, 8, 24, byte + 33554432, 0, 102]),
    ];
    let workspace = Workspace::new(0)?;
    for (info, words) in cases {
        assert_eq!(info.to_words(), words);
        assert_eq!(info.to_words_in(&workspace)?.as_slice::<i64>()?, words);
        assert_eq!(ShapeInfo::from_words(words)?, info);
    }
    assert_eq!(workspace.spilled(), 6 * 64 + 4 * 128, "the words take whole cache lines of it");
    Ok(())
}

#[test]
fn foreign_words_keep_what_a_layout_cannot() -> Result<()> {
    let unused_ews = [1, 3, 1, 8192 + 33554432, -1, 102];
    assert_eq!(ShapeInfo::from_words(&unused_ews)?.to_words(), unused_ews);
    assert_eq!(ShapeInfo::from_words(&[0, 8192, 1, 99])?, ShapeInfo::scalar(DType::Float32)?);
    let ignored_bits = ShapeInfo::from_words(&[1, 3, 1, 8193 + (5 << 26), 1, 99])?;
    assert_eq!(ignored_bits, ShapeInfo::vector(3, DType::Float32)?);
    for words in [&[0, 0, 1, 8200, 1, 99], &[1, 3, 1, 8200, 1, 99]] {
        let info = ShapeInfo::from_words(words)?;
        assert!(info.is_empty());
        assert_eq!((info.layout().shape(), &info.to_words()[..]), (&[0][..], &words[..]));
    }
    Ok(())
}

#[test]
fn malformed_words_are_refused_by_name() {
    let cases: [(&[i64], &str); 14] = [
        (&[], "0 words"),
        (&[-1, 8192, 1, 99], "rank -1"),
        (&[33, 8192, 1, 99], "rank 33"),
        (&[2, 3, 1, 8192, 1, 99], "needs 8 words, found 6"),
        (&[0, 3, 1, 8192, 1, 99], "scalar"),
        (&[1, -3, 1, 8192, 1, 99], "negative extent"),
        (&[1, i64::MAX, 1, 8192, 1, 99], "overflows"),
        (&[1, 3, 1, 8192, 1, 97], "order 97"),
        (&[1, 3, 1, 0, 1, 99], "dtype"),
        (&[1, 3, 1, 8192 + 8388608, 1, 99], "dtype"),
        (&[1, 3, 1, 8192 + 16, 1, 99], "sparse"),
        (&[1, 3, 1, 8192 + 512, 1, 99], "complex"),
        (&[1, 3, 1, 1024, 1, 99], "quantised"),
        (&[1, 3, 1, 1048576, 1, 99], "string"),
    ];
    for (words, cause) in cases {
        let message = ShapeInfo::from_words(words).unwrap_err().to_string();
        assert!(message.contains(cause), "{words:?}: {message}");
    }
    assert!(ShapeInfo::scalar(DType::Float8E5M2).unwrap_err().to_string().contains("float8_e5m2"));
}

#[test]
fn every_spelling_of_the_axes_gives_one_key() -> Result<()> {
    let layout = Layout::new(&[2, 3, 4], DType::Float32)?;
    let key = |axes: &[isize], keepdims| layout.along(axes, keepdims).unwrap().key().clone();
    let keys = [key(&[0, 2], false), key(&[-1, 0, 2], false), key(&[0, 2], true), key(&[0], false)];
    assert_eq!(BTreeSet::from(keys).len(), 3);
    assert!(layout.along(&[3], false).unwrap_err().to_string().contains("axis 3"));
    Ok(())
}

#[test]
fn an_empty_tensor_has_empty_sub_tensors() -> Result<()> {
    let rows = Tensor::zeros(&[3, 0], DType::Int8)?.along(&[1], false)?;
    assert!(rows.iter().map(|row| row.shape().to_vec()).eq([[0]; 3]));
    assert!(rows.get(3).is_none());
    Ok(())
}

#[test]
fn the_parallel_loop_lends_each_sub_tensor_once() -> Result<()> {
    let mut values = vec![0i64; 5 * 7 * 11];
    let mut tensor = TensorMut::from_slice(&mut values, &[5, 7, 11])?;
    tensor.for_each_along(&[1], |number, mut column| {
        for at in 0..7 {
            column.index(&[at.into()])?.as_mut_slice::<i64>()?[0] += number as i64 + 1;
        }
        Ok(())
    })?;
    let failed = tensor.for_each_along(&[2], |number, _| match number {
        0..9 => Ok(()),
        _ => Err(Error::new(ErrorKind::Value, number.to_string())),
    });
    assert_eq!(failed.unwrap_err().to_string(), "9");
    assert!(values.iter().zip(0..).all(|(&value, at)| value == at / 77 * 11 + at % 11 + 1));
    Ok(())
}
