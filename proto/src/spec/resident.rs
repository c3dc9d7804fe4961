//! What a job with residents may ask for, and what its items bring.

use super::{InvalidSpec, require};
use crate::pb::{self, Resident};

pub const RESIDENT: &str = "resident";

impl pb::JobSpec {
    pub fn has_residents(&self) -> bool {
        self.resident() != Resident::Unspecified
    }
}

impl pb::Item {
    pub fn attachments(&self) -> &[pb::Content] {
        self.request.as_ref().map_or(&[], |request| &request.attachments)
    }

    /// Its attachments, as inputs of its task.
    pub fn attached_files(&self) -> impl Iterator<Item = pb::File> {
        self.attachments().iter().enumerate().map(|(index, content)| pb::File {
            path: format!(".attachment-{index}").into(),
            content: Some(content.clone()),
            ..Default::default()
        })
    }
}

pub(super) fn check(wire: &pb::JobSpec) -> Result<(), InvalidSpec> {
    require(Resident::try_from(wire.resident).is_ok(), || "an unknown kind of resident".into())?;
    if !wire.has_residents() {
        return Ok(());
    }
    require(wire.stages.len() == 1, || "a resident is one command, with no stages".into())?;
    require(!wire.pipe && !wire.broadcast, || "a resident takes only items".into())?;
    let has_own_files = |files: &pb::Files| !files.inputs.is_empty() || !files.outputs.is_empty();
    require(
        wire.resident() == Resident::Frames || !wire.files.as_ref().is_some_and(has_own_files),
        || "a resident stays in one folder, so only shared files can travel with it".into(),
    )
}
