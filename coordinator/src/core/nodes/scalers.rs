//! The scalers that have been heard of lately, and the nodes that they could bring.

use std::{collections::BTreeMap, time::Duration};

use cluster_proto::{pb, spec::Spec};

use super::Profile;

/// A scaler asks every second, unless its provider keeps it waiting.
const SILENCE: Duration = Duration::from_secs(90);
const MOST_SCALERS: usize = 256;

/// A node that is not there yet.
pub struct Shape {
    pub profile: Profile,
    time_left: Option<Duration>,
}

impl Shape {
    pub fn of(request: &pb::ScaleRequest) -> Self {
        let profile = Profile {
            capacity: request.capacity.clone().unwrap_or_default().into(),
            labels: request.labels.iter().cloned().collect(),
            capabilities: request.capabilities.iter().cloned().collect(),
        };
        Self { profile, time_left: request.seconds_left.map(Duration::from_secs) }
    }

    pub fn suits(&self, spec: &Spec) -> bool {
        spec.wire().nodes.is_empty()
            && !spec.wire().broadcast
            && self.profile.can_run(spec)
            && !self.time_left.is_some_and(|left| spec.outlasts(left))
    }
}

/// Nothing here is stored: each scaler says it all again.
#[derive(Default)]
pub struct Scalers(BTreeMap<String, (pb::Scaler, Shape, Duration)>);

impl Scalers {
    /// With no shape, it has stopped.
    pub fn hear(&mut self, scaler: pb::Scaler, shape: Option<Shape>, now: Duration) {
        self.0.retain(|name, (.., heard)| *name != scaler.name && now < *heard + SILENCE);
        if let Some(shape) = shape.filter(|_| self.0.len() < MOST_SCALERS) {
            self.0.insert(scaler.name.clone(), (scaler, shape, now));
        }
    }

    pub fn live(&self, now: Duration) -> impl Iterator<Item = (&pb::Scaler, &Shape)> {
        let recent = self.0.values().filter(move |(.., heard)| now < *heard + SILENCE);
        recent.map(|(scaler, shape, _)| (scaler, shape))
    }
}
