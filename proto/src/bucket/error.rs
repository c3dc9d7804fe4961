//! What can go wrong with an object, in words that never repeat a server's reply.
//!
//! A refusal from S3 quotes the request, with its key id and session token.

use std::{error::Error, io, iter};

use object_store::{RetryError, client::HttpError};

use super::ObjectName;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name}: {problem}")]
pub struct BucketError {
    pub name: ObjectName,
    pub problem: Problem,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("there is no such object")]
    NoObject,
    #[error("nothing matches it")]
    NoMatch,
    #[error("there is no such bucket")]
    NoBucket,
    #[error("it holds a key that cannot be a file's name, such as one with `..` or `//`")]
    OddKey,
    #[error("it holds more than {0} objects, which is too many for one task")]
    TooMany(usize),
    #[error("there are no keys: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are not set")]
    NoKeys,
    #[error("the AWS_* settings are wrong: {0}")]
    BadSettings(String),
    #[error("the server does not accept the keys ({0})")]
    BadKeys(String),
    #[error("the keys do not permit this ({0})")]
    Denied(String),
    #[error("the server refuses the request ({0})")]
    Refused(String),
    #[error("the server is throttling requests ({0}), and waiting did not help")]
    Throttled(String),
    #[error("the server keeps failing ({0})")]
    ServerFailed(String),
    #[error("cannot reach the server: {0}")]
    Unreachable(String),
    #[error("somebody else changed it meanwhile")]
    Changed,
    /// Of a file on this host.
    #[error("{0}")]
    Disk(String),
}

impl Problem {
    pub fn at(self, name: &ObjectName) -> BucketError {
        BucketError { name: name.clone(), problem: self }
    }

    fn of_reply(status: u16, body: &str) -> Self {
        let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'));
        let is_word =
            |code: &&str| code.len() < 64 && code.bytes().all(|b| b.is_ascii_alphanumeric());
        let code = code.map(|(code, _)| code).filter(is_word);
        let said = code.map_or_else(|| format!("HTTP {status}"), str::to_owned);
        match (status, code.unwrap_or_default()) {
            (_, "NoSuchBucket") => Self::NoBucket,
            (404, "" | "NoSuchKey") => Self::NoObject,
            (412, _) | (_, "ConditionalRequestConflict" | "NoSuchUpload") => Self::Changed,
            (401, _)
            | (_, "InvalidAccessKeyId" | "SignatureDoesNotMatch")
            | (_, "ExpiredToken" | "InvalidToken" | "InvalidTokenId") => Self::BadKeys(said),
            (_, "AuthorizationHeaderMalformed") => wrong_region(),
            (_, "RequestTimeTooSkewed" | "RequestTimeout") => Self::ServerFailed(said),
            (403, _) => Self::Denied(said),
            (429, _) | (503, "") | (_, "SlowDown" | "SlowDownRead" | "SlowDownWrite") => {
                Self::Throttled(said)
            }
            (400..=499 | 501, _) => Self::Refused(said),
            _ => Self::ServerFailed(said),
        }
    }
}

fn wrong_region() -> Problem {
    Problem::BadSettings("AWS_REGION is not the bucket's region".into())
}

impl From<object_store::Error> for Problem {
    fn from(error: object_store::Error) -> Self {
        let first: &(dyn Error + 'static) = &error;
        let causes = || iter::successors(Some(first), |error| (*error).source());
        let request = causes().find_map(|error| error.downcast_ref::<RetryError>());
        if let Some((status, body)) = request.and_then(|sent| Some((sent.status()?, sent.body()))) {
            return Self::of_reply(status.as_u16(), body.unwrap_or_default());
        }
        let root = causes().last().unwrap_or(first).to_string();
        match error {
            _ if causes().any(|error| error.is::<HttpError>()) => Self::Unreachable(root),
            // With neither a status nor a broken connection, it was a redirection to nowhere.
            _ if request.is_some() => wrong_region(),
            object_store::Error::InvalidPath { .. } => Self::OddKey,
            object_store::Error::Precondition { .. } => Self::Changed,
            _ => Self::ServerFailed(root),
        }
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        Self::Disk(error.to_string())
    }
}
