//! The input is shape-info words. Those that are accepted must survive being written again.
#![no_main]

use stridewise_core::shape_info::ShapeInfo;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let words: Vec<i64> =
        bytes.as_chunks().0.iter().map(|word| i64::from_le_bytes(*word)).collect();
    let Ok(info) = ShapeInfo::from_words(&words) else { return };
    let again =
        |info: &ShapeInfo| assert_eq!(ShapeInfo::from_words(&info.to_words()).unwrap(), *info);
    again(&info);
    again(&info.contiguous());
    let layout = info.layout();
    assert_eq!(layout.shape_info().unwrap().layout().shape(), layout.shape());
    let axes: Vec<isize> =
        bytes.as_chunks::<8>().1.iter().map(|&axis| axis as i8 as isize).collect();
    info.select(&axes).iter().for_each(again);
    for keepdims in [false, true] {
        info.along(&axes, keepdims).iter().for_each(|(part, _)| again(part));
    }
});
