//! `log_mel`.

use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::layout::Dims;
use stridewise_core::tensor::Tensor;
use stridewise_media::audio::{self, MelStyle};

use super::clips::{decoding, each_clip};
use crate::expr::{Call, Context, Expr, Outline, Properties, Step, Value};

const ONE_CHANNEL: &str = "it takes the samples of one channel";

/// The options of [`Expr::log_mel`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct LogMel {
    mels: usize,
    style: MelStyle,
    rate: Option<u32>,
}

impl LogMel {
    /// So many of Whisper's features for each frame.
    pub fn new(mels: usize) -> Self {
        Self { mels, style: MelStyle::default(), rate: None }
    }

    /// Whose features to make.
    pub fn style(mut self, style: MelStyle) -> Self {
        self.style = style;
        self
    }

    /// The rate of samples that do not come from [`Expr::decode_audio`].
    pub fn rate(mut self, rate: u32) -> Self {
        self.rate = Some(rate);
        self
    }

    fn features_of(&self, samples: &Expr) -> Result<audio::LogMel> {
        let decoding = decoding(samples);
        // A function may have changed the rate, or mixed the channels.
        if let Some((decoded, false)) = decoding {
            if let Some(rate) = self.rate.filter(|&rate| rate != decoded.rate) {
                bail!(Value, "rate={rate} differs from that of decode_audio({})", decoded.rate);
            }
            if !decoded.mono {
                bail!(Value, "{ONE_CHANNEL}: decode them without mono=False");
            }
        }
        let rate = self.rate.or(decoding.map(|(decoded, _)| decoded.rate));
        let rate = rate.ok_or_else(|| {
            error!(Value, "the samples do not come from decode_audio, so it needs their rate")
        })?;
        audio::LogMel::new(self.style, self.mels, rate)
    }
}

impl Expr {
    /// float32 `[frames, mels]` of one channel's samples, with a frame every 10 ms.
    pub fn log_mel(&self, options: LogMel) -> Self {
        let call = Call::new("log_mel")
            .argument(options.mels)
            .keyword("style", options.style.name(), MelStyle::default().name())
            .keyword("rate", options.rate.map(u64::from), None);
        let may_be_lists = decoding(self).is_some();
        self.try_then(
            call,
            options.features_of(self).map(|tables| Features { tables, may_be_lists }),
        )
    }
}

pub(super) struct Features {
    tables: audio::LogMel,
    /// Whether further axes may count the clips of a list.
    may_be_lists: bool,
}

impl Features {
    fn of_clip(&self, clip: &Value) -> Result<Value> {
        let (dtype, shape) = clip.form()?;
        check_dtype(dtype)?;
        self.shape(&[shape])?;
        let sound = clip.narrowed(0, 0..shape[0] - padding_of(clip)?)?;
        let sound = match sound.pieces() {
            [piece] if piece.as_slice::<f32>().is_ok() => piece.clone(),
            _ => sound.copied_as(DType::Float32)?,
        };
        self.tables.run(sound.as_slice()?, shape[0]).map(Value::Tensor)
    }
}

impl Step for Features {
    fn properties(&self) -> Properties {
        Properties { is_costly: true, ..Properties::default() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        let Outline { dtype, rank, is_measurable, .. } = inputs[0].tensors()?;
        dtype.map(check_dtype).transpose()?;
        if let Some(rank) = rank.filter(|&rank| rank == 0 || rank > 1 && !self.may_be_lists) {
            bail!(Value, "{ONE_CHANNEL}, and the rows have {rank} axes");
        }
        let rank = rank.unwrap_or(1) + 1;
        Ok(Outline { is_measurable, ..Outline::measurable(Some(DType::Float32), Some(rank)) })
    }

    fn shape(&self, inputs: &[&[usize]]) -> Result<Dims> {
        let &[len] = inputs[0] else {
            bail!(Value, "{ONE_CHANNEL}, and the row has shape {:?}", inputs[0]);
        };
        Ok(Dims::from_slice(&self.tables.shape(len)))
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        each_clip(row, |clip| self.of_clip(clip))
    }
}

fn check_dtype(dtype: DType) -> Result<()> {
    if !dtype.is_float() {
        bail!(
            Type,
            "the samples are {dtype}, and must be floats at the scale that the model expects: \
             for 16-bit sound from -1 to 1, write .cast(\"float32\") / 32768"
        );
    }
    Ok(())
}

/// The count of the zeros that `pad_to` has put after a clip's samples, which need not be read.
fn padding_of(clip: &Value) -> Result<usize> {
    let repeats = |piece: &&Tensor| piece.layout().strides() == [0] && piece.shape() != [0];
    match clip.pieces().last().filter(repeats) {
        Some(piece) if piece.to_ref().get(&[0])?.to_f64() == 0.0 => Ok(piece.shape()[0]),
        _ => Ok(0),
    }
}
