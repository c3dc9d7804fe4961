//! Writes a value so that a POSIX shell reads it back unchanged.

/// The quotes that are open where a value lands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Context {
    Bare,
    Single,
    Double,
    /// `$'...'`
    Escaped,
    /// The body of a here-document, where quotes are ordinary characters.
    Document,
}

impl Context {
    /// What leaves these quotes, and what enters them again.
    fn exits(self) -> (&'static [u8], &'static [u8]) {
        match self {
            Self::Bare | Self::Document => (b"", b""),
            Self::Single => (b"'", b"'"),
            Self::Double => (b"\"", b"\""),
            Self::Escaped => (b"'", b"$'"),
        }
    }

    pub fn leaves_alone(self, value: &[u8]) -> bool {
        let lacks = |special: &[u8]| !value.iter().any(|byte| special.contains(byte));
        match self {
            Self::Bare => !value.is_empty() && value.iter().all(|byte| is_inert(*byte)),
            Self::Single => lacks(b"'"),
            // In some encodings a stray byte would swallow the character after it.
            Self::Double => lacks(b"\"$`\\\x01\x7f") && str::from_utf8(value).is_ok(),
            Self::Escaped | Self::Document => false,
        }
    }

    /// Writes the value itself, in quotes of its own if it needs them or `always`.
    pub fn write_value(self, value: &[u8], always: bool, script: &mut Vec<u8>) {
        if !always && self.leaves_alone(value) {
            return script.extend_from_slice(value);
        }
        let (leave, enter) = self.exits();
        script.extend_from_slice(leave);
        write_single_quoted(value, script);
        script.extend_from_slice(enter);
    }

    /// Writes a reference to a variable that holds the value.
    pub fn write_variable(self, name: &str, script: &mut Vec<u8>) {
        let (leave, enter) = self.exits();
        let parts: &[&[u8]] = match self {
            Self::Double | Self::Document => &[b"${", name.as_bytes(), b"}"],
            _ => &[leave, b"\"${", name.as_bytes(), b"}\"", enter],
        };
        script.extend(parts.concat());
    }
}

/// One shell word that means `value`.
pub fn quote(value: &[u8]) -> Vec<u8> {
    let mut word = Vec::with_capacity(value.len() + 2);
    Context::Bare.write_value(value, false, &mut word);
    word
}

/// A word without its quotes. Expansions stay as they are written.
pub fn remove_quotes(word: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    let mut open = None;
    let mut bytes = word.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match (open, byte) {
            (None, b'\'' | b'"') => open = Some(byte),
            (None, b'$') if matches!(bytes.peek(), Some(b'\'' | b'"')) => {}
            (None, b'\\') => text.extend(bytes.next().filter(|next| *next != b'\n')),
            (Some(b'"'), b'\\') => {
                text.push(bytes.next_if(|next| b"\"\\$`".contains(next)).unwrap_or(byte));
            }
            (Some(quote), _) if byte == quote => open = None,
            _ => text.push(byte),
        }
    }
    text
}

fn is_inert(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'+' | b'.' | b'/')
}

fn write_single_quoted(value: &[u8], script: &mut Vec<u8>) {
    script.push(b'\'');
    for &byte in value {
        match byte {
            b'\'' => script.extend_from_slice(br"'\''"),
            _ => script.push(byte),
        }
    }
    script.push(b'\'');
}
