//! Stands between the generator and a broker, and makes the pair behave like a faulty broker.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use ringlog_protocol::batch::{Batch, BatchBuilder, ProducerStamp, Scratch};
use ringlog_protocol::frame::{RequestHeader, decode_request, encode_request};
use ringlog_protocol::messages::produce::ProduceRequest;
use ringlog_protocol::{Compression, Records, Request};

type Tamper = dyn FnMut(&mut Vec<Vec<u8>>) -> bool + Send;

/// Shows the values of each produced batch to a function that may change them, until it returns
/// true. No request of any kind passes while that function runs.
#[derive(Clone)]
pub struct Proxy(Arc<Mutex<Option<Box<Tamper>>>>);

impl Proxy {
    pub fn new(tamper: impl FnMut(&mut Vec<Vec<u8>>) -> bool + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(Some(Box::new(tamper)))))
    }

    pub fn serve(self, listener: TcpListener, broker_address: String) {
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let Ok(broker) = TcpStream::connect(&broker_address) else { return };
                [&client, &broker].iter().for_each(|socket| socket.set_nodelay(true).unwrap());
                let (client, broker, proxy) = (Arc::new(client), Arc::new(broker), self.clone());
                let (from, to) = (Arc::clone(&broker), Arc::clone(&client));
                thread::spawn(move || io::copy(&mut &*from, &mut &*to));
                thread::spawn(move || {
                    while proxy.forward_request(&client, &broker).is_ok() {}
                    broker.shutdown(Shutdown::Both)
                });
            }
        });
    }

    fn forward_request(&self, mut client: &TcpStream, mut broker: &TcpStream) -> io::Result<()> {
        let mut size = [0; 4];
        client.read_exact(&mut size)?;
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        client.read_exact(&mut frame)?;
        let mut output = [&size[..], &frame].concat();

        let header = RequestHeader::decode(&frame).unwrap();
        let mut slot = self.0.lock().unwrap();
        if let Some(tamper) = slot.as_mut().filter(|_| header.api_key == ProduceRequest::KEY) {
            let mut request: ProduceRequest = decode_request(&frame.clone().into()).unwrap();
            let records = &mut request.topic_data[0].partition_data[0].records;
            let (batch, mut scratch) = (Batch::parse(records.as_slice()).unwrap(), Scratch::new());
            let original = *batch.header();
            let (id, epoch) = (original.producer_id(), original.producer_epoch());
            let stamp = ProducerStamp { id, epoch, base_sequence: original.base_sequence() };
            let timestamp = original.max_timestamp();
            let mut values = batch
                .records(&mut scratch)
                .unwrap()
                .map(|record| record.unwrap().value.unwrap().to_vec())
                .collect();
            if tamper(&mut values) {
                *slot = None;
                let mut builder = BatchBuilder::new();
                if original.is_transactional() {
                    builder.set_transactional();
                }
                values.iter().for_each(|value| builder.push(timestamp, None, Some(value), []));
                *records =
                    Records::Inline(builder.finish(Compression::None, stamp, &mut scratch).into());
                output.clear();
                encode_request(
                    &mut output,
                    header.correlation_id,
                    "proxy",
                    header.api_version,
                    &request,
                );
            }
        }
        drop(slot);
        broker.write_all(&output)
    }
}
