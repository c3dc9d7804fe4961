//! Finds the variables that a command reads and does not set itself.

use std::collections::HashSet;

/// Each name once, in order. Quotes are not followed, since a quoted script reads variables too.
pub fn read_by(command: &[u8]) -> Vec<&str> {
    let mut read = Vec::new();
    if !command.contains(&b'$') {
        return read;
    }
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let mut seen = HashSet::new();
    let (mut end, mut previous) = (0, "");
    for run in command.chunk_by(|left, right| is_name(left) == is_name(right)) {
        let (before, after) = (&command[..end], &command[end + run.len()..]);
        end += run.len();
        let Some(name) = str::from_utf8(run).ok().filter(|_| is_name(&run[0])) else { continue };
        if matches!(before, [.., b'$'] | [.., b'$', b'{'] | [.., b'$', b'{', b'#' | b'!']) {
            read.extend(seen.insert(name).then_some(name));
        } else if matches!(previous, "for" | "read") || assigns_another_value(after, run) {
            seen.insert(name);
        }
        previous = name;
    }
    read
}

/// `X=$X` still needs the value from outside.
fn assigns_another_value(after: &[u8], name: &[u8]) -> bool {
    after.strip_prefix(b"=").is_some_and(|value| {
        let opening = value.iter().take_while(|byte| b"\"${".contains(byte)).count();
        opening == 0 || !value[opening..].starts_with(name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_that_the_command_sets_first_is_its_own() {
        let command = br#"a=1; for b in $c; do echo "$a${b}${d:-x}" e=$e $c f ${#f}; done; d=2"#;
        assert_eq!(read_by(command), ["c", "d", "e", "f"]);
    }
}
