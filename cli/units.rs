//! Durations and sizes as people type them.

use std::time::Duration;

/// Far enough to mean "never", and near enough that adding it to a clock cannot overflow.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

/// No process fits in less than 1M, so such a size has lost its unit.
pub fn parse_memory(text: &str) -> Result<u64, String> {
    match parse_size(text)? {
        0 => Err("it must be more than 0".into()),
        size if size >= 1 << 20 => Ok(size),
        size if text.parse() == Ok(size) => Err(format!("that is in bytes: did you mean {size}M?")),
        _ => Err("it must be at least 1M".into()),
    }
}

/// Reads `90`, `1.5s`, `250ms`, `10m`, `2h`, `7d` or `1h30m`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let invalid = || "expected a duration such as 90, 1.5s, 10m or 2h".to_owned();
    let mut seconds = 0.0;
    let mut rest = text.trim();
    loop {
        let (number, unit, after) = split_quantity(rest).ok_or_else(invalid)?;
        seconds += number
            * match unit {
                "ms" => 0.001,
                "" | "s" => 1.0,
                "m" => 60.0,
                "h" => 3_600.0,
                "d" => 86_400.0,
                _ => return Err(invalid()),
            };
        rest = after;
        if rest.is_empty() {
            return Duration::try_from_secs_f64(seconds)
                .ok()
                .filter(|duration| *duration <= LONGEST)
                .ok_or_else(|| "that is more than 100 years".to_owned());
        }
    }
}

/// Reads `4096`, `64k`, `512M` or `1.5GiB`, in powers of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let invalid = || "expected a size such as 512M or 4G".to_owned();
    let Some((number, unit, "")) = split_quantity(text.trim()) else { return Err(invalid()) };
    let power = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 1,
        "m" | "mb" | "mib" => 2,
        "g" | "gb" | "gib" => 3,
        "t" | "tb" | "tib" => 4,
        _ => return Err(invalid()),
    };
    Ok((number * 1024_f64.powi(power)) as u64)
}

/// Splits off a leading number and the letters after it.
fn split_quantity(text: &str) -> Option<(f64, &str, &str)> {
    let after_number = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let after_unit = after_number.trim_start_matches(|c: char| c.is_ascii_alphabetic());
    let number = text[..text.len() - after_number.len()].parse().ok()?;
    Some((number, &after_number[..after_number.len() - after_unit.len()], after_unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_default_to_seconds_and_add_up() {
        for (text, millis) in
            [("90", 90_000), ("1.5s", 1_500), ("250ms", 250), ("1h30m", 5_400_000)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "-1", "5M", "1,5s", "s", "99999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_powers_of_1024() {
        for (text, bytes) in [("10", 10), ("64k", 64 << 10), ("4G", 4 << 30), ("1.5MiB", 3 << 19)] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "G", "4X", "1G2M", "-1"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
