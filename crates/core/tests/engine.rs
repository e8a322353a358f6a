//! The copy engine against a naive loop, on seeded random views.
#![allow(unsafe_code)]

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use stridewise_core::convert::{Convert, Operands, Take, Transform};
use stridewise_core::dtype::DType;
use stridewise_core::layout::{Index, Layout};
use stridewise_core::memory::{Buffer, PooledBytes};
use stridewise_core::tensor::Tensor;

const WIDTHS: [DType; 5] =
    [DType::UInt8, DType::Int16, DType::Float32, DType::Int64, DType::Complex128];

/// A view of a larger block: each axis with its own step, in a shuffled order, at any alignment.
#[derive(Clone, Debug)]
struct View {
    steps: Vec<isize>,
    gaps: Vec<usize>,
    order: Vec<usize>,
    misalignment: usize,
}

impl View {
    fn of(&self, shape: &[usize], dtype: DType, byte: impl Fn(usize) -> u8) -> Tensor {
        let (mut strides, mut span, mut first) = (vec![0; shape.len()], 1, 0);
        for &axis in &self.order {
            strides[axis] = span as isize * self.steps[axis];
            first += strides[axis].min(0).unsigned_abs() * shape[axis].saturating_sub(1);
            span *= (shape[axis] * self.steps[axis].unsigned_abs()).max(1) + self.gaps[axis];
        }
        let bytes = (0..span * dtype.size() + self.misalignment).map(byte).collect::<Vec<_>>();
        let layout = Layout::with_strides(shape, &strides, dtype).unwrap();
        Tensor::from_buffer(
            Buffer::from_vec(bytes),
            first * dtype.size() + self.misalignment,
            layout,
        )
        .unwrap()
    }
}

fn order(rank: usize) -> impl Strategy<Value = Vec<usize>> {
    let row_major: Vec<_> = (0..rank).rev().collect();
    prop_oneof![Just(row_major.clone()), Just(row_major).prop_shuffle()]
}

fn view(rank: usize, may_repeat: bool) -> impl Strategy<Value = View> {
    let step = prop_oneof![16 => Just(1), 2 => Just(-1), 1 => Just(2), 1 => Just(-3), 1 => Just(isize::from(!may_repeat))];
    let gap = prop_oneof![8 => Just(0), 1 => 1..3usize];
    let parts = (
        prop::collection::vec(step, rank),
        prop::collection::vec(gap, rank),
        order(rank),
        0..4usize,
    );
    parts.prop_map(|(steps, gaps, order, misalignment)| View { steps, gaps, order, misalignment })
}

/// Shapes that mix tiny axes with long ones, halved until they are quick to check.
fn shape() -> impl Strategy<Value = Vec<usize>> {
    let extent = prop_oneof![1 => Just(0), 30 => 1..9usize, 15 => 9..70usize, 15 => 70..3000usize];
    prop::collection::vec(extent, 0..=6).prop_map(|mut shape| {
        while shape.iter().map(|&n: &usize| n.max(1)).product::<usize>() > 60_000 {
            *shape.iter_mut().max().unwrap() /= 2;
        }
        shape
    })
}

fn case() -> impl Strategy<Value = (Vec<usize>, View, View)> {
    shape().prop_flat_map(|shape| {
        (Just(shape.clone()), view(shape.len(), true), view(shape.len(), false))
    })
}

/// Converts `x` into `out` as a part of an output that is large enough to be streamed.
fn stream(x: &Tensor, out: &mut Tensor) -> stridewise_core::error::Result<()> {
    let mut transform = Transform::cast(x.dtype(), out.dtype())?;
    transform.expect_output(usize::MAX);
    let dst = out.as_ptr().cast_mut();
    let (src_strides, dst_strides) = (x.layout().strides(), out.layout().strides());
    let operands = Operands { shape: x.shape(), src: x.as_ptr(), src_strides, dst, dst_strides };
    // SAFETY: these are two separate tensors of one shape, and `out` is borrowed alone.
    transform.share(1, 0, &|_| unsafe { transform.copy(&operands) })
}

fn noise(at: usize) -> u8 {
    (at.wrapping_mul(0x9e37_79b1) >> 13) as u8
}

/// Calls `visit` with every position of `shape`, in row-major order.
fn positions(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut position = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&position);
        for axis in (0..shape.len()).rev() {
            position[axis] = (position[axis] + 1) % shape[axis];
            if position[axis] > 0 {
                break;
            }
        }
    }
}

/// Where an element lies in the tensor's span.
fn place(tensor: &Tensor, position: &[usize]) -> std::ops::Range<usize> {
    let size = tensor.dtype().size();
    let offset: isize =
        position.iter().zip(tensor.layout().strides()).map(|(&i, s)| i as isize * s).sum();
    let start = (offset * size as isize - tensor.layout().reach().start) as usize;
    start..start + size
}

/// Runs `operation`, and checks that it wrote `expected` to each element and nothing in between.
fn check(
    mut out: Tensor,
    operation: impl FnOnce(&mut Tensor),
    expected: impl Fn(&[usize], &mut [u8]),
) {
    let mut wanted = out.to_buffer().as_slice().to_vec();
    positions(out.shape(), |position| expected(position, &mut wanted[place(&out, position)]));
    operation(&mut out);
    assert!(out.to_buffer().as_slice() == wanted, "wrong bytes in {:?}", out.layout());
}

/// Checks that `copy` gives each element of a case's destination the bytes of its source's.
fn check_copy(
    (shape, from, to): (Vec<usize>, View, View),
    dtype: DType,
    copy: impl FnOnce(&Tensor, &mut Tensor) -> stridewise_core::error::Result<()>,
) {
    let x = from.of(&shape, dtype, noise);
    let source = x.to_buffer();
    check(
        to.of(&shape, dtype, |_| 0xa5),
        |out| copy(&x, out).unwrap(),
        |position, bytes| bytes.copy_from_slice(&source.as_slice()[place(&x, position)]),
    );
}

proptest! {
    #![proptest_config(Config { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 200, ..Config::default() })]

    #[test]
    fn a_copy_moves_every_element_and_nothing_else(case in case(), dtype in prop::sample::select(&WIDTHS[..])) {
        check_copy(case, dtype, |x, out| Convert::new().run_into(x, &mut out.to_mut().unwrap()));
    }

    #[test]
    fn a_streamed_copy_moves_every_element_and_nothing_else(case in case(), dtype in prop::sample::select(&WIDTHS[..])) {
        check_copy(case, dtype, stream);
    }

    #[test]
    fn each_element_gets_the_constants_of_its_channel((shape, from, to) in case(), axis in 0..6usize) {
        let Some(axis) = axis.checked_rem(shape.len()) else { return Ok(()) };
        let x = from.of(&shape, DType::UInt8, noise);
        let source = x.to_buffer();
        let means: Vec<f64> = (0..shape[axis]).map(|channel| channel as f64 * 0.37).collect();
        let convert = Convert::new().scale(0.3).mean(means.clone()).std(1.7).channel_axis(axis as isize);
        check(
            to.of(&shape, DType::Float32, |_| 0xa5),
            |out| convert.run_into(&x, &mut out.to_mut().unwrap()).unwrap(),
            |position, bytes| {
                let value = f32::from(source.as_slice()[place(&x, position).start]);
                let result = (value * 0.3 - means[position[axis]] as f32) * (1.0 / 1.7f32);
                bytes.copy_from_slice(&result.to_le_bytes());
            },
        );
    }

    #[test]
    fn take_gathers_the_indexed_slices(
        (shape, from, to) in case(),
        dtype in prop::sample::select(&WIDTHS[..]),
        axis in 0..6usize,
        extent in 1..20i64,
    ) {
        let Some(axis) = axis.checked_rem(shape.len()) else { return Ok(()) };
        let mut source_shape = shape.clone();
        source_shape[axis] = (extent as usize).min(shape[axis].max(1));
        let extent = source_shape[axis] as i64;
        let x = from.of(&source_shape, dtype, noise);
        let source = x.to_buffer();
        let indices: Vec<i64> = (0..shape[axis]).map(|i| i64::from(noise(i)) % (2 * extent) - extent).collect();
        check(
            to.of(&shape, dtype, |_| 0xa5),
            |out| Take::new().axis(axis as isize).run_into(&x, &indices, &mut out.to_mut().unwrap()).unwrap(),
            |position, bytes| {
                let mut position = position.to_vec();
                position[axis] = indices[position[axis]].rem_euclid(extent) as usize;
                bytes.copy_from_slice(&source.as_slice()[place(&x, &position)]);
            },
        );
    }
}

/// Streams the transpose of a matrix whose `blocks` of `inner` columns lie apart in the source, into
/// rows that start `misalignment` bytes into a cache line and are `pitch` bytes apart.
fn check_streamed_transpose(
    dtype: DType,
    [rows, blocks, inner]: [usize; 3],
    misalignment: usize,
    pitch: usize,
) {
    let size = dtype.size();
    let block_stride = inner * rows + 1;
    let source: Vec<u8> = (0..blocks * block_stride * size).map(noise).collect();
    let strides = [1, block_stride as isize, rows as isize];
    let layout = Layout::with_strides(&[rows, blocks, inner], &strides, dtype).unwrap();
    let x = Tensor::from_buffer(Buffer::from_vec(source.clone()), 0, layout).unwrap();

    let mut wanted = vec![0xa5; rows * pitch + 128];
    let bytes = wanted.clone();
    let start = bytes.as_ptr().align_offset(64) + misalignment;
    for column in 0..blocks * inner {
        for row in 0..rows {
            let from = (column / inner * block_stride + column % inner * rows + row) * size;
            let to = start + row * pitch + column * size;
            wanted[to..to + size].copy_from_slice(&source[from..from + size]);
        }
    }
    let strides = [(pitch / size) as isize, inner as isize, 1];
    let layout = Layout::with_strides(x.shape(), &strides, dtype).unwrap();
    let buffer = Buffer::from_vec(bytes);
    stream(&x, &mut Tensor::from_buffer(buffer.clone(), start, layout).unwrap()).unwrap();
    assert!(buffer.as_slice() == wanted, "{:?} at {misalignment}, {pitch} apart", x.layout());
}

/// The borders of bands and of tiles fall within lines: alike in every row, or not.
#[test]
fn streamed_transposes_with_long_sides_are_whole_wherever_their_rows_start() {
    let cases = [
        (DType::UInt8, [259, 1, 801]),
        (DType::Int16, [131, 23, 19]),
        (DType::Float32, [65, 7, 70]),
        (DType::Int64, [35, 1, 401]),
        // Only a matrix of over 768 KiB is cut into several tiles.
        (DType::UInt8, [259, 1, 3101]),
        // A tile has a few of these blocks, which make no whole number of lines.
        (DType::Float32, [65, 19, 170]),
    ];
    for (dtype, shape @ [_, blocks, inner]) in cases {
        let row_bytes = blocks * inner * dtype.size();
        let aligned = row_bytes.next_multiple_of(64);
        for (misalignment, pitch) in [(0, aligned), (40, aligned), (3, aligned), (8, row_bytes)] {
            check_streamed_transpose(dtype, shape, misalignment, pitch);
        }
    }
}

/// The kernel reads more channels than there are. Valgrind would report it if that passed the end.
#[test]
fn a_few_channels_become_planes_without_a_read_past_the_last() {
    for (dtype, channels) in
        [(DType::UInt8, 9), (DType::UInt8, 15), (DType::Int16, 5), (DType::Int16, 7)]
    {
        for (pixels, step) in [(97, 1), (97, -1), (1500, 2), (3000, 1)] {
            let view =
                View { steps: vec![1, step], gaps: vec![0, 0], order: vec![0, 1], misalignment: 0 };
            let x = view.of(&[channels, pixels], dtype, noise);
            let exact = Buffer::from_vec(x.to_buffer().as_slice().to_vec());
            let first = x.layout().reach().start.unsigned_abs();
            let x = Tensor::from_buffer(exact.clone(), first, x.layout().clone()).unwrap();
            check(
                Tensor::zeros(x.shape(), dtype).unwrap(),
                |out| Convert::new().run_into(&x, &mut out.to_mut().unwrap()).unwrap(),
                |position, bytes| bytes.copy_from_slice(&exact.as_slice()[place(&x, position)]),
            );
        }
    }
}

/// The run is read in parts that take turns, so the later value is met first.
#[test]
fn a_streamed_cast_names_the_first_value_that_does_not_fit() {
    let mut values = vec![7i32; 30_000];
    (values[7000], values[8500]) = (300, 400);
    let x = Tensor::from_vec(values, &[30_000]).unwrap();
    let error = stream(&x, &mut Tensor::zeros(&[30_000], DType::UInt8).unwrap()).unwrap_err();
    assert!(error.to_string().starts_with("300 does not fit uint8"), "{error}");
}

#[test]
fn outputs_large_enough_to_stream_are_whole_at_any_alignment() {
    let (rows, columns) = (1531, 2777);
    let x = Tensor::from_vec((0..rows * columns).map(|i| i as u32).collect(), &[rows, columns])
        .unwrap();
    let mut block = Tensor::zeros(&[columns, rows + 3], DType::UInt32).unwrap();
    let mut whole = block.to_mut().unwrap();
    let mut out = whole.index(&[Index::Ellipsis, (1..1 + rows as isize).into()]).unwrap();
    Convert::new().permute(&[1, 0]).run_into(&x, &mut out).unwrap();
    for (i, &value) in block.as_slice::<u32>().unwrap().iter().enumerate() {
        let (column, row) = (i / (rows + 3), (i % (rows + 3)).wrapping_sub(1));
        assert_eq!(value as usize, if row < rows { row * columns + column } else { 0 });
    }
}

/// The matrix is too large for a core's caches, and its width puts every column in the same cache set.
#[test]
fn transposes_with_a_power_of_two_side_are_whole() {
    for dtype in [DType::UInt8, DType::Int16] {
        let (rows, columns, size) = (531, 4096 / dtype.size(), dtype.size());
        let dense =
            View { steps: vec![1, 1], gaps: vec![0, 0], order: vec![1, 0], misalignment: 0 };
        let x = dense.of(&[rows, columns], dtype, noise);
        let result = Convert::new().permute(&[1, 0]).run(&x).unwrap().to_buffer();
        let source = x.to_buffer();
        for (at, element) in result.as_slice().chunks(size).enumerate() {
            let from = (at % rows * columns + at / rows) * size;
            assert!(*element == source.as_slice()[from..from + size], "{dtype} element {at}");
        }
    }
}

/// Valgrind runs this file too, and would report a comparison of uninitialised bytes.
#[test]
fn pooled_bytes_of_any_length_can_be_read_before_they_are_written() {
    for len in (0..21).flat_map(|power| [(1 << power) - 1, 1 << power]) {
        let mut bytes = PooledBytes::new(len).unwrap();
        let before = bytes.to_vec();
        assert!(bytes.len() == len && *bytes == *before);
        bytes.fill(7);
        assert!(bytes.freeze(len / 2..len).unwrap().as_slice() == vec![7; len - len / 2]);
    }
}
