//! Holding a connection to its quotas (KIP-219). A request that overdraws its bucket is answered at once, with the
//! time that the debt takes to pay, and for that time the connection is muted: none of its requests is started.
//! Without any quota in the cluster, a request costs one branch.

use std::sync::Arc;
use std::time::Instant;

use ringlog_common::error_counters::ErrorCounter;
use ringlog_common::token_bucket::TokenBucket;
use ringlog_metadata::{ClientQuotas, Image, QuotaType};
use ringlog_protocol::messages::fetch::FetchResponse;
use ringlog_protocol::messages::produce::ProduceRequest;

use super::Context;
use super::client::quota::CachedBucket;

/// What a consumer's quota allows one fetch.
pub(super) enum FetchAllowance {
    Unlimited,
    From(Arc<TokenBucket>),
    /// Nothing, and the throttle time to answer with.
    Overdrawn(i32),
}

impl Context {
    /// Charges for a request's batches, and returns its throttle time.
    #[inline]
    pub(super) fn throttle_produce(&self, image: &Image, request: &ProduceRequest) -> i32 {
        let Some((bucket, _)) = self.bucket(image.client_quotas(), QuotaType::Produce) else {
            return 0;
        };
        let partitions = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
        self.charge(&bucket, partitions.map(|data| data.records.len()).sum())
    }

    /// A fetch is paid for afterwards, which serves those who share a bucket in turn. Only a connection that is new to
    /// the bucket must first wait for its debt, or reconnecting would be a way round the quota.
    #[inline]
    pub(super) fn fetch_allowance(&self) -> FetchAllowance {
        match self.bucket(self.shard.image().client_quotas(), QuotaType::Fetch) {
            None => FetchAllowance::Unlimited,
            Some((bucket, is_new)) => match if is_new { self.charge(&bucket, 0) } else { 0 } {
                0 => FetchAllowance::From(bucket),
                throttle_time_ms => FetchAllowance::Overdrawn(throttle_time_ms),
            },
        }
    }

    /// Charges for a response's batches, and gives it its throttle time.
    pub(super) fn throttle_fetch(&self, bucket: &TokenBucket, response: &mut FetchResponse) {
        let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
        let bytes = partitions.map(|data| data.records.len()).sum();
        response.throttle_time_ms = self.charge(bucket, bytes);
    }

    /// Mutes the connection if `bytes` overdraw the bucket, and returns for how many milliseconds.
    fn charge(&self, bucket: &TokenBucket, bytes: usize) -> i32 {
        let now = Instant::now();
        let pause = bucket.charge(bytes, now);
        let pause_ms = pause.as_millis() as i32;
        if pause_ms > 0 {
            ErrorCounter::Throttling.increment();
            self.client.quota.muted_until.set(Some(now + pause));
        }
        pause_ms
    }

    /// The client's bucket, and whether the connection has just looked it up.
    #[inline]
    fn bucket(
        &self,
        quotas: &ClientQuotas,
        quota_type: QuotaType,
    ) -> Option<(Arc<TokenBucket>, bool)> {
        if quotas.is_empty() {
            return None;
        }
        let known = &mut *self.client.quota.known[quota_type as usize].borrow_mut();
        known.take_if(|it| !it.quotas.is_copy_of(quotas) || it.client_id != self.client_id);
        let is_new = known.is_none();
        let known = known.get_or_insert_with(|| {
            let (client_id, bucket) = (self.client_id.clone(), self.look_up(quotas, quota_type));
            Box::new(CachedBucket { quotas: quotas.clone(), client_id, bucket })
        });
        Some((known.bucket.clone()?, is_new))
    }

    #[cold]
    fn look_up(&self, quotas: &ClientQuotas, quota_type: QuotaType) -> Option<Arc<TokenBucket>> {
        let principal = self.client.principal();
        let (user, client_id) = (principal.name(), &*self.client_id);
        let (entity, rate) = quotas.applying_to(user, client_id, quota_type)?;
        let owner =
            (entity.user.as_ref().and(Some(user)), entity.client_id.as_ref().and(Some(client_id)));
        Some(self.shard.node().client_buckets.get(
            (&entity, quota_type),
            owner,
            rate,
            Instant::now(),
        ))
    }
}
