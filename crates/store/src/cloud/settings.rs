//! Which of a storage's options go to which provider, so that none is ignored or sent astray.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use stridewise_core::error::{Result, bail};

use super::config::{Config, Pairs, is_anonymous};
use super::provider::{HTTP_TOKEN, Provider};

/// Every bucket and web server, under one set of options.
#[derive(Default)]
pub(crate) struct Cloud {
    options: Pairs,
    environment: Pairs,
    /// Each is made for its provider's first request. All the URLs of a call are named by then.
    configs: [OnceLock<Config>; Provider::ALL.len()],
    is_named: [AtomicBool; Provider::ALL.len()],
    /// Whether a URL of another library has been named, to which any option may belong.
    has_foreign: AtomicBool,
    /// Whether the options come with saved files, and so have served to open those.
    is_restored: AtomicBool,
}

impl Cloud {
    pub fn new(options: &[(String, String)]) -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let environment = std::env::vars_os().filter_map(text).collect();
        Self { options: options.to_vec(), environment, ..Self::default() }
    }

    /// Tells that a URL with this scheme is to be used under the same options. An option that the
    /// store of no such URL takes is refused at the first request.
    pub fn note_scheme(&self, scheme: &str) {
        let flag = Provider::of(scheme).map_or(&self.has_foreign, |p| &self.is_named[p as usize]);
        flag.store(true, Ordering::Relaxed);
    }

    /// Tells that the options have opened files before, perhaps of other stores, so none is refused.
    pub fn note_restored(&self) {
        self.is_restored.store(true, Ordering::Relaxed);
    }

    pub(super) fn config_of(&self, provider: Provider) -> Result<&Config> {
        let slot = &self.configs[provider as usize];
        if let Some(config) = slot.get() {
            return Ok(config);
        }
        let given = self.given_to(provider);
        let config = Config::new(provider, &self.environment, given.clone());
        if !self.is_restored.load(Ordering::Relaxed) {
            self.check_all_are_taken(provider)?;
            check_credentials_are_used(&given, &config)?;
        }
        Ok(slot.get_or_init(|| config))
    }

    /// Whether a URL that is not this provider's has been named, and its store may take `key`.
    fn is_taken_elsewhere(&self, provider: Provider, key: &str) -> bool {
        let takes = |other: Provider| {
            self.is_named[other as usize].load(Ordering::Relaxed) && other.name_of(key).is_some()
        };
        self.has_foreign.load(Ordering::Relaxed)
            || Provider::ALL.into_iter().any(|other| other != provider && takes(other))
    }

    /// The options that `provider` takes, by its own names.
    fn given_to(&self, provider: Provider) -> Pairs {
        // A web server must not be sent the token of a bucket or of a hub.
        let has_others = self.is_taken_elsewhere(provider, "token")
            || self.options.iter().any(|(key, _)| provider.name_of(key).is_none());
        let is_withheld = |key: &str| {
            provider == Provider::Web && has_others && key.eq_ignore_ascii_case("token")
        };
        let own = self.options.iter().filter(|(key, _)| !is_withheld(key));
        own.filter_map(|(key, value)| Some((provider.name_of(key)?, value.clone()))).collect()
    }

    fn check_all_are_taken(&self, provider: Provider) -> Result<()> {
        for (key, _) in &self.options {
            let key = key.to_ascii_lowercase();
            let is_addressed = Provider::ALL.iter().any(|one| key.starts_with(one.prefix()));
            if is_addressed
                || provider.name_of(&key).is_some()
                || self.is_taken_elsewhere(provider, &key)
            {
                continue;
            }
            let names = Provider::ALL.iter().filter_map(|other| other.name_of(&key));
            let names: Vec<_> = names.filter(|name| *name != key).collect();
            let remedy = match names.as_slice() {
                [] => "leave it out".to_owned(),
                _ => format!("leave it out, or for another store call it {}", names.join(" or ")),
            };
            bail!(
                Value,
                "the storage option {key} does nothing for {}, which takes {}: {remedy}",
                provider.scheme(),
                provider.usual_options()
            );
        }
        Ok(())
    }
}

/// Refuses a credential that would be passed over, since another identity would take its place.
fn check_credentials_are_used(given: &Pairs, config: &Config) -> Result<()> {
    let has = |wanted: &str| given.iter().any(|(name, _)| name == wanted);
    if has("aws_session_token") && !has("aws_access_key_id") {
        bail!(
            Value,
            "for s3:// the storage option token is a session token, which needs key and secret \
             too. A web server's token can be called {HTTP_TOKEN}"
        );
    }
    if has("aws_access_key_id") && has("aws_profile") {
        bail!(Value, "the storage options have both a key and a profile: leave one out");
    }
    if has("aws_role_arn") && config.get("aws_web_identity_token_file").is_none() {
        bail!(
            Value,
            "the storage option role_arn needs web_identity_token_file: to assume a role with other \
             credentials, put it in an AWS profile, and pass that as profile"
        );
    }
    let has_token = ["aws_session_token", "azure_storage_token", "google_bearer_token", HTTP_TOKEN];
    if is_anonymous(given) && has_token.into_iter().any(has) {
        bail!(Value, "with the storage option anon, no token is sent: leave one of them out");
    }
    Ok(())
}
