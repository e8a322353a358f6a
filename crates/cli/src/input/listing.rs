//! Tells from its files what kind of input a source is.

use std::path::Path;

use stridewise::{LazyTable, Result, WriteOptions};
use stridewise_store::file::StoredFile;
use stridewise_store::location::Location;
use stridewise_store::system::is_absent;
use stridewise_store::walk::{Found, Listed};
use stridewise_table::format::Format;
use stridewise_table::format::bundle::{BundlePlan, checkpoint_files};
use stridewise_table::format::tables::listing::{
    dataset_at, is_megatron_name, is_uncounted_name, split_folder,
};

use super::Access;

const IMAGE_EXTENSIONS: [&str; 8] = ["jpg", "jpeg", "png", "webp", "bmp", "tif", "tiff", "gif"];

/// Files of arrays, in natural order.
pub(super) struct Bundles {
    pub files: Vec<StoredFile>,
    /// Whether a folder or a glob stood for them.
    pub are_listed: bool,
}

/// The files of arrays that `source` names; `None` if it is for the reader of tables to open or to
/// refuse.
pub(super) fn bundles_of(source: &Location, access: &Access) -> Result<Option<Bundles>> {
    let found = match source.find() {
        Err(error) if is_absent(&error) && dataset_at(source)?.is_some() => return Ok(None),
        found => found.map_err(|error| error.within(source))?,
    };
    let is_folder = matches!(found, Found::Folder);
    let mut listed = match found {
        Found::File(file) if is_image(source.path()) || is_megatron_name(source.path()) => {
            let is_bundle = Format::of(&file).is_ok_and(|format| !format.is_table());
            return Ok(is_bundle.then(|| Bundles { files: vec![file], are_listed: false }));
        }
        Found::File(file) if may_be_uncounted(&file, access) => return Ok(None),
        Found::File(file) if Format::of(&file)?.is_table() => return Ok(None),
        Found::File(file) => return Ok(Some(Bundles { files: vec![file], are_listed: false })),
        _ if access.format().is_some() => return Ok(None),
        Found::Folder => source.children().map_err(|error| error.within(source))?,
        Found::Matches(listed) => listed,
    };
    listed.retain(|listed| !is_hidden(&listed.relative));
    let tables = listed.iter().filter_map(|file| WriteOptions::format_for(&file.relative)).count();
    listed.retain(|listed| BundlePlan::format_for(&listed.relative).is_some());
    if listed.len() <= tables {
        return Ok(None);
    }
    if !access.is_look {
        LazyTable::check_one_split(&listed).map_err(|error| error.within(source))?;
    }
    let files = checkpoint_files(listed, is_folder).map_err(|error| error.within(source))?;
    Ok(Some(Bundles { files, are_listed: true }))
}

/// Whether a file's name or `--format` says that it is JSON, CSV or tar, whose contents do not tell.
fn may_be_uncounted(file: &StoredFile, access: &Access) -> bool {
    let path = file.location().path();
    BundlePlan::format_for(path).is_none() && (is_uncounted_name(path) || access.format().is_some())
}

/// Whether `source` is one file that is named as an image, and is nothing else by its contents.
pub(super) fn is_picture(source: &Location) -> bool {
    is_image(source.path()) && source.open().is_ok_and(|file| Format::of(&file).is_err())
}

/// The images in or below `source`, of the configuration and the split that are asked for.
pub(super) fn pictures_of(source: &Location, access: &Access) -> Result<Vec<Listed>> {
    let mut folder = source.clone();
    if let Some(config) = &access.config {
        folder = folder.join(config);
    }
    if let Some(split) = &access.split {
        folder = split_folder(&folder, split).map_err(|error| error.within(&folder))?;
    }
    let mut listed = folder.files_under()?;
    listed.retain(|listed| is_image(&listed.relative));
    Ok(listed)
}

pub(crate) fn is_hidden(file: &Path) -> bool {
    file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_image(file: &Path) -> bool {
    let extension = file.extension().unwrap_or_default();
    IMAGE_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}
