//! The options that say what becomes of each row.

use std::str::FromStr;

use stridewise::internal::{ConvertMethods, ErrorMethods, bail, error};
use stridewise::{Collate, Constant, Convert, DType, Error, Extents, Nulls, Result, Scalar, Side};

use super::field::{Field, free_name};
use crate::input::{Cells, Pattern, matching};
use crate::shapes::Shapes;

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
    pub fn fields<'a>(&self, columns: Vec<(String, Cells<'a>)>) -> Result<Vec<Field<'a>>> {
        let (names, cells): (Vec<String>, Vec<_>) = columns.into_iter().unzip();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let named = matching(&self.apply_to, &names)?;
        let mut fields = Vec::new();
        for ((name, cells), named) in names.iter().zip(cells).zip(named) {
            let mut shapes = Shapes::default();
            cells.for_each_shape(|shape| shapes.add(shape))?;
            if shapes.has_mixed_ranks() {
                bail!(Value, "column {name:?}: rows of mixed ranks cannot be batched: {shapes}");
            }
            let ranges = shapes.ranges().unwrap_or_default();
            let is_shaped = if self.apply_to.is_empty() { !ranges.is_empty() } else { named };
            let ragged =
                ranges.iter().rposition(|(least, most)| least != most).map(|axis| axis + 1);
            let stretched =
                [&self.pad_to, &self.multiple_of].into_iter().flatten().filter(|_| is_shaped);
            let padded_axes =
                stretched.map(PerAxis::axes).chain(ragged).chain([shapes.nulls.min(1)]);
            let padded_axes = padded_axes.max().unwrap_or(0).min(ranges.len());
            let extents = if padded_axes > 1 { "shapes" } else { "lengths" };
            let extras = (padded_axes > 0 || shapes.nulls > 0).then(|| {
                ["mask", extents].map(|extra| free_name(format!("{name}_{extra}"), &names))
            });
            let (name, dtype, collate) = (name.to_string(), cells.dtype(), Collate::new());
            let (batches, filled) = (Shapes::default(), 0);
            fields.push(Field {
                name,
                cells,
                shapes,
                collate,
                is_shaped,
                padded_axes,
                extras,
                dtype,
                batches,
                filled,
            });
        }
        let is_normalised = self.scale.is_some() || self.mean.is_some() || self.std.is_some();
        let is_kin = |field: &Field<'_>| {
            self.dtype.is_some_and(|dtype| dtype.is_float() == field.cells.dtype().is_float())
        };
        let casts_all = is_normalised
            || !self.apply_to.is_empty()
            || !fields.iter().any(|f| f.is_shaped && is_kin(f));
        for field in &mut fields {
            let dtype = self.dtype.filter(|_| casts_all || is_kin(field));
            let (collate, convert) = match field.is_shaped {
                true => (self.collate(), self.convert(dtype)),
                false => (Collate::new(), Convert::new()),
            };
            let dtype = convert.result_dtype(field.cells.dtype(), None);
            field.dtype =
                dtype.map_err(|error| error.within(format_args!("column {:?}", field.name)))?;
            // A batch of null rows has neither a dtype nor a rank of its own.
            field.collate = collate.nulls(self.nulls).convert(convert.dtype(field.dtype));
            if let Some(fixed) = field.shapes.fixed() {
                field.collate = field.collate.clone().shape(&fixed);
            }
        }
        Ok(fields)
    }

    fn collate(&self) -> Collate {
        let sides = Collate::new().pad_side(self.pad_side).truncate_side(self.truncate_side);
        self.with_extents(sides.pad_value(self.pad_value), |given| Some(given.0.clone()))
    }

    /// What the options do to the first axis of a row, whatever its rank.
    pub fn collate_first_axis(&self) -> Collate {
        self.with_extents(Collate::new(), |given| given.first().map(Extents::First))
    }

    fn with_extents(&self, collate: Collate, pick: fn(&PerAxis) -> Option<Extents>) -> Collate {
        let collate = self.truncate_to.iter().filter_map(pick).fold(collate, Collate::truncate_to);
        let collate = self.pad_to.iter().filter_map(pick).fold(collate, Collate::pad_to);
        self.multiple_of.iter().filter_map(pick).fold(collate, Collate::multiple_of)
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
