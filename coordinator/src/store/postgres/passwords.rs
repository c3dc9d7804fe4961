//! Finds a password in a file of the form of `~/.pgpass`.

use std::{fs, io::ErrorKind, os::unix::fs::PermissionsExt, path::Path};

use tokio_postgres::{Config, config::Host};

/// That of the first line which fits the first host, if there is such a file.
pub fn find(path: &Path, config: &Config) -> Result<Option<String>, String> {
    let read = fs::read_to_string(path).and_then(|text| Ok((text, path.metadata()?.permissions())));
    let (text, permissions) = match read {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(|error| format!("cannot read {}: {error}", path.display()))?,
    };
    let host = match config.get_hosts().first() {
        Some(Host::Tcp(host)) => host,
        _ => "localhost",
    };
    let port = config.get_ports().first().unwrap_or(&5432).to_string();
    let user = config.get_user().unwrap_or_default();
    match look_up(&text, [host, &port, config.get_dbname().unwrap_or(user), user]) {
        Some(_) if permissions.mode() & 0o077 != 0 => {
            Err(format!("others may read {}: give it mode 600", path.display()))
        }
        found => Ok(found),
    }
}

fn look_up(text: &str, wanted: [&str; 4]) -> Option<String> {
    let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
    lines.map(fields).find_map(|fields| {
        let fits = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(wanted.len()).filter(|_| fits)
    })
}

fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_line_that_fits_gives_the_password() {
        let text = "\u{feff}db:1:*:ada:a\\:b\\\\\r\n#*:*:*:*:no\r\nshort\r\ndb:*:x:*:other\r\n";
        assert_eq!(look_up(text, ["db", "1", "x", "ada"]).unwrap(), r"a:b\");
        assert_eq!(look_up(text, ["db", "2", "x", "ada"]).unwrap(), "other");
        assert_eq!(look_up(text, ["elsewhere", "1", "x", "ada"]), None);
    }
}
