//! Where credentials come from, in boto3's order.
//!
//! The first source that is configured decides, and its failure is raised. reqsign's own chain would
//! go on to the next, and so act as the machine when the user has named someone else.

use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Request;
use object_store::ClientOptions;
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential, Profile,
    RequestSigner, SSOCredentialProvider, SharedConfig, StaticCredentialProvider,
};
use reqsign_core::{Context, ProvideCredential, Signer};
use serde::Deserialize;
use stridewise_core::error::{Error, Result, bail};
use stridewise_core::threads::lock;

use super::context::{Network, offline, send};
use super::profile::{config_file, credentials_file, exists, load, load_credentials};
use crate::cloud::client::{bad_options, client_options};
use crate::cloud::config::Config;
use crate::cloud::errors::no_credentials;
use crate::cloud::transport::{Issuer, Transport};
use crate::retry::is_transient;

const SESSION_NAME: &str = "stridewise";
/// A longer chain of roles is a circle.
const MOST_ROLES: usize = 16;
/// The metadata service is on the machine itself, so it answers soon or is not there.
const METADATA_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const METADATA_TIMEOUT: Duration = Duration::from_secs(3);
/// A profile with one of these means an identity of its own, which the machine's must not replace.
const CREDENTIAL_SETTINGS: [&str; 5] =
    ["aws_access_key_id", "aws_secret_access_key", "sso_session", "sso_start_url", "login_session"];

pub(super) struct Sources {
    config: Config,
    context: Context,
    /// Made when they are first needed, since loading root certificates takes a while.
    to_services: OnceLock<Arc<Transport>>,
    to_machine: OnceLock<Arc<Transport>>,
    /// Kept, since it holds the login that it has refreshed.
    sso: SSOCredentialProvider,
}

impl Sources {
    pub fn new(config: &Config) -> Result<Self> {
        if config.get("aws_access_key_id").is_some()
            != config.get("aws_secret_access_key").is_some()
        {
            bail!(Value, "an access key needs its secret, and a secret its key: only one is set");
        }
        Ok(Self {
            config: config.clone(),
            context: offline(config.variables(), config.get("aws_profile")),
            to_services: OnceLock::new(),
            to_machine: OnceLock::new(),
            sso: SSOCredentialProvider::new(),
        })
    }

    pub async fn find(&self) -> Result<Credential> {
        let setting = |name: &str| self.config.get(name);
        if let Some(keys) = keys_in(setting) {
            return Ok(keys);
        }
        let profile = load(&self.context, SharedConfig::new())?;
        if let Some(file) = setting("aws_web_identity_token_file")
            && profile.get("role_arn").is_none()
        {
            return self.web_identity(file, setting("aws_role_arn"), None).await;
        }
        let is_named = profile.name() != "default";
        match self.of_profile(&profile, 0).await? {
            Some(found) => Ok(found),
            // A profile may hold no more than a region, and leave the identity to the machine.
            None if is_named && !exists(&self.context, profile.name()) => {
                Err(self.lacks_credentials(&profile))
            }
            None => match self.of_container().await? {
                Some(found) => Ok(found),
                None => self.of_machine().await,
            },
        }
    }

    /// `depth` counts the roles that are assumed with the result.
    fn of_profile<'a>(
        &'a self,
        profile: &'a Profile,
        depth: usize,
    ) -> BoxFuture<'a, Result<Option<Credential>>> {
        let find = async move {
            let keys = keys_in(|name| profile.get(name));
            let role = profile.get("role_arn");
            // A profile may be its own source, with a role and the keys that assume it.
            if depth > 0 && keys.is_some() {
                return Ok(keys);
            }
            if let Some(file) = profile.get("web_identity_token_file") {
                let session = profile.get("role_session_name");
                return self.web_identity(file, role, session).await.map(Some);
            }
            if let Some(role) = role {
                return self.assume(role, profile, depth).await.map(Some);
            }
            if profile.get("sso_account_id").or(profile.get("sso_role_name")).is_some() {
                let provider = self.sso.clone().with_profile(profile.name());
                let remedy = format!("run aws sso login --profile {}", profile.name());
                return self.ask(&provider, &remedy).await.map(Some);
            }
            let saved = load_credentials(&self.context, profile.name())?;
            match profile.get("credential_process") {
                Some(line) if saved.get("aws_access_key_id").is_none() => run(line).await.map(Some),
                _ if keys.is_none()
                    && CREDENTIAL_SETTINGS.iter().any(|s| profile.get(s).is_some()) =>
                {
                    Err(self.lacks_credentials(profile))
                }
                _ => Ok(keys),
            }
        };
        let place = || format!("the AWS profile {:?}", profile.name());
        find.map(move |found| found.map_err(|error| error.within(place()))).boxed()
    }

    fn lacks_credentials(&self, profile: &Profile) -> Error {
        denied(format!(
            "neither {} nor {} has whole credentials for a profile {:?}",
            config_file(&self.context),
            credentials_file(&self.context),
            profile.name()
        ))
    }

    async fn assume(&self, role: &str, profile: &Profile, depth: usize) -> Result<Credential> {
        if profile.get("mfa_serial").is_some() {
            return Err(denied(format!(
                "its role needs a code typed in: run eval \"$(aws configure export-credentials \
                 --profile {} --format env)\" first",
                profile.name()
            )));
        }
        let source = match (profile.get("source_profile"), profile.get("credential_source")) {
            _ if depth == MOST_ROLES => return Err(denied("its source_profile leads in a circle")),
            (Some(name), None) => {
                let source = load(&self.context, SharedConfig::new().with_profile(name))?;
                let found = self.of_profile(&source, depth + 1).await?;
                Some(found.ok_or_else(|| self.lacks_credentials(&source))?)
            }
            (None, Some("Environment")) => {
                keys_in(|name| self.config.variable(&name.to_uppercase()))
            }
            (None, Some("EcsContainer")) => self.of_container().await?,
            (None, Some("Ec2InstanceMetadata")) => Some(self.of_machine().await?),
            _ => {
                return Err(denied("its role needs one valid source_profile or credential_source"));
            }
        };
        let source = source.ok_or_else(|| denied("its credential_source has no credentials"))?;
        let mut keys =
            StaticCredentialProvider::new(&source.access_key_id, &source.secret_access_key);
        if let Some(token) = &source.session_token {
            keys = keys.with_session_token(token);
        }
        let region = self.config.region();
        let signer = Signer::new(self.context.clone(), keys, RequestSigner::new("sts", region));
        let session = profile.get("role_session_name").unwrap_or(SESSION_NAME);
        let mut provider = AssumeRoleCredentialProvider::new(role.into(), signer)
            .with_role_session_name(session.into())
            .with_region(region.into())
            .with_regional_sts_endpoint();
        if let Some(id) = profile.get("external_id") {
            provider = provider.with_external_id(id.into());
        }
        if let Some(seconds) = profile.get("duration_seconds").and_then(|text| text.parse().ok()) {
            provider = provider.with_duration_seconds(seconds);
        }
        if let Some(endpoint) = self.config.get("aws_endpoint_url_sts") {
            provider = provider.with_sts_endpoint(endpoint);
        }
        self.ask(&provider, "check that its role may be assumed").await
    }

    async fn web_identity(
        &self,
        file: &str,
        role: Option<&str>,
        session: Option<&str>,
    ) -> Result<Credential> {
        let role = role.ok_or_else(|| denied("a web identity token needs a role_arn"))?;
        let session = session.or(self.config.get("aws_role_session_name")).unwrap_or(SESSION_NAME);
        let mut provider =
            AssumeRoleWithWebIdentityCredentialProvider::with_config(role.into(), file.into())
                .with_role_session_name(session.into())
                .with_region(self.config.region().into())
                .with_regional_sts_endpoint();
        if let Some(endpoint) = self.config.get("aws_endpoint_url_sts") {
            provider = provider.with_sts_endpoint(endpoint);
        }
        self.ask(&provider, "check the web identity token and its role").await
    }

    /// Runs one of reqsign's providers.
    async fn ask(
        &self,
        provider: &impl ProvideCredential<Credential = Credential>,
        remedy: &str,
    ) -> Result<Credential> {
        let endpoint = |(start, variable): (&'static str, &str)| {
            let general = self.config.variable("AWS_ENDPOINT_URL");
            let general = general.filter(|_| self.config.get("aws_endpoint").is_some());
            Some((start, self.config.variable(variable).or(general)?.to_owned()))
        };
        let hosts =
            [("portal.sso.", "AWS_ENDPOINT_URL_SSO"), ("oidc.", "AWS_ENDPOINT_URL_SSO_OIDC")];
        let network = Network {
            transport: self.transport(Issuer::Service)?.clone(),
            endpoints: hosts.into_iter().filter_map(endpoint).collect(),
            failure: Arc::new(Mutex::new(None)),
        };
        let context = self.context.clone().with_http_send(network.clone());
        let cause = match provider.provide_credential(&context).await {
            Ok(found) => return found.ok_or_else(no_credentials),
            Err(cause) => self.config.scrub(&cause.to_string()),
        };
        Err(match lock(&network.failure).take() {
            Some(failure) if is_transient(&failure) => failure,
            Some(failure) => denied(format!("{failure}: {remedy}")),
            None => denied(format!("{cause}: {remedy}")),
        })
    }

    /// The credentials of ECS or of EKS's pod identity, if this is such a container.
    async fn of_container(&self) -> Result<Option<Credential>> {
        let relative = self.config.get("aws_container_credentials_relative_uri");
        let full = self.config.get("aws_container_credentials_full_uri").map(str::to_owned);
        let Some(url) = relative.map(|path| format!("http://169.254.170.2{path}")).or(full) else {
            return Ok(None);
        };
        let token = match self.config.get("aws_container_authorization_token_file") {
            Some(path) => Some(
                std::fs::read_to_string(path)
                    .map_err(|cause| denied(format!("the container's token, {path}: {cause}")))?,
            ),
            None => self.config.variable("AWS_CONTAINER_AUTHORIZATION_TOKEN").map(str::to_owned),
        };
        let mut request = Request::get(url);
        if let Some(token) = token {
            request = request.header("authorization", token.trim());
        }
        parse(&self.fetch(request, Issuer::Service).await?).map(Some)
    }

    /// The credentials of the role of an EC2 machine.
    async fn of_machine(&self) -> Result<Credential> {
        let is =
            |name, value| self.config.variable(name).is_some_and(|v| v.eq_ignore_ascii_case(value));
        if is("AWS_EC2_METADATA_DISABLED", "true") {
            return Err(no_credentials());
        }
        let usual = match is("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "ipv6") {
            true => "http://[fd00:ec2::254]",
            false => "http://169.254.169.254",
        };
        let named = self.config.get("aws_metadata_endpoint");
        let named = named.or(self.config.variable("AWS_EC2_METADATA_SERVICE_ENDPOINT"));
        let root = named.unwrap_or(usual).trim_end_matches('/');
        let login = Request::put(format!("{root}/latest/api/token"))
            .header("x-aws-ec2-metadata-token-ttl-seconds", "60")
            .header("content-length", "0");
        // The service's first version has no tokens, and a container may be too many hops away for one.
        let token = match self.fetch(login, Issuer::Machine).await {
            Err(error) if is("AWS_EC2_METADATA_V1_DISABLED", "true") => return Err(error),
            token => token,
        };
        let get = |role: &str| {
            let mut request =
                Request::get(format!("{root}/latest/meta-data/iam/security-credentials/{role}"));
            if let Ok(token) = &token {
                request = request.header("x-aws-ec2-metadata-token", &token[..]);
            }
            self.fetch(request, Issuer::Machine)
        };
        let passing_cause = token.clone().err().filter(is_transient);
        let role = get("").await.map_err(|error| passing_cause.unwrap_or(error))?;
        parse(&get(String::from_utf8_lossy(&role).trim()).await?)
    }

    async fn fetch(&self, request: http::request::Builder, issuer: Issuer) -> Result<Bytes> {
        let request = request.body(Bytes::new()).map_err(|_| {
            denied("the address or the token with which to get credentials has an odd letter")
        })?;
        Ok(send(self.transport(issuer)?, request, issuer).await?.into_body())
    }

    fn transport(&self, issuer: Issuer) -> Result<&Arc<Transport>> {
        let slot = if issuer == Issuer::Machine { &self.to_machine } else { &self.to_services };
        if let Some(transport) = slot.get() {
            return Ok(transport);
        }
        let options = match issuer {
            Issuer::Service => client_options(&self.config)?,
            Issuer::Machine => ClientOptions::new()
                .with_connect_timeout(METADATA_CONNECT_TIMEOUT)
                .with_timeout(METADATA_TIMEOUT),
        };
        let transport = Transport::new(options.with_allow_http(true), self.config.clone());
        let transport = transport.map_err(|cause| bad_options(&cause, &self.config))?;
        Ok(slot.get_or_init(|| Arc::new(transport)))
    }
}

fn denied(message: impl Into<String>) -> Error {
    Error::os(libc::EACCES, message)
}

fn keys_in<'a>(setting: impl Fn(&str) -> Option<&'a str>) -> Option<Credential> {
    Some(Credential {
        access_key_id: setting("aws_access_key_id")?.to_owned(),
        secret_access_key: setting("aws_secret_access_key")?.to_owned(),
        session_token: setting("aws_session_token").map(str::to_owned),
        expires_in: None,
    })
}

/// Runs a `credential_process`. Errors quote neither its words nor its output, which may be secret.
async fn run(line: &str) -> Result<Credential> {
    let words = shlex::split(line).unwrap_or_default();
    let Some((program, arguments)) = words.split_first() else {
        return Err(denied("its credential_process is no valid command"));
    };
    let mut command = Command::new(program);
    command.args(arguments);
    let output = tokio::task::spawn_blocking(move || command.output()).await;
    let cause = match output.unwrap_or_else(|cause| Err(cause.into())) {
        Ok(output) if output.status.success() => return parse(&output.stdout),
        Ok(output) => output.status.to_string(),
        Err(cause) => cause.to_string(),
    };
    Err(denied(format!("its credential_process failed ({cause}): run it to see why")))
}

/// The JSON in which a process, a container's service and a machine's all give credentials.
fn parse(json: &[u8]) -> Result<Credential> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Keys {
        access_key_id: String,
        secret_access_key: String,
        #[serde(alias = "SessionToken")]
        token: Option<String>,
        expiration: Option<String>,
    }
    let keys: Keys = serde_json::from_slice(json)
        .map_err(|_| denied("the credentials are not JSON with AccessKeyId and SecretAccessKey"))?;
    Ok(Credential {
        access_key_id: keys.access_key_id,
        secret_access_key: keys.secret_access_key,
        session_token: keys.token,
        // Without a time that can be read, they are renewed when they are refused.
        expires_in: keys.expiration.and_then(|time| time.parse().ok()),
    })
}
