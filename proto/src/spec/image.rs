//! The container image that a job's stages run in, and which runtime it takes.

use bytes::Bytes;

use super::{InvalidSpec, Spec, require};
use crate::{bucket::is_bucket_path, pb};

/// An agent lists it only if its host has podman or apptainer.
pub const IMAGE: &str = "image";
/// The same, for images that only apptainer reads.
pub const APPTAINER: &str = "apptainer";

const APPTAINER_SCHEMES: [&[u8]; 3] = [b"library://", b"oras://", b"shub://"];
const LONGEST_IMAGE: usize = 4096;

impl pb::JobSpec {
    /// `variables` are the `NAME` or `NAME=VALUE` of each that the user named.
    pub fn run_in_image<'a>(&mut self, image: Bytes, variables: impl Iterator<Item = &'a [u8]>) {
        let names = variables.filter_map(|entry| entry.split(|byte| *byte == b'=').next());
        self.image_variables = names.map(Bytes::copy_from_slice).collect();
        self.image = image;
        self.require(IMAGE);
        if self.needs_apptainer() {
            self.require(APPTAINER);
        }
        if self.image_is_file() && !self.sends_image() {
            let files = self.files.get_or_insert_default();
            // A step has no shared files, and an earlier one may build its image.
            let paths = if self.step.is_some() { &mut files.inputs } else { &mut files.shared };
            paths.push(self.image.clone());
        }
    }

    pub fn image_is_file(&self) -> bool {
        let has_scheme = self.image.windows(3).any(|three| three == b"://");
        self.image.ends_with(b".sif") && (!has_scheme || is_bucket_path(&self.image))
    }

    pub fn needs_apptainer(&self) -> bool {
        self.image_is_file() || APPTAINER_SCHEMES.iter().any(|start| self.image.starts_with(start))
    }

    /// An image's file travels through scratch, but does not move its tasks there.
    pub fn runs_in_scratch(&self) -> bool {
        let is_step = self.template_options.as_ref().is_some_and(|options| options.step_paths);
        is_step
            || self.files.as_ref().is_some_and(|pb::Files { inputs, outputs, shared, .. }| {
                let is_image = |path: &Bytes| *path == self.image && self.image_is_file();
                !inputs.is_empty() || !outputs.is_empty() || !shared.iter().all(is_image)
            })
    }

    fn sends_image(&self) -> bool {
        let mut paths = self.files.iter().flat_map(|it| it.shared.iter().chain(&it.inputs));
        paths.any(|path| *path == self.image)
    }
}

impl Spec {
    /// What a runtime is given must never pass for one of its options.
    pub fn check_image(image: &[u8]) -> Result<(), InvalidSpec> {
        let is_plain = !image.starts_with(b"-") && !image.iter().any(u8::is_ascii_control);
        require(is_plain && (1..=LONGEST_IMAGE).contains(&image.len()), || {
            format!(
                "an image has 1 to {LONGEST_IMAGE} bytes, no control characters and no `-` at its start"
            )
        })
    }
}

pub(super) fn check(wire: &pb::JobSpec) -> Result<(), InvalidSpec> {
    if wire.image.is_empty() {
        return Ok(());
    }
    Spec::check_image(&wire.image)?;
    let needed = if wire.needs_apptainer() { APPTAINER } else { IMAGE };
    require(wire.needs_capability(needed), || {
        format!("this image needs the capability `{needed}`")
    })?;
    require(!wire.image_is_file() || wire.sends_image(), || {
        "an image's file must be among the shared files or inputs".into()
    })
}
