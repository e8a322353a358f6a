//! What happens to each value: a short chain of contiguous kernels, run a chunk at a time.

use std::mem::MaybeUninit;
use std::ops::Range;

use smallvec::SmallVec;

use super::constants::{Normalisation, Tables};
use crate::dtype::{DType, Kind, Scalar, float};
use crate::error::{Error, Result, bail, error};
use crate::kernels::arithmetic::{Arithmetic, Normalise};
use crate::kernels::cast::{self, Cast};
use crate::kernels::store::Store;
use crate::kernels::turns::{LongRun, TURN_BYTES};
use crate::kernels::{Isa, LINE, gather, prefetch_bytes};

/// The elements that pass through the chain at once. Few enough that reading the source and
/// writing the destination overlap in the processor, and enough to make the calls negligible.
pub(super) const CHUNK: usize = 512;
/// How far ahead a long run is asked for, in bytes, so that memory is read while chunks are written.
const FETCH_DISTANCE: usize = 4096;
const _: () = assert!(TURN_BYTES <= CHUNK, "a turn of bytes must fit a chunk");

#[repr(align(64))]
struct Chunk([MaybeUninit<f64>; CHUNK]);

impl Chunk {
    /// The steps of a chain write to these in turn.
    const PAIR: [Self; 2] = [const { Self([MaybeUninit::uninit(); CHUNK]) }; 2];
}

#[derive(Clone, Copy)]
enum Step {
    /// A cast, and the type that it reads.
    Cast(Cast, DType),
    Normalise(Normalise),
    /// A clamp, and its two bounds.
    Clamp(Arithmetic, [u8; 16]),
}

/// The chain from one dtype to another. It is empty if values only move.
///
/// It is kept small, since the time to move it shows in that of a tiny call.
pub(super) struct Values {
    pub from: DType,
    pub to: DType,
    pub tables: Option<Box<Tables>>,
    steps: SmallVec<[Step; 2]>,
    saturate: bool,
}

/// How the elements of a run follow each other, outside the source.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    /// The destination's bytes from one to the next.
    pub dst_step: isize,
    /// Whether each belongs to the next channel, and not to the same one.
    pub cycles: bool,
    pub tables: Option<&'a Tables>,
    pub store: Store,
}

/// Where a run begins.
struct RunStart<'a> {
    src: *const u8,
    dst: *mut u8,
    channel: usize,
    run: &'a Run<'a>,
}

impl Values {
    #[inline]
    pub fn new(
        from: DType,
        to: DType,
        normalisation: &Normalisation,
        saturate: bool,
    ) -> Result<Self> {
        let mut values = Self { from, to, tables: None, steps: SmallVec::new(), saturate };
        if from != to || normalisation.is_some() || (saturate && to.is_float()) {
            values.build(normalisation)?;
        }
        Ok(values)
    }

    fn build(&mut self, normalisation: &Normalisation) -> Result<()> {
        let Self { from, to, .. } = *self;
        if from.kind() == Kind::Complex || to.kind() == Kind::Complex {
            let what = if from == to {
                format!("normalise {from}")
            } else {
                format!("cast {from} to {to}")
            };
            bail!(Type, "cannot {what}: complex types are moved, not computed");
        }
        let (isa, mut current) = (Isa::current(), from);
        if normalisation.is_some() {
            let wide =
                [from, to].contains(&DType::Float64) || (from.is_integer() && from.size() > 2);
            current = if wide { DType::Float64 } else { DType::Float32 };
            self.tables = Some(Box::new(normalisation.tables(current)?));
            let kernels = Normalise::find(isa, from, current).or_else(|| {
                self.widen(isa, from, current);
                Normalise::find(isa, current, current)
            });
            self.steps.push(Step::Normalise(kernels.expect("both working types have kernels")));
        }
        match to.kind() {
            Kind::Bool => self.cast(cast::to_bool(isa, current), current),
            Kind::Float => self.finish_as_float(isa, current)?,
            _ => self.finish_as_integer(isa, current)?,
        }
        Ok(())
    }

    fn cast(&mut self, kernel: Cast, from: DType) {
        self.steps.push(Step::Cast(kernel, from));
    }

    fn clamp(&mut self, isa: Isa, dtype: DType, bounds: [Scalar; 2]) -> Result<()> {
        let mut bytes = [0; 16];
        for (place, bound) in bytes.chunks_mut(dtype.size()).zip(bounds) {
            place.copy_from_slice(&bound.encode(dtype)?[..dtype.size()]);
        }
        self.steps.push(Step::Clamp(cast::clamp(isa, dtype), bytes));
        Ok(())
    }

    /// Casts to float32 or float64, unless the values are that already.
    fn widen(&mut self, isa: Isa, from: DType, to: DType) {
        match to {
            _ if from == to => {}
            DType::Float32 => self.cast(cast::to_f32(isa, from), from),
            _ => self.cast(cast::to_f64(isa, from), from),
        }
    }

    fn finish_as_integer(&mut self, isa: Isa, mut current: DType) -> Result<()> {
        if current == DType::Bool {
            self.cast(cast::to_bool(isa, current), current);
            current = DType::UInt8;
        } else if current.is_float() && current.size() < 4 {
            self.widen(isa, current, DType::Float32);
            current = DType::Float32;
        }
        if current == self.to {
            return Ok(());
        }
        if self.saturate && current.is_integer() {
            let (own, other) = (current.integer_range(), self.to.integer_range());
            let shared = [own.start.max(other.start), own.end.min(other.end) - 1];
            self.clamp(isa, current, shared.map(Scalar::from))?;
        }
        self.cast(cast::to_integer(isa, current, self.to), current);
        Ok(())
    }

    fn finish_as_float(&mut self, isa: Isa, current: DType) -> Result<()> {
        let to = self.to;
        if let Some(kernel) = cast::native(isa, current, to).filter(|_| !self.saturate) {
            self.cast(kernel, current);
            return Ok(());
        }
        let limit = match to {
            DType::Float64 => f64::MAX,
            DType::Float32 => f32::MAX.into(),
            DType::BFloat16 => float::BF16_MAX.into(),
            DType::Float16 => float::F16.max.into(),
            DType::Float8E5M2 => float::E5M2.max.into(),
            _ => float::E4M3FN.max.into(),
        };
        if to.size() >= 4 {
            self.widen(isa, current, to);
        } else if current != DType::Float32 {
            self.cast(cast::to_odd_f32(isa, current), current);
        }
        if self.saturate {
            let current = if to == DType::Float64 { to } else { DType::Float32 };
            self.clamp(isa, current, [-limit, limit].map(Scalar::from))?;
        }
        if to.size() < 4 {
            self.cast(cast::narrow(isa, to), DType::Float32);
        }
        Ok(())
    }

    /// Whether the destination gets the source's bits.
    #[inline]
    pub fn only_moves(&self) -> bool {
        self.steps.is_empty()
    }

    /// Converts `count` dense elements, the first of which is of `channel`.
    ///
    /// # Safety
    ///
    /// Both must be valid for `count` elements. They must be apart, or else the same elements of
    /// one dtype with a chain that is not empty.
    #[inline(always)]
    pub unsafe fn write(
        &self,
        src: *const u8,
        dst: *mut u8,
        count: usize,
        channel: usize,
        run: &Run<'_>,
    ) -> Result<()> {
        let size = self.to.size();
        // SAFETY: this function's contract.
        unsafe {
            match (self.only_moves(), run.dst_step == size as isize) {
                (true, true) => run.store.copy(src, dst, count * size),
                (true, false) => gather::scatter(src, dst, count, size, run.dst_step),
                (false, _) => return self.compute(src, dst, count, channel, run),
            }
        }
        Ok(())
    }

    unsafe fn compute(
        &self,
        src: *const u8,
        dst: *mut u8,
        count: usize,
        channel: usize,
        run: &Run<'_>,
    ) -> Result<()> {
        let (src_size, size) = (self.from.size(), self.to.size());
        let is_cached = run.store == Store::Cached;
        let origin = RunStart { src, dst, channel, run };
        let is_one_step = self.steps.len() == 1 && !run.cycles;
        if count <= CHUNK || (is_cached && run.dst_step == size as isize && is_one_step) {
            // SAFETY: this function's contract, and the run fits a chunk or needs none.
            return unsafe { self.pass(&origin, 0..count) };
        }
        // A short first chunk lets the others start on a cache line.
        let mut done = CHUNK - dst.addr() % LINE / size;
        // SAFETY: this function's contract. Each range is within `count`, and a chunk at most.
        unsafe {
            self.pass(&origin, 0..done)?;
            if !is_cached && run.dst_step == size as isize && src != dst {
                done += self.stream(&origin, done..count);
            }
            for start in (done..count).step_by(CHUNK) {
                let end = count.min(start + CHUNK);
                if !is_cached && (count - end) * src_size >= FETCH_DISTANCE {
                    prefetch_bytes(
                        src.wrapping_add(start * src_size + FETCH_DISTANCE),
                        CHUNK * src_size,
                    );
                }
                self.pass(&origin, start..end)?;
            }
        }
        Ok(())
    }

    /// Converts the first of `elements` as a [`LongRun`], and tells how many. If one does not fit,
    /// that is none, so that a pass in order finds the first that does not.
    ///
    /// # Safety
    ///
    /// They must be valid and dense on both sides, which must be apart.
    #[inline(always)]
    unsafe fn stream(&self, origin: &RunStart<'_>, elements: Range<usize>) -> usize {
        let (src_size, dst_size, first) = (self.from.size(), self.to.size(), elements.start);
        let (src, dst) =
            (origin.src.wrapping_add(first * src_size), origin.dst.wrapping_add(first * dst_size));
        let run = LongRun { src, dst, count: elements.len(), src_size, dst_size };
        let mut chunks = Chunk::PAIR;
        // SAFETY: this function's contract. A turn fits a chunk, and complex types are never computed.
        unsafe {
            // Turns are so short that the way through a chain would slow a plain cast by a tenth.
            if let [Step::Cast(kernel, _)] = self.steps[..] {
                let results = chunks[0].0.as_mut_ptr().cast::<u8>();
                return run.stream(origin.run.store, |turn| {
                    let overflows = kernel(src.add(turn.start * src_size), results, turn.len());
                    (!overflows || self.saturate).then_some(results.cast_const())
                });
            }
            run.stream(origin.run.store, |turn| {
                self.chain(origin, first + turn.start..first + turn.end, &mut chunks, None).ok()
            })
        }
    }

    /// Converts some `elements` of a run.
    ///
    /// # Safety
    ///
    /// They must be valid on both sides. They may be more than a chunk only if the chain is one step,
    /// which writes a dense destination through the cache.
    #[inline(always)]
    unsafe fn pass(&self, origin: &RunStart<'_>, elements: Range<usize>) -> Result<()> {
        let (run, len, size) = (origin.run, elements.len(), self.to.size());
        let dense = run.dst_step == size as isize;
        let direct = dense && run.store == Store::Cached;
        let dst = origin.dst.wrapping_offset(elements.start as isize * run.dst_step);
        let mut chunks = Chunk::PAIR;
        // SAFETY: this function's contract, and these are the results' destinations.
        unsafe {
            let results = self.chain(origin, elements, &mut chunks, direct.then_some(dst))?;
            match (direct, dense) {
                (true, _) => {}
                (false, true) => run.store.copy(results, dst, len * size),
                (false, false) => gather::scatter(results, dst, len, size, run.dst_step),
            }
        }
        Ok(())
    }

    /// Sends `elements` through the chain, and tells where the results are: at `place` if one is
    /// given, and else in one of the `chunks`.
    ///
    /// # Safety
    ///
    /// They must be readable, and fit `place` and any chunk that they pass through.
    #[inline(always)]
    unsafe fn chain(
        &self,
        origin: &RunStart<'_>,
        elements: Range<usize>,
        chunks: &mut [Chunk; 2],
        place: Option<*mut u8>,
    ) -> Result<*const u8> {
        let chunks = chunks.each_mut().map(|chunk| chunk.0.as_mut_ptr().cast::<u8>());
        let channel = origin.channel + if origin.run.cycles { elements.start } else { 0 };
        let mut from = origin.src.wrapping_add(elements.start * self.from.size());
        for (index, step) in self.steps.iter().enumerate() {
            let to = place.filter(|_| index + 1 == self.steps.len()).unwrap_or(chunks[index % 2]);
            // SAFETY: `from` holds the step's input, and `to` has room for its output, since no
            // computed type is wider than `f64`.
            unsafe { self.apply(step, from, to, elements.len(), channel, origin.run)? };
            from = to;
        }
        Ok(from)
    }

    /// The pointers must suit the step's kernel. A run that cycles may have a chunk at most.
    #[inline(always)]
    unsafe fn apply(
        &self,
        step: &Step,
        from: *const u8,
        to: *mut u8,
        len: usize,
        channel: usize,
        run: &Run<'_>,
    ) -> Result<()> {
        // SAFETY: the caller's promise; the tables go on for a chunk past any channel.
        unsafe {
            match step {
                Step::Cast(kernel, input) => {
                    if kernel(from, to, len) && !self.saturate {
                        return Err(self.overflow(*kernel, *input, from, len));
                    }
                }
                Step::Normalise(Normalise { uniform, varying }) => {
                    let tables = run.tables.expect("a chain that normalises has tables");
                    (if run.cycles { varying } else { uniform })(from, to, len, tables.at(channel));
                }
                Step::Clamp(kernel, bounds) => kernel(from, to, len, [bounds.as_ptr(); 3]),
            }
        }
        Ok(())
    }

    /// Names the first of the `len` elements at `from` that do not fit.
    #[cold]
    unsafe fn overflow(&self, kernel: Cast, input: DType, from: *const u8, len: usize) -> Error {
        // SAFETY: the caller has just read these elements.
        let bytes = unsafe { std::slice::from_raw_parts(from, len * input.size()) };
        let mut elements = bytes.chunks(input.size());
        // SAFETY: one element is read, and the array has room for any integer.
        let found = elements.find(|one| unsafe { kernel(one.as_ptr(), [0u8; 8].as_mut_ptr(), 1) });
        let value = found.map_or("a value".into(), |one| Scalar::decode(input, one).to_string());
        error!(Overflow, "{value} does not fit {}; saturate would clamp it", self.to)
    }
}
