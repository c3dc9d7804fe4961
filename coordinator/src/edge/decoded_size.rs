//! Refuses a message that would take far more memory decoded than it takes on the wire.
//!
//! An empty element of a list is two bytes there, and hundreds here. The decoder cannot be given a
//! budget, so large messages are measured against the schema just before it sees their end.

use std::{collections::HashMap, sync::LazyLock};

use bytes::Bytes;
use cluster_proto::pb;
use futures_util::StreamExt;
use http_body_util::{BodyStream, StreamBody};
use prost::{
    DecodeError, Message,
    encoding::{self, DecodeContext, WireType},
};
use prost_types::{
    DescriptorProto, FieldDescriptorProto, FileDescriptorSet,
    field_descriptor_proto::{Label, Type},
};
use tonic::{Status, body::Body};

const DECODED_BYTES: usize = 256 << 20;
/// A message this small cannot come near that.
const UNMEASURED_BYTES: usize = 256 << 10;
/// gRPC puts a flag and a length before each message.
const PREFIX_BYTES: usize = 5;
/// They have no list, and carry nearly all the bytes.
const BULK: [&str; 2] = ["/cluster.v1.Blobs/Upload", "/cluster.v1.Blobs/Relay"];

static SCHEMA: LazyLock<Schema> = LazyLock::new(Schema::load);

pub fn limit_decoded_size(request: http::Request<hyper::body::Incoming>) -> http::Request<Body> {
    if BULK.contains(&request.uri().path()) {
        return request.map(Body::new);
    }
    let mut meter = Meter { uri: request.uri().clone(), seen: Vec::new(), left: 0 };
    request.map(|body| {
        Body::new(StreamBody::new(BodyStream::new(body).map(move |frame| {
            let frame = frame.map_err(|error| Status::from_error(error.into()))?;
            frame.data_ref().map_or(Ok(()), |data| meter.pass(data))?;
            Ok::<_, Status>(frame)
        })))
    })
}

/// Follows the messages of one call.
struct Meter {
    uri: http::Uri,
    /// The current message's prefix so far, and then its bytes if it is large.
    seen: Vec<u8>,
    /// Of the current message, once its prefix is whole.
    left: usize,
}

impl Meter {
    fn pass(&mut self, data: &Bytes) -> Result<(), Status> {
        let mut data = &data[..];
        while !data.is_empty() {
            let in_prefix = self.seen.len() < PREFIX_BYTES;
            let wanted = if in_prefix { PREFIX_BYTES - self.seen.len() } else { self.left };
            let part;
            (part, data) = data.split_at(wanted.min(data.len()));
            if in_prefix || self.length() > Some(UNMEASURED_BYTES) {
                self.seen.extend_from_slice(part);
            }
            let Some(length) = self.length() else { break };
            self.left = if in_prefix { length } else { self.left - part.len() };
            if self.left == 0 {
                self.check(&self.seen[PREFIX_BYTES..])?;
                self.seen.clear();
                self.seen.shrink_to(PREFIX_BYTES);
            }
        }
        Ok(())
    }

    fn length(&self) -> Option<usize> {
        Some(u32::from_be_bytes(*self.seen.get(1..)?.first_chunk()?) as usize)
    }

    fn check(&self, message: &[u8]) -> Result<(), Status> {
        let mut bytes = 0;
        if !message.is_empty()
            && let Some(name) = SCHEMA.requests.get(self.uri.path())
        {
            // The decoder stops at the same fault, and names it.
            SCHEMA.measure(name, message, &mut bytes).ok();
        }
        match bytes {
            ..=DECODED_BYTES => Ok(()),
            _ => {
                Err(Status::out_of_range("the message has too many elements: send smaller batches"))
            }
        }
    }
}

#[derive(Default)]
struct Schema {
    /// The type of each method's request, by its path.
    requests: HashMap<String, String>,
    /// Each type's fields, and about its size in memory. No type contains itself.
    messages: HashMap<String, (Vec<FieldDescriptorProto>, usize)>,
}

impl Schema {
    fn load() -> Self {
        let mut schema = Self::default();
        for file in FileDescriptorSet::decode(pb::DESCRIPTORS).expect("the build made them").file {
            for service in &file.service {
                for method in &service.method {
                    let path = format!("/{}.{}/{}", file.package(), service.name(), method.name());
                    schema.requests.insert(path, method.input_type().to_owned());
                }
            }
            schema.add(&format!(".{}", file.package()), &file.message_type);
        }
        for name in schema.messages.keys().cloned().collect::<Vec<_>>() {
            let size = schema.size_of(&name);
            schema.messages.entry(name).or_default().1 = size;
        }
        schema
    }

    fn add(&mut self, scope: &str, messages: &[DescriptorProto]) {
        for message in messages {
            let name = format!("{scope}.{}", message.name());
            self.add(&name, &message.nested_type);
            self.messages.insert(name, (message.field.clone(), 0));
        }
    }

    fn size_of(&self, name: &str) -> usize {
        let sizes =
            self.messages[name].0.iter().map(|field| match (field.label(), field.r#type()) {
                (Label::Repeated, _) | (_, Type::Bytes | Type::String) => size_of::<Bytes>(),
                (_, Type::Message) => self.size_of(field.type_name()),
                _ => size_of::<u64>(),
            });
        sizes.sum()
    }

    /// Adds to `bytes` what the elements of the message's lists would take.
    fn measure(&self, name: &str, mut rest: &[u8], bytes: &mut usize) -> Result<(), DecodeError> {
        let (fields, _) = &self.messages[name];
        while !rest.is_empty() && *bytes <= DECODED_BYTES {
            let (number, wire_type) = encoding::decode_key(&mut rest)?;
            let mut value = rest;
            encoding::skip_field(wire_type, number, &mut rest, DecodeContext::default())?;
            value = &value[..value.len() - rest.len()];
            let Some(field) = fields.iter().find(|field| field.number() as u32 == number) else {
                continue;
            };
            if field.label() == Label::Repeated {
                *bytes += match field.r#type() {
                    Type::Message => self.messages[field.type_name()].1,
                    Type::Bytes | Type::String => size_of::<Bytes>(),
                    _ => value.len() * size_of::<u64>(),
                };
            }
            if field.r#type() == Type::Message && wire_type == WireType::LengthDelimited {
                prost::decode_length_delimiter(&mut value)?;
                self.measure(field.type_name(), value, bytes)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a small message and then a report with this many empty results pass, in pieces.
    fn passes(results: usize) -> bool {
        let report = [0x1a, 0].repeat(results);
        let mut message = vec![0x12];
        prost::encode_length_delimiter(report.len(), &mut message).unwrap();
        message.extend(report);
        let length = (message.len() as u32).to_be_bytes();
        let stream = [&[0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 0x12, 0, 0], &length[..], &message].concat();
        let uri = "/cluster.v1.Agents/Session".parse().unwrap();
        let mut meter = Meter { uri, seen: Vec::new(), left: 0 };
        let mut pieces = stream[..20].chunks(3).chain(stream[20..].chunks(10_000));
        pieces.all(|piece| meter.pass(&Bytes::copy_from_slice(piece)).is_ok())
    }

    #[test]
    fn only_a_report_that_would_decode_to_hundreds_of_megabytes_is_refused() {
        assert_eq!([10, 200_000, 2_000_000].map(passes), [true, true, false]);
    }
}
