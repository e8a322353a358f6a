//! Sums up the shapes in columns of tensors, encoded images and encoded audio as their rows pass.

use stridewise::{Column, DType, Result, Table};
use stridewise_core::error::bail;

use super::{Clips, Images, Tables, stored};
use crate::shapes::{Shapes, for_each_shape};

/// A column of tensors, read through once.
pub(crate) struct Surveyed {
    pub name: String,
    pub dtype: DType,
    pub shapes: Shapes,
}

pub(crate) struct Survey<'a> {
    tables: &'a Tables,
    columns: Vec<Tally>,
    /// The columns that may turn out to hold images, or audio.
    pub images: Vec<Images>,
    clips: Vec<Clips>,
}

/// The columns that did hold tensors, images and audio.
pub(crate) struct Findings {
    pub tensors: Vec<Surveyed>,
    pub images: Vec<Images>,
    pub clips: Vec<Clips>,
}

struct Tally {
    found: Surveyed,
    /// The count and the rank of rows that came with nothing but other empty lists of lists.
    empty_lists: (usize, usize),
}

impl Surveyed {
    pub fn nbytes(&self) -> usize {
        self.shapes.elements.saturating_mul(self.dtype.size())
    }
}

impl<'a> Survey<'a> {
    /// Starts on the columns or structs' children of these names, whose type is that of tensors.
    pub fn new(tables: &'a Tables, names: &[&str]) -> Result<Self> {
        let mut columns = Vec::new();
        for &name in names {
            if let Some(column) = tables.tensors(&tables.schema, name)? {
                let (name, dtype) = (name.to_owned(), column.dtype());
                let found = Surveyed { name, dtype, shapes: Shapes::default() };
                columns.push(Tally { found, empty_lists: (0, 0) });
            }
        }
        Ok(Self { tables, columns, images: Vec::new(), clips: Vec::new() })
    }

    /// Also looks for columns of encoded images.
    pub fn with_images(self) -> Self {
        Self { images: self.tables.binary_names().into_iter().map(Images::new).collect(), ..self }
    }

    /// Starts on all that may hold tensors, images or audio, structs' children included.
    pub fn of_all(tables: &'a Tables, decodes_clips: bool) -> Result<Self> {
        let children = tables.tensor_children();
        let mut names = tables.tensor_names();
        names.extend(children.iter().map(String::as_str));
        let clips = tables.binary_names().into_iter().map(|name| Clips::new(name, decodes_clips));
        Ok(Self { clips: clips.collect(), ..Self::new(tables, &names)?.with_images() })
    }

    /// The columns that it must be given.
    pub fn names(&self) -> Vec<String> {
        let tensors = self.columns.iter().map(|column| &column.found.name);
        tensors.chain(self.images.iter().map(|images| &images.name)).cloned().collect()
    }

    /// Reads through every chosen column of tensors.
    pub fn of(tables: &'a Tables) -> Result<Vec<Surveyed>> {
        let names = tables.tensor_names();
        let mut survey = Self::new(tables, &names)?;
        tables.for_each("reading", &names, |rows| survey.add(&rows))?;
        Ok(survey.finish().tensors)
    }

    pub fn add(&mut self, rows: &Table) -> Result<()> {
        self.images.iter_mut().try_for_each(|images| images.add(rows))?;
        for Tally { found: Surveyed { name, dtype, shapes }, empty_lists } in &mut self.columns {
            let Some(column) = self.tables.tensors(rows, name)? else { continue };
            if column.dtype() != *dtype {
                let (label, other) = (&self.tables.label, column.dtype());
                bail!(Format, "{label}: column {name:?} holds {dtype}, and then {other}");
            }
            if has_values(&column)? || !stored::is_plain(&self.tables.schema, name) {
                shapes.add_column(&column)?;
                continue;
            }
            for_each_shape(&column, |shape| match shape {
                Some(shape @ [0, .., 0]) => *empty_lists = (empty_lists.0 + 1, shape.len()),
                _ => shapes.add(shape),
            })?;
        }
        self.clips.iter_mut().try_for_each(|clips| clips.add(rows))
    }

    pub fn finish(mut self) -> Findings {
        self.images.retain(Images::are_images);
        self.clips.retain(Clips::are_clips);
        let mut tensors = Vec::new();
        for Tally { mut found, empty_lists: (count, rank) } in self.columns {
            if count > 0 {
                found.shapes.add_empty_lists(count, rank);
            }
            if !self.tables.irregular().contains_key(&found.name) {
                tensors.push(found);
            }
        }
        Findings { tensors, images: self.images, clips: self.clips }
    }
}

fn has_values(column: &Column) -> Result<bool> {
    for row in 0..column.len() {
        if column.get(row)?.is_some_and(|tensor| tensor.layout().size() > 0) {
            return Ok(true);
        }
    }
    Ok(false)
}
