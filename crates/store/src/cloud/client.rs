//! The connections and credentials for one bucket or web server.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::http::HttpBuilder;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::{
    Certificate, ClientOptions, ObjectStore, RetryConfig, StaticCredentialProvider,
};
use stridewise_core::error::{Error, Result, bail, error};
use stridewise_core::process::PerProcess;
use stridewise_core::threads::lock;

use super::aws;
use super::config::{Config, is_anonymous};
use super::provider::Provider;
use super::transport::{Connector, READ_TIMEOUT};
use crate::retry::RetryLimits;

/// Options that change again and again, as tokens do, must not pile up connections.
const MOST_CLIENTS: usize = 64;

/// By bucket or server, and by configuration.
type Clients = HashMap<(String, Config), Arc<Client>>;

static CLIENTS: PerProcess<Mutex<Clients>> = PerProcess::new();

pub(super) struct Client {
    pub provider: Provider,
    pub config: Config,
    pub limits: RetryLimits,
    /// Only S3 has these. object_store keeps those of the other providers.
    pub credentials: Option<Arc<aws::Credentials>>,
    /// Whether any request has succeeded, which shows the address to be right.
    pub has_succeeded: AtomicBool,
    root: String,
    /// Replaced when S3 says that the bucket is in another region.
    store: Mutex<Store>,
}

/// object_store's client, which makes a single try of each request.
#[derive(Clone)]
pub(super) struct Store {
    pub files: Arc<dyn ObjectStore>,
    bucket: Option<Arc<dyn Bucket>>,
    pub region: String,
}

/// What a bucket can do, and a web server cannot.
pub(super) trait Bucket: MultipartStore + PaginatedListStore {}

impl<T: MultipartStore + PaginatedListStore> Bucket for T {}

impl Store {
    pub fn bucket(&self) -> object_store::Result<&dyn Bucket> {
        let lacking = || object_store::Error::NotSupported { source: "not a bucket".into() };
        self.bucket.as_deref().ok_or_else(lacking)
    }
}

impl Client {
    /// `root` is the URL of the bucket or the server.
    pub fn shared(provider: Provider, root: String, config: &Config) -> Result<Arc<Self>> {
        let name = (root, config.clone());
        let mut clients = lock(CLIENTS.get());
        if let Some(client) = clients.get(&name) {
            return Ok(client.clone());
        }
        let client = Arc::new(Self::new(provider, name.0.clone(), config.clone())?);
        if clients.len() == MOST_CLIENTS {
            clients.clear();
        }
        clients.insert(name, client.clone());
        Ok(client)
    }

    fn new(provider: Provider, root: String, config: Config) -> Result<Self> {
        // This fails only if the host program has chosen a provider, which then serves us too.
        // rustls deprecates ring for its lack of post-quantum key exchange.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();
        check(&config)?;
        let limits = RetryLimits::new(config.pairs())?;
        let credentials = match provider {
            Provider::Amazon => Some(Arc::new(aws::Credentials::new(&config)?)),
            _ => None,
        };
        let store = connect(provider, &root, &config, config.region(), credentials.clone())?.into();
        let has_succeeded = AtomicBool::new(false);
        Ok(Self { provider, config, limits, credentials, has_succeeded, root, store })
    }

    pub fn store(&self) -> Store {
        lock(&self.store).clone()
    }

    /// Sends all further requests to this region of AWS.
    pub fn move_to(&self, region: &str) -> Result<()> {
        let mut store = lock(&self.store);
        if store.region != region {
            let credentials = self.credentials.clone();
            *store = connect(self.provider, &self.root, &self.config, region, credentials)?;
        }
        Ok(())
    }
}

/// Refuses what cannot go into a request, where object_store would panic.
fn check(config: &Config) -> Result<()> {
    let is_url = |text: &str| {
        url::Url::parse(text).is_ok_and(|url| url.scheme().starts_with("http") && url.has_host())
    };
    if config.endpoint().is_some_and(|endpoint| !is_plain(endpoint) || !is_url(endpoint)) {
        bail!(Value, "the endpoint must be a URL that begins with http:// or https://");
    }
    let is_header =
        |name: &str| ["key_id", "_token", "region"].iter().any(|end| name.ends_with(end));
    match config.pairs().iter().find(|(name, value)| is_header(name) && !is_plain(value)) {
        Some((name, _)) => bail!(Value, "{name} holds a space, a line break or another odd letter"),
        None => Ok(()),
    }
}

/// Whether `text` can go into a header or a URL as it is.
pub(super) fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// The options of every connection that is made under `config`.
pub(super) fn client_options(config: &Config) -> Result<ClientOptions> {
    // A reply may take any time, as long as its bytes keep coming.
    let mut options = ClientOptions::new().with_timeout_disabled().with_read_timeout(READ_TIMEOUT);
    if let Some(path) = config.get("aws_ca_bundle") {
        let place = format!("the CA bundle {path}");
        let bundle = std::fs::read(path).map_err(|cause| error!(Value, "{place}: {cause}"))?;
        let certificates = Certificate::from_pem_bundle(&bundle).unwrap_or_default();
        if certificates.is_empty() {
            bail!(Value, "{place} holds no certificate in PEM form");
        }
        options = certificates.into_iter().fold(options, ClientOptions::with_root_certificate);
    }
    for (name, value) in config.pairs() {
        if let Ok(key) = name.parse() {
            options = options.with_config(key, value);
        }
    }
    Ok(options)
}

pub(super) fn bad_options(cause: &object_store::Error, config: &Config) -> Error {
    error!(Value, "{}", config.scrub(&cause.to_string())).within("bad storage options")
}

fn connect(
    provider: Provider,
    root: &str,
    config: &Config,
    region: &str,
    credentials: Option<Arc<aws::Credentials>>,
) -> Result<Store> {
    // object_store refuses plain HTTP unless it is allowed, and whoever wrote `http://` means it.
    let is_http = config.endpoint().unwrap_or(root).starts_with("http://");
    let options = client_options(config)?.with_allow_http(is_http);
    // Our own loop retries, since object_store would send an old signature again.
    let retry = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    // The builders have these methods in common, but no trait.
    macro_rules! configured {
        ($builder:ty, $url:expr) => {{
            let mut builder = <$builder>::new().with_url($url).with_client_options(options);
            for (name, value) in config.pairs() {
                if let Ok(key) = name.parse() {
                    builder = builder.with_config(key, value);
                }
            }
            builder.with_retry(retry).with_http_connector(Connector(config.clone()))
        }};
    }
    fn both(store: impl ObjectStore + Bucket) -> (Arc<dyn ObjectStore>, Option<Arc<dyn Bucket>>) {
        let store = Arc::new(store);
        (store.clone(), Some(store))
    }
    let name = root.split_once("://").map_or(root, |(_, name)| name);
    let built = match provider {
        Provider::Amazon => {
            let mut builder = configured!(AmazonS3Builder, format!("s3://{name}"));
            if let Some(credentials) = credentials {
                builder = builder.with_credentials(credentials);
            }
            builder.with_region(region).build().map(both)
        }
        Provider::Google => {
            let mut builder = configured!(GoogleCloudStorageBuilder, format!("gs://{name}"));
            // Without any credential, it would read the user's file of them, and might refuse that.
            if is_anonymous(config.pairs()) {
                let none = StaticCredentialProvider::new(GcpCredential { bearer: String::new() });
                builder = builder.with_credentials(Arc::new(none));
            }
            builder.build().map(both)
        }
        Provider::Azure => configured!(MicrosoftAzureBuilder, root).build().map(both),
        Provider::Web => {
            configured!(HttpBuilder, root).build().map(|store| (Arc::new(store) as _, None))
        }
    };
    let (files, bucket) = built.map_err(|cause| bad_options(&cause, config))?;
    Ok(Store { files, bucket, region: region.to_owned() })
}
