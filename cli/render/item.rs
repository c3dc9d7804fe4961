//! An item's values as `--json` shows them. Scripts rely on these names.

use std::{borrow::Cow, collections::BTreeMap};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use serde::Serialize;

#[derive(Serialize)]
pub struct ItemView<'a> {
    values: Vec<Cow<'a, str>>,
    /// The exact bytes of all, if one is not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    values_base64: Option<Vec<String>>,
    columns: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
}

impl<'a> ItemView<'a> {
    pub fn new(values: &'a [Bytes], names: &'a [Bytes]) -> Self {
        let text = |bytes: &'a Bytes| String::from_utf8_lossy(bytes);
        let is_lossy = values.iter().any(|value| str::from_utf8(value).is_err());
        // Several rows have no one value for a name. Of equal names the first counts, as in `{name}`.
        let is_one_row = values.iter().skip(names.len()).all(Bytes::is_empty);
        let named =
            names.iter().zip(values).rev().filter(|(name, _)| is_one_row && !name.is_empty());
        Self {
            values: values.iter().map(text).collect(),
            values_base64: is_lossy
                .then(|| values.iter().map(|value| BASE64_STANDARD.encode(value)).collect()),
            columns: named.map(|(name, value)| (text(name), text(value))).collect(),
        }
    }
}
