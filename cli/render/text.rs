//! Bytes, times and amounts as text for people.

use std::{fmt::Write, time::Duration};

/// Text that cannot drive a terminal: control characters and invalid bytes become escapes.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_ascii_control() {
                text.extend((character as u8).escape_ascii().map(char::from));
            } else if drives_terminal(character) {
                text.extend(character.escape_unicode());
            } else {
                text.push(character);
            }
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

/// Control characters, and those that reorder text.
pub(super) fn drives_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Like `printable`, cut to at most `limit` characters.
pub fn excerpt(bytes: &[u8], limit: usize) -> String {
    // A character takes at most four bytes, so the rest cannot show.
    let text = printable(&bytes[..bytes.len().min(limit.saturating_add(1).saturating_mul(4))]);
    if text.chars().count() <= limit {
        return text;
    }
    text.chars().take(limit.saturating_sub(1)).chain(['…']).collect()
}

/// `12ms`, `1.5s`, `3m05s`, `2h10m` or `3d04h`.
pub fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match duration.as_millis() {
        millis @ ..1_000 => format!("{millis}ms"),
        millis @ 1_000..60_000 => format!("{seconds}.{}s", millis % 1_000 / 100),
        60_000..3_600_000 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3_600_000..86_400_000 => format!("{}h{:02}m", seconds / 3_600, seconds % 3_600 / 60),
        _ => format!("{}d{:02}h", seconds / 86_400, seconds % 86_400 / 3_600),
    }
}

/// `duration`, for the protocol's unit.
pub fn micros(micros: u64) -> String {
    duration(Duration::from_micros(micros))
}

/// The protocol's unit as JSON shows it.
pub fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

/// `512 B` or `1.50 GiB`.
pub fn size(bytes: u64) -> String {
    indicatif::BinaryBytes(bytes).to_string()
}

/// `0`, `512K` or `1.5G`, as options take it, for where space is short.
pub fn short_size(bytes: u64) -> String {
    let power = bytes.max(1).ilog(1024);
    let amount = bytes as f64 / 1024_u64.pow(power) as f64;
    let decimals = usize::from(power > 0 && amount < 9.95);
    format!("{amount:.decimals$}{}", ["", "K", "M", "G", "T", "P", "E"][power as usize])
}

/// `1 task` or `2 tasks`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// RFC 3339, in UTC. The protocol's 0 means "not yet".
pub fn timestamp(unix_micros: i64) -> Option<String> {
    let time = jiff::Timestamp::from_microsecond(unix_micros).ok()?;
    (unix_micros != 0).then(|| time.to_string())
}

/// To the second, in this host's time zone.
pub fn local_time(unix_micros: i64) -> String {
    let time = jiff::Timestamp::from_microsecond(unix_micros).unwrap_or_default();
    time.to_zoned(jiff::tz::TimeZone::system()).strftime("%F %T %Z").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_invalid_bytes_become_escapes() {
        assert_eq!(printable(b"a\x1b[2J\n\xff'\\"), r"a\x1b[2J\n\xff'\");
        assert_eq!(printable("é\u{9b}\u{202e}".as_bytes()), r"é\u{9b}\u{202e}");
    }

    #[test]
    fn an_excerpt_is_cut_between_characters() {
        assert_eq!(excerpt("ééé".as_bytes(), 3), "ééé");
        assert_eq!(excerpt("𝄞".repeat(50).as_bytes(), 3), "𝄞𝄞…");
    }

    #[test]
    fn durations_show_their_two_largest_units() {
        for (millis, text) in
            [(12, "12ms"), (59_999, "59.9s"), (185_000, "3m05s"), (7_800_000, "2h10m")]
        {
            assert_eq!(duration(Duration::from_millis(millis)), text);
        }
    }
}
