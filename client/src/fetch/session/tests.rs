use super::*;

type Session = FetchSession<TopicPartition>;

/// The session's id and epoch, the partitions named with their offsets, and those forgotten.
type Sent = ((i32, i32), Vec<(i32, i64)>, Vec<i32>);

fn want(session: &mut Session, offsets: &[(i32, i64)]) {
    let keys: Vec<_> = offsets.iter().map(|it| TopicPartition::new("orders", it.0)).collect();
    session.set_all(keys.iter().zip(offsets).map(|(key, &(partition, fetch_offset))| {
        (key, FetchPartition { partition, fetch_offset, ..Default::default() })
    }));
}

fn build(session: &mut Session) -> Sent {
    let mut request = FetchRequest::default();
    session.build(&mut request);
    let named = request.topics.iter().flat_map(|topic| &topic.partitions);
    (
        (request.session_id, request.session_epoch),
        named.map(|it| (it.partition, it.fetch_offset)).collect(),
        request.forgotten_topics_data.into_iter().flat_map(|topic| topic.partitions).collect(),
    )
}

fn answer(session: &mut Session, error_code: ErrorCode, session_id: i32) -> Result<(), ErrorCode> {
    session.handle_response(&FetchResponse { error_code, session_id, ..Default::default() })
}

fn established(mut session: Session) -> Session {
    want(&mut session, &[(0, 10), (1, 20)]);
    assert_eq!(build(&mut session), ((0, 0), vec![(0, 10), (1, 20)], vec![]));
    answer(&mut session, ErrorCode::NONE, 7).unwrap();
    session
}

#[test]
fn a_request_names_only_what_has_moved_joined_or_left() {
    let session = &mut established(Session::default());
    want(session, &[(0, 10), (1, 25), (2, 0)]);
    assert_eq!(build(session), ((7, 1), vec![(1, 25), (2, 0)], vec![]));
    answer(session, ErrorCode::NONE, 7).unwrap();
    want(session, &[(1, 25), (2, 0)]);
    assert_eq!(build(session), ((7, 2), vec![], vec![0]));
}

#[test]
fn only_a_follower_forgets_a_partition_that_has_come_back() {
    for (session, forgotten) in [(Session::default(), vec![]), (Session::for_follower(), vec![0])] {
        let session = &mut established(session);
        want(session, &[(1, 20)]);
        want(session, &[(0, 10), (1, 20)]);
        assert_eq!(build(session), ((7, 1), vec![(0, 10)], forgotten));
    }
}

#[test]
fn without_a_session_every_request_is_full_and_the_partitions_take_turns() {
    let session = &mut Session::default();
    let mut firsts = Vec::new();
    for _ in 0..3 {
        want(session, &[(0, 0), (1, 0), (2, 0)]);
        let (id_and_epoch, named, _) = build(session);
        assert_eq!((id_and_epoch, named.len()), ((0, 0), 3));
        firsts.push(named[0].0);
        answer(session, ErrorCode::NONE, NO_SESSION).unwrap();
    }
    assert_eq!(firsts, [0, 1, 2]);
}

#[test]
fn a_lost_session_is_replaced_but_an_error_on_a_full_request_is_reported() {
    let errors =
        [(ErrorCode::FETCH_SESSION_ID_NOT_FOUND, 0), (ErrorCode::INVALID_FETCH_SESSION_EPOCH, 7)];
    for (code, closed_id) in errors {
        let session = &mut established(Session::default());
        build(session);
        answer(session, code, NO_SESSION).unwrap();
        want(session, &[(1, 20)]);
        assert_eq!(build(session), ((closed_id, 0), vec![(1, 20)], vec![]));
        assert_eq!(answer(session, code, NO_SESSION), Err(code));
    }
}

#[test]
fn the_epoch_wraps_round_to_one() {
    let session = &mut established(Session::default());
    session.epoch = i32::MAX;
    answer(session, ErrorCode::NONE, 7).unwrap();
    assert_eq!(build(session).0, (7, 1));
}
