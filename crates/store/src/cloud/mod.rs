//! S3, Google Cloud Storage, Azure and HTTP, through the object_store crate.
//!
//! Only this folder is asynchronous. Its work runs on a runtime of its own, which like its
//! connections belongs to one process.

mod aws;
mod client;
mod config;
mod errors;
mod headers;
mod list;
mod object;
mod page;
mod provider;
mod read;
mod runtime;
mod settings;
mod transport;
mod tries;
mod upload;
mod web;

use std::ops::Range;

use object_store::ObjectStoreExt;
use stridewise_core::error::{Error, Result};
use stridewise_core::memory::Buffer;
use stridewise_core::threads::Task;

use crate::atomic::Ending;
use crate::system::{Contents, FileSystem, Stat};
use crate::url::scheme_of;
use client::Store;
use object::Object;
pub(super) use provider::{Provider, is_known};
pub(super) use settings::Cloud;

impl Cloud {
    /// Starts `work` on the object at `url`.
    fn start<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        url: &str,
        work: impl FnOnce(Object) -> F,
    ) -> Task<T> {
        match Object::at(url, self) {
            Ok(object) => runtime::start(work(object)),
            Err(error) => Task::ready(Err(error)),
        }
    }

    fn writable(&self, url: &str) -> Result<Object> {
        let object = Object::at(url, self)?;
        if object.web.is_some() {
            let message = "http(s):// is read only: write to a path, or to s3://, gs:// or az://";
            return Err(Error::os(libc::EROFS, message));
        }
        if object.is_folder_name {
            return Err(Error::os(libc::EISDIR, "this names a bucket or a folder, not a file"));
        }
        Ok(object)
    }
}

impl FileSystem for Cloud {
    fn stat(&self, name: &str) -> Task<Stat> {
        self.start(name, read::stat)
    }

    fn is_folder(&self, name: &str) -> Result<bool> {
        self.start(name, list::is_folder).wait()
    }

    fn list(&self, folder: &str, recursive: bool) -> Task<Contents> {
        self.start(folder, |object| list::contents(object, recursive))
    }

    fn list_on_a_guess(&self, name: &str) -> Option<Task<Contents>> {
        Some(self.list(name, false))
    }

    fn read(&self, name: &str, stat: &Stat, range: Range<usize>) -> Task<Buffer> {
        self.start(name, |object| read::bytes(object, stat.clone(), range))
    }

    fn store_of(&self, name: &str) -> Option<String> {
        let config = self.config_of(Provider::of(&scheme_of(name)?)?).ok()?;
        Some(format!("{:?}", [config.endpoint(), config.get("azure_storage_account_name")]))
    }

    fn create(&self, name: &str) -> Result<Ending> {
        Ok(Ending::Upload(Box::new(upload::Multipart::new(self.writable(name)?)?)))
    }

    fn remove(&self, name: &str) -> Result<()> {
        let object = self.writable(name)?;
        let remove = async move {
            let key = &object.key;
            let delete = |store: Store| async move { store.files.delete(key).await };
            Ok(object.request(object.stage_of_writing(), delete).await?)
        };
        runtime::start(remove).wait()
    }
}
