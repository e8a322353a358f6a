//! The scale, mean and deviation of a conversion, as users give them and as kernels read them.

use super::values::CHUNK;
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::kernels::arithmetic::Working;
use crate::memory::{Buffer, try_vec};

/// One number for a whole tensor, or one for each index of its channel axis.
#[derive(Clone, Debug, PartialEq)]
pub enum Constant {
    /// The same for every element.
    Uniform(f64),
    /// As many as there are channels.
    PerChannel(Vec<f64>),
}

impl From<f64> for Constant {
    fn from(value: f64) -> Self {
        Self::Uniform(value)
    }
}

impl From<Vec<f64>> for Constant {
    fn from(values: Vec<f64>) -> Self {
        Self::PerChannel(values)
    }
}

impl From<&[f64]> for Constant {
    fn from(values: &[f64]) -> Self {
        Self::PerChannel(values.into())
    }
}

impl<const N: usize> From<[f64; N]> for Constant {
    fn from(values: [f64; N]) -> Self {
        Self::PerChannel(values.into())
    }
}

impl Constant {
    fn values(&self) -> &[f64] {
        match self {
            Self::Uniform(value) => std::slice::from_ref(value),
            Self::PerChannel(values) => values,
        }
    }

    /// Checks that every value is finite in `working`, and for "std" its reciprocal too.
    fn check(&self, name: &str, working: DType) -> Result<()> {
        let round =
            |value: f64| if working == DType::Float32 { f64::from(value as f32) } else { value };
        for (channel, &value) in self.values().iter().enumerate() {
            let is_zero_std = name == "std" && round(1.0 / round(value)).is_infinite();
            if round(value).is_finite() && !is_zero_std {
                continue;
            }
            let demand = if name == "std" { "finite and not zero" } else { "finite" };
            let place = match self {
                Self::Uniform(_) => String::new(),
                Self::PerChannel(_) => format!(" for channel {channel}"),
            };
            let remedy = match is_zero_std {
                true => "; values that never vary need no scaling, so replace it with 1",
                false => "",
            };
            bail!(Value, "{name} must be {demand} in {working}, found {value:?}{place}{remedy}");
        }
        Ok(())
    }

    fn of_channel(&self, channel: usize) -> f64 {
        match self {
            Self::Uniform(value) => *value,
            Self::PerChannel(values) => values[channel],
        }
    }
}

/// The scale, the mean and the deviation, where given.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Normalisation {
    pub scale: Option<Constant>,
    pub mean: Option<Constant>,
    pub std: Option<Constant>,
}

impl Normalisation {
    pub fn expects_unit_range(&self) -> bool {
        let Self { scale: None, mean: Some(mean), std: Some(std) } = self else { return false };
        mean.values().iter().chain(std.values()).all(|&value| 0.0 < value && value < 1.0)
    }

    fn given(&self) -> impl Iterator<Item = (&'static str, &Constant)> {
        let all = [("scale", &self.scale), ("mean", &self.mean), ("std", &self.std)];
        all.into_iter().filter_map(|(name, constant)| Some((name, constant.as_ref()?)))
    }

    fn per_channel(&self) -> impl Iterator<Item = (&'static str, usize)> {
        let lists =
            self.given().filter(|(_, constant)| matches!(constant, Constant::PerChannel(_)));
        lists.map(|(name, constant)| (name, constant.values().len()))
    }

    #[inline]
    pub fn is_some(&self) -> bool {
        self.scale.is_some() || self.mean.is_some() || self.std.is_some()
    }

    /// How many channels the constants are for, if any is per channel.
    pub fn channels(&self) -> Option<usize> {
        self.per_channel().next().map(|(_, count)| count)
    }

    pub fn check_channels(&self, shape: &[usize], axis: usize) -> Result<()> {
        let channels = shape[axis];
        if let Some((name, count)) = self.per_channel().find(|&(_, count)| count != channels) {
            bail!(
                Value,
                "{name} has {count} values, but axis {axis} of shape {shape:?} has {channels} channels"
            );
        }
        Ok(())
    }

    /// The constants in `working`, which is float32 or float64.
    pub fn tables(&self, working: DType) -> Result<Tables> {
        let channels = self.channels().unwrap_or(1);
        if let Some((name, count)) = self.per_channel().find(|&(_, count)| count != channels) {
            bail!(Value, "{name} has {count} values, where another constant has {channels}");
        }
        for (name, constant) in self.given() {
            constant.check(name, working)?;
        }
        let value = |constant: &Option<Constant>, channel, neutral| {
            constant.as_ref().map_or(neutral, |constant| constant.of_channel(channel))
        };
        let triple =
            |c| [value(&self.scale, c, 1.0), value(&self.mean, c, 0.0), value(&self.std, c, 1.0)];
        match working {
            DType::Float32 => Tables::new(channels, |c| {
                let [scale, mean, std] = triple(c).map(|value| value as f32);
                [scale, mean, 1.0 / std]
            }),
            _ => Tables::new(channels, |c| {
                let [scale, mean, std] = triple(c);
                [scale, mean, 1.0 / std]
            }),
        }
    }
}

/// The scale, the mean and the reciprocal deviation by channel. Each table goes on cyclically for
/// a chunk more, so that a chunk of interleaved channels finds its constants side by side.
pub(super) struct Tables {
    values: Buffer,
    size: usize,
    /// After how many entries they repeat.
    pub period: usize,
}

impl Tables {
    fn new<T: Working>(period: usize, entry: impl Fn(usize) -> [T; 3]) -> Result<Self> {
        let len = if period > 1 { period + CHUNK } else { period };
        let mut values = try_vec(3 * len)?;
        for table in 0..3 {
            let (start, end) = (values.len(), values.len() + len);
            values.extend((0..period).map(|channel| entry(channel)[table]));
            while period > 0 && values.len() < end {
                values.extend_from_within(
                    start..start + (values.len() - start).min(end - values.len()),
                );
            }
        }
        Ok(Self { values: Buffer::from_vec(values), size: size_of::<T>(), period })
    }

    /// The tables with each entry `times` in a row.
    pub fn stretched(&self, times: usize) -> Result<Self> {
        fn stretch<T: Working>(tables: &Tables, times: usize) -> Result<Tables> {
            // SAFETY: `at` points to an entry of each table, and `T` is their type.
            let entry = |i| tables.at(i / times).map(|value| unsafe { *value.cast::<T>() });
            Tables::new(tables.period * times, entry)
        }
        if self.size == 4 { stretch::<f32>(self, times) } else { stretch::<f64>(self, times) }
    }

    /// Each table's entry for `channel`, modulo the period, which must not be zero.
    #[inline]
    pub fn at(&self, channel: usize) -> [*const u8; 3] {
        let entry = if channel < self.period { channel } else { channel % self.period };
        let first = self.values.as_ptr().wrapping_add(entry * self.size);
        [0, 1, 2].map(|table| first.wrapping_add(table * (self.values.len() / 3)))
    }
}
