//! A number for each of many strings. A dictionary's values are looked at once, however many rows
//! refer to them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow_array::cast::AsArray;
use arrow_array::types::ArrowDictionaryKeyType;
use arrow_array::{Array, ArrayRef, DictionaryArray, downcast_dictionary_array};
use arrow_buffer::ArrowNativeType;
use stridewise_core::error::{Result, bail, error};
use stridewise_core::memory::try_collect;

use super::entry::{Group, Leaf};
use super::stored::Stored;
use super::{Cells, arrays};
use crate::column::arrow::measure::Starts;

/// What one function has made of the dictionaries of one column.
#[derive(Default)]
pub struct DictionaryCodes {
    /// It only spares work, so its lock is never waited for: a fork may have caught it held.
    known: Mutex<HashMap<Identity, Known>>,
    is_for_scan: bool,
}

impl DictionaryCodes {
    /// For rows that are read through in their stored order. A dictionary is coded when it is met,
    /// and forgotten at the next.
    pub fn for_scan() -> Self {
        Self { is_for_scan: true, ..Self::default() }
    }
}

/// Where a dictionary's offsets and bytes lie, and how many values it has. Arrays that share a
/// dictionary may each wrap those buffers in an array of its own.
type Identity = [usize; 3];

struct Known {
    /// While it lives, no other dictionary has its identity.
    _values: ArrayRef,
    /// How many rows that refer to it have been asked for.
    rows: usize,
    codes: Option<Arc<Vec<i64>>>,
}

impl Cells {
    /// The `code` of the text or bytes in each of `rows`, which are in range, and `of_null` for a
    /// null. `is_run` says that the rows are consecutive. An error does not say in which row it is: [`Cells::text`] does.
    pub fn codes(
        &self,
        rows: &[usize],
        is_run: bool,
        known: &DictionaryCodes,
        of_null: i64,
        code: impl Fn(&[u8]) -> i64,
    ) -> Result<Vec<i64>> {
        let is_text = self.field().is_some_and(|field| arrays::is_text(field.data_type()));
        let coder = Coder { name: &self.name, is_text, known, of_null, code };
        let mut codes = try_collect(rows.iter().map(|_| of_null))?;
        self.entry.for_each_group(rows, is_run, &mut |leaf, group| match leaf {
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
        let group = group.after(stored.first_row());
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
            && Starts::of_strings(dictionary.values()).is_some()
        {
            let known = self.of_dictionary(dictionary.values(), group.len())?;
            return downcast_dictionary_array! {
                array => match known {
                    Some(values) => look_up(array, &values, self.of_null, group, codes),
                    // Too few of the dictionary's values are wanted to code them all.
                    None => self.write_through_keys(array, group, codes),
                },
                _ => unreachable!("it is a dictionary"),
            };
        }
        // Other strings, such as views, cannot be checked as they are read.
        stored.checked(self.name)?;
        group.each(|row, turn| {
            codes[turn] = arrays::stored_bytes(array, row)?.map_or(self.of_null, &self.code);
            Ok(())
        })
    }

    /// For strings that lie end to end, and have not been checked.
    fn write_plain(&self, array: &dyn Array, group: Group<'_>, codes: &mut [i64]) -> Result<()> {
        let (starts, bytes) = Starts::of_strings(array).expect("the strings lie end to end");
        let nulls = array.nulls();
        let is_sound = match &group {
            _ if !self.is_text => true,
            Group::Run { rows, .. } => {
                let all = starts.items(rows.clone());
                bytes.get(all).is_some_and(<[u8]>::is_ascii)
            }
            Group::Listed { .. } => false,
        };
        group.each(|row, turn| {
            codes[turn] = match bytes.get(starts.items(row..row + 1)) {
                _ if nulls.is_some_and(|nulls| nulls.is_null(row)) => self.of_null,
                Some(string) if is_sound || string.is_ascii() || str::from_utf8(string).is_ok() => {
                    (self.code)(string)
                }
                _ => bail!(Value, "a string is damaged"),
            };
            Ok(())
        })
    }

    fn write_through_keys<K: ArrowDictionaryKeyType>(
        &self,
        array: &DictionaryArray<K>,
        group: Group<'_>,
        codes: &mut [i64],
    ) -> Result<()> {
        let mut keys: (Vec<_>, Vec<_>) = Default::default();
        group.each(|row, turn| {
            keys.extend(array.key(row).map(|key| (key, turn)));
            Ok(())
        })?;
        let (rows, turns) = keys;
        if rows.iter().any(|&key| key >= array.values().len()) {
            bail!(Value, "{KEY_OUTSIDE}");
        }
        let keys = Group::Listed { rows: &rows, turns: &turns, first: 0 };
        self.write_plain(array.values(), keys, codes)
    }

    /// The code of each of a dictionary's `values`, once as many rows have been asked for as it has
    /// values. So a large dictionary costs a few rows no more than their own strings do.
    fn of_dictionary(&self, values: &ArrayRef, rows: usize) -> Result<Option<Arc<Vec<i64>>>> {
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
        let DictionaryCodes { known, is_for_scan } = self.known;
        {
            let Ok(mut all) = known.try_lock() else { return Ok(None) };
            if *is_for_scan {
                all.retain(|other, _| *other == identity);
            }
            let new = || Known { _values: values.clone(), rows: 0, codes: None };
            let own = all.entry(identity).or_insert_with(new);
            own.rows += rows;
            if own.codes.is_some() || (own.rows < values.len() && !is_for_scan) {
                return Ok(own.codes.clone());
            }
        }
        let mut codes = try_collect((0..values.len()).map(|_| 0))?;
        self.write_plain(values, Group::Run { rows: 0..values.len(), first_turn: 0 }, &mut codes)?;
        let codes = Arc::new(codes);
        if let Ok(mut all) = known.try_lock() {
            all.entry(identity).and_modify(|own| own.codes = Some(codes.clone()));
        }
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
    if let Group::Run { rows, first_turn } = &group {
        // The nulls are put in afterwards, since a branch for them would often be mispredicted.
        let codes = &mut codes[*first_turn..][..rows.len()];
        let mut pairs = codes.iter_mut().zip(&keys[rows.clone()]);
        if pairs.all(|(code, key)| values.get(key.as_usize()).map(|own| *code = *own).is_some()) {
            if let Some(nulls) = nulls {
                let are_null = !&nulls.inner().slice(rows.start, rows.len());
                are_null.set_indices().for_each(|place| codes[place] = of_null);
            }
            return Ok(());
        }
    }
    group.each(|row, turn| {
        let code = values.get(keys[row].as_usize()).copied();
        let is_null = nulls.is_some_and(|nulls| nulls.is_null(row));
        codes[turn] = if is_null { Some(of_null) } else { code }
            .ok_or_else(|| error!(Value, "{KEY_OUTSIDE}"))?;
        Ok(())
    })
}
