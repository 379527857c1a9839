//! Moving a log that is in use to another directory.

use std::ops::ControlFlow;

use ringlog_protocol::Offset;
use ringlog_storage::{AppendError, Error, inspect};

use crate::support::*;

#[test]
fn a_log_that_grows_and_shrinks_while_it_is_copied_arrives_whole() {
    let mut fixture = Fixture::new(|config| config.segment_bytes = 60_000);
    let target = tempfile::tempdir().unwrap();
    fixture.append(&vec![plain(1); 1000]);
    let mut job = fixture.log.begin_move(target.path().to_owned()).unwrap();
    job.run(&mut |_| ControlFlow::Continue(())).unwrap();
    assert_eq!((job.remaining_bytes(), job.copied_offset()), (0, Offset(1000)));

    fixture.append(&vec![plain(1); 1000]);
    fixture.log.delete_records_before(&mut fixture.workspace, Offset(900)).unwrap().run().unwrap();
    fixture.log.freeze_for_move(&mut job).unwrap();
    let refused = fixture.try_append(&[plain(1)]).remove(0);
    assert!(matches!(refused, Err(AppendError::Storage(error)) if matches!(*error, Error::Busy)));
    job.run_to_end().unwrap();
    fixture.log.finish_move(&mut fixture.workspace, job, target.path().to_owned());
    std::fs::remove_dir_all(fixture.dir()).unwrap();

    fixture.append(&vec![plain(1); 1000]);
    assert_eq!(fixture.offsets(), Vec::from_iter(900..3000));
    fixture.log.checkpoint().unwrap();
    assert!(inspect::verify(target.path(), &mut |_, _, _| {}).unwrap().bad_side_files.is_empty());
    fixture.reopen().unwrap();
    assert_eq!(fixture.offsets(), Vec::from_iter(900..3000));
}

#[test]
fn retention_waits_for_a_move_and_resumes_when_it_is_abandoned() {
    let mut fixture = Fixture::new(|_| {});
    let target = tempfile::tempdir().unwrap();
    fixture.append(&[plain(1)]);
    let mut job = fixture.log.begin_move(target.path().to_owned()).unwrap();
    assert!(!fixture.log.is_due_for_retention(i64::MAX));
    assert!(matches!(job.run(&mut |_| ControlFlow::Break(())), Err(Error::Cancelled)));
    fixture.log.abandon_move();
    assert!(fixture.log.is_due_for_retention(i64::MAX));
}
