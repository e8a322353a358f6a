//! The audio steps.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use stridewise::Scalar;
use stridewise::expr::audio::{DecodeAudio, LogMel, RandomMask, Seconds};

use super::arguments::is_column;
use super::{ColumnArgument, PyExpr};
use crate::glue::{Object, OrRaise};
use crate::tensor::{Count, Number, within};

const MAX_SAMPLES: Count = Count::new(DecodeAudio::MAX_SAMPLES as u32);
const ZERO: Number = Number(Scalar::Int(0));

#[pymethods]
impl PyExpr {
    /// The float32 samples of a WAV, FLAC, MP3, Vorbis, Opus or M4A clip at `rate`, from its bytes,
    /// Hugging Face's audio struct or a local file's path.
    ///
    /// They are `[samples]`, the mean of the channels, or without `mono` `[samples, channel]`.
    /// `offset` and `duration` are seconds, or columns of them, and only that stretch is decoded.
    /// A clip that is broken, or has over `max_samples`, raises FormatError.
    #[pyo3(
        signature = (rate, *, mono=true, offset=None, duration=None, max_samples=MAX_SAMPLES),
        text_signature = "(self, rate, *, mono=True, offset=None, duration=None, \
                          max_samples=268435456)"
    )]
    fn decode_audio(
        &self,
        rate: Count,
        mono: bool,
        offset: Option<&Object<'_>>,
        duration: Option<&Object<'_>>,
        max_samples: Count,
    ) -> PyResult<Self> {
        let max_samples = max_samples.get("max_samples")? as u64;
        let mut options = DecodeAudio::at(hertz(rate)?).mono(mono).max_samples(max_samples);
        if let Some(offset) = offset {
            options = options.offset(seconds(offset, "offset")?);
        }
        if let Some(duration) = duration {
            options = options.duration(seconds(duration, "duration")?);
        }
        Self::checked(self.0.decode_audio(options))
    }

    /// The row, with `value` after it until its first axis has `length`. A longer row stays whole.
    ///
    /// The padding is then part of the row, for later steps and for a Field's mask and lengths.
    #[pyo3(signature = (length, value=ZERO), text_signature = "(self, length, value=0)")]
    fn pad_to(&self, length: Count, value: Number) -> PyResult<Self> {
        Self::checked(self.0.pad_to(length.get("length")?, value.0))
    }

    /// float32 `[frames, mels]` of one channel's samples, with a frame every 10 ms.
    ///
    /// `style` is "whisper", for the features of Whisper's extractor, or "kaldi", for those of
    /// torchaudio's `fbank`. `rate` is needed only if the samples do not come from `decode_audio`.
    #[pyo3(
        signature = (mels=Count::new(80), *, style="whisper", rate=None),
        text_signature = "(self, mels=80, *, style='whisper', rate=None)"
    )]
    fn log_mel(&self, mels: Count, style: &str, rate: Option<Count>) -> PyResult<Self> {
        let mut options = LogMel::new(mels.get("mels")?).style(style.parse().or_raise()?);
        if let Some(rate) = rate {
            options = options.rate(hertz(rate)?);
        }
        Self::checked(self.0.log_mel(options))
    }

    /// The row with `count` random stretches of `axis` set to `value`, as in SpecAugment.
    ///
    /// Each is from 0 to `width` long. Another `key` gives other draws.
    #[pyo3(
        signature = (axis, width, *, count=Count::new(1), value=ZERO, key=0),
        text_signature = "(self, axis, width, *, count=1, value=0, key=0)"
    )]
    fn random_mask(
        &self,
        axis: isize,
        width: Count,
        count: Count,
        value: Number,
        key: u64,
    ) -> PyResult<Self> {
        let options = RandomMask::along(axis, width.get("width")?).count(count.get("count")?);
        Self::checked(self.0.random_mask(options.value(value.0).key(key)))
    }
}

fn hertz(rate: Count) -> PyResult<u32> {
    let rate = rate.get("rate")?;
    rate.try_into().map_err(|_| PyValueError::new_err(format!("rate is too high: {rate}")))
}

fn seconds(time: &Object<'_>, name: &str) -> PyResult<Seconds> {
    if is_column(time) {
        return Ok(time.extract::<ColumnArgument>()?.0.into());
    }
    let number = time.extract::<Number>().map_err(|error| within(time.py(), error, name))?;
    Ok(number.0.to_f64().into())
}
