//! From a URL to a client and a key.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::http::HttpBuilder;
use object_store::path::Path as Key;
use object_store::{BackoffConfig, ClientOptions, GetOptions, ObjectStore, RetryConfig};

use super::errors::explain;
use super::settings::{Config, MAX_RETRIES, Provider, Settings};
use super::transport::Transport;
use super::web::WebAddress;
use crate::internal::{ErrorMethods, PerProcess, lock};
use crate::store::url::{scheme_of, split_query, without_secrets};
use crate::{Error, Result, bail, error};

const DEFAULT_RETRIES: usize = 10;
/// Ten retries take about ten seconds in all.
const BACKOFF: BackoffConfig = BackoffConfig {
    init_backoff: Duration::from_millis(100),
    max_backoff: Duration::from_secs(5),
    base: 3.0,
};
/// For a whole request, however slowly it goes. One that stalls is given up much sooner.
const TIMEOUT: Duration = Duration::from_secs(300);
/// Options that change again and again, as tokens do, must not pile up connections.
const MOST_CLIENTS: usize = 64;

/// By bucket or server, and by configuration. Each has its own connections and credentials.
type Clients = HashMap<(String, Config), Arc<Client>>;

static CLIENTS: PerProcess<Mutex<Clients>> = PerProcess::new();

struct Client {
    store: Box<dyn ObjectStore>,
    config: Config,
    retries: usize,
}

/// A file or a folder, with the client that reaches it.
#[derive(Clone)]
pub(super) struct Object {
    client: Arc<Client>,
    pub key: Key,
    /// Whether the URL ends at the bucket or in a slash.
    pub is_folder_name: bool,
    /// On the web this stands for the key.
    pub web: Option<WebAddress>,
}

impl Object {
    pub fn at(url: &str, settings: &Settings) -> Result<Self> {
        let scheme = scheme_of(url).unwrap_or_default();
        let Some(provider) = Provider::of(&scheme) else { bail!(Value, "not a URL of a store") };
        let config = settings.of(provider);
        if provider == Provider::Web {
            let web = WebAddress::parse(url)?;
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
            error!(Value, "a key cannot have a control character, or a part that is empty, . or ..")
        })?;
        let client = Client::shared(provider, format!("{scheme}://{bucket}"), config)?;
        Ok(Self { client, key, is_folder_name, web: None })
    }

    pub fn store(&self) -> &dyn ObjectStore {
        self.client.store.as_ref()
    }

    /// How often a failed request is made again.
    pub fn retries(&self) -> usize {
        self.client.retries
    }

    /// What every request for this file's bytes or size needs.
    pub fn get_options(&self) -> GetOptions {
        let mut options = GetOptions::default();
        if let Some(web) = &self.web {
            options.extensions.insert(web.clone());
        }
        options
    }

    pub fn explain(&self, error: object_store::Error) -> Error {
        explain(error, &self.client.config)
    }
}

impl Client {
    fn shared(provider: Provider, root: String, config: &Config) -> Result<Arc<Self>> {
        let name = (root, config.clone());
        let mut clients = lock(CLIENTS.get());
        if let Some(client) = clients.get(&name) {
            return Ok(client.clone());
        }
        check(config)?;
        let retries = config.get(MAX_RETRIES).map_or(Ok(DEFAULT_RETRIES), str::parse);
        let retries = retries.map_err(|_| error!(Value, "{MAX_RETRIES} must be a count"))?;
        let store = connect(provider, &name.0, config, retries).map_err(|cause| {
            error!(Value, "{}", config.scrub(&cause.to_string())).within("bad storage options")
        })?;
        if clients.len() == MOST_CLIENTS {
            clients.clear();
        }
        let client = Arc::new(Self { store, config: config.clone(), retries });
        clients.insert(name, client.clone());
        Ok(client)
    }
}

/// Refuses what cannot go into a request, where object_store would panic.
fn check(config: &Config) -> Result<()> {
    let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic());
    let is_url = |text: &str| {
        url::Url::parse(text).is_ok_and(|url| url.scheme().starts_with("http") && url.has_host())
    };
    if config.endpoint().is_some_and(|endpoint| !is_plain(endpoint) || !is_url(endpoint)) {
        bail!(Value, "the endpoint must be a URL that begins with http:// or https://");
    }
    let is_header =
        |name: &str| ["key_id", "_token", "region"].iter().any(|end| name.ends_with(end));
    match config.pairs().find(|(name, value)| is_header(name) && !is_plain(value)) {
        Some((name, _)) => bail!(Value, "{name} holds a space, a line break or another odd letter"),
        None => Ok(()),
    }
}

fn connect(
    provider: Provider,
    root: &str,
    config: &Config,
    max_retries: usize,
) -> object_store::Result<Box<dyn ObjectStore>> {
    // This fails only if the host program has chosen a provider, which then serves us too.
    // rustls deprecates ring for its lack of post-quantum key exchange.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // To write `http://` is to ask for it.
    let is_plain = config.endpoint().unwrap_or(root).starts_with("http://");
    let options = ClientOptions::new().with_allow_http(is_plain).with_timeout(TIMEOUT);
    // Without `max_retries`, only a run of slow failures meets this limit.
    let patience = if config.get(MAX_RETRIES).is_some() { Duration::MAX } else { TIMEOUT / 2 };
    let retry = RetryConfig { backoff: BACKOFF, max_retries, retry_timeout: patience };
    // The builders have these methods in common, but no trait.
    macro_rules! build {
        ($builder:expr) => {{
            let mut builder = $builder.with_client_options(options);
            for (name, value) in config.pairs() {
                if let Ok(key) = name.parse() {
                    builder = builder.with_config(key, value);
                }
            }
            Box::new(builder.with_retry(retry).with_http_connector(Transport).build()?)
        }};
    }
    let bucket = root.split_once("://").map_or(root, |(_, bucket)| bucket);
    Ok(match provider {
        Provider::Amazon => build!(AmazonS3Builder::new().with_url(format!("s3://{bucket}"))),
        Provider::Google => {
            build!(GoogleCloudStorageBuilder::new().with_url(format!("gs://{bucket}")))
        }
        Provider::Azure => build!(MicrosoftAzureBuilder::new().with_url(root)),
        Provider::Web => build!(HttpBuilder::new().with_url(root)),
    })
}
