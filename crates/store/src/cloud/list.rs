//! The folders of a bucket, which are only the starts of its keys.
//!
//! A key that no request can name, such as `a//b`, is listed like any other. So it does no harm
//! unless it is chosen, and then reading it fails, and no rows go missing unseen.

use std::collections::{BTreeSet, HashSet};

use object_store::list::PaginatedListOptions;
use stridewise_core::error::{Result, bail};

use super::client::Store;
use super::object::Object;
use super::page::Page;
use super::transport::{Listing, RawPage};
use super::web::cannot_list;
use crate::retry::Stage;
use crate::system::{Contents, Stat};

/// Hadoop ends the name of an empty object with this, to stand for a folder.
const HADOOP_MARKER: &str = "_$folder$";

pub(super) async fn is_folder(folder: Object) -> Result<bool> {
    if folder.web.is_some() {
        return Ok(false);
    }
    let mut pages = Pages::new(&folder, prefix_of(&folder), true);
    pages.options.max_keys = Some(1);
    while let Some(page) = pages.next().await? {
        if page.last().is_some() {
            return Ok(true);
        }
    }
    Ok(folder.key.is_root())
}

pub(super) async fn contents(folder: Object, recursive: bool) -> Result<Contents> {
    if folder.web.is_some() {
        return Err(cannot_list());
    }
    let prefix = prefix_of(&folder);
    let mut files = Vec::new();
    let mut folders = BTreeSet::new();
    let mut waiting = vec![Pages::new(&folder, prefix.clone(), recursive)];
    while let Some(mut pages) = waiting.pop() {
        while let Some(page) = pages.next().await? {
            let below =
                |(key, stat): (String, Stat)| Some((key.strip_prefix(&prefix)?.into(), stat));
            files.extend(page.objects.into_iter().filter_map(below));
            for start in page.prefixes {
                match start.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix('/')) {
                    Some(name) if is_nameable(name) => _ = folders.insert(name.to_owned()),
                    // No URL could list this folder later, so its files are given now.
                    Some(_) => waiting.push(Pages::new(&folder, start, true)),
                    None => {}
                }
            }
        }
    }
    remove_markers(&mut files, &mut folders);
    Ok(Contents {
        files,
        folders: if recursive { Vec::new() } else { folders.into_iter().collect() },
    })
}

fn prefix_of(folder: &Object) -> String {
    if folder.key.is_root() { String::new() } else { format!("{}/", folder.key) }
}

fn is_nameable(name: &str) -> bool {
    !name.is_empty() && object_store::path::PathPart::parse(name).is_ok()
}

/// Takes out the objects that only stand for folders. Tools write them with a slash at the end, or
/// as empty objects with Hadoop's ending or with the folder's very name.
fn remove_markers(files: &mut Vec<(String, Stat)>, folders: &mut BTreeSet<String>) {
    let empty = files.iter().filter(|(_, stat)| stat.size == 0);
    let empty: HashSet<&str> = empty.map(|(name, _)| name.as_str()).collect();
    let above =
        files.iter().flat_map(|(name, _)| name.match_indices('/').map(|(at, _)| &name[..at]));
    let all_folders = above.chain(folders.iter().map(String::as_str));
    let namesakes: HashSet<String> =
        all_folders.filter(|name| empty.contains(name)).map(str::to_owned).collect();
    files.retain(|(name, stat)| {
        let marked = name.strip_suffix(HADOOP_MARKER).filter(|_| stat.size == 0);
        let marked = marked.or(name.strip_suffix('/'));
        folders.extend(marked.filter(|name| is_nameable(name)).map(str::to_owned));
        marked.is_none() && !name.is_empty() && !namesakes.contains(name)
    });
}

/// The pages of one listing.
struct Pages<'a> {
    folder: &'a Object,
    prefix: String,
    options: PaginatedListOptions,
    stage: Stage,
    is_finished: bool,
}

impl<'a> Pages<'a> {
    fn new(folder: &'a Object, prefix: String, recursive: bool) -> Self {
        let delimiter = (!recursive).then_some("/".into());
        let mut options = PaginatedListOptions { delimiter, ..Default::default() };
        options.extensions.insert(Listing);
        Self { folder, prefix, options, stage: Stage::Opening, is_finished: false }
    }

    async fn next(&mut self) -> Result<Option<Page>> {
        if self.is_finished {
            return Ok(None);
        }
        let prefix = Some(self.prefix.as_str()).filter(|prefix| !prefix.is_empty());
        let options = &self.options;
        let list = |store: Store| async move {
            store.bucket()?.list_paginated(prefix, options.clone()).await
        };
        let reply = self.folder.request(self.stage, list).await?;
        let Some(RawPage(xml)) = reply.result.extensions.get() else {
            bail!(Io, "the listing has no reply");
        };
        let page = Page::parse(self.folder.client.provider, xml)?;
        self.advance(&page)?;
        Ok(Some(page))
    }

    /// A server that gives no token is asked for what follows its last key, which it may ignore.
    fn advance(&mut self, page: &Page) -> Result<()> {
        let options = &mut self.options;
        let needs_offset = page.is_truncated && page.token.is_none();
        let repeats_token = page.token.is_some() && page.token == options.page_token;
        let repeats_keys = options.offset.as_ref().is_some_and(|offset| {
            page.objects.iter().any(|(key, _)| key <= offset)
                || page.prefixes.iter().any(|prefix| prefix < offset)
        });
        let is_stuck = needs_offset && page.last() <= options.offset.as_ref();
        if repeats_token || repeats_keys || is_stuck {
            bail!(
                Io,
                "the server cuts its listing short, and cannot give the rest: pass a list of the \
                 files' URLs"
            );
        }
        options.offset = page.last().filter(|_| needs_offset).cloned();
        options.page_token.clone_from(&page.token);
        self.stage = Stage::Open;
        self.is_finished = page.token.is_none() && !page.is_truncated;
        Ok(())
    }
}
