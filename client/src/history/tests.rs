//! Entries are found again in a history that is long or torn.

use super::*;

#[test]
fn a_job_is_found_however_many_came_after_it() {
    let folder = tempfile::tempdir().unwrap();
    let history = History::at(folder.path());
    let entry = |id| JobEntry { id, key: id % 700 + 1, name: "n".repeat(99), ..<_>::default() };
    (0..1000).for_each(|id| history.add_job(&entry(id)).unwrap());
    assert!(history.recent_offset().unwrap() > 0);
    let find = |key| history.find_job(|entry| entry.key == key).unwrap().map(|entry| entry.id);
    assert_eq!([1, 301, 700, 701].map(find), [Some(700), Some(300), Some(699), None]);
}

#[test]
fn an_entry_torn_at_any_byte_is_passed_over_and_harms_no_other() {
    let (folder, job) = (tempfile::tempdir().unwrap(), JobKey(1));
    let (history, path) = (History::at(folder.path()), folder.path().join(job.to_string()));
    let files = vec![DeliveredFile { name: "a".into(), ..Default::default() }; 3];
    let success =
        |task| Success { task, files: files.clone(), key: vec![1; 128], ..<_>::default() };
    history.add_successes(job, [&success(1)]).unwrap();
    let whole = std::fs::read(&path).unwrap();
    for length in 0..whole.len() - 1 {
        std::fs::write(&path, &whole[..length]).unwrap();
        history.add_successes(job, [&success(2)]).unwrap();
        let mut tasks = Vec::new();
        let visit = |success: Success| {
            tasks.push(success.task);
            Ok(())
        };
        history.read_successes(job, &mut 0, visit).unwrap();
        assert_eq!(tasks, [2], "{length}");
    }
}
