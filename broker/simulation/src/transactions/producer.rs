//! A transactional producer. It repeats each request until it has a final answer, and does not know
//! when it has been replaced.

use ringlog_protocol::ErrorCode;
use ringlog_replica::Millis;
use ringlog_transaction::{EndTransaction, Producer};

use super::context::{Context, DATA, Intent, Request, Response, STATE_LOG, Write};

const RETRY_MS: Millis = 60;

pub struct Client {
    pub id: &'static str,
    request: Request,
    /// Those of the attempts at `request`. An answer to any of them counts.
    numbers: Vec<u64>,
    send_at: Millis,
    transaction: usize,
}

impl Client {
    pub fn new(id: &'static str) -> Self {
        let request = Request::Init { id, claims: None };
        Self { id, request, numbers: Vec::new(), send_at: 0, transaction: 0 }
    }

    pub fn tick(&mut self, context: &mut Context) {
        if context.now() >= self.send_at {
            let index =
                if let Request::Produce(write) = self.request { write.index } else { STATE_LOG };
            self.numbers.push(context.ask(index, self.request.clone()));
            self.send_at = context.now() + RETRY_MS;
        }
    }

    /// Returns whether the producer goes on.
    pub fn handle_response(
        &mut self,
        context: &mut Context,
        number: u64,
        response: Response,
    ) -> bool {
        if !self.numbers.contains(&number) {
            return true;
        }
        let id = self.id;
        self.request = match (&self.request, response) {
            (_, Err(code)) if code.is_retriable() => {
                // It may give a write up, which can then still arrive.
                let (&Request::Produce(write), true) = (&self.request, context.fault_happens(10))
                else {
                    return true;
                };
                self.end(context, write.producer, false)
            }
            (Request::End { ending, .. }, Err(code)) => {
                assert_ne!(code, ErrorCode::INVALID_TXN_STATE, "it asked for nothing out of turn");
                Request::Init { id, claims: Some(ending.producer) }
            }
            (&Request::Produce(write), Err(_)) => self.end(context, write.producer, false),
            (_, Err(_)) => return false,
            (&Request::Produce(write), Ok(_)) => {
                let partitions = &context.shared.transactions[self.transaction].0;
                match partitions.iter().skip_while(|&&index| index != write.index).nth(1) {
                    Some(&index) => Request::Produce(Write { index, ..write }),
                    None => {
                        let committed = context.cluster.env.happens(70);
                        self.end(context, write.producer, committed)
                    }
                }
            }
            (request, Ok(producer)) => {
                if let Request::End { ending: EndTransaction { committed: true, .. }, .. } = request
                {
                    context.shared.transactions[self.transaction].1 = Intent::CommitAcknowledged;
                }
                self.begin(context, producer.expect("a coordinator has answered"))
            }
        };
        self.numbers.clear();
        // Now and then it stalls for longer than its transaction may take.
        self.send_at = context.now() + if context.fault_happens(1) { 1200 } else { 0 };
        true
    }

    fn begin(&mut self, context: &mut Context, producer: Producer) -> Request {
        let mut partitions = DATA.to_vec();
        context.cluster.env.random.shuffle(&mut partitions);
        partitions.truncate(context.cluster.env.random.usize(1..=3));
        let (transaction, index) = (context.shared.transactions.len(), partitions[0]);
        context.shared.transactions.push((partitions, Intent::Abandoned));
        self.transaction = transaction;
        Request::Produce(Write { id: self.id, producer, transaction, index })
    }

    fn end(&self, context: &mut Context, producer: Producer, committed: bool) -> Request {
        if committed {
            context.shared.transactions[self.transaction].1 = Intent::CommitRequested;
        }
        Request::End {
            id: self.id,
            ending: EndTransaction { producer, committed, ends_epoch: true },
        }
    }
}
