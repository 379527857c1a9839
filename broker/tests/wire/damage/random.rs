//! Random damage to random files, under load. Each seed of `RINGLOG_SEEDS` is one run on a new cluster.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{io, thread};

use fastrand::Rng;
use ringlog_protocol::messages::produce::ProduceRequest;

use super::*;

const PARTITIONS: i32 = 2;
const ROUNDS: usize = 24;

/// The value at each partition and offset.
type Acknowledged = BTreeMap<(i32, i64), Vec<u8>>;

/// Writes and reads at random, at whichever node answers, until told to finish.
fn load(addresses: &[SocketAddr], topic: &Topic, is_finishing: &AtomicBool) -> Acknowledged {
    let (mut acknowledged, mut random) = (Acknowledged::new(), Rng::with_seed(1));
    let mut visit = |address, partition| -> io::Result<()> {
        let mut client = Connection::open(address)?;
        for _ in 0..10 {
            let value = noise(random.u64(..), random.usize(10..600));
            let request = topic.produce_request([(partition, batch(&[Record::of(value.clone())]))]);
            let pending =
                client.try_send(9, &ProduceRequest { acks: -1, timeout_ms: 2000, ..request })?;
            let answer = only(produced(client.try_receive(pending)?));
            if answer.error_code.is_error() {
                break;
            }
            assert_eq!(acknowledged.insert((partition, answer.base_offset), value), None);
            let from = random.i64(0..=answer.base_offset);
            let pending = client.try_send(12, &topic.fetch_request([(partition, from)], 6000))?;
            for record in records_of(only(fetched(client.try_receive(pending)?)).records.as_slice())
            {
                let known = acknowledged.get(&(partition, record.offset));
                assert!(known.is_none_or(|known| Some(known) == record.value.as_ref()));
            }
        }
        Ok(())
    };
    for turn in (0..).take_while(|_| !is_finishing.load(Relaxed)) {
        let _node_is_down = visit(addresses[turn % addresses.len()], turn as i32 % PARTITIONS);
        thread::sleep(Duration::from_millis(20));
    }
    acknowledged
}

/// Each kind of file is as likely as any other, however many there are of it, and segments more so.
fn damage(node: &Broker, random: &mut Rng) -> io::Result<()> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for path in files_under(&node.data_dir()) {
        kinds.entry(path.extension().map(ToOwned::to_owned)).or_default().push(path);
    }
    let segments = kinds[&Some("log".into())].clone();
    let kind = if random.bool() {
        segments
    } else {
        random.choice(Vec::from_iter(kinds.into_values())).unwrap()
    };
    let path = random.choice(kind).unwrap();
    let file = File::options().write(true).open(&path)?;
    let position = random.u64(..file.metadata()?.len().max(1));
    let fault = random.u8(..6);
    println!("fault {fault} at byte {position} of {path:?}");
    match fault {
        0 | 1 => file.write_all_at(&[random.u8(..)], position),
        2 => file.write_all_at(&[0; 512], position),
        3 => file.set_len(position),
        4 => file.set_len(0),
        _ => fs::remove_file(path),
    }
}

/// What `ringlog inspect` finds in the partitions, if that is no damage.
fn inspected(node: &Broker) -> Option<Vec<String>> {
    let Finished { code, text } = ringlog("inspect").arg(node.data_dir()).run();
    let figures =
        |line: &str| line.split(' ').filter(|word| !word.starts_with("segments=")).collect();
    let summaries = text.lines().filter(|line| line.starts_with("t-")).map(figures).collect();
    (code == Some(0) && !text.contains("It lacks")).then_some(summaries)
}

#[test]
fn a_cluster_ends_whole_after_random_damage_under_load() {
    seeds(16..17).for_each(|seed| survive_damage(Rng::with_seed(seed)));
}

fn survive_damage(mut random: Rng) {
    let mut cluster = Cluster::with(EAGER_SCRUBBER);
    let topic = cluster.create_topic("t", PARTITIONS, &[("segment.bytes", "60000")]);
    let (addresses, is_finishing) =
        (VOTERS.map(|id| cluster.node(id).address()), AtomicBool::new(false));
    let acknowledged = thread::scope(|scope| {
        let writer = scope.spawn(|| load(&addresses, &topic, &is_finishing));
        let _finish = SetOnDrop(&is_finishing);
        for _ in 0..ROUNDS {
            thread::sleep(Duration::from_millis(400));
            let id = random.choice(VOTERS).unwrap();
            match random.u8(..4) {
                0 => cluster.stop(id),
                1 => cluster.kill(id),
                _ => {}
            }
            let _deleted_meanwhile = damage(cluster.node(id), &mut random);
            if !cluster.node(id).is_running() {
                cluster.launch(&[id]);
            }
            cluster.await_in_sync(&topic);
        }
        is_finishing.store(true, Relaxed);
        writer.join().unwrap()
    });

    assert!(acknowledged.len() > 100, "only {} writes", acknowledged.len());
    for partition in 0..PARTITIONS {
        let own = acknowledged.range((partition, 0)..(partition + 1, 0));
        let end_offset = own.clone().next_back().unwrap().0.1 + 1;
        let leader = || cluster.connect(cluster.await_leader(&topic, partition).leader);
        let records = consume(leader, &topic, partition, end_offset);
        for (&(_, offset), value) in own {
            let record = &records[offset as usize];
            assert!(
                record.offset == offset && record.value.as_ref() == Some(value),
                "offset {offset}"
            );
        }
    }
    eventually("every replica is whole", || {
        await_status(cluster.node(1), 0, "0 under-replicated");
        thread::sleep(Duration::from_secs(1));
        VOTERS.into_iter().for_each(|id| cluster.kill(id));
        let found = VOTERS.map(|id| inspected(cluster.node(id)));
        cluster.launch(&VOTERS);
        found[0].is_some() && found.iter().all(|it| *it == found[0])
    });
    println!("{} acknowledged records", acknowledged.len());
}
