//! The machine's own limit: one thread that receives, checksums, writes each batch and replies,
//! or answers a fetch with `sendfile`. It has no index, looks at no record and handles no error.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::sendfile::sendfile;
use nix::sys::socket::{MsgFlags, send};
use nix::unistd::{Pid, gettid};
use ringlog_protocol::messages::fetch::{
    FetchRequest, FetchResponse, FetchableTopicResponse, PartitionData,
};
use ringlog_protocol::messages::produce::{
    PartitionProduceResponse, ProduceRequest, ProduceResponse, TopicProduceResponse,
};
use ringlog_protocol::{ApiKey, Records, RequestHeader, frame};
use uuid::Uuid;

use super::broker::Broker;
use super::process::thread_cpu_time;
use super::{Server, Topic, fresh_name};
use crate::machine::{Machine, pin_this_thread};
use crate::options::Contender;
use crate::wire::{MAX_FRAME_BYTES, only};

/// Holds the largest request, and is small enough to stay in the processor's cache.
const INBOX_BYTES: usize = 1 << 20;
/// Where a batch keeps its base offset, checksum and record count. The checksum covers all after it.
const BASE_OFFSET: Range<usize> = 0..8;
const CHECKSUM: Range<usize> = 17..21;
const RECORD_COUNT: Range<usize> = 57..61;
const MSG_MORE: MsgFlags = MsgFlags::from_bits_retain(nix::libc::MSG_MORE);

/// A partition. All its batches are equal in size, so an offset's position is a multiplication.
struct Log {
    file: File,
    bytes: u64,
    records: u64,
    batch_bytes: u64,
}

#[derive(Default)]
struct Topics(Mutex<Vec<(Topic, Vec<Log>)>>);

impl Topics {
    fn lock(&self) -> MutexGuard<'_, Vec<(Topic, Vec<Log>)>> {
        self.0.lock().expect("the bare loop does not panic")
    }
}

pub struct Bare {
    address: SocketAddr,
    thread: Pid,
    directory: PathBuf,
    topics: Arc<Topics>,
}

impl Bare {
    pub fn start(machine: &Machine) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let (address, topics) = (listener.local_addr()?, Arc::<Topics>::default());
        let (cpu, shared, (sender, started)) =
            (machine.broker_cpu, topics.clone(), mpsc::channel());
        // The thread sleeps whenever it has no connections, and ends with the process.
        std::thread::spawn(move || {
            let _ = sender.send(gettid());
            if let Err(error) = pin_this_thread(cpu).and_then(|()| serve(&listener, &shared)) {
                eprintln!("the bare loop has stopped: {error:#}");
            }
        });
        Ok(Self { address, thread: started.recv()?, directory: machine.scratch.clone(), topics })
    }
}

impl Server for Bare {
    fn contender(&self) -> Contender {
        Contender::Bare
    }

    fn address(&self) -> SocketAddr {
        self.address
    }

    fn cpu_time(&self) -> Result<Duration> {
        thread_cpu_time(format!("/proc/self/task/{}", self.thread).as_ref())
    }

    fn create_topic(&self, partitions: i32, _: &[(&str, &str)]) -> Result<Topic> {
        let topic = Topic { name: fresh_name(), id: Uuid::new_v4(), partitions };
        let logs = (0..partitions).map(|_| {
            Ok(Log {
                file: tempfile::tempfile_in(&self.directory)?,
                bytes: 0,
                records: 0,
                batch_bytes: 0,
            })
        });
        self.topics.lock().push((topic.clone(), logs.collect::<Result<_>>()?));
        Ok(topic)
    }

    fn records_in(&self, topic: &Topic) -> Result<u64> {
        let topics = self.topics.lock();
        let logs = topics.iter().filter(|(it, _)| it.id == topic.id).flat_map(|(_, logs)| logs);
        Ok(logs.map(|log| log.records).sum())
    }

    fn delete_topic(&self, topic: &Topic) -> Result<()> {
        self.topics.lock().retain(|(it, _)| it.id != topic.id);
        Ok(())
    }

    fn broker(&self) -> Option<&Broker> {
        None
    }
}

fn serve(listener: &TcpListener, topics: &Topics) -> Result<()> {
    let mut peers: Vec<Peer> = Vec::new();
    loop {
        let sockets = peers.iter().map(|peer| peer.stream.as_fd()).chain([listener.as_fd()]);
        let mut sockets: Vec<_> = sockets.map(|it| PollFd::new(it, PollFlags::POLLIN)).collect();
        poll(&mut sockets, PollTimeout::NONE)?;
        let ready: Vec<_> = sockets.iter().map(|socket| socket.any() == Some(true)).collect();
        if ready[peers.len()] {
            peers.push(Peer::new(listener.accept()?.0)?);
        }
        for index in (0..ready.len() - 1).rev().filter(|&index| ready[index]) {
            if !peers[index].serve(&mut topics.lock())? {
                peers.remove(index);
            }
        }
    }
}

struct Peer {
    stream: TcpStream,
    inbox: Vec<u8>,
    filled: usize,
    outbox: Vec<u8>,
    layout: Option<ProduceLayout>,
}

impl Peer {
    fn new(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self {
            stream,
            inbox: vec![0; INBOX_BYTES],
            filled: 0,
            outbox: Vec::new(),
            layout: None,
        })
    }

    /// Reads once and answers every whole request, in one write. False once the peer has gone.
    fn serve(&mut self, topics: &mut [(Topic, Vec<Log>)]) -> Result<bool> {
        let Ok(read @ 1..) = self.stream.read(&mut self.inbox[self.filled..]) else {
            return Ok(false);
        };
        self.filled += read;
        let mut start = 0;
        while let Some(size) = frame::frame_size(&self.inbox[start..self.filled], MAX_FRAME_BYTES)?
        {
            let request = start + frame::SIZE_BYTES..start + frame::SIZE_BYTES + size;
            if request.end > self.filled {
                break;
            }
            start = request.end;
            let request = &mut self.inbox[request];
            if let Some(layout) = &self.layout {
                layout.append(request, topics, &mut self.outbox)?;
            } else if RequestHeader::decode(request)?.api_key == ApiKey::PRODUCE {
                let layout = self.layout.insert(ProduceLayout::of(request)?);
                layout.append(request, topics, &mut self.outbox)?;
            } else {
                fetch(request, topics, &self.stream, &mut self.outbox)?;
            }
        }
        self.inbox.copy_within(start..self.filled, 0);
        self.filled -= start;
        self.stream.write_all(&self.outbox)?;
        self.outbox.clear();
        Ok(true)
    }
}

/// Learnt from a connection's first request, since all that follow are the same.
struct ProduceLayout {
    topic: String,
    batches: Vec<(usize, Range<usize>)>,
    answer: Vec<u8>,
}

impl ProduceLayout {
    fn of(request: &[u8]) -> Result<Self> {
        let bytes = Bytes::copy_from_slice(request);
        let decoded: ProduceRequest = frame::decode_request(&bytes)?;
        let topic = only(&decoded.topic_data)?;
        let (mut batches, mut partition_responses) = (Vec::new(), Vec::new());
        for partition in &topic.partition_data {
            let start = partition.records.as_slice().as_ptr().addr() - bytes.as_ptr().addr();
            batches.push((partition.index as usize, start..start + partition.records.len()));
            partition_responses
                .push(PartitionProduceResponse { index: partition.index, ..Default::default() });
        }
        let name = topic.name.clone();
        let responses =
            vec![TopicProduceResponse { name, partition_responses, ..Default::default() }];
        let (mut answer, version) = (Vec::new(), RequestHeader::decode(request)?.api_version);
        let response = ProduceResponse { responses, ..Default::default() };
        frame::encode_response(&mut answer, 0, version, &response);
        Ok(Self { topic: topic.name.clone(), batches, answer })
    }

    fn append(
        &self,
        request: &mut [u8],
        topics: &mut [(Topic, Vec<Log>)],
        outbox: &mut Vec<u8>,
    ) -> Result<()> {
        /// The same place in a request without its size, and in an answer with it.
        const CORRELATION_ID: Range<usize> = 4..8;
        let (_, logs) =
            topics.iter_mut().find(|(it, _)| it.name == self.topic).context("no such topic")?;
        for (partition, range) in &self.batches {
            let (log, batch) = (&mut logs[*partition], &mut request[range.clone()]);
            let checksum = crc32c::crc32c(&batch[CHECKSUM.end..]);
            ensure!(batch[CHECKSUM] == checksum.to_be_bytes(), "a batch is damaged");
            batch[BASE_OFFSET].copy_from_slice(&log.records.to_be_bytes());
            log.file.write_all_at(batch, log.bytes)?;
            log.batch_bytes = batch.len() as u64;
            log.bytes += log.batch_bytes;
            log.records += u64::from(u32::from_be_bytes(batch[RECORD_COUNT].try_into()?));
        }
        let start = outbox.len();
        outbox.extend_from_slice(&self.answer);
        outbox[start..][CORRELATION_ID].copy_from_slice(&request[CORRELATION_ID]);
        Ok(())
    }
}

/// Sends an answer up to the end of its records, and leaves the rest in `outbox`.
fn fetch(
    request: &[u8],
    topics: &[(Topic, Vec<Log>)],
    stream: &TcpStream,
    outbox: &mut Vec<u8>,
) -> Result<()> {
    let RequestHeader { correlation_id, api_version, .. } = RequestHeader::decode(request)?;
    let request: FetchRequest = frame::decode_request(&Bytes::copy_from_slice(request))?;
    let topic = only(&request.topics)?;
    let wanted = only(&topic.partitions)?;
    let (_, logs) =
        topics.iter().find(|(it, _)| it.id == topic.topic_id).context("no such topic")?;
    let log = &logs[wanted.partition as usize];
    let mut position = wanted.fetch_offset * log.bytes as i64 / log.records as i64;
    let length = (wanted.partition_max_bytes as u64 / log.batch_bytes * log.batch_bytes) as usize;

    let partitions =
        vec![PartitionData { records: Records::Spliced(length), ..Default::default() }];
    let responses = vec![FetchableTopicResponse { partitions, ..Default::default() }];
    let (response, mut gaps) = (FetchResponse { responses, ..Default::default() }, Vec::new());
    frame::encode_spliced_response(outbox, &mut gaps, correlation_id, api_version, &response);
    let head = ..only(&gaps)?.position;
    // The socket blocks, so it takes everything that it is given.
    send(stream.as_raw_fd(), &outbox[head], MSG_MORE)?;
    ensure!(
        sendfile(stream, &log.file, Some(&mut position), length)? == length,
        "a short sendfile"
    );
    outbox.drain(head);
    Ok(())
}
