//! `decode_audio`.

use stridewise_core::convert::Convert;
use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Error, Result, bail};
use stridewise_core::layout::Dims;
use stridewise_media::audio::{self, RATES, Request};

use crate::expr::encoded::with_contents;
use crate::expr::value::filled_with;
use crate::expr::{Argument, Call, Context, Expr, Holds, Outline, Properties, Step, Value};

/// A time in a clip, or a length of time.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Seconds {
    /// The same for all rows.
    Number(f64),
    /// Each row's own, from a column or an expression. A null stands for the default.
    Column(Expr),
}

variant_from!(Seconds::Number: f64, u32);
variant_from!(Seconds::Column: Expr, &str, String);

impl From<Seconds> for Argument {
    fn from(seconds: Seconds) -> Self {
        match seconds {
            Seconds::Number(number) => number.into(),
            Seconds::Column(column) => column.into(),
        }
    }
}

/// The options of [`Expr::decode_audio`].
#[derive(Clone, Debug)]
#[must_use]
pub struct DecodeAudio {
    pub(super) rate: u32,
    pub(super) mono: bool,
    offset: Option<Seconds>,
    duration: Option<Seconds>,
    max_samples: u64,
}

impl DecodeAudio {
    /// The default of [`max_samples`](Self::max_samples): 1 GiB of float32, or 93 minutes at 48 kHz.
    pub const MAX_SAMPLES: u64 = 1 << 28;

    /// The whole clip, in one channel of `rate` samples a second.
    pub fn at(rate: u32) -> Self {
        Self { rate, mono: true, offset: None, duration: None, max_samples: Self::MAX_SAMPLES }
    }

    /// Whether to give the mean of the channels, or else `[samples, channel]`.
    pub fn mono(mut self, mono: bool) -> Self {
        self.mono = mono;
        self
    }

    /// Where to begin. It must be within the clip.
    pub fn offset(mut self, offset: impl Into<Seconds>) -> Self {
        self.offset = Some(offset.into());
        self
    }

    /// The most to give.
    pub fn duration(mut self, duration: impl Into<Seconds>) -> Self {
        self.duration = Some(duration.into());
        self
    }

    /// A row with more samples than this, at the clip's rate or at the new one, is refused from its
    /// header.
    pub fn max_samples(mut self, max_samples: u64) -> Self {
        self.max_samples = max_samples;
        self
    }

    pub(super) fn clip_rank(&self) -> usize {
        if self.mono { 1 } else { 2 }
    }

    /// In the order of the inputs that they become, if they are columns.
    fn times(&self) -> [(&'static str, Option<&Seconds>); 2] {
        [("offset", self.offset.as_ref()), ("duration", self.duration.as_ref())]
    }

    fn request(&self, row: &Context<'_>) -> Result<Request> {
        let mut columns = row.inputs().skip(1);
        let [offset, duration] = self.times().map(|(name, time)| match time {
            None => Ok(None),
            Some(Seconds::Number(seconds)) => Ok(Some(*seconds)),
            Some(Seconds::Column(_)) => {
                let seconds = number_in(columns.next().expect("each column is an input"))?;
                // It is the fault of one row, which may be left out.
                seconds
                    .map(|seconds| checked(name, seconds).map_err(Error::into_format))
                    .transpose()
            }
        });
        let Self { rate, mono, max_samples, .. } = *self;
        Ok(Request { rate, mono, offset: offset?.unwrap_or(0.0), duration: duration?, max_samples })
    }

    /// Passes the row's clip, and what is asked of it, to `work`.
    fn with_clip<T>(&self, row: &Context<'_>, work: fn(&[u8], &Request) -> Result<T>) -> Result<T> {
        let run = || {
            let request = self.request(row)?;
            with_contents(row.input(0), "audio", |bytes| work(bytes, &request))
        };
        run().map_err(|error| row.stored_place(0).into_iter().fold(error, Error::within))
    }
}

impl Expr {
    /// The float32 samples of a WAV, FLAC, MP3, Vorbis, Opus or M4A clip, which is known by its content.
    /// The row holds its bytes, Hugging Face's audio struct, or a local file's path.
    ///
    /// ```
    /// use stridewise::{DecodeAudio, Field, LogMel, col};
    ///
    /// let wave = col("audio").decode_audio(DecodeAudio::at(16_000).offset("start").duration(30));
    /// let features = wave.pad_to(30 * 16_000, 0).log_mel(LogMel::new(80));
    /// assert_eq!(
    ///     features.to_string(),
    ///     "col('audio').decode_audio(16000, offset='start', duration=30.0).pad_to(480000).log_mel(80)"
    /// );
    /// let input = Field::new().source(features);
    /// ```
    pub fn decode_audio(&self, options: DecodeAudio) -> Self {
        let call = Call::new("decode_audio")
            .argument(u64::from(options.rate))
            .keyword("mono", options.mono, true)
            .keyword("offset", options.offset.clone(), None)
            .keyword("duration", options.duration.clone(), None)
            .keyword("max_samples", options.max_samples, DecodeAudio::MAX_SAMPLES);
        self.then(call, options)
    }
}

impl Step for DecodeAudio {
    fn check(&self, _: &[Expr]) -> Result<()> {
        if !RATES.contains(&self.rate) {
            let (least, most) = RATES.into_inner();
            bail!(Value, "rate is in samples a second, from {least} to {most}, not {}", self.rate);
        }
        if self.max_samples == 0 {
            bail!(Value, "max_samples must be at least 1");
        }
        for (name, time) in self.times() {
            if let Some(&Seconds::Number(seconds)) = time {
                checked(name, seconds)?;
            }
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        Properties { is_costly: true, has_header: true, ..Properties::default() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        for time in &inputs[1..] {
            if time.holds == Holds::Times || time.tensors()?.rank.is_some_and(|rank| rank > 0) {
                bail!(Type, "offset and duration must be one number of seconds for each row");
            }
        }
        inputs[0].each_item(|item| {
            let may_be_vectors = item.may_hold(Holds::Tensors)
                && item.dtype.is_none_or(|dtype| dtype == DType::UInt8)
                && item.rank.is_none_or(|rank| rank == 1);
            if !(may_be_vectors || item.holds.is_string()) {
                bail!(
                    Type,
                    "the rows are {}, not the bytes or the paths of audio files; \
                     samples that are stored as arrays need no decoding",
                    item.kind()
                );
            }
            Ok(Outline::unmeasurable(Some(DType::Float32), Some(self.clip_rank())))
        })
    }

    fn shape_in_header(&self, row: &Context<'_>) -> Result<Dims> {
        self.with_clip(row, audio::decoded_shape)
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        row.each_item(&|row| {
            match is_only_counted(row) {
                true => filled_with(Scalar::Int(0), &self.shape_in_header(row)?, DType::Float32),
                false => self.with_clip(row, audio::decode),
            }
            .map(Value::Tensor)
        })
    }
}

/// Whether nothing but `len` reads the step's row, as in a filter by duration.
fn is_only_counted(row: &Context<'_>) -> bool {
    let nodes = &row.evaluator.program.nodes;
    let mut readers = nodes.iter().filter(|reader| reader.inputs.contains(&row.node));
    !nodes[row.node].is_result && readers.all(|reader| reader.expr.call().name == "len")
}

fn checked(name: &str, seconds: f64) -> Result<f64> {
    if !(seconds.is_finite() && seconds >= 0.0) {
        bail!(Value, "{name} is a number of seconds from 0 up, not {seconds}");
    }
    Ok(seconds)
}

fn number_in(value: &Value) -> Result<Option<f64>> {
    if value.is_null() {
        return Ok(None);
    }
    match *Convert::new().dtype(DType::Float64).run(&value.tensor()?)?.as_slice()? {
        [number] => Ok(Some(number)),
        _ => bail!(Type, "offset and duration must be one number of seconds for each row"),
    }
}
