//! One page of a bucket's listing, with its keys letter for letter.

use chrono::{DateTime, Utc};
use serde::Deserialize;
use stridewise_core::error::{Result, error};

use super::provider::Provider;
use super::read::version_of;
use crate::system::Stat;

pub(super) struct Page {
    pub objects: Vec<(String, Stat)>,
    /// Each ends in a slash.
    pub prefixes: Vec<String>,
    /// What to ask for the next page with.
    pub token: Option<String>,
    /// Whether the server says that more follows, which it may do without a token.
    pub is_truncated: bool,
}

impl Page {
    pub fn parse(provider: Provider, xml: &[u8]) -> Result<Self> {
        let page = match provider {
            Provider::Azure => quick_xml::de::from_reader::<_, AzurePage>(xml).map(Self::from),
            _ => quick_xml::de::from_reader::<_, S3Page>(xml).map(Self::from),
        };
        let mut page =
            page.map_err(|_| error!(Io, "the reply is no listing: check the endpoint"))?;
        page.token.take_if(|token| token.is_empty());
        Ok(page)
    }

    /// The greatest key or prefix.
    pub fn last(&self) -> Option<&String> {
        self.objects.iter().map(|(key, _)| key).chain(&self.prefixes).max()
    }
}

/// The reply to ListObjectsV2, which Google gives too.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct S3Page {
    #[serde(default)]
    contents: Vec<S3Object>,
    #[serde(default)]
    common_prefixes: Vec<Prefix>,
    next_continuation_token: Option<String>,
    #[serde(default)]
    is_truncated: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct S3Object {
    key: String,
    size: usize,
    last_modified: DateTime<Utc>,
    e_tag: Option<String>,
}

#[derive(Deserialize)]
struct Prefix {
    /// The alias is Azure's.
    #[serde(rename = "Prefix", alias = "Name")]
    name: String,
}

impl From<S3Page> for Page {
    fn from(page: S3Page) -> Self {
        let entry = |S3Object { key, size, last_modified, e_tag }| {
            (key, Stat { size, version: version_of(e_tag, last_modified.timestamp()) })
        };
        Self {
            objects: page.contents.into_iter().map(entry).collect(),
            prefixes: page.common_prefixes.into_iter().map(|one| one.name).collect(),
            token: page.next_continuation_token,
            is_truncated: page.is_truncated,
        }
    }
}

/// The reply to List Blobs.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AzurePage {
    blobs: AzureBlobs,
    next_marker: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AzureBlobs {
    #[serde(default)]
    blob: Vec<AzureBlob>,
    #[serde(default)]
    blob_prefix: Vec<Prefix>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AzureBlob {
    name: String,
    properties: AzureProperties,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct AzureProperties {
    #[serde(rename = "Content-Length")]
    size: usize,
    etag: String,
    resource_type: Option<String>,
}

impl From<AzurePage> for Page {
    fn from(page: AzurePage) -> Self {
        // An account with real folders lists them as blobs. With a slash they read as markers.
        let entry = |AzureBlob { name, properties }| {
            let is_folder = properties.resource_type.as_deref() == Some("directory");
            let key = if is_folder { name + "/" } else { name };
            (key, Stat { size: properties.size, version: properties.etag })
        };
        Self {
            objects: page.blobs.blob.into_iter().map(entry).collect(),
            prefixes: page.blobs.blob_prefix.into_iter().map(|one| one.name).collect(),
            token: page.next_marker,
            is_truncated: false,
        }
    }
}
