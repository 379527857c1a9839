//! The checks that keep replication from losing data. Each is marked in the broker with
//! [`Safeguard::is_enabled`], and has a test that switches it off and watches the loss happen. So
//! every safeguard is shown to be needed, and every such test to be able to fail.

/// One check, named for what it ensures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    /// A follower cuts its log where the leader's epochs say that the two part, however many
    /// failovers ago that was. Without it, it cuts at its own high watermark (KIP-101, KIP-279).
    TruncateByEpoch,
    /// A fetch made under another leader epoch is refused (KIP-320).
    FenceFetches,
    /// A replica joins the in-sync set only at or past the start of the leader's epoch. Without it,
    /// reaching a new leader's high watermark is enough, though that may lag.
    RejoinAtEpochStart,
    /// The high watermark waits for replicas whose joining or leaving the in-sync set the
    /// controller has yet to confirm (KIP-497).
    CountPendingReplicas,
    /// Fenced replicas, and those of a broker's earlier incarnation, are kept out of the in-sync
    /// set (KIP-841, KIP-903).
    RefuseStaleReplicas,
    /// Below `min.insync.replicas` the high watermark waits for every replica (KIP-966).
    HoldBelowMinimum,
    /// A replica that restarted uncleanly cannot lead on its old membership (KIP-966).
    DistrustUncleanRestart,
    /// A replica that stands for election tells its high watermark and its epochs. Without it, a log
    /// that went on into a later epoch cannot be told from one that diverged, and is passed over.
    ReportLogEpochs,
    /// A new leader reports no end offset until its high watermark has caught up (KIP-207).
    WithholdEndOffset,
    /// A log belongs to a topic's id, not to its name (KIP-516).
    IdentifyByTopicId,
    /// A leader that is deposed fails the writes that wait on it, a coordinator's among them.
    FailWaitingWrites,
    /// Members remember how many writes each other has stored, so one that has lost some is told.
    RememberWrites,
    /// A voter whose files are a copy takes no part until every other voter has answered it.
    AskEveryVoter,
    /// A node that has lost only its journal keeps its claim to its logs.
    KeepLogsWithoutJournal,
    /// The quorum's leader hands over to a voter whose disk is better.
    LeadWithAHealthyDisk,
    /// A broker whose disk hangs or is full leaves the in-sync sets.
    AvoidFaultyDisks,
    /// A replica whose log has lost records says so, and does not lead on its old membership.
    ReportDamage,
    /// That report ends the leader epoch, and with it what the leader knows of the replica.
    FenceDamagedReplica,
    /// A hole is filled only from a log that is shown to have the same records there.
    MatchPatchByEpoch,
    /// Records are given up only once every replica has been asked for them.
    AwaitIntactCopy,
    /// The offsets of records that are given up are not used again.
    SkipLostOffsets,
    /// A follower does not cut its log below its high watermark, but has the logs compared.
    KeepCommittedRecords,
    /// A replica syncs what it has copied before it joins the in-sync set, which may end a move.
    SyncBeforeJoining,
    /// A leader that is replaced by plan takes no more writes, and waits for its successor.
    CatchUpBeforeHandover,
}

impl Safeguard {
    /// Outside tests it always is.
    #[cfg(not(feature = "switchable-safeguards"))]
    pub const fn is_enabled(self) -> bool {
        true
    }

    #[cfg(feature = "switchable-safeguards")]
    pub fn is_enabled(self) -> bool {
        DISABLED.get() != Some(self)
    }
}

#[cfg(feature = "switchable-safeguards")]
thread_local! {
    static DISABLED: std::cell::Cell<Option<Safeguard>> = const { std::cell::Cell::new(None) };
}

/// Runs `work` on this thread with `safeguard` switched off.
#[cfg(feature = "switchable-safeguards")]
pub fn without_safeguard<T>(safeguard: Safeguard, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Safeguard>);
    impl Drop for Restore {
        fn drop(&mut self) {
            DISABLED.set(self.0);
        }
    }
    let _restore = Restore(DISABLED.replace(Some(safeguard)));
    work()
}
