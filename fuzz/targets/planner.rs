//! `Convert` between random strided views, against a loop over the elements.
#![no_main]

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use stridewise_core::convert::Convert;
use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::layout::Layout;
use stridewise_core::tensor::{TensorMut, TensorRef};

const MAX_ELEMENTS: usize = 6000;

/// A view that reaches both ends of its memory, so that a sanitizer sees any step outside.
struct View {
    bytes: Box<[u8]>,
    first: usize,
    layout: Layout,
}

impl View {
    /// Axes lie in any order, padded, reversed and, if `repeats`, broadcast.
    fn new(
        input: &mut Unstructured<'_>,
        shape: &[usize],
        dtype: DType,
        repeats: bool,
    ) -> Result<Self> {
        let (mut strides, mut step) = (vec![0; shape.len()], *input.choose(&[1, 1, 1, 2, 3])?);
        for axis in shuffled(input, shape.len())?.into_iter().rev() {
            strides[axis] = step * input.choose(&[1, 1, 1, -1, isize::from(!repeats)])?;
            step = step * shape[axis].max(1) as isize + input.choose(&[0, 0, 0, 1, 5])?;
        }
        let layout = Layout::with_strides(shape, &strides, dtype).unwrap();
        let (reach, misalignment) = (layout.reach(), *input.choose(&[0, 0, 1, 4])?);
        let mut state = input.arbitrary::<u32>()?;
        let mut bytes = vec![0; misalignment + reach.len()].into_boxed_slice();
        bytes.fill_with(|| {
            state = state.wrapping_mul(1664525).wrapping_add(1013904223);
            (state >> 24) as u8 & if dtype == DType::Bool { 1 } else { 0xff }
        });
        Ok(Self { bytes, first: misalignment + reach.start.unsigned_abs(), layout })
    }

    /// The bytes of the element that is `index`th when the axes are taken in the order `axes`.
    fn element(&self, mut index: usize, axes: &[usize]) -> std::ops::Range<usize> {
        let (size, mut at) = (self.layout.dtype().size(), self.first);
        for &axis in axes.iter().rev() {
            let (extent, stride) = (self.layout.shape()[axis], self.layout.strides()[axis]);
            at = at.wrapping_add_signed((index % extent * size) as isize * stride);
            index /= extent;
        }
        at..at + size
    }
}

fn shuffled(input: &mut Unstructured<'_>, len: usize) -> Result<Vec<usize>> {
    let mut order: Vec<usize> = (0..len).collect();
    for at in 0..len {
        order.swap(at, input.int_in_range(at..=len - 1)?);
    }
    Ok(order)
}

fn run(mut input: Unstructured<'_>) -> Result<()> {
    let mut shape = Vec::new();
    for _ in 0..input.int_in_range(0..=6)? {
        let room = MAX_ELEMENTS / shape.iter().map(|&n: &usize| n.max(1)).product::<usize>();
        let longest = room.min(*input.choose(&[4, 9, 70, 600])?);
        shape.push(input.int_in_range(0..=longest)?);
    }
    // Casts are between integers and the floats that hold them, whose results are plain to state.
    let from = *input.choose(DType::ALL)?;
    let wide = [from, DType::Float32, DType::Float64, DType::Int64];
    let to = if from.is_integer() && from.size() <= 2 { *input.choose(&wide)? } else { from };
    let channel =
        input.choose_index(shape.len()).ok().filter(|_| to == DType::Float32 && to != from);
    let channel = channel.filter(|&axis| shape[axis] > 0 && input.arbitrary() == Ok(true));
    let axes = shuffled(&mut input, shape.len())?;
    let permuted: Vec<usize> = axes.iter().map(|&axis| shape[axis]).collect();
    let source = View::new(&mut input, &shape, from, true)?;
    let mut out = View::new(&mut input, &permuted, to, false)?;

    let (mut expected, in_order) = (out.bytes.clone(), Vec::from_iter(0..shape.len()));
    let inner =
        |axis| axes.iter().rev().take_while(|&&a| a != axis).map(|&a| shape[a]).product::<usize>();
    for index in 0..out.layout.size() {
        let element = &source.bytes[source.element(index, &axes)];
        let place = &mut expected[out.element(index, &in_order)];
        if from == to {
            place.copy_from_slice(element);
            continue;
        }
        let mean = channel.map_or(0, |axis| index / inner(axis) % shape[axis]);
        let value = Scalar::from(Scalar::decode(from, element).to_f64() - mean as f64);
        place.copy_from_slice(&value.encode(to).unwrap()[..to.size()]);
    }

    let mut convert =
        Convert::new().permute(&Vec::from_iter(axes.iter().map(|&axis| axis as isize)));
    if let Some(axis) = channel {
        let means = Vec::from_iter((0..shape[axis]).map(|mean| mean as f64));
        convert = convert.mean(means).channel_axis(axis as isize);
    }
    // SAFETY: each view's bytes cover its layout, and nothing else uses them meanwhile.
    unsafe {
        let x = TensorRef::from_raw_parts(
            source.bytes.as_ptr().add(source.first),
            source.layout.clone(),
        );
        let first = out.bytes.as_mut_ptr().add(out.first);
        convert
            .run_into(x, &mut TensorMut::from_raw_parts(first, out.layout.clone()).unwrap())
            .unwrap();
    }
    assert!(out.bytes == expected, "{:?} by {axes:?} into {:?}", source.layout, out.layout);
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| run(Unstructured::new(input)).unwrap_or_default());
