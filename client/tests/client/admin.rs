//! The admin client.

use ringlog_client::{ErrorCode, NewTopic, Position, TopicPartition};

use crate::support::{TestEnv, assert_mentions, partitions_of, run, stamp_of, unique_name, until};

#[test]
fn a_topic_is_created_described_and_deleted() {
    let env = TestEnv::new();
    run(async {
        let (admin, name) = (env.admin().await, unique_name());
        let topic = NewTopic::new(&name, 3).config("retention.ms", "60000");
        admin.create_topic(&topic).await.unwrap();
        let repeated = admin.create_topic(&topic).await.unwrap_err();
        assert_eq!(repeated.code(), Some(ErrorCode::TOPIC_ALREADY_EXISTS));

        let broker = admin.describe_cluster().await.unwrap().brokers.remove(0);
        assert!(env.address.ends_with(&format!(":{}", broker.port)));
        let partitions = admin.describe_topic(&name).await.unwrap().partitions;
        let layout: Vec<_> = partitions.iter().map(|p| (p.partition, p.leader)).collect();
        assert_eq!(layout, [0, 1, 2].map(|number| (number, Some(broker.id))));

        admin.delete_topic(&name).await.unwrap();
        until(async || admin.describe_topic(&name).await.is_err()).await;
    });
}

#[test]
fn a_missing_topic_is_reported_and_not_created() {
    let env = TestEnv::new();
    run(async {
        let (admin, name) = (env.admin().await, unique_name());
        let partition = [TopicPartition::new(&name, 0)];
        for error in [
            admin.describe_topic(&name).await.unwrap_err(),
            admin.list_offsets(&partition, Position::End).await.unwrap_err(),
            admin.delete_topic(&name).await.unwrap_err(),
        ] {
            assert_eq!(error.code(), Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION));
            assert_mentions(&error, &[&name]);
        }
    });
}

#[test]
fn a_refused_topic_comes_with_the_explanation_of_the_broker() {
    let env = TestEnv::new();
    run(async {
        let topic = NewTopic::new(&unique_name(), 1).config("retention.ms", "soon");
        let error = env.admin().await.create_topic(&topic).await.unwrap_err();
        assert_mentions(&error, &["create topic", "retention.ms"]);
    });
}

#[test]
fn offsets_are_listed_for_both_ends_and_by_time() {
    let env = TestEnv::new();
    run(async {
        let (admin, topic) = (env.admin().await, env.topic(2).await);
        env.fill(&topic, 2, 0..9).await;
        for (position, expected) in [
            (Position::Beginning, [0, 0]),
            (Position::End, [5, 4]),
            (Position::Timestamp(stamp_of(3)), [2, 1]),
            (Position::Timestamp(stamp_of(8)), [4, 4]),
        ] {
            let offsets = admin.list_offsets(&partitions_of(&topic, 2), position).await.unwrap();
            assert_eq!(offsets.into_values().collect::<Vec<_>>(), expected, "{position:?}");
        }
    });
}

#[test]
fn a_topic_that_this_client_has_just_created_is_waited_for() {
    let env = TestEnv::new();
    run(async {
        let (admin, other, name) = (env.admin().await, env.admin().await, unique_name());
        let topic = NewTopic::new(&name, 1);
        admin.create_topic(&topic).await.unwrap();
        // The broker now answers like one that has yet to hear of it.
        other.delete_topic(&name).await.unwrap();
        until(async || other.describe_topic(&name).await.is_err()).await;
        ringlog_runtime::spawn(async move {
            ringlog_runtime::sleep(std::time::Duration::from_millis(200)).await;
            other.create_topic(&topic).await.unwrap();
        });
        assert_eq!(
            admin.list_offsets(&partitions_of(&name, 1), Position::End).await.unwrap().len(),
            1
        );
    });
}

#[test]
fn the_number_of_replicas_can_be_left_to_the_cluster() {
    let env = TestEnv::new();
    run(async {
        let (admin, name) = (env.admin().await, unique_name());
        let topic = NewTopic::new(&name, 1).replication_factor(9).default_replication_factor();
        admin.create_topic(&topic).await.unwrap();
        assert_eq!(admin.describe_topic(&name).await.unwrap().partitions[0].replicas.len(), 1);
    });
}
