//! `s3://BUCKET/KEY`, checked so that it is also a plain relative path.

use std::fmt;

use object_store::path::Path;

pub const SCHEME: &str = "s3://";
/// S3's own limit.
const KEY_BYTES: usize = 1024;

pub fn is_bucket_path(path: &[u8]) -> bool {
    path.starts_with(SCHEME.as_bytes())
}

/// An object or a prefix. No part of its key is empty, `.` or `..`; a whole bucket has no key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectName {
    bucket: String,
    pub(super) key: Path,
}

impl ObjectName {
    /// From `BUCKET/KEY`. As in a file's path, a part that is `.` and a final slash are dropped.
    pub fn parse(text: &[u8]) -> Result<Self, &'static str> {
        let text = str::from_utf8(text).map_err(|_| "a key must be UTF-8")?;
        let (bucket, key) = text.split_once('/').unwrap_or((text, ""));
        Self::new(bucket, key)
    }

    pub fn new(bucket: &str, key: &str) -> Result<Self, &'static str> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        if !bucket.starts_with(|first: char| first.is_ascii_alphanumeric())
            || !bucket.bytes().all(is_allowed)
        {
            return Err("a bucket's name starts with a letter or digit, and may also have . - _");
        }
        let parts: Vec<&str> = key.split_terminator('/').filter(|part| *part != ".").collect();
        if parts.iter().any(|part| matches!(*part, "" | "..")) {
            return Err("a key with `..` or `//` in it cannot be a file's name");
        }
        let key = parts.join("/");
        if key.len() > KEY_BYTES {
            return Err("a key may have at most 1,024 bytes");
        }
        let key = Path::parse(key).map_err(|_| "a key may have no control characters")?;
        Ok(Self { bucket: bucket.to_owned(), key })
    }

    pub fn bucket(&self) -> &str {
        &self.bucket
    }

    pub fn key(&self) -> &str {
        self.key.as_ref()
    }

    /// The name of `rest` under this prefix.
    pub fn join(&self, rest: &str) -> Result<Self, &'static str> {
        let slash = if self.key().is_empty() { "" } else { "/" };
        Self::new(&self.bucket, &format!("{}{slash}{rest}", self.key))
    }

    pub(super) fn with_key(&self, key: Path) -> Self {
        Self { bucket: self.bucket.clone(), key }
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{SCHEME}{}/{}", self.bucket, self.key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_is_no_plain_path_is_refused() {
        for text in ["", "/k", "../k", "./k", "b?x/k", "b/..", "b/a/../k", "b//k", "b/k//", "b/\n"]
        {
            assert!(ObjectName::parse(text.as_bytes()).is_err(), "{text:?}");
        }
        assert!(ObjectName::parse(b"b/\xff").is_err());
        for (text, key) in [("b", ""), ("b/", ""), ("b/./d/", "d"), ("b/é %2F#?..", "é %2F#?..")]
        {
            assert_eq!(ObjectName::parse(text.as_bytes()).unwrap().key(), key);
        }
    }
}
