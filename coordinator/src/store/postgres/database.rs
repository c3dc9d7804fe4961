//! Where a PostgreSQL database is, from a URL and the standard `PG*` variables, and how to reach it.

use std::{
    collections::BTreeMap,
    env,
    error::Error,
    fmt, io,
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use percent_encoding::percent_decode_str;
use tokio_postgres::{
    Client, Config,
    config::{SslMode, TargetSessionAttrs},
    error::SqlState,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{passwords, tls::Tls};
use crate::store::{Result, StoreError};

/// Each setting that a URL may give, and the variable that gives it otherwise.
const SETTINGS: [(&str, &str); 14] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];
/// For how long a host may leave a connection's packets unanswered.
const SILENCE: Duration = Duration::from_secs(5);
const POOLERS_REFUSALS: [&str; 4] =
    ["no such database", "no such user", "unsupported startup parameter", "SSL required"];
const PASSWORD_IN_URL: &str =
    "a password in the URL would show in lists of processes: put it in PGPASSWORD or ~/.pgpass";

/// It is shown as its URL, which has no password.
#[derive(Clone)]
pub struct Database(Arc<Settings>);

struct Settings {
    url: String,
    config: Config,
    tls: Tls,
    password_file: Option<PathBuf>,
}

impl Database {
    /// `variable` looks in the environment. No error quotes the URL, which may hold a password.
    pub fn new(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        let given = SETTINGS.iter().filter_map(|(key, name)| Some((*key, variable(name)?)));
        let mut settings: BTreeMap<&str, String> = given.collect();
        settings.extend(parse_url(url)?);
        let hosts = settings.get("host").ok_or("the URL names no host, and PGHOST is not set")?;
        let is_local = hosts.split(',').all(|host| host.starts_with('/'))
            && !settings.contains_key("hostaddr");
        if let Some(user) = variable("USER") {
            settings.entry("user").or_insert(user);
        }

        let home = variable("HOME").map(PathBuf::from);
        let mut file = |key: &str| settings.remove(key).map(PathBuf::from);
        let password_file = file("passfile").or_else(|| Some(home.as_ref()?.join(".pgpass")));
        let usual_roots = home.map(|home| home.join(".postgresql/root.crt"));
        let roots = file("sslrootcert").or(usual_roots.filter(|path| path.exists()));
        let roots = roots.filter(|path| path != Path::new("system"));
        let identity = match (file("sslcert"), file("sslkey")) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err("sslcert and sslkey must be given together".to_owned()),
        };
        let (mode, checks_name) = match settings.remove("sslmode").as_deref() {
            _ if is_local => (SslMode::Disable, false),
            Some("disable") => (SslMode::Disable, false),
            Some("verify-ca") if roots.is_none() => {
                return Err("sslmode=verify-ca needs PGSSLROOTCERT to name your own authority: \
                            anybody can get a certificate from a public one"
                    .to_owned());
            }
            Some("verify-ca") => (SslMode::Require, false),
            None | Some("require" | "verify-full") => (SslMode::Require, true),
            Some(_) => {
                return Err("sslmode must be verify-full, verify-ca or disable: the others would \
                            give the password to a server that is not verified"
                    .to_owned());
            }
        };

        settings.entry("application_name").or_insert_with(|| "cluster".to_owned());
        settings.entry("connect_timeout").or_insert_with(|| SILENCE.as_secs().to_string());
        let quote = |value: &str| value.replace('\\', r"\\").replace('\'', r"\'");
        let pairs = settings.iter().map(|(key, value)| format!("{key}='{}' ", quote(value)));
        let mut config: Config = pairs.collect::<String>().parse().map_err(|it| describe(&it))?;
        config.ssl_mode(mode).target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.tcp_user_timeout(SILENCE).keepalives_idle(SILENCE).keepalives_interval(SILENCE / 5);
        if let Some(password) = variable("PGPASSWORD") {
            config.password(password);
        }
        let tls = Tls { roots, identity, checks_name };
        Ok(Self(Arc::new(Settings { url: url.to_owned(), config, tls, password_file })))
    }

    /// The connection runs on the caller's runtime. Passwords and certificates are read anew each
    /// time, so they can be replaced while a coordinator runs.
    pub async fn connect(&self) -> Result<Client> {
        let Settings { config, tls, password_file, .. } = &*self.0;
        let mut config = config.clone();
        if let (None, Some(file)) = (config.get_password(), password_file)
            && let Some(password) = passwords::find(file, &config).map_err(|it| self.refused(it))?
        {
            config.password(password);
        }
        let tls = tls.config(config.get_ssl_mode()).map_err(|detail| self.refused(detail))?;
        let (client, connection) = config
            .connect(MakeRustlsConnect::new(tls))
            .await
            .map_err(|error| self.error_at_connecting(error))?;
        tokio::spawn(connection);
        Ok(client)
    }

    /// Tells an outage from a failure that would only come again.
    pub fn error(&self, error: tokio_postgres::Error) -> StoreError {
        let may_pass = match error.code().map(SqlState::code) {
            // Connections, resources, shutdowns and rollbacks; a server that has become a replica.
            Some(code) => ["08", "40", "53", "57", "58", "25006", "25P03", "55P03"]
                .iter()
                .any(|class| code.starts_with(class)),
            None => error.source().is_none_or(|cause| cause.is::<io::Error>()),
        };
        match may_pass {
            true => self.unavailable(describe(&error)),
            false => StoreError::unusable(self.name(), describe(&error)),
        }
    }

    /// For messages, where a file's name would be.
    pub(in crate::store) fn name(&self) -> &Path {
        Path::new(&self.0.url)
    }

    pub(super) fn unavailable(&self, detail: impl ToString) -> StoreError {
        StoreError::Unavailable { database: self.to_string(), detail: detail.to_string() }
    }

    fn refused(&self, detail: String) -> StoreError {
        StoreError::Refused { database: self.to_string(), detail }
    }

    fn error_at_connecting(&self, error: tokio_postgres::Error) -> StoreError {
        let detail = describe(&error);
        let of_tls = error.source().and_then(|cause| cause.downcast_ref::<io::Error>()?.get_ref());
        match of_tls.and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => self.refused(format!(
                "the server is not verified ({detail}); PGSSLROOTCERT names its authority's certificate, and the URL must have the host's name as the server's certificate does"
            )),
            Some(_) => self.refused(detail),
            None if is_wrong_password(&error) => {
                self.refused(format!("{detail}; the password comes from PGPASSWORD or ~/.pgpass"))
            }
            None if POOLERS_REFUSALS.iter().any(|words| pooler_says(&error, words)) => self.refused(detail),
            None => match self.error(error) {
                outage if outage.may_pass() => outage,
                _ => self.refused(detail),
            },
        }
    }
}

impl FromStr for Database {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        Self::new(url, |name| env::var(name).ok())
    }
}

impl fmt::Display for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.url)
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// The settings that a URL gives. The client's own parser would fill in a port, and so hide `PGPORT`.
fn parse_url(url: &str) -> Result<Vec<(&'static str, String)>, String> {
    let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"));
    let rest = rest.ok_or("a database is named as postgres://USER@HOST:PORT/NAME")?;
    // A password may have any character, so it is looked for before the URL is taken apart.
    if rest.rsplit_once('@').is_some_and(|(user, _)| user.contains(':')) {
        return Err(PASSWORD_IN_URL.to_owned());
    }
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, name) = rest.split_once('/').unwrap_or((rest, ""));
    let (user, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (hosts, ports): (Vec<&str>, Vec<&str>) = servers
        .split(',')
        .map(|server| {
            let split = server.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
            let (host, port) = split.unwrap_or((server, ""));
            (host.trim_matches(['[', ']']), port)
        })
        .unzip();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let mut settings = vec![("user", user), ("host", &hosts), ("port", &ports), ("dbname", name)];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        match SETTINGS.iter().find(|(known, _)| *known == key) {
            Some((key, _)) => settings.push((key, value)),
            None if key.ends_with("password") => return Err(PASSWORD_IN_URL.to_owned()),
            None => {
                let known = SETTINGS.map(|(key, _)| key).join(", ");
                return Err(format!("the URL has a setting other than these: {known}"));
            }
        }
    }
    settings.retain(|(_, value)| !value.trim_matches(',').is_empty());
    let decode = |(key, value)| match percent_decode_str(value).decode_utf8() {
        Ok(value) => Ok((key, value.into_owned())),
        Err(_) => Err(format!("the URL's {key} is not UTF-8")),
    };
    settings.into_iter().map(decode).collect()
}

fn is_wrong_password(error: &tokio_postgres::Error) -> bool {
    error.code() == Some(&SqlState::INVALID_PASSWORD) || pooler_says(error, "authentication failed")
}

/// pgbouncer gives its refusals the code that it gives outages, so only its words tell them apart.
fn pooler_says(error: &tokio_postgres::Error, words: &str) -> bool {
    error.code() == Some(&SqlState::PROTOCOL_VIOLATION) && describe(error).contains(words)
}

/// The server's own words, without their details, which may quote a row.
fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(of_server), _) => of_server.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::Host;

    use super::*;

    fn parse(url: &str) -> Result<Database, String> {
        let variables = [("PGPORT", "6432"), ("PGUSER", "ada"), ("PGPASSWORD", "hunter2")];
        Database::new(url, |name| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned()))
    }

    #[test]
    fn variables_give_what_the_url_does_not() {
        let config = parse("postgres://db/it%27s").unwrap().0.config.clone();
        assert_eq!((config.get_ports(), config.get_user()), (&[6432][..], Some("ada")));
        assert_eq!((config.get_dbname(), config.get_ssl_mode()), (Some("it's"), SslMode::Require));

        let config =
            parse("postgresql://bo@[::1]:1,db/x?sslmode=disable").unwrap().0.config.clone();
        assert_eq!(config.get_hosts(), ["::1", "db"].map(|host| Host::Tcp(host.into())));
        assert_eq!((config.get_ports(), config.get_user()), (&[1, 5432][..], Some("bo")));
        assert_eq!(config.get_ssl_mode(), SslMode::Disable);
    }

    #[test]
    fn only_a_unix_socket_does_without_tls_unasked() {
        let mode = |rest| {
            parse(&format!("postgres:///x?host=/run{rest}")).unwrap().0.config.get_ssl_mode()
        };
        assert_eq!(mode(""), SslMode::Disable);
        assert_eq!([mode(",db"), mode("&hostaddr=127.0.0.1")], [SslMode::Require; 2]);
    }

    #[test]
    fn a_password_is_never_shown_and_never_taken_from_the_url() {
        assert_eq!(format!("{:?}", parse("postgres://db/x").unwrap()), "postgres://db/x");
        for url in ["a:hunter2@db/x", "a:hun/ter?2@db/x", "db/x?password=hunter2"] {
            assert_eq!(parse(&format!("postgres://{url}")).unwrap_err(), PASSWORD_IN_URL);
        }
    }

    #[test]
    fn a_setting_that_would_be_ignored_or_unsafe_is_refused() {
        for (url, word) in [
            ("mysql://db/x", "postgres://"),
            ("postgres:///x", "PGHOST"),
            ("postgres://db:five/x", "port"),
            ("postgres://db/x?sslmode=prefer", "not verified"),
            ("postgres://db/x?sslmode=verify-ca", "your own authority"),
            ("postgres://db/x?sslmode=verify-ca&sslrootcert=system", "your own authority"),
            ("postgres://db/x?sslcrl=list", "other than"),
            ("postgres://db/x?sslcert=mine", "together"),
        ] {
            assert!(parse(url).unwrap_err().contains(word), "{url}");
        }
    }
}
