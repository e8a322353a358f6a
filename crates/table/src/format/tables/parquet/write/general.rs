//! The chunks that the parquet crate encodes, with a checksum added to each page.
//!
//! The crate writes none. It hands each page to a store, first its header and then its contents, so
//! we give it stores of our own and put the chunk together from those.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::{Arc, Mutex};

use arrow_buffer::Buffer;
use bytes::Bytes;
use parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowRowGroupWriterFactory, PageKey, PageStore, PageStoreArgs,
    PageStoreFactory,
};
use parquet::errors::{ParquetError, Result as ParquetResult};
use stridewise_core::error::{Result, bail};
use stridewise_core::guard::guarded;
use stridewise_core::threads::lock;

use super::blocks::{Blocks, ClosedChunk};
use super::page::{checksum, total};
use crate::format::tables::parquet::ids::{page_header, page_type};
use crate::format::tables::parquet::thrift::{Value, field_header, kind, put_struct, zigzag};

/// The headers and contents of one leaf's pages, in turn.
#[derive(Clone, Debug, Default)]
struct Store(Arc<Mutex<Vec<Bytes>>>);

impl PageStore for Store {
    fn put(&mut self, bytes: Bytes) -> ParquetResult<PageKey> {
        let mut all = lock(&self.0);
        all.push(bytes);
        Ok(PageKey::new(all.len() as u64 - 1))
    }

    fn take(&mut self, _key: PageKey) -> ParquetResult<Bytes> {
        Err(ParquetError::General("pages leave their store only with a checksum".into()))
    }
}

/// The stores that the crate has asked for and no writer has claimed yet, by their leaves' numbers.
#[derive(Debug, Default)]
pub(super) struct Stores(Mutex<BTreeMap<usize, Store>>);

impl PageStoreFactory for Stores {
    fn create(&self, leaf: &PageStoreArgs<'_>) -> ParquetResult<Box<dyn PageStore>> {
        let store = Store::default();
        lock(&self.0).insert(leaf.column_index(), store.clone());
        Ok(Box::new(store))
    }
}

impl Stores {
    /// A writer for each leaf of row group `index`, from the `factory` that was given these stores.
    pub fn writers(
        &self,
        factory: &ArrowRowGroupWriterFactory,
        index: usize,
    ) -> Result<Vec<GeneralWriter>> {
        let writers = guarded(|| factory.create_column_writers(index))?;
        let stores = take(&mut *lock(&self.0)).into_values();
        if stores.len() != writers.len() {
            bail!(Value, "the parquet crate did not ask for a store for each leaf");
        }
        let pairs = writers.into_iter().zip(stores);
        Ok(pairs.map(|(writer, store)| GeneralWriter { writer, store }).collect())
    }
}

pub(super) struct GeneralWriter {
    pub writer: ArrowColumnWriter,
    store: Store,
}

impl GeneralWriter {
    /// Encodes what is left.
    pub fn close(self) -> Result<ClosedChunk> {
        let mut summary = guarded(|| self.writer.close())?.close().clone();
        let mut dictionary = Vec::new();
        let mut pages = Vec::new();
        for [header, contents] in take(&mut *lock(&self.store.0)).as_chunks().0 {
            let contents = Buffer::from(contents.clone());
            let (page_type, header) = with_checksum(header, &contents)?;
            // The dictionary is complete last, but comes first in the file.
            match page_type {
                page_type::DICTIONARY_PAGE => dictionary = vec![header, contents],
                _ => pages.push([header, contents]),
            }
        }
        let first_page = total(&dictionary) as i64;
        let mut offset = first_page;
        let locations = summary.offset_index.iter_mut().flat_map(|index| &mut index.page_locations);
        for (location, page) in locations.zip(&pages) {
            location.offset = offset;
            location.compressed_page_size = total(page) as i32;
            offset += total(page) as i64;
        }
        let dictionary_offset = (!dictionary.is_empty()).then_some(0);
        let blocks: Vec<_> = dictionary.into_iter().chain(pages.into_iter().flatten()).collect();
        let stored = total(&blocks) as i64;
        let added = stored - summary.metadata.compressed_size();
        let uncompressed = summary.metadata.uncompressed_size() + added;
        let metadata = (summary.metadata.into_builder())
            .set_total_compressed_size(stored)
            .set_total_uncompressed_size(uncompressed)
            .set_dictionary_page_offset(dictionary_offset)
            .set_data_page_offset(first_page);
        summary.metadata = guarded(|| metadata.build())?;
        summary.bytes_written = stored as u64;
        Ok(ClosedChunk { blocks: Blocks::new(blocks.into_iter()), summary })
    }
}

/// The type of a page, and its `header` with the checksum of its `contents`.
///
/// The header begins with the three integers whose ids come before the checksum's. A field gives its
/// id as a step from the one before, so the field after the checksum takes a step less.
fn with_checksum(header: &[u8], contents: &Buffer) -> Result<(usize, Buffer)> {
    let mut rest = header;
    let mut integers = [0; page_header::CRC - 1];
    for integer in &mut integers {
        if rest.split_off_first() != Some(&field_header(1, kind::I32)) {
            bail!(
                Value,
                "the parquet crate wrote a page header that does not begin with its sizes"
            );
        }
        *integer = zigzag(&mut rest)?;
    }
    let mut amended = header[..header.len() - rest.len()].to_vec();
    let Some(next) = rest.split_off_first().filter(|&&next| next >= field_header(2, 0)) else {
        bail!(Value, "the parquet crate wrote a page header without room for a checksum");
    };
    put_struct(&mut amended, &[(1, Value::I32(checksum(std::slice::from_ref(contents))))]);
    // The header goes on where that struct stopped.
    amended.pop();
    amended.push(next - field_header(1, 0));
    amended.extend(rest);
    Ok((integers[page_header::TYPE - 1] as usize, amended.into()))
}
