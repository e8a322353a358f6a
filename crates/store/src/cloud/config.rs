//! What one provider's client is configured with: the environment, and over it the options.

use std::sync::Arc;

use super::aws;
use super::provider::Provider;

pub(super) type Pairs = Vec<(String, String)>;

/// A setting is secret if its name has one of these.
const SECRET_WORDS: [&str; 5] = ["key", "secret", "token", "proxy_url", "password"];
/// The variables that decide where any client finds its files.
const FILE_VARIABLES: [&str; 3] = ["HOME", "SSL_CERT_FILE", "SSL_CERT_DIR"];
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
/// The options that choose an identity of AWS without being its keys.
const AWS_SOURCES: [&str; 2] = ["aws_profile", "aws_web_identity_token_file"];

/// One provider's settings. Clients are shared between equal ones, so it has all that makes one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Config(Arc<Values>);

#[derive(PartialEq, Eq, Hash)]
struct Values {
    /// By the provider's own names. A later one overrides an earlier one.
    pairs: Pairs,
    variables: Pairs,
    /// A hash of the files of AWS's profiles.
    profiles: u64,
}

impl Config {
    /// `given` are the options, by the provider's own names.
    pub fn new(provider: Provider, environment: &Pairs, given: Pairs) -> Self {
        let is_given =
            |names: &[&str]| given.iter().any(|(name, _)| names.contains(&name.as_str()));
        let has_identity =
            is_given(&IDENTITY_KEYS) || is_given(&AWS_SOURCES) || is_anonymous(&given);
        let is_overridden = |name: &str| {
            IDENTITY_KEYS.contains(&name) && has_identity
                || name == "aws_web_identity_token_file" && is_given(&["aws_profile"])
                || name == "aws_profile" && is_given(&["aws_web_identity_token_file"])
                || name == "aws_endpoint_url_s3" && is_given(&["aws_endpoint"])
        };
        let is_read = |name: &str| provider.reads(name) || FILE_VARIABLES.contains(&name);
        let mut variables = environment.clone();
        variables.retain(|(name, value)| is_read(name) && !value.is_empty());
        let named = |(key, value): &(String, String)| Some((provider.name_of(key)?, value.clone()));
        let mut pairs: Pairs = variables.iter().filter_map(named).collect();
        pairs.retain(|(name, _)| !is_overridden(name));
        let mut profiles = 0;
        if provider == Provider::Amazon {
            let chosen = last(&given, "aws_profile").or(last(&pairs, "aws_profile"));
            let profile = aws::ProfileSettings::read(&variables, chosen);
            if profile.ignores_endpoints {
                pairs.retain(|(name, _)| !name.starts_with("aws_endpoint"));
            }
            pairs.splice(0..0, profile.pairs);
            profiles = profile.hash;
        }
        pairs.extend(given);
        Self(Arc::new(Values { pairs, variables, profiles }))
    }

    pub fn pairs(&self) -> &[(String, String)] {
        &self.0.pairs
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        last(&self.0.pairs, name)
    }

    /// The provider's environment variables that are set, as they were when this was made.
    pub fn variables(&self) -> &[(String, String)] {
        &self.0.variables
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        last(&self.0.variables, name)
    }

    /// The server that is named in place of the provider's own.
    pub fn endpoint(&self) -> Option<&str> {
        let names =
            ["aws_endpoint_url_s3", "aws_endpoint", "google_base_url", "azure_storage_endpoint"];
        names.iter().find_map(|name| self.get(name))
    }

    /// The region of AWS to ask first.
    pub fn region(&self) -> &str {
        self.get("aws_region").or(self.get("aws_default_region")).unwrap_or("us-east-1")
    }

    /// `text` without the value of any secret setting.
    pub fn scrub(&self, text: &str) -> String {
        // A service account's JSON is easily given where the name of its file belongs.
        let is_secret = |(name, value): &&(String, String)| {
            SECRET_WORDS.iter().any(|word| name.contains(word)) && !value.is_empty()
                || value.trim_start().starts_with('{')
        };
        let secrets = self.pairs().iter().filter(is_secret);
        secrets.fold(text.to_owned(), |text, (_, secret)| text.replace(secret, "***"))
    }
}

pub(super) fn last<'a>(pairs: &'a [(String, String)], wanted: &str) -> Option<&'a str> {
    pairs.iter().rfind(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
}

/// Whether these settings ask for requests without credentials, in a spelling of object_store's.
pub(super) fn is_anonymous(pairs: &[(String, String)]) -> bool {
    let setting = pairs.iter().rfind(|(name, _)| name.ends_with("skip_signature"));
    let is_true = |value: &str| matches!(value, "1" | "true" | "on" | "yes" | "y");
    setting.is_some_and(|(_, value)| is_true(&value.to_ascii_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(environment: &[(&str, &str)], options: &[(&str, &str)]) -> Config {
        let owned = |pairs: &[(&str, &str)]| -> Vec<_> {
            pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
        };
        Config::new(Provider::Amazon, &owned(environment), owned(options))
    }

    #[test]
    fn options_are_not_mixed_with_the_identity_or_the_server_of_the_environment() {
        let environment =
            [("AWS_SESSION_TOKEN", "t"), ("AWS_ENDPOINT_URL_S3", "a"), ("TOKEN", "x")];
        assert_eq!(config(&environment, &[]).get("aws_session_token"), Some("t"));
        let own = config(&environment, &[("aws_access_key_id", "k"), ("aws_endpoint", "b")]);
        assert_eq!((own.get("aws_session_token"), own.endpoint()), (None, Some("b")));
    }

    #[test]
    fn identity_keys_are_spelt_as_object_store_spells_them() {
        for key in IDENTITY_KEYS.into_iter().chain(AWS_SOURCES) {
            let is_own = |provider: Provider| provider.name_of(key).as_deref() == Some(key);
            assert!(Provider::ALL.into_iter().any(is_own), "{key}");
        }
    }
}
