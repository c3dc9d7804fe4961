//! Which files this home's newer jobs have delivered, so that an old job's outputs replace none.

use std::collections::HashMap;

use cluster_proto::ids::JobKey;

use crate::{
    Result,
    history::{DeliveredFile, History},
    record::path_map::{PathHash, PathMap},
};

/// When the job started, its id, and the start of the file's hash: eight bytes each.
type Delivered = [u8; 24];

pub struct NewerJobs {
    history: History,
    own: JobKey,
    own_submitted_unix_micros: i64,
    jobs_read: u64,
    /// Each one's id, and how much of its history has been read.
    jobs: HashMap<JobKey, (u64, u64)>,
    files: PathMap<24>,
    /// More may have been delivered since the history was read.
    pub is_stale: bool,
}

impl NewerJobs {
    pub fn new(history: History, own: JobKey, own_submitted_unix_micros: i64) -> Self {
        let (jobs, files) = (HashMap::new(), PathMap::default());
        Self { history, own, own_submitted_unix_micros, jobs_read: 0, jobs, files, is_stale: true }
    }

    /// The id of a job that started after `started_unix_micros` and put other bytes in its place.
    pub fn objection(
        &mut self,
        file: &DeliveredFile,
        started_unix_micros: i64,
    ) -> Result<Option<u64>, String> {
        if self.is_stale {
            self.refresh().map_err(|error| error.to_string())?;
        }
        let Ok(place) = PathHash::try_from(&file.place[..]) else { return Ok(None) };
        let found = self.files.get(&place).map_err(|error| error.to_string())?;
        Ok(found.and_then(|found| {
            let (started, id, hash) = unpack(found);
            (started > started_unix_micros && !file.hash.starts_with(&hash)).then_some(id)
        }))
    }

    fn refresh(&mut self) -> Result<()> {
        self.history.read_jobs(&mut self.jobs_read, |entry| {
            if entry.started_unix_micros > self.own_submitted_unix_micros && entry.key != self.own.0
            {
                self.jobs.entry(JobKey(entry.key)).or_default().0 = entry.id;
            }
        })?;
        for (job, (id, read)) in &mut self.jobs {
            self.history.read_deliveries(*job, read, |success| {
                let started = success.started_unix_micros;
                for file in success.files.iter().filter(|_| !success.inherited) {
                    let place = PathHash::try_from(&file.place[..]).ok();
                    let Some((place, hash)) = place.zip(file.hash.first_chunk()) else { continue };
                    if self.files.get(&place)?.is_none_or(|known| unpack(known).0 <= started) {
                        self.files.insert(place, pack(started, *id, *hash))?;
                    }
                }
                Ok(())
            })?;
        }
        self.is_stale = false;
        Ok(())
    }
}

fn pack(started: i64, id: u64, hash: [u8; 8]) -> Delivered {
    let fields = [started.to_le_bytes(), id.to_le_bytes(), hash];
    std::array::from_fn(|at| fields[at / 8][at % 8])
}

fn unpack(packed: Delivered) -> (i64, u64, [u8; 8]) {
    let field = |nth: usize| std::array::from_fn(|at| packed[8 * nth + at]);
    (i64::from_le_bytes(field(0)), u64::from_le_bytes(field(1)), field(2))
}
