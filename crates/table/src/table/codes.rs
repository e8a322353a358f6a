//! A number for each of many strings. A dictionary's values are looked at once, however many rows
//! refer to them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow_array::cast::AsArray;
use arrow_array::types::ArrowDictionaryKeyType;
use arrow_array::{Array, DictionaryArray, downcast_dictionary_array};
use arrow_buffer::ArrowNativeType;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::memory::try_collect;
use stridewise_core::threads::lock;

use super::entry::{Group, Leaf};
use super::stored::Stored;
use super::{Cells, arrays};
use crate::column::arrow::measure::Starts;

/// What one function has made of the dictionaries of one column, which must outlive it.
#[derive(Default)]
pub struct DictionaryCodes(Mutex<HashMap<Identity, Known>>);

/// Where a dictionary's offsets and bytes lie, and how many values it has. Arrays that share a
/// dictionary may each wrap those buffers in an array of its own.
type Identity = [usize; 3];

#[derive(Default)]
struct Known {
    /// How many rows that refer to it have been asked for.
    rows: usize,
    codes: Option<Arc<Vec<i64>>>,
}

impl Cells {
    /// The `code` of the text or bytes in each of `rows`, which are in range, and `of_null` for a
    /// null. An error does not say in which row it is: [`Cells::text`] does.
    pub fn codes(
        &self,
        rows: &[usize],
        known: &DictionaryCodes,
        of_null: i64,
        code: impl Fn(&[u8]) -> i64,
    ) -> Result<Vec<i64>> {
        let is_text = self.field().is_some_and(|field| arrays::is_text(field.data_type()));
        let coder = Coder { name: &self.name, is_text, known, of_null, code };
        let mut codes = try_collect(rows.iter().map(|_| of_null))?;
        self.entry.for_each_group(rows, &mut |leaf, group| match leaf {
            Leaf::Stored(stored) => coder.write(stored, group, &mut codes),
            Leaf::Tensors(_) => bail!(Type, "the rows are no strings"),
        })?;
        Ok(codes)
    }
}

struct Coder<'a, Code> {
    name: &'a str,
    is_text: bool,
    known: &'a DictionaryCodes,
    of_null: i64,
    code: Code,
}

impl<Code: Fn(&[u8]) -> i64> Coder<'_, Code> {
    fn write(&self, stored: &Stored, group: Group<'_>, codes: &mut [i64]) -> Result<()> {
        let array = stored.unchecked().as_ref();
        let group = Group { first: stored.first_row() + group.first, ..group };
        let is_of_kind = if self.is_text { arrays::is_text } else { arrays::is_binary };
        if array.data_type().is_null() {
            return Ok(());
        }
        if !is_of_kind(array.data_type()) {
            bail!(Type, "the rows are of several types");
        }
        if Starts::of_strings(array).is_some() {
            return self.write_plain(array, group, codes);
        }
        if let Some(dictionary) = array.as_any_dictionary_opt()
            && let Some(values) = self.of_dictionary(dictionary.values(), group.rows.len())?
        {
            return downcast_dictionary_array! {
                array => look_up(array, &values, self.of_null, group, codes),
                _ => unreachable!("it is a dictionary"),
            };
        }
        // Too few of a dictionary's values are wanted to code them all, or the strings are views.
        let is_checked_as_read = array
            .as_any_dictionary_opt()
            .is_some_and(|dictionary| Starts::of_strings(dictionary.values()).is_some());
        if is_checked_as_read {
            return downcast_dictionary_array! {
                array => self.write_through_keys(array, group, codes),
                _ => unreachable!("it is a dictionary"),
            };
        }
        stored.checked(self.name)?;
        for (row, turn) in group.iter() {
            codes[turn] = arrays::stored_bytes(array, row)?.map_or(self.of_null, &self.code);
        }
        Ok(())
    }

    /// For strings that lie end to end, and have not been checked.
    fn write_plain(&self, array: &dyn Array, group: Group<'_>, codes: &mut [i64]) -> Result<()> {
        let (starts, bytes) = Starts::of_strings(array).expect("the strings lie end to end");
        let nulls = array.nulls();
        for (row, turn) in group.iter() {
            codes[turn] = match bytes.get(starts.items(row..row + 1)) {
                _ if nulls.is_some_and(|nulls| nulls.is_null(row)) => self.of_null,
                Some(string)
                    if !self.is_text || string.is_ascii() || str::from_utf8(string).is_ok() =>
                {
                    (self.code)(string)
                }
                _ => bail!(Value, "a string is damaged"),
            };
        }
        Ok(())
    }

    fn write_through_keys<K: ArrowDictionaryKeyType>(
        &self,
        array: &DictionaryArray<K>,
        group: Group<'_>,
        codes: &mut [i64],
    ) -> Result<()> {
        let keys = group.iter().filter_map(|(row, turn)| Some((array.key(row)?, turn)));
        let (rows, turns): (Vec<_>, Vec<_>) = keys.unzip();
        if rows.iter().any(|&key| key >= array.values().len()) {
            bail!(Value, "{KEY_OUTSIDE}");
        }
        self.write_plain(array.values(), Group { rows: &rows, turns: &turns, first: 0 }, codes)
    }

    /// The code of each of a dictionary's `values`, once as many rows have been asked for as it has
    /// values. So a large dictionary costs a few rows no more than their own strings do.
    fn of_dictionary(&self, values: &dyn Array, rows: usize) -> Result<Option<Arc<Vec<i64>>>> {
        let (offsets, bytes) = match Starts::of_strings(values) {
            Some((Starts::Small(offsets), bytes)) => (offsets.as_ptr().addr(), bytes),
            Some((Starts::Large(offsets), bytes)) => (offsets.as_ptr().addr(), bytes),
            _ => return Ok(None),
        };
        // The same buffers could be seen through other nulls.
        if values.null_count() > 0 {
            return Ok(None);
        }
        let identity = [offsets, bytes.as_ptr().addr(), values.len()];
        {
            let mut all = lock(&self.known.0);
            let known = all.entry(identity).or_default();
            known.rows += rows;
            if known.codes.is_some() || known.rows < values.len() {
                return Ok(known.codes.clone());
            }
        }
        let all = try_collect(0..values.len())?;
        let mut codes = try_collect(all.iter().map(|_| 0))?;
        self.write_plain(values, Group { rows: &all, turns: &all, first: 0 }, &mut codes)?;
        let codes = Arc::new(codes);
        lock(&self.known.0).entry(identity).or_default().codes = Some(codes.clone());
        Ok(Some(codes))
    }
}

const KEY_OUTSIDE: &str = "a key lies outside its dictionary";

/// Gives each row of `group` the one of `values` that its key names.
fn look_up<K: ArrowDictionaryKeyType>(
    array: &DictionaryArray<K>,
    values: &[i64],
    of_null: i64,
    group: Group<'_>,
    codes: &mut [i64],
) -> Result<()> {
    let keys = array.keys().values();
    let nulls = array.nulls();
    for (row, turn) in group.iter() {
        let code = values.get(keys[row].as_usize()).copied();
        let is_null = nulls.is_some_and(|nulls| nulls.is_null(row));
        codes[turn] = if is_null { Some(of_null) } else { code }
            .ok_or_else(|| error!(Value, "{KEY_OUTSIDE}"))?;
    }
    Ok(())
}
