//! Writes named arrays, a piece at a time.

use std::path::Path;

use stridewise::Result;
use stridewise_core::error::{bail, error};
use stridewise_store::location::Location;
use stridewise_table::format::Format;
use stridewise_table::format::bundle::{BundlePlan, Entry, Sink, StoredType};

use super::{Convert, Target};
use crate::input::{Input, Metadata, Named, blame, is_hidden};
use crate::output::{Folder, Protected, Replacing, in_the_way};
use crate::pieces::for_each_piece;
use crate::terminal::numbers::{counted, size};
use crate::terminal::{Progress, tell};

impl Convert {
    /// `names` are those by which `--keep` knows the arrays.
    pub(super) fn write_arrays(
        &self,
        arrays: &dyn Named,
        names: &[&str],
        input: &Input,
        output: &Location,
        target: Target,
    ) -> Result<String> {
        let mut entries = arrays.entries().to_vec();
        let dtypes: Vec<_> = entries.iter().map(|entry| entry.stored.dtype().ok()).collect();
        let casts = self.casts.plan(names, &dtypes).map_err(|error| error.within(input.label()))?;
        for (index, (entry, cast)) in entries.iter_mut().zip(casts).enumerate() {
            if let StoredType::Narrow(_) = entry.stored {
                continue;
            }
            let dtype = entry.stored.dtype().map_err(|cause| {
                error!(Format, "{}: {cause}; --skip leaves it out", arrays.place(index))
            })?;
            *entry = Entry::new(&entry.name, cast.unwrap_or(dtype), &entry.shape)?;
        }
        let progress = Progress::of_bytes("converting", arrays.nbytes());
        let mut fill = |index: usize, sink: &mut Sink<'_>| {
            let cast = entries[index].stored.dtype().ok();
            let copied = arrays.visit(index, &mut |tensor| {
                for_each_piece([&tensor], &mut |[piece]| {
                    match cast.filter(|&dtype| dtype != piece.dtype()) {
                        Some(dtype) => {
                            sink.put(&stridewise::Convert::new().dtype(dtype).run(piece)?.to_ref())?
                        }
                        None => sink.put(&piece.to_ref())?,
                    }
                    progress.advance(piece.layout().nbytes())
                })
            });
            copied.map_err(|error| blame(error, arrays.place(index)))
        };
        let protected = input.protected();
        let mut plan = BundlePlan::new(&entries, input.metadata());
        let (none, format) = (
            Metadata::new(),
            if let Target::Bundle(format) = target { format } else { Format::Npy },
        );
        let lost = plan.check_metadata(format).inspect_err(|_| plan.metadata = &none).err();
        let (count, nbytes) =
            (counted(entries.len(), "tensor"), entries.iter().map(|e| e.nbytes).sum());
        let written = if target == Target::Folder {
            write_folder(output, &entries, &protected, self.replacing, &mut fill)?;
            count
        } else if format == Format::Npy && entries.len() > 1 {
            let stacked = [stacked(arrays, &entries).map_err(|error| error.within(output))?];
            let mut fill_all =
                |_, sink: &mut Sink<'_>| (0..entries.len()).try_for_each(|i| fill(i, sink));
            BundlePlan::new(&stacked, &none).write_to(output, &mut fill_all)?;
            format!("{count} stacked as {:?}", stacked[0].shape)
        } else {
            plan.deflate = self.codec().is_some();
            plan.shard_bytes = self.shard_size.unwrap_or(plan.shard_bytes);
            plan.replaces_other_form = true;
            let stale = plan.stale_files(output).map_err(|error| error.within(output))?;
            let files = plan.locations(output);
            files.iter().chain(&stale).try_for_each(|file| protected.check(file))?;
            self.replacing.check(stale.first())?;
            // The index itself has been looked for.
            files[1..].iter().try_for_each(|shard| self.replacing.check_file(shard))?;
            plan.write_to(output, &mut fill)?;
            count
        };
        drop(progress);
        if let Some(why) = lost {
            tell("note", format!("left out the metadata: {why}"));
        }
        Ok(format!("{written}, {}", size(nbytes)))
    }
}

fn write_folder(
    output: &Location,
    entries: &[Entry],
    inputs: &Protected,
    replacing: Replacing,
    fill: &mut dyn FnMut(usize, &mut Sink<'_>) -> Result<()>,
) -> Result<()> {
    let mut folder = Folder::create(output)?;
    let names = entries.iter().map(|entry| folder.reserve(&entry.name, "npy"));
    let names = names.collect::<Result<Vec<_>>>()?;
    names.iter().try_for_each(|name| inputs.check(&output.join(name)))?;
    folder.check_empty(replacing)?;
    let mut others = folder.earlier.iter().filter(|file| !folder.replaces(file));
    let is_read = |name: &Path| !is_hidden(name) && BundlePlan::format_for(name).is_some();
    if let Some(other) = others.find(|file| is_read(&file.relative)) {
        return Err(in_the_way(other));
    }
    let none = Metadata::new();
    for (index, (entry, name)) in entries.iter().zip(&names).enumerate() {
        let plan = BundlePlan::new(std::slice::from_ref(entry), &none);
        folder.write(name, &plan, &mut |_, sink| fill(index, sink))?;
    }
    folder.commit(inputs, &[])
}

/// The one array that has all of `entries` along a new first axis.
fn stacked(arrays: &dyn Named, entries: &[Entry]) -> Result<Entry> {
    let (first, count) = (&entries[0], entries.len());
    if !arrays.are_rows() {
        let some: Vec<_> = entries.iter().take(4).map(|entry| &entry.name).collect();
        bail!(
            Value,
            "npy holds one tensor, not {count} such as {some:?}: pick one with --only, or write npz"
        );
    }
    if let Some(other) =
        entries.iter().find(|e| (&e.stored, &e.shape) != (&first.stored, &first.shape))
    {
        let [a, b] = [first, other].map(|e| format!("{:?} is {} {:?}", e.name, e.stored, e.shape));
        bail!(
            Value,
            "the rows do not stack, since {a} and {b}: write npz, or pad them with `stridewise batch`"
        );
    }
    Entry::new("", first.stored.dtype()?, &[&[count], &first.shape[..]].concat())
}
