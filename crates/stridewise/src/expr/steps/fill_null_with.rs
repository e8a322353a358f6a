//! `fill_null`, in and with text, bytes, lists and structs.

use arrow_schema::DataType;
use stridewise_core::dtype::DType;
use stridewise_core::error::{Result, bail};
use stridewise_core::tensor::Tensor;

use crate::expr::dtypes::dtype_with;
use crate::expr::{
    Argument, Call, Cell, Context, Expr, Holds, Outline, Properties, Step, Text, Value,
};

impl Expr {
    /// The row with `value` in the place of each null where something of its kind belongs: of the row
    /// itself, or of an item or a child at any depth. So text fills the nulls in a list of text, and
    /// a list fills a null list.
    pub fn fill_null_with(&self, value: Cell) -> Self {
        let call = Call::new("fill_null").argument(written(&value).unwrap_or(Argument::None));
        let filler = written(&value).and_then(|_| value.into_value().ok());
        self.then(call, FillNullWith(filler.unwrap_or(Value::Null)))
    }
}

/// `value` as Python writes it, unless it has a time or a decimal.
fn written(value: &Cell) -> Option<Argument> {
    Some(match value {
        Cell::Null => Argument::None,
        Cell::Text(text) => text.as_str().into(),
        Cell::Bytes(bytes) => Argument::Bytes(bytes.as_slice().into()),
        Cell::Tensor(tensor) => Argument::nested_lists(tensor),
        Cell::List(items) => Argument::List(items.iter().map(written).collect::<Option<_>>()?),
        Cell::Struct(children) => {
            let child = |(name, child): &(String, Cell)| Some((name.clone(), written(child)?));
            Argument::Dict(children.iter().map(child).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

/// What takes the place of nulls.
pub(in crate::expr) struct FillNullWith(pub Value);

impl FillNullWith {
    /// Whether rows of this outline have a place for the value, at any depth.
    fn has_place(&self, rows: &Outline) -> Result<bool> {
        let mut parts = Vec::from_iter(item_of(rows));
        if let Some(DataType::Struct(children)) = &rows.nested {
            parts.extend(children.iter().map(|child| Outline::of_field(child)));
        }
        let found = parts.iter().map(|part| self.has_place(part)).collect::<Result<Vec<_>>>()?;
        Ok(found.contains(&true) || fitted(&self.0, rows)?.is_some())
    }

    /// `row`, which has this `outline`, without the nulls that the value fits.
    pub fn filled(&self, row: &Value, outline: &Outline) -> Result<Value> {
        fn has_null(row: &Value) -> bool {
            row.is_null() || row.parts().any(has_null)
        }
        // Only a list tells the kind of its items, where the outline does not.
        let is_unknown = outline.holds == Holds::Unknown;
        match row {
            Value::Null => Ok(fitted(&self.0, outline)?.unwrap_or(Value::Null)),
            Value::List(items) if has_null(row) => {
                let kind = |item: &Value| item.kind() == self.0.kind() || item.is_null();
                let known = Some(outline.clone()).filter(|_| is_unknown && items.iter().any(kind));
                let Some(item) = item_of(outline).or(known) else { return Ok(row.clone()) };
                Value::list(items.iter().map(|one| self.filled(one, &item)).collect::<Result<_>>()?)
            }
            Value::Struct(children) if has_null(row) => {
                let child = |(name, child): &(Text, Value)| {
                    let known = outline.child(name).filter(|own| own.holds != Holds::Unknown);
                    let filled = known.map_or(Ok(child.clone()), |own| self.filled(child, &own));
                    Ok((name.clone(), filled?))
                };
                children.iter().map(child).collect::<Result<_>>().map(Value::Struct)
            }
            _ => Ok(row.clone()),
        }
    }
}

/// The outline of the items of lists, also of those of numbers.
fn item_of(rows: &Outline) -> Option<Outline> {
    let of_tensors = || Some(Outline::unmeasurable(rows.dtype, Some(rows.rank?.checked_sub(1)?)));
    rows.item().or_else(of_tensors)
}

/// `value` as a row of this outline, if it is of that kind.
fn fitted(value: &Value, rows: &Outline) -> Result<Option<Value>> {
    Ok(match (value, rows.holds, &rows.nested) {
        (Value::Null, ..)
        | (_, Holds::Unknown, _)
        | (Value::Text(_), Holds::Text, _)
        | (Value::Bytes(_), Holds::Bytes, _) => Some(value.clone()),
        (Value::List(items), Holds::Lists | Holds::Tensors, _) if rows.rank != Some(0) => {
            let item = item_of(rows).unwrap_or(Outline::opaque(Holds::Unknown));
            let items = items.iter().map(|one| fitted(one, &item));
            items.collect::<Result<Option<_>>>()?.map(Value::list).transpose()?
        }
        (Value::Struct(given), Holds::Structs, Some(DataType::Struct(fields)))
            if given.iter().all(|(name, _)| fields.find(name).is_some()) =>
        {
            let children = fields.iter().map(|field| {
                let child = value.child(field.name()).unwrap_or(&Value::Null);
                let child = fitted(child, &Outline::of_field(field))?;
                Ok(child.map(|child| (field.name().as_str().into(), child)))
            });
            children.collect::<Result<Option<_>>>()?.map(Value::Struct)
        }
        (_, Holds::Tensors, _) if let Some((own, shape)) = value.tensor_form() => {
            if rows.rank.is_some_and(|rank| rank != shape.len()) {
                return Ok(None);
            }
            let dtype = rows.dtype.unwrap_or(own);
            check_fit(&value.tensor()?, dtype)?;
            Some(value.cast(dtype)?)
        }
        _ => None,
    })
}

fn check_fit(numbers: &Tensor, dtype: DType) -> Result<()> {
    let flat = numbers.reshape(&[-1])?;
    for at in 0..flat.shape()[0] {
        let number = flat.index(&[(at as isize).into()])?.to_ref().get(&[])?;
        if dtype_with(dtype, &[number]).ok() != Some(dtype) {
            bail!(Overflow, "{number} does not fit {dtype}");
        }
    }
    Ok(())
}

impl Step for FillNullWith {
    fn check(&self, _: &[Expr]) -> Result<()> {
        if self.0.is_null() {
            bail!(Type, "the value must be a number, text, bytes, or a list or dict of them");
        }
        Ok(())
    }

    fn properties(&self) -> Properties {
        let stacks = self.0.as_string().is_some();
        Properties { mends: true, takes_null: true, stacks, ..Properties::default() }
    }

    fn outline(&self, inputs: &[&Outline]) -> Result<Outline> {
        if !self.has_place(inputs[0])? {
            let value = self.0.kind();
            let rows = inputs[0].kind();
            bail!(
                Type,
                "the value is {value}, which has no place in rows that are {rows}: give one like theirs"
            );
        }
        Ok(Outline { is_measurable: false, shape: None, ..inputs[0].clone() })
    }

    fn run(&self, row: &Context<'_>) -> Result<Value> {
        self.filled(row.input(0), row.outline())
    }
}
