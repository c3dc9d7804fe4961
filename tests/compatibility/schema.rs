//! The protocol as a list of promises: each call, field and enum value, with its number and type.

use std::{collections::BTreeSet, fs, path::Path};

use cluster_proto::pb;
use prost::Message;
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorSet};

const FILE: &str = "protocol.txt";

pub fn write(fixture: &Path) {
    let lines: String = promises().into_iter().map(|line| line + "\n").collect();
    fs::write(fixture.join(FILE), lines).unwrap();
}

pub fn check(fixture: &Path) {
    let (old, new) = (fs::read_to_string(fixture.join(FILE)).unwrap(), promises());
    let broken: Vec<&str> = old.lines().filter(|line| !new.contains(*line)).collect();
    assert!(broken.is_empty(), "older peers rely on {broken:#?}");
}

fn promises() -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for file in FileDescriptorSet::decode(pb::DESCRIPTORS).unwrap().file {
        let package = file.package();
        file.message_type.iter().for_each(|message| add_message(&mut lines, package, message));
        file.enum_type.iter().for_each(|values| add_enum(&mut lines, package, values));
        for service in &file.service {
            lines.extend(service.method.iter().map(|method| {
                let side =
                    |streams, name| format!("{}{name}", if streams { "stream " } else { "" });
                let input = side(method.client_streaming(), method.input_type());
                let output = side(method.server_streaming(), method.output_type());
                format!("{package}.{}/{}: {input} -> {output}", service.name(), method.name())
            }));
        }
    }
    lines
}

fn add_message(lines: &mut BTreeSet<String>, scope: &str, message: &DescriptorProto) {
    let scope = format!("{scope}.{}", message.name());
    for field in &message.field {
        let kind = field.type_name.clone().unwrap_or_else(|| format!("{:?}", field.r#type()));
        let group = field.oneof_index.map(|index| message.oneof_decl[index as usize].name());
        let label =
            group.map_or_else(|| format!("{:?}", field.label()), |of| format!("Oneof({of})"));
        lines.insert(format!("{scope}.{} = {}: {label} {kind}", field.name(), field.number()));
    }
    message.nested_type.iter().for_each(|nested| add_message(lines, &scope, nested));
    message.enum_type.iter().for_each(|values| add_enum(lines, &scope, values));
}

fn add_enum(lines: &mut BTreeSet<String>, scope: &str, values: &EnumDescriptorProto) {
    for value in &values.value {
        lines.insert(format!("{scope}.{}.{} = {}", values.name(), value.name(), value.number()));
    }
}
