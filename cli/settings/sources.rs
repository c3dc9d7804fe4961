//! Finds each setting's text in a flag, the environment or the file, and says where a mistake is.

use std::{collections::BTreeMap, env, fs, io, path::PathBuf};

use cluster_client::Home;
use cluster_proto::transport::may_pass;
use serde::Deserialize;
use toml::{Spanned, Value};

use crate::error::{Error, Result};

type Section = BTreeMap<Spanned<String>, Value>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ConfigFile {
    coordinator: Section,
    agent: Section,
}

/// A setting as it was typed, for passing on to a service.
#[derive(Clone, Debug)]
pub struct Given {
    /// Such as `--slots=4`.
    pub flag: String,
    pub from_file: bool,
}

pub fn config_path(home: &Home) -> PathBuf {
    home.root().join("config.toml")
}

pub struct Sources {
    section: &'static str,
    path: PathBuf,
    /// The keys of the section that no setting has claimed yet, with their lines.
    unclaimed: BTreeMap<String, (usize, Value)>,
    known: Vec<&'static str>,
    given: Vec<Given>,
}

impl Sources {
    pub fn open(home: &Home, section: &'static str) -> Result<Self> {
        let path = config_path(home);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            read => read.map_err(|error| {
                let message = format!("cannot read {}: {error}", path.display());
                // systemd starts a daemon again after a failure, but not after bad usage.
                if may_pass(&error) { Error::failure(message) } else { Error::usage(message) }
            })?,
        };
        let line_at = |offset| text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        let file: ConfigFile = toml::from_str(&text).map_err(|error| {
            let line = line_at(error.span().map_or(0, |span| span.start));
            let quoted = text.lines().nth(line - 1).unwrap_or_default().trim();
            Error::usage(format!("{}:{line}: in {quoted:?}: {}", path.display(), error.message()))
                .hint("settings go under [coordinator] or [agent]; quote sizes and durations")
        })?;
        let unclaimed = if section == "agent" { file.agent } else { file.coordinator }
            .into_iter()
            .map(|(key, value)| (key.get_ref().clone(), (line_at(key.span().start), value)))
            .collect();
        Ok(Self { section, path, unclaimed, known: Vec::new(), given: Vec::new() })
    }

    pub fn one<T>(
        &mut self,
        key: &'static str,
        flag: Option<String>,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        Ok(self.find(key, Vec::from_iter(flag), false, parse)?.pop())
    }

    /// For a text that may have a password in it by mistake, which no message repeats.
    pub fn one_unquoted<T>(
        &mut self,
        key: &'static str,
        flag: Option<String>,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        let parsed = self.one(key, flag, |text| Ok(parse(text)))?.transpose();
        parsed.map_err(|why| Error::usage(format!("invalid {key}: {why}")))
    }

    /// A repeated flag, a variable with commas, or an array. Sources replace, and never add up.
    pub fn many<T>(
        &mut self,
        key: &'static str,
        flags: Vec<String>,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>> {
        self.find(key, flags, true, parse)
    }

    /// Refuses the keys that no setting claimed.
    pub fn finish(self) -> Result<Vec<Given>> {
        let Some((key, (line, _))) = self.unclaimed.first_key_value() else {
            return Ok(self.given);
        };
        let (path, section) = (self.path.display(), self.section);
        Err(Error::usage(format!("{path}:{line}: [{section}] has no setting {key:?}"))
            .hint(format!("its settings are {}", self.known.join(", "))))
    }

    fn find<T>(
        &mut self,
        key: &'static str,
        flags: Vec<String>,
        is_list: bool,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>> {
        self.known.push(key);
        let in_file = self.unclaimed.remove(key);
        let variable = format!("CLUSTER_{}_{key}", self.section).to_uppercase().replace('-', "_");
        let (texts, place, from_file) = if !flags.is_empty() {
            (flags, format!("invalid --{key}"), false)
        } else if let Some(value) = env::var_os(&variable).filter(|value| !value.is_empty()) {
            let value = value.to_string_lossy();
            let texts = value.split(|c| is_list && c == ',').map(|text| text.trim().to_owned());
            (texts.collect(), format!("invalid {variable}"), false)
        } else if let Some((line, value)) = in_file {
            let place = format!("{}:{line}: invalid {key}", self.path.display());
            let texts =
                if is_list { list_texts(value) } else { scalar_text(value).map(|t| vec![t]) };
            (
                texts.map_err(|found| Error::usage(format!("{place}: it cannot be {found}")))?,
                place,
                true,
            )
        } else {
            return Ok(Vec::new());
        };
        let given = texts.iter().map(|text| Given { flag: format!("--{key}={text}"), from_file });
        self.given.extend(given);
        texts
            .iter()
            .map(|text| parse(text).map_err(|why| Error::usage(format!("{place} {text:?}: {why}"))))
            .collect()
    }
}

fn scalar_text(value: Value) -> Result<String, &'static str> {
    match value {
        Value::String(text) => Ok(text),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        Value::Boolean(_) => Err("true or false"),
        Value::Datetime(_) => Err("a date"),
        Value::Array(_) => Err("an array"),
        Value::Table(_) => Err("a table"),
    }
}

/// A table stands for `NAME=VALUE` pairs, and a lone value for a list of one.
fn list_texts(value: Value) -> Result<Vec<String>, &'static str> {
    match value {
        Value::Array(values) => values.into_iter().map(scalar_text).collect(),
        Value::Table(table) => table
            .into_iter()
            .map(|(name, value)| Ok(format!("{name}={}", scalar_text(value)?)))
            .collect(),
        value => Ok(vec![scalar_text(value)?]),
    }
}
