//! Writes a batch, or deletes garbage, in a few statements however many rows there are.
//!
//! A row is replaced by deleting and inserting it. That costs less than an upsert, and shows what
//! its job no longer stores.

use std::collections::BTreeSet;

use cluster_proto::ids::JobId;
use prost::Message;

use super::Session;
use crate::store::{
    Batch, HoldKind, Result, RowId,
    batch::{EARLIER_ATTEMPTS_PER_TASK, Growth, JobEvent},
    garbage::TABLES_OF_TASKS,
    values::{Row, number},
};

/// How many rows of each table one step of deleting garbage takes.
const ROWS_PER_STEP: usize = 4_096;

impl Session {
    pub fn commit_batch(&self, batch: &Batch, last_job: u64) -> Result<()> {
        self.transaction(last_job, || -> Result<()> {
            let mut growth = Growth::default();
            self.write_job_events(batch);
            self.write_work(batch, &mut growth);
            self.write_tasks(batch, &mut growth);
            self.write_holds(batch, &mut growth);
            self.write_records(batch, growth);
            Ok(())
        })?;
        self.read_ahead.borrow_mut().on_commit(batch);
        self.holds.borrow_mut().on_commit(batch);
        Ok(())
    }

    /// Deletes some rows of these removed jobs, and forgets each job that has none left. Returns
    /// whether there was any.
    pub fn delete_garbage(&self, jobs: &[JobId], last_job: u64) -> Result<bool> {
        if jobs.is_empty() {
            return Ok(false);
        }
        let ids = || jobs.iter().map(|job| [job.0 as i64]);
        let first_keys = |table: &str, only: &str, limit: usize| {
            format!(
                "ARRAY(SELECT key FROM {table}
                       WHERE key BETWEEN job << 32 AND job << 32 | 4294967295 {only}
                       ORDER BY key LIMIT {limit})"
            )
        };
        let left = self.transaction(last_job, || {
            self.execute_for("DELETE FROM definitions WHERE job = ANY(?)", ids());
            for table in TABLES_OF_TASKS {
                let keys = first_keys(table, "", ROWS_PER_STEP);
                let some =
                    format!("SELECT unnest({keys}) FROM unnest(?) AS job LIMIT {ROWS_PER_STEP}");
                self.execute_for(
                    &format!("DELETE FROM {table} WHERE key = ANY(ARRAY({some}))"),
                    ids(),
                );
            }
            let of_tasks = TABLES_OF_TASKS.map(|table| first_keys(table, "", 1));
            let holds =
                HoldKind::ALL.map(|it| first_keys("holds", &format!("AND kind = {}", it as u8), 1));
            let keys = [of_tasks.join(" || "), holds.join(" || ")].join(" || ");
            self.execute_for(
                &format!("DELETE FROM garbage WHERE job = ANY(?) AND {keys} = '{{}}'"),
                ids(),
            );
            let last = jobs.iter().map(|job| job.0 as i64).max();
            self.query("SELECT job FROM garbage WHERE job <= ?", [last])
        })?;
        let left = left.iter().map(|row| number(&Row::Postgres(row), 0).map(JobId));
        let left: BTreeSet<JobId> = left.collect::<Result<_>>()?;
        self.holds.borrow_mut().forget(jobs.iter().copied().filter(|job| !left.contains(job)));
        Ok(true)
    }

    fn write_job_events(&self, batch: &Batch) {
        let (mut created, mut removed, mut tombstones) = (Vec::new(), BTreeSet::new(), Vec::new());
        for event in &batch.job_events {
            match event {
                JobEvent::Created { id, key, owner, name } => {
                    created.push((id.0 as i64, key.0 as i64, owner, name));
                }
                JobEvent::Removed { id, key, keeps_files } => {
                    removed.insert([id.0 as i64]);
                    tombstones.extend(keeps_files.then_some([key.0 as i64]));
                }
            }
        }
        // Removals go first, since their keys may be used again.
        self.execute_for("DELETE FROM jobs WHERE id = ANY(?)", removed.iter().copied());
        self.insert("garbage", removed.iter().copied());
        self.execute_for(
            "INSERT INTO tombstones SELECT unnest(?) ON CONFLICT DO NOTHING",
            tombstones,
        );
        created.retain(|(id, ..)| !removed.contains(&[*id]));
        let sql = "INSERT INTO jobs SELECT *, false, NULL, 0, '' FROM unnest(?, ?, ?, ?)";
        self.execute_for(sql, created);
    }

    fn write_work(&self, batch: &Batch, growth: &mut Growth) {
        let Batch { definitions, chunks, inputs, runs, .. } = batch;
        let delete = "definitions WHERE job = ANY(?) RETURNING job, length(definition)";
        self.execute_for(&freeing(delete), definitions.keys().map(|job| [job.0 as i64]));
        let rows = definitions.iter().map(|(job, it)| (job.0 as i64, growth.count(*job, &it[..])));
        self.insert("definitions", rows);

        for (&job, last) in &runs.last_items {
            let delete = "chunks WHERE key > ? AND key <= ? RETURNING key >> 32, length(items)";
            self.execute(&freeing(delete), (last, RowId::all(job).end()));
        }
        let rows =
            chunks.iter().map(|(row, it)| (row, it.count, growth.count(row.job(), &it.items)));
        self.insert("chunks", rows);

        for &job in &batch.cleared_inputs {
            let delete = "inputs WHERE key BETWEEN ? AND ? RETURNING key >> 32, length(inputs)";
            self.execute(&freeing(delete), RowId::all(job).into_inner());
        }
        let delete = "inputs WHERE key = ANY(?) RETURNING key >> 32, length(inputs)";
        self.execute_for(&freeing(delete), inputs.keys().map(|row| [row]));
        let kept = inputs.iter().filter_map(|(row, inputs)| Some((row, inputs.as_deref()?)));
        self.insert("inputs", kept.map(|(row, it)| (row, growth.count(row.job(), it))));

        let pages = runs.pages.iter().map(|(row, page)| (row, growth.count(row.job(), &page[..])));
        self.insert("pages", pages);
        let records = runs.task_records.iter().flat_map(|(owner, records)| {
            records.iter().map(move |(task, record)| (owner, task, record.as_deref()))
        });
        let sql = "DELETE FROM task_records WHERE ctid = ANY(ARRAY(
                       SELECT (SELECT ctid FROM task_records WHERE owner = o AND identity = i)
                       FROM unnest(?, ?) AS changed (o, i)))";
        self.execute_for(sql, records.clone().map(|(owner, task, _)| (owner, task)));
        self.insert(
            "task_records",
            records.filter_map(|(owner, task, it)| Some((owner, task, it?))),
        );
    }

    fn write_tasks(&self, batch: &Batch, growth: &mut Growth) {
        let Batch { live, ended, earlier_attempts, .. } = batch;
        for &job in &batch.cleared_live {
            self.execute(
                "DELETE FROM live WHERE key BETWEEN ? AND ?",
                RowId::all(job).into_inner(),
            );
        }
        self.execute_for("DELETE FROM live WHERE key = ANY(?)", live.keys().map(|row| [row]));
        let kept = live.iter().filter_map(|(row, it)| Some((row, it.as_ref()?.encode_to_vec())));
        self.insert("live", kept);

        let delete = "ended WHERE key = ANY(?) RETURNING key >> 32, length(record)";
        self.execute_for(&freeing(delete), ended.keys().map(|row| [row]));
        let rows = ended.iter().map(|(row, record)| {
            let encoded = growth.count(row.job(), record.encode_to_vec());
            (row, i32::from(record.state()), record.round, encoded)
        });
        self.insert("ended", rows);
        self.insert("endings", batch.endings().map(|(row, it)| (row, growth.count(row.job(), it))));

        let latest = "SELECT max(position) FROM earlier_attempts WHERE key = task.key";
        let sql = format!(
            "INSERT INTO earlier_attempts
             SELECT key, coalesce(({latest}), 0) + row_number() OVER (PARTITION BY key ORDER BY place), attempt
             FROM unnest(?, ?) WITH ORDINALITY AS task (key, attempt, place)"
        );
        let rows = earlier_attempts.iter().map(|(row, it)| (row, growth.count(row.job(), it)));
        self.execute_for(&sql, rows);
        let delete = format!(
            "earlier_attempts AS task
             WHERE key = ANY(?) AND position <= ({latest}) - {EARLIER_ATTEMPTS_PER_TASK}
             RETURNING key >> 32, length(attempt)"
        );
        self.execute_for(&freeing(&delete), earlier_attempts.iter().map(|(row, _)| [row]));
    }

    fn write_holds(&self, batch: &Batch, growth: &mut Growth) {
        let delete = "holds WHERE ctid = ANY(ARRAY(
                          SELECT (SELECT ctid FROM holds WHERE key = r AND kind = k AND hash = h)
                          FROM unnest(?, ?, ?) AS changed (r, k, h)
                      )) RETURNING key >> 32, CASE WHEN kind IN (3, 5) THEN size ELSE 0 END";
        let changed = batch.holds.keys().map(|&(kind, row, hash)| (row, kind as u8, hash));
        self.execute_for(&freeing(delete), changed);
        let kept = batch.holds.iter().filter_map(|(&(kind, row, hash), &size)| {
            growth.add(row.job(), if kind.is_stored_with_job() { size? as i64 } else { 0 });
            Some((row, kind as u8, hash, size? as i64))
        });
        self.insert("holds", kept);
    }

    fn write_records(&self, batch: &Batch, mut growth: Growth) {
        let sql = "UPDATE jobs SET stored_bytes = stored_bytes + bytes, record = encoded,
                                   finished = is_finished, disposable_since = since
                   FROM unnest(?1, ?2, ?3, ?4, ?5) AS saved (job, bytes, encoded, is_finished, since)
                   WHERE id = job AND id = ANY(?1)";
        let saved = batch.jobs.values().flatten().map(|job| {
            let (bytes, since) = (growth.take(job.job_id()), job.disposable_since());
            (job.id as i64, bytes, job.encode_to_vec(), job.is_finished(), since)
        });
        self.execute_for(sql, saved);
        let sql = "UPDATE jobs SET stored_bytes = stored_bytes + bytes
                   FROM unnest(?1, ?2) AS grown (job, bytes) WHERE id = job AND id = ANY(?1)";
        self.execute_for(sql, growth.rest().map(|(job, bytes)| (job.0 as i64, bytes)));

        let nodes = &batch.nodes;
        self.execute_for("DELETE FROM nodes WHERE name = ANY(?)", nodes.keys().map(|name| [name]));
        let kept = nodes.iter().filter_map(|(name, it)| Some((name, it.as_ref()?.encode_to_vec())));
        self.insert("nodes", kept);
    }
}

/// `delete` is what follows `DELETE FROM`, and returns each row's job and bytes. Those are taken
/// off what the job stores.
fn freeing(delete: &str) -> String {
    format!(
        "WITH gone (job, bytes) AS (DELETE FROM {delete})
         UPDATE jobs SET stored_bytes = stored_bytes - freed
         FROM (SELECT job, sum(bytes) FROM gone GROUP BY job) AS sums (job, freed)
         WHERE id = job AND id = ANY(ARRAY(SELECT DISTINCT job FROM gone))"
    )
}
