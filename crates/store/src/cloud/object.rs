//! From a URL to a client and a key.

use std::sync::Arc;

use object_store::GetOptions;
use object_store::path::Path as Key;
use stridewise_core::error::{Result, bail, error};

use super::client::Client;
use super::errors::Failure;
use super::provider::{HTTP_TOKEN, Provider};
use super::settings::Cloud;
use super::web::WebAddress;
use crate::url::{scheme_of, split_query, without_secrets};

/// A file or a folder, with the client that reaches it.
#[derive(Clone)]
pub(super) struct Object {
    pub client: Arc<Client>,
    pub key: Key,
    /// Whether the URL ends at the bucket or in a slash.
    pub is_folder_name: bool,
    /// On the web this stands for the key.
    pub web: Option<WebAddress>,
}

impl Object {
    pub fn at(url: &str, cloud: &Cloud) -> Result<Self> {
        let scheme = scheme_of(url).unwrap_or_default();
        let Some(provider) = Provider::of(&scheme) else { bail!(Value, "not a URL of a store") };
        let config = cloud.config_of(provider)?;
        if provider == Provider::Web {
            let web = WebAddress::parse(url)?;
            if web.has_login() && config.get(HTTP_TOKEN).is_some() {
                bail!(Value, "the URL has a login, and the storage options a token: leave one out");
            }
            let client = Client::shared(provider, web.origin(), config)?;
            let is_folder_name = split_query(url).0.ends_with('/');
            return Ok(Self { client, key: Key::ROOT, is_folder_name, web: Some(web) });
        }
        if without_secrets(url) != split_query(url).0 {
            bail!(Value, "a bucket's URL takes no password: pass it among the storage options");
        }
        let rest = &url[scheme.len() + "://".len()..];
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.@$".contains(letter);
        if bucket.is_empty() || !bucket.chars().all(is_allowed) {
            bail!(Value, "no valid name of a bucket follows {scheme}://");
        }
        let is_folder_name = key.is_empty() || key.ends_with('/');
        let key = Key::parse(key).map_err(|_| {
            error!(
                Value,
                "a key cannot have a control character, or a part that is empty, . or ..: rename \
                 the object, or name the other files with a glob or a list"
            )
        })?;
        let client = Client::shared(provider, format!("{scheme}://{bucket}"), config)?;
        Ok(Self { client, key, is_folder_name, web: None })
    }

    /// What every request for this file's bytes or size needs.
    pub fn get_options(&self) -> GetOptions {
        let mut options = GetOptions::default();
        if let Some(web) = &self.web {
            options.extensions.insert(web.clone());
        }
        options
    }

    pub fn explain(&self, error: &object_store::Error) -> Failure {
        Failure::of(error, &self.client.config)
    }
}
