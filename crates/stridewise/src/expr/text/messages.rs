//! Rows as the data that a template sees.

use arrow_schema::{DataType, Field};
use stridewise_core::dtype::{DType, Scalar};
use stridewise_core::error::{Result, bail};
use stridewise_media::text::chat::Data;
use stridewise_table::column::arrow::item_field;

use crate::expr::{Context, Holds, Outline, StoredColumn, Value};

/// Refuses rows that cannot be lists of dicts, or the JSON of such.
pub(super) fn check_dicts(rows: &Outline, what: &str) -> Result<()> {
    let may_be_dict = |item: &Outline| {
        let is_map = matches!(item.nested, Some(DataType::Map(..)));
        is_map || item.may_hold(Holds::Structs) || item.holds == Holds::Text
    };
    if !rows.may_hold(Holds::Text) && !rows.item().is_some_and(|item| may_be_dict(&item)) {
        bail!(Type, "the rows are {}, not lists of {what} or their JSON", rows.kind());
    }
    Ok(())
}

/// An input of the step `chat`, or of one that it reads.
pub(super) fn data_of(chat: &Context<'_>, input: usize) -> Result<Data> {
    let made @ Context { evaluator, node, .. } = chat.of_input(input);
    // A prompt and its completion may be of different types, so each is read by its own.
    if made.expr().call().name == "concat_list" && matches!(chat.input(input), Value::List(_)) {
        let parts = (0..made.inputs().count()).map(|part| data_of(&made, part));
        return parts.collect::<Result<Vec<_>>>().map(Data::joined);
    }
    let is_arrow = !matches!(evaluator.stored(node), Some(StoredColumn::Listed(..)));
    data(chat.input(input), evaluator.outline(node).nested.as_ref().filter(|_| is_arrow))
}

/// `stored` is the row's type, if it comes from Arrow. There a struct has every key that any row
/// has, so one that is null is taken to be absent.
fn data(value: &Value, stored: Option<&DataType>) -> Result<Data> {
    let items = |field: Option<&Field>, items: &[Value]| {
        items.iter().map(|item| data_in(item, field)).collect::<Result<Vec<_>>>().map(Data::list)
    };
    match (value, stored) {
        (Value::Null, _) => Ok(Data::none()),
        (Value::Text(text), _) => Ok(Data::from(&**text)),
        // As in transformers, a template can tell only that a picture is there.
        (Value::Bytes(_), _) => Ok(Data::from("<bytes>")),
        (Value::Opaque(_), _) => bail!(Type, "a message holds {}: store it as text", value.kind()),
        (Value::Struct(children), _) => {
            let fields = if let Some(DataType::Struct(all)) = stored { Some(all) } else { None };
            let kept = children.iter().filter(|(_, child)| fields.is_none() || !child.is_null());
            let entries = kept.map(|(name, child)| {
                let field = fields.and_then(|fields| fields.find(name)).map(|(_, field)| &**field);
                Ok((Data::from(&**name), data_in(child, field)?))
            });
            entries.collect::<Result<Vec<_>>>().map(Data::dict)
        }
        (Value::List(pairs), Some(DataType::Map(entry, _)))
            if let DataType::Struct(halves) = entry.data_type() =>
        {
            let entries = pairs.iter().map(|pair| {
                let pair = pair.items()?;
                Ok((data(&pair[0], None)?, data_in(&pair[1], Some(&halves[1]))?))
            });
            entries.collect::<Result<Vec<_>>>().map(Data::dict)
        }
        (Value::List(all), _) => items(stored.and_then(item_field).map(|field| &**field), all),
        _ if value.shape().is_some_and(<[_]>::is_empty) => number(value),
        _ => items(None, &value.items()?),
    }
}

/// An item or a child, which Arrow stores in `field`.
fn data_in(value: &Value, field: Option<&Field>) -> Result<Data> {
    match (value, field.and_then(Field::extension_type_name)) {
        (Value::Text(json), Some("arrow.json")) => Data::from_json(json),
        _ => data(value, field.map(Field::data_type)),
    }
}

fn number(value: &Value) -> Result<Data> {
    let dtype = value.form()?.0;
    Ok(match value.tensor()?.to_ref().get(&[])? {
        number if dtype == DType::Bool => Data::from(number.to_f64() != 0.0),
        Scalar::Int(number) => Data::from(number),
        number => Data::from(number.to_f64()),
    })
}
