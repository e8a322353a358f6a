//! The kinds of server, and the names of their options.

use std::str::FromStr;

use object_store::ClientConfigKey;
use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::gcp::GoogleConfigKey;

use crate::retry::RETRY_OPTIONS;

pub(super) const PART_BYTES: &str = "part_bytes";
/// The bearer token of a web server.
pub(super) const HTTP_TOKEN: &str = "http_token";
/// s3fs's names, and object_store's for the same. It knows `token` and `endpoint_url` itself.
const S3FS_KEYS: [(&str, &str); 3] =
    [("key", "aws_access_key_id"), ("secret", "aws_secret_access_key"), ("anon", "skip_signature")];

/// A kind of server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Provider {
    Amazon,
    Google,
    Azure,
    Web,
}

impl Provider {
    pub(super) const ALL: [Self; 4] = [Self::Amazon, Self::Google, Self::Azure, Self::Web];

    pub fn of(scheme: &str) -> Option<Self> {
        match scheme {
            "s3" | "s3a" => Some(Self::Amazon),
            "gs" | "gcs" => Some(Self::Google),
            "az" | "azure" | "abfs" | "abfss" => Some(Self::Azure),
            "http" | "https" => Some(Self::Web),
            _ => None,
        }
    }

    pub(super) fn scheme(self) -> &'static str {
        ["s3://", "gs://", "az://", "http(s)://"][self as usize]
    }

    /// What begins the name of an option that is meant for this provider alone.
    pub(super) fn prefix(self) -> &'static str {
        ["aws_", "google_", "azure_", "http_"][self as usize]
    }

    /// The options that most users of this provider need.
    pub(super) fn usual_options(self) -> &'static str {
        match self {
            Self::Amazon => "key, secret, token, profile, anon, region and endpoint_url",
            Self::Google => "service_account, bearer_token, anon and base_url",
            Self::Azure => "account_name, account_key, sas_key, token, anon and endpoint",
            Self::Web => "token",
        }
    }

    /// The one name that this provider has for `key`, if it knows it.
    pub(super) fn name_of(self, key: &str) -> Option<String> {
        fn name<Key: FromStr + AsRef<str>>(key: &str) -> Option<String> {
            key.parse::<Key>().ok().map(|key| key.as_ref().to_owned())
        }
        let key = key.to_ascii_lowercase();
        let key = S3FS_KEYS.iter().find(|(theirs, _)| *theirs == key).map_or(&*key, |pair| pair.1);
        match (self, key) {
            _ if RETRY_OPTIONS.contains(&key) => Some(key.to_owned()),
            (Self::Web, "token" | HTTP_TOKEN) => Some(HTTP_TOKEN.to_owned()),
            (Self::Web, "skip_signature") => Some(key.to_owned()),
            (Self::Web, _) => name::<ClientConfigKey>(key),
            (_, PART_BYTES) => Some(key.to_owned()),
            (Self::Amazon, "profile" | "aws_profile") => Some("aws_profile".to_owned()),
            (Self::Amazon, "ca_bundle" | "aws_ca_bundle") => Some("aws_ca_bundle".to_owned()),
            (Self::Amazon, _) => name::<AmazonS3ConfigKey>(key),
            (Self::Google, _) => name::<GoogleConfigKey>(key),
            (Self::Azure, _) => name::<AzureConfigKey>(key),
        }
    }

    /// Whether this provider's settings include this environment variable.
    pub(super) fn reads(self, variable: &str) -> bool {
        match self {
            Self::Amazon => variable.starts_with("AWS_"),
            Self::Google => variable.starts_with("GOOGLE_") || variable == "SERVICE_ACCOUNT",
            Self::Azure => variable.starts_with("AZURE_") || variable == "IDENTITY_ENDPOINT",
            Self::Web => false,
        }
    }
}

/// Whether any provider takes this option.
pub(crate) fn is_known(key: &str) -> bool {
    Provider::ALL.iter().any(|provider| provider.name_of(key).is_some())
}
