//! Speaks up about braces in a template that were probably meant as placeholders, and are not.

use bytes::Bytes;
use cluster_task::template::{Stray, Templates};

use crate::{
    error::{Error, Result},
    input::table::separator_hint,
    render::{self, printable},
};

/// Those of GNU parallel's `--plus`.
const FOREIGN: &[&str] = &["+/", "+.", "+..", "+...", "..", "...", "/..", "/...", "##", "0#", "0%"];

/// With `unnamed`, the input has columns but no header.
pub fn check(templates: &Templates, names: &[Bytes], unnamed: bool, quiet: bool) -> Result<()> {
    for stray in templates.strays() {
        let Some(doubt) = doubt(stray, names, unnamed) else { continue };
        // In single quotes it may as well be part of an awk or Python program.
        let is_in_header = names.iter().any(|name| mentions(name, &stray.inside));
        if !stray.embedded || is_in_header || stray.inside.starts_with('=') {
            return Err(doubt);
        }
        if stray.inside != "print" {
            render::notice(quiet, format!("{}, so it stays as it is", doubt.message));
        }
    }
    Ok(())
}

fn doubt(stray: &Stray, names: &[Bytes], unnamed: bool) -> Option<Error> {
    let inside = stray.inside.as_str();
    let spelt = printable(format!("{{{inside}}}").as_bytes());
    let name = inside.trim_end_matches(['.', '/']);
    let number = name.parse::<i32>().ok().filter(|number| *number != 0);
    let code = inside.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_perl = code.len() > 1 && code.starts_with('=') && code.ends_with('=');
    if is_perl || FOREIGN.contains(&inside) || number.is_some_and(i32::is_negative) {
        return Some(
            Error::usage(format!("`{spelt}` is GNU parallel's, and not a placeholder here"))
                .hint("let the shell work it out, as in `f={}; echo \"${f##*.}\"`"),
        );
    }
    let is_word = name.starts_with(char::is_alphabetic)
        && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-' | ' '));
    if number.is_none() && !(is_word && (unnamed || !names.is_empty())) {
        return None;
    }
    let listed: Vec<String> = names.iter().map(|name| format!("`{}`", printable(name))).collect();
    let hint = match names {
        [] if unnamed => format!(
            "--header names the columns by the first row; for the braces themselves, write \\{spelt}"
        ),
        [] => format!(
            "--colsep or --csv cuts lines into columns; for the braces themselves, write \\{spelt}"
        ),
        [only] if let Some(hint) = separator_hint(only) => hint,
        _ => format!("the header, which must be the first row, has {}", listed.join(", ")),
    };
    Some(Error::usage(format!("`{spelt}` names no column or source")).hint(hint))
}

/// Whether a header's cell holds the name among others, as when it was cut at the wrong separator.
fn mentions(cell: &[u8], name: &str) -> bool {
    String::from_utf8_lossy(cell)
        .split([',', ';', '\t', '|'])
        .any(|part| part.trim_matches([' ', '"']).eq_ignore_ascii_case(name))
}
