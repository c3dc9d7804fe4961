//! The `AWS_*` variables that say where buckets are, and with which keys.

use std::{collections::BTreeMap, env, os::unix::ffi::OsStrExt, time::Duration};

use object_store::{
    BackoffConfig, ClientOptions, HeaderMap, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey},
};

use super::Problem;
use crate::pb;

const KEYS: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
/// Other ways to get keys, each of which needs all its variables.
const ROLES: [&[&str]; 4] = [
    &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
    &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
    &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
    &["AWS_METADATA_ENDPOINT"],
];
/// The first that is set counts.
const ENDPOINTS: [&str; 3] = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"];
/// Of each request. With the pauses below they take 10 to 30 seconds.
const TRIES: usize = 10;
const BACKOFF: BackoffConfig = BackoffConfig {
    init_backoff: Duration::from_millis(200),
    max_backoff: Duration::from_secs(5),
    base: 3.0,
};
/// For the next bytes of a reply, or for a part to be sent and answered.
const SILENCE: Duration = Duration::from_secs(120);

/// It has no `Debug`, since it holds secrets.
pub struct Settings {
    variables: BTreeMap<String, String>,
    has_keys_of_the_job: bool,
}

impl Settings {
    /// What the job's commands would see on this host: the job's variables over the process's.
    pub fn of_job(around: &pb::Surroundings) -> Self {
        let own = env::vars_os().filter(|_| !around.replace_environment);
        let own = own.filter_map(|(name, value)| variable(name.as_bytes(), value.as_bytes()));
        let sent = around.environment.iter().filter_map(|entry| {
            let equals = entry.iter().position(|byte| *byte == b'=')?;
            variable(&entry[..equals], &entry[equals + 1..])
        });
        let mut settings = Self::new(own.collect(), sent.collect());
        settings.has_keys_of_the_job |= around.replace_environment;
        settings
    }

    fn new(mut variables: BTreeMap<String, String>, sent: BTreeMap<String, String>) -> Self {
        // One side's token would spoil the other's keys, and its endpoint might outrank the other's.
        for group in [KEYS, ENDPOINTS] {
            if group.iter().any(|name| sent.contains_key(*name)) {
                variables.retain(|name, _| !group.contains(&name.as_str()));
            }
        }
        let has_keys_of_the_job = KEYS.iter().any(|name| sent.contains_key(*name));
        variables.extend(sent);
        variables.retain(|_, value| !value.is_empty());
        Self { variables, has_keys_of_the_job }
    }

    /// Whether every node has these same keys, or lack of them.
    pub fn has_keys_of_the_job(&self) -> bool {
        self.has_keys_of_the_job
    }

    /// Differs wherever one name may mean another object, or one that the keys may not read.
    pub fn fingerprint(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        for text in self.variables.iter().flat_map(|(name, value)| [name, value]) {
            hasher.update(text.as_bytes()).update(&[0]);
        }
        hasher.finalize()
    }

    pub(super) fn writes_conditionally(&self) -> bool {
        !self.is("AWS_CONDITIONAL_PUT", "disabled")
    }

    /// With `like`, it shares that client's keys, and adds those headers to each request.
    pub(super) fn client(
        &self,
        bucket: &str,
        like: Option<(&AmazonS3, HeaderMap)>,
    ) -> Result<AmazonS3, Problem> {
        self.check()?;
        install_cryptography();
        let is_plain = self.endpoint().is_some_and(|(_, url)| url.starts_with("http://"));
        let mut options = ClientOptions::new()
            .with_timeout_disabled()
            .with_read_timeout(SILENCE)
            .with_allow_http(is_plain)
            .with_no_system_certificates(is_plain && self.has(KEYS[0]));
        let mut builder = AmazonS3Builder::new();
        for (name, value) in &self.variables {
            match name.to_ascii_lowercase().parse() {
                Ok(AmazonS3ConfigKey::Client(key)) => options = options.with_config(key, value),
                Ok(key) => builder = builder.with_config(key, value),
                // It is for other programs.
                Err(_) => {}
            }
        }
        if let Some((client, headers)) = like {
            builder = builder.with_credentials(client.credentials().clone());
            options = options.with_default_headers(headers);
        }
        let retry =
            RetryConfig { backoff: BACKOFF, max_retries: self.tries()? - 1, ..<_>::default() };
        let builder =
            builder.with_bucket_name(bucket).with_client_options(options).with_retry(retry);
        builder.build().map_err(|error| Problem::BadSettings(error.to_string()))
    }

    fn check(&self) -> Result<(), Problem> {
        let wrong = |name: &str, fault: &str| Err(Problem::BadSettings(format!("{name} {fault}")));
        for name in KEYS.into_iter().chain(["AWS_REGION", "AWS_DEFAULT_REGION"]) {
            if self.get(name).is_some_and(|value| !value.chars().all(|c| c.is_ascii_graphic())) {
                return wrong(name, "has a space, a line end or another odd character");
            }
        }
        let is_url = |text: &str| {
            let has_scheme = text.starts_with("http://") || text.starts_with("https://");
            has_scheme && !text.contains(char::is_whitespace) && reqwest::Url::parse(text).is_ok()
        };
        if let Some((name, _)) = self.endpoint().filter(|(_, url)| !is_url(url)) {
            return wrong(name, "is not a URL such as https://HOST:PORT");
        }
        // Outside a cloud, asking the metadata address takes long and finds nothing.
        let needs_no_keys = ROLES.iter().any(|names| names.iter().all(|name| self.has(name)))
            || self.is("AWS_EC2_METADATA_DISABLED", "false")
            || self.is("AWS_SKIP_SIGNATURE", "true");
        match (self.has(KEYS[0]), self.has(KEYS[1])) {
            (true, false) => wrong(KEYS[1], "is not set"),
            (false, true) => wrong(KEYS[0], "is not set"),
            (false, false) if !needs_no_keys => Err(Problem::NoKeys),
            _ => Ok(()),
        }
    }

    fn tries(&self) -> Result<usize, Problem> {
        let tries = self.get("AWS_MAX_ATTEMPTS").map_or(Some(TRIES), |text| text.parse().ok());
        let wrong = || Problem::BadSettings("AWS_MAX_ATTEMPTS is not a number from 1".into());
        tries.filter(|tries| *tries > 0).ok_or_else(wrong)
    }

    fn endpoint(&self) -> Option<(&'static str, &str)> {
        ENDPOINTS.into_iter().find_map(|name| Some((name, self.get(name)?)))
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    fn has(&self, name: &str) -> bool {
        self.variables.contains_key(name)
    }

    fn is(&self, name: &str, word: &str) -> bool {
        self.get(name).is_some_and(|value| value.eq_ignore_ascii_case(word))
    }
}

/// Whether a `NAME=VALUE` entry is one of the keys, which say who asks and not for what.
pub fn sets_key(entry: &[u8]) -> bool {
    let name = entry.split(|byte| *byte == b'=').next();
    KEYS.iter().any(|key| Some(key.as_bytes()) == name)
}

/// The HTTP client takes its TLS provider from the process, and panics if there is none.
pub fn install_cryptography() {
    // It fails if there is one already, which is the same.
    let _ = crate::tls::provider().as_ref().clone().install_default();
}

fn variable(name: &[u8], value: &[u8]) -> Option<(String, String)> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    name.starts_with(b"AWS_").then(|| (text(name), text(value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(own: &[(&str, &str)], sent: &[(&str, &str)]) -> Settings {
        let map = |pairs: &[(&str, &str)]| {
            pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
        };
        Settings::new(map(own), map(sent))
    }

    #[test]
    fn a_jobs_keys_and_endpoint_are_never_mixed_with_the_agents() {
        let own = [(KEYS[0], "a"), (KEYS[1], "b"), (KEYS[2], "t"), (ENDPOINTS[0], "http://own")];
        let both = settings(&own, &[(KEYS[0], "c"), (KEYS[1], "d"), (ENDPOINTS[1], "http://job")]);
        assert_eq!(KEYS.map(|name| both.get(name)), [Some("c"), Some("d"), None]);
        assert_eq!(both.endpoint(), Some((ENDPOINTS[1], "http://job")));
        assert!(both.has_keys_of_the_job() && !settings(&own, &[]).has_keys_of_the_job());
    }

    #[test]
    fn settings_that_cannot_work_are_refused_before_any_request() {
        assert_eq!(
            settings(&[(KEYS[0], ""), ("AWS_ROLE_ARN", "r")], &[]).check(),
            Err(Problem::NoKeys)
        );
        for wrong in [(KEYS[1], ""), (KEYS[1], "secret\r"), (ENDPOINTS[1], "localhost:9000")] {
            let problem =
                settings(&[(KEYS[0], "a"), (KEYS[1], "b"), wrong], &[]).check().unwrap_err();
            assert!(problem.to_string().contains(wrong.0), "{problem}");
        }
    }
}
