//! The profiles in `~/.aws/config` and `~/.aws/credentials`.

use std::hash::{DefaultHasher, Hash, Hasher};

use futures_util::FutureExt;
use reqsign_aws_v4::{Profile, SharedConfig};
use reqsign_core::Context;
use stridewise_core::error::{Result, error};

use super::context::offline;
use crate::cloud::config::{Pairs, last};

const NO_FILE: &str = "/dev/null";

/// What a profile sets besides credentials. The environment and the options override it.
#[derive(Default)]
pub(in crate::cloud) struct ProfileSettings {
    pub pairs: Pairs,
    /// Whether only the options may name an endpoint.
    pub ignores_endpoints: bool,
    /// Of both files, so that an edit takes effect at the next opening.
    pub hash: u64,
}

impl ProfileSettings {
    /// A broken file gives nothing here. That is raised if credentials are wanted from it.
    pub fn read(variables: &[(String, String)], chosen: Option<&str>) -> Self {
        let context = offline(variables, chosen);
        let Ok(profile) = load(&context, SharedConfig::new()) else { return Self::default() };
        let ignores = last(variables, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS")
            .or(profile.get("ignore_configured_endpoint_urls"));
        let ignores_endpoints = ignores.is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let own = |name| profile.get(name).map(str::to_owned);
        let endpoint = endpoint_of_s3(&context, &profile).or(own("endpoint_url"));
        let settings = [
            ("aws_default_region", own("region")),
            ("aws_endpoint", endpoint.filter(|_| !ignores_endpoints)),
            ("aws_ca_bundle", own("ca_bundle")),
        ];
        let set = |(name, value): (&str, Option<String>)| {
            Some((name.to_owned(), value.filter(|value| !value.is_empty())?))
        };
        let mut hasher = DefaultHasher::new();
        texts(&context).hash(&mut hasher);
        let pairs = settings.into_iter().filter_map(set).collect();
        Self { pairs, ignores_endpoints, hash: hasher.finish() }
    }
}

/// The profile that `files` choose, from both files. One that is not there is empty.
pub(super) fn load(context: &Context, files: SharedConfig) -> Result<Profile> {
    // It only reads files, which our context does without waiting.
    let profile = files.load(context).now_or_never().and_then(Result::ok);
    profile.ok_or_else(|| {
        error!(Value, "{} or {} is not valid", config_file(context), credentials_file(context))
    })
}

/// Whether either file has a section for this profile, which reqsign does not tell.
pub(super) fn exists(context: &Context, name: &str) -> bool {
    let is_its_header = |line: &str| {
        let section = line.trim().strip_prefix('[').and_then(|rest| rest.split_once(']'));
        section.is_some_and(|(words, _)| words.trim().trim_start_matches("profile ").trim() == name)
    };
    texts(context).iter().any(|text| text.lines().any(is_its_header))
}

/// The contents of both files. One that cannot be read is empty.
fn texts(context: &Context) -> [String; 2] {
    let read = |path: String| std::fs::read_to_string(context.expand_home_dir(&path)?).ok();
    [config_file(context), credentials_file(context)].map(|path| read(path).unwrap_or_default())
}

/// What the credentials file alone says of a profile.
pub(super) fn load_credentials(context: &Context, name: &str) -> Result<Profile> {
    load(context, SharedConfig::new().with_profile(name).with_config_file(NO_FILE))
}

pub(super) fn config_file(context: &Context) -> String {
    context.env_var("AWS_CONFIG_FILE").unwrap_or_else(|| "~/.aws/config".into())
}

pub(super) fn credentials_file(context: &Context) -> String {
    context.env_var("AWS_SHARED_CREDENTIALS_FILE").unwrap_or_else(|| "~/.aws/credentials".into())
}

/// The `endpoint_url` under `s3` in the `[services NAME]` that the profile names.
fn endpoint_of_s3(context: &Context, profile: &Profile) -> Option<String> {
    // Only in a credentials file does reqsign take a section by its whole name.
    let files = SharedConfig::new()
        .with_profile(format!("services {}", profile.get("services")?))
        .with_config_file(NO_FILE)
        .with_credentials_file(config_file(context));
    let services = load(context, files).ok()?;
    let mut settings = services.get("s3")?.lines().filter_map(|line| line.split_once('='));
    settings.find(|(name, _)| name.trim() == "endpoint_url").map(|(_, url)| url.trim().to_owned())
}
