//! The folders of a bucket, which are only the starts of its keys.

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::client::Object;
use super::read::stat_of;
use super::runtime::turn;
use super::web::cannot_list;
use crate::Result;
use crate::store::system::Contents;

/// How many empty objects are looked at together.
const CHECKED_AT_ONCE: usize = 16;

pub(super) async fn is_folder(folder: Object) -> Result<bool> {
    if folder.web.is_some() {
        return Ok(false);
    }
    let _turn = turn().await;
    let first = folder.store().list(Some(&folder.key)).try_next().await;
    Ok(first.map_err(|error| folder.explain(error))?.is_some() || folder.key.is_root())
}

pub(super) async fn contents(folder: Object, recursive: bool) -> Result<Contents> {
    if folder.web.is_some() {
        return Err(cannot_list());
    }
    let _turn = turn().await;
    let listed = if recursive {
        let objects = folder.store().list(Some(&folder.key)).try_collect().await;
        objects.map(|objects| (objects, Vec::new()))
    } else {
        let level = folder.store().list_with_delimiter(Some(&folder.key)).await;
        level.map(|level| (level.objects, level.common_prefixes))
    };
    let (objects, prefixes): (Vec<ObjectMeta>, _) =
        listed.map_err(|error| folder.explain(error))?;
    let below = |key: &Key| {
        let rest = key.as_ref().strip_prefix(folder.key.as_ref())?;
        let rest = if folder.key.is_root() { rest } else { rest.strip_prefix('/')? };
        (!rest.is_empty()).then(|| rest.to_owned())
    };
    let (doubtful, mut objects): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(may_mark_a_folder);
    let checks: Vec<_> = doubtful.into_iter().map(|object| if_file(&folder, object)).collect();
    let mut checks = stream::iter(checks).buffered(CHECKED_AT_ONCE);
    while let Some(object) = checks.try_next().await? {
        objects.extend(object);
    }
    let file = |object: &ObjectMeta| Some((below(&object.location)?, stat_of(object)));
    let files = objects.iter().filter_map(file).collect();
    Ok(Contents { files, folders: prefixes.iter().filter_map(below).collect() })
}

/// Consoles make a folder by writing an empty object whose key ends in a slash, and object_store
/// lists that without the slash. Spark's many `_SUCCESS` files are known to be none.
fn may_mark_a_folder(object: &ObjectMeta) -> bool {
    object.size == 0 && object.location.filename() != Some("_SUCCESS")
}

async fn if_file(folder: &Object, object: ObjectMeta) -> Result<Option<ObjectMeta>> {
    if object.location == folder.key {
        return Ok(None);
    }
    match folder.store().head(&object.location).await {
        Ok(_) => Ok(Some(object)),
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(folder.explain(error)),
    }
}
