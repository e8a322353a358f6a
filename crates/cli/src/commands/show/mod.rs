//! `stridewise show`

pub(crate) mod batch;
mod colours;
mod sheet;
mod tile;

use std::path::PathBuf;

use stridewise::{DecodeImage, ImageMode, OnBroken, Result, Table, Tensor};
use stridewise_core::error::bail;
use stridewise_table::format::bundle::StoredType;

use crate::input::{
    Access, Arrays, Images, Input, Named, Selection, Survey, Tables, blame, images,
};
use crate::output::{Replacing, check_not_read_with};
use crate::terminal::Report;
use crate::terminal::numbers::counted;
use colours::Palette;
use tile::Tile;

/// How many images are whole in memory at a time.
const DECODED_AT_ONCE: usize = 16;
const MOST_TILES: u16 = 4096;

/// Draw a PNG: a sheet of the images in a file, or heat maps of other tensors
#[derive(clap::Args)]
#[command(after_help = "\
An image is a tensor of three axes whose last or first has 1, 3 or 4 channels, or a uint8 matrix. Of a
table, a column of encoded images is drawn, or else the column with the most axes.

Examples:
  stridewise show photos.parquet sheet.png
  stridewise show speech.arrow sheet.png --start 100 --limit 16
  stridewise show model.safetensors weights.png --only '*.0.attention.*.weight'")]
pub(crate) struct Show {
    /// A file, a folder, a quoted glob or a URL
    path: PathBuf,

    /// The picture to write
    #[arg(value_name = "OUT.png")]
    output: PathBuf,

    #[command(flatten)]
    selection: Selection,

    /// Begin at this row, this tensor, or this image of a lone tensor
    #[arg(long, value_name = "N", default_value_t = 0)]
    start: usize,

    /// Draw at most this many
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=i64::from(MOST_TILES)))]
    limit: u16,

    #[command(flatten)]
    replacing: Replacing,

    #[command(flatten)]
    access: Access,
}

/// Tensors that share a scale of colours and of size. A null row keeps its place.
struct Group {
    title: String,
    views: Vec<Option<Tensor>>,
    /// Whether the views are the lines of one heat map, and not a tile each.
    are_lines: bool,
}

impl Show {
    pub fn run(self) -> Result<()> {
        let output = self.access.locate(&self.output)?;
        sheet::check_name(&output)?;
        let input = Input::open_one(&self.path, &self.selection, &self.access)?;
        input.protected().check(&output)?;
        if matches!(&input, Input::Tables(tables) if tables.are_image_files()) {
            let is_visible = |name: &str| !name.starts_with('.');
            check_not_read_with(&output, &self.access.locate(&self.path)?, is_visible)?;
        }
        self.replacing.check_file(&output)?;
        let groups = match &input {
            Input::Tables(tables) => self.of_tables(tables)?,
            Input::Arrays(arrays) => self.of_arrays(arrays)?,
        };
        let count = |group: &Group| if group.are_lines { 1 } else { group.views.len() };
        let side = sheet::tile_side(groups.iter().map(count).sum());
        let (mut pictures, mut lines) = (Vec::new(), Vec::new());
        for Group { title, views, are_lines } in groups {
            let tiles =
                if are_lines { Tile::of_lines(&views, side) } else { Tile::of_each(&views, side) };
            let tiles = tiles.map_err(|error| blame(error, input.label()))?;
            let palette = Palette::for_tiles(&tiles);
            let places = match (pictures.len() + 1, tiles.len()) {
                (first, 1) => first.to_string(),
                (first, count) => format!("{first}..{}", first + count - 1),
            };
            lines.push(vec![places, title, palette.to_string()]);
            pictures.extend(sheet::paint(&tiles, &palette, side));
        }
        if pictures.is_empty() {
            let past = if self.start > 0 { " past --start" } else { "" };
            bail!(Value, "{}: there is no tensor to draw{past}", input.label());
        }
        let (width, height) = sheet::write(&output, &pictures).map_err(|e| e.within(&output))?;
        let tiles = counted(pictures.len(), "tile");
        let mut report = Report::new(format!("{output}: {tiles}, {width} x {height} pixels"));
        report.grid(&[">tile", "shows", "colours"], lines);
        report.print()
    }

    fn of_tables(&self, tables: &Tables) -> Result<Vec<Group>> {
        let (binary_names, children) = (tables.binary_names(), tables.tensor_children());
        let mut names = tables.tensor_names();
        if names.is_empty() {
            names.extend(children.iter().map(String::as_str));
        }
        let read: Vec<_> =
            names.iter().copied().chain(binary_names.iter().map(String::as_str)).collect();
        let end = self.start.saturating_add(self.limit.into());
        let rows = tables.read_rows(self.start..end, &read)?;
        let mut survey = Survey::new(tables, &[])?.with_images();
        survey.add(&rows)?;
        if let Some(images) = survey.finish().images.first() {
            let group = self.of_images(&rows, images).map_err(|e| blame(e, &tables.label))?;
            return Ok(vec![group]);
        }
        let mut columns = Vec::new();
        for name in names {
            let Some(column) = tables.tensors(&rows, name)? else { continue };
            let views = (0..column.len()).map(|row| column.get(row));
            columns.push((name, views.collect::<Result<Vec<_>>>()?));
        }
        tables.require_tensors(!columns.is_empty())?;
        let bulk = |rows: &[Option<Tensor>]| {
            rows.iter().flatten().map(|row| (row.shape().len(), row.layout().size())).max()
        };
        let best = columns.into_iter().rev().max_by_key(|(_, rows)| bulk(rows));
        let group = |(name, rows): (&str, Vec<_>)| self.of_rows(&format!("column {name:?}"), rows);
        best.filter(|(_, rows)| !rows.is_empty()).map(group).into_iter().collect()
    }

    /// Decodes images, and shrinks each that is larger than a tile. A broken one leaves a gap.
    fn of_images(&self, rows: &Table, found: &Images) -> Result<Group> {
        let (side, mut views) = (sheet::tile_side(rows.len()), Vec::new());
        let all: Vec<_> = (0..rows.len() as i64).collect();
        for some in all.chunks(DECODED_AT_ONCE) {
            let how = DecodeImage::new().mode(ImageMode::Rgba).errors(OnBroken::Null);
            for image in images::decode(rows, some, &found.name, how)? {
                views.push(image.map(|image| tile::shrunk(image, side)).transpose()?);
            }
        }
        self.of_rows(&format!("column {:?}", found.name), views)
    }

    fn of_arrays(&self, arrays: &Arrays) -> Result<Vec<Group>> {
        let (entries, limit) = (arrays.entries(), usize::from(self.limit));
        let is_ours = |&index: &usize| matches!(entries[index].stored, StoredType::Known(_));
        let all: Vec<_> = (0..entries.len()).filter(is_ours).collect();
        let chosen = &all[if all.len() == 1 { 0 } else { self.start.min(all.len()) }..];
        let chosen = &chosen[..chosen.len().min(limit)];
        let kind = |&index: &usize| (&entries[index].stored, entries[index].shape.len());
        if arrays.are_rows()
            && chosen.len() > 1
            && chosen.iter().all(|i| kind(i) == kind(&chosen[0]))
        {
            let rows = chosen.iter().map(|&index| arrays.get(index).map(Some));
            return Ok(vec![self.of_rows(&arrays.label, rows.collect::<Result<_>>()?)?]);
        }
        let mut groups = Vec::new();
        for &index in chosen {
            let (entry, start) = (&entries[index], if all.len() == 1 { self.start } else { 0 });
            let planes = tile::planes(&arrays.get(index)?, start, limit / chosen.len())?;
            let title = format!("{} {} {:?}", entry.name, entry.stored, entry.shape);
            if !planes.is_empty() {
                groups.push(Group {
                    title,
                    views: planes.into_iter().map(Some).collect(),
                    are_lines: false,
                });
            }
        }
        Ok(groups)
    }

    /// Vectors and numbers make one heat map. Any other row gives its first image or matrix.
    fn of_rows(&self, source: &str, rows: Vec<Option<Tensor>>) -> Result<Group> {
        let title = format!("rows {}..{} of {source}", self.start, self.start + rows.len() - 1);
        let are_lines = rows.iter().flatten().all(|row| row.shape().len() < 2);
        let first =
            |row: Option<Tensor>| row.map_or(Ok(None), |row| Ok(tile::planes(&row, 0, 1)?.pop()));
        Ok(Group { title, views: rows.into_iter().map(first).collect::<Result<_>>()?, are_lines })
    }
}
