//! The private file from which a coordinator's unit gets the passwords of its database and bucket.
//!
//! Anyone may read a unit, so it has only this file's name.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use cluster_proto::tls::write_private;

use super::{Manager, Scope};
use crate::error::{Context, Result};

/// systemd reads it as root, so it is not where the unit's own user could put a link.
pub(super) const SYSTEM_FILE: &str = "/etc/cluster/coordinator.env";

#[derive(Debug)]
pub struct PasswordFile {
    pub path: String,
    /// Whether the caller's `PG*` and `AWS_*` variables go into it.
    pub takes_variables: bool,
}

impl Manager {
    pub fn password_path(self) -> Result<PathBuf> {
        Ok(match self.scope {
            Scope::System => SYSTEM_FILE.into(),
            Scope::User => self.home()?.agents_dir().with_file_name("coordinator.env"),
        })
    }
}

impl PasswordFile {
    /// Its text as it is and as it should be, if they differ.
    pub(super) fn change(&self) -> Result<Option<(String, String)>> {
        if !self.takes_variables {
            return Ok(None);
        }
        let before = match fs::read_to_string(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            read => read.cannot(format!("read {}", self.path))?,
        };
        let after = with_variables(&before, &callers_variables()?);
        Ok((after != before).then_some((before, after)))
    }

    pub(super) fn write(&self, text: &str) -> Result<()> {
        write_private(Path::new(&self.path), text)
            .map_err(io::Error::other)
            .cannot("keep passwords")
    }
}

/// The names of the variables that would go into the file.
pub fn password_variables() -> Vec<String> {
    let is_wanted = |name: &String| {
        (name.starts_with("PG") || name.starts_with("AWS_"))
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let mut names: Vec<_> = names.filter(is_wanted).collect();
    names.sort();
    names
}

fn callers_variables() -> Result<Vec<(String, String)>> {
    let with_value = |name: String| {
        let value = env::var(&name).ok().filter(|value| !value.contains(['\n', '\r']));
        let odd = || io::Error::other("its value is not one line of UTF-8");
        let value = value.ok_or_else(odd).cannot(format!("give {name} to the service"))?;
        Ok((name, value))
    };
    password_variables().into_iter().map(with_value).collect()
}

/// Lines about other variables stay, so a shell that has only some of them loses none.
fn with_variables(text: &str, variables: &[(String, String)]) -> String {
    let is_replaced = |line: &str| {
        let set = line.split_once('=').map(|(name, _)| name.trim());
        variables.iter().any(|(name, _)| Some(name.as_str()) == set)
    };
    let kept = text.lines().filter(|line| !is_replaced(line)).map(|line| format!("{line}\n"));
    let escape = |value: &str| {
        let escaped = |text: String, special: char| text.replace(special, &format!("\\{special}"));
        ['\\', '"', '`', '$'].into_iter().fold(value.to_owned(), escaped)
    };
    let added = variables.iter().map(|(name, value)| format!("{name}=\"{}\"\n", escape(value)));
    kept.chain(added).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_replaces_its_own_line_and_no_other() {
        let variables = [("PGPASSWORD".to_owned(), r#"a\"$b #'"#.to_owned())];
        let text = with_variables("# Ours\nPGPASSWORD = old\nAWS_REGION=north", &variables);
        assert_eq!(text, "# Ours\nAWS_REGION=north\nPGPASSWORD=\"a\\\\\\\"\\$b #'\"\n");
        assert_eq!(with_variables(&text, &variables), text);
    }
}
