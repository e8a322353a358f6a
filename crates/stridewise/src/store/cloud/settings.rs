//! What each provider's client is configured with: the environment, and over it the options.

use std::str::FromStr;
use std::sync::Arc;

use object_store::ClientConfigKey;
use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::gcp::GoogleConfigKey;

/// The one option of our own, since object_store has no key for it.
pub(super) const MAX_RETRIES: &str = "max_retries";
/// s3fs's names, and object_store's for the same. It knows `token` and `endpoint_url` itself.
const S3FS_KEYS: [(&str, &str); 3] =
    [("key", "aws_access_key_id"), ("secret", "aws_secret_access_key"), ("anon", "skip_signature")];
/// A setting is secret if its name has one of these.
const SECRET_WORDS: [&str; 5] = ["key", "secret", "token", "proxy_url", "password"];
/// The settings that together make one identity, so that those of two must not be mixed.
const IDENTITY_KEYS: [&str; 13] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
    "google_service_account",
    "google_service_account_key",
    "google_application_credentials",
    "google_bearer_token",
    "azure_storage_account_key",
    "azure_storage_sas_key",
    "azure_storage_token",
    "azure_storage_client_secret",
    "azure_federated_token_file",
    "azure_use_azure_cli",
];

/// A kind of server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::store) enum Provider {
    Amazon,
    Google,
    Azure,
    Web,
}

const PROVIDERS: [Provider; 4] =
    [Provider::Amazon, Provider::Google, Provider::Azure, Provider::Web];

impl Provider {
    pub fn of(scheme: &str) -> Option<Self> {
        match scheme {
            "s3" | "s3a" => Some(Self::Amazon),
            "gs" | "gcs" => Some(Self::Google),
            "az" | "azure" | "abfs" | "abfss" => Some(Self::Azure),
            "http" | "https" => Some(Self::Web),
            _ => None,
        }
    }

    /// The one name that this provider has for `key`, if it knows it.
    fn name_of(self, key: &str) -> Option<String> {
        fn name<Key: FromStr + AsRef<str>>(key: &str) -> Option<String> {
            key.parse::<Key>().ok().map(|key| key.as_ref().to_owned())
        }
        let key = key.to_ascii_lowercase();
        let key = S3FS_KEYS.iter().find(|(theirs, _)| *theirs == key).map_or(&*key, |pair| pair.1);
        match self {
            _ if key == MAX_RETRIES => Some(key.to_owned()),
            Self::Amazon => name::<AmazonS3ConfigKey>(key),
            Self::Google => name::<GoogleConfigKey>(key),
            Self::Azure => name::<AzureConfigKey>(key),
            Self::Web => name::<ClientConfigKey>(key),
        }
    }

    /// Whether object_store reads this environment variable for this provider.
    fn reads(self, variable: &str) -> bool {
        match self {
            Self::Amazon => variable.starts_with("AWS_"),
            Self::Google => variable.starts_with("GOOGLE_") || variable == "SERVICE_ACCOUNT",
            Self::Azure => variable.starts_with("AZURE_") || variable == "IDENTITY_ENDPOINT",
            Self::Web => false,
        }
    }
}

/// Whether any provider takes this option.
pub(in crate::store) fn is_known(key: &str) -> bool {
    PROVIDERS.iter().any(|provider| provider.name_of(key).is_some())
}

/// The configuration of each provider.
pub(super) struct Settings([Config; PROVIDERS.len()]);

impl Settings {
    pub fn new(options: &[(String, String)]) -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let environment: Vec<_> = std::env::vars_os().filter_map(text).collect();
        Self(PROVIDERS.map(|provider| Config::new(provider, &environment, options)))
    }

    pub fn of(&self, provider: Provider) -> &Config {
        &self.0[provider as usize]
    }
}

/// One provider's settings, by its own names. A later one overrides an earlier one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Config(Arc<[(String, String)]>);

impl Config {
    fn new(
        provider: Provider,
        environment: &[(String, String)],
        options: &[(String, String)],
    ) -> Self {
        let named = |(key, value): &(String, String)| Some((provider.name_of(key)?, value.clone()));
        let given: Vec<_> = options.iter().filter_map(named).collect();
        let is_given =
            |names: &[&str]| given.iter().any(|(name, _)| names.contains(&name.as_str()));
        let is_overridden = |name: &str| {
            IDENTITY_KEYS.contains(&name) && is_given(&IDENTITY_KEYS)
                || name == "aws_endpoint_url_s3" && is_given(&["aws_endpoint"])
        };
        let is_set = |(name, value): &&(String, String)| provider.reads(name) && !value.is_empty();
        let mut all: Vec<_> = environment.iter().filter(is_set).filter_map(named).collect();
        all.retain(|(name, _)| !is_overridden(name));
        all.extend(given);
        Self(all.into())
    }

    pub fn pairs(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn get(&self, wanted: &str) -> Option<&str> {
        self.pairs().rfind(|(name, _)| *name == wanted).map(|(_, value)| value)
    }

    /// The server that is named in place of the provider's own.
    pub fn endpoint(&self) -> Option<&str> {
        let names =
            ["aws_endpoint_url_s3", "aws_endpoint", "google_base_url", "azure_storage_endpoint"];
        names.iter().find_map(|name| self.get(name))
    }

    /// `text` without the value of any secret setting.
    pub fn scrub(&self, text: &str) -> String {
        let is_secret = |name: &str| SECRET_WORDS.iter().any(|word| name.contains(word));
        let secrets = self.pairs().filter(|(name, value)| is_secret(name) && !value.is_empty());
        secrets.fold(text.to_owned(), |text, (_, secret)| text.replace(secret, "***"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(environment: &[(&str, &str)], options: &[(&str, &str)]) -> Config {
        let owned = |pairs: &[(&str, &str)]| -> Vec<_> {
            pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
        };
        Config::new(Provider::Amazon, &owned(environment), &owned(options))
    }

    #[test]
    fn options_are_not_mixed_with_the_identity_or_the_server_of_the_environment() {
        let environment =
            [("AWS_SESSION_TOKEN", "t"), ("AWS_ENDPOINT_URL_S3", "a"), ("TOKEN", "x")];
        assert_eq!(config(&environment, &[]).get("aws_session_token"), Some("t"));
        let own = config(&environment, &[("key", "k"), ("endpoint_url", "b")]);
        assert_eq!((own.get("aws_session_token"), own.endpoint()), (None, Some("b")));
    }

    #[test]
    fn identity_keys_are_spelt_as_object_store_spells_them() {
        for key in IDENTITY_KEYS {
            assert!(PROVIDERS.iter().any(|one| one.name_of(key).as_deref() == Some(key)), "{key}");
        }
    }
}
