//! Reductions against a naive loop.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stridewise_core::convert::Convert;
use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{ErrorKind, Result};
use stridewise_core::layout::Index;
use stridewise_core::memory::Workspace;
use stridewise_core::reduce::{Reduce, Reduction, Stats};
use stridewise_core::tensor::Tensor;
use stridewise_core::threads::set_num_threads;

const REDUCTIONS: [Reduction; 11] = {
    use Reduction::*;
    [Sum, Mean, Var, Std, Min, Max, ArgMin, ArgMax, Any, All, CountNonzero]
};

fn naive(reduction: Reduction, values: &[f64]) -> f64 {
    let count = values.len() as f64;
    let of = |reduction| naive(reduction, values);
    let position = |wanted: f64| values.iter().position(|&v| v == wanted).unwrap() as f64;
    match reduction {
        Reduction::Sum => values.iter().sum(),
        Reduction::Mean => of(Reduction::Sum) / count,
        Reduction::Var => {
            let mean = of(Reduction::Mean);
            values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count
        }
        Reduction::Std => of(Reduction::Var).sqrt(),
        Reduction::Min => values.iter().copied().fold(f64::INFINITY, f64::min),
        Reduction::Max => values.iter().copied().fold(f64::NEG_INFINITY, f64::max),
        Reduction::ArgMin => position(of(Reduction::Min)),
        Reduction::ArgMax => position(of(Reduction::Max)),
        Reduction::Any => f64::from(of(Reduction::CountNonzero) > 0.0),
        Reduction::All => f64::from(of(Reduction::CountNonzero) == count),
        _ => values.iter().filter(|&&value| value != 0.0).count() as f64,
    }
}

fn doubles(tensor: &Tensor) -> Vec<f64> {
    Convert::new().dtype(DType::Float64).run(tensor).unwrap().to_vec().unwrap()
}

/// Whole numbers from 0 to 96 in no order.
fn scrambled(shape: &[usize], dtype: DType) -> Result<Tensor> {
    let count = shape.iter().product::<usize>() as u64;
    let values = (1..=count).map(|n| ((n * n).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) % 97);
    Convert::new().dtype(dtype).run(&Tensor::from_vec(values.collect(), shape)?)
}

/// For each axis in memory order: its extent, its step, whether it is reduced, and its place.
fn axes() -> impl Strategy<Value = Vec<(usize, isize, bool, u8)>> {
    let extent = prop_oneof![3 => 1..6usize, 2 => 6..70usize, 1 => 250..2500usize];
    let step = prop_oneof![4 => Just(1isize), 1 => Just(-1), 1 => Just(2)];
    let place = prop_oneof![Just(0), any::<u8>()];
    prop::collection::vec((extent, step, any::<bool>(), place), 0..5)
        .prop_filter("small", |axes| axes.iter().map(|a| a.0).product::<usize>() < 30_000)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::with_cases(400)
    })]

    #[test]
    fn any_view_reduces_as_a_naive_loop_does(
        axes in axes(),
        dtype in prop::sample::select(&DType::ALL[..15]),
        reduction in prop::sample::select(&REDUCTIONS[..]),
    ) {
        let shape: Vec<_> = axes.iter().map(|axis| axis.0).collect();
        let steps: Vec<_> = axes.iter().map(|a| Index::Slice { start: None, stop: None, step: a.1 }).collect();
        let mut order: Vec<_> = (0..axes.len() as isize).collect();
        order.sort_by_key(|&axis| axes[axis as usize].3);
        let view = scrambled(&shape, dtype)?.index(&steps)?.permute(&order)?;
        let (reduced, kept): (Vec<_>, Vec<_>) =
            (0..axes.len() as isize).partition(|&axis| axes[order[axis as usize] as usize].2);

        let found = doubles(&Reduce::new(reduction).axes(&reduced).run(&view)?);

        let values = doubles(&view.permute(&[kept, reduced].concat())?);
        for (found, values) in found.iter().zip(values.chunks(values.len() / found.len())) {
            let expected = naive(reduction, values);
            prop_assert!((found - expected).abs() <= 1e-7 * expected, "{found} != {expected}");
        }
    }
}

#[test]
fn rows_that_end_within_a_vector_reduce_as_a_naive_loop_does() -> Result<()> {
    for (rows, length) in [(9, 4), (9, 7), (5, 33), (6, 115), (5, 131), (7, 515), (1, 2051)] {
        for dtype in [DType::UInt8, DType::Int32, DType::Float32] {
            let input = scrambled(&[rows, length], dtype)?;
            let values = doubles(&input);
            for reduction in [Reduction::Sum, Reduction::Max, Reduction::ArgMin] {
                let found = doubles(&Reduce::new(reduction).axes(&[1]).run(&input)?);
                let expected: Vec<_> =
                    values.chunks(length).map(|row| naive(reduction, row)).collect();
                assert_eq!(found, expected, "{reduction:?} of {dtype} ({rows}, {length})");
            }
        }
    }
    Ok(())
}

#[test]
fn results_do_not_depend_on_the_thread_count() -> Result<()> {
    let input = Convert::new().scale(0.1).run(&scrambled(&[700, 100, 3], DType::Float64)?)?;
    for (reduction, axes) in [(Reduction::Sum, &[0, 1, 2][..]), (Reduction::Var, &[0, 1])] {
        let with = |threads| {
            set_num_threads(threads)?;
            Reduce::new(reduction).axes(axes).run(&input)?.to_vec::<f64>()
        };
        assert_eq!(with(1)?, with(3)?);
    }
    Ok(())
}

#[test]
fn the_result_comes_from_the_workspace() -> Result<()> {
    let workspace = Workspace::new(0)?;
    let sum = Reduce::new(Reduction::Sum).axes(&[0]).keepdims(true).workspace(&workspace);
    assert_eq!(sum.run(&scrambled(&[5, 16], DType::UInt8)?)?.shape(), [1, 16]);
    assert_eq!(workspace.spilled(), 16 * 8);
    Ok(())
}

#[test]
fn bad_arguments_are_named() -> Result<()> {
    let empty = Tensor::zeros(&[0, 3], DType::Float32)?;
    let message = |axes: &[isize]| {
        Reduce::new(Reduction::Max).axes(axes).run(&empty).unwrap_err().to_string()
    };
    assert_eq!(message(&[2]), "max: axis 2 is out of range for rank 2");
    assert!(message(&[1, -1]).contains("repeated"));
    assert!(message(&[0]).contains("shape [0, 3]"));
    let complex = Tensor::zeros(&[1], DType::Complex64)?;
    assert_eq!(Reduce::new(Reduction::Sum).run(&complex).unwrap_err().kind(), ErrorKind::Type);
    Ok(())
}

#[test]
fn merged_statistics_are_those_of_all_the_values() -> Result<()> {
    let whole = scrambled(&[900, 5], DType::Int16)?;
    let (head, tail) = (whole.index(&[(..7).into()])?, whole.index(&[(7..).into()])?);
    let stats = Stats::empty(true).merge(&Stats::of(&head, Some(1))?)?;
    let stats = Stats::from_bytes(&stats.to_bytes())?.merge(&Stats::of(&tail, Some(-1))?)?;
    assert_eq!(stats.count(), [900; 5]);
    for (at, values) in doubles(&whole.permute(&[1, 0])?).chunks(900).enumerate() {
        assert!((stats.mean()[at] - naive(Reduction::Mean, values)).abs() < 1e-12);
        assert!((stats.std()[at] - naive(Reduction::Std, values)).abs() < 1e-12);
        assert_eq!(stats.max()[at], Scalar::Int(naive(Reduction::Max, values) as i128));
    }
    Ok(())
}

#[test]
fn damaged_statistics_are_refused() {
    let bytes = Stats::empty(false).to_bytes();
    assert!((0..bytes.len()).all(|len| Stats::from_bytes(&bytes[..len]).is_err()));
    let later = [&[2], &bytes[1..]].concat();
    assert!(Stats::from_bytes(&later).unwrap_err().to_string().contains("version 2"));
}
