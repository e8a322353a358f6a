//! The options that say what becomes of each row.

use std::str::FromStr;

use stridewise::internal::{ConvertMethods, ErrorMethods, error, warn};
use stridewise::{Collate, Constant, Convert, DType, Error, Extents, Nulls, Result, Scalar, Side};

use super::column::{Batched, Found, Names};
use crate::input::{Pattern, matching};

#[derive(clap::Args)]
#[command(next_help_heading = "Shape and values")]
pub(super) struct Shaping {
    /// The columns that the options below apply to [default: all whose rows have an axis]
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    apply_to: Vec<Pattern>,

    /// Keep at most this much of the first axis; or give each axis a value or -, as in 224,224,-
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    truncate_to: Option<PerAxis>,

    /// Pad to at least this, given as for --truncate-to
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    pad_to: Option<PerAxis>,

    /// Pad to a multiple of this, given as for --truncate-to
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    multiple_of: Option<PerAxis>,

    /// What to pad with
    #[arg(long, value_name = "X", default_value = "0", allow_hyphen_values = true, value_parser = parse_scalar)]
    pad_value: Scalar,

    /// Where the first axis is padded: left or right
    #[arg(long, value_name = "SIDE", default_value = "right")]
    pad_side: Side,

    /// Which end of the first axis is dropped: left or right
    #[arg(long, value_name = "SIDE", default_value = "right")]
    truncate_side: Side,

    /// What a null row of any column does: pad, and be false in the mask; or error
    #[arg(long, value_name = "HOW", default_value = "pad")]
    nulls: Nulls,

    /// Cast the columns of its kind, floating or not; or all of them if none is of its kind
    #[arg(long, value_name = "T")]
    pub dtype: Option<DType>,

    /// Multiply by this: one number or fraction, or one for each channel
    #[arg(long, value_name = "X", allow_hyphen_values = true, value_parser = parse_constant)]
    scale: Option<Constant>,

    /// Then subtract this
    #[arg(long, value_name = "X", allow_hyphen_values = true, value_parser = parse_constant)]
    mean: Option<Constant>,

    /// Then divide by this
    #[arg(long, value_name = "X", allow_hyphen_values = true, value_parser = parse_constant)]
    std: Option<Constant>,

    /// The axis of a row that holds the channels [default: -1]
    #[arg(long, value_name = "AXIS", allow_negative_numbers = true)]
    channel_axis: Option<isize>,

    /// Reorder a row's axes, after all else, as in 2,0,1
    #[arg(long, value_name = "AXES", value_delimiter = ',', allow_hyphen_values = true)]
    permute: Vec<isize>,

    /// Clamp the values that do not fit the dtype
    #[arg(long)]
    saturate: bool,
}

impl Shaping {
    /// How each column is to be batched.
    pub fn plan(&self, columns: Vec<Found>, names: &Names) -> Result<Vec<Batched>> {
        let all: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        let shaped = match self.apply_to.is_empty() {
            true => columns.iter().map(|column| column.rank() > 0).collect(),
            false => matching(&self.apply_to, &all)?,
        };
        let is_normalised = self.scale.is_some() || self.mean.is_some() || self.std.is_some();
        if !shaped.contains(&true) && (is_normalised || self.dtype.is_some()) {
            warn("nothing was cast or normalised, since no column has an axis; see --apply-to");
        }
        let is_kin =
            |column: &Found| self.dtype.is_some_and(|to| to.is_float() == column.dtype.is_float());
        let casts_all = is_normalised
            || !self.apply_to.is_empty()
            || !columns.iter().zip(&shaped).any(|(column, &is_shaped)| is_shaped && is_kin(column));
        let plan = |(column, is_shaped): (Found, bool)| {
            let dtype = self.dtype.filter(|_| casts_all || is_kin(&column));
            let place = format!("column {:?}", column.name);
            self.plan_column(column, is_shaped, dtype, names).map_err(|error| error.within(place))
        };
        columns.into_iter().zip(shaped).map(plan).collect()
    }

    fn plan_column(
        &self,
        column: Found,
        is_shaped: bool,
        dtype: Option<DType>,
        names: &Names,
    ) -> Result<Batched> {
        let (mut collate, convert) = match is_shaped {
            true => (self.collate(), self.convert(dtype)),
            false => (Collate::new(), Convert::new()),
        };
        // A batch of null rows has neither a dtype nor a rank of its own.
        let dtype = convert.result_dtype(column.dtype, None)?;
        collate = collate.nulls(self.nulls).convert(convert.dtype(dtype));
        if let Some(fixed) = &column.fixed {
            collate = collate.shape(fixed);
        }
        let stretched = [&self.pad_to, &self.multiple_of].into_iter().flatten();
        let stretched_axes = stretched.filter(|_| is_shaped).map(PerAxis::axes).max().unwrap_or(0);
        let padded_axes = stretched_axes.max(column.uneven_axes()).min(column.rank());
        let limit = self.truncate_to.as_ref().filter(|_| is_shaped).and_then(PerAxis::first);
        Batched::new(column, collate, dtype, padded_axes, limit, names)
    }

    fn collate(&self) -> Collate {
        let extents = |given: &Option<PerAxis>| given.clone().map(|given| given.0).into_iter();
        let sides = Collate::new().pad_side(self.pad_side).truncate_side(self.truncate_side);
        let collate = extents(&self.truncate_to).fold(sides, Collate::truncate_to);
        let collate = extents(&self.pad_to).fold(collate, Collate::pad_to);
        extents(&self.multiple_of).fold(collate, Collate::multiple_of).pad_value(self.pad_value)
    }

    fn convert(&self, dtype: Option<DType>) -> Convert {
        let mut convert =
            dtype.into_iter().fold(Convert::new().saturate(self.saturate), Convert::dtype);
        convert = self.scale.clone().into_iter().fold(convert, Convert::scale);
        convert = self.mean.clone().into_iter().fold(convert, Convert::mean);
        convert = self.std.clone().into_iter().fold(convert, Convert::std);
        convert = self.channel_axis.into_iter().fold(convert, Convert::channel_axis);
        if self.permute.is_empty() { convert } else { convert.permute(&self.permute) }
    }
}

/// Such as `512` or `224,224,-`.
#[derive(Clone)]
struct PerAxis(Extents);

impl PerAxis {
    fn first(&self) -> Option<usize> {
        match &self.0 {
            Extents::First(extent) => Some(*extent),
            Extents::PerAxis(extents) => extents[0],
        }
    }

    /// How many leading axes it reaches.
    fn axes(&self) -> usize {
        match &self.0 {
            Extents::First(_) => 1,
            Extents::PerAxis(extents) => {
                extents.iter().rposition(Option::is_some).map_or(0, |axis| axis + 1)
            }
        }
    }
}

impl FromStr for PerAxis {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let extent = |part: &str| match part.trim() {
            "-" => Ok(None),
            count => count
                .parse::<usize>()
                .map(Some)
                .map_err(|_| error!(Value, "{count:?} is neither a count nor -")),
        };
        let extents = text.split(',').map(extent).collect::<Result<Vec<_>>>()?;
        Ok(Self(if let [Some(first)] = extents[..] { first.into() } else { extents.into() }))
    }
}

fn parse_number(text: &str) -> Result<f64> {
    let number = |part: &str| {
        part.trim().parse::<f64>().map_err(|_| error!(Value, "{part:?} is not a number"))
    };
    text.split_once('/')
        .map_or_else(|| number(text), |(above, below)| Ok(number(above)? / number(below)?))
}

fn parse_scalar(text: &str) -> Result<Scalar> {
    text.parse::<i128>().map(Scalar::Int).or_else(|_| parse_number(text).map(Scalar::Float))
}

fn parse_constant(text: &str) -> Result<Constant> {
    let numbers = text.split(',').map(parse_number).collect::<Result<Vec<_>>>()?;
    Ok(if let [number] = numbers[..] { number.into() } else { numbers.into() })
}
