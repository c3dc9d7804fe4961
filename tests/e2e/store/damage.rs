//! A job that cannot be read from the store harms only itself.

use super::*;

/// Makes the field that holds this text claim to run past the end of its message.
fn spoil(fleet: &Fleet, text: &str) {
    let path = store_folder(fleet).join("cluster.db");
    let mut bytes = fs::read(&path).unwrap();
    let places: Vec<usize> = memchr::memmem::find_iter(&bytes, text).collect();
    assert!(!places.is_empty(), "the store has no {text:?}");
    places.into_iter().for_each(|place| bytes[place - 1..=place].copy_from_slice(&[0xff, 0x7f]));
    fs::write(path, bytes).unwrap();
}

#[test]
fn damaged_jobs_are_cancelled_and_can_be_removed_while_the_others_run() {
    let mut fleet = Fleet::on_sqlite("");
    fleet.prints("submit --detach -c 'echo spoilt-template {}' a");
    fleet.prints("submit --detach -c echo spoilt-item");
    fleet.prints("submit --detach -c echo spoilt-record");
    fleet.prints("pause 3");
    fleet.prints("submit --detach --after 1 -c echo later");
    fleet.prints("submit --detach -c echo sound");
    fleet.stop_coordinator(Signal::TERM);
    for text in ["echo spoilt-template", "spoilt-item", "it is paused"] {
        spoil(&fleet, text);
    }
    fleet.start_coordinator();
    fleet.add_agent("node", "--slots 1");

    assert_eq!(fleet.prints("wait 5"), "sound\n");
    assert_eq!(fleet.listed("status").len(), 5);
    assert_eq!(fleet.job("4")["state"], "cancelled");
    fleet.exits(3, "retry 1").says("damaged");
    for id in ["1", "2", "3"] {
        let job = fleet.job(id);
        assert!(job["state"] == "cancelled" && job.to_string().contains("damaged"), "{job}");
        fleet.prints(&format!("remove {id}"));
    }
    fleet.restart_coordinator(Signal::KILL);
    assert_eq!(fleet.listed("status").len(), 2);
}
