//! The options that say what becomes of each row.

use stridewise::{Collate, Constant, Convert, DType, Extents, Nulls, Result, Scalar, Side};
use stridewise_core::error::{bail, error};

use super::column::{Batched, Found, Names};
use crate::input::{Pattern, matching};

#[derive(clap::Args)]
#[command(next_help_heading = "Shape and values")]
pub(super) struct Shaping {
    /// The columns that the options below apply to [default: all whose rows have an axis]
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    apply_to: Vec<Pattern>,

    /// Keep at most this much of the first axis; or give each axis a value or -, as in 224,224,-
    #[arg(long, value_name = "N", allow_hyphen_values = true, value_parser = parse_extents)]
    truncate_to: Option<Extents>,

    /// Pad to at least this, given as for --truncate-to
    #[arg(long, value_name = "N", allow_hyphen_values = true, value_parser = parse_extents)]
    pad_to: Option<Extents>,

    /// Pad to a multiple of this, given as for --truncate-to
    #[arg(long, value_name = "N", allow_hyphen_values = true, value_parser = parse_extents)]
    multiple_of: Option<Extents>,

    /// What to pad with; or with GLOB=X, as in labels=-100, what to pad those columns and to fill
    /// their null rows with. Repeat it, or put commas between [default: 0]
    #[arg(long, value_name = "[GLOB=]X", value_delimiter = ',', allow_hyphen_values = true, value_parser = parse_pad_value)]
    pad_value: Vec<(Option<Pattern>, Scalar)>,

    /// Where the first axis is padded: left or right
    #[arg(long, value_name = "SIDE", default_value = "right")]
    pad_side: Side,

    /// Which end of the first axis is dropped: left or right
    #[arg(long, value_name = "SIDE", default_value = "right", requires = "truncate_to")]
    truncate_side: Side,

    /// What a null row of any column does: pad, and be false in the mask; or error [default: pad,
    /// but a null number is an error unless it has a --pad-value]
    #[arg(long, value_name = "HOW")]
    nulls: Option<Nulls>,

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
        let is_normalised = self.is_normalised();
        self.check_effect(shaped.contains(&true))?;
        let pad_values = self.pad_values(&columns, &shaped)?;
        let is_kin =
            |column: &Found| self.dtype.is_some_and(|to| to.is_float() == column.dtype.is_float());
        let casts_all = is_normalised
            || !self.apply_to.is_empty()
            || !columns.iter().zip(&shaped).any(|(column, &is_shaped)| is_shaped && is_kin(column));
        let plan = |((column, is_shaped), pad_value): ((Found, bool), Option<Scalar>)| {
            let dtype = self.dtype.filter(|_| casts_all || is_kin(&column));
            let place = format!("column {:?}", column.name);
            self.plan_column(column, is_shaped, dtype, pad_value, names)
                .map_err(|error| error.within(place))
        };
        columns.into_iter().zip(shaped).zip(pad_values).map(plan).collect()
    }

    fn is_normalised(&self) -> bool {
        self.scale.is_some() || self.mean.is_some() || self.std.is_some()
    }

    /// Fails if a flag would do nothing.
    fn check_effect(&self, has_shaped_column: bool) -> Result<()> {
        let is_cast = self.is_normalised() || self.dtype.is_some();
        let extents = [&self.truncate_to, &self.pad_to, &self.multiple_of];
        let is_reshaped = extents.iter().any(|given| given.is_some()) || !self.permute.is_empty();
        if !has_shaped_column && (is_cast || is_reshaped) {
            bail!(
                Value,
                "no column has an axis, so nothing would be cast, normalised or padded; name the \
                 columns with --apply-to, or leave those flags out"
            );
        }
        if self.channel_axis.is_some() && !self.is_normalised() {
            bail!(Value, "--channel-axis is for --scale, --mean and --std; leave it out");
        }
        if self.saturate && !is_cast {
            bail!(Value, "--saturate is for a cast; give --dtype, or leave it out");
        }
        Ok(())
    }

    /// What the user has chosen to fill each column with, if anything.
    ///
    /// A bare value is mostly a padding token, which among labels would be a class to train on. So
    /// it reaches those only if it can be no class, or can be meant for nothing else.
    fn pad_values(&self, columns: &[Found], shaped: &[bool]) -> Result<Vec<Option<Scalar>>> {
        let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        let named = self.pad_value.iter().filter_map(|(glob, value)| Some((glob.clone()?, *value)));
        let named = Pattern::assign(&named.collect::<Vec<_>>(), &names)?;
        let bare = self.pad_value.iter().rfind(|(glob, _)| glob.is_none()).map(|(_, value)| *value);
        let is_padded = |&(column, &is_shaped): &(&Found, &bool)| {
            column.has_nulls || self.padded_axes(column, is_shaped) > 0
        };
        let is_for_labels = columns.iter().zip(shaped).filter(is_padded).count() == 1
            || match bare {
                Some(Scalar::Int(value)) => value < 0,
                Some(Scalar::Float(value)) => value < 0.0 || value.is_nan(),
                _ => false,
            };
        let value = |((column, &is_shaped), named): ((&Found, &bool), Option<Scalar>)| {
            let is_asked_for = !self.apply_to.is_empty();
            let is_reached = match column.rank() {
                _ if is_asked_for => is_shaped,
                0 => column.has_nulls && is_for_labels,
                _ => !column.holds_labels() || is_for_labels,
            };
            named.or(bare.filter(|_| is_reached))
        };
        Ok(columns.iter().zip(shaped).zip(named).map(value).collect())
    }

    /// How many leading axes of a column's rows may be padded.
    fn padded_axes(&self, column: &Found, is_shaped: bool) -> usize {
        let padding = [&self.pad_to, &self.multiple_of].into_iter().flatten();
        let asked_axes = padding.filter(|_| is_shaped).map(reached_axes).max().unwrap_or(0);
        asked_axes.max(column.uneven_axes()).min(column.rank())
    }

    /// Fails if the zeros that fill a column by default would pass for its values: a loss reads
    /// labels without their mask.
    fn check_zeros(&self, column: &Found, padded_axes: usize) -> Result<()> {
        let name = &column.name;
        if column.holds_numbers && column.has_nulls && self.nulls.is_none() {
            bail!(
                Value,
                "a null would become 0; give it a value, as in --pad-value {name}=-100, or give \
                 --nulls pad and heed the mask, or --skip the column"
            );
        }
        if column.holds_labels() && padded_axes > 0 {
            bail!(
                Value,
                "its padding would be trained on as a class; give --pad-value {name}=-100, or \
                 whatever value the loss ignores"
            );
        }
        Ok(())
    }

    fn plan_column(
        &self,
        column: Found,
        is_shaped: bool,
        dtype: Option<DType>,
        pad_value: Option<Scalar>,
        names: &Names,
    ) -> Result<Batched> {
        let (mut collate, convert) = match is_shaped {
            true => (self.collate(), self.convert(dtype)),
            false => (Collate::new(), Convert::new()),
        };
        // A batch of null rows has neither a dtype nor a rank of its own.
        let dtype = convert.result_dtype(column.dtype, None)?;
        collate = collate.nulls(self.nulls.unwrap_or(Nulls::Pad)).convert(convert.dtype(dtype));
        if let Some(fixed) = &column.fixed {
            collate = collate.shape(fixed);
        }
        let padded_axes = self.padded_axes(&column, is_shaped);
        match pad_value {
            Some(value) => collate = collate.pad_value(value),
            None => self.check_zeros(&column, padded_axes)?,
        }
        Ok(Batched::new(column, collate, dtype, padded_axes, names))
    }

    fn collate(&self) -> Collate {
        let mut collate = Collate::new().pad_side(self.pad_side).truncate_side(self.truncate_side);
        collate = self.truncate_to.clone().into_iter().fold(collate, Collate::truncate_to);
        collate = self.pad_to.clone().into_iter().fold(collate, Collate::pad_to);
        self.multiple_of.clone().into_iter().fold(collate, Collate::multiple_of)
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

/// How many leading axes they reach.
fn reached_axes(extents: &Extents) -> usize {
    match extents {
        Extents::First(_) => 1,
        Extents::PerAxis(all) => all.iter().rposition(Option::is_some).map_or(0, |axis| axis + 1),
    }
}

/// Such as `512` or `224,224,-`.
fn parse_extents(text: &str) -> Result<Extents> {
    let extent = |part: &str| match part.trim() {
        "-" => Ok(None),
        count => {
            count.parse().map(Some).map_err(|_| error!(Value, "{count:?} is neither a count nor -"))
        }
    };
    let extents: Vec<Option<usize>> = text.split(',').map(extent).collect::<Result<_>>()?;
    Ok(if let [Some(first)] = extents[..] { first.into() } else { extents.into() })
}

fn parse_number(text: &str) -> Result<f64> {
    let number = |part: &str| {
        part.trim().parse::<f64>().map_err(|_| error!(Value, "{part:?} is not a number"))
    };
    text.split_once('/')
        .map_or_else(|| number(text), |(above, below)| Ok(number(above)? / number(below)?))
}

fn parse_pad_value(text: &str) -> Result<(Option<Pattern>, Scalar)> {
    let (glob, value) = text.rsplit_once('=').map_or((None, text), |(glob, x)| (Some(glob), x));
    Ok((glob.map(Pattern::from), parse_scalar(value)?))
}

fn parse_scalar(text: &str) -> Result<Scalar> {
    text.parse::<i128>().map(Scalar::Int).or_else(|_| parse_number(text).map(Scalar::Float))
}

fn parse_constant(text: &str) -> Result<Constant> {
    let numbers = text.split(',').map(parse_number).collect::<Result<Vec<_>>>()?;
    Ok(if let [number] = numbers[..] { number.into() } else { numbers.into() })
}
